"""LU decomposition in blocks, without pivoting."""

import numba
import numpy as np
from numba import cuda

SMALL, LARGE = (64,), (4096,)
TOLERANCE = 1e-5
B = 16


@cuda.jit
def diagonal(a, offset):
    tile = cuda.shared.array((B, B), numba.float32)
    t = cuda.threadIdx.x
    for i in range(B):
        tile[i, t] = a[offset + i, offset + t]
    cuda.syncthreads()
    for i in range(B - 1):
        if t > i:
            tile[t, i] /= tile[i, i]
            for j in range(i + 1, B):
                tile[t, j] -= tile[t, i] * tile[i, j]
        cuda.syncthreads()
    for i in range(B):
        a[offset + i, offset + t] = tile[i, t]


@cuda.jit
def perimeter(a, offset):
    corner = cuda.shared.array((B, B), numba.float32)
    right = cuda.shared.array((B, B), numba.float32)
    below = cuda.shared.array((B, B), numba.float32)
    t = cuda.threadIdx.x % B
    is_row = cuda.threadIdx.x < B
    far = offset + (cuda.blockIdx.x + 1) * B
    for i in range(B):
        if is_row:
            corner[i, t] = a[offset + i, offset + t]
            right[i, t] = a[offset + i, far + t]
        else:
            below[i, t] = a[far + i, offset + t]
    cuda.syncthreads()
    if is_row:
        for i in range(1, B):
            for j in range(i):
                right[i, t] -= corner[i, j] * right[j, t]
    else:
        for i in range(B):
            for j in range(i):
                below[t, i] -= below[t, j] * corner[j, i]
            below[t, i] /= corner[i, i]
    cuda.syncthreads()
    for i in range(B):
        if is_row:
            a[offset + i, far + t] = right[i, t]
        else:
            a[far + i, offset + t] = below[i, t]


@cuda.jit
def interior(a, offset):
    above = cuda.shared.array((B, B), numba.float32)
    left = cuda.shared.array((B, B), numba.float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    row = offset + (cuda.blockIdx.y + 1) * B + ty
    column = offset + (cuda.blockIdx.x + 1) * B + tx
    above[ty, tx] = a[offset + ty, column]
    left[ty, tx] = a[row, offset + tx]
    cuda.syncthreads()
    total = numba.float32(0)
    for i in range(B):
        total += left[ty, i] * above[i, tx]
    a[row, column] -= total


def generate(n):
    return (np.random.default_rng(5).random((n, n), np.float32) + n * np.eye(n, dtype=np.float32),)


def run(a):
    d_a = cuda.to_device(a)
    for offset in range(0, len(a), B):
        diagonal[1, B](d_a, offset)
        if rest := (len(a) - offset) // B - 1:
            perimeter[rest, 2 * B](d_a, offset)
            interior[(rest, rest), (B, B)](d_a, offset)
    return d_a.copy_to_host()


def expected(a):
    a = a.astype(np.float64)
    for i in range(len(a)):
        a[i + 1 :, i] /= a[i, i]
        a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, i], a[i, i + 1 :])
    return a
