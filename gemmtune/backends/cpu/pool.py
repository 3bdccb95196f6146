"""The thread pool, generated like the kernels so that no Python runs between a call and its threads.

Each thread owns a run of a job's parts, so that repeated calls find their operands in the same core's
cache, and takes others' parts once its own are done. The caller works too, and withdraws its offer from
any worker that has not yet joined, so it never waits for one to wake. While one caller holds the pool,
others compute alone. Every output has one writer and one order of summation, whoever runs it.
"""

from gemmtune.backends.cpu.frame import Frame
from gemmtune.backends.cpu.host import MAX_THREADS
from gemmtune.codegen import Function, Index, Int, Module, Pointer, round_up

SPIN_NANOSECONDS = 200_000
_WAKE_NANOSECONDS = 50_000
_CPU_SET_WORDS = 16

#: Words in the stretch that a processor moves between cores as one: two cache lines.
_APART = 16

#: The settings that Python fills in: a pthread key; `GOMP_parallel`, `omp_get_thread_num` and a team's size.
SCRATCH_KEY, OPENMP, OPENMP_RANK, OPENMP_THREADS = range(4)

# The pool's state, which a forked child zeroes: these words, and then a mailbox for each worker.
_HELD, _STARTED = range(2)
STATE_WORDS = _APART * (1 + MAX_THREADS)
_OFFER, _ASLEEP, _HANDLE, _LATE_SINCE, _PATIENCE = range(5)
_IDLE, _JOINED = 0, 1  # any other offer is a job's address, plus one so that its low half is never zero

# A job, on its caller's stack: these words, and then each thread's count of parts handed out.
_FRAME, _KERNEL, _DOUBTED = range(3)


def add_pool(module: Module) -> None:
    """Defines `launch(frame)`, which returns non-zero if there is no memory for scratch."""
    _scratch(module.function("scratch", 1))
    _work(module.function("work", 2))
    _openmp_member(module.function("openmp_member", 1))
    _worker(module.function("worker", 1))
    _share(module.function("share", 2))
    _launch(module.function("launch", 1))


def _settings(code: Function) -> Pointer:
    return code.static("pool_settings", _APART)


def _state(code: Function) -> Pointer:
    return code.static("pool_state", STATE_WORDS)


def _mailbox(code: Function, thread: Index) -> Pointer:
    return _state(code) + (thread + 1) * _APART


def _pause(code: Function) -> None:
    if code.target.arch == "x86_64":
        code.invoke("llvm.x86.sse2.pause", "void")
    else:
        code.invoke("llvm.aarch64.hint", "void", "i32 1")


def _futex(code: Function, word: Pointer, wake: bool) -> None:
    """Wakes the sleeper on a word, or sleeps while the word's low half is zero."""
    number, private = {"x86_64": 202, "aarch64": 98}[code.target.arch], 128
    code.call("syscall", number, word, private + wake, int(wake), 0)


def _nanoseconds(code: Function) -> Index:
    monotonic, time = 1, code.buffer("int64", 2)
    code.call("clock_gettime", monotonic, time)
    return time[0] * 1_000_000_000 + time[1]


def _scratch(code: Function) -> None:
    """This thread's scratch, grown to a size; zero if that fails. The line before it holds its capacity."""
    (size,) = code.arguments
    key = _settings(code)[SCRATCH_KEY]
    block = code.call("pthread_getspecific", key)
    with code.when(block.differs(0)), code.when(Pointer.to(block)[0] >= size):
        code.give(block + 64)
    grown = code.call("aligned_alloc", 4096, round_up(size + 64, 4096))
    with code.when(grown.differs(0)):
        code.call("free", block)
        code.call("pthread_setspecific", key, grown)
        Pointer.to(grown)[0] = size
        code.give(grown + 64)


def _work(code: Function) -> None:
    """Runs parts of a job until none is left."""
    job, me = Pointer.to(code.arguments[0]), code.arguments[1]
    frame = Frame(Pointer.to(job[_FRAME]))
    threads, parts = frame["threads"], frame["parts"]
    scratch = code.call("scratch", frame["scratch_bytes"])
    with code.when(scratch.equals(0) | (me >= threads)):
        code.give()
    Pointer.to(scratch)[0] = 0
    with code.loop(threads) as turn, code.repeat() as leave:
        owner = (me + turn) % threads
        handed_out = job + (owner + 1) * _APART
        leave.when(handed_out.atomic_load() >= parts)
        part = handed_out.fetch_add(1)
        leave.when(part >= parts)
        doubt = code.call(job[_KERNEL], job[_FRAME], owner, part, scratch)
        with code.when(doubt.differs(0)):
            (job + _DOUBTED).atomic_store(1)


def _openmp_member(code: Function) -> None:
    code.call("work", code.arguments[0], code.call(_settings(code)[OPENMP_RANK]) & 0xFFFFFFFF)


