"""Where a thread is."""

from __future__ import annotations

from typing import Any

from forgec.errors import UnknownBlock
from forgec.frontend.lowlevel import abstract, bounded, intrinsic, option, refuse, target
from forgec.frontend.macros import AbstractValue, Builder, Static, macro, pack
from forgec.intrinsics.meta import is_constant
from forgec.passes.differentiation.rules import reads_position, uniform
from forgec.types.arrays import SMALL_LIMIT
from forgec.types.scalars import INT, UINT32


@intrinsic(returns=UINT32)
@abstract
def read_position(name: str, axis: int) -> Any:
    """`thread_idx`, `block_idx`, `block_dim` or `grid_dim`, along an axis."""


@intrinsic(returns=INT)
def read_rank() -> int:
    return (thread_idx(2) * block_dim(1) + thread_idx(1)) * block_dim(0) + thread_idx(0)


@intrinsic(returns=INT)
def read_block_size() -> int:
    return block_dim(0) * block_dim(1) * block_dim(2)


reads_position(read_position)
uniform(read_position, lambda name, axis: (name.value, axis.value) != ("thread_idx", 0))
uniform(read_block_size)


@intrinsic(returns=INT)
def read_lane() -> int:
    return thread_rank() % warp_size()


def thread_idx(axis: int = 0) -> int:
    """This thread's index in its block."""
    return bounded(read_position("thread_idx", _axis(axis)), 0, _most_threads() - 1)


def block_idx(axis: int = 0) -> int:
    """This block's index in the grid."""
    return bounded(read_position("block_idx", _axis(axis)), 0, target("limits").max_grid[axis] - 1)


def block_dim(axis: int = 0) -> int:
    """How many threads a block has along an axis."""
    if _most_threads() == 1:
        return 1
    return bounded(read_position("block_dim", _axis(axis)), 1, _most_threads())


def grid_dim(axis: int = 0) -> int:
    """How many blocks the grid has along an axis."""
    return bounded(read_position("grid_dim", _axis(axis)), 1, target("limits").max_grid[axis])


def global_idx(axis: int = 0) -> int:
    """This thread's index in the whole grid."""
    index = block_idx(axis) * block_dim(axis) + thread_idx(axis)
    return index if option("wide_grid") else bounded(index, 0, SMALL_LIMIT - 1)


def global_dim(axis: int = 0) -> int:
    """How many threads the whole grid has along an axis."""
    count = grid_dim(axis) * block_dim(axis)
    return count if option("wide_grid") else bounded(count, 1, SMALL_LIMIT)


def thread_rank() -> int:
    """This thread's place in its block, counting along axis 0 first. Warps are runs of consecutive ranks."""
    return bounded(read_rank(), 0, _most_threads() - 1)


def block_size() -> int:
    """How many threads a block has in all."""
    return bounded(read_block_size(), 1, _most_threads())


@macro
def block_shape(b: Builder) -> AbstractValue:
    """The block's three extents as compile-time values. The kernel is then compiled for each block."""
    if b.options.block is None:
        raise UnknownBlock(
            "this is compiled for the size of its block, which is not known here",
            "launch it as `kernel[grid, block](...)`, or use `kernel[grid, block].compile(...)`",
        )
    return pack(map(Static, b.options.block))


def warp_size() -> int:
    """How many threads a warp has. Known at compile time."""
    return target("warp_size")


def lane_idx() -> int:
    """This thread's index in its warp."""
    return bounded(read_lane(), 0, min(warp_size(), _most_threads()) - 1)


def warp_idx() -> int:
    """This warp's index in its block."""
    return thread_rank() // warp_size()


def _most_threads() -> int:
    return option("max_threads") or target("limits").max_threads


def _axis(axis: int) -> int:
    if not is_constant(axis) or axis not in (0, 1, 2):
        refuse("the axis must be 0, 1 or 2, and known at compile time")
    return int(axis)
