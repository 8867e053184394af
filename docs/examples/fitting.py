"""Finds a string's hidden stiffness from how it moves. `python fitting.py FILE` saves the picture."""

import sys

import numpy as np

import forgec as fc
from forgec import stdlib

POINTS, STAGES, STEPS = 48, 6, 12
place = np.linspace(0, 1, POINTS)


# --8<-- [start:simulation]
@fc.kernel
def accelerate(stiffness, damping, height, speed):
    i = fc.global_idx()
    if 0 < i < len(height) - 1:
        pull = stiffness[i] * (height[i + 1] - height[i]) - stiffness[i - 1] * (height[i] - height[i - 1])
        speed[i] += pull - damping * speed[i]


@fc.checkpoint
def advance(stiffness, damping, height, speed):
    for _ in range(STEPS):
        accelerate.forall(POINTS)(stiffness, damping, height, speed)
        height += speed


def simulate(stiffness, damping):
    """The string's shape after each stage."""
    height, speed = fc.to_device(np.sin(np.pi * place) ** 3 * np.cos(9 * place)), fc.zeros(POINTS)
    shapes = []
    for _ in range(STAGES):
        advance(stiffness, damping, height, speed)
        shapes.append(height.copy())
    return np.stack(shapes)


# --8<-- [end:simulation]

# --8<-- [start:loss]
truth = 0.5 - 0.25 * np.exp(-(((place[1:] - 0.6) / 0.12) ** 2))
observed = simulate(fc.to_device(truth), 0.02)


def loss(stiffness, damping):
    return stdlib.sum((simulate(stiffness, damping) - observed) ** 2)


slopes = fc.value_and_grad(loss, argnums=(0, 1))
# --8<-- [end:loss]

# --8<-- [start:descent]
stiffness, damping = fc.full(POINTS - 1, 0.5), 0.0
drift, losses = fc.zeros(POINTS - 1), []
for _ in range(40):
    value, (by_stiffness, by_damping) = slopes(stiffness, damping)
    drift = 0.8 * drift - 0.01 * by_stiffness
    stiffness, damping = stiffness + drift, damping - 2e-5 * by_damping
    losses.append(value.item())
# --8<-- [end:descent]

print(
    f"The loss fell from {losses[0]:.3g} to {losses[-1]:.3g}. The damping is {damping:.4f}, for a true 0.02."
)
assert losses[-1] < losses[0] / 100 and abs(damping - 0.02) < 0.002, (losses, damping)

if sys.argv[1:]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(place[1:], truth, color="#999", linewidth=4, label="true")
    left.axhline(0.5, color="#555", linestyle=":", label="first guess")
    left.plot(place[1:], stiffness.numpy(), color="#d95f02", label="fitted")
    left.set(xlabel="place along the string", ylabel="stiffness")
    left.legend(frameon=False)
    right.semilogy(losses, color="#1f78b4")
    right.set(xlabel="iteration", ylabel="loss")
    figure.savefig(sys.argv[1], dpi=100)
