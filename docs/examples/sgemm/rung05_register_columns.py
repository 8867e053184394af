"""A thread keeps a column of 8 results in registers, so each element of B that it reads serves 8 of them."""

import numpy as np

import forgec as fc

SIDE, DEPTH, SHARE = 64, 8, 8
THREADS = SIDE * SIDE // SHARE


@fc.kernel(max_threads=THREADS)
def register_columns(A, B, C):
    As, Bs = fc.shared_array((SIDE, DEPTH), np.float32), fc.shared_array((DEPTH, SIDE), np.float32)
    top, left = fc.block_idx(1) * SIDE, fc.block_idx(0) * SIDE
    y, x = divmod(fc.thread_idx(), SIDE)
    a_row, a_k = divmod(fc.thread_idx(), DEPTH)
    sums = (np.float32(0),) * SHARE
    for start in range(0, A.shape[1], DEPTH):
        As[a_row, a_k], Bs[y, x] = A[top + a_row, start + a_k], B[start + y, left + x]
        fc.barrier()
        for k in fc.unroll(range(DEPTH)):
            sums = tuple(total + As[y * SHARE + i, k] * Bs[k, x] for i, total in enumerate(sums))
        fc.barrier()
    for i, total in enumerate(sums):
        C[top + y * SHARE + i, left + x] = total


def sgemm(A, B, C):
    register_columns[(C.shape[1] // SIDE, C.shape[0] // SIDE), THREADS](A, B, C)
