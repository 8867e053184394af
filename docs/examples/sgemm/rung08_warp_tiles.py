"""A warp takes a compact tile, and a thread takes squares of 4 by 4 spread over it.

The lanes of a warp then read adjacent runs of shared memory, with no bank conflicts.
"""

from typing import NamedTuple

import numpy as np
from rung06_register_tiles import add_outer_product, zeros
from rung07_vectors import store_run

import forgec as fc

# The results that a warp covers with one square for each lane.
SPAN_DOWN, SPAN_ACROSS = 16, 32


class Tile(NamedTuple):
    rows: int = 128
    columns: int = 128
    depth: int = 8
    thread_rows: int = 8
    thread_columns: int = 8

    @property
    def threads(self):
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    def grid(self, C):
        return C.shape[1] // self.columns, C.shape[0] // self.rows

    def first_square(self):
        """Where this thread's results start in the block's tile."""
        y, x = divmod(fc.warp_idx(), self.columns // (8 * self.thread_columns))
        lane = fc.thread_idx() % 32
        down, across = lane // 16 * 2 + lane % 2, lane // 2 % 8
        return 4 * (y * self.thread_rows + down), 4 * (2 * x * self.thread_columns + across)

    def runs(self, height, width):
        """The row and column of each run of 4 that this thread copies from a panel."""
        row, column = divmod(4 * fc.thread_idx(), width)
        return tuple((row + down, column) for down in range(0, height, 4 * self.threads // width))

    def read_a(self, A, start):
        top = fc.block_idx(1) * self.rows
        runs = self.runs(self.rows, self.depth)
        return tuple(fc.vload(A, (top + row, start + k), 4, aligned=True) for row, k in runs)

    def transpose_into(self, As, held):
        for (row, k), run in zip(self.runs(self.rows, self.depth), held, strict=True):
            for step, element in enumerate(run):
                As[k + step, row] = element

    def accumulate(self, sums, As, Bs):
        y, x = self.first_square()
        for k in fc.unroll(range(self.depth)):
            xs, ys = (), ()
            for square in fc.unroll(range(self.thread_rows // 4)):
                xs += fc.vload(As[k], y + square * SPAN_DOWN, 4, aligned=True)
            for square in fc.unroll(range(self.thread_columns // 4)):
                ys += fc.vload(Bs[k], x + square * SPAN_ACROSS, 4, aligned=True)
            sums = add_outer_product(sums, xs, ys)
        return sums

    def write(self, C, sums):
        y, x = self.first_square()
        top, left = fc.block_idx(1) * self.rows + y, fc.block_idx(0) * self.columns + x
        for i, totals in enumerate(sums):
            for j in fc.unroll(range(0, self.thread_columns, 4)):
                index = top + i // 4 * SPAN_DOWN + i % 4, left + j // 4 * SPAN_ACROSS
                store_run(C, index, totals[j : j + 4])


def multiply(A, B, C, As, tile):
    Bs, left = fc.shared_array((tile.depth, tile.columns), np.float32), fc.block_idx(0) * tile.columns
    sums = zeros(tile.thread_rows, tile.thread_columns)
    for start in range(0, A.shape[1], tile.depth):
        tile.transpose_into(As, tile.read_a(A, start))
        for k, column in tile.runs(tile.depth, tile.columns):
            fc.vstore(Bs[k], column, fc.vload(B, (start + k, left + column), 4, aligned=True), aligned=True)
        fc.barrier()
        sums = tile.accumulate(sums, As, Bs)
        fc.barrier()
    tile.write(C, sums)


@fc.kernel(max_threads=Tile().threads, min_blocks=2)
def warp_tiles(A, B, C, tile: fc.Const[Tile]):
    multiply(A, B, C, fc.shared_array((tile.depth, tile.rows), np.float32), tile)


def sgemm(A, B, C):
    warp_tiles[Tile().grid(C), Tile().threads](A, B, C, Tile())
