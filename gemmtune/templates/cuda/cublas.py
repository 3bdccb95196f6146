"""The vendor library as a template. On CuPy's ROCm build it is rocBLAS."""

from dataclasses import replace

from gemmtune import dtypes
from gemmtune.backends.cuda.program import LibraryProgram
from gemmtune.problem import ANY
from gemmtune.templates.contract import Config, Template
from gemmtune.templates.cuda.source import assemble


class Cublas(Template):
    name = "cublas"
    device = "cuda"
    is_baseline = True
    handles = frozenset({"dynamic", "epilogue", "padded"})

    def supports(self) -> bool:
        return True

    def guesses(self) -> list[Config]:
        return [{}]

    def emit(self, config: Config) -> LibraryProgram:
        # Its helper kernels take all sizes at run time, so that a new shape never waits for the compiler.
        generic = replace(self.problem, m=ANY, n=ANY, k=ANY)
        switches = {"TWO_PASSES": True, "WIDENS": dtypes.is_integer(generic.dtype)}
        return LibraryProgram(
            source=assemble("cublas.cu", generic, {"SPLIT_K": 1}, switches), problem=self.problem
        )
