"""The online softmax, which takes each row's scores a tile at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import block_shape, compile_time, warp_size
from forgec.stdlib import tile
from forgec.stdlib.attending.scores import Problem, Tile
from forgec.stdlib.tile import layouts


class Softmax(NamedTuple):
    """For each row, the largest score so far, and the sum of the weights relative to that.

    They are never joined into one logarithm, in which a large score would round the sum away.
    """

    peak: Tile
    parts: Tile  # of the sum. Each stays in its thread until the end.

    def absorb(self, scores: Tile, problem: Problem) -> tuple[Softmax, Tile, Tile]:
        """The new state, these scores' weights, and the factor that corrects the earlier ones."""
        peak = np.maximum(self.peak, scores.max(axis=1, keepdims=True))
        weights, correction = problem.exp(scores - base_of(peak)), problem.exp(self.peak - base_of(peak))
        return Softmax(peak, self.parts * correction + _sum_in_threads(weights)), weights, correction

    @property
    def total(self) -> Tile:
        return self.parts.sum(axis=1, keepdims=True)

    @property
    def factor(self) -> Tile:
        """What makes the weights add up to 1. A row with every score masked gives zeros."""
        total = self.total
        return np.where(total == 0, 0, 1 / total)


def start_softmax(rows: int, step: int, type_: Any) -> Softmax:
    """For scores of the shape `(rows, step)`."""
    return Softmax(tile.full((rows, 1), -np.inf, type_), _sum_in_threads(tile.zeros((rows, step), type_)))


def base_of(peak: Any) -> Any:
    """What to take from a row's scores. Where all are masked, `peak` itself would give NaNs."""
    return np.where(peak == -np.inf, 0, peak)


def _sum_in_threads(t: Tile) -> Tile:
    """A narrower tile, whose rows have the same sums."""
    shape, groups = _narrowed(t.shape, block_shape(), warp_size())
    terms = tuple(tuple(t.values[at] for at in group) for group in groups)
    return tile.Tile(tuple(sum(each[1:], each[0]) for each in terms), shape)


@compile_time
def _narrowed(shape: tuple[int, int], block: Any, warp: int) -> tuple[Any, Any]:
    """The narrowest shape whose columns lie in the same threads, and the terms of each of its values."""
    wide = layouts.layout_for(shape, block, warp)
    halved = (layouts.layout_for((shape[0], 1 << bit), block, warp) for bit in range(shape[1].bit_length()))
    narrow = next(each for each in halved if each.threads == wide.threads)
    folded = [(row, column % narrow.shape[1]) for row, column in layouts.offsets(wide)]
    return narrow.shape, tuple(
        tuple(at for at, place in enumerate(folded) if place == own) for own in layouts.offsets(narrow)
    )
