"""Selects how many threads share a row, and where the row stays between passes.

The table's sizes for reductions along memory, whose threads load in the same way, set the upper limits.
"""

from __future__ import annotations

from typing import NamedTuple

from forgec.options import LARGEST_CLUSTER
from forgec.runtime.integers import maximum, minimum
from forgec.stdlib.planning.placement import ceil_divide, ceil_power_of_two, floor_power_of_two
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.tables import Table

_CELLS = 16  # elements that a thread takes at once, each of which is unrolled
_NARROW_CELLS = 32  # the same for narrow types, which leave fewer instructions for each
_HELD_BYTES = 256  # of registers for each thread, from one pass to the next
_FEWEST_LANES = 4  # that share a row, so that their accesses fill the memory's 64-byte bursts
_LINE_LANES = 8  # These fill a cache line, which pays if each still takes two vectors.
_SMALL_JOB = 2**16  # With no more elements than this, another launch costs more than idle threads do.
_SHORT_COLUMN = 32  # One thread may take this many elements that lie far apart, however few the rows are.
_SERIAL_ROWS = 8  # With fewer long rows than this, the CPU's cores have to share each.
_RESIDENT = 3  # blocks that should fit a multiprocessor, so that one loads while another computes
_STASH_THREADS = 256  # in each of those. Each thread pays for the totals, so more would add work.
_STATIC_SHARE = 8  # One part in this many of shared memory is left for the warps' totals.
_SUMMED_ROWS = 32  # at most, that a group adds up
_SUMMED_CELLS = 8  # A thread has registers for this many columns' sums.


class RowPolicy(NamedTuple):
    threads: int  # at most, in a block
    lanes: int  # that share a row, or 0 for whole blocks
    depth: int  # the elements in a vector
    loads: int  # a thread's vectors in a chunk
    is_held: bool  # whether a row is one chunk
    ordered: bool  # whether there is a scan, or an operator that may not commute
    min_blocks: int | None = None  # that the registers should leave room for
    overwrites: bool = False  # whether an output may be an input too
    is_whole: bool = False  # whether every chunk is known to lie within the row

    @property
    def is_serial(self) -> bool:
        return self.threads == 1


