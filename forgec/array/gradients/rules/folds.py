"""`reduce` and `scan` with any operator and any keywords, in terms of the few forms that have rules."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.functions.gathering import gather
from forgec.array.functions.indexing import choose
from forgec.array.gradients import trees
from forgec.array.gradients.rules import recurrences, structs, sums
from forgec.array.gradients.rules.elementwise import device_of, shape_of, unboxed
from forgec.array.gradients.rules.sums import EXTREMES, axes_of, is_sum, operand_of, option
from forgec.array.gradients.sums import summed_in
from forgec.array.gradients.table import Call, decomposition, pullback, pushforward
from forgec.backends.registry import find_device
from forgec.runtime import layout
from forgec.runtime.views import Shape
from forgec.stdlib import elementwise, statistics
from forgec.stdlib.planning import arguments, inference, operators
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.operands import Grouped, alone, together
from forgec.stdlib.reduction.planning import reduce
from forgec.stdlib.scanning.planning import scan
from forgec.types.composites import Composite, Type, tuple_of
from forgec.types.dtypes import element_type, to_dtype
from forgec.types.scalars import INT64, Scalar


class _Wrapped(NamedTuple):
    value: Any


def _unwrapped(element: Any) -> Any:
    return element.value if isinstance(element, _Wrapped) else element


class _Holding(NamedTuple):
    function: Any
    type: Any
    held: Any

    def __call__(self, *elements: Any) -> Any:
        value = self.type(self.function(*(_unwrapped(each) for each in elements)))
        return value if self.held == self.type else self.held((value,))


class Folding:
    """An operator on arrays of the accumulator's type."""

    def __init__(self, op: Any, type_: Type, device: Any, captures: bool, is_forward: bool = False) -> None:
        self.op, self.type, self.device = op, type_, device
        self._captures, self._is_forward = captures, is_forward
        # The library splits an array of tuples into a tuple of arrays, so here a struct holds each.
        is_tuple = isinstance(type_, Composite) and type_.cls is tuple
        self.held = (
            Composite(_Wrapped, ("value",), (type_,), (0,), type_.size, type_.alignment)
            if is_tuple
            else type_
        )

    @classmethod
    def of(cls, call: Call, op: Any) -> Folding:
        op, device = operators.as_operator(op), find_device(device_of(call.x, call.out))
        if (dtype := option(call, "dtype")) is not None:
            type_ = inference.storable(element_type(dtype))
        else:
            type_ = inference.settle(device.target, op, inference.element_of(device.target, operand_of(call)))
        is_arithmetic = operators.is_among(op, operators.ADDS + operators.MULTIPLIES)
        return cls(op, summed_in(type_) if is_arithmetic else type_, device, call.captures, call.is_forward)

    def is_of_reals(self) -> bool:
        return isinstance(self.type, Scalar) and self.type.kind == "f"

    def map(self, function: Any, *parts: Any, shape: Shape = ()) -> Array:
        """One array, even of tuples."""
        out = creation.empty(
            layout.broadcast_shapes(shape_of(parts), shape), to_dtype(self.held), self.device
        )
        return elementwise.map(_Holding(function, self.type, self.held), *parts, out=out)

    def plain(self, x: Array, finish: Any = None) -> Any:
        """As the library would give it, and so with an array for each member of a tuple."""
        if self.held is self.type:
            return x if finish is None else elementwise.map(finish, x)
        return elementwise.map(Grouped(finish or alone, (_unwrapped,), (1,)), x)

    def lift(self, x: Any, make: Any = None) -> Array:
        if type(x) is Array and make is None and x._element == self.held:
            return x
        return self.map(arguments.as_input(unboxed(x), "x", make).make, *trees.operands(x))

    def prefixes(self, x: Array) -> Array:
        """The inclusive scan along the last axis."""
        if self.is_of_reals() and not self._captures:
            return scan(x, self.op, axis=-1)
        if x.shape[-1] < 2:
            return x
        if structs.suits(self.held) and not (self._captures or self._is_forward):
            return scan(x, _Holding(self.op, self.type, self.held), axis=-1)
        # A large struct's derivative is a larger matrix. A tree of maps needs none, and is linear in work.
        odd = self.prefixes(self.map(self.op, x[..., :-1:2], x[..., 1::2]))
        out = x.copy()
        elementwise.copy(odd, out[..., 1::2])
        even = x[..., 2::2]
        elementwise.map(
            _Holding(self.op, self.type, self.held), odd[..., : even.shape[-1]], even, out=out[..., 2::2]
        )
        return out

    def prefixes_within(self, x: Array, numbers: Array) -> Array:
        """The same, afresh in each segment."""
        op, type_ = _Within(Through(self.op, self.type)), tuple_of([INT64, self.type])
        tagged = Folding(op, type_, self.device, self._captures, self._is_forward)
        return self.map(_untagged, tagged.prefixes(tagged.map(together, numbers, x)))


