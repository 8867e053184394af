"""One step of Hopper's pipeline: a warp adds the product of a stage's operands to its 16 rows of totals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from forgec.intrinsics import (
    MatrixDescriptor,
    compile_time,
    lane_idx,
    mma,
    typeof,
    unroll,
    vload,
    warp_barrier,
    wgmma,
    zero_of,
)
from forgec.intrinsics.matrices import accumulator_of
from forgec.stdlib.multiplication.pipeline_policy import WARP_ROWS
from forgec.stdlib.planning.hints import DeviceArray, Fragment
from forgec.stdlib.tile.staging import Staged, joined, panel_width, unswizzled
from forgec.types.scalars import Scalar

_WGMMA_BYTES = 32  # along K, that one instruction takes
_FLOAT8_COLUMNS = 128


def sums_of(operand: DeviceArray) -> Any:
    return np.complex128 if operand.dtype == np.complex64 else accumulator_of(_element(operand))


def _element(operand: DeviceArray) -> Any:
    return typeof(zero_of(operand.dtype))


@compile_time
def _is_float8(element: Scalar) -> bool:
    return element.size == 1 and element.kind == "f"


def spare_registers(operand: DeviceArray) -> bool:
    """Whether a step needs few besides its totals."""
    return operand.itemsize < 8 and not _is_float8(_element(operand))


def multiply_stage(totals: Fragment, a: Staged, b: Staged, warp: int) -> Fragment:
    """When it returns, the whole warp has finished reading the stage."""
    if a.memory.itemsize == 8:
        return _multiply_wide(totals, a, b, warp)
    rows = _describe(a, warp // 4 * 4 * WARP_ROWS)
    if not _is_float8(_element(a.memory)):
        return wgmma(totals, rows, _describe(b, 0))
    # Hopper adds up float8 products in fewer bits than float32 has, so each of its sums is kept short.
    count = len(totals) // math.ceil(2 * len(totals) / _FLOAT8_COLUMNS)
    results: Any = ()
    for at in unroll(range(0, len(totals), count)):
        part = wgmma((np.float32(0),) * count, rows, _describe(b, 2 * at))
        results += tuple(x + y for x, y in zip(totals[at : at + count], part, strict=True))
    return results


def _describe(staged: Staged, row: int) -> tuple[MatrixDescriptor, ...]:
    """An operand from a row on, for each `wgmma` along K."""
    (lines, length), size, across = staged.shape, staged.memory.itemsize, staged.transposed
    swizzle = panel_width(length, size) * size
    start = staged.start + unswizzled((0, row) if across else (row, 0), staged.shape, size)
    steps = range(0, lines if across else length, _WGMMA_BYTES // size)
    offsets = tuple(unswizzled((k, 0) if across else (0, k), staged.shape, size) for k in steps)
    return tuple(
        MatrixDescriptor(staged.memory, start, swizzle, across, lines * swizzle, at) for at in offsets
    )


def _multiply_wide(totals: Fragment, a: Staged, b: Staged, warp: int) -> Fragment:
    """float64 and complex64 take `mma`, for which each lane loads two adjacent terms of a row.

    The terms are dealt out to the lanes so that no load has a bank conflict, whichever way the lines run.
    """
    row, quad = divmod(lane_idx(), 4)
    sums = tuple(totals[at : at + 4] for at in range(0, len(totals), 4))
    for half in unroll(range(2)):
        k = 4 * quad + 2 * (half ^ quad // 2)
        down, across = _pair_reader(a, WARP_ROWS * warp + row, k), _pair_reader(b, row, k)
        xs = joined(tuple(zip(down(0), down(8), strict=True)))
        sums = tuple(_add_product(total, xs, across(8 * at)) for at, total in enumerate(sums))
    warp_barrier()
    return joined(sums)


def _pair_reader(staged: Staged, row: int, k: int) -> Any:
    """A function from a constant number of rows further down to the terms `k` and `k + 1` there."""
    index = staged.locator((row, k))
    if staged.transposed:
        return lambda down: (staged.memory[index((down, 0))], staged.memory[index((down, 1))])
    return lambda down: vload(staged.memory, index((down, 0)), 2, aligned=True)


def _add_product(total: Fragment, a: Fragment, b: Fragment) -> Fragment:
    if isinstance(a[0], np.float64):
        return mma(total, a, b)
    # Hopper multiplies float64s here as fast as it does float32s anywhere, and in fewer instructions.
    (real, imaginary), (p, q), (r, s) = _parts(total), _parts(a), _parts(b)
    real, imaginary = mma(real, p, r), mma(imaginary, q, r)
    real, imaginary = mma(real, tuple(-x for x in q), s), mma(imaginary, p, s)
    return tuple(np.complex128(complex(x, y)) for x, y in zip(real, imaginary, strict=True))


def _parts(values: Fragment) -> tuple[Fragment, Fragment]:
    return tuple(np.float64(x.real) for x in values), tuple(np.float64(x.imag) for x in values)
