"""The launches of a product on tensor cores. Both operands have K as their last axis."""

from __future__ import annotations

import functools
from typing import Any

from forgec.intrinsics import fits_tensor_map
from forgec.runtime import layout
from forgec.runtime.kernel import Kernel
from forgec.runtime.views import View
from forgec.stdlib.elementwise import plan_map
from forgec.stdlib.multiplication import pipeline_policy
from forgec.stdlib.multiplication.kernel import Product
from forgec.stdlib.multiplication.pipeline import multiply_pipelined
from forgec.stdlib.multiplication.policy import bind_blocks, bind_product, is_along_k
from forgec.stdlib.multiplication.semirings import Semiring
from forgec.stdlib.multiplication.tensor_kernels import multiply_streamed
from forgec.stdlib.multiplication.tensor_policy import needs_packing, select_tensor_policy
from forgec.stdlib.multiplication.tiles import Access
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.operands import Input, Output, alone
from forgec.stdlib.planning.placement import ceil_divide
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.tile.staging import LINE_BYTES
from forgec.types.scalars import Scalar

# The results that a thread stores at once: a vector of 16-bit floats.
_RUN = 8


def launch_streamed(
    plan: Plan, a: View, b: View, ring: Semiring, init: Input | None, out: Output, instructions: str
) -> None:
    task = _bind(a, b, ring, init, out, lambda x, uses: x)
    policy = select_tensor_policy(plan, a, task.shape, instructions)
    blocks = bind_blocks(policy, task.shape)
    plan.launch(multiply_streamed, blocks, policy.threads, task, policy, max_threads=policy.threads)


def launch_pipelined(plan: Plan, a: View, b: View, ring: Semiring, init: Input | None, out: Output) -> None:
    task = _bind(a, b, ring, init, out, lambda x, uses: _packed(plan, x) if needs_packing(x, uses) else x)
    policy = pipeline_policy.select_pipeline(plan, a, task.shape)
    count = bind_blocks(policy, task.shape)
    grid, args = pipeline_policy.bind_grid(policy, count, plan.sm_count), (task, policy, count, _boxes(task))
    plan.launch(
        _in_clusters(policy.splits), grid, policy.block, *args, max_threads=policy.block, min_blocks=1
    )


@functools.cache
def _in_clusters(size: int) -> Kernel:
    return multiply_pipelined.with_options(cluster=size)


def _bind(a: View, b: View, ring: Semiring, init: Input | None, out: Output, prepare: Any) -> Product:
    shape = (*a.shape[:-1], b.shape[-2])
    a, b = (prepare(layout.without_repeats(x, kept=2), other.shape[-2]) for x, other in ((a, b), (b, a)))
    a_access, b_access = (Access(is_along_k(x), 1, False, False) for x in (a, b))
    return bind_product(a, b, ring, init, out, shape, a_access, b_access, _RUN)


def _packed(plan: Plan, x: View) -> View:
    """A copy that TMA can take, with every row on a cache line of its own."""
    if x.dtype.itemsize in (2, 8) and not is_along_k(x):
        return layout.swap_last(_padded(plan, layout.swap_last(x)))
    return _padded(plan, x)


def _padded(plan: Plan, x: View) -> View:
    line = LINE_BYTES // x.dtype.itemsize
    room = plan.temporary((*x.shape[:-1], ceil_divide(x.shape[-1], line) * line), x.dtype)
    copy = room.window(x.shape, room.strides)
    plan_map(plan, Input((x,), alone), Output((copy,), alone, False), x.shape, incidental=True)
    return copy


def _boxes(task: Product) -> str:
    """Which results TMA stores, as `Epilogue` names them."""
    out, rank = task.out, len(task.shape)
    array, axes, _, backwards = out.destinations[0]
    is_number = isinstance(array.array_type.element, Scalar) and array.dtype.itemsize in (2, 4, 8)
    if out.split or not is_number or backwards or axes[-2:] != (rank - 2, rank - 1):
        return "none"
    if not fits_tensor_map(array, store=True):
        return "none"
    only_converts = (out.finish.function if isinstance(out.finish, Through) else out.finish) is alone
    return "all" if only_converts and task.init is None else "whole"
