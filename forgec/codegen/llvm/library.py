"""The calls into LLVM: parsing, linking and optimising."""

from __future__ import annotations

import functools
from typing import Any

from forgec import forks
from forgec.errors import InternalError


@functools.cache
@forks.postponed
def binding() -> Any:
    """llvmlite, loaded on first use."""
    import llvmlite.binding as llvm

    forks.postponed.also_hold(llvm.ffi.lib._lock._lock)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    # Pointers into NVIDIA's shared memory take one register, not two.
    llvm.set_option("forgec", "--nvptx-short-ptr")
    # libdevice asks these, and would otherwise divide and take roots approximately.
    for question in ("__CUDA_PREC_DIV", "__CUDA_PREC_SQRT"):
        llvm.set_option("forgec", f"--nvvm-reflect-add={question}=1")
    return llvm


def parse(text: str, machine: Any, libraries: list[bytes], entry: str) -> Any:
    """A module with the bitcode `libraries` linked in. Of their functions, only what it calls will stay."""
    llvm = binding()
    context = llvm.create_context()
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    try:
        module = llvm.parse_assembly(header + text, context)
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"LLVM rejects the generated code: {error}") from None
    for bitcode in libraries:
        declared = (function.name for function in module.functions if function.is_declaration)
        names = frozenset(name for name in declared if not name.startswith("llvm."))
        library = llvm.parse_bitcode(_extract(bitcode, names, machine), context)
        library.triple, library.data_layout = module.triple, module.data_layout
        module.link_in(library)
    if libraries:
        for function in module.functions:
            if not function.is_declaration and function.name != entry:
                function.linkage = "internal"
    return module


@functools.lru_cache(maxsize=64)
def _extract(bitcode: bytes, names: frozenset[str], machine: Any) -> bytes:
    """Only these functions of a library, and what they use. All of it takes longer than most kernels."""
    llvm = binding()
    library = llvm.parse_bitcode(bitcode, llvm.create_context())
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = "external" if function.name in names else "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(library, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(library.as_bitcode())


def optimize(module: Any, machine: Any, level: int, vectorize: bool) -> None:
    llvm = binding()
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = vectorize
    builder = llvm.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager()
    try:
        passes.run(module, builder)
    finally:
        # llvmlite's own `close` does not free the passes, which take about 90 KB.
        llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
        passes.detach()


def emit(bitcode: bytes, machine: tuple[str, str, str, int], as_text: bool, *flags: str) -> bytes:
    """Object code or assembly for a triple, a processor, its features and a level of optimisation."""
    llvm = binding()
    for flag in flags:
        llvm.set_option("forgec", flag)
    triple, *settings = machine
    emitter = llvm.Target.from_triple(triple).create_target_machine(*settings, "pic", "default")
    module = llvm.parse_bitcode(bitcode, llvm.create_context())
    return bytes(emitter.emit_assembly(module).encode() if as_text else emitter.emit_object(module))
