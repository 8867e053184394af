"""Plans `reduce_by_key`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from forgec.runtime.views import View
from forgec.stdlib.elementwise import trim
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.accumulators import accumulation
from forgec.stdlib.planning.associativity import plan_check
from forgec.stdlib.planning.fallible import may_fail
from forgec.stdlib.planning.hints import Folding, Function, Operator
from forgec.stdlib.planning.operands import Input, Output, alone, together
from forgec.stdlib.planning.placement import IndexSpace, ceil_divide
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.results import Results
from forgec.stdlib.runs.heads import plan_heads, plan_labels
from forgec.stdlib.runs.kernel import Runs, reduce_runs_in_chunks, reduce_runs_in_tiles
from forgec.stdlib.runs.rows import as_matrix, plan_totals, store_keys
from forgec.stdlib.scanning.lookback import plan_tile_state
from forgec.stdlib.scanning.segment_planning import chunk_length
from forgec.stdlib.scanning.tiling import plan_tiling
from forgec.types.composites import tuple_of
from forgec.types.dtypes import to_dtype
from forgec.types.scalars import INT64, UINT32


@Primitive
def reduce_by_key(
    plan: Plan, keys: object, values: object, op: Operator = operator.add, *, map: Function | None = None
) -> Any:
    """`(keys, totals)` for each run of equal keys. The call waits, to learn how many runs there are.

    `values` has an element, or a whole row, for each key.
    """
    labels, x = arguments.as_input(keys, "keys"), arguments.as_input(values, "values", map)
    shape, rows = arguments.shape_of(labels), arguments.shape_of(x)
    if len(shape) != 1 or rows[:1] != shape:
        raise ValueError(f"`keys` has shape {shape} and `values` {rows}: they must be (n,) and (n, ...)")
    labels, x = arguments.broadcast(labels, shape, "keys"), arguments.broadcast(x, rows, "values")
    key_type = inference.element_of(plan.target, labels)
    how, (size,) = accumulation(plan, x, op, None, None, None), shape
    # Every element may be a run of its own, and only a second pass could tell in advance.
    firsts, totals = Results(plan, None, shape, key_type), Results(plan, None, rows, how.result)
    if not size:
        return firsts.given, totals.given
    fold = how.fold
    if len(rows) == 1:
        plan_check(plan, x, how, shape, (0,))
    if (
        len(rows) > 1
        or may_fail(plan.target, fold.map, *x.sources)
        or may_fail(plan.target, fold.operator, fold.type, fold.type)
    ):
        count = _plan_rows(plan, labels, x, fold, firsts.output(None, ()), totals.output(how.finish, ()))
        return plan.finish(trim, (firsts.given, totals.given), count)
    space = IndexSpace(shape, firsts.output(None, ()), totals.output(how.finish, ()))
    key_output, total_output = space.place(space.axes, (1,))
    count, counter = plan.temporary((), np.dtype(np.int64)), UINT32 if size < 2**32 else INT64
    runs = Runs(len(labels.sources), labels.make, fold, counter, key_output, total_output, count)
    _launch(plan, Input((*labels.sources, *x.sources), together), runs, size)
    return plan.finish(trim, (firsts.given, totals.given), count)


def _plan_rows(plan: Plan, keys: Input, x: Input, fold: Folding, firsts: Output, totals: Output) -> View:
    """Numbers the runs apart from folding them. Gives their number."""
    shape, threads = arguments.shape_of(x), plan.table.map.threads
    count = plan.temporary((), np.dtype(np.int64))
    labels = plan_labels(plan, plan_heads(plan, keys, operator.ne, shape[0]))
    args = labels, as_matrix(keys, shape[:1], 1), as_matrix(firsts, shape[:1], 1), count
    plan.launch(
        store_keys, ceil_divide(shape[0], threads), threads, *args, max_threads=threads, incidental=True
    )
    if 0 not in shape:
        plan_totals(plan, labels, x, fold, shape, as_matrix(totals, shape, 1))
    return count


def _launch(plan: Plan, x: Input, runs: Runs, size: int) -> None:
    summary = tuple_of([runs.counter, runs.fold.type])
    if tiling := plan_tiling(plan, x, Output((), alone, False), (size,), (0,), summary.size):
        for tile_state in plan_tile_state(plan, None, tiling.tiles, summary):
            tiling.launch(
                plan, reduce_runs_in_tiles, tiling.x, runs, size, tile_state, tiling.layout, tiling.vector
            )
        return
    space, chunk = IndexSpace((size,), x), chunk_length(size)
    threads = ceil_divide(size, chunk)
    heads, tails = (plan.temporary((threads,), to_dtype(type_)) for type_ in (runs.counter, runs.fold.type))
    args = *space.place(space.axes, (1,)), runs, size, chunk, heads, tails
    if threads > 1:
        plan.launch(reduce_runs_in_chunks, threads - 1, 1, *args, False, max_threads=1, incidental=True)
    plan.launch(reduce_runs_in_chunks, threads, 1, *args, True, max_threads=1)
