"""Moving runs of elements in the widest accesses that their address allows."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.lowlevel import address_of, compile_time, intrinsic, option, pointer_to, refuse
from forgec.frontend.macros import (
    NONE,
    AbstractValue,
    Aggregate,
    ArrayView,
    Builder,
    Static,
    arrays,
    constant,
    describe,
    limits,
    macro,
    memory,
    pack,
    place_of,
)
from forgec.intrinsics.aliases import Array, Index
from forgec.intrinsics.meta import as_stored, check, has_checks, integer, is_constant, unroll, zero_of
from forgec.ir.operations import Effect
from forgec.ir.values import AddressSpace, Value
from forgec.passes.differentiation.rules import transposes
from forgec.types.arrays import alignment_of
from forgec.types.composites import tuple_of
from forgec.types.scalars import INT


def vload(x: Array, i: Index, n: int, *, aligned: bool = False, cache: str | None = None) -> Any:
    """The tuple `x[i:i+n]`, all in bounds. `i` may be a tuple, and the run is along the last axis.

    It takes one access for each 16 bytes where the address allows, which `aligned=True` promises.
    `cache="streaming"` hints that the data will not be read again.
    """
    row, start = locate_run(x, i, n, cache)
    if is_wide(row, start, n, aligned):
        return load_streaming(row, start, n) if cache else load_wide(row, start, n)
    return tuple(row[start + k] for k in range(n))


def vstore(x: Array, i: Index, values: Any, *, aligned: bool = False, cache: str | None = None) -> None:
    """`x[i:i+len(values)] = values`, all in bounds. The keywords are those of `vload`."""
    if not isinstance(values, tuple):
        refuse("vstore takes a tuple of values")
    row, start = locate_run(x, i, len(values), cache)
    if not is_wide(row, start, len(values), aligned):
        for k in unroll(range(len(values))):
            row[start + k] = values[k]
    elif cache:
        if has_checks():  # An intrinsic's body has no checks.
            values = tuple(as_stored(value, row.dtype) for value in values)
        store_streaming(row, start, values)
    else:
        store_wide(row, start, values)


def async_copy(
    dst: Array, i: Index, src: Array, j: Index, n: int, valid: bool = True, *, aligned: bool = False
) -> None:
    """Starts copying `src[j:j+n]` to `dst[i:i+n]`, or zeros where not `valid`. `async_wait` finishes it.

    From global to shared memory, the data passes through no register on GPUs that can do that.
    """
    if has_checks():  # An intrinsic's body has no checks.
        locate_run(dst, i, n)
        if valid:
            locate_run(src, j, n)
    (copy_now if option("differentiated") else start_copy)(dst, i, src, j, n, valid, aligned)


@intrinsic(Effect.ATOMIC)
def async_commit() -> None:
    """Closes a group of this thread's `async_copy` calls."""


def async_wait(pending: int = 0) -> None:
    """Waits until at most `pending` of this thread's groups are unfinished. Other threads need a barrier."""
    if not is_constant(pending) or not isinstance(pending, int) or pending < 0:
        refuse("`pending` must be a count that is known at compile time")
    wait_for_copies(pending)


@intrinsic(Effect.ATOMIC)
def wait_for_copies(pending: int) -> None:
    pass


@transposes(async_commit)
@transposes(wait_for_copies)
def _waiting_backwards(cotangents: Any, *pending: int) -> None:
    """A kernel that is differentiated makes each copy at once."""


def copy_now(dst: Array, i: Index, src: Array, j: Index, n: int, valid: bool, aligned: bool) -> None:
    values = vload(src, j, n, aligned=aligned) if valid else (zero_of(src.dtype),) * n
    vstore(dst, i, values, aligned=aligned)


@intrinsic(Effect.ATOMIC, writes=(0,))
def start_copy(dst: Array, i: Index, src: Array, j: Index, n: int, valid: bool, aligned: bool) -> None:
    copy_now(dst, i, src, j, n, valid, aligned)


@intrinsic(Effect.ATOMIC)
def prefetch(x: Array, i: Index) -> None:
    """Hints that `x[i]`, which is in bounds, will be read soon."""


