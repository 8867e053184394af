"""A pass that lets neighbouring divisions share one test of their range, and their reciprocals.

ptxas computes a float32 quotient from a refined reciprocal, and then branches in case an exponent is extreme.
Those branches keep divisions from overlapping, and from reusing a divisor's reciprocal. This pass takes the
same steps for a group at once, so each quotient is still correctly rounded. If the test fails, as it
does for a dividend of zero, the group is divided again one by one. bfloat16's divisions are grouped too.
"""

from __future__ import annotations

import functools

from forgec.backends.cuda.pairing import WIDEN
from forgec.ir.nodes import Block, Body, If, Jump, Node, Program
from forgec.ir.operations import Assembly, Call, Div, Effect, Fma, Mul, Neg, Op, Unlikely
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import Literal, Value, fresh
from forgec.types.scalars import FLOAT32

# Divides two widened bfloat16s, as a product with an approximate reciprocal. That rounds to the same bfloat16
# as the exact quotient, whose relative distance from any tie is 2**-17 or more. A subnormal quotient can be a
# tie, but has so few bits that the product is then exact. Both operands are first scaled, by 2**24 for a
# divisor below 2**-100 and otherwise by a quarter, so that the divisor and its reciprocal are normal.
COARSE = """{ .reg .pred tiny; .reg .f32 scale, t;
abs.f32 t, $2; setp.lt.f32 tiny, t, 0f0D800000; selp.f32 scale, 0f4B800000, 0f3E800000, tiny;
mul.rn.f32 t, $2, scale; rcp.approx.ftz.f32 t, t; mul.rn.f32 scale, $1, scale; mul.rn.f32 $0, scale, t; }"""

_GROUP = 4  # divisions for each test. More would cost registers, since their operands live until the test.
# With a dividend or a quotient below this, a remainder could underflow. An overflow, or a divisor with no
# normal reciprocal, gives a quotient of zero or NaN, and so fails the same test.
_LEAST = 2.0**-100


def group_divisions(program: Program) -> Program:
    return _Grouper(program).run() if sum(map(_is_division, program.ops())) >= _GROUP else program


def _is_division(node: Node) -> bool:
    if isinstance(node, Assembly):
        return node.text == COARSE
    if not isinstance(node, Div) or node.result.type is not FLOAT32:
        return False
    # LLVM has cheaper code for some that have a constant.
    return not any(isinstance(arg, Literal) for arg in node.args)


class _Grouper(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.definitions = program.definitions()

    def rewrite(self, body: Body) -> Body:
        return self.nested(lambda: self._group(body))

    def _group(self, body: Body) -> None:
        """Divisions wait for others of their kind, and so does the arithmetic on their results."""
        waiting: list[Op] = []
        awaited: set[Value] = set()
        for node in body:
            if waiting and not _may_go_on(node, waiting[0], awaited):
                self.extend(waiting)
                waiting, awaited = [], set()
            if isinstance(node, Op) and (_is_division(node) or not awaited.isdisjoint(node.args)):
                waiting.append(node)
                awaited.update(node.results)
            else:
                self.extend([node])
            if _is_division(node) and len(group := list(filter(_is_division, waiting))) == _GROUP:
                self._divide(group)
                self.extend(op for op in waiting if op not in group)
                waiting, awaited = [], set()

    def _divide(self, group: list[Op]) -> None:
        if not isinstance(group[0], Div) and len({self._source(op.args[1]) for op in group}) == 1:
            self.extend(group)  # With one divisor, ptxas already scales and inverts it only once.
            return
        self.current = group[0].origin
        quotients, is_right = (self._exact if isinstance(group[0], Div) else self._coarse)(group)
        block = Block([], [op.result for op in group])

        def one_by_one() -> None:
            self.emit(Unlikely, (), ())
            copies = [op.copy(op.args, [fresh(FLOAT32)]) for op in group]
            self.extend([*copies, Jump(block, [op.result for op in copies])])

        block.body = [If(is_right, [Jump(block, quotients)], self.nested(one_by_one))]
        self.append(block)

    def _exact(self, group: list[Op]) -> tuple[list[Value], Value]:
        """The quotients, and whether all are right. Newton's step refines the reciprocal, then each one."""
        quotients, fma = [], functools.partial(self.compute, Fma, FLOAT32)
        for x, y in (op.args for op in group):
            rough, negated = self._reciprocal(y), self.compute(Neg, FLOAT32, y)
            reciprocal = fma(rough, fma(rough, negated, Literal(FLOAT32, 1.0)), rough)
            estimate = self.compute(Mul, FLOAT32, x, reciprocal)
            quotients.append(fma(reciprocal, fma(estimate, negated, x), estimate))
        sizes = map(self._abs, [op.args[0] for op in group] + quotients)
        tests = (self.compare("le", Literal(FLOAT32, _LEAST), size) for size in sizes)
        return quotients, functools.reduce(functools.partial(self.arithmetic, "and"), tests)

    def _coarse(self, group: list[Op]) -> tuple[list[Value], Value]:
        """As `_exact`, for `COARSE` without its scaling.

        A divisor times its reciprocal is about 1, or zero, infinite or NaN if it needed scaling. So one sum
        of those products tests them all.
        """
        quotients = []
        excess: Value = Literal(FLOAT32, -float(len(group)))
        for x, y in (op.args for op in group):
            reciprocal = self._reciprocal(y)
            quotients.append(self.compute(Mul, FLOAT32, x, reciprocal))
            excess = self.compute(Fma, FLOAT32, y, reciprocal, excess)
        return quotients, self.compare("lt", self._abs(excess), Literal(FLOAT32, 0.5))

    def _source(self, widened: Value) -> Value:
        op = self.definitions.get(widened)
        return op.args[0] if isinstance(op, Assembly) and op.text == WIDEN else widened

    def _reciprocal(self, y: Value) -> Value:
        return self.emit(Assembly, [y], [fresh(FLOAT32)], True, "rcp.approx.ftz.f32 $0, $1;", "=f,f").result

    def _abs(self, x: Value) -> Value:
        return self.emit(Call, [x], [fresh(FLOAT32)], True, "llvm.fabs.f32").result


def _may_go_on(node: Node, first: Op, awaited: set[Value]) -> bool:
    """Whether the divisions that wait can go on waiting past a node."""
    if not isinstance(node, Op):
        return False
    is_free = awaited.isdisjoint(node.args)
    return (
        is_free and type(node) is type(first)
        if _is_division(node)
        else is_free or node.effects is Effect.NONE
    )
