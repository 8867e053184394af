"""What a WebGPU device can do, and the refusal of the programs that need more."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from forgec.errors import UnsupportedError
from forgec.ir.nodes import Program
from forgec.ir.operations import Assembly, Atomic, Call, IntToPointer, Native, Op

# A native whose name starts like this stands for what an intrinsic's body could not do.
LACKS = "lacks "


class Features(NamedTuple):
    """The defaults are what Metal offers, so a shader for them runs on any device."""

    float64: bool = False
    atomics64: bool = False
    buffers: int = 31
    subgroup_barriers: bool = True
    component_stores: bool = False  # whether storing one word of a vector leaves the other three alone
    division64: bool = False  # naga writes it in a way that Metal's compiler rejects
    rounds_quotients: bool = False  # and roots, of float32s, as IEEE says
    runs_any_block: bool = False  # Metal silently skips a launch whose blocks need too many registers


def refuse(op: Op, message: str, hint: str | None = None) -> NoReturn:
    raise UnsupportedError(message, hint, op.origin.trace)


def refuse_unsupported(program: Program) -> Program:
    """It follows the removal of dead code, so that only what would run is refused."""
    for op in program.ops():
        if isinstance(op, Native) and op.symbol.startswith(LACKS):
            what, _, hint = op.symbol.removeprefix(LACKS).partition(": ")
            refuse(op, f"this WebGPU device has no {what}", hint or None)
        if isinstance(op, Assembly):
            hint = 'give it another body with `@fc.override(function, target="wgsl")`'
            refuse(op, "WGSL has no inline assembly", hint)
        if isinstance(op, Call) and op.symbol.startswith("llvm."):
            refuse(op, f"WGSL has nothing that stands for {op.symbol}")
        if isinstance(op, IntToPointer):
            refuse(op, "WGSL cannot make a pointer from an integer", "pass an array")
        if isinstance(op, Atomic) and op.order != "relaxed":
            what = "fences" if op.operation == "fence" else f'atomics with order="{op.order}"'
            hint = 'use order="relaxed": a barrier orders a block\'s memory, and a new launch all of it'
            refuse(op, f"WebGPU has no {what}", hint)
    return program
