"""A block is a flat run of threads, and the kernel decides which result each takes."""

import numpy as np

import forgec as fc

SIDE = 32


@fc.kernel(max_threads=SIDE * SIDE)
def flattened(A, B, C):
    y, x = divmod(fc.thread_idx(), SIDE)
    row, column = fc.block_idx(1) * SIDE + y, fc.block_idx(0) * SIDE + x
    total = np.float32(0)
    for k in range(A.shape[1]):
        total += A[row, k] * B[k, column]
    C[row, column] = total


def sgemm(A, B, C):
    flattened[(C.shape[1] // SIDE, C.shape[0] // SIDE), SIDE * SIDE](A, B, C)
