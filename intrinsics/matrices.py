"""The tensor cores' instructions, and those that move their operands.

A fragment is a lane's share of a small matrix. It is made of core matrices, which have 8 rows of four 32-bit
words: lane `4 * row + word` holds that word. A float64 counts as one word. The bodies here compute the same
fragments with shuffles, so they serve every target that has warps of 32 lanes and no such instruction.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.lowlevel import (
    address_of,
    compile_time,
    intrinsic,
    like_first,
    option,
    pointer_to,
    refuse,
    reinterpret,
    space_of,
)
from forgec.intrinsics.aliases import Array, DType, Number
from forgec.intrinsics.bits import trailing_zeros
from forgec.intrinsics.memory import local_array
from forgec.intrinsics.meta import has_checks, is_constant, typeof
from forgec.intrinsics.position import lane_idx, thread_rank, warp_size
from forgec.intrinsics.vectors import locate_run, vload, vstore
from forgec.intrinsics.warp import ballot, shuffle, warp_barrier
from forgec.ir.operations import Effect
from forgec.types.composites import Const, Type, tuple_of
from forgec.types.scalars import FLOAT32, FLOAT64, INT32, Scalar

Fragment = tuple[Any, ...]

# What the tensor cores multiply: PTX's name for each type, and the type of its sums.
OPERANDS = {
    "float16": ("f16", FLOAT32),
    "bfloat16": ("bf16", FLOAT32),
    "float8_e4m3fn": ("e4m3", FLOAT32),
    "float8_e5m2": ("e5m2", FLOAT32),
    "float32": ("tf32", FLOAT32),
    "float64": ("f64", FLOAT64),
    "int8": ("s8", INT32),
    "uint8": ("u8", INT32),
}
_TF32_BITS = 0xFFFFE000
_ROW_BYTES = 16  # of a core matrix


class MatrixDescriptor(NamedTuple):
    """Where `wgmma` finds a slice of an operand, 32 bytes of K deep, in a 1-D shared array.

    The operand lies in lines of `swizzle` bytes (32, 64 or 128), swizzled as TMA does it. A line runs along
    K, or with `transposed` along M or N. `start` is the index that the slice's first element would have
    without the swizzle. `leading` is the bytes from a transposed line to its continuation. `offset` is
    added to `start`, so that slices with one `start` share a register.
    """

    memory: Any
    start: Any
    swizzle: Const[int]
    transposed: Const[bool] = False
    leading: Const[int] = 16
    offset: Const[int] = 0


@compile_time
def accumulator_of(type_: Type) -> Scalar | None:
    """The type in which tensor cores add up products of this type, if they take it."""
    return OPERANDS.get(getattr(type_, "name", ""), (None, None))[1]


@compile_time
def first_architecture(type_: Scalar) -> int:
    """The oldest NVIDIA GPU whose tensor cores take a type."""
    return 75 if type_.name == "float16" or type_.is_integer else 89 if type_.size == 1 else 80


@compile_time
def per_word(type_: Type) -> int:
    return max(4 // type_.size, 1)


def mma(total: Fragment, a: Fragment, b: Fragment) -> Fragment:
    """`total + a @ b.T` for a warp's fragments: `a` has 16 rows and `b` has 8, of eight words each.

    `a` holds the core matrices down and then across, and `b` across. `total` holds columns `2 * (lane % 4)`
    and the next, of row `lane // 4` and then of the row 8 below. float32 is multiplied as tf32.
    """
    _require_warps("mma")
    _check_fragments("mma", typeof(total), 4, typeof(a), 4, typeof(b), 2)
    return multiply_fragments(total, a, b)


def ldmatrix(x: Array, i: int, count: int, transposed: bool = False) -> Fragment:
    """This lane's words of 1, 2 or 4 core matrices in a 1-D shared array, as elements.

    The lanes' `i`s, in order, are where the matrices' rows start, each at a multiple of 16 bytes.
    `transposed` takes 16-bit elements, and transposes each matrix.
    """
    _check_rows("ldmatrix", x, i, count, transposed)
    return load_matrices(x, i, count, transposed)


def stmatrix(x: Array, i: int, values: Fragment, transposed: bool = False) -> None:
    """Stores what `ldmatrix` would load."""
    _check_rows("stmatrix", x, i, len(values) * x.itemsize / 4, transposed)
    store_matrices(x, i, tuple(x.dtype.type(value) for value in values), transposed)


def wgmma(total: Fragment, a: tuple[Any, ...], b: tuple[MatrixDescriptor, ...]) -> Fragment:
    """`total + a @ b.T` for a warpgroup of 128 threads: `a` has 64 rows, and `b` twice `len(total)`.

    `a` and `b` have an item for each step along K. One of `a` is a `MatrixDescriptor`, or a fragment as for
    `mma`. Each warp has 16 rows of `total`, as fragments of `mma` from left to right. The result is ready
    when it returns. Whoever wrote the operands, other than TMA, calls `async_proxy_fence` before the barrier.
    """
    _require_warps("wgmma")
    if not 0 < len(a) == len(b) or len(total) % 4 or not 0 < len(total) <= 128:
        refuse("wgmma takes as many steps of `a` as of `b`, and from 4 to 128 totals, in fours")
    for left, right in zip(a, b, strict=True):
        in_registers = not isinstance(left, MatrixDescriptor)
        fragments = typeof(left) if in_registers else _check_descriptor(left, 4), _check_descriptor(right, 2)
        _check_fragments("wgmma", typeof(total), len(total), fragments[0], 4, fragments[1], 2)
    return multiply_group(total, a, b, all(is_constant(value) and value == 0 for value in total))


def _require_warps(name: str) -> None:
    if warp_size() != 32:
        refuse(f"{name} needs warps of 32 lanes", "use `stdlib.tile.dot`, which runs on any device")


@compile_time
def _check_fragments(name: str, total: Any, count: int, a: Any, a_words: int, b: Any, b_words: int) -> None:
    members = [getattr(each, "members", ()) for each in (total, a, b)]
    element: Any = members[1][0] if members[1] else None
    sums = accumulator_of(element)
    if sums is None or (name == "wgmma" and sums is FLOAT64):
        raise CompileError(
            f"{name} cannot multiply {element or a}", f"tensor cores take {', '.join(OPERANDS)}"
        )
    wanted = (sums, count), (element, a_words * per_word(element)), (element, b_words * per_word(element))
    for role, found, (type_, length) in zip(("total", "a", "b"), members, wanted, strict=True):
        if list(found) != [type_] * length:
            raise CompileError(f"for {name} of {element}, `{role}` must be a tuple of {length} {type_}s")


def _check_descriptor(matrix: MatrixDescriptor, words: int) -> Any:
    """Gives the type that a fragment of its elements has."""
    if not isinstance(matrix, MatrixDescriptor) or matrix.memory.ndim != 1:
        refuse("expected a MatrixDescriptor of a 1-D shared array")
    if space_of(matrix.memory) != "shared" or matrix.swizzle not in (32, 64, 128) or matrix.leading % 16:
        refuse(
            "a MatrixDescriptor takes a shared array, a swizzle of 32, 64 or 128, and a multiple of 16 bytes"
        )
    if matrix.transposed and matrix.memory.itemsize != 2:
        refuse("wgmma transposes only 16-bit floats")
    return _fragment_type(typeof(matrix.memory.dtype.type(0)), words)


@compile_time
def _fragment_type(element: Type, words: int) -> Type:
    return tuple_of([element] * words * per_word(element))


def _check_rows(name: str, x: Array, i: int, count: float, transposed: bool) -> None:
    _require_warps(name)
    if space_of(x) != "shared" or x.ndim != 1 or x.strides[0] != x.itemsize or x.itemsize not in (1, 2, 4):
        refuse(f"{name} takes a contiguous 1-D shared array, of elements of 1, 2 or 4 bytes")
    if count not in (1, 2, 4) or (transposed and x.itemsize != 2):
        refuse(f"{name} moves 1, 2 or 4 words for each lane, and transposes only 16-bit elements")
    if has_checks():
        # The whole warp fails together, since the instruction would still use a failed lane's address.
        length, address = _ROW_BYTES // x.itemsize, address_of(pointer_to(x, 0, "read")) + i * x.itemsize
        is_wrong = (i < 0) | (i > len(x) - length) | (address % _ROW_BYTES != 0)
        if wrong := ballot(is_wrong & (lane_idx() < 8 * count)):
            i = shuffle(i, trailing_zeros(wrong))
            assert i >= 0, f"IndexError: {name} takes no negative index, such as {i}"
            locate_run(x, i, length)
            raise AssertionError(f"row {i} of {name} is misaligned")


@intrinsic(Effect.COLLECTIVE, like_first)
def multiply_fragments(total: Fragment, a: Fragment, b: Fragment) -> Fragment:
    return multiply_by_shuffles(total, a, b)


def multiply_by_shuffles(total: Fragment, a: Fragment, b: Fragment) -> Fragment:
    """In loops with one shuffle, since each place where a thread waits is slow to compile for the CPU."""
    (row, pair), count, type_ = divmod(lane_idx(), 4), len(b) // 2, typeof(total[0])
    # The four lanes that hold this lane's rows of `a`, and those that hold each of its two rows of `b`.
    held, sums = local_array((3, 4, 6 * count), typeof(a[0])), local_array(4, type_)
    for at in range(12):
        quad = row if at < 4 else 2 * pair + at // 4 - 1
        vstore(held, (at // 4, at % 4, 0), shuffle(a + b, 4 * quad + at % 4))
    vstore(sums, 0, total)
    for cell in range(4):
        for k in range(8 * count):
            half, word, at = k // (4 * count), k // count % 4, k % count
            x, y = (
                held[0, word, (2 * half + cell // 2) * count + at],
                held[1 + cell % 2, word, (4 + half) * count + at],
            )
            sums[cell] += _as_multiplied(x, type_) * _as_multiplied(y, type_)
    return vload(sums, 0, 4)


def _as_multiplied(value: Number, type_: DType) -> Number:
    if isinstance(value, np.float32):
        return reinterpret(reinterpret(value, np.uint32) & _TF32_BITS, np.float32)
    return type_(value)


@intrinsic(
    Effect.READ | Effect.COLLECTIVE, lambda x, i, count, transposed: _fragment_type(x.type, count.value)
)
def load_matrices(x: Array, i: int, count: int, transposed: bool) -> Fragment:
    return tuple(x[at] for at in _places(i, count, 4 // x.itemsize, transposed))


@intrinsic(Effect.WRITE | Effect.COLLECTIVE, writes=(0,))
def store_matrices(x: Array, i: int, values: Fragment, transposed: bool) -> None:
    store_by_shuffles(x, i, values, transposed)


def store_by_shuffles(x: Array, i: int, values: Fragment, transposed: bool) -> None:
    places = _places(i, len(values) * x.itemsize // 4, 4 // x.itemsize, transposed)
    for at, value in zip(places, values, strict=True):
        x[at] = value


def _places(start: int, count: int, elements: int, transposed: bool) -> tuple[int, ...]:
    """The index of each element of this lane's fragment."""
    (row, word), places = divmod(lane_idx(), 4), local_array(count * elements, int)
    for at in range(len(places)):
        matrix, place = at // elements, word * elements + at % elements
        places[at] = shuffle(start, 8 * matrix + (place if transposed else row)) + (
            row if transposed else place
        )
    return vload(places, 0, len(places))


