"""What attention's kernels share: the scores of a tile, with their masks and their exponentials."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forgec.frontend.lowlevel import target
from forgec.intrinsics import asm, typeof
from forgec.intrinsics.derivatives import jvp
from forgec.stdlib import tile
from forgec.types.arrays import SMALL_LIMIT
from forgec.types.composites import Const

# NumPy's type stubs do not say that its functions take a tile and give one.
Tile: TypeAlias = Any

_LOG2_E = math.log2(math.e)


class Problem(NamedTuple):
    """`q`, `k` and `v` have the axes (batch, head, position, depth)."""

    q: Any
    k: Any
    v: Any
    scale: Any  # of the type of the scores
    score: Any
    causal: Const[bool]

    @property
    def group(self) -> int:
        """How many heads of queries share one of keys."""
        return self.q.shape[1] // self.k.shape[1]

    @property
    def unit(self) -> Any:
        """What turns a difference of scores into a power of 2.

        Without `score`, the products themselves serve as scores, and the scale is positive.
        """
        return self.scale * _LOG2_E if self.score is None else _LOG2_E

    def exp(self, differences: Tile) -> Tile:
        return tile.map(power_of_two, differences * self.unit)

    def keys_for(self, top: int, rows: int) -> int:
        """Where the keys end that some queries can see."""
        return min(self.k.shape[2], top + rows) if self.causal else self.k.shape[2]


class Window(NamedTuple):
    """Where a tile of products lies among all of them."""

    batch: int
    head: int
    query: int
    key: int
    end: int  # of the keys that count
    query_axis: Const[int] = 0

    def positions(self, shape: tuple[int, ...]) -> tuple[Tile, Tile]:
        """Of each element's query and key. A block's offsets in the tile fit 32 bits."""
        return tile.indices(shape, self.query_axis), tile.indices(shape, 1 - self.query_axis)

    def apply(self, f: Any, products: Tile, problem: Problem) -> Tile:
        """`f` of each product and of `problem.score` for its place, or past an edge for the nearest."""

        def at(product: Any, i: np.int32, j: np.int32) -> Any:
            query, key = _clamped(self.query, i, problem.q.shape[2]), _clamped(self.key, j, self.end)

            def score(s: Any) -> Any:
                return typeof(s)(problem.score(s, self.batch, self.head, query, key))

            return f(score, product * problem.scale)

        return tile.map(at, products, *self.positions(products.shape))

    def scores(self, products: Tile, problem: Problem) -> Tile:
        """With `-inf` for the keys that a query cannot see."""
        scores = products
        if problem.score is not None:
            scores = self.apply(lambda score, s: score(s), products, problem)
        rows, columns = products.shape[self.query_axis], products.shape[1 - self.query_axis]
        queries, keys = min(problem.q.shape[2] - self.query, rows), min(self.end - self.key, columns)
        lead = max(min(self.query - self.key, columns), -rows) if problem.causal else columns
        row = tile.indices((products.shape[0], 1), 0)
        if self.query_axis == 0:
            if keys < columns or lead < columns - 1:
                scores = _within(scores, None, np.minimum(row + (lead + 1), max(keys, 0)))
        # Only what is summed over, across a tile, has to be masked past its end.
        elif queries < rows or lead < columns - 1:
            scores = _within(scores, row - lead, np.int32(max(queries, 0)))
        return scores

    def pull_back(self, products: Tile, weights: Tile, excess: Tile, problem: Problem) -> Tile:
        """The gradient of the scaled products. `excess` is that of each weight, less its row's mean."""
        if problem.score is None:
            return weights * excess
        one = typeof(problem.scale)(1)
        slopes = self.apply(lambda score, s: jvp(score, (s,), (one,))[1], products, problem)
        return np.where(weights == 0, 0, weights * excess * slopes)


def _within(scores: Tile, start: Tile | None, end: Tile) -> Tile:
    """Masks the columns outside a range for each row.

    They are counted from a thread's first, which makes them constants that take no registers.
    """
    columns = tile.indices(scores.shape, 1)
    first = columns.values[0]
    is_inside = columns - first < end - first
    return np.where(
        is_inside if start is None else is_inside & (columns - first >= start - first), scores, -np.inf
    )


def _clamped(first: int, offset: np.int32, end: int) -> int:
    """In 32 bits, which makes it one instruction."""
    return int(min(np.uint32(first) + np.uint32(offset), np.uint32(end - 1)) & SMALL_LIMIT)


def power_of_two(x: Any) -> Any:
    """A weight below 2**-126 adds nothing beside one of 1, so NVIDIA's GPUs may flush it."""
    if target("family") == "cuda" and isinstance(x, np.float32):
        return asm("ex2.approx.ftz.f32 $0, $1;", "=f,f", np.float32, x, pure=True)
    return np.exp2(x)
