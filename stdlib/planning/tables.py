"""The tuning policies of the library's kernels, as a table for each kind of device.

The names of the fields and classes are part of the tuning file's format: its keys are paths of fields, and
its checksum covers the table's `repr`.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from forgec.backends.cpu import OTHER_MACHINES
from forgec.compiler.target import Target
from forgec.runtime import tuning_file
from forgec.runtime.checking import is_checked
from forgec.stdlib.multiplication.tiles import Tile


class MapSizes(NamedTuple):
    threads: int
    thread_bytes: int  # of the widest array
    cluster: tuple[int, int]  # the rows and columns of threads that work side by side in a transposition


class ReduceSizes(NamedTuple):
    threads: int = 256
    least_threads: int = 128  # in a block, when the job or a thread group is small
    vector_bytes: int = 16  # adjacent bytes that a thread takes at once
    ordered_bytes: int = 64  # the same when `op` may not commute, and every step needs a warp reduction
    loads: int = 4  # vectors that a thread asks for before it uses any
    abreast: int = 2  # along: rows that share what is broadcast; across: strips that neighbours take
    threads_per_sm: int = 1024  # that run at once: a wave
    wave_steps: int = 32  # a single wave does all the work if that takes a thread no more steps than this
    most_steps: int = 16  # otherwise, rows are cut up until a thread takes about this many
    fan_in: int = 32  # the most blocks' totals that one thread collects
    polls: bool = False  # whether the collecting block polls for them


class ScanSizes(NamedTuple):
    threads: int = 128  # 1 leaves only the serial kernel
    thread_bytes: int = 128  # of a tile, in shared memory
    small_thread_bytes: int = 128  # the same when there would be too few tiles for the device
    least_items: int = 16  # up to twice the bytes are taken to reach this many
    strip_bytes: int = 16  # across adjacent rows, that a thread follows together
    strip_depth_bytes: int = 128  # that a thread loads at once, in all those rows
    stash_bytes: int = 48 * 1024  # that a block keeps in shared memory while it looks back
    strips: int = 8  # side by side in a block that shares rows with others
    serial_strips_per_sm: int = 160  # with this many, a thread scans whole rows
    serial_threads: int = 64  # in a block of such threads


class MatmulSizes(NamedTuple):
    """Tiles for 4-byte elements. A product takes the one that should finish first, shrunk to suit it."""

    large: Tile = Tile(128, 128, 16, 16, 8, min_blocks=2, lead=4)
    medium: Tile = Tile(64, 64, 16, 8, 8, slices=2, min_blocks=2, lead=3)
    small: Tile = Tile(32, 32, 16, 4, 8, slices=4, min_blocks=2)
    general: Tile = Tile(128, 128, 16, 8, 8)  # for `large`, where no FMA does the work
    shortest_part: int = 256  # of K, where a small result has K cut up among blocks


class CountSizes(NamedTuple):
    threads: int = 512
    blocks_per_sm: int = 2
    shared_bytes: int = 96 * 1024  # for a block's copies of the counts


class SortSizes(NamedTuple):
    threads: int = 256  # of a radix pass; fewer than there are digits leaves only the serial kernel
    key_bytes: int = 128  # that a thread holds in registers
    thread_bytes: int = 160  # of a tile, in shared memory
    pair_threads: int = 256  # when there are values too, and longer runs of each digit pay
    threads_per_sm: int = 512
    network_length: int = 4096  # the longest row that one block sorts by itself
    network_seats: int = 1024  # shorter rows share a block up to this many elements
    network_threads: int = 256


class Table(NamedTuple):
    map: MapSizes
    reduce_along: ReduceSizes  # for rows that run along memory
    reduce_across: ReduceSizes  # for rows that lie side by side
    scan: ScanSizes
    matmul: MatmulSizes
    counting: CountSizes = CountSizes()
    sort: SortSizes = SortSizes()


_CPU_TILE = Tile(64, 64, 8, 4, 16)
# The CPU has few cores, and switching between a block's threads is slow, so it gets long serial runs.
_SERIAL = ReduceSizes(1, 1, 64, loads=1, abreast=1, threads_per_sm=0, most_steps=1024, fan_in=2**16)
CPU = Table(
    MapSizes(threads=256, thread_bytes=64, cluster=(8, 8)),
    _SERIAL,
    _SERIAL,
    ScanSizes(threads=1, strip_bytes=64, strip_depth_bytes=64, serial_strips_per_sm=0),
    MatmulSizes(_CPU_TILE, _CPU_TILE, _CPU_TILE, _CPU_TILE, shortest_part=4096),
    CountSizes(threads=1, blocks_per_sm=1, shared_bytes=128 * 1024),
    SortSizes(threads=1, pair_threads=1, network_length=512, network_threads=1),
)
# For a GPU that nobody has measured. A tile fits the 64 KiB of shared memory that the oldest has.
GPU = Table(
    MapSizes(threads=256, thread_bytes=16, cluster=(64, 4)),
    ReduceSizes(most_steps=8, fan_in=4, polls=True),
    ReduceSizes(abreast=32, most_steps=64),
    ScanSizes(),
    MatmulSizes(),
)
# As `forgec tune` printed it on an H100.
H100 = Table(
    GPU.map,
    GPU.reduce_along._replace(threads=512, loads=8, most_steps=8, fan_in=16),
    GPU.reduce_across,
    ScanSizes(thread_bytes=256, least_items=32, strip_depth_bytes=256, stash_bytes=104 * 1024),
    MatmulSizes(
        medium=Tile(64, 64, 32, 8, 8, slices=2, min_blocks=2, lead=3),
        small=Tile(32, 64, 16, 8, 8, slices=4, min_blocks=2),
    ),
    sort=SortSizes(thread_bytes=400, pair_threads=512),
)
# Other makers' GPUs have fewer registers to give a thread.
_LIGHT = Tile(64, 64, 16, 4, 4)
PORTABLE = GPU._replace(matmul=MatmulSizes(_LIGHT, _LIGHT, Tile(32, 32, 16, 4, 4, slices=2), _LIGHT))
# As measured on an H100 through Vulkan, where a block stalls on its loads, so many small blocks do best.
WEBGPU = PORTABLE._replace(scan=ScanSizes(threads=64, thread_bytes=64, small_thread_bytes=64))
TABLES = {"cpu": CPU, "sm_90": H100, "wgsl": WEBGPU} | dict.fromkeys(OTHER_MACHINES, CPU)

CHOSEN: contextvars.ContextVar[Table | None] = contextvars.ContextVar("forgec tuning", default=None)
# The best instructions with which the library's products may use tensor cores, if the user has named them.
TENSOR_CORES: contextvars.ContextVar[str | None] = contextvars.ContextVar(
    "forgec tensor cores", default=os.environ.get("FORGEC_TENSOR_CORES") or None
)


def table_for(target: Target) -> Table:
    """Checked mode runs the GPU's kernels on the CPU too, since those are the ones that can race."""
    table = shipped(target.name)
    return CHOSEN.get() or (H100 if table is CPU and is_checked() else _retuned(target.name, table))


def shipped(target: str) -> Table:
    return TABLES.get(target, GPU if target.startswith("sm_") else PORTABLE)


def recall(target: str) -> dict[str, int]:
    """What `forgec tune` has changed in the shipped table. A key is a path, such as `scan.threads`."""
    return tuning_file.recall(_subject(target)) or {}


def remember(target: str, changes: dict[str, int]) -> bool:
    """Stores changes for the processes that start later, and says whether it could."""
    return tuning_file.store(_subject(target), changes)


def changed(sizes: Any, changes: dict[str, int]) -> Any:
    for path, value in changes.items():
        field, _, rest = path.partition(".")
        sizes = sizes._replace(**{field: changed(getattr(sizes, field), {rest: value}) if rest else value})
    return sizes


@functools.cache
def _retuned(target: str, table: Table) -> Table:
    """Read once, so that a process's results never change under it."""
    return changed(table, recall(target))


def _subject(target: str) -> dict[str, str]:
    return {"library": target, "shipped": tuning_file.checksum(repr(shipped(target)))}


@contextlib.contextmanager
def use(table: Table) -> Iterator[None]:
    """Inside this block, every device works in these sizes."""
    token = CHOSEN.set(table)
    try:
        yield
    finally:
        CHOSEN.reset(token)