def _worker(code: Function) -> None:
    """Spins briefly for the next job, since calls come in bursts, and then sleeps."""
    (me,) = code.arguments
    offer, asleep = _mailbox(code, me) + _OFFER, _mailbox(code, me) + _ASLEEP
    with code.repeat():
        deadline = _nanoseconds(code) + SPIN_NANOSECONDS
        with code.repeat() as leave:
            with code.loop(16):
                leave.when(offer.atomic_load().differs(_IDLE))
                _pause(code)
            with code.when(_nanoseconds(code) > deadline):
                asleep.fetch_add(1)
                _futex(code, offer, wake=False)
                asleep.atomic_store(0)
                leave.when(True)
        offered = offer.atomic_load()
        with code.when(offered.differs(_IDLE)), code.when(offer.compare_and_swap(offered, _JOINED)):
            code.call("work", offered - 1, me)
            offer.atomic_store(_IDLE)


def _start_workers(code: Function, threads: Int) -> None:
    """A worker that cannot be started is not missed: others take its parts."""
    state = _state(code)
    with code.loop(threads, start=state[_STARTED] + 1) as thread:
        handle = _mailbox(code, thread) + _HANDLE
        with code.when(code.call("pthread_create", handle, 0, code.symbol("worker"), thread).is_failure()):
            handle[0] = 0
        state[_STARTED] = thread


def _share(code: Function) -> None:
    """Runs a frame with a kernel on the frame's threads. Returns whether any part was in doubt."""
    address, kernel = code.arguments
    threads = Frame(Pointer.to(address))["threads"]
    settings, held = _settings(code), _state(code) + _HELD
    job = code.buffer("int64", _APART * (1 + MAX_THREADS))
    job[_FRAME], job[_KERNEL], job[_DOUBTED] = address, kernel, 0
    with code.loop(threads) as thread:
        job[(thread + 1) * _APART] = 0
    with code.when(threads > 1):
        with code.when(settings[OPENMP].differs(0)):
            code.call(settings[OPENMP], code.symbol("openmp_member"), job, settings[OPENMP_THREADS], 0)
            code.give(job[_DOUBTED])
        with code.when(held.compare_and_swap(0, 1)):
            _lead(code, job, threads)
            held.atomic_store(0)
            code.give(job[_DOUBTED])
    code.call("work", job.address, 0)
    code.give(job[_DOUBTED])


def _lead(code: Function, job: Pointer, threads: Int) -> None:
    _start_workers(code, threads)
    offered = job.address + 1
    with code.loop(threads, start=1) as thread:
        mailbox = _mailbox(code, thread)
        (mailbox + _OFFER).fetch_add(offered)
        with code.when((mailbox + _ASLEEP).atomic_load().differs(0)):
            _futex(code, mailbox + _OFFER, wake=True)
    code.call("work", job.address, 0)
    with code.loop(threads, start=1) as thread:
        mailbox = _mailbox(code, thread)
        for is_late in code.either((mailbox + _OFFER).compare_and_swap(offered, _IDLE)):
            if is_late:
                _hurry(code, mailbox)
                continue
            mailbox[_LATE_SINCE] = 0
            with code.repeat() as leave:
                with code.loop(1000):
                    leave.when((mailbox + _OFFER).atomic_load().equals(_IDLE))
                    _pause(code)
                code.call("sched_yield")  # the worker may be waiting for this very core


def _hurry(code: Function, mailbox: Pointer) -> None:
    """Moves a worker that keeps missing jobs off this core. It tries ever less often, as all may be busy.

    If the other cores were in use as it woke, Linux queued it behind the caller, and would leave it there for
    a time slice of some milliseconds. Taking this core out of its mask for a moment moves it at once.
    """
    now, handle = _nanoseconds(code), mailbox[_HANDLE]
    with code.when(mailbox[_LATE_SINCE].equals(0)):
        mailbox[_LATE_SINCE], mailbox[_PATIENCE] = now, _WAKE_NANOSECONDS
    with code.when((now - mailbox[_LATE_SINCE] > mailbox[_PATIENCE]) & handle.differs(0)):
        mailbox[_PATIENCE] = 2 * (now - mailbox[_LATE_SINCE])
        mask, mask_bytes = code.buffer("int64", _CPU_SET_WORDS), 8 * _CPU_SET_WORDS
        core = code.call("sched_getcpu") & (8 * mask_bytes - 1)
        with code.when(~code.call("pthread_getaffinity_np", handle, mask_bytes, mask).is_failure()):
            word = mask[core // 64]
            for value in (word ^ (word & (1 << core % 64)), word):
                mask[core // 64] = value
                code.call("pthread_setaffinity_np", handle, mask_bytes, mask)


def _launch(code: Function) -> None:
    (address,) = code.arguments
    frame = Frame(Pointer.to(address))
    with code.when(code.call("scratch", frame["scratch_bytes"]).equals(0)):
        code.give(1)
    with code.when(code.call("share", address, frame["kernel"]).differs(0)):
        code.call("share", address, frame["rescue"])
