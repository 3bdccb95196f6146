"""Kills a tuner at random moments. Each tuner is a fork of this process, so the imports are paid once."""

import ctypes
import os
import random
import signal
import sys
import time

import pytest

from gemmtune.records import queries
from gemmtune.tuning import events, tune
from tests.tuning.planted import plant

PR_SET_CHILD_SUBREAPER = 36


def kill_one(shape, trials, rng):
    """Returns the configs that the tuner had reported as finished."""
    reading, writing = os.pipe()

    def report(event):
        if isinstance(event, events.TrialEnded):
            os.write(writing, f"{event.trial.config['cost']}\n".encode())

    if (tuner := os.fork()) == 0:
        try:
            tune(shape, trials=trials, progress=report)
        finally:
            os._exit(1 if sys.exc_info()[0] else 0)
    os.close(writing)
    with open(reading) as reports:
        awaited = rng.randrange(5)  # with 0 it dies while starting; with 4, in its finals
        lines = [reports.readline() for _ in range(awaited)]
        time.sleep(rng.uniform(0, 0.02 if awaited else 0.3))
        os.kill(tuner, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(tuner, 0)[1]) in (0, -signal.SIGKILL)
        lines += reports.readlines()
    return {int(line) for line in lines if line}


def reap_orphans():
    signal.alarm(20)  # a worker that outlived its tuner would keep this waiting
    with pytest.raises(ChildProcessError):
        while True:
            os.wait()
    signal.alarm(0)


def main(kills):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    plant(pytest.MonkeyPatch(), range(10, 400))
    rng, finished, stored = random.Random(0), set(), []
    for _ in range(kills):
        finished |= kill_one("2x5x7x9", len(stored) + 4, rng)
        reap_orphans()
        stored = [row["config"]["cost"] for row in queries.trials()]
        assert finished <= set(stored) and len(stored) == len(set(stored))
    print(len(finished))


if __name__ == "__main__":
    main(int(sys.argv[1]))
