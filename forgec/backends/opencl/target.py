"""Compiling to SPIR-V. Needs no driver."""

from __future__ import annotations

from typing import Any

from forgec.backends import isolation
from forgec.backends.opencl.divergence import has_divergent_barrier
from forgec.backends.opencl.rounds import RoundsWriter
from forgec.backends.opencl.writer import SpirvWriter
from forgec.backends.target import Compiled, Limits, Target
from forgec.codegen import llvm
from forgec.errors import CompileError
from forgec.frontend.builder import Options
from forgec.tree import analysis
from forgec.tree.nodes import Program
from forgec.types.scalars import FLOAT64

_EXTENSIONS = "--spirv-ext=+SPV_KHR_shader_clock"


class SpirvTarget(Target):
    name = family = "spirv"
    triple = "spirv64v1.3-unknown-unknown"
    forward_progress = False
    limits = Limits(max_block=(1024, 1024, 1024), shared_bytes=64 * 1024)

    def __init__(self, warp_size: int, has_float64: bool = True) -> None:
        self.warp_size = warp_size
        self.has_float64 = has_float64

    def write(self, program: Program, options: Options, overlapping: bool) -> str:
        for op in program.ops():
            if op.name == "asm":
                hint = 'give it another body with `@fc.override(function, target="spirv")`'
                raise CompileError("SPIR-V has no inline assembly", hint, op.trace)
        if not self.has_float64:
            _refuse_float64(program)
        writer = RoundsWriter if has_divergent_barrier(program) else SpirvWriter
        return writer(program, options._replace(lineinfo=False), overlapping).module(self.warp_size)

    def optimized(self, text: str, symbol: str, level: int) -> Any:
        """Only drops dead code. The driver optimises, and LLVM would invent types that SPIR-V lacks."""
        binding, module = llvm.binding(), llvm.parse(text, self.machine, [], symbol)
        passes = binding.create_new_module_pass_manager()
        passes.add_aggressive_dce_pass()
        passes.run(
            module, binding.create_pass_builder(self.machine, binding.create_pipeline_tuning_options())
        )
        return module

    def emit(self, module: Any, as_text: bool = False) -> bytes:
        # Above level 0, LLVM rewrites loops with integers of a few bits, and then widens those unmasked.
        machine = self.triple, "", "", 0
        # LLVM remembers the labels of earlier SPIR-V modules, and mixes them into later ones.
        return isolation.call(llvm.emit, module.as_bitcode(), machine, as_text, _EXTENSIONS, fresh=True)

    def assembly(self, compiled: Compiled) -> str:
        return self.emit(compiled._optimized(), as_text=True).decode()


def _refuse_float64(program: Program) -> None:
    lines = sorted(
        op.line
        for op in analysis.live_ops(program)
        if any(getattr(value.type, "strong", None) is FLOAT64 for value in op.args + op.results)
    )
    if lines:
        message = "this device has no float64, which {}:{} needs".format(*lines[0])
        raise CompileError(message, "use float32 arrays, and np.float32(...) for numbers", program.trace)
