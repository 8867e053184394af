"""The product of two tiles: by `wgmma`, by `mma.sync`, or in plain code for any type and semiring.

Both operands have K as their second axis here. Each comes as this thread's values, their layout, and a copy
in shared memory if there is one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.frontend.lowlevel import option, target
from forgec.intrinsics import (
    MatrixDescriptor,
    async_proxy_fence,
    barrier,
    compile_time,
    lane_idx,
    ldmatrix,
    mma,
    typeof,
    unroll,
    warp_size,
    wgmma,
    zero_of,
)
from forgec.intrinsics.matrices import first_architecture, per_word
from forgec.stdlib.planning.hints import Fragment
from forgec.stdlib.tile import layouts, staging
from forgec.stdlib.tile.layouts import Layout, Step
from forgec.stdlib.tile.staging import Staged, joined
from forgec.types.scalars import Scalar

INSTRUCTIONS = ("wgmma", "mma", "plain")
_WIDEST_WGMMA = 256


class Operand(NamedTuple):
    values: Fragment
    layout: Any
    staged: Any

    @staticmethod
    def of(staged: Staged) -> Operand:
        """One that is only in shared memory."""
        return Operand((), Layout(staged.shape[::-1] if staged.transposed else staged.shape, (), ()), staged)

    @property
    def element(self) -> Any:
        return typeof(self.values[0] if self.staged is None else zero_of(self.staged.memory.dtype))

    def is_shared(self, along_k: bool) -> bool:
        """Whether it has a copy, and with `along_k` one whose lines run along K."""
        return self.staged is not None and not (along_k and self.staged.transposed)

    def in_shared(self, slot: int, along_k: bool) -> Staged:
        if self.is_shared(along_k):
            return self.staged
        # Where it may, a new copy's lines follow the runs that threads hold.
        return staging.stage(
            self.values, self.layout, slot, self.layout.registers[:1] == ((1, 0),) and not along_k
        )


def best_instructions() -> str:
    """For this kernel. Checked mode runs Hopper's on the CPU, since those are the ones that can race."""
    is_wanted = target("family") == "cuda" or option("checked")
    return "wgmma" if is_wanted and option("math") != "strict" else "plain"


def publish() -> None:
    """A barrier, after which `wgmma` too sees what threads have written to shared memory."""
    if has_tensor_cores() and _architecture() == 90:
        async_proxy_fence()
    barrier()


def choose(wanted: str, element: Scalar, layout: Layout, depth: int) -> str:
    """The first instructions from `wanted` on that can do this product here."""
    if not has_tensor_cores() or wanted == "plain" or depth < 8 * per_word(element):
        return "plain"
    if wanted == "wgmma" and _architecture() == 90 and _suits_wgmma(element, layout):
        return "wgmma"
    return "mma" if _architecture() >= first_architecture(element) else "plain"


def has_tensor_cores() -> bool:
    return target("family") in ("cuda", "cpu") and warp_size() == 32 and not option("differentiated")


def _architecture() -> int:
    """The CPU runs Hopper's instructions."""
    return target("architecture") if target("family") == "cuda" else 90


@compile_time
def _suits_wgmma(element: Scalar, layout: Layout) -> bool:
    """Whether each four warps hold 64 rows."""
    return element.size < 8 and layout.threads[5:7] == ((16, 0), (32, 0))


def multiply_plainly(total: Fragment | None, layout: Layout, a: Operand, b: Operand, ring: Any) -> Fragment:
    """Each thread adds up outer products of its rows and columns, in order. `ring` is a `Semiring`."""
    left, right = _share(a, b, False, False)
    (top, first), (rows, columns, cells) = layouts.origin(layout), _outer_product(layout)

    def operands(k: int) -> Any:
        down, across = left.locator((top, k)), right.locator((first, k))
        xs = tuple(left.memory[down((row, 0))] for row in rows)
        ys = tuple(right.memory[across((column, 0))] for column in columns)
        return tuple((xs[row], ys[column]) for row, column in cells)

    start = 0
    if total is None:
        total, start = tuple(ring.product(x, y) for x, y in operands(0)), 1
    for k in range(start, a.layout.shape[1]):
        total = tuple(ring.add_product(value, *pair) for value, pair in zip(total, operands(k), strict=True))
    return total


@compile_time
def _outer_product(layout: Layout) -> tuple[Any, ...]:
    """A thread's rows and its columns, and which of each every register is in."""
    offsets = layouts.offsets(layout)
    rows, columns = (sorted({offset[axis] for offset in offsets}) for axis in (0, 1))
    return tuple(rows), tuple(columns), tuple((rows.index(r), columns.index(c)) for r, c in offsets)


def _share(a: Operand | None, b: Operand, a_along_k: bool, b_along_k: bool) -> tuple[Any, Staged]:
    """The operands in shared memory, with barriers only if one has to be written there."""
    writes = not (b.is_shared(b_along_k) and (a is None or a.is_shared(a_along_k)))
    if writes:
        barrier()
    both = None if a is None else a.in_shared(0, a_along_k), b.in_shared(1, b_along_k)
    if writes:
        publish()
    return both


