"""Needleman-Wunsch alignment of two sequences, a diagonal of tiles at a time."""

import numpy as np
from numba import cuda, int32

SMALL, LARGE = (64,), (20480,)
TOLERANCE = 0
B = 16
EDGED = B + 1
PENALTY = 10
SIMILARITY = np.random.default_rng(7).integers(-4, 12, (24, 24), np.int32)


@cuda.jit(device=True)
def best_of(diagonal, left, above):
    return max(diagonal, max(left, above) - PENALTY)


@cuda.jit
def edges(scores):
    i = cuda.grid(1)
    if i < scores.shape[0]:
        scores[i, 0] = scores[0, i] = -PENALTY * i


@cuda.jit
def align(first, second, scores, diagonal, lowest):
    similarity = cuda.const.array_like(SIMILARITY)
    tile = cuda.shared.array((EDGED, EDGED), int32)
    gains = cuda.shared.array((B, B), int32)
    t = cuda.threadIdx.x
    left = (lowest + cuda.blockIdx.x) * B
    top = diagonal * B - left
    for i in range(B):
        gains[i, t] = similarity[first[top + i], second[left + t]]
    if t == 0:
        tile[0, 0] = scores[top, left]
    tile[t + 1, 0] = scores[top + t + 1, left]
    tile[0, t + 1] = scores[top, left + t + 1]
    cuda.syncthreads()
    for wave in range(2 * B - 1):
        y = wave - t
        if 0 <= y < B:
            tile[y + 1, t + 1] = best_of(tile[y, t] + gains[y, t], tile[y + 1, t], tile[y, t + 1])
        cuda.syncthreads()
    for i in range(B):
        scores[top + i + 1, left + t + 1] = tile[i + 1, t + 1]


def generate(n):
    return tuple(np.random.default_rng(8).integers(0, 24, (2, n), np.uint8))


def run(first, second):
    n, tiles = len(first), len(first) // B
    d_first, d_second = cuda.to_device(first), cuda.to_device(second)
    scores = cuda.device_array((n + 1, n + 1), np.int32)
    edges.forall(n + 1)(scores)
    for diagonal in range(2 * tiles - 1):
        lowest = max(0, diagonal - tiles + 1)
        align[min(diagonal, tiles - 1) - lowest + 1, B](d_first, d_second, scores, diagonal, lowest)
    return scores[n].copy_to_host()


def expected(first, second):
    gaps = PENALTY * np.arange(len(second) + 1)
    row = -gaps
    for letter in first:
        best = row - PENALTY
        best[1:] = np.maximum(best[1:], row[:-1] + SIMILARITY[letter, second])
        row = np.maximum.accumulate(best + gaps) - gaps
    return row
