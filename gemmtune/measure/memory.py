"""How much memory measuring a problem takes, and how much there is."""

import math
from collections.abc import Iterator
from pathlib import Path

from gemmtune import dtypes
from gemmtune.measure.failures import Unmeasurable
from gemmtune.measure.operands import layouts
from gemmtune.measure.samples import sample_problems
from gemmtune.problem import Problem
from gemmtune.target import Target

#: Assumed where the system does not say.
DEFAULT_LAST_LEVEL_BYTES = 64 * 2**20
MAX_RING_BYTES = 2**30

#: The reference holds about this many arrays as large as the result at once, in double precision.
_WIDE_RESULTS = 6


def ring_bytes(target: Target, cache: str) -> int:
    """The operands to go through before any is used again; 0 to use the same ones each time."""
    if target.device == "cuda":
        return 2 * target.l2_bytes
    if cache == "warm":
        return 0
    folders = Path("/sys/devices/system/cpu").glob("cpu*/cache/index3")
    sizes = {_text(folder / "shared_cpu_list"): _text(folder / "size") for folder in folders}
    last_level = sum(1024 * int(size.removesuffix("K") or 0) for size in sizes.values())
    return min(
        2 * ((last_level or DEFAULT_LAST_LEVEL_BYTES) + target.threads * target.l2_bytes), MAX_RING_BYTES
    )


def operand_bytes(problem: Problem) -> int:
    """Of a problem without spans, padding included."""
    return sum(layout.nbytes for layout in layouts(problem, problem.geometry(), 0).values())


def needed_bytes(problem: Problem, ring: int = 0) -> int:
    """The host's peak: integer and real operands, their references, and the copies that are rotated."""
    total = 0
    for sample in sample_problems(problem):
        batch, m, n, k = sample.typical_sizes
        levels = sample.geometry().levels
        widened = batch // (levels[0].extent if levels else 1) * (m * k + k * n)
        wide_itemsize = 16 if dtypes.is_complex(sample.dtype) else 8
        total += 3 * operand_bytes(sample) + ring + wide_itemsize * (widened + _WIDE_RESULTS * batch * m * n)
    return total


def shortage(problem: Problem, needed: int, have: str) -> Unmeasurable:
    operands = max(map(operand_bytes, sample_problems(problem)))
    return Unmeasurable(
        f"its operands take {operands:,} bytes of memory and tuning it needs {needed:,} bytes, but {have}"
    )


def free_bytes(root: Path = Path("/")) -> float:
    """What the machine and each enclosing cgroup have left. Infinite where the system does not say."""
    machine = 1024 * _table(root / "proc/meminfo").get("MemAvailable:", math.inf)
    return min([machine, *_cgroup_room(root)])


def _cgroup_room(root: Path) -> Iterator[float]:
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, limit_file, usage_file, prefix = "", "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            mount, limit_file, usage_file = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes"
            prefix = "total_"
        else:
            continue
        inner = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / part for part in (inner, *inner.parents)):
            if (limit := _text(folder / limit_file)).isdigit():
                stat = _table(folder / "memory.stat")
                reclaimable = stat.get(f"{prefix}inactive_file", 0) + stat.get(f"{prefix}active_file", 0)
                yield int(limit) - int(_text(folder / usage_file) or 0) + reclaimable


def _table(path: Path) -> dict[str, float]:
    return {name: int(number) for name, number, *_ in map(str.split, _text(path).splitlines())}


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