@compile_time
def warp_share(layout: Layout) -> tuple[tuple[int, ...], int]:
    """From a warp's first row to each of its blocks of 16 rows, and its number of columns."""
    offsets = layouts.offsets(layout)
    return tuple(sorted({row for row, _ in offsets if row % 16 == 0})), 4 * len(
        {column for _, column in offsets}
    )


def _is_fragments(a: Operand) -> bool:
    """Whether its values are the fragments that the tensor cores take, since each warp has whole rows."""
    return a.staged is None and a.element.size == 2 and warp_share(a.layout)[1] == a.layout.shape[1]


def _fragment(a: Operand, block: int, k: int) -> Fragment:
    first = (block * a.layout.shape[1] + k) // 2
    return a.values[first : first + 8]


def multiply_by_warps(total: Fragment, layout: Layout, a: Operand, b: Operand) -> Fragment:
    left, right = _share(None if _is_fragments(a) else a, b, False, False)
    (top, first), (blocks, columns) = layouts.origin(layout), warp_share(layout)
    half = 4 * per_word(b.element)
    sums = tuple(total[at : at + 4] for at in unroll(range(0, len(total), 4)))
    # One `ldmatrix` gives a fragment of A, or two of B.
    down = None if left is None else _matrix_reader(left, top & -16, ((8, 0), (0, half)))
    across = _matrix_reader(right, first & -8, ((0, half), (8, 0))[: min(columns // 8, 2)])
    for k in unroll(range(0, a.layout.shape[1], 2 * half)):
        xs = tuple(_fragment(a, at, k) if down is None else down((row, k)) for at, row in enumerate(blocks))
        ys = joined(tuple(across((column, k)) for column in range(0, columns, 16)))
        pairs = tuple((x, ys[at : at + half // 2]) for x in xs for at in range(0, len(ys), half // 2))
        sums = tuple(mma(value, x, y) for value, (x, y) in zip(sums, pairs, strict=True))
    return joined(sums)


def _matrix_reader(staged: Staged, top: int, steps: tuple[Step, ...]) -> Any:
    """A function from a step to this lane's words of 2 or 4 core matrices, which lie `steps` apart."""
    size, lane = staged.memory.itemsize, lane_idx()
    if size == 8 or (staged.transposed and size != 2):
        count = max(4 // size, 1)
        index = staged.locator((top + lane // 4, lane % 4 * count))
        cells = tuple((row, k + at) for row, k in _corners(steps) for at in range(count))
        return lambda step: tuple(staged.memory[index((step[0] + row, step[1] + k))] for row, k in cells)
    row = top + sum((lane >> 3 + bit & 1) * step[0] for bit, step in enumerate(steps))
    k = sum((lane >> 3 + bit & 1) * step[1] for bit, step in enumerate(steps))
    index = staged.locator((row, k + lane % 8) if staged.transposed else (row + lane % 8, k))
    return lambda step: ldmatrix(staged.memory, index(step), 1 << len(steps), staged.transposed)


@compile_time
def _corners(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    return layouts.offsets(Layout((0, 0), (), steps))


def multiply_by_groups(total: Fragment, layout: Layout, a: Operand, b: Operand) -> Fragment:
    (top, first), (blocks, columns) = layouts.origin(layout), warp_share(layout)
    size, width = b.element.size, min(columns, _WIDEST_WGMMA)
    # `wgmma` transposes only 16-bit floats, and only whole panels of them.
    is_narrow = width < staging.panel_width(layout.shape[1], size)
    left, right = _share(None if _is_fragments(a) else a, b, size != 2, size != 2 or is_narrow)
    steps = unroll(range(0, a.layout.shape[1], 32 // size))
    results: Any = ()
    for block, row in enumerate(blocks):
        xs = tuple(
            _fragment(a, block, k) if left is None else _describe(left, top & -64, row, k) for k in steps
        )
        for column in unroll(range(0, columns, width)):
            ys = tuple(_describe(right, first & -8, column, k) for k in steps)
            sums = total[len(results) : len(results) + width // 2]
            if size == 1 and b.element.kind == "f":
                # Hopper adds up float8 products in fewer bits than float32 has, so each sum is kept short.
                part = wgmma((typeof(sums[0])(0),) * len(sums), xs, ys)
                results += tuple(x + y for x, y in zip(sums, part, strict=True))
            else:
                results += wgmma(sums, xs, ys)
    return results


def _describe(staged: Staged, top: int, row: int, k: int) -> MatrixDescriptor:
    """`row` and `k` are constant steps from the row `top`, whose bits they lack."""
    size = staged.memory.itemsize
    first, offset = (
        staging.unswizzled(place[::-1] if staged.transposed else place, staged.shape, size)
        for place in ((top, 0), (row, k))
    )
    width = staging.panel_width(staged.shape[1], size) * size
    leading = staged.shape[0] * width if staged.transposed else 16
    return MatrixDescriptor(staged.memory, staged.start + first, width, staged.transposed, leading, offset)
