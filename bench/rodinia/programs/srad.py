"""Speckle-reducing anisotropic diffusion of an ultrasound image."""

import numpy as np
from numba import cuda, float32, void

SMALL, LARGE = (40, 3), (2048, 120)  # the side, iterations
TOLERANCE = 1e-4
RATE = 0.5
SAMPLED_ROWS = 8
IMAGE = float32[:, ::1]


@cuda.jit(void(IMAGE, IMAGE, float32[:, :, ::1], float32))
def coefficients(image, c, slopes, speckle):
    x, y = cuda.grid(2)
    rows, columns = image.shape
    if x < columns and y < rows:
        here = image[y, x]
        north, south = image[max(y - 1, 0), x] - here, image[min(y + 1, rows - 1), x] - here
        west, east = image[y, max(x - 1, 0)] - here, image[y, min(x + 1, columns - 1)] - here
        gradient = (north * north + south * south + west * west + east * east) / (here * here)
        laplacian = (north + south + west + east) / here
        variation = (0.5 * gradient - laplacian * laplacian / 16) / (1 + 0.25 * laplacian) ** 2
        c[y, x] = min(max(1 / (1 + (variation - speckle) / (speckle * (1 + speckle))), 0), 1)
        slopes[0, y, x], slopes[1, y, x], slopes[2, y, x], slopes[3, y, x] = north, south, west, east


@cuda.jit(void(IMAGE, IMAGE, float32[:, :, ::1], float32))
def update(image, c, slopes, rate):
    x, y = cuda.grid(2)
    rows, columns = image.shape
    if x < columns and y < rows:
        divergence = c[y, x] * slopes[0, y, x] + c[min(y + 1, rows - 1), x] * slopes[1, y, x]
        divergence += c[y, x] * slopes[2, y, x] + c[y, min(x + 1, columns - 1)] * slopes[3, y, x]
        image[y, x] += 0.25 * rate * divergence


def generate(side, iterations):
    return np.exp(np.random.default_rng(11).random((side, side), np.float32)), iterations


def speckle_of(sample):
    return float(sample.var() / sample.mean() ** 2)


def run(image, iterations):
    d_image, c = cuda.to_device(image), cuda.device_array_like(image)
    slopes = cuda.device_array((4, *image.shape), np.float32)
    blocks = tuple((side + 15) // 16 for side in reversed(image.shape))
    for _ in range(iterations):
        speckle = speckle_of(d_image[:SAMPLED_ROWS].copy_to_host())
        coefficients[blocks, (16, 16)](d_image, c, slopes, speckle)
        update[blocks, (16, 16)](d_image, c, slopes, RATE)
    return d_image.copy_to_host()


def expected(image, iterations):
    image = image.astype(np.float64)
    for _ in range(iterations):
        speckle, edged = speckle_of(image[:SAMPLED_ROWS]), np.pad(image, 1, "edge")
        slopes = np.array([edged[:-2, 1:-1], edged[2:, 1:-1], edged[1:-1, :-2], edged[1:-1, 2:]]) - image
        gradient, laplacian = (slopes**2).sum(0) / image**2, slopes.sum(0) / image
        variation = (gradient / 2 - laplacian**2 / 16) / (1 + laplacian / 4) ** 2
        c = np.clip(1 / (1 + (variation - speckle) / (speckle * (1 + speckle))), 0, 1)
        edged = np.pad(c, (0, 1), "edge")
        image = image + RATE / 4 * (np.array([c, edged[1:, :-1], c, edged[:-1, 1:]]) * slopes).sum(0)
    return image
