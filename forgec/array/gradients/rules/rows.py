"""A fused program over rows as plain calls of `map`, `reduce` and `scan`, and reverse mode on those."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array.core import Array
from forgec.array.fusion.folds import gives_total
from forgec.array.gradients import sums
from forgec.array.gradients.elements import AsGradient, has_floats, plus
from forgec.array.gradients.rules.elementwise import device_of, pull_elements, shape_of
from forgec.array.gradients.rules.folds import Folding
from forgec.array.gradients.rules.sums import EXTREMES, is_extreme, share
from forgec.intrinsics import derivatives
from forgec.stdlib import elementwise, statistics
from forgec.stdlib.planning import operators
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.operands import Varying, alone
from forgec.stdlib.reduction.planning import reduce
from forgec.stdlib.rows.planning import Layout
from forgec.stdlib.rows.program import Program, Reduction, Scan
from forgec.stdlib.scanning.planning import scan
from forgec.types.composites import Type
from forgec.types.scalars import Scalar

_SHORTEST_KEPT_ROW = 8  # The totals of shorter rows would add much to the memory traffic.


class _Node(NamedTuple):
    """A plain `map`, `reduce` or `scan`, of earlier nodes."""

    primitive: Any
    function: Any
    operands: tuple[int, ...]
    type: Type
    options: dict[str, Any]


class _Lift(NamedTuple):
    fold: Any

    def __call__(self, *element: Any) -> Any:
        return self.fold.lift(element)


class _Join(NamedTuple):
    fold: Any

    def __call__(self, a: Any, b: Any) -> Any:
        return self.fold.op(a, b)


class _Finish(NamedTuple):
    step: Any

    def __call__(self, total: Any, length: Any) -> Any:
        return self.step.result(total, int(length))


class _FinishVariance(NamedTuple):
    step: Any

    def __call__(self, squares: Any, length: Any) -> Any:
        return self.step.finish((0, 0, squares / 4), int(length))  # `Moments` are of the values' halves.


def _squared_gap(value: Any, total: Any, length: Any) -> Any:
    gap = value - total / float(length)
    return (gap * gap.conjugate()).real


def is_simple(program: Program, types: Sequence[Type]) -> bool:
    """Whether it has only numbers, and folds only by sums, variances, maxima and minima."""
    known = {Scan: operators.ADDS, Reduction: operators.ADDS + EXTREMES}
    folds = [(step.fold, known[type(step)]) for step in program.steps if type(step) in known]
    return all(isinstance(type_, Scalar) for type_ in types) and all(
        _is_variance(fold) or (isinstance(fold.type, Scalar) and operators.is_among(fold.operator, ops))
        for fold, ops in folds
    )


def _is_variance(fold: Any) -> bool:
    return type(getattr(fold, "make", None)) is statistics.Moments


class Graph:
    """A program as nodes. They are numbered after its sources, and the row's length."""

    def __init__(self, sources: Sequence[Any], program: Program, types: Any, where: Layout) -> None:
        self.sources = [
            placed(x, axes, where.rank) for x, axes in zip(sources, where.placements, strict=True)
        ]
        self.shape, self.axes, self.device = (
            shape_of(tuple(self.sources)),
            where.axes,
            device_of(tuple(sources)),
        )
        self._reverse, self._length = where.reverse, len(self.sources)
        self.sources.append(Varying(np.int64(math.prod(self.shape[axis] for axis in self.axes))))
        self._is_simple = is_simple(program, types)
        self.nodes: list[_Node] = []
        numbers = list(range(self._length))
        for step, operands, type_ in zip(program.steps, program.wiring, types, strict=True):
            numbers.append(self._lower(step, tuple(numbers[at] for at in operands), type_))
        self.outputs = [numbers[at] for at in where.outputs]
        self._program, self._numbers = program, numbers

    def totals(self, mode: str) -> tuple[int, ...]:
        """The program's reductions that are worth keeping, and that `pull` can take as known."""
        found, is_exact = [], [mode != "fast"] * self._length
        for at, (step, operands) in enumerate(zip(*self._program, strict=True), self._length):
            # An extreme is found again by comparing, so its elements must come out with the same bits.
            are_exact = all(is_exact[each] for each in operands)
            is_exact.append(are_exact and type(step) not in (Reduction, Scan))
            if type(step) is Reduction and gives_total(step) and self._numbers[at] not in self.outputs:
                found += [at] if are_exact or operators.is_among(step.fold.operator, operators.ADDS) else []
        return tuple(found) if self.sources[self._length].value >= _SHORTEST_KEPT_ROW else ()

    def _add(
        self, primitive: Any, function: Any, operands: Sequence[int], type_: Type, **options: Any
    ) -> int:
        self.nodes.append(_Node(primitive, function, tuple(operands), type_, options))
        return len(self.sources) + len(self.nodes) - 1

    def _total(self, op: Any, operand: int, type_: Type) -> int:
        return self._add(reduce, op, [operand], type_, axis=self.axes, keepdims=True)

    def _lower(self, step: Any, operands: tuple[int, ...], type_: Type) -> int:
        if type(step) not in (Reduction, Scan):
            return self._add(elementwise.map, step, operands, type_)
        fold, length = step.fold, self._length
        if _is_variance(fold):
            working, real = fold.make.type, fold.type.members[2]
            x = self._add(elementwise.map, alone, operands[:1], working)
            gaps = self._add(
                elementwise.map, _squared_gap, [x, self._total(np.add, x, working), length], real
            )
            return self._add(
                elementwise.map, _FinishVariance(step), [self._total(np.add, gaps, real), length], type_
            )
        op = fold.operator if isinstance(fold.type, Scalar) else _Join(fold)
        x = self._add(elementwise.map, _Lift(fold), operands, fold.type)
        if type(step) is Reduction:
            return self._add(elementwise.map, _Finish(step), [self._total(op, x, fold.type), length], type_)
        order = {
            "axis": self.axes[0],
            "reverse": self._reverse,
            "exclusive": step.exclusive,
            "init": step.init,
        }
        return self._add(elementwise.map, step.finish, [self._add(scan, op, [x], fold.type, **order)], type_)

    def evaluate(self, known: Mapping[int, Array]) -> list[Any]:
        """`known` has some of the program's `totals`."""
        # Each stands for two nodes. A mean's derivative does not depend on the sum, so it may stand for that.
        given = {self._numbers[at] - back: total for at, total in known.items() for back in (0, 1)}
        values = list(self.sources)
        for primitive, function, operands, type_, options in self.nodes:
            parts, how = [values[at] for at in operands], Folding(function, type_, self.device, False)
            if len(values) in given:
                values.append(given[len(values)])
            elif primitive is not elementwise.map:
                total = primitive(how.plain(*parts), function, dtype=type_, **options)
                values.append(how.lift(total) if not self._is_simple else total)
            elif self._is_simple:
                values.append(elementwise.map(Through(function, type_), *parts))
            else:
                values.append(how.map(function, *parts))
        return values

    def pull(self, wants: Sequence[bool], given: Sequence[Array], known: Mapping[int, Array]) -> list[Any]:
        values, first = self.evaluate(known), len(self.sources)
        carries = [*wants, False]
        for node in self.nodes:
            is_cut = _unconverted(node.function) is derivatives.stop_gradient or not has_floats(node.type)
            carries.append(not is_cut and any(carries[at] for at in node.operands))
        cotangents: dict[int, Any] = {}

        def add(at: int, gradient: Any) -> None:
            if carries[at] and gradient is not None:
                if at in cotangents:
                    gradient = elementwise.map(
                        plus, *(_widened(x, values[at]) for x in (cotangents[at], gradient))
                    )
                cotangents[at] = gradient

        for at, cotangent in zip(self.outputs, given, strict=True):
            add(at, cotangent)
        for number in range(len(values) - 1, first - 1, -1):
            if (cotangent := cotangents.pop(number, None)) is not None:
                node = self.nodes[number - first]
                parts, wanted = [values[at] for at in node.operands], [carries[at] for at in node.operands]
                for at, gradient in zip(
                    node.operands, _pull(node, parts, wanted, values[number], cotangent), strict=True
                ):
                    add(at, gradient)
        return [cotangents.get(at) for at in range(len(wants))]


