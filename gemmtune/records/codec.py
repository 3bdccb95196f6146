"""Values as they are stored, and back.

Records are data, and may come from anywhere. A problem's integers end up in generated source, so
decoding checks the exact type of every field.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, ParamSpec, TypeVar

from gemmtune.errors import GemmtuneError
from gemmtune.geometry import Level
from gemmtune.problem import MAX_SIZE, SIZES, Epilogue, Problem, Size, Span, bounds
from gemmtune.records.values import Status, Trial, Winner, Workload
from gemmtune.target import Target

#: The columns that let dispatch find a winner by its sizes without decoding any.
BOUNDS = tuple(f"{size}_{end}" for size in SIZES for end in Span._fields)

CACHE_STATES = ("warm", "cold")

Columns = Mapping[Any, Any]  # a table's row, by column name
P = ParamSpec("P")
T = TypeVar("T")

_LEAST_SECONDS = 1e-15  # far under any real time, and enough to keep every rate finite
_PROBLEM_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Problem)}


def problem_bounds(problem: Problem) -> tuple[int, ...]:
    return tuple(end for size in problem.sizes for end in bounds(size))


def encode_problem(problem: Problem) -> str:
    """A problem's key. Defaults are left out, so that a field added later changes no old key."""
    fields = {name: getattr(problem, name) for name in _PROBLEM_DEFAULTS}
    return _json({name: value for name, value in fields.items() if value != _PROBLEM_DEFAULTS[name]})


def encode_target(target: Target) -> str:
    """A target's key, which leaves out its name."""
    fields = {
        field.name: getattr(target, field.name) for field in dataclasses.fields(Target) if field.compare
    }
    return _json(fields | {"features": sorted(target.features)})


def encode_trial(trial: Trial) -> dict[str, Any]:
    return _encode_kernel(trial) | {
        "status": trial.status.value,
        "seconds": _time_or_none(trial.seconds),
        "spent_seconds": float(trial.spent_seconds),
        "predicted_seconds": _time_or_none(trial.predicted_seconds),
        "message": encode_text(trial.message),
    }


def encode_winner(winner: Winner) -> dict[str, Any]:
    return _encode_kernel(winner) | {
        "seconds": float(winner.seconds),
        "baseline_seconds": _time_or_none(winner.baseline_seconds),
    }


def encode_text(text: str) -> str:
    """Without the NULs and lone surrogates that a crash's output may hold and a database may not."""
    return text.replace("\0", "").encode(errors="replace").decode()


def _encode_kernel(result: Trial | Winner) -> dict[str, Any]:
    return {
        "template": result.template,
        "config": _json(dict(result.config)),
        "samples": _json([float(sample) for sample in result.samples if math.isfinite(sample)]),
        "digest": result.digest,
        "compiler": result.compiler,
    }


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _time_or_none(seconds: float | None) -> float | None:
    return float(seconds) if seconds is not None and _LEAST_SECONDS <= seconds < math.inf else None


class MalformedRecord(GemmtuneError):
    """A row that no version of gemmtune with this format would have written."""


