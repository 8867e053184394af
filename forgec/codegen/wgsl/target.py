"""Compiling to WGSL. Needs no device."""

from __future__ import annotations

import functools

from forgec.codegen.wgsl import bindings, grid
from forgec.codegen.wgsl.features import Features, refuse_unsupported
from forgec.codegen.wgsl.fences import drop_fences
from forgec.codegen.wgsl.floats import lower_floats
from forgec.codegen.wgsl.jumps import close_scopes, flag_jumps
from forgec.codegen.wgsl.memory import lower_accesses
from forgec.codegen.wgsl.nesting import limit_nesting
from forgec.codegen.wgsl.pointers import bind_pointers
from forgec.codegen.wgsl.pruning import remove_dead_code, simplify
from forgec.codegen.wgsl.warps import widen_warps
from forgec.codegen.wgsl.words import hold_in_words
from forgec.codegen.wgsl.writer import Writer
from forgec.compiler.target import Limits, Module, Pass, Target
from forgec.errors import UnsupportedError
from forgec.ir.nodes import Program
from forgec.options import Options
from forgec.passes.rounds import unify_barriers

# `block_all` takes a word of shared memory, and every array there is aligned to 16 bytes.
_RESERVED_SHARED_BYTES = 16
# Metal counts the arguments, and naga's table of the arrays' lengths, among its buffers.
_RESERVED_BUFFERS = 2


class WgslTarget(Target):
    name = family = "wgsl"
    binary_suffixes = (".wgsl",)
    forward_progress = orders_blocks = False

    def __init__(
        self, warp_size: int, features: Features, max_threads: int = 1024, shared_bytes: int = 32 * 1024
    ) -> None:
        self.warp_size, self.features = warp_size, features
        self.has_atomics64 = features.atomics64
        shared_bytes -= _RESERVED_SHARED_BYTES
        most_blocks = grid.MOST_BLOCKS, grid.MOST_WORKGROUPS, grid.MOST_WORKGROUPS
        self.limits = Limits(
            max_threads, (1024, 1024, 1024), most_blocks, shared_bytes, shared_bytes, 16 * 1024
        )

    def passes(self, options: Options, overlapping: bool) -> dict[str, Pass]:
        features = self.features
        return {
            "pruning": remove_dead_code,
            "refusals": refuse_unsupported,
            "grid": grid.unfold_grid,
            "warps": widen_warps,
            "pointers": bind_pointers,
            "barriers": unify_barriers,
            "floats": functools.partial(lower_floats, features=features, is_fast=options.math == "fast"),
            "memory": functools.partial(lower_accesses, features=features, overlapping=overlapping),
            "fences": functools.partial(drop_fences, overlapping=overlapping),
            "words": functools.partial(hold_in_words, has_float64=features.float64),
            "simplifying": simplify,
            "nesting": limit_nesting,
            "scopes": close_scopes,
            "jumps": flag_jumps,
        }

    def generate(self, program: Program, options: Options, overlapping: bool) -> Module:
        if options.math == "strict":
            message = 'WebGPU does not promise IEEE\'s rounding, so it has no math="strict"'
            raise UnsupportedError(message, "use another device, or the default", program.origin.trace)
        count, most = len(bindings.bound_buffers(program)), self.features.buffers - _RESERVED_BUFFERS
        if count > most:
            message = f"{program.name} needs {count} buffers, and this WebGPU device allows {most}"
            hint = "each array takes one, constant tables share one, and checks and `print` take two"
            raise UnsupportedError(message, hint, program.origin.trace)
        writer = Writer(program, self.features)
        return Module(writer.module(), writer.symbol, 0)

    def build(self, module: Module) -> bytes:
        return module.text.encode()
