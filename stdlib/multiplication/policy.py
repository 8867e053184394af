"""Selects a product's policy: its tile, and how its operands are read."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from forgec.errors import LimitError
from forgec.runtime import layout
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.views import Shape, View
from forgec.stdlib.multiplication.kernel import Product
from forgec.stdlib.multiplication.semirings import Semiring
from forgec.stdlib.multiplication.tiles import Access, Tile, shared_bytes
from forgec.stdlib.planning import operators
from forgec.stdlib.planning.operands import Input, Output, line
from forgec.stdlib.planning.placement import IndexSpace, ceil_divide, ceil_power_of_two, floor_power_of_two
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.symbolic import gcd
from forgec.types.arrays import VECTOR_BYTES, alignment_of

_WORD = 4  # the table's tiles are for elements of this many bytes
_SHORTEST_SIDE = 8
_SHALLOWEST = 4
# The relative costs to a thread of a product, and of bringing an element from shared memory.
_PRODUCT_COST, _LOAD_COST = 2, 3
# The cost of a thread group's prologue and epilogue, in terms of the sum.
_GROUP_COST = 8


class MatmulPolicy(NamedTuple):
    tile: Tile
    a: Access
    b: Access
    shared_bytes: int


def select_policy(plan: Plan, a: View, b: View, ring: Semiring) -> MatmulPolicy:
    """The table's tile that should finish first. Both operands have K as their last axis."""
    sizes = plan.table.matmul
    tiles = [sizes.large if ring.fuses else sizes.general, sizes.medium, sizes.small]
    if not (ring.fuses or all(map(operators.is_built_in, (ring.mul, ring.operator)))):
        # A step is unrolled, and only the built-in operators are known to be short.
        tiles = [tile._replace(depth=_SHALLOWEST) for tile in tiles]
    itemsizes = a.dtype.itemsize, b.dtype.itemsize, ring.type.size
    shape, length = (*a.shape[:-1], b.shape[-2]), a.shape[-1]
    tiles = [_for_elements(tile, max(itemsizes)) for tile in tiles]
    room, warp = plan.target.limits.shared_bytes, plan.target.warp_size
    # A GPU runs so small a product in about the time of a launch, so one tile serves it whatever its sides.
    is_small = (length <= sizes.shortest_part) & (bind_blocks(tiles[-1], shape) <= plan.sm_count)
    if sizes.small != sizes.large and is_small:
        policy = _with_accesses(tiles[-1]._replace(slices=1), a, b, itemsizes)
        if policy.shared_bytes <= room:
            return policy
    tiles = [_for_length(_for_shape(tile, shape[-2], shape[-1], warp), length) for tile in tiles]
    while tiles:
        durations = [_duration(tile, shape, length, plan.sm_count) for tile in tiles]
        policy = _with_accesses(tiles.pop(durations.index(minimum(*durations))), a, b, itemsizes)
        if policy.shared_bytes <= room:
            return policy
    raise LimitError(f"no tile in the tuning table fits the shared memory of {plan.target}")


def bind_product(
    a: View,
    b: View,
    ring: Semiring,
    init: Input | None,
    out: Output,
    shape: Shape,
    a_access: Access,
    b_access: Access,
    run: int,
) -> Product:
    """A kernel's argument, with which a thread stores up to `run` results at once."""
    width, space = gcd(run, shape[-1]), IndexSpace(shape, init, out)
    left, right = (x if how.along_k else layout.swap_last(x) for x, how in ((a, a_access), (b, b_access)))
    first, output = space.place(space.axes, line(len(shape), width))
    return Product(left, right, ring, first, output, shape, a_access, b_access, width)


def bind_blocks(tile: Any, shape: Shape) -> int:
    """The blocks that cover a batch of results, with tiles of so many `rows` and `columns`."""
    *batch, rows, columns = shape
    return math.prod(batch) * ceil_divide(rows, tile.rows) * ceil_divide(columns, tile.columns)


def _duration(tile: Tile, shape: Shape, length: int, sm_count: int) -> int:
    """An estimate of the run time, with wave quantisation: a partial wave takes as long as a full one."""
    waves = ceil_divide(bind_blocks(tile, shape), sm_count * tile.min_blocks)
    products, loads = tile.thread_rows * tile.thread_columns, tile.thread_rows + tile.thread_columns
    per_term = tile.min_blocks * tile.group_size * (_PRODUCT_COST * products + _LOAD_COST * loads)
    return waves * (length + _GROUP_COST * tile.slices) * per_term


def _with_accesses(tile: Tile, a: View, b: View, itemsizes: tuple[int, int, int]) -> MatmulPolicy:
    accesses = _access(a, tile.rows, tile), _access(b, tile.columns, tile)
    return MatmulPolicy(tile, *accesses, shared_bytes(tile, *accesses, itemsizes))


def _for_length(tile: Tile, length: int) -> Tile:
    """Sliced-K: the thread groups take equal parts of K, of at least two steps each."""
    return tile._replace(slices=gcd(tile.slices, length, floor_power_of_two(length // tile.depth // 2)))


def _for_elements(tile: Tile, size: int) -> Tile:
    """Fewer of wider elements, so that they take the same registers and shared memory."""
    words = ceil_power_of_two(ceil_divide(size, _WORD))
    down, across = tile.threads_down, tile.threads_across
    for _ in range(words.bit_length() - 1):
        tile = _halve_share(tile)
    return tile._replace(
        rows=down * tile.thread_rows,
        columns=across * tile.thread_columns,
        depth=max(tile.depth // words, _SHALLOWEST),
        run=max(VECTOR_BYTES // (words * _WORD), 1),
    )


def _for_shape(tile: Tile, rows: int, columns: int, warp_size: int) -> Tile:
    """Shrinks a tile to the result. It keeps its threads while each still has a square of vectors."""
    group_size = tile.group_size
    tile = tile._replace(
        rows=int(minimum(tile.rows, maximum(ceil_power_of_two(rows), _SHORTEST_SIDE))),
        columns=int(minimum(tile.columns, maximum(ceil_power_of_two(columns), _SHORTEST_SIDE))),
    )
    for threads, side in ((group_size, tile.run), (min(group_size, warp_size), 1)):
        while tile.group_size < threads and max(tile.thread_rows, tile.thread_columns) > side:
            tile = _halve_share(tile)
    return tile


def _halve_share(tile: Tile) -> Tile:
    """With half as many results for each thread, if it has more than one."""
    if tile.thread_rows > tile.thread_columns:
        return tile._replace(thread_rows=tile.thread_rows // 2)
    return tile._replace(thread_columns=max(tile.thread_columns // 2, 1))


def is_along_k(operand: View) -> bool:
    """Whether K, its last axis, is the one that runs along memory."""
    return bool(abs(operand.strides[-1]) < abs(operand.strides[-2]))


def _access(operand: View, extent: int, tile: Tile) -> Access:
    along_k = is_along_k(operand)
    kind, size = (operand if along_k else layout.swap_last(operand)).array_type, operand.dtype.itemsize
    length = operand.shape[-1] // tile.slices if along_k else operand.shape[-2]

    def has_runs(width: int) -> bool:
        return bool(kind.unit_stride and kind.alignment >= alignment_of(width * size) and length % width == 0)

    width = tile.run if has_runs(tile.run) and tile.run <= extent else 1
    # An asynchronous copy cannot transpose a vector, and moves only whole words.
    asynchronous = has_runs(width) and width * size % _WORD == 0 and not (along_k and width > 1)
    return Access(along_k, width, asynchronous, bool(operand.shape[-2] < extent))
