import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

from gemmtune.errors import GemmtuneError
from gemmtune.measure.failures import Failure
from gemmtune.measure.rig import BRIEF_SPINNING
from gemmtune.measure.worker import Worker


class Servant:
    def pid(self):
        print("what a library might print")
        return os.getpid()

    def hang(self):
        signal.pause()

    def abort(self):
        print("last words", file=sys.stderr, flush=True)
        os.abort()

    def busy_seconds_after_blas(self):
        a = np.ones((512, 512))
        a @ a
        time.sleep(0.01)
        before = time.process_time()
        time.sleep(0.1)
        return time.process_time() - before, threadpoolctl.threadpool_info()[0]["num_threads"]


@pytest.fixture
def worker():
    worker = Worker(Servant, environment=BRIEF_SPINNING | {"OPENBLAS_NUM_THREADS": "2"})
    yield worker
    worker.close()


def test_one_process_serves_until_it_crashes_or_hangs(worker):
    def pid():
        return worker.call("pid", limit_seconds=60)

    first = pid()
    with pytest.raises(Failure, match="AttributeError"):
        worker.call("absent", limit_seconds=60)
    assert pid() == first
    with pytest.raises(Failure, match=r"(?s)Aborted.*last words") as crash:
        worker.call("abort", limit_seconds=60)
    second = pid()
    with pytest.raises(Failure) as hang:
        worker.call("hang", limit_seconds=0.05)
    assert (crash.value.status, hang.value.status) == ("crash", "timeout")
    assert len({first, second, pid()}) == 3
    assert not Path(f"/proc/{second}").exists()


def test_a_worker_that_cannot_start_is_not_a_candidates_failure():
    worker = Worker(int, "not a number", environment={})
    with pytest.raises(GemmtuneError, match="did not start: ValueError"):
        worker.start()
    worker.close()


def test_the_librarys_threads_do_not_spin_after_a_call(worker):
    busy_seconds, threads = worker.call("busy_seconds_after_blas", limit_seconds=60)
    if threads < 2:
        pytest.skip("BLAS has only one thread here")
    assert busy_seconds < 0.02  # processor time, which load on the machine cannot raise


@pytest.mark.parametrize("stopped", [False, True])
def test_a_hung_or_stopped_worker_dies_with_its_parent(stopped):
    script = (
        f"from {__name__} import *; worker = Worker(Servant, environment={{}})\n"
        "print(worker.call('pid', limit_seconds=60), flush=True); worker.call('hang', limit_seconds=60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2], stdout=-1) as parent:
        pid = int(parent.stdout.readline())
        ended = ctypes.CDLL(None).syscall(434, pid, 0)  # pidfd_open, which some builds of Python lack
        os.kill(pid, signal.SIGSTOP if stopped else 0)
        parent.kill()
    assert select.select([ended], [], [], 20)[0]
    os.close(ended)
