"""The scans in which a thread follows a strip of adjacent rows, holding a patch of it in registers."""

from __future__ import annotations

from typing import Any

from forgec.intrinsics import (
    barrier,
    block_dim,
    block_idx,
    global_idx,
    lane_idx,
    shared_array,
    thread_idx,
    typeof,
    warp_idx,
    warp_size,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib import warp
from forgec.stdlib.folds import Strip, Task
from forgec.stdlib.operators import Partial, join
from forgec.stdlib.scanning.lookback import Chains
from forgec.types.composites import Const

# Rounding errors grow with the length of a serial sum, so this many patches are summed apart from the rest.
_RUN = 256


@kernel
def scan_serially(task: Task, strips: int, length: int, depth: Const[int], exclusive: Const[bool]) -> None:
    """Each thread scans a strip from end to end."""
    if global_idx() >= strips:
        return
    strip = task.strip(global_idx())
    carry, end = strip.seed(), length - length % depth
    for start in range(0, end, _RUN * depth):
        run = strip.nothing()
        for position in range(start, min(start + _RUN * depth, end), depth):
            prefixes = _prefixes(strip, position, depth)
            _write(strip, position, join(strip.op, carry, run), prefixes, exclusive)
            run = join(strip.op, run, Partial(prefixes[-1], True))
        carry = join(strip.op, carry, run)
    _scan_one_by_one(strip, end, length, carry, exclusive)


@kernel
def scan_abreast(
    task: Task,
    strips: int,
    length: int,
    chains: Chains,
    most_abreast: Const[int],
    depth: Const[int],
    exclusive: Const[bool],
) -> None:
    """Each block scans a tile of a few strips, with a warp's worth of patches in each.

    Neighbouring threads load neighbouring strips. The patches' totals then change hands, so that each warp
    has those of one strip, which it scans and looks back for.
    """
    launches = chains.launches()
    tile, group = divmod(block_idx(), (strips + block_dim(0) - 1) // block_dim(0))
    first, start = group * block_dim(0), tile * warp_size() * depth
    column, part = thread_idx(0), thread_idx(1)
    strip, position = task.strip(min(first + column, strips - 1)), start + part * depth
    count = min(length - position, depth) if first + column < strips else 0
    total = strip.nothing()
    prefixes = (total.value,) * depth
    if count == depth:
        prefixes = _prefixes(strip, position, depth)
        total = Partial(prefixes[-1], True)
    else:
        for at in range(position, position + count):
            total = join(strip.op, total, Partial(strip.total(strip.read(at, 1)), True))
    board = shared_array((most_abreast, warp_size() + 1), typeof(total))
    board[column, part] = total
    barrier()
    if first + warp_idx() < strips:
        parts = (length - start + depth - 1) // depth
        found = warp.prefixes(board[warp_idx(), lane_idx()].value, strip.op, parts)
        before = chains.look_back(launches, first + warp_idx(), tile, found.total, strip.op)
        board[warp_idx(), lane_idx()] = join(
            strip.op, before, Partial(found.exclusive, 0 < lane_idx() < parts)
        )
    barrier()
    if count > 0:
        carry = join(strip.op, strip.seed(), board[column, part])
        if count == depth:
            _write(strip, position, carry, prefixes, exclusive)
        else:
            _scan_one_by_one(strip, position, position + count, carry, exclusive)


def _prefixes(strip: Strip, position: int, depth: int) -> Any:
    """The inclusive scan of one patch by itself."""
    first, *rest = strip.read(position, depth)
    prefixes: Any = (strip.lift(first),)
    for elements in rest:
        prefixes += (strip.absorb(prefixes[-1], elements),)
    return prefixes


def _write(strip: Strip, position: int, carry: Partial, prefixes: Any, exclusive: bool) -> None:
    if exclusive:
        prefixes = (carry.value, *(strip.op(carry.value, prefix) for prefix in prefixes[:-1]))
    elif carry.present:
        prefixes = tuple(strip.op(carry.value, prefix) for prefix in prefixes)
    strip.write(position, prefixes)


def _scan_one_by_one(strip: Strip, start: int, end: int, carry: Partial, exclusive: bool) -> None:
    for position in range(start, end):
        after = join(strip.op, carry, Partial(strip.total(strip.read(position, 1)), True))
        strip.write(position, (carry.value if exclusive else after.value,))
        carry = after
