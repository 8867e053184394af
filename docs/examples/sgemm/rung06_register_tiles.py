"""A thread keeps 8 by 8 results in registers: 16 reads of shared memory feed 64 multiply-adds."""

import numpy as np

import forgec as fc

SIDE, DEPTH, SHARE = 128, 8, 8
THREADS = (SIDE // SHARE) ** 2


def zeros(rows, columns):
    return ((np.float32(0),) * columns,) * rows


def add_outer_product(sums, xs, ys):
    return tuple(tuple(sums[i][j] + x * y for j, y in enumerate(ys)) for i, x in enumerate(xs))


@fc.kernel(max_threads=THREADS, min_blocks=2)
def register_tiles(A, B, C):
    As, Bs = fc.shared_array((SIDE, DEPTH), np.float32), fc.shared_array((DEPTH, SIDE), np.float32)
    top, left = fc.block_idx(1) * SIDE, fc.block_idx(0) * SIDE
    y, x = divmod(fc.thread_idx(), SIDE // SHARE)
    sums = zeros(SHARE, SHARE)
    for start in range(0, A.shape[1], DEPTH):
        for first in fc.unroll(range(0, SIDE * DEPTH, THREADS)):
            row, k = divmod(first + fc.thread_idx(), DEPTH)
            As[row, k] = A[top + row, start + k]
            k, column = divmod(first + fc.thread_idx(), SIDE)
            Bs[k, column] = B[start + k, left + column]
        fc.barrier()
        for k in range(DEPTH):
            xs = tuple(As[y * SHARE + i, k] for i in range(SHARE))
            ys = tuple(Bs[k, x * SHARE + j] for j in range(SHARE))
            sums = add_outer_product(sums, xs, ys)
        fc.barrier()
    for i, totals in enumerate(sums):
        for j, total in enumerate(totals):
            C[top + y * SHARE + i, left + x * SHARE + j] = total


def sgemm(A, B, C):
    register_tiles[(C.shape[1] // SIDE, C.shape[0] // SIDE), THREADS](A, B, C)