class _Within(NamedTuple):
    op: Any

    def __call__(self, a: Any, b: Any) -> Any:
        return b[0], self.op(a[1], b[1]) if a[0] == b[0] else b[1]


def _untagged(pair: Any) -> Any:
    return pair[1]


def _is_plain_sum(call: Call, how: Folding) -> bool:
    return is_sum(call) and getattr(how.type, "kind", "") in ("f", "c") and not call.captures


def _has_rule(call: Call, how: Folding) -> bool:
    """Whether it is a sum of numbers, or else has nothing but an array of reals and an operator."""
    if option(call, "finish") is not None or call.needs("init"):
        return False
    if _is_plain_sum(call, how):
        return True
    is_bare = all(option(call, name) is None for name in ("map", "init", "segments", "out"))
    is_array = type(call.x) is Array and call.x._element == how.type
    return is_bare and is_array and how.is_of_reals() and not call.captures


def _as_rows(call: Call, x: Array) -> tuple[Array, Shape]:
    """With the folded axes as one, the last; and the order that the axes were put in."""
    axes = arguments.as_axes(call.axis, x.ndim)
    order = (*(at for at in range(x.ndim) if at not in axes), *axes)
    x = layout.transpose(x, order)
    return x.reshape(*x.shape[: x.ndim - len(axes)], math.prod(x.shape[x.ndim - len(axes) :])), order


def _seeds(call: Call, how: Folding, rows: Shape) -> Any:
    """`init` for each row, or None."""
    if option(call, "init") is None:
        return None
    init: Any = how.lift(call.init)
    if init.ndim > len(rows):
        init = np.squeeze(init, axes_of(call))
    return layout.broadcast(init, rows)


def _finished(call: Call, how: Folding, totals: Array) -> Any:
    return how.plain(totals, option(call, "finish"))


@pullback(reduce, keeps=lambda call: sums.mapped_elements(call) if is_sum(call) else ("x", "result"))
def _pull_reduce(call: Call, cotangent: Array) -> dict[str, Any]:
    return (sums.pull_sum if is_sum(call) else sums.pull_extreme)(call, cotangent)


@pushforward(reduce)
def _push_reduce(call: Call, tangents: Mapping[str, Any]) -> Array:
    return (sums.push_sum if is_sum(call) else sums.push_extreme)(call, tangents)


def _reduce(call: Call, op: Any) -> Any:
    vars(call)["op"] = op
    how = Folding.of(call, op)
    is_extreme = operators.is_among(op, EXTREMES) and how.is_of_reals()
    if _has_rule(call, how) and (is_sum(call) or is_extreme):
        return NotImplemented
    make, offsets = option(call, "map"), option(call, "segments")
    if _is_plain_sum(call, how):
        totals = reduce(call.x, map=make, axis=call.axis, dtype=how.type, segments=offsets)
    elif offsets is not None:
        return _finished(call, how, _reduce_segments(call, how, how.lift(call.x, make), offsets))
    else:
        x, _ = _as_rows(call, how.lift(call.x, make))
        if not x.shape[-1]:
            seeds = _seeds(call, how, x.shape[:-1])
            return None if seeds is None else _finished(call, how, seeds)
        totals = reduce(x, op, axis=-1) if is_extreme else layout.index(how.prefixes(x), (..., -1))
    seeds = _seeds(call, how, totals.shape)
    return _finished(call, how, totals if seeds is None else how.map(how.op, seeds, totals))


