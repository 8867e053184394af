"""Gives floats the language's meanings, which WGSL does not promise.

A driver may assume that there is no NaN or infinity, and may take a subnormal for zero. So comparisons and
signs work on the bits, and conversions to integers saturate by comparing. A driver also rewrites formulas
as if floats were real numbers, so each result is hidden from it. Quotients and roots of float32s are
corrected. Where the device has no float64, its operations become calls of the functions in `float64.wgsl`.
"""

from __future__ import annotations

from forgec.codegen.wgsl.features import Features
from forgec.ir.nodes import Program
from forgec.ir.operations import Arithmetic, Bitcast, Call, Comparison, Convert, Div, Fma, Ne, Neg, Op, Sub
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import Literal, Value, fresh
from forgec.types.scalars import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, Scalar, sized


def lower_floats(program: Program, features: Features, is_fast: bool) -> Program:
    return _Floats(program, features, is_fast).run()


def _is_float(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.kind == "f"


class _Floats(Rewriter):
    def __init__(self, program: Program, features: Features, is_fast: bool) -> None:
        super().__init__(program)
        self._has_float64, self._is_fast = features.float64, is_fast
        self._corrects = not (is_fast or features.rounds_quotients)
        self._exposed: set[Value] = set()  # the results of multiply-adds, which are hidden only where needed

    def operation(self, op: Op) -> None:
        new = None
        if isinstance(op, Comparison) and _is_float(op.args[0]):
            new = self._compare(op)
        elif isinstance(op, Convert):
            new = self._convert(op.args[0], op.result.type)
        elif isinstance(op, Bitcast) and op.args[0].type.is_integer and self._hides(op.result.type):
            word = self.cast(op.args[0], sized("u", op.result.type.size))
            new = self._call(f"f{word.type.bits}_from_bits", op.result.type, word)
        elif isinstance(op, Arithmetic | Call) and op.results and _is_float(op.result):
            new = self._calculate(op)
        self.append(op) if new is None else self.replace(op.results, [new])

    def _is_emulated(self, type_: Scalar) -> bool:
        return type_.strong is FLOAT64 and not self._has_float64

    def _call(self, symbol: str, returns: Scalar, *args: Value) -> Value:
        return self.emit(Call, args, [fresh(returns)], True, symbol).result

    def _hides(self, type_: Scalar) -> bool:
        return type_.strong in (FLOAT32, FLOAT64) and not (self._is_fast or self._is_emulated(type_))

    def _hidden(self, x: Value) -> Value:
        return self._call(f"f{x.type.bits}_opaque", x.type, x) if self._hides(x.type) else x

    def _test(self, name: str, x: Value, *others: Value) -> Value:
        return self._call(f"f{x.type.bits}_{name}", BOOL, x, *others)

    def _compare(self, op: Comparison) -> Value:
        x, y = op.args
        if isinstance(op, Ne):
            return self._test("is_nan", x) if x is y else self.negate(self._test("eq", x, y))
        return self._test(op.name, x, y)

    def _calculate(self, op: Arithmetic | Call) -> Value | None:
        type_, name = op.result.type, op.symbol if isinstance(op, Call) else op.name
        if self._is_emulated(type_) and isinstance(op, Fma):
            return self._call("f64_add", type_, self._call("f64_mul", type_, *op.args[:2]), op.args[2])
        symbol, args = f"f{type_.bits}_{name}", self._operands(op) if self._hides(type_) else op.args
        if name.endswith("_opaque"):  # Unless math is fast, that is hidden already, and twice would undo it.
            return None if self._is_fast else args[0]
        is_corrected = self._corrects and symbol in ("f32_div", "f32_sqrt")
        if is_corrected or isinstance(op, Neg) or self._is_emulated(type_):
            return self._call(symbol, type_, *args)
        self.append(op.copy(args, [result := fresh(type_)]))
        if isinstance(op, Fma):
            self._exposed.add(result)
            return result
        return self._hidden(result)

    def _operands(self, op: Arithmetic | Call) -> list[Value]:
        """A driver takes `x - x` for 0 and `x / x` for 1, and shares a divisor's reciprocal."""
        args = [self._hidden(x) if x in self._exposed else x for x in op.args]
        if isinstance(op, Fma):
            args[2] = op.args[2]  # The chains of a matrix product are left to run at full speed.
        elif isinstance(op, Div) or (isinstance(op, Sub) and not isinstance(args[1], Literal)):
            args[1] = self._call(f"f{op.result.type.bits}_apart", op.result.type, *args)
        return args

    def _convert(self, x: Value, target: Scalar) -> Value | None:
        source = x.type
        if source.kind == "f" and target.kind != "f":
            return self._saturate(x, target)
        if target.kind != "f" or source.strong is target.strong:
            return None
        if self._is_emulated(source):
            return self._call("f32_from_f64", FLOAT32, x)
        if source.kind == "f" and target.strong is FLOAT64:
            return self._call("f64_widened" if self._has_float64 else "f64_from_f32", target, x)
        if self._is_emulated(target):
            word = INT64 if source.kind == "i" else UINT64
            return self._call(f"f64_from_{word.kind}64", target, self.cast(x, word))
        return self._hidden(self.cast(x, target))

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
