"""Neighbouring threads take neighbouring columns, so a warp reads one line of B and one element of A."""

import numpy as np

import forgec as fc


@fc.kernel
def coalesced(A, B, C):
    row, column = fc.global_idx(1), fc.global_idx(0)
    total = np.float32(0)
    for k in range(A.shape[1]):
        total += A[row, k] * B[k, column]
    C[row, column] = total


def sgemm(A, B, C):
    coalesced[(C.shape[1] // 32, C.shape[0] // 32), (32, 32)](A, B, C)
