"""What this processor can do, and how many of its cores are ours."""

import ctypes
import functools
import math
import os
import platform
import sys
from pathlib import Path

from gemmtune.errors import GemmtuneError
from gemmtune.target import Target

MAX_THREADS = 256

_AVX2 = frozenset({"avx2", "fma", "f16c", "bmi2"})
_AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})
_AMX = frozenset({"amx-tile", "amx-bf16", "amx-int8"})
_AVX512_EXTRAS = frozenset({"avx512vnni", "avx512bf16", "avx512vbmi"})

#: The features that each value of GEMMTUNE_ISA allows.
ISA_CAPS = {
    "avx2": _AVX2,
    "avx512": _AVX2 | _AVX512 | _AVX512_EXTRAS,
    "amx": _AVX2 | _AVX512 | _AVX512_EXTRAS | _AMX,
}

_MPI_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")

_chosen_threads: int | None = None


def probe() -> Target:
    cap = os.environ.get("GEMMTUNE_ISA", "").strip().lower()
    return Target(
        device="cpu",
        arch=platform.machine().lower(),
        features=_features(cap),
        l1_bytes=_cache_bytes(1) or 32 << 10,
        l2_bytes=_cache_bytes(2) or 1 << 20,
        threads=min(MAX_THREADS, _threads()),
        name=_processor_name() + f" ({cap})" * bool(cap),
    )


def choose_threads(count: int | None) -> None:
    """Overrides the environment; None goes back to it."""
    global _chosen_threads
    _chosen_threads = count


@functools.cache
def _features(cap: str) -> frozenset[str]:
    if cap and cap not in ISA_CAPS:
        raise GemmtuneError(f"GEMMTUNE_ISA must be one of {', '.join(ISA_CAPS)}, not {cap!r}")
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return frozenset()
    if platform.machine() == "aarch64":
        return frozenset({"neon"})
    import llvmlite.binding as llvm

    present = {name for name, enabled in llvm.get_host_cpu_features().items() if enabled}
    allowed = present & ISA_CAPS[cap] if cap else present
    if not allowed >= _AVX2:
        return frozenset()
    if not allowed >= _AVX512:
        return _AVX2 | (allowed & {"avxvnni"})
    features = _AVX2 | _AVX512 | (allowed & _AVX512_EXTRAS)
    return features | _AMX if allowed >= _AMX and request_amx() else features


@functools.cache
def request_amx() -> bool:
    """Linux hands out the tile registers only to a process that asks."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


@functools.cache
def _cache_bytes(level: int) -> int:
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        if _read(cache / "level") == str(level) and _read(cache / "type") != "Instruction":
            return int(_read(cache / "size").removesuffix("K") or 0) << 10
    return 0


@functools.cache
def _processor_name() -> str:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    return next(
        (x.partition(":")[2].strip() for x in lines if x.startswith("model name")), platform.machine()
    )


def _threads() -> int:
    if _chosen_threads:
        return _chosen_threads
    if setting := os.environ.get("GEMMTUNE_NUM_THREADS", "").strip():
        if not _count(setting):
            raise GemmtuneError(f"GEMMTUNE_NUM_THREADS must be a positive whole number, not {setting!r}")
        return _count(setting)
    if hasattr(sys.modules.get("torch"), "get_num_threads"):
        return sys.modules["torch"].get_num_threads()
    return _count(os.environ.get("OMP_NUM_THREADS", "").split(",")[0]) or _cores()


def _count(text: str) -> int:
    return int(text) if text.strip().isdecimal() else 0


def _cores() -> int:
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    ranks = max(1, *(_count(os.environ.get(name, "")) for name in _MPI_LOCAL_SIZES))
    # Ranks that the launcher pinned already have their share as their affinity.
    return max(1, min(allowed, min([machine, *_quotas(Path("/"))]) // ranks))


def _quotas(root: Path) -> list[int]:
    """The cores allowed by each cgroup (version 2 or 1) that this process is in."""
    mount = root / "sys/fs/cgroup"
    groups = [line[3:] for line in _read(root / "proc/self/cgroup").splitlines() if line.startswith("0::")]
    own = Path(groups[0].lstrip("/") if groups else "")
    limits = [_read(mount / group / "cpu.max").split() for group in (own, *own.parents)]
    limits.append([_read(mount / f"cpu/cpu.cfs_{part}_us") for part in ("quota", "period")])
    return [math.ceil(int(x[0]) / int(x[1])) for x in limits if x and x[0].isdecimal()]
