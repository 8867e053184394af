"""`mma.sync`, `wgmma`, `ldmatrix` and `stmatrix`, on the GPUs that have them."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from forgec.frontend.lowlevel import (
    address_of,
    assembly,
    compile_time,
    override,
    pointer_to,
    refuse,
    reinterpret,
    target,
)
from forgec.intrinsics import matrices
from forgec.intrinsics.aliases import Array
from forgec.intrinsics.matrices import OPERANDS, Fragment, MatrixDescriptor, per_word
from forgec.intrinsics.meta import typeof
from forgec.types.scalars import Scalar

_SUMS = {"float32": ("f32", "f"), "float64": ("f64", "d"), "int32": ("s32", "r")}


def _words(fragment: Fragment) -> Fragment:
    if isinstance(fragment[0], np.float64):
        return fragment
    return reinterpret(fragment, (np.uint32,) * (len(fragment) // per_word(typeof(fragment[0]))))


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${number}" for number in range(first, first + count)) + "}"


def _accumulators(sums: Scalar, count: int) -> list[str]:
    """The constraints of results, and of the operands that are tied to them.

    Results are written before the last instruction reads its operands, so `&` keeps their registers apart.
    """
    return [f"=&{_SUMS[sums.name][1]}"] * count + [str(number) for number in range(count)]


@override(matrices.multiply_fragments, "cuda")
def _multiply_fragments(total: Fragment, a: Fragment, b: Fragment) -> Fragment:
    code = _mma(typeof(a[0]), target("architecture"))
    if code is None:
        return matrices.multiply_by_shuffles(total, a, b)
    return assembly(*code, typeof(total), *total, *_words(a), *_words(b))


@compile_time
def _mma(element: Scalar, architecture: int) -> tuple[str, str] | None:
    """Where a GPU has only a smaller shape, several instructions make up the product."""
    (name, sums), depth = OPERANDS[element.name], 8 * per_word(element)
    if architecture < matrices.first_architecture(element):
        return None
    if architecture < {"f64": 90, "s8": 80, "u8": 80}.get(name, 0):
        rows, halves = 8, 2
    else:
        rows, halves = 16, 1 if architecture >= 80 else 2
    total = _SUMS[sums.name][0]
    opcode = f"mma.sync.aligned.m{rows}n8k{depth // halves}.row.col.{total}.{name}.{name}.{total}"
    lines = []
    for half, top in itertools.product(range(halves), range(16 // rows)):
        d = _registers(2 * top, rows // 4)
        a, b = _registers(8 + 2 * half + top, rows // 4 // halves), _registers(12 + half, 2 // halves)
        lines.append(f"{opcode} {d}, {a}, {b}, {d};")
    return "\n".join(lines), ",".join(_accumulators(sums, 4) + ["d" if name == "f64" else "r"] * 6)


@override(matrices.load_matrices, "cuda")
def _load_matrices(x: Array, i: int, count: int, transposed: bool) -> Fragment:
    words = assembly(*_ldmatrix(count, transposed), (np.uint32,) * count, pointer_to(x, i, "read"))
    return reinterpret(words, (x.dtype,) * (4 * count // x.itemsize))


@override(matrices.store_matrices, "cuda")
def _store_matrices(x: Array, i: int, values: Fragment, transposed: bool) -> None:
    if target("architecture") < 90:
        matrices.store_by_shuffles(x, i, values, transposed)
        return
    words = _words(values)
    assembly(*_stmatrix(len(words), transposed), None, pointer_to(x, i, "write"), *words)


@compile_time
def _ldmatrix(count: int, transposed: bool) -> tuple[str, str]:
    opcode = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    return f"{opcode} {_registers(0, count)}, [${count}];", "=r," * count + "r"


@compile_time
def _stmatrix(count: int, transposed: bool) -> tuple[str, str]:
    opcode = f"stmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    return f"{opcode} [$0], {_registers(1, count)};", "r" + ",r" * count


@override(matrices.multiply_group, "cuda")
def _multiply_group(
    total: Fragment, a: tuple[Any, ...], b: tuple[MatrixDescriptor, ...], is_zero: bool
) -> Fragment:
    if target("architecture") != 90:
        refuse("of NVIDIA's GPUs only sm_90 has wgmma", "use `fc.mma`, or `stdlib.tile.dot`")
    operands: Any = ()
    steps: Any = ()
    for left, right in zip(a, b, strict=True):
        in_registers = not isinstance(left, MatrixDescriptor)
        operands += (*(_words(left) if in_registers else (_start(left),)), _start(right))
        steps += ((None if in_registers else _constants(left), _constants(right)),)
    code = _wgmma(typeof(b[0].memory.dtype.type(0)), len(total), steps, is_zero)
    return assembly(*code, typeof(total), *(() if is_zero else total), *operands)


def _start(matrix: MatrixDescriptor) -> np.uint32:
    """A descriptor's first field. It counts 16 bytes, as the leading offset and the stride of 8 lines do."""
    base = np.uint32(address_of(pointer_to(matrix.memory, 0, "read"))) & 0x3FFFF
    return base + np.uint32(matrix.start * matrix.memory.itemsize) >> 4


def _constants(matrix: MatrixDescriptor) -> tuple[int, int, bool]:
    """What to add to that field for the descriptor's low word, its high word, and whether to transpose."""
    low = matrix.offset * matrix.memory.itemsize // 16 + (matrix.leading // 16 << 16)
    return low, 8 * matrix.swizzle // 16 | (3 - matrix.swizzle // 64) << 30, matrix.transposed


@compile_time
def _wgmma(element: Scalar, count: int, steps: tuple[Any, ...], is_zero: bool) -> tuple[str, str]:
    """One piece of assembly, since ptxas serialises the steps if anything comes between them.

    It makes the descriptors itself, or LLVM would keep each in two registers throughout a loop. A total that
    `is_zero` is no operand: the first step overwrites it, which saves clearing its registers.
    """
    name, sums = OPERANDS[element.name]
    shape = f"m64n{2 * count}k{8 * per_word(element)}"
    opcode = f"wgmma.mma_async.sync.aligned.{shape}.{_SUMS[sums.name][0]}.{name}.{name}"
    lines = ["{ .reg .b32 low; .reg .b64 a, b;", "wgmma.fence.sync.aligned;"]
    constraints = _accumulators(sums, count)[: count if is_zero else None]
    for step, matrices_ in enumerate(steps):
        operands = [_registers(0, count)]
        for role, matrix in zip("ab", matrices_, strict=True):
            first = len(constraints)
            constraints += ["r"] * (1 if matrix else 4)
            operands.append(role if matrix else _registers(first, 4))
            if matrix:
                lines.append(f"add.u32 low, ${first}, {matrix[0]}; mov.b64 {role}, {{low, {matrix[1]}}};")
        # The immediates keep the total, scale neither operand, and say which are transposed.
        flags = [step > 0 or not is_zero] + [True, True] * (element.kind == "f")
        flags += [matrix[2] for matrix in matrices_ if matrix and element.size == 2]
        lines.append(f"{opcode} {', '.join(operands + [str(int(flag)) for flag in flags])};")
    lines += ["wgmma.commit_group.sync.aligned; }", "wgmma.wait_group.sync.aligned 0;"]
    return "\n".join(lines), ",".join(constraints)
