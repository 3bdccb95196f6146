"""Other tools' files, which hold one operation a line: PyTorch's TunableOp and TVM's AutoTVM."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gemmtune.shapes.findings import Findings, ShapeError, quoted, warn

Row = dict[str, Any]
LineReader = Callable[[str], Row | None]


class _Unusable(Exception):
    """A sound line about something that is not a product we tune. Its argument is the line's kind."""


def reader_for(lines: Sequence[str]) -> LineReader | None:
    """The reader of the tool that wrote these lines, if it is one of the two."""
    first = next(filter(_has_content, lines), "").lstrip()
    if first.startswith("{"):
        return _autotvm_row
    return _tunableop_row if re.match(r'"?(Validator|\w+TunableOp_[^,;\t]*)"?[,;\t]', first) else None


def read_lines(
    read: LineReader, lines: Sequence[str], file: str, findings: Findings
) -> Iterator[tuple[str, Row]]:
    """Each distinct row, with its place. Lines that cannot be used are counted in one warning."""
    seen: set[str] = set()  # a log repeats a shape for each trial, which says nothing of a program's calls
    unusable: Counter[str] = Counter()
    for number, line in enumerate(lines, start=1):
        place = f"{file}, line {number}"
        try:
            if _has_content(line) and (row := read(line.strip())) and repr(row) not in seen:
                seen.add(repr(row))
                yield place, row
        except _Unusable as kind:
            unusable[str(kind)] += 1
        except ShapeError as error:
            findings.add(place, error)
    if total := unusable.total():
        kinds = ", ".join(f"{count} of {quoted(kind)}" for kind, count in unusable.most_common(10))
        warn(file, f"skipped {total} {'line' if total == 1 else 'lines'} that cannot be used: {kinds}")


def _has_content(line: str) -> bool:
    return bool(line.strip(" \t\r\n,;"))


_TUNABLE_OPERATOR = re.compile(r"(Gemm|GemmAndBias|GemmStridedBatched)TunableOp_(.+)_[NTC]{2}")
_TUNABLE_CALL = re.compile(
    r"(?P<b>[ntc])(?P<a>[ntc])_(?P<n>\d+)_(?P<m>\d+)_(?P<k>\d+)(_B_(?P<batch>\d+))?"
    r"(_ld_(?P<ldb>\d+)_(?P<lda>\d+)_(?P<ldc>\d+))?(_(?!ld_|B_)\D.*)?"
)
_TUNABLE_TYPES = {
    "float": "float32",
    "tf32": "float32",
    "double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}


def _tunableop_row(line: str) -> Row | None:
    """The fields describe the column-major BLAS call, which computes Cᵀ = Bᵀ·Aᵀ: B and N come first."""
    operator, call, *_ = [field.strip(' "') for field in re.split("[,;\t]", line, maxsplit=2)] + [""]
    if operator == "Validator":
        return None
    if "TunableOp" not in operator:
        raise ShapeError(f"column 1: {quoted(operator)} is not a TunableOp operator")
    named = _TUNABLE_OPERATOR.fullmatch(operator)
    if not named or named[2] not in _TUNABLE_TYPES:
        raise _Unusable(operator)
    fields = _TUNABLE_CALL.fullmatch(call)
    if not fields or (named[1] == "GemmStridedBatched") != bool(fields["batch"]):
        raise ShapeError(f"column 2: {quoted(call)} is not a call of {named[1]}TunableOp")
    return {
        **{column: fields[column] for column in ("m", "n", "k", "lda", "ldb", "ldc")},
        "batch": fields["batch"] or 1,
        "dtype": _TUNABLE_TYPES[named[2]],
        "allow_tf32": named[2] == "tf32",
        "transpose_a": fields["a"] != "n",
        "transpose_b": fields["b"] != "n",
        "bias": named[1] == "GemmAndBias",
    }


def _autotvm_row(line: str) -> Row:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise ShapeError("not one JSON object, as a line of an AutoTVM log is") from None
    match record:
        case {"input": [_, str(task), list(arguments), *_]} | {"i": [_, str(task), list(arguments), *_]}:
            if not task.startswith("batch_matmul"):
                raise _Unusable(task)
            return _batch_matmul_row(arguments)
    raise ShapeError('an AutoTVM record needs "input": [target, task, args, kwargs]')


def _batch_matmul_row(arguments: list[Any]) -> Row:
    match arguments:
        case [["TENSOR", [a_batch, *a], dtype], ["TENSOR", [b_batch, *b], b_dtype], *rest] if (
            len(a) == len(b) == 2
        ):
            pass
        case _:
            raise ShapeError('batch_matmul needs two tensors, each ["TENSOR", [batch, rows, columns], dtype]')
    if not all(isinstance(size, int) for size in (a_batch, b_batch, *a, *b)):
        raise _Unusable("batch_matmul with symbolic sizes")
    _, out_dtype, transpose_a, transpose_b, *_ = rest + [None, None, False, True][len(rest) :]
    m, k = reversed(a) if transpose_a else a
    b_k, n = reversed(b) if transpose_b else b
    if k != b_k or (a_batch != b_batch and 1 not in (a_batch, b_batch)):
        raise ShapeError(f"tensors {[a_batch, *a]} and {[b_batch, *b]} do not multiply")
    return {
        "batch": b_batch if a_batch == 1 else a_batch,
        "m": m,
        "n": n,
        "k": k,
        "dtype": dtype,
        "b_dtype": b_dtype,
        "out_dtype": None if out_dtype == dtype else out_dtype,
        "transpose_a": transpose_a,
        "transpose_b": transpose_b,
        "broadcast": "" if a_batch == b_batch else "a" if a_batch == 1 else "b",
    }