def _decoder(decode: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(decode)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return decode(*args, **kwargs)
        except (ValueError, TypeError, OverflowError, OSError, RecursionError) as error:
            raise MalformedRecord(f"a record is malformed: {str(error)[:200]!a}") from None

    return checked


@_decoder
def decode_workload(row: Columns) -> Workload:
    if row["cache"] not in CACHE_STATES:
        raise ValueError(f"{row['cache']!r} is no state of the cache")
    problem = Problem(**_fields(row["problem"], _PROBLEM_FIELDS))
    return Workload(
        problem=problem, target=decode_target(row["target"], row["target_name"]), cache=row["cache"]
    )


@_decoder
@functools.lru_cache(maxsize=64)
def decode_target(key: str, name: str) -> Target:
    return Target(**_fields(key, _TARGET_FIELDS), name=_text(name))


@_decoder
def decode_trial(row: Columns) -> Trial:
    status = Status(row["status"])
    return Trial(
        **_decode_kernel(row),
        status=status,
        seconds=_time(row["seconds"]) if status is Status.OK else None,
        spent_seconds=decode_spent(row),
        predicted_seconds=_optional(_time, row["predicted_seconds"]),
        message=_text(row["message"]),
    )


@_decoder
def decode_winner(row: Columns) -> Winner:
    return Winner(
        **_decode_kernel(row),
        seconds=_time(row["seconds"]),
        baseline_seconds=_optional(_time, row["baseline_seconds"]),
    )


@_decoder
def decode_spent(row: Columns) -> float:
    """The seconds that a trial or an overhead took from the budget."""
    if _finite(row["spent_seconds"]) < 0:
        raise ValueError("nothing takes less than no time")
    return row["spent_seconds"]


@_decoder
def decode_label(row: Columns) -> tuple[str, int]:
    """A workload's name and calls."""
    return _text(row["name"]), _count(row["calls"])


@_decoder
def decode_moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


@_decoder
def decode_token(token: int) -> int:
    return _exactly(int, token)


@_decoder
def decode_tokens(text: str) -> list[int]:
    return [_exactly(int, token) for token in _exactly(list, json.loads(text))]


def _decode_kernel(row: Columns) -> dict[str, Any]:
    """Whether a config's knobs and values exist is for its template to say."""
    config = _exactly(dict, json.loads(row["config"]))
    if not {type(value) for value in config.values()} <= {int, bool, str}:
        raise TypeError(f"{config!r} is not a config")
    return {
        "template": _text(row["template"]),
        "config": config,
        "samples": tuple(map(_finite, _exactly(list, json.loads(row["samples"])))),
        "digest": _text(row["digest"]),
        "compiler": _text(row["compiler"]),
    }


def _fields(text: str, checks: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    fields = _exactly(dict, json.loads(text))
    if unknown := fields.keys() - checks.keys():
        raise ValueError(f"no field is called {min(unknown)}")
    return {name: checks[name](value) for name, value in fields.items()}


def _exactly(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise TypeError(f"{value!r} is not of type {kind.__name__}")
    return value


_text = functools.partial(_exactly, str)
_flag = functools.partial(_exactly, bool)


def _optional(check: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else check(value)


def _finite(value: Any) -> float:
    if not math.isfinite(_exactly(float, value)):
        raise ValueError(f"{value} is not finite")
    return value


def _time(value: Any) -> float:
    if _finite(value) < _LEAST_SECONDS:
        raise ValueError(f"{value} is not a time")
    return value


def _integer(value: Any, least: int = -MAX_SIZE) -> int:
    if not least <= _exactly(int, value) <= MAX_SIZE:
        raise ValueError(f"{value} is out of range")
    return value


_count = functools.partial(_integer, least=1)
_bytes = functools.partial(_integer, least=0)


def _size(value: Any) -> Size:
    return Span(*map(_count, value)) if type(value) is list else _count(value)


def _level(value: Any) -> Level:
    extent, *strides = _exactly(list, value)
    return Level(_count(extent), *map(_integer, strides))


def _epilogue(value: Any) -> Epilogue:
    alpha, beta, bias, activation = _exactly(list, value)
    return Epilogue(_flag(alpha), _flag(beta), _text(bias), _text(activation))


_PROBLEM_FIELDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(SIZES, _size),
    **dict.fromkeys(("dtype", "b_dtype", "out_dtype", "broadcast"), _text),
    **dict.fromkeys(("transpose_a", "transpose_b", "allow_tf32"), _flag),
    **dict.fromkeys(("lda", "ldb", "ldc"), _integer),
    "epilogue": _epilogue,
    "levels": lambda levels: tuple(map(_level, _exactly(list, levels))),
}
_TARGET_FIELDS: dict[str, Callable[[Any], Any]] = {
    "device": _text,
    "arch": _text,
    "features": lambda features: frozenset(map(_text, _exactly(list, features))),
    "l1_bytes": _bytes,
    "l2_bytes": _bytes,
    "threads": _count,
}
