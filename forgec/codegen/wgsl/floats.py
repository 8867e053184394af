"""Gives floats the language's meanings, which WGSL does not promise.

A driver may assume that there is no NaN or infinity, and may take a subnormal for zero. So comparisons and
signs work on the bits, and conversions to integers saturate by comparing. A driver may also reorder sums,
unless their terms are hidden from it. Quotients and roots of float32s are corrected. Where the device has no
float64, its operations become calls of the functions in `float64.wgsl`.
"""

from __future__ import annotations

import math

from forgec.codegen.wgsl.features import Features
from forgec.ir.nodes import Program
from forgec.ir.operations import Add, Arithmetic, Call, Comparison, Convert, Div, Fma, Mul, Ne, Neg, Op, Sub
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import Literal, Value, fresh
from forgec.types.scalars import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, Scalar


def lower_floats(program: Program, features: Features, is_fast: bool) -> Program:
    return _Floats(program, features, is_fast).run()


def _is_float(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.kind == "f"


class _Floats(Rewriter):
    def __init__(self, program: Program, features: Features, is_fast: bool) -> None:
        super().__init__(program)
        self._has_float64, self._is_fast = features.float64, is_fast
        self._corrects = not (is_fast or features.rounds_quotients)
        self._sums: set[Value] = set()
        self._products: set[Value] = set()

    def operation(self, op: Op) -> None:
        new = None
        if isinstance(op, Comparison) and _is_float(op.args[0]):
            new = self._compare(op)
        elif isinstance(op, Convert):
            new = self._convert(op.args[0], op.result.type)
        elif isinstance(op, Arithmetic | Call) and op.results and _is_float(op.result):
            if isinstance(op, Neg) or self._is_emulated(op.result.type) or self._is_corrected(op):
                new = self._calculate(op)
            elif isinstance(op, Arithmetic) and not self._is_fast:
                op = self._kept_as_written(op)
        self.append(op) if new is None else self.replace(op.results, [new])

    def _is_emulated(self, type_: Scalar) -> bool:
        return type_.strong is FLOAT64 and not self._has_float64

    def _is_corrected(self, op: Arithmetic | Call) -> bool:
        is_rough = op.symbol == "sqrt" if isinstance(op, Call) else isinstance(op, Div)
        return self._corrects and is_rough and op.result.type.strong is FLOAT32

    def _call(self, symbol: str, returns: Scalar, *args: Value) -> Value:
        return self.emit(Call, args, [fresh(returns)], True, symbol).result

    def _opaque(self, x: Value) -> Value:
        return self._call(f"f{x.type.bits}_opaque", x.type, x)

    def _test(self, name: str, x: Value, *others: Value) -> Value:
        return self._call(f"f{x.type.bits}_{name}", BOOL, x, *others)

    def _compare(self, op: Comparison) -> Value:
        x, y = op.args
        if isinstance(op, Ne):
            return self._test("is_nan", x) if x is y else self.negate(self._test("eq", x, y))
        return self._test(op.name, x, y)

    def _calculate(self, op: Arithmetic | Call) -> Value | None:
        type_ = op.result.type
        if isinstance(op, Fma):
            return self._call("f64_add", type_, self._call("f64_mul", type_, *op.args[:2]), op.args[2])
        name = op.symbol if isinstance(op, Call) else op.name
        args = (self._opaque(x) if isinstance(op, Neg) and x in self._products else x for x in op.args)
        return self._call(f"f{type_.bits}_{name}", type_, *args)

    def _kept_as_written(self, op: Arithmetic) -> Op:
        """Hides the operands from which a driver would conclude that `(x + y) - y` is x, or `x * 0` is 0.

        Products too, which it would regroup, or fuse with a sum where the language has not.
        """
        is_sum = isinstance(op, Add | Sub)

        def guarded(x: Value) -> Value:
            if isinstance(x, Literal):
                is_risky = x.number == 0 or not math.isfinite(x.number) or isinstance(op, Div)
            else:
                is_risky = (is_sum and x in self._sums) or x in self._products
            return self._opaque(x) if is_risky else x

        if is_sum or isinstance(op, Fma):
            self._sums.add(op.result)
        elif isinstance(op, Mul):
            self._products.add(op.result)
        return op.copy([guarded(arg) for arg in op.args], op.results)

    def _convert(self, x: Value, target: Scalar) -> Value | None:
        source = x.type
        if source.kind == "f" and target.kind != "f":
            return self._saturate(x, target)
        if self._is_emulated(source) == self._is_emulated(target):
            # A driver would drop a conversion that rounds, together with a later one that goes back.
            rounds = target.kind == "f" and source.size >= target.size and source.strong is not target.strong
            return self._opaque(self.cast(x, target)) if rounds and not self._is_fast else None
        if self._is_emulated(source):
            return self._call("f32_from_f64", FLOAT32, x)
        if source.kind == "f":
            return self._call("f64_from_f32", target, x)
        word = INT64 if source.kind == "i" else UINT64
        return self._call(f"f64_from_{word.kind}64", target, self.cast(x, word))

    def _saturate(self, x: Value, target: Scalar) -> Value:
        if self._is_emulated(x.type):
            whole = self._call("u64_from_f64", UINT64, x)
        else:
            whole = self.cast(x, INT32 if target.size < 4 else target)
        result, (low, high) = self.cast(whole, target), target.limits
        for is_beyond, limit in (
            (self._test("le", x, Literal(x.type, float(low))), low),
            (self._test("le", Literal(x.type, float(high + 1)), x), high),
            (self._test("is_nan", x), 0),
        ):
            result = self.select(is_beyond, Literal(target, limit), result)
        return result
