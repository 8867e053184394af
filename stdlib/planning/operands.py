"""How the library's kernels read and write their arrays.

A kernel works in one index space, which all its operands share, and moves one fragment at a time: a small box
of that space, held in a thread's registers, whose shape is known at compile time. Each array uses vector
accesses along its contiguous axis, and a single load for the axes that it is broadcast over. `placement` is
the host's side.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import assume, compile_time, vload, vstore
from forgec.intrinsics.meta import offset_index
from forgec.types.composites import Const

Index = tuple[int, ...]


class Strided(NamedTuple):
    """An array in memory."""

    array: Any
    axes: Const[Index]  # the axis of the index space that each of its own follows
    run: Const[int]  # how many elements along its last axis make an aligned vector; 0 if not even one does
    backwards: Const[bool]  # whether its last axis runs against the index space's

    def load(self, origin: Index, fragment: Index) -> Any:
        width, corners, picks = _cover(fragment, self.axes, self.run, self.backwards)
        places = tuple(self.locate(origin, corner, width) for corner in corners)
        runs = tuple(
            vload(self.array, at, width, aligned=True) if self.run else (self.array[at],) for at in places
        )
        return tuple(runs[run][place] for run, place in picks)

    def store(self, origin: Index, fragment: Index, values: Any) -> None:
        width, corners, picks = _cover(fragment, self.axes, self.run, self.backwards)
        for corner, cells in zip(corners, _members(picks, width), strict=True):
            at = self.locate(origin, corner, width)
            if self.run:
                vstore(self.array, at, tuple(values[cell] for cell in cells), aligned=True)
            else:
                self.array[at] = values[cells[0]]

    def locate(self, origin: Index, corner: Index, width: int) -> Index:
        """The array's own index of the run of `width` elements at `corner` from the origin."""
        index = offset_index(self.array, tuple(origin[axis] for axis in self.axes), corner)
        if not self.backwards:
            return index
        mirrored = self.array.shape[-1] - width - index[-1]
        assume(mirrored >= 0)
        return (*index[:-1], mirrored)


class Counter(NamedTuple):
    """Evenly spaced integers that take no memory, like CUB's counting iterator."""

    first: Any
    steps: Any  # along each of `axes`; None stands for 1, which the compiler then knows
    axes: Const[Index]

    def load(self, origin: Index, fragment: Index) -> Any:
        corner = self.first + self._distance(origin)
        return tuple(np.int64(corner + self._distance(cell)) for cell in _cells(fragment))

    def _distance(self, index: Index) -> int:
        pairs = zip(self.axes, self.steps, strict=True)
        return sum(index[axis] * (1 if step is None else step) for axis, step in pairs)


class Uniform(NamedTuple):
    """The same value everywhere."""

    value: Any

    def load(self, origin: Index, fragment: Index) -> Any:
        return (self.value,) * len(_cells(fragment))


class Unraveled(NamedTuple):
    """A source with several axes, in an index space that has flattened them to one."""

    source: Any  # placed for single elements, since a fragment may start anywhere in a row
    shape: Index

    def load(self, origin: Index, fragment: Index) -> Any:
        index, rank = unravel(origin[0], self.shape), len(self.shape)
        if index[-1] + fragment[0] <= self.shape[-1]:
            return self.source.load(index, line(rank, fragment[0]))
        values: Any = ()
        for _ in _cells(fragment):
            values += self.source.load(index, line(rank, 1))
            index = _following(index, self.shape)
        return values


class Varying(NamedTuple):
    """A NumPy number that a plan only passes to kernels, so that one launcher serves all its values."""

    value: Any


class Input(NamedTuple):
    """Several sources, and the function that makes one value from an element of each."""

    sources: Any
    make: Any

    def elements(self, origin: Index, fragment: Index) -> Any:
        """For each cell of the fragment in C order, the arguments of `make`."""
        return tuple(zip(*(source.load(origin, fragment) for source in self.sources), strict=True))

    def load(self, origin: Index, fragment: Index) -> Any:
        return tuple(self.make(*element) for element in self.elements(origin, fragment))


class Output(NamedTuple):
    """Where results go, after `finish`."""

    destinations: Any
    finish: Any
    split: Const[bool]  # whether a result is a tuple, with a destination for each member
    extras: Any = ()  # sources of further arguments for `finish`

    def results(self, origin: Index, fragment: Index, values: Any) -> Any:
        arguments = zip(values, *(extra.load(origin, fragment) for extra in self.extras), strict=True)
        return tuple(self.finish(*each) for each in arguments)

    def store(self, origin: Index, fragment: Index, values: Any) -> None:
        results = self.results(origin, fragment, values)
        for at, destination in enumerate(self.destinations):
            destination.store(
                origin, fragment, tuple(result[at] for result in results) if self.split else results
            )


class Grouped(NamedTuple):
    """Calls a function with one argument for each group of its own arguments."""

    function: Any
    makers: Any
    sizes: Const[Index]

    def __call__(self, *values: Any) -> Any:
        groups: Any = ()
        for make, size in zip(self.makers, self.sizes, strict=True):
            groups, values = (*groups, make(*values[:size])), values[size:]
        return self.function(*groups)


def alone(value: Any) -> Any:
    return value


def together(*values: Any) -> Any:
    return values


def unravel(position: int, shape: Index) -> Index:
    """The index of the element at a position in C order."""
    index: Index = ()
    assume(position >= 0)
    for extent in shape[:0:-1]:
        assume(extent > 0)
        position, at = divmod(position, extent)
        index = (at, *index)
    return (position, *index)


def _following(index: Index, shape: Index) -> Index:
    """The next index in C order. It carries as an odometer does, which is cheaper than dividing."""
    inner: Index = ()
    carry = 1
    for at, extent in zip(index[:0:-1], shape[:0:-1], strict=True):
        wraps = at + carry == extent
        inner = (0 if wraps else at + carry, *inner)
        carry = int(wraps)
    return (index[0] + carry, *inner)


@compile_time
def line(rank: int, length: int) -> Index:
    """The fragment that is `length` long on the last axis."""
    return (1,) * (rank - 1) + (length,)


@compile_time
def _cells(fragment: Index) -> tuple[Index, ...]:
    return tuple(itertools.product(*map(range, fragment)))


@compile_time
def _cover(fragment: Index, axes: Index, run: int, backwards: bool) -> tuple[int, Any, Any]:
    """The length of the runs that cover a fragment, their corners, and each cell's run and place in it."""
    width = math.gcd(run, fragment[axes[-1]]) if run else 1
    corners: dict[Index, int] = {}
    picks = []
    for cell in _cells(fragment):
        own = [cell[axis] for axis in axes]
        place = own[-1] % width if run else 0
        corner = (*own[:-1], own[-1] - place) if place else tuple(own)
        picks.append((corners.setdefault(corner, len(corners)), width - 1 - place if backwards else place))
    return width, tuple(corners), tuple(picks)


@compile_time
def _members(picks: Any, width: int) -> tuple[Index, ...]:
    """The cells that each run holds."""
    cells = sorted(range(len(picks)), key=picks.__getitem__)
    return tuple(tuple(cells[at : at + width]) for at in range(0, len(cells), width))
