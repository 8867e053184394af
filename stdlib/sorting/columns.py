"""What a sort moves: some arrays of rows, the first few of which decide the order."""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.intrinsics import async_copy
from forgec.stdlib.operands import Index, Strided, line, unravel
from forgec.stdlib.sorting.keys import ordered_words
from forgec.types.composites import Const


class Order(NamedTuple):
    key: Any
    columns: Const[int]  # how many it takes an element of
    descending: Const[bool]

    def __call__(self, *element: Any) -> Any:
        return ordered_words(self.key(*element), self.descending)


class Columns(NamedTuple):
    sources: Any
    sinks: Any  # None for a column that is not wanted
    rows: Index
    length: Any

    def row(self, number: int) -> Row:
        return Row(self.sources, self.sinks, unravel(number, self.rows))


class Row(NamedTuple):
    sources: Any
    sinks: Any
    index: Any

    def read(self, column: int, position: int) -> Any:
        return self.sources[column].load((*self.index, position), line(len(self.index) + 1, 1))[0]

    def fetch(self, column: int, position: int, stage: Any, seat: int) -> None:
        """Starts copying an element to shared memory."""
        source = self.sources[column]
        if isinstance(source, Strided) and source.run:
            at = source.locate((*self.index, position), (0,) * len(source.axes), 1)
            async_copy(stage, seat, source.array, at, 1, aligned=True)
        else:
            stage[seat] = self.read(column, position)

    def keys(self, order: Order, position: int) -> Any:
        return tuple(self.read(column, position) for column in range(order.columns))

    def write(self, column: int, position: int, value: Any) -> None:
        if self.sinks[column] is not None:
            self.sinks[column].store((*self.index, position), line(len(self.index) + 1, 1), (value,))

    def move(self, source: int, target: int) -> None:
        for column, _ in enumerate(self.sources):
            self.write(column, target, self.read(column, source))
