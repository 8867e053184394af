"""Attention and its gradient. No two blocks add to one element, so results have the same bits every time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from forgec.intrinsics import block_idx, global_idx, typeof
from forgec.runtime.kernel import kernel
from forgec.stdlib import tile
from forgec.stdlib.attending.policy import AttentionPolicy
from forgec.stdlib.attending.scores import Problem, Tile, Window, power_of_two
from forgec.stdlib.attending.softmax import base_of, start_softmax
from forgec.stdlib.planning.operands import unravel
from forgec.types.composites import Const

_BAND = 8  # heads that run together, and whose keys and values share the L2 cache


@kernel
def attend(problem: Problem, out: Any, states: Any, share: int, policy: Const[AttentionPolicy]) -> None:
    """A block takes some queries, and one `share` of the keys. `out` has a first axis for the shares.

    `states` gets each share's peaks and sums of weights, unless it is None.
    """
    part, batch, head, top = _locate_block(out.shape[:4], policy.rows, True)
    start, end = part * share, min(problem.keys_for(top, policy.rows), (part + 1) * share)
    queries = tile.load(problem.q[batch, head, top:], (policy.rows, policy.depth), shared=True)
    softmax = start_softmax(policy.rows, policy.step, typeof(problem.scale))
    sums = tile.zeros((policy.rows, policy.value_depth), typeof(problem.scale))
    for step, (keys, values) in enumerate(_keys_and_values(problem, batch, head, start, end, policy)):
        window = Window(batch, head, top, start + step * policy.step, end)
        scores = window.scores(_dot(queries, keys.T, None, policy), problem)
        softmax, weights, correction = softmax.absorb(scores, problem)
        sums = _dot(weights.astype(values.dtype), values, sums * correction, policy)
    tile.store(out[part, batch, head, top:], sums * softmax.factor)
    if states is not None:
        tile.store(states[0, part, batch, head, top:, None], softmax.peak)
        tile.store(states[1, part, batch, head, top:, None], softmax.total)


@kernel
def merge_shares(parts: Any, states: Any, out: Any, unit: Any) -> None:
    """Weighs each share's result by its sum of weights, as flash-decoding does."""
    if global_idx() < out.size:
        batch, head, i, _ = index = unravel(global_idx(), out.shape)
        maxima, totals = states[0, :, batch, head, i], states[1, :, batch, head, i]
        largest = maxima[0]
        for part in range(1, len(parts)):
            largest = np.maximum(largest, maxima[part])
        total = result = parts.dtype.type(0)
        for part in range(len(parts)):
            weight = power_of_two((maxima[part] - base_of(largest)) * unit) * totals[part]
            total, result = total + weight, result + weight * parts[(part, *index)]
        out[index] = 0 if total == 0 else result / total


@kernel
def pull_back_queries(
    problem: Problem, out: Any, cotangent: Any, gradient: Any, statistics: Any, policy: Const[AttentionPolicy]
) -> None:
    """The gradient of the queries. It repeats the online softmax, so the forward pass need save nothing.

    `statistics` gets each row's base and factor, and the weighted mean of its weights' gradients.
    """
    batch, head, top = _locate_block(problem.q.shape[:3], policy.rows, True)
    type_, end, shape = (
        typeof(problem.scale),
        problem.keys_for(top, policy.rows),
        (policy.rows, policy.value_depth),
    )
    queries = tile.load(problem.q[batch, head, top:], (policy.rows, policy.depth), shared=True)
    given = tile.load(cotangent[batch, head, top:], shape, shared=True)
    mean = (given.astype(type_) * tile.load(out[batch, head, top:], shape).astype(type_)).sum(
        axis=1, keepdims=True
    )
    softmax, sums = start_softmax(policy.rows, policy.step, type_), tile.zeros(queries.shape, type_)
    for step, (keys, values) in enumerate(_keys_and_values(problem, batch, head, 0, end, policy)):
        window = Window(batch, head, top, step * policy.step, end)
        # The second product runs while the threads take the softmax of the first.
        products, slopes = _dot(queries, keys.T, None, policy), _dot(given, values.T, None, policy)
        softmax, weights, correction = softmax.absorb(window.scores(products, problem), problem)
        # These weights do not yet add up to 1, so without the scale a float16 would soon overflow.
        change = window.pull_back(products, weights, slopes - mean, problem) * problem.scale
        sums = _dot(change.astype(keys.dtype), keys, sums * correction, policy)
    tile.store(gradient[batch, head, top:], sums * softmax.factor)
    for at, column in enumerate((base_of(softmax.peak), softmax.factor, mean)):
        tile.store(statistics[at, batch, head, top:, None], column)


@kernel
def pull_back_keys(
    problem: Problem,
    cotangent: Any,
    statistics: Any,
    for_keys: Any,
    for_values: Any,
    policy: Const[AttentionPolicy],
) -> None:
    """The gradients of keys and values. Its tiles of scores are transposed: a row is a key."""
    batch, shared_head, top = _locate_block(problem.k.shape[:3], policy.rows, False)
    keys = tile.load(problem.k[batch, shared_head, top:], (policy.rows, policy.depth), shared=True)
    values = tile.load(problem.v[batch, shared_head, top:], (policy.rows, policy.value_depth), shared=True)
    key_sums, value_sums = (tile.zeros(t.shape, typeof(problem.scale)) for t in (keys, values))
    start = top if problem.causal else 0
    arrays = problem.q, cotangent, statistics[0], statistics[1], statistics[2]
    shapes = (policy.step, policy.depth), (policy.step, policy.value_depth), *(policy.step,) * 3
    for head in range(shared_head * problem.group, (shared_head + 1) * problem.group):
        steps = tile.stream(tuple(x[batch, head, start:] for x in arrays), shapes, 0, stages=policy.stages)
        for step, (queries, given, base, factor, mean) in enumerate(steps):
            window = Window(batch, head, start + step * policy.step, top, problem.k.shape[2], 1)
            products, slopes = _dot(keys, queries.T, None, policy), _dot(values, given.T, None, policy)
            weights = problem.exp(window.scores(products, problem) - base) * factor
            value_sums = _dot(weights.astype(given.dtype), given, value_sums, policy)
            change = window.pull_back(products, weights, slopes - mean, problem)
            key_sums = _dot(change.astype(queries.dtype), queries, key_sums, policy)
    tile.store(for_keys[batch, shared_head, top:], key_sums * problem.scale)
    tile.store(for_values[batch, shared_head, top:], value_sums)


def _locate_block(shape: tuple[int, ...], rows: int, backwards: bool) -> tuple[int, ...]:
    """The index of this block's first position.

    Under a causal mask the longest work starts first, within each band of heads, so that none is left to run
    alone at the end.
    """
    count = (shape[-1] + rows - 1) // rows
    band, rest = divmod(block_idx(), _BAND * count)
    number, head = divmod(rest, max(min(math.prod(shape[:-1]) - band * _BAND, _BAND), 1))
    outer = unravel(band * _BAND + head, shape[:-1])
    return *outer, max(count - 1 - number if backwards else number, 0) * rows


def _keys_and_values(
    problem: Problem, batch: int, head: int, start: int, end: int, policy: AttentionPolicy
) -> Any:
    views = tuple(x[batch, head // problem.group, start:end] for x in (problem.k, problem.v))
    shapes = (policy.step, policy.depth), (policy.step, policy.value_depth)
    return tile.stream(views, shapes, axis=0, stages=policy.stages)


def _dot(a: Tile, b: Tile, total: Tile | None, policy: AttentionPolicy) -> Tile:
    return tile.dot(a, b, total, instructions=policy.instructions)
