"""Compiling for the host's processor."""

from __future__ import annotations

import functools
from typing import Any

from forgec.backends.cpu import interrupts, lockstep, system
from forgec.backends.cpu.assembler import is_arm, try_assembly
from forgec.backends.cpu.checker import probes
from forgec.backends.cpu.writer import CpuWriter, is_cooperative
from forgec.codegen.llvm import library
from forgec.codegen.llvm.target import LlvmTarget
from forgec.compiler.target import Module, Pass
from forgec.ir.nodes import Program
from forgec.ir.operations import Assembly
from forgec.options import Options
from forgec.types.scalars import Scalar


class CpuTarget(LlvmTarget):
    family = "cpu"
    vectorizes = has_tma = True

    def __init__(
        self, warp_size: int = 32, name: str = "cpu", machine: tuple[str, str] | None = None
    ) -> None:
        self.name, self.warp_size = name, warp_size
        if machine:
            self.triple, self.processor = machine
            return
        binding = library.binding()
        self.triple, self.models = binding.get_process_triple() + system.TRIPLE_SUFFIX, system.MODELS
        self.processor = binding.get_host_cpu_name()
        self.features = binding.get_host_cpu_features().flatten()

    def passes(self, options: Options, overlapping: bool) -> dict[str, Pass]:
        passes: dict[str, Pass] = {}
        if options.checked:  # It reports the races that lockstep would hide.
            passes["probes"] = functools.partial(probes.insert_probes, overlapping=overlapping)
        elif options.ported:
            passes["lockstep"] = lockstep.insert_pauses
        return passes | {"interrupts": interrupts.insert_charges}

    def generate(self, program: Program, options: Options, overlapping: bool) -> Module:
        writer = CpuWriter(program, options._replace(lineinfo=False), overlapping)
        writer.is_arm = is_arm(self.triple)
        writer.clobbers = ("~{cc}",) if writer.is_arm else ("~{flags}", "~{dirflag}")
        for op in program.ops():
            if isinstance(op, Assembly) and op.from_user:
                try_assembly(self, op, writer.trial(op))
        return Module(writer.module(self.warp_size), writer.symbol, _optimization_level(program, options))

    def emit(self, optimized: Any, level: int) -> bytes:
        return bytes((self.machine if level else self._quick_machine).emit_object(optimized))

    @functools.cached_property
    def _quick_machine(self) -> Any:
        """Choosing instructions with care takes longer than all of the optimiser."""
        target = library.binding().Target.from_triple(self.triple)
        return target.create_target_machine(self.processor, self.features, 0, *self.models)

    def constraints(self, type_: Scalar) -> tuple[str, ...]:
        if type_.kind != "f" or type_.is_narrow_float:
            return ("r",)
        return ("w" if is_arm(self.triple) else "x",)


def _optimization_level(program: Program, options: Options) -> int:
    if options.checked:
        return 0  # The checker's own work dominates.
    # Switching between threads dominates a cooperative kernel, so more optimising buys only delay.
    return 1 if is_cooperative(program) else 2
