"""A pass that computes bfloat16s in pairs, as the halves of a word.

It starts where two are packed for a store, and follows their operands for as long as both come from the same
instruction, as an SLP vectoriser does. ptxas pairs the rest of the arithmetic by itself, but no roundings, so
this also pairs neighbouring roundings whose results are operands of bfloat16 arithmetic.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from forgec.ir.nodes import Body, Node, Program
from forgec.ir.operations import Assembly, Bitcast, Convert, Neg, Op, Or, Shl
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import Literal, Value, fresh
from forgec.types.scalars import FLOAT32, UINT32, Scalar

# `cvt.rn.bf16.f32` would go through the special function unit, at a quarter of this rate.
ROUND = "{ .reg .b32 pair; cvt.rn.bf16x2.f32 pair, $1, 0f00000000; mov.b32 {_, $0}, pair; }"
WIDEN = "mov.b32 $0, {0, $1};"
_ARITHMETIC = re.compile(r"(add\.rn|sub\.rn|mul\.rn|min\.NaN|max\.NaN)\.bf16 \$0, \$1, \$2;")
_ROUND_PAIR = "cvt.rn.bf16x2.f32 $0, $1, $2;"
_SPLIT = "mov.b32 {$0, $1}, $2;"


def pair_bfloat16s(program: Program) -> Program:
    return _Pairer(program).run() if any(map(_has_pair, program.ops())) else program


def _text(op: Op | None) -> str:
    return op.text if isinstance(op, Assembly) and not op.from_user else ""


def _has_pair(op: Op | None) -> bool:
    """Whether it has a form that gives two results."""
    return _text(op) in (ROUND, _SPLIT) or bool(_ARITHMETIC.fullmatch(_text(op)))


class _Pairer(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._operands = {arg for op in program.ops() if _ARITHMETIC.fullmatch(_text(op)) for arg in op.args}

    def rewrite(self, body: Body) -> Body:
        return super().rewrite(list(self._with_roundings_paired(body)))

    def _with_roundings_paired(self, body: Body) -> Iterator[Node]:
        """A rounding waits for the next one, unless its result is needed first."""
        first: Op | None = None
        for node in body:
            if first and (not isinstance(node, Op) or first.result in node.args):
                yield first
                first = None
            if not (isinstance(node, Op) and _text(node) == ROUND and node.result in self._operands):
                yield node
            elif first is None:
                first = node
            else:
                word, origin = fresh(UINT32), node.origin
                yield Assembly(node.args + first.args, (word,), origin, True, _ROUND_PAIR, "=r,f,f")
                yield Assembly((word,), first.results + node.results, origin, True, _SPLIT, "=h,=h,r")
                first = None

    def operation(self, op: Op) -> None:
        if (better := self._widened(op) or self._packed(op)) is not None:
            self.replace(op.results, [better])
        else:
            self.definitions.update(dict.fromkeys(op.results, op))
            self.append(op)

    def _widened(self, op: Op) -> Value | None:
        """With a zero for the lower half, a rounded number is a float32 again at once."""
        rounding = self.definitions.get(op.args[0]) if _text(op) == WIDEN else None
        if rounding is None or _text(rounding) != ROUND:
            return None
        source = self.definitions.get(rounding.args[0])
        if isinstance(source, Neg) and _text(self.definitions.get(source.args[0])) == WIDEN:
            return source.result  # A negated bfloat16 needs no rounding.
        return self._assembly(FLOAT32, _ROUND_PAIR, "=f,f,f", rounding.args[0], Literal(FLOAT32, 0.0))

    def _packed(self, op: Op) -> Value | None:
        """For `lower | upper << 16`."""
        shift = self.definitions.get(op.args[1]) if isinstance(op, Or) and op.result.type is UINT32 else None
        if not isinstance(shift, Shl) or shift.args[1].bounds != (16, 16):
            return None
        lower, upper = self._half(op.args[0]), self._half(shift.args[0])
        return lower and upper and self._pair(lower, upper, {})

    def _half(self, word: Value) -> Value | None:
        """The computed bfloat16 whose bits are all that a word holds."""
        extension = self.definitions.get(word)
        if not isinstance(extension, Convert) or extension.args[0].type.kind != "u":
            return None
        bits = self.definitions.get(extension.args[0])
        is_computed = isinstance(bits, Bitcast) and _has_pair(self.definitions.get(bits.args[0]))
        return bits.args[0] if bits is not None and is_computed else None

    def _pair(self, lower: Value, upper: Value, known: dict[tuple[Value, Value], Value]) -> Value:
        if (lower, upper) not in known:
            a, b = self.definitions.get(lower), self.definitions.get(upper)
            if a is not None and _text(a) == _SPLIT and a.results == (lower, upper):
                word = a.args[0]
            elif a is None or b is None or not _has_pair(a) or _text(a) != _text(b) or _text(a) == _SPLIT:
                word = self._assembly(UINT32, "mov.b32 $0, {$1, $2};", "=r,h,h", lower, upper)
            elif _text(a) == ROUND:
                word = self._assembly(UINT32, _ROUND_PAIR, "=r,f,f", b.args[0], a.args[0])
            else:
                operands = [self._pair(x, y, known) for x, y in zip(a.args, b.args, strict=True)]
                word = self._assembly(UINT32, _text(a).replace("bf16", "bf16x2"), "=r,r,r", *operands)
            known[lower, upper] = word
        return known[lower, upper]

    def _assembly(self, type_: Scalar, text: str, constraints: str, *operands: Value) -> Value:
        return self.emit(Assembly, operands, [fresh(type_)], True, text, constraints).result
