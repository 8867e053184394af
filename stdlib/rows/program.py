"""A program over rows, and its division into passes.

A *row* is one index of the axes that are not folded. A value either *varies* along the row or is one for the
whole row, as a reduction's total is. Whatever needs a total belongs to a later pass than what it sums.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from forgec.stdlib.planning.expressions import Wiring
from forgec.stdlib.planning.operands import Index
from forgec.types.composites import Const


class Reduction(NamedTuple):
    """A step that folds its operands' elements into one value for each row."""

    fold: Any
    init: Any  # a constant, or None
    finish: Any  # takes the total and the row's length
    commutes: Const[bool]

    def result(self, total: Any, length: int) -> Any:
        seeded = total if self.init is None else self.fold.op(self.fold.type(self.init), total)
        return self.finish(seeded, length)


class Scan(NamedTuple):
    """A step that gives the running totals of its operands' elements."""

    fold: Any
    init: Any  # a constant, or None
    finish: Any
    exclusive: Const[bool]


class Lift(NamedTuple):
    """The function from a fold's operands to its accumulator."""

    fold: Any

    def __call__(self, *element: Any) -> Any:
        return self.fold.lift(element)


class Program(NamedTuple):
    """Values are numbered with the sources first, and then the steps in order."""

    steps: Any  # each a `Reduction`, a `Scan`, or a function of elements
    wiring: Const[Wiring]


class Pass(NamedTuple):
    """One walk along a row. Each field holds the numbers of some values, in order."""

    once: Index  # row values that are computed before the walk
    restored: Index  # varying values that earlier passes have kept
    computed: Index  # varying values that it loads or computes
    kept: Index  # those of them that later passes use
    scans: Index  # those of them that are running totals
    reductions: Index  # the totals that it gives
    fetched: Index = ()  # those restored values that it first copies there from their sources


class Dependencies(NamedTuple):
    """What decides a program's passes. Each field has an item for each value."""

    operands: Wiring
    kinds: tuple[type | None, ...]  # `Reduction`, `Scan` or None
    varies: tuple[bool, ...]
    levels: Index  # the first pass that can use it

    def needed(self, wanted: Iterable[int], known: Container[int]) -> Index:
        """The values that `wanted` is computed from, up to and including the `known` ones, in order."""
        found = set(wanted)
        for number in range(max(found, default=-1), -1, -1):
            if number in found and number not in known:
                found.update(self.operands[number])
        return tuple(sorted(found))

    def reductions(self, level: int) -> Index:
        """The totals that a pass gives."""
        kinds = enumerate(self.kinds)
        return tuple(at for at, kind in kinds if kind is Reduction and self.levels[at] == level + 1)


def dependencies(program: Program, sources_vary: tuple[bool, ...]) -> Dependencies:
    kinds = tuple(type(step) if type(step) in (Reduction, Scan) else None for step in program.steps)
    varies, levels = list(sources_vary), [0] * len(sources_vary)
    for kind, operands in zip(kinds, program.wiring, strict=True):
        varies.append(kind is Scan if kind else any(varies[at] for at in operands))
        levels.append(max((levels[at] for at in operands), default=0) + (kind is Reduction))
    count = len(sources_vary)
    return Dependencies(((),) * count + program.wiring, (None,) * count + kinds, tuple(varies), tuple(levels))


@functools.lru_cache(maxsize=256)
def passes(graph: Dependencies, outputs: Index, keepable: Index) -> tuple[Pass, ...]:
    """The last pass stores the outputs. A varying value that may not be kept is found anew each time."""
    uniform = [at for at, varies in enumerate(graph.varies) if not varies]
    known, found = set(uniform), []
    for level in range(max(graph.levels) + 1):
        reductions = graph.reductions(level)
        wanted = [at for each in reductions for at in graph.operands[each]] if reductions else outputs
        used = [at for at in graph.needed(wanted, known) if graph.varies[at]]
        computed = tuple(at for at in used if at not in known)
        once = tuple(at for at in uniform if graph.levels[at] == level and graph.kinds[at] is None)
        scans = tuple(at for at in computed if graph.kinds[at] is Scan)
        found.append(Pass(once, tuple(at for at in used if at in known), computed, (), scans, reductions))
        known.update(at for at in computed if at in keepable)
    restored = {at for each in found for at in each.restored}
    return tuple(each._replace(kept=tuple(at for at in each.computed if at in restored)) for each in found)


def fetching(walks: tuple[Pass, ...], source: int) -> tuple[Pass, ...]:
    """The same passes, of which the first fetches a source that it has loaded."""
    first, *others = walks
    computed, kept = (tuple(at for at in each if at != source) for each in (first.computed, first.kept))
    restored, fetched = (*first.restored, source), (*first.fetched, source)
    return first._replace(restored=restored, computed=computed, kept=kept, fetched=fetched), *others


class Buffer(NamedTuple):
    size: int  # of an element
    numbers: list[int]  # the kept values that take turns in it


def buffers(walks: tuple[Pass, ...], sizes: dict[int, int]) -> list[Buffer]:
    """Room for the kept values. A pass may overwrite what it is the last to restore, element for element."""
    last = {at: level for level, each in enumerate(walks) for at in each.restored}
    found = [Buffer(sizes[at], [at]) for at in walks[0].fetched]
    for level, each in enumerate(walks):
        for at in each.kept:
            free = [old for old in found if old.size == sizes[at] and last[old.numbers[-1]] <= level]
            if free:
                free[0].numbers.append(at)
            else:
                found.append(Buffer(sizes[at], [at]))
    return found
