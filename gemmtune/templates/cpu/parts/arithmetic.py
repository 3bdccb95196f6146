"""The multiply-add instructions, described so that no loop need know which one it has.

An instruction takes vectors of *words*. A word holds `depth` consecutive elements along K, so a float is
a word of depth 1, and four int8 are a word for VNNI. Each lane of the result sums one word's products.
"""

from typing import ClassVar, Literal, NamedTuple

from gemmtune import dtypes
from gemmtune.codegen import Pointer, Vec
from gemmtune.codegen.vector import REAL_PART
from gemmtune.problem import Problem
from gemmtune.target import Target

Side = Literal["a", "b"]  # as the kernel has them: when it swaps the operands, its A is the user's B


class Guard(NamedTuple):
    """The 16-bit operands that an instruction gets wrong: those whose bits, times `factor`, pass `limit`."""

    factor: int
    limit: int


class Arithmetic:
    """Plain multiply-add in the accumulator's type. Narrower types are widened as they are loaded."""

    name: ClassVar[str] = "fma"
    depth: ClassVar[int] = 1
    #: Vector registers that `multiply_add` needs for itself.
    temporaries: ClassVar[int] = 0
    guard: ClassVar[Guard | None] = None
    never_subnormal: ClassVar[bool] = False  # of its sums

    def __init__(self, problem: Problem, target: Target, swap: bool = False) -> None:
        self.problem = problem
        self.swap = swap
        self.target = target
        self.total = dtypes.accumulator(problem.dtype)
        self.lanes = target.vector_bytes // dtypes.ITEMSIZE[self.total]
        #: Accumulators for each vector of results: a complex product sums re(a)·b and im(a)·b apart.
        self.parts = 2 if dtypes.is_complex(self.total) else 1

    def applies(self) -> bool:
        return True

    @property
    def word(self) -> str:
        return self.total if self.depth == 1 else "int32"

    @property
    def offset(self) -> int:
        """A word of what `encode` adds to B. Its product with A has to be taken off the sums."""
        return 0

    @property
    def reads_words(self) -> bool:
        """Whether operands are words already, so that a kernel can broadcast them from where they lie."""
        return self.word == self.problem.dtype

    def encode(self, elements: Vec, side: Side) -> Vec:
        return elements.to(self.total)

    def spread(self, words: Vec) -> list[Vec]:
        """The factor for each of the `parts`."""
        if self.parts == 1:
            return [words]
        numbers = words.view(REAL_PART[self.word])
        return [
            numbers.shuffle([i & ~1 | part for i in range(numbers.lanes)]).view(self.word) for part in (0, 1)
        ]

    def broadcast(self, word: Pointer) -> list[Vec]:
        """`spread` of one word in every lane, straight from memory."""
        numbers = word.view(REAL_PART.get(self.word, self.word))
        return [
            (numbers + i).load(1).splat(self.lanes * self.parts).view(self.word) for i in range(self.parts)
        ]

    def multiply_add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        return a.multiply_add(b, total)

    def combine(self, parts: list[Vec]) -> Vec:
        if self.parts == 1:
            return parts[0]
        straight, crossed = (part.view(REAL_PART[self.word]) for part in parts)
        lanes = range(straight.lanes)
        crossed = crossed.shuffle([i ^ 1 for i in lanes])
        picks = [i + i % 2 * len(lanes) for i in lanes]
        return (straight - crossed).shuffle(picks, straight + crossed).view(self.word)


class IntegerPairs(Arithmetic):
    """8-bit integers widened to 16 for `vpmaddwd`. The 8-bit `vpmaddubsw` would saturate."""

    name = "pairs"
    depth = 2
    temporaries = 1

    def applies(self) -> bool:
        return self.total == "int32" and "avx2" in self.target.features

    def encode(self, elements: Vec, side: Side) -> Vec:
        return elements.to("int16")

    def multiply_add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        name = "llvm.x86.avx512.pmaddw.d.512" if self.lanes == 16 else "llvm.x86.avx2.pmadd.wd"
        return total + total.intrinsic(name, a.view("int16"), b.view("int16"))


class Vnni(Arithmetic):
    """`vpdpbusd` multiplies unsigned by signed bytes, so of two signed operands B is moved up by 128."""

    name = "vnni"
    depth = 4

    @property
    def offset(self) -> int:
        return 0x80808080 if self.problem.dtype == "int8" else 0

    def applies(self) -> bool:
        return self.total == "int32" and not self.target.features.isdisjoint({"avx512vnni", "avxvnni"})

    def encode(self, elements: Vec, side: Side) -> Vec:
        return elements ^ -128 if side == "b" and self.offset else elements

    def multiply_add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"
        unsigned, signed = (b, a) if self.offset or self.swap else (a, b)
        return total.intrinsic(name, total, unsigned.view("int8"), signed.view("int8"))


class BfloatPairs(Arithmetic):
    """`vdpbf16ps`, at twice the rate of FMA. It flushes subnormals, both factors and sums.

    If no factor lies between 0 and 2^-56, every product is a multiple of 2^-126 and so is every sum, so
    nothing is flushed. Doubling drops the sign, and negating sends the smallest magnitudes to the top.
    """

    name = "bf16"
    depth = 2
    temporaries = 2
    guard = Guard(factor=-2, limit=2**16 - 2 * ((127 - 56) << 7))
    never_subnormal = True

    def applies(self) -> bool:
        return self.problem.dtype == "bfloat16" and "avx512bf16" in self.target.features

    def encode(self, elements: Vec, side: Side) -> Vec:
        return elements

    def multiply_add(self, total: Vec, a: Vec, b: Vec) -> Vec:
        code = total.code
        pairs = [f"<32 x bfloat> {code.let(f'bitcast {x.type} {x} to <32 x bfloat>')}" for x in (a, b)]
        result = code.invoke("llvm.x86.avx512bf16.dpbf16ps.512", total.type, f"{total.type} {total}", *pairs)
        return Vec(code, result, total.dtype, total.lanes)


#: Those that work in vector registers, fastest first.
VECTOR_ARITHMETICS = (Vnni, BfloatPairs, IntegerPairs, Arithmetic)
