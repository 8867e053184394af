"""Selects the tiles of attention's kernels, so that they fit the registers and the shared memory."""

from __future__ import annotations

from typing import NamedTuple

from forgec.runtime.integers import maximum
from forgec.runtime.views import View
from forgec.stdlib.multiplication.tensor_policy import best_instructions
from forgec.stdlib.planning.placement import ceil_power_of_two
from forgec.stdlib.planning.plan import Plan

_SHORTEST = 16  # extent that `tile.dot` takes
# The registers that a thread may spend on sums, and on those and scores together.
_SUM_REGISTERS, _TILE_REGISTERS = 128, 192
_WGMMA_REGISTERS = 224  # for the second, since `wgmma` reads its other operands from shared memory
_WGMMA_STAGES = 3
_SHALLOW = 64  # Up to this depth, several blocks share a multiprocessor, and hide each other's softmax.
_SPARE_BYTES = 4096


class AttentionPolicy(NamedTuple):
    """A block holds `rows` positions of one side, and streams `step` positions of the other at a time."""

    rows: int
    step: int
    depth: int  # of queries and keys, rounded up
    value_depth: int
    threads: int
    stages: int
    instructions: str


class Demand(NamedTuple):
    """What one kernel keeps. The first two say how many tiles are as deep as keys, and how many as values."""

    sums: tuple[int, int]  # in registers
    held: tuple[int, int]  # in shared memory
    products: int  # tiles of `rows` by `step`, in registers


FORWARD = Demand((0, 1), (1, 0), 1)
FOR_QUERIES = Demand((1, 0), (1, 1), 2)
FOR_KEYS = Demand((1, 1), (1, 1), 2)


def select_policy(plan: Plan, q: View, v: View, length: int, demand: Demand) -> AttentionPolicy:
    """`length` is that of the side which blocks hold."""
    depths = tuple(int(maximum(ceil_power_of_two(x.shape[-1]), _SHORTEST)) for x in (q, v))
    size = q.dtype.itemsize
    instructions = "plain" if size == 4 else best_instructions(plan)
    most_stages = 2
    if instructions == "plain":
        threads, rows, step = (
            (plan.target.warp_size, 16, 32) if plan.target.family == "cpu" else (128, 32, 32)
        )
    elif instructions == "wgmma" and max(depths) > _SHALLOW:
        threads, rows, step, most_stages = 256, 128, 128, _WGMMA_STAGES
    else:
        threads, rows, step = 128, 64, 128 if instructions == "wgmma" and demand is FORWARD else 64
    if rows > _SHORTEST and length <= _SHORTEST:
        threads, rows, step = 128, _SHORTEST, min(step, 64)
    sums, held = (counts[0] * depths[0] + counts[1] * depths[1] for counts in demand[:2])
    words = max(size // 4, 1)
    while rows > _SHORTEST and rows * sums * words > _SUM_REGISTERS * threads:
        rows //= 2
    registers = threads * (_WGMMA_REGISTERS if instructions == "wgmma" else _TILE_REGISTERS)
    while step > _SHORTEST and rows * (sums + 3 * demand.products * step // 2) * words > registers:
        step //= 2
    while not (stages := _stages(plan, rows, step, threads, size, held, sum(depths))) > 1:
        if max(rows, step) > _SHORTEST:
            rows, step = (rows, step // 2) if step >= rows else (rows // 2, step)
        elif stages:
            break
        else:
            raise ValueError(
                f"attention on {q.dtype} at these depths does not fit the shared memory of {plan.target}"
            )
    stages = min(stages, most_stages)
    return AttentionPolicy(rows, step, depths[0], depths[1], threads, stages, instructions)


def _stages(plan: Plan, rows: int, step: int, threads: int, size: int, held: int, streamed: int) -> int:
    """How many fit. The weights pass through shared memory too, unless each warp has whole rows of them."""
    are_fragments = plan.target.family == "cuda" and size == 2 and 2 * rows >= threads
    scratch = 0 if are_fragments else rows * step * size + _SPARE_BYTES
    room = plan.target.limits.shared_bytes - rows * held * size - scratch - _SPARE_BYTES // 2
    return max(room // (step * streamed * size), 0)
