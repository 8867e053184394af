"""The cheapest way down a grid. Each launch takes several rows on tiles with a halo."""

import numpy as np
from numba import cuda, types

SMALL, LARGE = (40, 1000, 2), (100, 500_000, 130)  # rows, columns, times that the grid repeats
TOLERANCE = 0
THREADS = 256
HALO = 20


@cuda.jit
def descend(wall, source, target, first_row):
    costs = cuda.shared.array(THREADS, types.int32)
    t, columns = cuda.threadIdx.x, source.size
    x = cuda.blockIdx.x * (THREADS - 2 * HALO) - HALO + t
    inside = 0 <= x < columns
    west, east = t - 1 if x > 0 else t, t + 1 if x < columns - 1 else t
    cost = source[x] if inside else 0
    valid = False
    for i in range(HALO):
        costs[t] = cost
        cuda.syncthreads()
        valid = inside and i < t < THREADS - 1 - i
        if valid:
            cost = min(costs[west], costs[t], costs[east]) + wall[first_row + i, x]
        cuda.syncthreads()
    if valid:
        target[x] = cost


def generate(rows, columns, repeats):
    return np.random.default_rng(10).integers(0, 10, (rows, columns), np.int8), repeats


def run(wall, repeats):
    rows, columns = wall.shape
    d_wall = cuda.to_device(wall)
    source, target = cuda.to_device(np.zeros(columns, np.int32)), cuda.device_array(columns, np.int32)
    for row in range(0, rows * repeats, HALO):
        descend[-(-columns // (THREADS - 2 * HALO)), THREADS](d_wall, source, target, row % rows)
        source, target = target, source
    return source.copy_to_host()


def expected(wall, repeats):
    costs = np.zeros(wall.shape[1], np.int64)
    for row in np.tile(wall, (repeats, 1)):
        edged = np.pad(costs, 1, "edge")
        costs = np.minimum(np.minimum(edged[:-2], edged[2:]), costs) + row
    return costs