def _reduce_segments(call: Call, how: Folding, x: Array, offsets: Array) -> Array:
    rows = (len(offsets) - 1,)
    seeds = _seeds(call, how, rows)
    empty: Any = (
        how.map(alone, operators.identity(how.op, how.type) or 0) if isinstance(how.type, Scalar) else None
    )
    if not len(x):
        return layout.broadcast(empty if seeds is None else seeds, rows)
    running = how.prefixes_within(x, sums.segment_numbers(offsets, len(x)))
    totals = gather(running, (np.maximum(offsets[1:], 1) - 1,))
    if seeds is not None:
        totals, empty = how.map(how.op, seeds, totals), seeds
    return totals if empty is None else how.map(choose, offsets[1:] > offsets[:-1], totals, empty)


decomposition(reduce)(lambda call: _reduce(call, call.op))
decomposition(statistics.sum)(lambda call: _reduce(call, operator.add))
decomposition(statistics.prod)(lambda call: _reduce(call, operator.mul))
decomposition(statistics.min)(lambda call: _reduce(call, operators.minimum))
decomposition(statistics.max)(lambda call: _reduce(call, operators.maximum))


@decomposition(statistics.mean)
def _mean(call: Call) -> Any:
    total = _reduce(call, operator.add)
    shape = shape_of(call.x)
    return total if total is NotImplemented else total / math.prod(shape[at] for at in axes_of(call))


@decomposition(statistics.var)
def _variance(call: Call) -> Any:
    x = Folding.of(call, operator.add).lift(call.x)
    freedom = max(math.prod(x.shape[at] for at in axes_of(call)) - call.ddof, 0)
    squares = reduce((x, statistics.mean(x, call.axis, keepdims=True)), map=_squared_gap, axis=call.axis)
    return squares / freedom


def _squared_gap(value: Any, mean: Any) -> Any:
    gap = value - mean
    return (gap * gap.conjugate()).real


@pullback(scan, keeps=lambda call: sums.mapped_elements(call) if is_sum(call) else ("x", "result"))
def _pull_scan(call: Call, cotangent: Array) -> dict[str, Any]:
    if type(call.op) is _Holding:
        return structs.pull_scan(call, cotangent)
    return (sums.pull_running_sum if is_sum(call) else recurrences.pull_scan)(call, cotangent)


@pushforward(scan)
def _push_scan(call: Call, tangents: Mapping[str, Any]) -> Array:
    return (sums.push_running_sum if is_sum(call) else recurrences.push_scan)(call, tangents)


@decomposition(scan, statistics.cumsum)
def _scan(call: Call) -> Any:
    if type(option(call, "op")) is _Holding and not call.captures:
        return NotImplemented  # It comes from `prefixes`.
    how = Folding.of(call, vars(call).get("op", operator.add))
    is_exclusive, offsets = option(call, "exclusive"), option(call, "segments")
    if _has_rule(call, how) and (
        is_sum(call) or (call.axis is not None and call.x.ndim and not is_exclusive)
    ):
        return NotImplemented
    lifted = how.lift(call.x, option(call, "map"))
    x, order = _as_rows(call, lifted if lifted.ndim else lifted.reshape(1))
    if not x.size:
        return None
    turned = (lambda array: layout.flip(array, -1)) if option(call, "reverse") else alone
    x, rows = turned(x), x.shape[:-1] if offsets is None else (len(offsets) - 1,)
    seeds: Any = _seeds(call, how, rows)
    if is_exclusive and seeds is None:
        seeds = how.map(alone, operators.identity(how.op, how.type), shape=rows)
    if offsets is None:
        running: Any = how.prefixes(x)
        seeds = seeds if seeds is None else layout.expand(seeds, [seeds.ndim])
    else:
        numbers = turned(sums.segment_numbers(offsets, len(x)))
        running = how.prefixes_within(x, numbers)
        seeds = seeds if seeds is None else gather(seeds, (numbers,))
    if seeds is not None:
        running = how.map(how.op, seeds, running)
    if is_exclusive:
        assert seeds is not None
        seeds, earlier = layout.broadcast(seeds, x.shape), running[..., :-1]
        if offsets is not None:
            earlier = how.map(choose, numbers[1:] == numbers[:-1], earlier, seeds[1:])
        running = np.concatenate([seeds[..., :1], earlier], -1)
    running = turned(running)
    return _finished(
        call, how, running if call.axis is None else layout.transpose(running, np.argsort(order).tolist())
    )
