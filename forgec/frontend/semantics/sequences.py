"""What can be iterated over: ranges, tuples, arrays, and `enumerate`, `zip` and `reversed` of those."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator

from forgec.errors import CompileError
from forgec.frontend import limits, prelude
from forgec.frontend.builder import Builder
from forgec.frontend.registry import expands
from forgec.frontend.semantics import arithmetic, checks, comparisons, unions
from forgec.frontend.semantics.conversions import as_int, materialize
from forgec.frontend.semantics.extents import constant_extent
from forgec.frontend.semantics.merging import choose
from forgec.frontend.semantics.reads import fold, trusted
from forgec.frontend.semantics.subscripts import subscript, tuple_item
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    ArrayView,
    Generator,
    Sequence,
    SmallArray,
    Static,
    constant,
    describe,
    is_array,
    number_type,
    pack,
)
from forgec.ir import bounds
from forgec.ir.values import Value
from forgec.types.scalars import INT, UINT64

ZERO, ONE = Static(0), Static(1)


def single_use(b: Builder) -> Callable[[], None]:
    """Python finds an iterator empty the second time, which is never what was meant."""
    depths = [b.loop_depth]

    def use() -> None:
        if not depths or depths.pop() < b.loop_depth:
            raise CompileError(
                "this iterator is used more than once, and would be empty the second time",
                "write it out again, or keep its items with `tuple(...)`",
            )

    return use


def started_by_its_loop(b: Builder, start: Callable[[bool], Sequence]) -> Sequence:
    def too_early(*_: AbstractValue) -> AbstractValue:
        raise CompileError("this iterator is only for a loop")

    return Sequence(too_early, too_early, use=single_use(b), start=start)


def as_iterable(b: Builder, item: AbstractValue, takes_all: bool = False) -> Sequence | Generator:
    if not isinstance(item, Generator):
        return as_sequence(b, item, takes_all)
    item.use()
    return dataclasses.replace(item, use=lambda: None)


def as_sequence(b: Builder, item: AbstractValue, takes_all: bool = False) -> Sequence:
    if isinstance(item, Sequence):
        if item.use is None:
            return item
        item.use()
        return item.start(takes_all) if item.start else dataclasses.replace(item, use=None)
    if isinstance(item, Generator):
        return _generated(b, item)
    if isinstance(item, Static) and isinstance(item.peek, range):
        span = item.value
        return _range(b, Static(span.start), Static(span.stop), Static(span.step))
    if isinstance(item, Static) and isinstance(item.peek, str | bytes | enum.EnumType):
        item = trusted(tuple(item.value))
    item = unions.as_array(b, item)
    if _is_plain_tuple(item):
        return Sequence(
            lambda: Static(len(item.items)), functools.partial(tuple_item, b, item), unrolled=True
        )
    if is_array(item) and item.shape:
        unrolled = isinstance(item, SmallArray)
        return Sequence(lambda: item.shape[0], functools.partial(subscript, b, item), unrolled)
    raise CompileError(f"cannot iterate over {describe(item)}", "use `range(n)`, a tuple or an array")


def _is_plain_tuple(item: AbstractValue) -> bool:
    return isinstance(item, Aggregate) and item.is_tuple and item.cls.__iter__ is tuple.__iter__


def _generated(b: Builder, generator: Generator) -> Sequence:
    if generator.clauses > 1 or generator.filtered:
        raise CompileError(
            "the length of a generator with an `if` or a second `for` is not known here",
            "wrap it in `tuple(...)`, or write the loop",
        )
    generator.use()
    inner = as_sequence(b, generator.source)
    return Sequence(inner.length, lambda i: generator.enter(0, inner.at(i), bool), inner.unrolled)


def unrolled_if_short(source: Sequence | Generator) -> Sequence | Generator:
    if isinstance(source, Sequence) and not source.unrolled:
        length = source.length()
        unrolled = isinstance(length, Static) and length.value <= limits.SHORT
        return dataclasses.replace(source, length=lambda: length, unrolled=unrolled)
    return source


def each(b: Builder, item: AbstractValue) -> Iterator[AbstractValue]:
    """The items of something whose length is known at compile time."""
    if _is_plain_tuple(item):
        return iter(item.items)
    source = as_iterable(b, item)
    if isinstance(source, Generator):
        return _each_generated(b, source, 0, source.source)
    length = Static(constant_extent(b, item.shape[0])) if is_array(item) else source.length()
    count = constant(length, "the length of what is unrolled")
    limits.check_unroll(count)
    return (source.at(Static(position)) for position in b.budget.unroll(count))


def _each_generated(
    b: Builder, generator: Generator, level: int, source: AbstractValue
) -> Iterator[AbstractValue]:
    for item in each(b, source):
        result = generator.enter(level, item, lambda flag: constant(flag, "whether a tuple gets an item"))
        if result is not None and level + 1 < generator.clauses:
            yield from _each_generated(b, generator, level + 1, result)
        elif result is not None:
            yield result


def unpack(b: Builder, item: AbstractValue, count: int) -> list[AbstractValue]:
    """The items of something that should have `count` of them."""
    if number_type(item):
        raise CompileError(
            f"cannot unpack one {describe(item)} into {count} names", "give each its own value"
        )
    if isinstance(item, ArrayView) and item.shape and not isinstance(item.shape[0], Static):
        check_length(b, item.shape[0], Static(count))
        return [subscript(b, item, Static(position)) for position in range(count)]
    return list(each(b, item))


def check_length(b: Builder, length: AbstractValue, expected: AbstractValue) -> None:
    """On a line that checks values, and in checked mode also in a ported kernel."""
    if b.checks_values or b.options.checked:
        checks.check_length(b, materialize(b, length, INT), materialize(b, expected, INT))


def _exact_int(b: Builder, item: AbstractValue, role: str) -> AbstractValue:
    if number_type(item) is UINT64:
        b.call(prelude.check_fits_int, item)
    return as_int(b, item, role)


@expands(range)
def _range(
    b: Builder, first: AbstractValue, stop: AbstractValue = None, step: AbstractValue = ONE, /
) -> Sequence:
    limits_ = (ZERO, first, step) if stop is None else (first, stop, step)
    start, stop, step = (_exact_int(b, item, "an argument of `range`") for item in limits_)
    if isinstance(step, Static):
        if not fold(b, bool, step).value:
            raise CompileError("the step of `range` must not be zero")
    else:
        b.call(prelude.check_step, step)

    def at(position: AbstractValue) -> AbstractValue:
        item = arithmetic.binary(b, "add", start, arithmetic.binary(b, "mul", position, step))
        if isinstance(item, Value):
            low, high = bounds.hull(*(b.bounds(materialize(b, end, INT)) for end in (start, stop)))
            low += isinstance(step, Static) and not step.guards_type and step.peek < 0 and low < high
            b.facts = b.facts | {item: bounds.given("eq", b.bounds(item), (low, high))[0]}
        return item

    def length() -> AbstractValue:
        wide = False
        if isinstance(start, Value) or isinstance(stop, Value):
            low, high = bounds.hull(*(b.bounds(materialize(b, end, INT)) for end in (start, stop)))
            # Upwards from a start that is not negative, every distance fits.
            upwards = (
                b.bounds(materialize(b, step, INT))[0] > 0 and b.bounds(materialize(b, start, INT))[0] >= 0
            )
            wide = high - low > INT.limits[1] and not upwards
        return b.call(prelude.wide_range_length if wide else prelude.range_length, start, stop, step)

    return Sequence(length, at, range=(start, stop, step))


@expands(enumerate)
def _enumerate(b: Builder, iterable: AbstractValue, start: AbstractValue = ZERO) -> Sequence:
    def counted(inner: Sequence) -> Sequence:
        def at(position: AbstractValue) -> AbstractValue:
            return pack([arithmetic.binary(b, "add", first, position), inner.at(position)])

        return Sequence(inner.length, at, inner.unrolled)

    first = _exact_int(b, start, "the start of `enumerate`")
    if isinstance(iterable, Sequence) and iterable.start:
        return started_by_its_loop(b, lambda takes_all: counted(as_sequence(b, iterable, takes_all)))
    return dataclasses.replace(counted(as_sequence(b, iterable)), use=single_use(b))


@expands(zip)
def _zip(b: Builder, *iterables: AbstractValue, strict: AbstractValue = ZERO) -> Sequence:
    inner = [as_sequence(b, iterable) for iterable in iterables]
    shortest, *others = [sequence.length() for sequence in inner] or [ZERO]
    for length in others:
        if constant(strict, "`strict`"):
            b.call(prelude.check_length, length, shortest)
        else:
            shortest = choose(b, comparisons.compare(b, "lt", length, shortest), length, shortest)
    unrolled = isinstance(shortest, Static) and any(sequence.unrolled for sequence in inner)

    def at(position: AbstractValue) -> AbstractValue:
        return pack([sequence.at(position) for sequence in inner])

    return Sequence(lambda: shortest, at, unrolled, use=single_use(b))


@expands(reversed)
def _reversed(b: Builder, iterable: AbstractValue, /) -> Sequence:
    if isinstance(iterable, Generator) or getattr(iterable, "use", None):
        raise CompileError(f"cannot reverse {describe(iterable)}", "reverse what it iterates over")
    inner = as_sequence(b, iterable)
    length = inner.length()

    def at(position: AbstractValue) -> AbstractValue:
        mirrored = arithmetic.binary(b, "sub", arithmetic.binary(b, "sub", length, ONE), position)
        if isinstance(mirrored, Value):
            b.facts = b.facts | {mirrored: (0, max(b.bounds(mirrored)[1], 0))}
        return inner.at(mirrored)

    return Sequence(lambda: length, at, inner.unrolled, use=single_use(b))
