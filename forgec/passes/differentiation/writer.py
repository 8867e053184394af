"""What both modes write: scopes, calls of rules, and the arithmetic of derivatives."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from forgec.errors import CompileError
from forgec.frontend.interface import Machine, expand
from forgec.ir.emitter import Emitter
from forgec.ir.intrinsics import Argument, Constant, Group, Intrinsic, Operand
from forgec.ir.nodes import Range
from forgec.ir.operations import Add, Convert, Div, Fma, Mul, Neg, Op, Select, Sub
from forgec.ir.values import Literal, Origin, Value, fresh
from forgec.options import Options
from forgec.passes.differentiation import structuring
from forgec.passes.differentiation.activity import is_float
from forgec.passes.differentiation.rules import Function, Partials, quotient, rule_for
from forgec.passes.differentiation.scopes import Branch, Copier, Repeat, Scope, Statement
from forgec.types.composites import Type, tuple_of
from forgec.types.scalars import FLOAT32, INT, Scalar


class Derivative(NamedTuple):
    """A tangent or a cotangent. It is a multiple of `seed`, and so is zero wherever that is.

    A path that was not taken has a seed of zero, which an infinite partial derivative would turn into NaN.
    One test of the seed at the end of a chain of products undoes that.
    """

    value: Value
    seed: Value

    @staticmethod
    def of(value: Value) -> Derivative:
        return Derivative(value, value)


Map = Callable[[Derivative], Derivative]


def wide(type_: Scalar) -> Scalar:
    """The type of a float's derivatives. Those of the types that are only storage are float32."""
    return type_ if type_.size >= 4 else FLOAT32


def zero(like: Value) -> Value:
    return Literal(wide(like.type), 0.0)


def _is(value: Value, number: float) -> bool:
    return isinstance(value, Literal) and value.number == number


def _argument(item: Any, operands: list[Value]) -> Argument:
    if isinstance(item, Value):
        operands.append(item)
        return Operand(item.type, fresh(item.type).bounds)
    if isinstance(item, list):
        return Group(tuple, (), tuple(_argument(member, operands) for member in item))
    return Constant(item, type(item))


def retyped(arguments: tuple[Argument, ...], values: Iterator[Value]) -> tuple[Argument, ...]:
    """An intrinsic's arguments, for other operands."""

    def fitted(argument: Argument) -> Argument:
        if isinstance(argument, Operand):
            type_ = next(values).type
            return argument._replace(type=type_)
        if isinstance(argument, Constant):
            return argument
        return argument._replace(members=retyped(argument.members, values))

    return tuple(map(fitted, arguments))


_translated = functools.lru_cache(maxsize=1024)(functools.partial(expand, keeps_intrinsics=True))


