"""The kernels that run a whole program, with a thread group for each row."""

from __future__ import annotations

from forgec.intrinsics import (
    assume,
    block_dim,
    block_idx,
    cluster_rank,
    cluster_size,
    global_idx,
    thread_idx,
    warp_size,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib.planning.operands import Index, Output, unravel
from forgec.stdlib.rows.group import ThreadGroup
from forgec.stdlib.rows.policy import RowPolicy
from forgec.stdlib.rows.program import Pass
from forgec.stdlib.rows.row import Row
from forgec.stdlib.rows.task import Store, Task
from forgec.types.composites import Const


@kernel
def run_rows(task: Task, rows: int, passes: Const[tuple[Pass, ...]], policy: Const[RowPolicy]) -> None:
    number, group = _group(policy)
    row = _row(task, rows, number, group, policy)
    row.start_fetching(passes[0])
    if cluster_size() > 1:
        group.sync()  # A block must have started before others write to its shared memory.
    row.run(passes)


@kernel
def sum_rows(
    task: Task,
    rows: int,
    groups: int,
    sums: Output,
    summed: Const[Index],
    passes: Const[tuple[Pass, ...]],
    policy: Const[RowPolicy],
) -> None:
    """Each group runs several rows of one chunk. It adds up their `summed` values, as one row of `sums`."""
    own, group = _group(policy)
    cells = policy.loads * policy.depth
    totals = tuple((each.array.dtype.type(-0.0),) * cells for each in sums.destinations)
    assume(groups > 0)
    for first in range(0, rows, groups):
        assume(first >= 0)
        row = _row(task, rows, first + own if own < groups else rows, group, policy)
        if first + own + groups < rows:
            _row(task, rows, first + own + groups, group, policy).prefetch()
        values = row.run(passes)
        if row.is_real:
            pairs = (zip(total, values[at], strict=True) for total, at in zip(totals, summed, strict=True))
            totals = tuple(tuple(a + b for a, b in each) for each in pairs)
        if not policy.lanes:
            group.sync()  # The next row's totals take the same shared memory.
    partial_sums = Store(sums, tuple(range(len(summed))))
    Row(task, (own,), own < groups, group, policy).store_chunk(partial_sums, totals, 0)


def _group(policy: RowPolicy) -> tuple[int, ThreadGroup]:
    """This thread's group, and its number."""
    if policy.lanes:
        number, rank = divmod(global_idx(), policy.lanes)
    else:
        number, rank = block_idx() // cluster_size(), cluster_rank() * block_dim() + thread_idx()
    return number, ThreadGroup(rank, policy.lanes, cluster_size() * policy.threads // warp_size())


def _row(task: Task, rows: int, number: int, group: ThreadGroup, policy: RowPolicy) -> Row:
    return Row(task, unravel(min(number, rows - 1), task.kept), number < rows, group, policy)