@intrinsic(Effect.READ, returns=lambda row, start, n: tuple_of([row.type] * n.value))
def load_streaming(row: Array, start: int, n: int) -> Any:
    return load_wide(row, start, n)


@intrinsic(Effect.WRITE, writes=(0,))
def store_streaming(row: Array, start: int, values: Any) -> None:
    store_wide(row, start, values)


@macro
def locate_run(
    b: Builder, x: AbstractValue, i: AbstractValue, n: AbstractValue, cache: AbstractValue = NONE
) -> AbstractValue:
    """The row that holds a run, and its start counted from the left.

    This and `is_wide` are macros because the library's kernels call them dozens of times.
    """
    if not isinstance(x, ArrayView) or not x.shape:
        raise CompileError(f"expected an array with at least one axis, not {describe(x)}")
    index = i.items if isinstance(i, Aggregate) and i.is_tuple else (i,)
    if len(index) != len(x.shape):
        raise CompileError(
            f"this array takes {len(x.shape)} indices, not {len(index)}", "pass them as a tuple"
        )
    if not isinstance(n, Static) or not isinstance(n.value, int | np.integer) or n.value < 0:
        raise CompileError("the length of a run must be a count that is known at compile time")
    if (hint := constant(cache, "`cache`")) not in (None, "streaming"):
        raise CompileError(f"cache must be None or 'streaming', not {hint!r}")
    row, start = arrays.index(b, x, pack(index[:-1])) if len(index) > 1 else x, index[-1]
    is_from_left = isinstance(start, Value) and start.type is INT and b.bounds(start)[0] >= 0
    return pack((row, start if is_from_left and not b.frame.checks else b.call(_run_start, row, start, n)))


def _run_start(row: Array, start: int, n: int) -> int:
    start = integer(start, "an index") + (len(row) if start < 0 else 0)
    if has_checks() and n > 0:
        check(
            (start >= 0) & (start <= len(row) - n),
            f"IndexError: elements {start}:{start + n} are out of bounds for size {len(row)}",
        )
    return start


@macro
def is_wide(
    b: Builder, row: AbstractValue, start: AbstractValue, n: AbstractValue, aligned: AbstractValue
) -> AbstractValue:
    # Derivatives follow floats, and not the words that a wide access may pack them in.
    if n.value == 0 or b.differentiations or row.pointer.type is AddressSpace.LOCAL or not _is_dense(row):
        return Static(False)
    if isinstance(aligned, Static) and not aligned.guards_type and aligned.value and not b.options.checked:
        return aligned
    return b.call(_is_aligned, row, start, n, aligned)


def _is_aligned(row: Array, start: int, n: int, aligned: bool) -> bool:
    width = access_width(n * row.itemsize)
    fits = address_of(pointer_to(row, start, "read")) % width == 0
    if aligned and option("checked"):
        assert fits, f"aligned=True is a broken promise: the address is not a multiple of {width}"
    return aligned or fits


@compile_time
def access_width(size: int) -> int:
    return alignment_of(size)


def _is_dense(row: ArrayView) -> bool:
    """Whether a run is known to have the bytes of a tuple of its elements."""
    stride, size = row.strides[0], row.element.size
    return (
        isinstance(stride, Static) and stride.value == size and tuple_of([row.element] * 2).size == 2 * size
    )


def _run(b: Builder, row: AbstractValue, start: AbstractValue, n: int) -> memory.Place:
    limits.check_unroll(n)
    first = place_of(b, row, start)
    run = tuple_of([first.type] * n)
    return dataclasses.replace(first, type=run, alignment=alignment_of(run.size))


@macro
def load_wide(b: Builder, row: AbstractValue, start: AbstractValue, n: AbstractValue) -> AbstractValue:
    return memory.load(b, _run(b, row, start, constant(n, "the length")), wide=True)


@macro
def store_wide(b: Builder, row: AbstractValue, start: AbstractValue, values: AbstractValue) -> None:
    memory.store(b, _run(b, row, start, len(values.items)), values, wide=True)
