"""Moving tiles from and to arrays. A tile lies at the array's first corner, and may reach past its edges."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from forgec import intrinsics
from forgec.errors import CompileError
from forgec.frontend.lowlevel import address_of, target
from forgec.frontend.macros import (
    AbstractValue,
    ArrayView,
    Builder,
    Static,
    describe,
    macro,
)
from forgec.intrinsics import (
    async_commit,
    async_copy,
    async_wait,
    barrier,
    block_shape,
    is_constant,
    shared_array,
    thread_idx,
    unchecked,
    unroll,
    vload,
    vstore,
    zero_of,
)
from forgec.intrinsics.meta import as_stored
from forgec.stdlib.planning.hints import DeviceArray
from forgec.stdlib.tile import layouts, products, staging
from forgec.stdlib.tile.layouts import Layout, Shape, Step, checked_shape, layout_of
from forgec.stdlib.tile.staging import Staged
from forgec.stdlib.tile.tiles import Tile, from_shared, require_tile


@unchecked
def load(x: DeviceArray, shape: Shape | int, other: Any = 0, *, shared: bool = False) -> Tile:
    """A tile of `x`, with `other` for what lies outside it.

    `shared=True` keeps it in shared memory of its own, where `dot` reads it, in place of registers.
    """
    shape = checked_shape(shape)
    x, layout = as_matrix(x, len(shape)), layout_of(shape)
    if shared:
        staged = allocate(x, layout.shape, 1)
        barrier()
        fetch(staged, x, other)
        async_commit()
        async_wait()
        products.publish()
        return from_shared(staged, shape, True)
    own, run, other = _from_origin(x, layout), layouts.run_of(layout, x.itemsize), _filler(other, x)
    if has_runs(x, layout.shape[1], run):
        runs = tuple(
            vload(own, at, run, aligned=True) if is_inside(own, at) else (other,) * run
            for at in layouts.offsets(layout, run)
        )
        return Tile(staging.joined(runs), shape)
    return Tile(tuple(own[at] if is_inside(own, at) else other for at in layouts.offsets(layout)), shape)


@unchecked
def store(x: DeviceArray, t: Tile) -> None:
    """Writes the part of the tile that lies inside `x`, between two barriers."""
    x, layout = as_matrix(x, require_tile(t).ndim), t.layout
    t = t.astype(x.dtype) if x.itemsize == 2 and t.dtype == np.float32 else t
    values = t.values
    if x.itemsize == 2 and t.dtype == x.dtype and _is_dense(x, 1) and products.has_tensor_cores():
        values, layout = staging.lengthen_runs(values, layout)
    own, run = _from_origin(x, layout), layouts.run_of(layout, x.itemsize)
    barrier()
    if layouts.is_owner(layout):
        if has_runs(x, layout.shape[1], run):
            for number, at in enumerate(layouts.offsets(layout, run)):
                if is_inside(own, at):
                    vstore(own, at, values[number * run : (number + 1) * run], aligned=True)
        else:
            for value, at in zip(values, layouts.offsets(layout), strict=True):
                if is_inside(own, at):
                    own[at] = value
    barrier()


@unchecked
def atomic_add(x: DeviceArray, t: Tile) -> None:
    """Atomically adds the part of the tile that lies inside `x`, between two barriers."""
    own = _from_origin(as_matrix(x, require_tile(t).ndim), t.layout)
    barrier()
    if layouts.is_owner(t.layout):
        for value, at in zip(t.values, layouts.offsets(t.layout), strict=True):
            if is_inside(own, at):
                intrinsics.atomic_add(own, at, value)
    barrier()


def _from_origin(x: DeviceArray, layout: Layout) -> DeviceArray:
    """The view that starts at this thread's first element, in which its others have constant indices."""
    top, left = layouts.origin(layout)
    return x[top:, left:]


def is_inside(x: DeviceArray, at: Step) -> bool:
    return (at[0] < x.shape[0]) & (at[1] < x.shape[1])


