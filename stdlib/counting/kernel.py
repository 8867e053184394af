"""The histogram kernel, which radix sort also uses, and the functions from an element to its bin."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from forgec.intrinsics import (
    atomic_add,
    atomic_cas,
    atomic_load,
    block_dim,
    block_idx,
    dynamic_shared,
    global_idx,
    is_constant,
    shared_array,
    thread_idx,
    typeof,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib import block
from forgec.stdlib.planning.hints import DeviceArray, Fragment
from forgec.stdlib.planning.operands import Index, Input, line, unravel
from forgec.stdlib.searching.kernel import Bisection
from forgec.types.composites import Const

LOADS = 2
_CACHED = 1024


class Rows(NamedTuple):
    """The elements to count. `x` gives a tuple of bins for each, and a bin out of range is ignored."""

    x: Input
    kept: Index
    folded: Index
    length: Any
    blocks: Any  # for each row


@kernel
def count_bins(rows: Rows, counts: DeviceArray, width: Const[int], copies: Const[int]) -> None:
    """A privatised histogram: each block counts in shared memory, and then adds its counts to `counts`.

    Lanes use different `copies` of the bins, to avoid contention and bank conflicts. With no copies, the bins
    do not fit in shared memory, and the block uses global atomics.
    """
    (row, part), bins, thread = divmod(block_idx(), rows.blocks), counts.shape[1], thread_idx()
    if not copies:
        return _count_globally(rows, row, part, width, counts[row])
    # A spare bin takes what is out of range, which saves a branch.
    own, is_alone = dynamic_shared(np.uint32, (bins + 1, copies)), is_constant(block_dim())

    def count(at: int) -> None:
        if is_alone:
            own[min(at, bins), 0] += 1
        else:
            atomic_add(own, (np.uint32(min(at, bins)), thread % copies), 1, scope="block")

    for at in range(thread, own.size, block_dim()):
        own[at // copies, at % copies] = 0
    block.sync()
    _visit(rows, row, part, width, count)
    block.sync()
    for at in range(thread, bins, block_dim()):
        if total := sum(own[at, (copy + thread) % copies] for copy in range(copies)):
            atomic_add(counts, (row, at), total)


def _count_globally(rows: Rows, row: int, part: int, width: int, counts: DeviceArray) -> None:
    """Atomics on one address take turns, so a block keeps the first bins that it meets in a small cache.

    Those are likely to include the common ones. An entry's tag is 0 until a bin claims it.
    """
    tags, cached = shared_array(_CACHED, np.uint32), shared_array(_CACHED, np.uint32)

    def count(at: int) -> None:
        if at >= len(counts):
            return
        entry, tag = at % _CACHED, np.uint32(at // _CACHED + 1)
        held = atomic_load(tags, entry, order="relaxed", scope="block")
        if (held or atomic_cas(tags, entry, 0, tag, scope="block") or tag) == tag:
            atomic_add(cached, entry, 1, scope="block")
        else:
            atomic_add(counts, at, 1)

    for entry in range(thread_idx(), _CACHED, block_dim()):
        tags[entry] = cached[entry] = 0
    block.sync()
    _visit(rows, row, part, width, count)
    block.sync()
    for entry in range(thread_idx(), _CACHED, block_dim()):
        if cached[entry]:
            atomic_add(counts, int(tags[entry] - 1) * _CACHED + entry, cached[entry])


def _visit(rows: Rows, row: int, part: int, width: int, count: Any) -> None:
    origin, vectors, threads = unravel(row, rows.kept), rows.length // width, block_dim()

    def read(position: int, depth: int) -> Any:
        index = origin + unravel(position, rows.folded)
        return rows.x.elements(index, line(len(index), depth))

    def count_all(elements: Fragment) -> None:
        for element in elements:
            for at in rows.x.make(*element):
                count(np.uint64(at))

    share = (vectors + rows.blocks - 1) // rows.blocks
    vector, end = part * share + thread_idx(), min((part + 1) * share, vectors)
    while vector + (LOADS - 1) * threads < end:
        count_all(tuple(each for k in range(LOADS) for each in read((vector + k * threads) * width, width)))
        vector += LOADS * threads
    while vector < end:
        for step in range(width):
            count_all(read(vector * width + step, 1))
        vector += threads
    if part == 0:
        for position in range(vectors * width + thread_idx(), rows.length, threads):
            count_all(read(position, 1))


def own_bin(key: Any) -> Any:
    return (int(key),)


class Linspace(NamedTuple):
    """`np.linspace`, which does not fuse its multiply and add."""

    low: Any
    high: Any
    bins: Any

    def __call__(self, at: int) -> Any:
        offset = int(at) * ((self.high - self.low) / self.bins)
        return self.high if at == self.bins else offset + self.low


class EvenBin(NamedTuple):
    edges: Any
    low: Any
    scale: Any

    def __call__(self, element: Any) -> Any:
        edges, value = self.edges, typeof(self.edges[0])(element)
        if not edges[0] <= value <= edges[-1]:
            return (-1,)
        # Rounding may put the estimate in the wrong bin, so it is corrected against the edges.
        at = min(max(int((value - self.low) * self.scale), 0), len(edges) - 2)
        while at > 0 and value < edges[at]:
            at -= 1
        while at < len(edges) - 2 and value >= edges[at + 1]:
            at += 1
        return (at,)


class RangeBin(NamedTuple):
    search: Bisection

    def __call__(self, element: Any) -> Any:
        edges = self.search.array
        return (len(edges) - 2 if element == edges[-1] else self.search(element) - 1,)


@kernel
def check_edges(edges: DeviceArray) -> None:
    at = global_idx()
    if at + 1 < len(edges) and not edges[at] <= edges[at + 1]:
        raise ValueError(f"`bins` must increase, but {edges[at + 1]} follows {edges[at]}")
