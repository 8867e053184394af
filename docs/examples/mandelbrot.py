"""Draws the Mandelbrot set. `python mandelbrot.py FILE` saves the picture."""

import sys

import numpy as np

import forgec as fc

LIMIT = 200


# --8<-- [start:escape]
def escape_time(c):
    z = c
    for step in range(LIMIT):
        if z.real * z.real + z.imag * z.imag > 4:
            return step
        z = z * z + c
    return LIMIT


# --8<-- [end:escape]


# --8<-- [start:kernel]
@fc.kernel
def draw(image, corner, spacing):
    column, row = fc.global_idx(0), fc.global_idx(1)
    if row < image.shape[0] and column < image.shape[1]:
        image[row, column] = escape_time(corner + spacing * complex(column, row))


image = fc.empty((480, 640), np.uint8)
corner, spacing = np.complex64(-2.25 - 1.2j), np.float32(0.005)
draw.forall((640, 480))(image, corner, spacing)
# --8<-- [end:kernel]

# --8<-- [start:check]
expected = [escape_time(corner + spacing * complex(column, 200)) for column in range(640)]
assert np.mean(image.numpy()[200] == expected) > 0.98
# --8<-- [end:check]

if sys.argv[1:]:
    from matplotlib.image import imsave

    imsave(sys.argv[1], np.sqrt(image.numpy() % LIMIT), cmap="magma")
