"""The one way out of every CPU kernel: activation(alpha·sum + beta·C + bias), rounded once."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from gemmtune import dtypes
from gemmtune.codegen import Index, Pointer, Variable, Vec, special
from gemmtune.codegen.scalar import typed
from gemmtune.codegen.vector import REAL_PART
from gemmtune.problem import PLAIN
from gemmtune.templates.cpu.parts.call import Call


class Piece(NamedTuple):
    """Consecutive results: their place, sums and number."""

    c: Pointer
    total: Vec
    length: Index
    bias: Vec | None


class Epilogue:
    def __init__(self, call: Call, has_subnormals: bool = True) -> None:
        """`has_subnormals` is whether a sum can be subnormal."""
        self._code = call.code
        self._terms = call.problem.epilogue
        self._out_dtype = call.problem.out_dtype
        self._dtype = dtypes.accumulator(self._out_dtype)
        self._real = REAL_PART.get(self._dtype, self._dtype)
        self._has_subnormals = has_subnormals or self._terms != PLAIN
        self._alpha, self._beta = (self._scalar(call, name) for name in ("alpha", "beta"))

    @property
    def has_bias(self) -> bool:
        return bool(self._terms.bias)

    def store(self, *pieces: Piece) -> None:
        """Pieces that come together share the test that rounding to bfloat16 needs."""
        for piece, value in zip(pieces, self._rounded([self._finished(x) for x in pieces]), strict=True):
            piece.c.store(value, piece.length)

    def _finished(self, piece: Piece) -> Vec:
        value = self._widened(piece.total)
        if self._terms.alpha:
            value *= self._alpha.load(1).splat(value.lanes)
        if self._terms.beta:
            old = self._widened(piece.c.load(piece.total.lanes, piece.length))
            value = old.multiply_add(self._beta.load(1).splat(value.lanes), value)
        if piece.bias is not None:
            value += self._widened(piece.bias)
        match self._terms.activation:
            case "relu":
                value = (value < 0).where(value.like(0), value)  # NaN stays NaN
            case "gelu":
                value *= special.normal_cdf(value)
            case "silu":
                value *= special.sigmoid(value)
        return value.view(self._dtype)

    def _widened(self, vector: Vec) -> Vec:
        return vector.to(self._dtype).view(self._real)

    def _scalar(self, call: Call, name: str) -> Pointer:
        """Converted once, into memory, from which a multiply can broadcast it at no cost."""
        place = call.code.buffer(self._real, 1)
        if getattr(self._terms, name):
            place.store(call.frame.pointer_to(name).view("float64").load(1).to(self._real))
        return place

    def _rounded(self, values: Sequence[Vec]) -> list[Vec]:
        if self._out_dtype != "bfloat16" or "avx512bf16" not in self._code.target.features:
            return [value.to(self._out_dtype) for value in values]
        wide = [value.resized(16) for value in values]
        rounded = [Variable(_flushed_to_bfloat16(value)) for value in wide]
        if self._has_subnormals:
            with self._code.when(functools.reduce(operator.or_, map(_is_subnormal, wide)).any(), rarely=True):
                for result, value in zip(rounded, wide, strict=True):
                    result.set(value.to("bfloat16"))
        return [result.get().resized(value.lanes) for result, value in zip(rounded, values, strict=True)]


def _flushed_to_bfloat16(value: Vec) -> Vec:
    """One instruction for the eight that exact rounding takes, but a subnormal becomes zero."""
    code = value.code
    halves = code.invoke("llvm.x86.avx512bf16.cvtneps2bf16.512", "<16 x bfloat>", typed(value))
    return Vec(code, code.let(f"bitcast <16 x bfloat> {halves} to <16 x i16>"), "bfloat16", 16)


def _is_subnormal(value: Vec) -> Vec:
    found = value.code.invoke("llvm.x86.avx512.fpclass.ps.512", "<16 x i1>", typed(value), "i32 32")
    return Vec(value.code, found, "bool", 16)
