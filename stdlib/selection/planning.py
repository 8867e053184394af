"""Plans `select`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from forgec.runtime.views import Shape, View
from forgec.stdlib.elementwise import deliver, head, plan_fill, plan_map, trim
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.fallible import may_fail
from forgec.stdlib.planning.hints import OptionalArray, Out
from forgec.stdlib.planning.operands import Input, Output, alone, line
from forgec.stdlib.planning.placement import IndexSpace, extents, views_of
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.results import Results, check_writable
from forgec.stdlib.scanning.lookback import plan_tile_state
from forgec.stdlib.scanning.tiling import plan_tiling
from forgec.stdlib.selection.kernel import Selector, select_serially, select_tiles
from forgec.types.scalars import BOOL, INT64, UINT32


def plan_selection(plan: Plan, x: Input, selector: Selector, out: Output, count: View, shape: Shape) -> None:
    """`out` has room for every element, in one dimension."""
    size = math.prod(shape)
    if not size:
        return plan_fill(plan, count, 0)
    targets = IndexSpace((size,), out)
    (out,) = targets.place(targets.axes, (1,))
    if tiling := plan_tiling(plan, x, Output((), alone, False), shape, range(len(shape)), INT64.size):
        counter = UINT32 if size < 2**32 else INT64
        for tile_state in plan_tile_state(plan, None, tiling.tiles, counter):
            args = tiling.x, selector, out, count, tiling.shape, size, tile_state, tiling.layout, counter
            tiling.launch(plan, select_tiles, *args)
        return
    space = IndexSpace(shape, x)
    flat = space.merged(space.axes)
    (x,) = space.place(flat, line(len(flat), 1))
    plan.launch(select_serially, 1, 1, x, selector, out, count, extents(flat), size, max_threads=1)


@Primitive
def select(plan: Plan, x: object, keep: Any, *, out: Out = None, count: OptionalArray = None) -> Any:
    """The elements that a function or a mask keeps, in C order.

    The result's length depends on the data, so the call waits. It does not if it is given `count`, a 0-d
    integer array for that length. The result then has room for all of `x`, as `out` must.
    """
    operand = arguments.as_input(x, "x")
    shape, values = arguments.shape_of(operand), len(operand.sources)
    type_ = inference.element_of(plan.target, operand)
    if not isinstance(keep, View):
        keep = arguments.on_elements(keep, "keep", [operand])
        inference.result_type(plan.target, keep, *operand.sources)
        if may_fail(plan.target, keep, *operand.sources):
            tests, keep = Input(operand.sources, Through(keep, BOOL)), plan.temporary(shape, np.dtype(bool))
            plan_map(plan, tests, Output((keep,), alone, False), shape, incidental=True)
    if not isinstance(keep, View):
        selector = Selector(values, keep, 0)
    elif keep.shape == shape:
        operand, selector = (
            operand._replace(sources=(*operand.sources, keep)),
            Selector(values, alone, values),
        )
    else:
        raise ValueError(f"the mask has shape {keep.shape}, but `x` has shape {shape}")
    if count is not None:
        check_writable(count, "count")
        if count.shape or count.dtype.kind not in "iu":
            raise ValueError("`count` must be a 0-d array of integers")
        if np.iinfo(count.dtype).max < math.prod(shape):
            raise ValueError(f"`count` holds {count.dtype}, which cannot count {math.prod(shape)} elements")
    results = Results(plan, out, (math.prod(shape),), type_)
    length = plan.temporary((), np.dtype(np.int64)) if count is None else count
    plan_selection(plan, operand, selector, results.output(None, views_of(operand)), length, shape)
    given = deliver(plan, results)
    return given if count is not None else plan.finish(trim if out is None else head, given, length)
