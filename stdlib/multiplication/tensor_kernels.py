"""The matrix product in tiles, which takes any operands to the tensor cores of any GPU."""

from __future__ import annotations

from forgec.intrinsics import block_idx, shared_array, sizeof, thread_idx
from forgec.runtime.kernel import kernel
from forgec.stdlib import tile
from forgec.stdlib.multiplication.epilogues import store_in_runs
from forgec.stdlib.multiplication.kernel import Product, batch_index, locate_block
from forgec.stdlib.multiplication.steps import sums_of
from forgec.stdlib.multiplication.tensor_policy import TensorPolicy
from forgec.stdlib.tile import layouts, products
from forgec.types.composites import Const

_BUFFER_BYTES = 2048  # of each warp, for its epilogue


@kernel
def multiply_streamed(task: Product, policy: Const[TensorPolicy]) -> None:
    *batch, top, left = locate_block(block_idx(), task.shape, policy)
    a, b, sums = task.a[batch_index(task.a, batch)], task.b[batch_index(task.b, batch)], sums_of(task.a)
    views = (a if task.a_access.along_k else a.T)[top:], (b if task.b_access.along_k else b.T)[left:]
    shapes = (policy.rows, policy.depth), (policy.columns, policy.depth)
    total = tile.zeros((policy.rows, policy.columns), sums)
    for x, y in tile.stream(views, shapes, axis=1, stages=policy.stages):
        total = tile.dot(x, y.T, total, precision="tf32", instructions=policy.instructions)
    buffers = shared_array((policy.threads // 32, _BUFFER_BYTES // sizeof(sums)), sums)
    (blocks, columns), (down, across) = products.warp_share(total.layout), layouts.origin(total.layout)
    if layouts.is_owner(total.layout):
        for at, row in enumerate(blocks):
            corner = *batch, top + (down & -16) + row, left + (across & -8)
            totals = total.values[at * columns // 2 : (at + 1) * columns // 2]
            store_in_runs(totals, buffers[thread_idx() // 32], task, corner)
