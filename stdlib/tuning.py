"""The sizes that the library's kernels work in, as a table for each kind of device."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

from forgec.backends.target import Target
from forgec.runtime.checking import is_checked


class MapSizes(NamedTuple):
    threads: int
    thread_bytes: int  # of the widest array
    cluster: tuple[int, int]  # the rows and columns of threads that work side by side in a transposition


class ReduceSizes(NamedTuple):
    threads: int
    vector_bytes: int  # adjacent bytes that a thread takes at once
    ordered_bytes: int  # the same when `op` may not commute, and lanes must meet after every step
    loads: int  # vectors that a thread asks for before it uses any
    rows: int  # that a thread follows together, so that they share what is broadcast
    abreast: int  # strips that neighbouring threads take, where rows lie side by side
    threads_per_sm: int  # that run at once: a wave
    wave_steps: int  # a single wave does all the work if that takes a thread no more steps than this
    most_steps: int  # otherwise, rows are cut up until a thread takes about this many
    fan_in: int  # the most blocks' totals that one thread collects
    polls: bool  # whether it waits for them


class ScanSizes(NamedTuple):
    threads: int  # 1 leaves only the serial kernel
    thread_bytes: int  # of a tile, in shared memory
    strip_bytes: int  # across adjacent rows, that a thread follows together
    strip_depth_bytes: int  # that a thread holds at once, in all those rows
    strips: int  # side by side in a block that shares rows with others
    serial_strips_per_sm: int  # with this many, a thread scans whole rows
    serial_threads: int = 64  # in a block of such threads


class Table(NamedTuple):
    map: MapSizes
    reduce: ReduceSizes
    scan: ScanSizes


# The CPU has few cores, and switching between a block's threads is slow, so it gets long serial runs.
CPU = Table(
    MapSizes(threads=256, thread_bytes=64, cluster=(8, 8)),
    ReduceSizes(
        1,
        64,
        64,
        loads=1,
        rows=1,
        abreast=1,
        threads_per_sm=0,
        wave_steps=0,
        most_steps=1024,
        fan_in=2**16,
        polls=False,
    ),
    ScanSizes(
        threads=1, thread_bytes=0, strip_bytes=64, strip_depth_bytes=64, strips=1, serial_strips_per_sm=0
    ),
)
# For a GPU that nobody has measured. A tile fits the 64 KiB of shared memory that the oldest has.
GPU = Table(
    MapSizes(threads=256, thread_bytes=16, cluster=(64, 4)),
    ReduceSizes(
        256,
        16,
        64,
        loads=4,
        rows=4,
        abreast=32,
        threads_per_sm=1024,
        wave_steps=32,
        most_steps=16,
        fan_in=32,
        polls=True,
    ),
    ScanSizes(128, 128, strip_bytes=16, strip_depth_bytes=128, strips=8, serial_strips_per_sm=160),
)
TABLES = {
    "cpu": CPU,
    "sm_90": GPU._replace(scan=GPU.scan._replace(thread_bytes=256, strip_depth_bytes=256)),
}

CHOSEN: contextvars.ContextVar[Table | None] = contextvars.ContextVar("forgec tuning", default=None)


def table_for(target: Target) -> Table:
    """Checked mode runs the GPU's kernels on the CPU too, since those are the ones that can race."""
    table = TABLES.get(target.name, GPU)
    return CHOSEN.get() or (TABLES["sm_90"] if table is CPU and is_checked() else table)


@contextlib.contextmanager
def use(table: Table) -> Iterator[None]:
    """Inside this block, every device works in these sizes."""
    token = CHOSEN.set(table)
    try:
        yield
    finally:
        CHOSEN.reset(token)