@intrinsic(Effect.READ | Effect.COLLECTIVE, like_first)
def multiply_group(
    total: Fragment, a: tuple[Any, ...], b: tuple[MatrixDescriptor, ...], is_zero: bool
) -> Fragment:
    """In flat loops, since LLVM would unroll short inner ones, which is slow to compile."""
    type_, depth = typeof(total[0]), 32 // b[0].memory.itemsize
    sums, rows = local_array((len(total) // 4, 2, 2), type_), local_array((2, depth), type_)
    vstore(sums.flat, 0, total)
    for left, right in zip(a, b, strict=True):
        _gather_rows(left, rows)
        for at in range(2 * len(sums) * depth):
            block, column, k = at // (2 * depth), at // depth % 2, at % depth
            y = _as_multiplied(_element(right, 8 * block + lane_idx() % 4 * 2 + column, k), type_)
            sums[block, 0, column] += rows[0, k] * y
            sums[block, 1, column] += rows[1, k] * y
    warp_barrier()  # As in hardware, one lane may now release the operands for its whole warp.
    return vload(sums.flat, 0, len(total))


def _gather_rows(a: Any, rows: Array) -> None:
    """The two rows of `a` for which this lane has totals."""
    type_, depth, row = rows.dtype.type, rows.shape[1], lane_idx() // 4
    if isinstance(a, MatrixDescriptor):
        top = thread_rank() % 128 // 32 * 16 + row
        for at in range(2 * depth):
            half, k = divmod(at, depth)
            rows[half, k] = _as_multiplied(_element(a, top + 8 * half, k), type_)
        return
    count = depth // 8
    for word in range(4):
        for at, value in enumerate(shuffle(a, 4 * row + word)):
            half, k = at // count % 2, (at // count // 2 * 4 + word) * count + at % count
            rows[half, k] = _as_multiplied(value, type_)


def _element(matrix: MatrixDescriptor, row: int, k: int) -> Number:
    """By the canonical layouts of the PTX manual. As in hardware, the swizzle acts on the address."""
    size, width = matrix.memory.itemsize, matrix.swizzle
    if matrix.transposed:
        offset = row * size // width * matrix.leading + k * width + row * size % width
    else:
        offset = row * width + k * size
    base = address_of(pointer_to(matrix.memory, 0, "read"))
    address = base + (matrix.start + matrix.offset) * size + offset
    index = ((address ^ (address >> 7) % (width // 16) * 16) - base) // size
    if option("checked"):
        assert index >= 0, "a MatrixDescriptor reaches before its array, which is misaligned"
    return matrix.memory[index]
