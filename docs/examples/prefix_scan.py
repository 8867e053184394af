"""A running sum four ways, from the naive kernel to a single pass."""

import numpy as np

import forgec as fc
from forgec import stdlib

THREADS = 128


# --8<-- [start:naive]
@fc.kernel
def add_earlier(x, out, distance):
    i = fc.global_idx()
    if i < len(x):
        out[i] = x[i] + x[i - distance] if i >= distance else x[i]


def naive_scan(x):
    x, out, distance = x.copy(), x.copy(), 1
    while distance < len(x):
        add_earlier.forall(len(x))(x, out, distance)
        x, out, distance = out, x, 2 * distance
    return x


# --8<-- [end:naive]


# --8<-- [start:warp]
def warp_scan(value):
    for distance in (1, 2, 4, 8, 16):
        earlier = fc.shuffle_up(value, distance)
        if fc.lane_idx() >= distance:
            value += earlier
    return value


def block_scan(value):
    """This thread's running sum, and the block's total."""
    totals = fc.shared_array(THREADS // 32, value.dtype)
    value = warp_scan(value)
    if fc.lane_idx() == 31:
        totals[fc.warp_idx()] = value
    fc.barrier()
    return value + sum(totals[: fc.warp_idx()]), sum(totals)


# --8<-- [end:warp]

# --8<-- [start:lookback]
NOTHING, TOTAL, PREFIX = range(3)


def look_back(tile, total, states, totals, prefixes):
    """The sum of all the earlier tiles."""
    totals[tile] = total
    fc.atomic_store(states, tile, TOTAL, order="release")
    before = fc.zero_of(totals.dtype)
    for earlier in range(tile - 1, -1, -1):
        while (state := fc.atomic_load(states, earlier, order="acquire")) == NOTHING:
            fc.spin()
        if state == PREFIX:
            before += prefixes[earlier]
            break
        before += totals[earlier]
    prefixes[tile] = before + total
    fc.atomic_store(states, tile, PREFIX, order="release")
    return before


@fc.kernel
def scan_once(x, out, states, totals, prefixes):
    i, before = fc.global_idx(), fc.shared_array(1, x.dtype)
    running, total = block_scan(x[i] if i < len(x) else 0)
    if fc.thread_idx() == 0:
        before[0] = look_back(fc.block_idx(), total, states, totals, prefixes)
    fc.barrier()
    if i < len(x):
        out[i] = before[0] + running


def single_pass_scan(x):
    tiles, out = -(-len(x) // THREADS), fc.empty(len(x), x.dtype)
    sums = fc.empty((2, tiles), x.dtype)
    scan_once[tiles, THREADS](x, out, fc.zeros(tiles, np.int32), sums[0], sums[1])
    return out


# --8<-- [end:lookback]

data = np.random.default_rng(0).integers(0, 100, 10_000, np.int32)
with fc.checked():
    for scan in (naive_scan, single_pass_scan, stdlib.scan):
        assert (scan(fc.to_device(data)).numpy() == data.cumsum()).all()
