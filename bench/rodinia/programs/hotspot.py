"""The temperature of a chip over time. Each launch takes several steps on tiles with a halo."""

import numpy as np
from numba import cuda, float32

SMALL, LARGE = (50, 6), (2048, 500)  # the side, steps
TOLERANCE = 1e-5
TILE = 16
HALO = 2
AMBIENT = 80.0


@cuda.jit
def diffuse(power, source, target, step, across, down, outward):
    now = cuda.shared.array((TILE, TILE), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    rows, columns = source.shape
    x = cuda.blockIdx.x * (TILE - 2 * HALO) - HALO + tx
    y = cuda.blockIdx.y * (TILE - 2 * HALO) - HALO + ty
    inside = 0 <= x < columns and 0 <= y < rows
    heat = value = float32(0)
    if inside:
        heat, value = power[y, x], source[y, x]
    west, east = tx - 1 if x > 0 else tx, tx + 1 if x < columns - 1 else tx
    north, south = ty - 1 if y > 0 else ty, ty + 1 if y < rows - 1 else ty
    valid = False
    for i in range(HALO):
        now[ty, tx] = value
        cuda.syncthreads()
        valid = inside and i < tx < TILE - 1 - i and i < ty < TILE - 1 - i
        if valid:
            flow = (now[south, tx] + now[north, tx] - 2.0 * value) * down
            flow += (now[ty, east] + now[ty, west] - 2.0 * value) * across
            value = float32(value + step * (heat + flow + (AMBIENT - value) * outward))
        cuda.syncthreads()
    if valid:
        target[y, x] = value


def generate(side, steps):
    rng = np.random.default_rng(4)
    temperature = 320 + 20 * rng.random((side, side), np.float32)
    return temperature, rng.random((side, side), np.float32), steps, (0.3, 0.5, 0.4, 0.002)


def run(temperature, power, steps, constants):
    blocks = tuple(-(-side // (TILE - 2 * HALO)) for side in reversed(power.shape))
    d_power, source = cuda.to_device(power), cuda.to_device(temperature)
    target = cuda.device_array_like(source)
    for _ in range(steps // HALO):
        diffuse[blocks, (TILE, TILE)](d_power, source, target, *constants)
        source, target = target, source
    return source.copy_to_host()


def expected(temperature, power, steps, constants):
    step, across, down, outward = constants
    t = temperature.astype(np.float64)
    for _ in range(steps):
        edged = np.pad(t, 1, "edge")
        flow = (edged[2:, 1:-1] + edged[:-2, 1:-1] - 2 * t) * down
        flow += (edged[1:-1, 2:] + edged[1:-1, :-2] - 2 * t) * across
        t = t + step * (power + flow + (AMBIENT - t) * outward)
    return t
