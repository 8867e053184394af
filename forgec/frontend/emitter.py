"""Appends operations to the tree, and tracks the bounds of integers along the current path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from forgec.tree import bounds
from forgec.tree.nodes import Body, Bounds, Literal, Op, Space, Value
from forgec.tree.primitives import Proof
from forgec.types.scalars import BOOL, INT, Scalar

Facts = dict[Value, Bounds]

TRUE, FALSE = Literal(BOOL, 1), Literal(BOOL, 0)
_NEGATION = {"eq": "ne", "ne": "eq", "lt": "le", "le": "lt"}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "div": 1}


def fresh(type_: Scalar | Space, span: Bounds | None = None) -> Value:
    """A new value. An integer's bounds are its type's, unless `span` is inside them."""
    if isinstance(type_, Space) or type_.kind == "f":
        return Value(type_)
    return Value(type_, span if span and bounds.within(span, type_.limits) else type_.limits)


class Emitter:
    def __init__(self) -> None:
        self.body: Body | None = []  # None where no thread can get
        self.facts: Facts = {}  # tighter bounds that hold on this path; replaced, never changed
        self.implied: dict[tuple[Value, bool], Facts] = {}  # what an `and` or `or` proves

    def line(self) -> tuple[str, int]:
        raise NotImplementedError

    def emit(self, name: str, args: Sequence[Value], results: Sequence[Value], detail: Any = None) -> Op:
        assert self.body is not None
        op = Op(name, tuple(args), tuple(results), detail, self.line())
        for result in results:
            result.op = op
        self.body.append(op)
        return op

    def compute(
        self, name: str, type_: Scalar | Space, *args: Value, span: Bounds | None = None, detail: Any = None
    ) -> Value:
        return self.emit(name, args, [fresh(type_, span)], detail).results[0]

    def bounds(self, value: Value) -> Bounds:
        return self.facts.get(value) or value.bounds  # type: ignore[return-value]

    def arithmetic(self, name: str, x: Value, y: Value) -> Value:
        """A two-operand primitive on values of one type."""
        if x.bounds is None:
            return self.compute(name, x.type, x, y)
        if isinstance(x, Literal) and name in ("add", "mul", "and", "or", "xor"):
            x, y = y, x
        if isinstance(y, Literal):
            if y.number == _RIGHT_IDENTITY.get(name):
                return x
            if x.type is BOOL and name != "xor":
                return x if name == "and" and y.number else y
        a, b = self.bounds(x), self.bounds(y)
        span = bounds.of_operation(name, a, b)
        if span is None or not bounds.within(span, x.type.limits):
            return self.compute(name, x.type, x, y)
        if span[0] == span[1]:
            return Literal(x.type, span[0])
        return self.compute(name, x.type, x, y, span=span, detail=Proof(bounds.hull(a, b, span)))

    def compare(self, name: str, x: Value, y: Value) -> Value:
        """`eq`, `ne`, `lt` or `le` on values of one type."""
        if x.bounds is None:
            return self.compute(name, BOOL, x, y)
        for outcome in (True, False):
            if any(low > high for low, high in self._given(name, x, y, outcome).values()):
                return FALSE if outcome else TRUE
        return self.compute(name, BOOL, x, y, detail=Proof(bounds.hull(self.bounds(x), self.bounds(y))))

    def negate(self, flag: Value) -> Value:
        return (
            Literal(BOOL, 1 - flag.number)
            if isinstance(flag, Literal)
            else self.arithmetic("xor", flag, TRUE)
        )

    def select(self, flag: Value, x: Value, y: Value) -> Value:
        if isinstance(flag, Literal):
            return x if flag.number else y
        span = None
        if x.bounds is not None:
            known = self.facts_given(flag, True), self.facts_given(flag, False)
            span = bounds.hull(
                *(facts.get(v) or self.bounds(v) for facts, v in zip(known, (x, y), strict=True))
            )
        return self.compute("select", x.type, flag, x, y, span=span)

    def cast(self, value: Value, type_: Scalar) -> Value:
        """The `convert` primitive."""
        if value.type is type_:
            return value
        if value.bounds is None or type_.kind == "f":
            return self.compute("convert", type_, value)
        span = self.bounds(value)
        if span[0] == span[1] and bounds.within(span, type_.limits):
            return Literal(type_, span[0])
        return self.compute("convert", type_, value, span=span)

    def offset(self, pointer: Value, index: Value, stride: Value | int = 1) -> Value:
        if isinstance(index, Literal) and index.number == 0:
            return pointer
        stride = Literal(INT, stride) if isinstance(stride, int) else stride
        return self.compute("offset", pointer.type, pointer, index, stride)

    def facts_given(self, flag: Value, outcome: bool) -> Facts:
        """The facts on the path where `flag` came out as `outcome`."""
        learnt = {value: span for value, span in self._learnt(flag, outcome).items() if span[0] <= span[1]}
        return self.facts | learnt if learnt else self.facts

    def _learnt(self, flag: Value, outcome: bool) -> Facts:
        op = flag.op
        if op is None or op.name == "select":
            return self.implied.get((flag, outcome), {})
        if op.name == "xor" and op.args[1] is TRUE:
            return self._learnt(op.args[0], not outcome)
        if op.name not in _NEGATION or op.args[0].bounds is None:
            return {}
        facts = self._given(op.name, op.args[0], op.args[1], outcome)
        for value, span in list(facts.items()):
            source = value.op.args[0] if value.op and value.op.name == "convert" else None
            if source and source.bounds and bounds.within(source.bounds, value.type.limits):
                facts[source] = bounds.given("eq", span, self.bounds(source))[0]
        return facts

    def _given(self, name: str, x: Value, y: Value, outcome: bool) -> Facts:
        if not outcome:
            name, x, y = _NEGATION[name], y, x
        return dict(zip((x, y), bounds.given(name, self.bounds(x), self.bounds(y)), strict=True))
