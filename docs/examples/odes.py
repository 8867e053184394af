"""An ensemble of pendulums, each integrated by one thread, checked against SciPy."""

import math

import numpy as np
from scipy.integrate import solve_ivp

import forgec as fc
from forgec import stdlib


# --8<-- [start:ensemble]
def pendulum(t, y, damping):
    angle, speed = y
    return speed, -math.sin(angle) - damping * speed


def runge_kutta(f, y, end, steps, *parameters):
    def moved(h, slopes):
        return tuple(value + h * slope for value, slope in zip(y, slopes, strict=True))

    h = end / steps
    for step in range(steps):
        a = f(step * h, y, *parameters)
        b = f((step + 0.5) * h, moved(h / 2, a), *parameters)
        c = f((step + 0.5) * h, moved(h / 2, b), *parameters)
        d = f((step + 1) * h, moved(h, c), *parameters)
        y = moved(h / 6, tuple(p + 2 * q + 2 * r + s for p, q, r, s in zip(a, b, c, d, strict=True)))
    return y


def final_angle(angle, damping):
    return runge_kutta(pendulum, (angle, 0.0), 10.0, 500, damping)[0]


angles, dampings = np.linspace(0.1, 3, 40), np.linspace(0, 1, 25)
result = stdlib.map(final_angle, fc.to_device(angles[:, None]), fc.to_device(dampings)).numpy()

# SciPy takes the very same function.
solution = solve_ivp(pendulum, (0, 10), (angles[30], 0), args=(dampings[5],), rtol=1e-10, atol=1e-12)
assert abs(result[30, 5] - solution.y[0, -1]) < 1e-6
# --8<-- [end:ensemble]
