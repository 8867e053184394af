"""Estimates π from random points that are never stored."""

import math

import numpy as np

# --8<-- [start:pi]
from forgec import stdlib
from forgec.stdlib import random


def is_inside(i):
    x, y = random.uniform(42, 2 * i), random.uniform(42, 2 * i + 1)
    return x * x + y * y < 1


n = 10**6
pi = 4 * stdlib.reduce(stdlib.indices(n), map=is_inside).item() / n
noise = random.Generator(42).normal(size=(1000, 3), dtype=np.float32)
# --8<-- [end:pi]

assert abs(pi - math.pi) < 0.01 and abs(stdlib.var(noise).item() - 1) < 0.1
