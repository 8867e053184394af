"""Solves a linear system by Gaussian elimination."""

import numpy as np
from numba import cuda

SMALL, LARGE = (48,), (1536,)
TOLERANCE = 1e-4


@cuda.jit("void(float32[:, ::1], float32[::1], int32)")
def multipliers(a, m, pivot):
    row = cuda.grid(1) + pivot + 1
    if row < a.shape[0]:
        m[row] = a[row, pivot] / a[pivot, pivot]


@cuda.jit("void(float32[:, ::1], float32[::1], float32[::1], int32)")
def eliminate(a, b, m, pivot):
    x, y = cuda.grid(2)
    row, column = y + pivot + 1, x + pivot
    if row >= a.shape[0] or column >= a.shape[1]:
        return
    a[row, column] -= m[row] * a[pivot, column]
    if x == 0:
        b[row] -= m[row] * b[pivot]


def generate(n):
    rng = np.random.default_rng(3)
    return rng.random((n, n), np.float32) + n * np.eye(n, dtype=np.float32), rng.random(n, np.float32)


def run(a, b):
    n = len(b)
    d_a, d_b, d_m = cuda.to_device(a), cuda.to_device(b), cuda.device_array_like(b)
    for pivot in range(n - 1):
        multipliers[(n + 255) // 256, 256](d_a, d_m, pivot)
        eliminate[((n + 31) // 32, (n + 7) // 8), (32, 8)](d_a, d_b, d_m, pivot)
    upper, x = d_a.copy_to_host(), d_b.copy_to_host()
    for row in reversed(range(n)):
        x[row] = (x[row] - upper[row, row + 1 :] @ x[row + 1 :]) / upper[row, row]
    return x


def expected(a, b):
    return np.linalg.solve(a.astype(np.float64), b)
