"""Follows a disc through a noisy video with a particle filter."""

import math

import numpy as np
from numba import cuda, float64

SMALL, LARGE = (1024, 4), (2**20, 36)  # particles, frames
TOLERANCE = 1e-3
THREADS = 256
SIDE = 128
BACKGROUND, OBJECT = 100, 228
DISC = np.array([(x, y) for x in range(-4, 5) for y in range(-4, 5) if x * x + y * y < 25], np.int32)
MULTIPLIER, INCREMENT, MODULUS = 1103515245, 12345, 2**31 - 1


@cuda.jit(device=True)
def uniform(seeds, i):
    seeds[i] = (MULTIPLIER * seeds[i] + INCREMENT) % MODULUS  # The product needs 64 bits.
    return (seeds[i] + 1) / MODULUS


@cuda.jit(device=True)
def normal(seeds, i):
    radius = math.sqrt(-2 * math.log(uniform(seeds, i)))
    return radius * math.cos(2 * math.pi * uniform(seeds, i))


@cuda.jit
def weigh(frame, disc, xs, ys, seeds, weights, totals):
    """Leaves the running sum of each block's weights."""
    sums = cuda.shared.array(THREADS, float64)
    i, t = cuda.grid(1), cuda.threadIdx.x
    xs[i] += 1 + 5 * normal(seeds, i)
    ys[i] += -2 + 2 * normal(seeds, i)
    likelihood = 0.0
    for k in range(disc.shape[0]):
        x = min(max(round(xs[i]) + disc[k, 0], 0), SIDE - 1)
        y = min(max(round(ys[i]) + disc[k, 1], 0), SIDE - 1)
        likelihood += ((frame[y, x] - BACKGROUND) ** 2 - (frame[y, x] - OBJECT) ** 2) / 50
    total = math.exp(likelihood / disc.shape[0] / 50)
    step = 1
    while step < THREADS:
        sums[t] = total
        cuda.syncthreads()
        if t >= step:
            total += sums[t - step]
        cuda.syncthreads()
        step *= 2
    weights[i] = total
    if t == THREADS - 1:
        totals[cuda.blockIdx.x] = total


@cuda.jit
def resample(weights, offsets, xs, ys, new_xs, new_ys, estimate):
    i, count = cuda.grid(1), xs.size
    wanted = (i + 0.5) / count * offsets[-1]
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        if offsets[middle // THREADS] + weights[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    x, y = xs[low], ys[low]
    new_xs[i], new_ys[i] = x, y
    for shift in range(5):
        x += cuda.shfl_xor_sync(0xFFFFFFFF, x, 1 << shift)
        y += cuda.shfl_xor_sync(0xFFFFFFFF, y, 1 << shift)
    if cuda.laneid == 0:
        cuda.atomic.add(estimate, 0, x / count)
        cuda.atomic.add(estimate, 1, y / count)


def generate(count, frames):
    rng = np.random.default_rng(9)
    video = np.full((frames, SIDE, SIDE), BACKGROUND)
    for at, frame in enumerate(video, 1):
        frame[SIDE * 3 // 4 - 2 * at + DISC[:, 1], SIDE // 2 + at + DISC[:, 0]] = OBJECT
    return (video + rng.integers(-20, 20, video.shape)).astype(np.uint8), rng.integers(
        0, MODULUS, count, np.int32
    )


def run(video, seeds):
    count = len(seeds)
    d_video, disc, d_seeds = cuda.to_device(video), cuda.to_device(DISC), cuda.to_device(seeds)
    xs, ys = cuda.to_device(np.full(count, SIDE / 2)), cuda.to_device(np.full(count, SIDE * 3 / 4))
    new_xs, new_ys, weights = (cuda.device_array(count) for _ in range(3))
    totals, estimates = cuda.device_array(count // THREADS), cuda.to_device(np.zeros((len(video), 2)))
    for at in range(len(video)):
        weigh[count // THREADS, THREADS](d_video[at], disc, xs, ys, d_seeds, weights, totals)
        offsets = cuda.to_device(np.concatenate([[0], totals.copy_to_host().cumsum()]))
        resample[count // THREADS, THREADS](weights, offsets, xs, ys, new_xs, new_ys, estimates[at])
        xs, ys, new_xs, new_ys = new_xs, new_ys, xs, ys
    return estimates.copy_to_host()


def expected(video, seeds):
    count, seeds, estimates = len(seeds), seeds.astype(np.int64), []

    def draw():
        seeds[:] = (MULTIPLIER * seeds + INCREMENT) % MODULUS
        return (seeds + 1) / MODULUS

    places = np.tile([SIDE / 2, SIDE * 3 / 4], (count, 1))
    for frame in video.astype(np.int64):
        for axis, (drift, spread) in enumerate([(1, 5), (-2, 2)]):
            places[:, axis] += drift + spread * np.sqrt(-2 * np.log(draw())) * np.cos(2 * np.pi * draw())
        x, y = np.clip(np.rint(places).astype(int)[:, None] + DISC, 0, SIDE - 1).T
        likelihood = ((frame[y, x] - BACKGROUND) ** 2 - (frame[y, x] - OBJECT) ** 2).mean(0) / 2500
        sums = np.exp(likelihood).cumsum()
        places = places[np.searchsorted(sums, (np.arange(count) + 0.5) / count * sums[-1])]
        estimates.append(places.mean(0))
    return np.array(estimates)