@macro
def as_matrix(b: Builder, x: AbstractValue, rank: AbstractValue) -> AbstractValue:
    if not isinstance(x, ArrayView) or len(x.shape) != rank.value:
        hint = "give a view that starts at the tile's corner, such as `x[i:, j:]`"
        raise CompileError(f"a {rank.value}-D tile needs a {rank.value}-D array, not {describe(x)}", hint)
    if rank.value == 2:
        return _with_dense_columns(b, x)
    return dataclasses.replace(x, shape=(Static(1), *x.shape), strides=(Static(0), *x.strides))


def _with_dense_columns(b: Builder, x: ArrayView) -> ArrayView:
    """An argument's type does not say that it is a transpose, so the kernel is compiled for that."""
    size = x.element.size
    if isinstance(x.strides[1], Static) or size > 16:
        return x
    for given in b.parameters.values():
        if given.value is x.strides[0] and given.slot is not None:
            if b.captures.extent(given.slot, given.axis, "strides").seen == size:
                return dataclasses.replace(x, strides=(Static(size), x.strides[1]))
    return x


def _filler(other: Any, x: DeviceArray) -> Any:
    return zero_of(x.dtype) if is_zero(other) else as_stored(other, x.dtype)


def is_zero(value: Any) -> bool:
    return isinstance(value, int) and is_constant(value) and value == 0


def _is_dense(x: DeviceArray, axis: int) -> bool:
    return is_constant(x.strides[axis]) and x.strides[axis] == x.itemsize


def has_runs(x: DeviceArray, length: int, run: int) -> bool:
    """Whether the first `length` columns are whole runs, at addresses that suit one access."""
    if run == 1 or not _is_dense(x, 1):
        return False
    is_aligned = (_address(x) | x.strides[0]) % (run * x.itemsize) == 0
    return is_aligned & (min(x.shape[1], length) % run == 0)


@macro
def _address(b: Builder, x: AbstractValue) -> AbstractValue:
    return b.call(address_of, x.pointer)


def stage_size(shape: Shape, itemsize: int) -> int:
    """In elements. TMA's swizzle acts on addresses, so each stage starts where its pattern does."""
    is_padded = target("has_tma") and 16 % itemsize == 0
    return max(math.prod(shape), 8 * staging.LINE_BYTES // itemsize * is_padded)


def allocate(x: DeviceArray, shape: Shape, stages: int) -> Staged:
    """Its lines run the way that `x` lies in memory."""
    transposed = _is_dense(x, 0) and not _is_dense(x, 1)
    size = stage_size(shape, x.itemsize)
    memory = shared_array(stages * size, x.dtype, staging.alignment(target("family"), size * x.itemsize))
    return Staged(memory, 0, shape[::-1] if transposed else shape, transposed)


def fetch(staged: Staged, x: DeviceArray, other: Any) -> None:
    """Copies whole chunks asynchronously where the array allows it, and otherwise elements at once."""
    given, (lines, length), threads = x, staged.shape, block_shape()[0]
    x = x.T if staged.transposed else x
    chunk = 1 if 16 % x.itemsize else min(16 // x.itemsize, length)
    is_filled = is_zero(other) or (x.shape[0] >= lines) & (x.shape[1] >= length)
    if has_runs(x, length, chunk) & is_filled:
        line, at = divmod(thread_idx() * chunk, length)
        index, own = staged._replace(transposed=False).locator((line, at)), x[line:, at:]
        if line < lines:
            for first in unroll(range(0, lines * length, threads * chunk)):
                step = divmod(first, length)
                async_copy(staged.memory, index(step), own, step, chunk, is_inside(own, step), aligned=True)
    else:
        fetch_elements(staged, given, other)


def fetch_elements(staged: Staged, x: DeviceArray, other: Any) -> None:
    x = x.T if staged.transposed else x
    for cell in range(thread_idx(), math.prod(staged.shape), block_shape()[0]):
        place = divmod(cell, staged.shape[1])
        value = x[place] if is_inside(x, place) else _filler(other, x)
        staged.memory[staged.start + staging.swizzled(place, staged.shape, x.itemsize)] = value