class Writer(Emitter):
    """Appends statements to a scope's body. `is_final` if they will not be differentiated in their turn."""

    def __init__(self, target: Machine, options: Options, origin: Origin, is_final: bool) -> None:
        super().__init__()
        self.current = origin
        self._target, self._options, self._is_final = target, options, is_final
        self._out: list[Statement] = []

    @property
    def warp_size(self) -> int:
        return self._target.warp_size

    def origin(self) -> Origin:
        return self.current

    def append(self, node: Any) -> None:
        self._out.append(node)

    @contextlib.contextmanager
    def into(self, body: list[Statement]) -> Iterator[None]:
        outer, self._out = self._out, body
        yield
        self._out = outer

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        branch = Branch(condition, (Scope(), Scope()), [])
        self.append(branch)
        with self.into(branch.arms[0].body):
            yield

    def counted(self, start: Value, stop: Value, step: int) -> Repeat:
        """A loop over a range of ints from 0 up, which is still to be filled and appended."""
        high = self.bounds(stop if step > 0 else start)[1]
        counter = fresh(INT, (0, high + step) if step > 0 else (-1, high))
        return Repeat(
            Range(counter, start, stop, Literal(INT, step), self.bounds(stop), (step, step)), self.current
        )

    def inline(self, function: Function, args: Sequence[Value], origin: Origin | None = None) -> list[Value]:
        copier = Copier(origin=origin)
        copier.copies.update(zip(function.parameters, args, strict=True))
        copy = copier.scope(function.scope)
        self._out += copy.body
        return copy.yields

    def call(self, function: Any, returns: Type | None, *args: Any, like: Op | None = None) -> list[Value]:
        """Inlines a function of the language. It takes values, lists of them and constants.

        The arguments of the intrinsic `like` follow those.
        """
        operands: list[Value] = []
        arguments = tuple(_argument(item, operands) for item in args)
        if isinstance(like, Intrinsic):
            arguments += retyped(like.arguments, iter(like.args))
            operands += like.args
        try:
            code = _translated(function, arguments, returns, self._target, self._options)
        except CompileError as error:
            raise CompileError(error.message, error.hint, self.current.trace) from None
        scope = structuring.from_function(code.body, code.results, self.current)
        return self.inline(Function(code.operands, scope), operands, self.current)

    def settled(self, derivative: Derivative | None, like: Value) -> Value:
        """The derivative of `like` as one number."""
        if derivative is None or _is(derivative.seed, 0):
            return zero(like)
        value, seed = derivative
        if value is seed or isinstance(seed, Literal):
            return value
        vanishes = self.compare("eq", seed, zero(seed))
        if not self._is_final:  # A seed that happens to be zero may still have a derivative.
            vanishes = self.arithmetic("and", vanishes, self.compare("ne", value, value))
        return self.select(vanishes, zero(value), value)

    def nonzero_of(self, x: Value, y: Value) -> Value:
        """A float that is zero only if both are."""
        return self.select(self.compare("ne", y, zero(y)), Literal(x.type, 1.0), x)

    def sum(self, x: Derivative | None, y: Derivative) -> Derivative:
        if x is None:
            return y
        if x.seed is y.seed:
            return Derivative(self.added(x.value, y.value), x.seed)
        return Derivative.of(self.added(self.settled(x, x.value), self.settled(y, y.value)))

    def added(self, x: Value, y: Value) -> Value:
        """Their sum, as a multiply-add if one is a product that this writer has made."""
        for product, other in ((y, x), (x, y)):
            if isinstance(op := self.definitions.get(product), Mul) and self._options.math != "strict":
                return self.compute(Fma, x.type, *op.args, other)
        return self.arithmetic("add", x, y)

    def product(self, derivative: Derivative, factor: Value) -> Derivative:
        value = self.cast(derivative.value, factor.type)
        if not _is(factor, 1):
            value = factor if _is(value, 1) else self.arithmetic("mul", value, factor)
        is_clean = derivative.value is derivative.seed and _is(factor, 1)
        return Derivative.of(value) if is_clean else derivative._replace(value=value)

    def partials(self, op: Op, primal: Callable[[Value], Value]) -> list[tuple[Value, Map]]:
        """For each float operand of a pure operation, what multiplies a derivative by its partial."""

        def times(value: Value) -> Map:
            return lambda derivative: self.product(derivative, primal(value))

        def same(derivative: Derivative) -> Derivative:
            return derivative

        x, y, z = (*op.args, *op.args, *op.args)[:3]
        match op:
            case Add() | Convert():
                return [(arg, same) for arg in op.args]
            case Sub():
                return [(x, same), (y, self._negated)]
            case Neg():
                return [(x, self._negated)]
            case Mul():
                return [(x, times(y)), (y, times(x))]
            case Fma():
                return [(x, times(y)), (y, times(x)), (z, same)]
            case Div():

                def divided(derivative: Derivative) -> Derivative:
                    return derivative._replace(value=self._quotient(derivative.value, primal(y)))

                def by_divisor(derivative: Derivative) -> Derivative:
                    # The exact quotient may be needed nowhere else.
                    ratio = (
                        self._quotient(primal(x), primal(y)) if self._approximates(x) else primal(op.result)
                    )
                    return self._negated(self.product(divided(derivative), ratio))

                return [(x, divided), (y, by_divisor)]
            case Select():
                return [
                    (y, lambda each: self._only_if(primal(x), each)),
                    (z, lambda each: self._only_if(self.negate(primal(x)), each)),
                ]
        return self._declared_partials(op.copy(list(map(primal, op.args)), [primal(op.result)]), op)

    def converted(self, derivative: Derivative, like: Value) -> Derivative:
        """A derivative in the type of those of `like`."""
        return self.product(derivative, Literal(wide(like.type), 1.0))

    def _declared_partials(self, known: Op, op: Op) -> list[tuple[Value, Map]]:
        rule = rule_for(op)
        assert isinstance(rule, Partials)
        floats = list(filter(is_float, op.args))
        factors = self.call(
            rule.rule, tuple_of([wide(op.result.type)] * len(floats)), known.result, like=known
        )

        def times(factor: Value, derivative: Derivative) -> Derivative:
            product = self.product(derivative, factor)
            return (
                self._only_if(self.compare("ne", factor, zero(factor)), product) if rule.selects else product
            )

        pairs = zip(floats, factors, strict=True)
        return [(arg, functools.partial(times, factor)) for arg, factor in pairs if not _is(factor, 0)]

    def _approximates(self, x: Value) -> bool:
        """Whether its quotients may be approximate. Such code cannot be differentiated again."""
        return self._is_final and x.type is FLOAT32 and self._options.math == "default"

    def _quotient(self, x: Value, y: Value) -> Value:
        return self.call(quotient, x.type, x, y)[0] if self._approximates(x) else self.arithmetic("div", x, y)

    def _negated(self, derivative: Derivative) -> Derivative:
        value = self.compute(Neg, derivative.value.type, derivative.value)
        return (
            Derivative.of(value) if derivative.value is derivative.seed else derivative._replace(value=value)
        )

    def _only_if(self, flag: Value, derivative: Derivative) -> Derivative:
        value = self.settled(derivative, derivative.value)
        return Derivative.of(self.select(flag, value, zero(value)))