def _unconverted(function: Any) -> Any:
    return _unconverted(function.function) if type(function) is Through else function


def _widened(gradient: Array, value: Any) -> Array:
    """Gradients of one value are added in one type, which has at least 32 bits."""
    type_ = sums.summed_in(value._element if isinstance(value, Array) else gradient._element)
    return gradient if gradient._element == type_ else elementwise.map(AsGradient(type_), gradient)


def _pull(node: _Node, parts: list[Any], wants: list[bool], result: Array, cotangent: Array) -> Sequence[Any]:
    """A cotangent may have length 1 along the rows, where it is the same for all their elements."""
    if node.primitive is elementwise.map:
        return pull_elements(Through(node.function, node.type), parts, wants, cotangent)
    cotangent = _widened(cotangent, result)
    if node.primitive is scan:
        options = node.options | {"reverse": not node.options["reverse"], "init": None}
        return [scan(elementwise.map(_first, cotangent, result), **options)]
    if operators.is_among(node.function, operators.ADDS):
        return [cotangent]
    ties = reduce(elementwise.map(is_extreme, *parts, result), dtype=np.int32, **node.options)
    return [elementwise.map(share, *parts, result, cotangent, ties)]


def _first(value: Any, other: Any) -> Any:
    return value


def placed(source: Any, placement: Sequence[int | None], rank: int) -> Any:
    """A view with an axis for each of the program's. A placement of None reads only the first element."""
    if not getattr(source, "shape", ()):
        return source
    longer = [length for length in source.shape if length != 1]
    shape = tuple(longer[placement.index(axis)] if axis in placement else 1 for axis in range(rank))
    if None in placement:
        source = source.reshape(longer)[
            tuple(slice(1) if axis is None else slice(None) for axis in placement)
        ]
    return source.reshape(shape)
