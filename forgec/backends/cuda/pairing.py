"""A pass that merges a rounding to bfloat16 with the operation after it.

The instruction rounds two float32s into the halves of a word. So one serves two neighbours in a store, and
with a zero for the lower half, it gives the rounded number as a float32 again. ptxas finds neither.
"""

from __future__ import annotations

from forgec.ir.nodes import Program
from forgec.ir.operations import Assembly, Bitcast, Convert, Neg, Op, Or, Shl
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import Literal, Value
from forgec.types.scalars import FLOAT32, UINT32

# `cvt.rn.bf16.f32` would go through the special function unit, at a quarter of this rate.
ROUND = "{ .reg .b32 pair; cvt.rn.bf16x2.f32 pair, $1, 0f00000000; mov.b32 {_, $0}, pair; }"
WIDEN = "mov.b32 $0, {0, $1};"
_ROUND_PAIR = "cvt.rn.bf16x2.f32 $0, $1, $2;"


def pair_roundings(program: Program) -> Program:
    return _Pairer(program).run() if any(_is(op, ROUND) for op in program.ops()) else program


def _is(op: Op | None, text: str) -> bool:
    return isinstance(op, Assembly) and op.text == text


class _Pairer(Rewriter):
    def operation(self, op: Op) -> None:
        upper: Value | None = None
        lower: Value | None = None
        if _is(op, WIDEN):
            upper, lower = self._unrounded(op.args[0]), Literal(FLOAT32, 0.0)
            if upper is not None and self._is_exact(upper):
                return self.replace(op.results, [upper])
        elif isinstance(op, Or) and op.result.type is UINT32:
            shift = self.definitions.get(op.args[1])
            if isinstance(shift, Shl) and shift.args[1].bounds == (16, 16):
                upper, lower = self._in_word(shift.args[0]), self._in_word(op.args[0])
        if upper is not None and lower is not None:
            constraints = "=f,f,f" if op.result.type is FLOAT32 else "=r,f,f"
            op = Assembly((upper, lower), op.results, op.origin, True, _ROUND_PAIR, constraints)
        self.definitions.update(dict.fromkeys(op.results, op))
        return self.append(op)

    def _is_exact(self, value: Value) -> bool:
        """Whether a float32 is a negated bfloat16, which needs no rounding."""
        op = self.definitions.get(value)
        return isinstance(op, Neg) and _is(self.definitions.get(op.args[0]), WIDEN)

    def _unrounded(self, value: Value) -> Value | None:
        """The float32 that a bfloat16 was rounded from."""
        op = self.definitions.get(value)
        return op.args[0] if op is not None and _is(op, ROUND) else None

    def _in_word(self, value: Value) -> Value | None:
        """The same, for a word that holds just a bfloat16's bits."""
        extension = self.definitions.get(value)
        if not isinstance(extension, Convert) or extension.args[0].type.kind != "u":
            return None
        bits = self.definitions.get(extension.args[0])
        return self._unrounded(bits.args[0]) if isinstance(bits, Bitcast) else None
