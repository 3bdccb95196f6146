"""LLVM IR to object code, and object code into this process."""

import functools
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite
import llvmlite.binding as llvm

from gemmtune.backends import cache
from gemmtune.errors import CompileError
from gemmtune.target import Target

_compiling = threading.Lock()
_library_names = map("gemmtune{}".format, itertools.count())


def compiler_version() -> str:
    return f"llvmlite {llvmlite.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}"


def _flags(target: Target) -> str:
    return ",".join(f"+{feature}" for feature in sorted(target.features))


@functools.cache
def _machine(arch: str, flags: str) -> llvm.TargetMachine:
    """A generic processor plus the target's features, so that nothing else can creep in."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if "+avx2" in flags:  # tuning hints that hold for every processor with AVX2
        flags += ",+prfchw,+fast-variable-crosslane-shuffle,+fast-variable-perlane-shuffle"
    return llvm.Target.from_triple(f"{arch}-unknown-linux-gnu").create_target_machine(
        cpu="generic", features=flags, opt=2, reloc="pic", codemodel="small"
    )


def _optimised(source: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Templates have unrolled and vectorised already. All that is left is to put variables in registers."""
    try:
        module = llvm.parse_assembly(source, context=llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise CompileError(str(error)) from None
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@contextmanager
def _as_written() -> Iterator[None]:
    """Keeps the templates' order and addressing. LLVM's scheduler hoists loads until a full tile spills.

    These switches belong to the process, which may share LLVM with Numba, so they are put back.
    """
    with _compiling:
        llvm.set_option("gemmtune", "-enable-misched=false")
        llvm.set_option("gemmtune", "-disable-lsr=true")
        try:
            yield
        finally:
            llvm.set_option("gemmtune", "-enable-misched=true")
            llvm.set_option("gemmtune", "-disable-lsr=false")


def compile_object(source: str, target: Target) -> bytes:
    machine = _machine(target.arch, _flags(target))
    with _as_written():
        return machine.emit_object(_optimised(source, machine))


def compile_assembly(source: str, target: Target) -> str:
    machine = _machine(target.arch, _flags(target))
    with _as_written():
        return machine.emit_assembly(_optimised(source, machine))


def cached_object(source: str, target: Target) -> bytes:
    path = cache.path_for(compiler_version(), target.arch, _flags(target), source)
    return cache.cached(path, lambda: compile_object(source, target))


@functools.cache
def _jit() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    jit = llvm.create_lljit_compiler(use_jit_link=True)

    return jit


def link(binary: bytes, *exports: str) -> llvm.ResourceTracker:
    """Loads object code and gives its symbols' addresses by name, until the result is dropped."""
    builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    try:
        return builder.link(_jit(), next(_library_names))
    except RuntimeError as error:
        raise CompileError(str(error)) from None
