"""From two operands to launches: tiles where they suit, and else a reduction of products."""

from __future__ import annotations

import math
from typing import Any

from forgec.runtime import layout
from forgec.runtime.integers import minimum
from forgec.runtime.views import Shape, View
from forgec.stdlib.elementwise import deliver
from forgec.stdlib.multiplication.kernel import multiply_tiles
from forgec.stdlib.multiplication.policy import bind_blocks, bind_product, select_policy
from forgec.stdlib.multiplication.semirings import Semiring
from forgec.stdlib.multiplication.tensor_planning import launch_pipelined, launch_streamed
from forgec.stdlib.multiplication.tensor_policy import takes_pipeline, tensor_instructions
from forgec.stdlib.multiplication.vectors import contract, with_axis
from forgec.stdlib.planning import arguments
from forgec.stdlib.planning.accumulators import Accumulation
from forgec.stdlib.planning.folds import Fold
from forgec.stdlib.planning.hints import Out
from forgec.stdlib.planning.operands import Input, Output, alone
from forgec.stdlib.planning.placement import Counting, views_of
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.results import Results
from forgec.stdlib.reduction.planning import plan_reduction
from forgec.types.dtypes import to_dtype

# Tiles pay when an element is used at least this often, and takes no more than this many bytes.
_NARROWEST = 5
_LARGEST_ELEMENT = 64
# Split-K costs another launch, which fewer parts than this would not repay.
_FEWEST_PARTS = 4
_FEWEST_RESULTS = 128 * 128


def plan_product(
    plan: Plan,
    a: Input,
    b: Input,
    how: Accumulation,
    out: Out,
    extras: tuple[View, ...] = (),
    name: str = "out",
) -> Any:
    """`a @ b`, for operands of at least two axes whose batches are already the same."""
    *batch, rows, length = arguments.shape_of(a)
    shape = (*batch, rows, arguments.shape_of(b)[-1])
    suits = _is_plain(a) and _is_plain(b) and 0 < how.fold.type.size <= _LARGEST_ELEMENT
    if not suits or 0 in (*shape, length) or minimum(*shape[-2:]) < _NARROWEST:
        return contract(plan, with_axis(a, -1), with_axis(b, -3), how, -2, out, extras, name)
    left, right = a.sources[0], layout.swap_last(b.sources[0])
    sizes, tile = plan.table.matmul, plan.table.matmul.medium
    wave = plan.sm_count * tile.min_blocks * tile.rows * tile.columns
    parts = minimum(wave // math.prod(shape), length // sizes.shortest_part)
    # The pipeline's clusters split K by themselves, which is enough for all but the smallest results.
    is_split_already = math.prod(shape) > _FEWEST_RESULTS and takes_pipeline(plan, left, right, how.fold)
    if parts >= _FEWEST_PARTS and not is_split_already:
        share = length // parts // sizes.shortest_part * sizes.shortest_part
        totals = _multiply_in_parts(plan, left, right, how.fold, shape, share)
        how = how._replace(fold=Fold(alone, how.fold.operator, how.fold.type))
        return plan_reduction(
            plan, Input((totals,), alone), how, totals.shape, (0,), out, False, extras, name
        )
    init = how.init and arguments.broadcast(how.init, shape, "init")
    results = Results(plan, out, shape, how.result, name)
    output = results.output(how.finish, [left, right, *views_of(init)], extras, extras)
    _launch(plan, left, right, how.fold, init, output)
    return deliver(plan, results)


def _is_plain(operand: Input) -> bool:
    """Whether it is one array in memory, of elements that a thread can hold several of."""
    source = operand.sources[0]
    is_stored = operand.make is alone and isinstance(source, View) and not isinstance(source, Counting)
    return is_stored and 0 < source.dtype.itemsize <= _LARGEST_ELEMENT


def _multiply_in_parts(plan: Plan, a: View, b: View, ring: Semiring, shape: Shape, share: int) -> View:
    """Split-K, for a result too small to fill the device: a batch of products of up to `share` terms each."""
    whole, rest = divmod(a.shape[-1], share)
    totals = plan.temporary((whole + bool(rest), *shape), to_dtype(ring.type))
    for first, count, length in [(0, whole, share), (whole, 1, rest)][: 1 + bool(rest)]:
        left, right = (
            x.window((count, *x.shape[:-1], length), (share * step, *x.strides), first * share * step)
            for x, step in ((a, a.strides[-1]), (b, b.strides[-1]))
        )
        part = layout.index(totals, slice(first, first + count))
        _launch(plan, left, right, ring, None, Output((part,), alone, False))
    return totals


def _launch(plan: Plan, a: View, b: View, ring: Semiring, init: Input | None, out: Output) -> None:
    """Both operands have K as their last axis."""
    if takes_pipeline(plan, a, b, ring):
        launch_pipelined(plan, a, b, ring, init, out)
    elif (instructions := tensor_instructions(plan, a, b, ring)) != "plain":
        launch_streamed(plan, a, b, ring, init, out, instructions)
    else:
        _launch_plain(plan, a, b, ring, init, out)


def _launch_plain(plan: Plan, a: View, b: View, ring: Semiring, init: Input | None, out: Output) -> None:
    shape = (*a.shape[:-1], b.shape[-2])
    tile, a_access, b_access, shared_bytes = select_policy(plan, a, b, ring)
    plan.launch(
        multiply_tiles,
        bind_blocks(tile, shape),
        tile.threads,
        bind_product(a, b, ring, init, out, shape, a_access, b_access, tile.column_run),
        tile,
        max_threads=tile.threads,
        min_blocks=tile.min_blocks,
        shared_bytes=shared_bytes,
    )
