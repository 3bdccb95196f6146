"""The one way out of every CPU kernel: activation(alpha·sum + beta·C + bias), rounded once."""

from gemmtune import dtypes
from gemmtune.codegen import Index, Pointer, Vec, special
from gemmtune.codegen.vector import REAL_PART
from gemmtune.problem import PLAIN
from gemmtune.templates.cpu.parts.call import Call


class Epilogue:
    def __init__(self, call: Call, has_subnormals: bool = True) -> None:
        """`has_subnormals` is whether a sum can be subnormal."""
        self._call = call
        self._terms = call.problem.epilogue
        self._out_dtype = call.problem.out_dtype
        self._dtype = dtypes.accumulator(self._out_dtype)
        self._real = REAL_PART.get(self._dtype, self._dtype)
        self._converts_natively = (
            self._out_dtype == "bfloat16" and "avx512bf16" in call.code.target.features
        ) and not (has_subnormals or self._terms != PLAIN)

    @property
    def has_bias(self) -> bool:
        return bool(self._terms.bias)

    def store(self, c: Pointer, total: Vec, count: Index, bias: Vec | None) -> None:
        """Finishes `count` consecutive results."""
        value = self._widened(total)
        if self._terms.alpha:
            value *= self._scalar("alpha", value.lanes)
        if self._terms.beta:
            old = self._widened(c.load(total.lanes, count))
            value = old.multiply_add(self._scalar("beta", value.lanes), value)
        if bias is not None:
            value += self._widened(bias)
        match self._terms.activation:
            case "relu":
                value = (value < 0).where(value.like(0), value)  # NaN stays NaN
            case "gelu":
                value *= special.normal_cdf(value)
            case "silu":
                value *= special.sigmoid(value)
        c.store(self._rounded(value.view(self._dtype)), count)

    def _widened(self, vector: Vec) -> Vec:
        return vector.to(self._dtype).view(self._real)

    def _scalar(self, name: str, lanes: int) -> Vec:
        return self._call.frame.pointer_to(name).view("float64").load(1).to(self._real).splat(lanes)

    def _rounded(self, value: Vec) -> Vec:
        if not self._converts_natively:
            return value.to(self._out_dtype)
        code, wide = value.code, value.resized(16)
        halves = code.invoke("llvm.x86.avx512bf16.cvtneps2bf16.512", "<16 x bfloat>", f"{wide.type} {wide}")
        bits = code.let(f"bitcast <16 x bfloat> {halves} to <16 x i16>")
        return Vec(code, bits, "bfloat16", 16).resized(value.lanes)
