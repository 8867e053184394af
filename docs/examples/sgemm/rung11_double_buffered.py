"""The next tiles travel while this pair is multiplied: A's through registers, and B's by `async_copy`."""

import numpy as np
from rung06_register_tiles import zeros
from rung08_warp_tiles import Tile

import forgec as fc

TILE = Tile(64, 128, 16)  # the last winner on an H100


def start_reading(A, B, Bs, start, tile):
    left = fc.block_idx(0) * tile.columns
    for k, column in tile.runs(tile.depth, tile.columns):
        fc.async_copy(Bs[k], column, B, (start + k, left + column), 4, aligned=True)
    fc.async_commit()
    return tile.read_a(A, start)


@fc.kernel(max_threads=TILE.threads, min_blocks=2)
def double_buffered(A, B, C, tile: fc.Const[Tile]):
    As = fc.shared_array((2, tile.depth, tile.rows + 4), np.float32)
    Bs = fc.shared_array((2, tile.depth, tile.columns), np.float32)
    sums, steps = zeros(tile.thread_rows, tile.thread_columns), A.shape[1] // tile.depth
    held = start_reading(A, B, Bs[0], 0, tile)
    for step in range(steps):
        now = step % 2
        tile.transpose_into(As[now], held)
        fc.async_wait()
        fc.barrier()
        if step + 1 < steps:
            held = start_reading(A, B, Bs[1 - now], (step + 1) * tile.depth, tile)
        sums = tile.accumulate(sums, As[now], Bs[now])
    tile.write(C, sums)


def sgemm(A, B, C):
    double_buffered[TILE.grid(C), TILE.threads](A, B, C, TILE)
