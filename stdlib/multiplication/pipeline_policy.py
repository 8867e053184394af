"""Selects the policy of Hopper's pipelined product: its tile, its stages, and how K is split."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.compiler.target import Target
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.views import Shape, View
from forgec.stdlib.multiplication.policy import bind_blocks
from forgec.stdlib.planning.placement import ceil_divide
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.tile.staging import LINE_BYTES

WARPGROUP = 128
WARP_ROWS = 16
EPILOGUE_BYTES = 2 * WARP_ROWS * LINE_BYTES  # of shared memory, for each warp
_BARRIER_BYTES = 1024
_MOST_STAGES = 8
_BAND_ROWS = 2048  # so that a wave of the largest tiles is about square
# Bytes in a cycle: from the L2 cache to one multiprocessor, and from memory to them all.
_CACHE_RATE, _MEMORY_RATE = 50, 1600
_LEAST_CYCLES, _END_CYCLES, _SPLIT_CYCLES = 400, 400, 1500


class Pipeline(NamedTuple):
    """A block computes `rows` by `columns` results, `depth` terms at a time, with a warp for each 16 rows."""

    rows: int
    columns: int
    depth: int
    stages: int = 0
    splits: int = 1  # a cluster of blocks with the same tile, that each take a part of K

    @property
    def warps(self) -> int:
        """Those that multiply."""
        return self.rows // WARP_ROWS

    @property
    def block(self) -> int:
        return 32 * self.warps + WARPGROUP

    @property
    def band(self) -> int:
        """The rows of tiles that run together, to share operands in L2."""
        return _BAND_ROWS // self.rows


def select_pipeline(plan: Plan, a: View, shape: Shape) -> Pipeline:
    """The one that should finish first, for results of a shape. K is the last axis of `a`."""
    size, policies = a.dtype.itemsize, candidates(a.dtype)
    durations = [_duration(each, shape, a.shape[-1], size, plan.sm_count) for each in policies]
    return with_stages(plan.target, policies[durations.index(minimum(*durations))], size)


def with_stages(target: Target, policy: Pipeline, size: int) -> Pipeline:
    room = target.limits.shared_bytes - policy.warps * EPILOGUE_BYTES - _BARRIER_BYTES
    stage = (policy.rows + policy.columns) * policy.depth * size
    return policy._replace(stages=min(room // stage, _MOST_STAGES))


def candidates(dtype: np.dtype) -> list[Pipeline]:
    size, depth = dtype.itemsize, LINE_BYTES // dtype.itemsize
    if size == 8:
        tiles = [Pipeline(128, 64 if dtype.kind == "c" else 128, depth), Pipeline(64, 32, depth)]
        return [*tiles, tiles[1]._replace(splits=4)]
    tiles = [Pipeline(128, columns, depth) for columns in (256, 192, 128)]
    tiles += [Pipeline(64, columns, 2 * depth) for columns in (128, 64, 32)]
    shapes: Any = (128, 256, 2), (128, 192, 4), (128, 128, 2), (128, 128, 3), (64, 64, 2), (64, 64, 4)
    # A block that splits K moves no registers, so the widest tile would spill in other types.
    shapes = shapes[size != 2 :]
    return tiles + [Pipeline(rows, columns, 128 // rows * depth, splits=n) for rows, columns, n in shapes]


def _resident(policy: Pipeline, sm_count: int) -> int:
    """How many clusters run at once. Each lies in one group of multiprocessors, so large ones leave gaps."""
    return max((sm_count if policy.splits <= 2 else sm_count * 10 // 11) // policy.splits, 1)


def _duration(policy: Pipeline, shape: Shape, length: int, size: int, sm_count: int) -> int:
    """An estimate in cycles, with wave quantisation: a partial wave takes as long as a full one."""
    (rows, columns), area = shape[-2:], policy.rows * policy.columns
    waves = ceil_divide(bind_blocks(policy, shape), _resident(policy, sm_count))
    panels = ceil_divide(length, policy.depth * policy.splits) * (policy.depth * size // LINE_BYTES)
    # For a panel, which is 128 bytes of K. Its instructions run in turn, so latency bounds a small tile.
    multiplying = max(area // (8 if size == 8 else 32), _LEAST_CYCLES)
    lines = minimum(policy.rows, rows) + minimum(policy.columns, columns)
    busy = waves * panels * maximum(multiplying, lines * LINE_BYTES // _CACHE_RATE)
    reading = (rows + columns) * length * size // _MEMORY_RATE
    ending = _END_CYCLES + (_SPLIT_CYCLES + area // 16) * (policy.splits > 1)
    # Multiplying hides reading from memory, or the reverse, but never quite.
    return maximum(busy, reading) + minimum(busy, reading) // 32 + waves * ending


def bind_grid(policy: Pipeline, count: int, sm_count: int) -> int:
    """For `count` tiles. Persistent blocks take equal shares, so that each wave is a compact patch."""
    if policy.splits > 1:
        return count * policy.splits
    return ceil_divide(count, ceil_divide(count, sm_count))
