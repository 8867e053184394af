"""The distances from some places to the nearest of many records."""

import math

import numpy as np
from numba import cuda

SMALL, LARGE = (5000, 4), (4_000_000, 550)  # records, places
TOLERANCE = 1e-5
RECORD = np.dtype([("lat", np.float32), ("lng", np.float32)], align=True)


@cuda.jit
def euclid(records, distances, lat, lng):
    i = cuda.grid(1)
    if i < distances.size:
        record = records[i]
        distances[i] = math.sqrt((lat - record.lat) ** 2 + (lng - record.lng) ** 2)


@cuda.jit
def least(distances, nearest, place):
    best = np.float32(math.inf)
    for i in range(cuda.grid(1), distances.size, cuda.gridsize(1)):
        best = min(best, distances[i])
    delta = 16
    while delta:
        best = min(best, cuda.shfl_down_sync(0xFFFFFFFF, best, delta))
        delta //= 2
    if cuda.laneid == 0:
        cuda.atomic.min(nearest, place, best)


def generate(count, places):
    rng = np.random.default_rng(6)
    return 90 * rng.random((count, 2), np.float32), 90 * rng.random((places, 2), np.float32)


def run(points, places):
    records = cuda.to_device(points.view(RECORD)[:, 0])
    distances = cuda.device_array(len(points), np.float32)
    nearest = cuda.to_device(np.full(len(places), np.inf, np.float32))
    for place, (lat, lng) in enumerate(places):
        euclid[(len(points) + 255) // 256, 256](records, distances, lat, lng)
        least[min(528, len(points) // 256), 256](distances, nearest, place)
    return nearest.copy_to_host()


def expected(points, places):
    return np.array([np.hypot(*(points - place).T).min() for place in places])
