"""A thread for each result. Neighbouring threads take neighbouring rows."""

import numpy as np

import forgec as fc


@fc.kernel
def naive(A, B, C):
    row, column = fc.global_idx(0), fc.global_idx(1)
    total = np.float32(0)
    for k in range(A.shape[1]):
        total += A[row, k] * B[k, column]
    C[row, column] = total


def sgemm(A, B, C):
    naive[(C.shape[0] // 32, C.shape[1] // 32), (32, 32)](A, B, C)
