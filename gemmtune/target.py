"""What a product runs on. A target is a value, so it can be built without its hardware."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Target:
    """A processor is known by what it can do, since virtual machines misreport its name."""

    device: str  # "cpu" or "cuda"
    arch: str  # "x86_64", "aarch64", "sm_90", ...
    features: frozenset[str] = frozenset()  # LLVM's names for the instruction sets that kernels may use
    l1_bytes: int  # on a GPU, the shared memory that a block may ask for
    l2_bytes: int
    threads: int  # on a GPU, multiprocessors
    name: str = field(default="", compare=False)  # for people only

    @property
    def vector_bytes(self) -> int:
        """The width of a CPU's vector registers; 0 if kernels cannot be generated for it."""
        widths = {"avx512f": 64, "avx2": 32, "neon": 16}
        return next((width for feature, width in widths.items() if feature in self.features), 0)

    @property
    def vector_registers(self) -> int:
        return 16 if self.vector_bytes == 32 else 32
