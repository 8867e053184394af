"""Trains a network with one hidden layer on one example. The wide first layer is on the GPU."""

import numpy as np
from numba import cuda, float32

SMALL, LARGE = (256, 3), (2**19, 120)  # inputs, epochs
TOLERANCE = 1e-4
HIDDEN = 16
RATE = MOMENTUM = 0.3
TARGET = 0.1


@cuda.jit
def forward(inputs, weights, partial):
    products = cuda.shared.array((HIDDEN, HIDDEN), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    row = cuda.blockIdx.x * HIDDEN + ty
    products[ty, tx] = weights[row, tx] * inputs[row]
    cuda.syncthreads()
    step = 1
    while step < HIDDEN:
        if ty % (2 * step) == 0:
            products[ty, tx] += products[ty + step, tx]
        step *= 2
        cuda.syncthreads()
    if ty == 0:
        partial[cuda.blockIdx.x, tx] = products[0, tx]


@cuda.jit
def add_up(partial, sums):
    total = 0.0
    for row in range(cuda.blockIdx.x, partial.shape[0], cuda.gridDim.x):
        total += partial[row, cuda.threadIdx.x]
    cuda.atomic.add(sums, cuda.threadIdx.x, total)


@cuda.jit
def adjust(inputs, deltas, weights, previous):
    column = cuda.threadIdx.x
    row = cuda.blockIdx.x * HIDDEN + cuda.threadIdx.y
    change = RATE * deltas[column] * inputs[row] + MOMENTUM * previous[row, column]
    weights[row, column] += change
    previous[row, column] = change


def generate(count, epochs):
    rng = np.random.default_rng(1)
    inputs = rng.random(count, np.float32) / np.float32(count**0.5)
    return inputs, rng.random((count, HIDDEN), np.float32) - 0.5, rng.random(HIDDEN), epochs


def second_layer(sums, outer):
    """The hidden layer's errors, and the second layer's new weights."""
    hidden = 1 / (1 + np.exp(-sums))
    output = 1 / (1 + np.exp(-hidden @ outer))
    error = output * (1 - output) * (TARGET - output)
    return (hidden * (1 - hidden) * outer * error).astype(np.float32), outer + RATE * error * hidden


def run(inputs, weights, outer, epochs):
    blocks = len(inputs) // HIDDEN
    d_inputs, d_weights = cuda.to_device(inputs), cuda.to_device(weights)
    d_previous = cuda.to_device(np.zeros_like(weights))
    d_partial = cuda.device_array((blocks, HIDDEN), np.float32)
    for _ in range(epochs):
        sums = np.zeros(HIDDEN)
        forward[blocks, (HIDDEN, HIDDEN)](d_inputs, d_weights, d_partial)
        add_up[512, HIDDEN](d_partial, sums)
        deltas, outer = second_layer(sums, outer)
        adjust[blocks, (HIDDEN, HIDDEN)](d_inputs, cuda.to_device(deltas), d_weights, d_previous)
    return d_weights.copy_to_host()


def expected(inputs, weights, outer, epochs):
    change = 0
    for _ in range(epochs):
        deltas, outer = second_layer(inputs @ weights, outer)
        change = RATE * np.outer(inputs, deltas) + MOMENTUM * change
        weights = weights + change
    return weights
