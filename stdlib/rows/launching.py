"""Plans the one launch that runs a whole program, where its rows suit that."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from forgec.runtime.checking import is_checked
from forgec.runtime.kernel import Kernel
from forgec.runtime.views import Shape, View
from forgec.stdlib.planning.operands import Index, Output, Strided, alone, line
from forgec.stdlib.planning.placement import (
    Counting,
    IndexSpace,
    ceil_divide,
    distance,
    extents,
    run_length,
)
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.symbolic import gcd
from forgec.stdlib.rows.keeping import Keeping, Ways
from forgec.stdlib.rows.kernel import run_rows, sum_rows
from forgec.stdlib.rows.policy import (
    RowPolicy,
    bind_geometry,
    bind_groups,
    for_stash,
    is_too_idle,
    select_cluster,
    select_policy,
)
from forgec.stdlib.rows.program import Buffer, Reduction, Scan
from forgec.stdlib.rows.stages import Job, Stages
from forgec.stdlib.rows.task import Stash, Store, Task
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import Type, tuple_of
from forgec.types.dtypes import to_dtype

_DEEPEST = 16  # elements in a vector


def launch_rows(plan: Plan, job: Job, overwrites: bool, summed: Index) -> tuple[View, ...] | None:
    """Gives partial sums of the `summed` values, which have no targets. With None, it plans nothing."""
    program, graph, x, types, targets, shape, axes = job
    ordered = any(type(s) is Scan or (type(s) is Reduction and not s.commutes) for s in program.steps)
    stored = [tuple(at for at in targets if graph.varies[at] == varies) for varies in (True, False)]
    space = IndexSpace(shape, x, *(Output(tuple(targets[at] for at in each), alone, True) for each in stored))
    leader = space.largest(len(space.views))
    kept = space.by_stride((axis for at, axis in enumerate(space.axes) if at not in axes), leader)
    chosen = [space.axes[at] for at in axes]
    folded = space.merged(chosen) if ordered else space.by_stride(chosen, leader)
    rows, length = math.prod(extents(kept)), math.prod(extents(folded))
    along = bool(rows == 1 or distance(folded[-1], leader) <= distance(kept[-1], leader))
    vector = min(run_length([space.views[leader]], plan.table.reduce_along.vector_bytes), _DEEPEST)
    depth = gcd(vector, folded[-1].length) if along else 1
    own = tuple(at for at, each in enumerate(x.sources) if _is_own(each, graph.varies[at], shape, axes))
    ways = Ways.of(job, (*targets, *summed), own)
    policy = select_policy(plan, rows, length, vector, depth, along, ordered, ways.register_bytes())
    if policy is None or (summed and not policy.is_held):
        return None
    x, *outputs = space.place(kept + folded, line(len(kept + folded), depth))
    vectors, cluster, keeping = length // depth, 1, Keeping(ways.computed.passes, [])
    if not policy.is_held:
        policy, cluster, keeping = _select_stash(plan, job, policy, vectors, ways)
        if not policy.is_serial:
            keeping = keeping.fetching([at for at in own if _moves_vectors(x.sources[at], policy)], types)
    if along and is_too_idle(plan, policy, rows, length, keeping.size > 0):
        return None
    if is_checked():
        Stages(plan, job).check_operators()
    groups = bind_groups(plan, policy, rows, vectors) if summed else rows
    grid, block, cells = bind_geometry(plan, policy, groups, vectors, cluster)
    stashes, shared_bytes = _stashes(keeping.buffers, types, cells)
    varying, uniform = map(Store, outputs, stored)
    task = Task(x.sources, program, varying, uniform, stashes, extents(kept), extents(folded), vectors, own)
    sums = tuple(plan.result((groups, length), to_dtype(types[at])) for at in summed)
    kernel, args = _kernel(cluster), [task, rows]
    if summed:
        space = IndexSpace((groups, length), Output(sums, alone, True))
        kernel, args = sum_rows, [*args, groups, *space.place(space.axes, (1, depth)), summed]
    args += keeping.passes, policy._replace(overwrites=overwrites)
    threads, blocks = policy.threads, policy.min_blocks
    plan.launch(kernel, grid, block, *args, max_threads=threads, min_blocks=blocks, shared_bytes=shared_bytes)
    return sums


def _is_own(source: Any, varies: bool, shape: Shape, axes: Shape) -> bool:
    """Whether it is an array with other elements for each row."""
    if not varies or not isinstance(source, View) or isinstance(source, Counting):
        return False
    return len(axes) == len(shape) or any(n != 1 for at, n in enumerate(source.shape) if at not in axes)


def _moves_vectors(source: Strided, policy: RowPolicy) -> bool:
    """Whether each of a thread's vectors is one aligned run of its memory."""
    return source.run == policy.depth > 1 and not source.backwards


def _select_stash(
    plan: Plan, job: Job, policy: RowPolicy, vectors: int, ways: Ways
) -> tuple[RowPolicy, int, Keeping]:
    """With the cluster's size."""
    keeping, steps = ways.for_stash(), dict(enumerate(job.program.steps, len(job.x.sources)))
    totals = tuple_of([steps[at].fold.type for each in keeping.passes for at in each.reductions + each.scans])
    if (cluster := select_cluster(plan, policy, vectors, keeping.size, totals.size)) is None:
        return policy, 1, ways.nothing
    return for_stash(plan, policy, vectors * policy.depth * keeping.size // cluster), cluster, keeping


@functools.cache
def _kernel(cluster: int) -> Kernel:
    return run_rows.with_options(cluster=cluster)


def _stashes(held: list[Buffer], types: Sequence[Type], cells: int) -> tuple[tuple[Stash | None, ...], int]:
    """Where each value is kept, with room for that many elements, and the bytes that they take in all."""
    stashes, offset = {}, 0
    for size, numbers in held:
        stashes.update({at: Stash(types[at], offset) for at in numbers})
        offset += ceil_divide(cells * size, VECTOR_BYTES) * VECTOR_BYTES
    return tuple(map(stashes.get, range(len(types)))), offset
