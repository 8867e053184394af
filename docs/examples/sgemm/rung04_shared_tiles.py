"""A block copies a tile of A and one of B to shared memory, and uses each element 32 times."""

import numpy as np

import forgec as fc

SIDE = 32


@fc.kernel(max_threads=SIDE * SIDE)
def shared_tiles(A, B, C):
    As, Bs = fc.shared_array((SIDE, SIDE), np.float32), fc.shared_array((SIDE, SIDE), np.float32)
    y, x = divmod(fc.thread_idx(), SIDE)
    row, column = fc.block_idx(1) * SIDE + y, fc.block_idx(0) * SIDE + x
    total = np.float32(0)
    for start in range(0, A.shape[1], SIDE):
        As[y, x], Bs[y, x] = A[row, start + x], B[start + y, column]
        fc.barrier()
        for k in fc.unroll(range(SIDE)):
            total += As[y, k] * Bs[k, x]
        fc.barrier()
    C[row, column] = total


def sgemm(A, B, C):
    shared_tiles[(C.shape[1] // SIDE, C.shape[0] // SIDE), SIDE * SIDE](A, B, C)
