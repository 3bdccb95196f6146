"""An object in a process of its own, whose methods are called with a time limit.

The process is a fresh interpreter, not a `multiprocessing` child: that would import the caller's main
script again, or inherit its threads and its CUDA context.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from gemmtune.errors import CompileError, GemmtuneError
from gemmtune.measure.failures import Failure, Unmeasurable
from gemmtune.records.values import Status

START_LIMIT_SECONDS = 120.0

_PR_SET_PDEATHSIG = 1
_LAST_WORDS_BYTES = 500


class Worker:
    """Holds `kind(*arguments)`. After a crash or a hang, the next call starts a new process.

    On Linux the process is killed when the thread that started it ends, however that ends.
    """

    def __init__(self, kind: type, *arguments: object, environment: Mapping[str, str]) -> None:
        self._recipe = (kind, arguments)
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._ready = False

    @property
    def is_ready(self) -> bool:
        return self._ready and self._process is not None and self._process.poll() is None

    def spawn(self) -> None:
        """Starts the process, without waiting for it."""
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise GemmtuneError(f"a worker process needs a temporary file: {error}") from None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({os.getpid()})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **self._environment, "PYTHONPATH": search_path},
            process_group=0 if os.name == "posix" else None,  # out of reach of the terminal's Ctrl-C
        )

    def start(self) -> None:
        """Returns when the object is there."""
        self.spawn()
        if not self._ready:
            try:
                self._exchange(self._recipe, START_LIMIT_SECONDS)
            except Failure as failure:
                raise GemmtuneError(f"a worker process did not start: {failure.message}") from None
            self._ready = True

    def call(self, method: str, *arguments: object, limit_seconds: float) -> Any:
        """What the method returns. Raises `Failure` if it raises, overruns or takes the process down."""
        self.start()
        return self._exchange((method, arguments), limit_seconds)

    def kill(self) -> None:
        """Makes a call in progress fail. Any thread may do this."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process, self._ready = self._process, None, False
        if process is not None:
            with contextlib.suppress(BrokenPipeError), self._log, process:
                process.kill()

    def _exchange(self, request: object, limit_seconds: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        overran = threading.Event()

        def expire() -> None:
            overran.set()
            process.kill()

        message = pickle.dumps(request)
        timer = threading.Timer(min(limit_seconds, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        try:
            timer.start()
            _send(process.stdin, message)
            reply = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            ending = self._ending(process)
            self.close()
            if overran.is_set():
                raise Failure(Status.TIMEOUT, f"no answer within {limit_seconds:.3g} s") from None
            raise Failure(Status.CRASH, ending) from None
        except BaseException:
            self.close()  # or this call's reply would be taken for the next one's
            raise
        finally:
            timer.cancel()
        value, error = pickle.loads(reply)
        if error is not None:
            raise error
        return value

    def _ending(self, process: subprocess.Popen[bytes]) -> str:
        code = process.wait()  # the time limit is still running
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        last_words = self._log.read().decode(errors="replace").strip()
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return f"{cause}: {last_words}" if last_words else str(cause)


def serve(parent_pid: int) -> None:
    """The worker's side: builds the object, then answers calls until its parent goes."""
    if sys.platform == "linux":
        _tie_to(parent_pid)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies
    servant = None
    with contextlib.suppress(EOFError):
        while message := pickle.load(requests):
            try:
                wanted, arguments = pickle.loads(message)
                if servant is None:
                    servant, value = wanted(*arguments), None
                else:
                    value = getattr(servant, wanted)(*arguments)
                reply = pickle.dumps((value, None))
            except Exception as error:
                reply = pickle.dumps((None, _named(error)))
            _send(replies, reply)


def _named(error: Exception) -> Failure | Unmeasurable:
    if isinstance(error, CompileError):
        return Failure(Status.COMPILE_ERROR, str(error))
    if isinstance(error, Failure | Unmeasurable):
        return error
    return Failure(Status.CRASH, f"{type(error).__name__}: {error}")


def _tie_to(parent_pid: int) -> None:
    """Has the kernel kill this process with its parent, which works on a hung or stopped one too."""
    import resource

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent_pid:
        sys.exit()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this goes first


def _send(pipe: IO[bytes], message: bytes) -> None:
    """Wraps a pickle in another, so that one which cannot be loaded leaves the pipe in step."""
    pickle.dump(message, pipe)
    pipe.flush()
