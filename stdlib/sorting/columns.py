"""What a sort moves: some arrays of rows, the first few of which decide the order."""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.stdlib.operands import Index, line, unravel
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

    def keys(self, order: Order, position: int) -> Any:
        return tuple(self.read(column, position) for column in range(order.columns))

    def write(self, column: int, position: int, value: Any) -> None:
        if self.sinks[column] is not None:
            self.sinks[column].store((*self.index, position), line(len(self.index) + 1, 1), (value,))

    def move(self, source: int, target: int) -> None:
        for column, _ in enumerate(self.sources):
            self.write(column, target, self.read(column, source))
