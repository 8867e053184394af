"""Draws the diagrams of "How a GPU works". `python diagrams.py FOLDER` saves them."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

BLUE, ORANGE, GREY = "#cfe2f7", "#fbd9ae", "#ececec"
# An H100: bytes and float32 operations per second, as the performance page measures them.
BANDWIDTH, ARITHMETIC = 3.0e12, 52e12


def canvas(width, height):
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.axis("off")
    return figure, axes


def box(axes, x, y, width, height, colour, label="", top=False):
    axes.add_patch(Rectangle((x, y), width, height, facecolor=colour, edgecolor="#555", linewidth=0.7))
    axes.text(x + width / 2, y + (0.17 if top else height / 2), label, ha="center", va="center", fontsize=10)


def machine():
    figure, axes = canvas(8, 3.4)
    for x in (0.1, 2.5, 5.6):
        box(axes, x, 0.1, 2.3, 2.0, GREY, "multiprocessor", top=True)
        for y in (0.45, 0.8, 1.15):
            box(axes, x + 0.1, y, 2.1, 0.3, ORANGE, "warp: 32 threads, registers")
        box(axes, x + 0.1, 1.55, 2.1, 0.45, BLUE, "shared memory, L1 cache")
    axes.text(5.2, 1.1, "· · ·", ha="center", fontsize=14)
    box(axes, 0.1, 2.25, 7.8, 0.4, BLUE, "L2 cache")
    box(axes, 0.1, 2.8, 7.8, 0.5, BLUE, "global memory")
    return figure


def coalescing():
    figure, axes = canvas(8, 2.9)
    for top, stride, title in (
        (0.2, 1, "x[i]: eight lanes, one sector"),
        (1.65, 4, "x[4 * i]: four sectors"),
    ):
        axes.text(7.9, top + 0.15, title, ha="right", va="center", fontsize=11)
        for word in range(32):
            x = 0.1 + word * 0.235 + word // 8 * 0.09
            is_used = word % stride == 0 and word < 8 * stride
            box(axes, x, top + 0.75, 0.235, 0.3, ORANGE if is_used else BLUE if word < 8 * stride else GREY)
            if is_used:
                lane = 0.1 + word // stride * 0.235
                box(axes, lane, top, 0.235, 0.3, "white", word // stride)
                axes.plot([lane + 0.12, x + 0.12], [top + 0.3, top + 0.75], color="#555", linewidth=0.7)
    return figure


def roofline():
    figure = Figure(figsize=(7, 3.3), layout="constrained")
    axes, intensity = figure.subplots(), np.geomspace(0.05, 2000, 400)
    axes.loglog(intensity, np.minimum(intensity * BANDWIDTH, ARITHMETIC) / 1e12)
    for name, at in (("saxpy", 2 / 12), ("matvec", 2 / 4), ("matmul, n = 4096", 4096 / 6)):
        rate = min(at * BANDWIDTH, ARITHMETIC) / 1e12
        axes.plot(at, rate, "o", color="tab:orange")
        axes.annotate(
            name, (at, rate), (6, -14), textcoords="offset points", ha="center" if at > 9 else "left"
        )
    axes.set(xlabel="operations for each byte moved", ylabel="at most, TFLOP/s")
    return figure


for draw in (machine, coalescing, roofline):
    figure = draw()
    if sys.argv[1:]:
        figure.savefig(Path(sys.argv[1]) / f"{draw.__name__}.png", dpi=100)
