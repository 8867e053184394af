"""What attention's kernels share: the scores of a tile, and the online softmax over them."""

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
    def is_binary(self) -> bool:
        """Whether scores are in units of log 2, which saves a GPU a product in each exponential.

        Those of `score` are not, since a mask such as the lowest float32 would overflow.
        """
        return self.score is None

    def exp(self, differences: Tile) -> Tile:
        return tile.map(exponential, differences, self.is_binary)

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
        if problem.is_binary:
            scores = products * (problem.scale * _LOG2_E)
        else:
            scores = self.apply(lambda score, s: score(s), products, problem)
        rows, columns = products.shape[self.query_axis], products.shape[1 - self.query_axis]
        queries, keys = min(problem.q.shape[2] - self.query, rows), min(self.end - self.key, columns)
        lead = max(min(self.query - self.key, columns), -rows) if problem.causal else columns
        # Queries past the end matter only where they are summed over, which is across a tile.
        if keys < columns or lead < columns - 1 or (self.query_axis == 1 and queries < rows):
            i, j = self.positions(products.shape)
            scores = np.where((i < queries) & (j < keys) & (j <= i + lead), scores, -np.inf)
        return scores

    def pull_back(self, products: Tile, weights: Tile, excess: Tile, problem: Problem) -> Tile:
        """The products' gradient. `excess` is that of each weight, less its row's weighted mean."""
        if problem.score is None:
            return weights * excess * problem.scale
        slopes = self.apply(lambda score, s: jvp(score, (s,), (problem.scale,))[1], products, problem)
        return np.where(weights == 0, 0, weights * excess * slopes)


def _clamped(first: int, offset: np.int32, end: int) -> int:
    """In 32 bits, which makes it one instruction."""
    return int(min(np.uint32(first) + np.uint32(offset), np.uint32(end - 1)) & SMALL_LIMIT)


class Softmax(NamedTuple):
    """For each row, the largest score so far, and the sum of the weights relative to that.

    They are never joined into one logarithm, in which a large score would round the sum away.
    """

    largest: Tile
    total: Tile

    def absorb(self, scores: Tile, problem: Problem) -> tuple[Softmax, Tile, Tile]:
        """The new state, these scores' weights, and the factor that corrects the earlier ones."""
        largest = np.maximum(self.largest, scores.max(axis=1, keepdims=True))
        base = base_of(largest)
        weights, correction = problem.exp(scores - base), problem.exp(self.largest - base)
        total = self.total * correction + weights.sum(axis=1, keepdims=True)
        return Softmax(largest, total), weights, correction

    @property
    def factor(self) -> Tile:
        """What makes the weights add up to 1. A row with every score masked gives zeros."""
        return np.where(self.total == 0, 0, 1 / self.total)


def start_softmax(rows: int, type_: Any) -> Softmax:
    return Softmax(tile.full((rows, 1), -np.inf, type_), tile.zeros((rows, 1), type_))


def base_of(largest: Any) -> Any:
    """What to take from a row's scores. Where all are masked, `largest` itself would give NaNs."""
    return np.where(largest == -np.inf, 0, largest)


def exponential(x: Any, is_binary: bool) -> Any:
    """A weight below 2**-126 adds nothing beside one of 1, so NVIDIA's GPUs may flush it."""
    x = x if is_binary else x * _LOG2_E
    if target("family") == "cuda" and isinstance(x, np.float32):
        return asm("ex2.approx.ftz.f32 $0, $1;", "=f,f", np.float32, x, pure=True)
    return np.exp2(x)
