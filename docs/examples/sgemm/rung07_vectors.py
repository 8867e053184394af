"""Every access moves 128 bits. A's tile is stored transposed, so that a thread's rows are adjacent too."""

import numpy as np
from rung06_register_tiles import DEPTH, SHARE, SIDE, THREADS, add_outer_product, zeros

import forgec as fc


def store_run(C, index, totals):
    # A vector store pins its values to consecutive registers. Adding zero leaves the sums free to lie in
    # other register banks than the elements of B that they meet.
    fc.vstore(C, index, tuple(total + 0.0 for total in totals), aligned=True)


@fc.kernel(max_threads=THREADS, min_blocks=2)
def vectors(A, B, C):
    As, Bs = fc.shared_array((DEPTH, SIDE), np.float32), fc.shared_array((DEPTH, SIDE), np.float32)
    top, left = fc.block_idx(1) * SIDE, fc.block_idx(0) * SIDE
    y, x = divmod(fc.thread_idx(), SIDE // SHARE)
    a_row, a_k = divmod(4 * fc.thread_idx(), DEPTH)
    b_k, b_column = divmod(4 * fc.thread_idx(), SIDE)
    sums = zeros(SHARE, SHARE)
    for start in range(0, A.shape[1], DEPTH):
        for k, element in enumerate(fc.vload(A, (top + a_row, start + a_k), 4, aligned=True)):
            As[a_k + k, a_row] = element
        fc.vstore(Bs, (b_k, b_column), fc.vload(B, (start + b_k, left + b_column), 4, aligned=True))
        fc.barrier()
        for k in fc.unroll(range(DEPTH)):
            sums = add_outer_product(
                sums, fc.vload(As[k], y * SHARE, SHARE), fc.vload(Bs[k], x * SHARE, SHARE)
            )
        fc.barrier()
    for i, totals in enumerate(sums):
        store_run(C, (top + y * SHARE + i, left + x * SHARE), totals)


def sgemm(A, B, C):
    vectors[(C.shape[1] // SIDE, C.shape[0] // SIDE), THREADS](A, B, C)
