"""Compiling for the host's processor."""

from __future__ import annotations

import functools
from typing import Any

from forgec.backends import cache
from forgec.backends.cpu import lockstep
from forgec.backends.cpu.assembler import try_assembly
from forgec.backends.cpu.writer import CpuWriter, is_cooperative
from forgec.backends.target import Target
from forgec.codegen import llvm
from forgec.frontend.builder import Options
from forgec.tree.nodes import Program
from forgec.types.scalars import Scalar


class CpuTarget(Target):
    family = "cpu"
    vectorizes = True

    def __init__(
        self, warp_size: int = 32, name: str = "cpu", machine: tuple[str, str] | None = None
    ) -> None:
        self.name, self.warp_size = name, warp_size
        if machine:
            self.triple, self.processor = machine
            return
        binding = llvm.binding()
        self.triple = binding.get_process_triple()
        self.processor = binding.get_host_cpu_name()
        self.features = binding.get_host_cpu_features().flatten()

    def prepared(self, program: Program, options: Options) -> Program:
        # Checked mode reports the races that lockstep hides.
        return lockstep.with_pauses(program) if options.ported and not options.checked else program

    def write(self, program: Program, options: Options, overlapping: bool) -> str:
        writer = CpuWriter(program, options._replace(lineinfo=False), overlapping)
        writer.clobbers = ("~{flags}", "~{dirflag}") if self.triple.startswith("x86") else ("~{cc}",)
        for op in program.ops():
            if op.name == "asm" and op.detail.from_user:
                try_assembly(self, op, writer.trial(op))
        return writer.module(self.warp_size)

    def build(self, text: str, symbol: str, level: int) -> bytes:
        if level:
            return super().build(text, symbol, level)
        key = *self._toolchain, "quick", symbol, text
        return cache.fetch(key, lambda: self._quick_machine.emit_object(self.optimized(text, symbol, 0)))

    @functools.cached_property
    def _quick_machine(self) -> Any:
        """Choosing instructions with care takes longer than all of the optimiser."""
        target = llvm.binding().Target.from_triple(self.triple)
        return target.create_target_machine(self.processor, self.features, 0, "pic", "default")

    def constraints(self, type_: Scalar) -> tuple[str, ...]:
        if type_.kind != "f" or type_.size == 2:
            return ("r",)
        return ("x" if self.triple.startswith("x86") else "w",)

    def optimization_level(self, program: Program, options: Options) -> int:
        if options.checked:
            return 0  # the checker's own work dominates
        # Switching between threads dominates a cooperative kernel, so more optimising buys only delay.
        return 1 if is_cooperative(program) else 2