def select_policy(
    plan: Plan, rows: int, length: int, vector: int, depth: int, along: bool, ordered: bool, kept_bytes: int
) -> RowPolicy | None:
    """None if a group for each row would waste most of each access.

    A thread would take `vector` adjacent elements, and these rows let it take `depth`. `along` is whether
    they run along memory, and `kept_bytes` what later passes need of each element.
    """
    sizes, warp = plan.table.reduce_along, plan.target.warp_size
    vectors, is_small = length // depth, rows * length <= _SMALL_JOB
    cells = _NARROW_CELLS if vector > 4 and sizes.threads > 1 else _CELLS
    most = floor_power_of_two(min(sizes.loads * vector, cells, _HELD_BYTES // max(kept_bytes, 1)) // depth)
    small = min(sizes.least_threads, sizes.threads)
    if not (along or is_small):
        # Neighbouring threads take neighbouring rows, so their accesses coalesce.
        fills = sizes.threads > 1 and rows >= plan.sm_count * small
        if not (fills or length <= _SHORT_COLUMN):
            return None
        return RowPolicy(small, 1, depth, most, bool(vectors <= most), ordered)
    widest = warp if sizes.threads >= warp else 1
    if vectors <= widest * most:
        enough = ceil_power_of_two(vectors)
        fewest = minimum(maximum(_FEWEST_LANES, minimum(_LINE_LANES, enough // 2)), widest, enough)
        lanes = int(maximum(ceil_power_of_two(ceil_divide(vectors, most)), fewest))
        loads = int(ceil_power_of_two(ceil_divide(vectors, lanes)))
        return RowPolicy(max(small, widest), lanes, depth, loads, True, ordered)
    if widest > 1 and vectors <= sizes.threads * most:
        return RowPolicy(int(ceil_power_of_two(ceil_divide(vectors, most))), 0, depth, most, True, ordered)
    return RowPolicy(sizes.threads, 0 if widest > 1 else 1, depth, most, False, ordered)


def is_too_idle(plan: Plan, policy: RowPolicy, rows: int, length: int, has_stash: bool) -> bool:
    """Whether a launch for each pass is quicker, since it cuts up rows that are too few to fill the device.

    A GPU's block gets through a stash in about the time that those launches take.
    """
    if policy.is_held or rows * length <= _SMALL_JOB:
        return False
    return rows < _SERIAL_ROWS if policy.lanes else rows < plan.sm_count // 2 and not has_stash


def select_cluster(
    plan: Plan, policy: RowPolicy, vectors: int, kept_bytes: int, total_bytes: int
) -> int | None:
    """How many blocks keep a row in their shared memory, or None if they cannot.

    `kept_bytes` is what later passes need of each element, and `total_bytes` what all passes sum it into.
    """
    shared = plan.target.limits.shared_bytes
    if policy.lanes and not policy.is_serial:
        return None  # A block has several rows.
    most = LARGEST_CLUSTER if plan.target.has_tma and not policy.lanes else 1
    wanted = ceil_divide(vectors * policy.depth * kept_bytes, shared // _RESIDENT)
    cluster = int(minimum(ceil_power_of_two(wanted), most))
    # Every block has two buffers with the totals of all the cluster's warps.
    if 2 * (cluster * policy.threads // plan.target.warp_size) * total_bytes > shared // _STATIC_SHARE:
        return None
    stash_bytes = bind_geometry(plan, policy, 1, vectors, cluster).cells * kept_bytes
    return cluster if stash_bytes <= shared - shared // _STATIC_SHARE else None


def for_stash(plan: Plan, policy: RowPolicy, stash_bytes: int) -> RowPolicy:
    """With smaller blocks, if several of them can keep their stashes in one multiprocessor."""
    are_several = stash_bytes > 0 and stash_bytes * _RESIDENT <= plan.target.limits.shared_bytes
    if not are_several or policy.threads < _STASH_THREADS:
        return policy
    return policy._replace(threads=_STASH_THREADS, min_blocks=_RESIDENT)


def pays_to_sum(table: Table, rows: int, length: int) -> bool:
    """Whether the rows kernel should add up columns too, which saves a second read of its inputs."""
    threads = table.reduce_along.threads
    return (
        threads > 1
        and length <= threads * _SUMMED_CELLS
        and rows * length > _SMALL_JOB
        and rows >= _SUMMED_ROWS
    )


def bind_groups(plan: Plan, policy: RowPolicy, rows: int, vectors: int) -> int:
    """How many groups add up the rows: enough to fill the device, and each takes at least two."""
    threads = policy.lanes or ceil_divide(vectors, policy.loads)
    filling = minimum(plan.sm_count * plan.table.reduce_along.threads_per_sm // threads, rows // 2)
    return maximum(ceil_divide(rows, _SUMMED_ROWS), filling, 2)


class Geometry(NamedTuple):
    grid: int
    block: int
    cells: int  # the elements of a row that a block takes, with the repeats past its end


def bind_geometry(plan: Plan, policy: RowPolicy, rows: int, vectors: int, cluster: int) -> Geometry:
    if policy.lanes:
        cells = ceil_divide(vectors, policy.loads) * policy.loads * policy.depth
        return Geometry(ceil_divide(rows * policy.lanes, policy.threads), policy.threads, cells)
    # As few warps as cover the row in that many chunks, so that the last is nearly full.
    warp, chunks = plan.target.warp_size, ceil_divide(vectors, cluster * policy.threads * policy.loads)
    block = ceil_divide(vectors, chunks * cluster * policy.loads * warp) * warp
    return Geometry(rows * cluster, block, chunks * block * policy.loads * policy.depth)
