"""Shifted slices of one array share their loads."""

import re

import numpy as np
import pytest
from elements import assert_same

import forgec as fc
from forgec import stdlib

full = pytest.mark.full


def five_points(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] * 2 + x[1:-1, :-2] * 3 + x[1:-1, 2:] * 4 - 5 * x[1:-1, 1:-1]


def relax(x):
    x[1:-1, 1:-1] = five_points(x) + x[0, 2:]
    return x


def in_depth(x):
    return x[1:, :, 1:] - x[:-1, :, :-1], x[1:, :, :-1] * 2


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (five_points, (11, 40), np.int32),
        pytest.param(five_points, (3, 37), np.int8, marks=full),
        pytest.param(relax, (7, 36), np.float64, marks=full),
        pytest.param(in_depth, (3, 2, 36), np.int16, marks=full),
        pytest.param(lambda x: x[3:] * x[:-3] - x[1:-2], (100,), np.float32, marks=full),
    ],
)
def test_as_numpy_and_without_races(device, plans, function, shape, dtype):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    on_device = fc.to_device(x)
    with fc.checked():
        result = stdlib.fuse(function)(on_device)
    assert_same(result, function(x), device)
    assert "_Neighbours" in [type(each).__name__ for each in plans[-1].launches[0].args[0].sources]


def test_a_launcher_serves_other_sizes(device, warm):
    def run(*shape):
        x = np.random.default_rng(0).integers(-9, 9, shape).astype(np.int32)
        assert_same(stdlib.fuse(five_points)(fc.to_device(x)), five_points(x), device)

    general = warm(lambda: run(11, 40))
    run(20, 100)
    assert not general


def test_a_box_of_eight_takes_twelve_loads():
    (kernel,) = stdlib.fuse(five_points).kernels(np.zeros((8, 64), np.float32), target="sm_90")
    loads = re.findall(r"ld\.global\S*", kernel.ptx)
    # Another five are for the ragged edges, which go one element at a time.
    assert len(loads) == 12 + 5 and sum(".v2" in load for load in loads) == 8


@full
def test_its_gradient(device):
    x = fc.to_device(np.random.default_rng(0).normal(size=(4, 36)))
    slopes = [fc.grad(lambda x, f=f: (f(x) ** 2).sum())(x) for f in (stdlib.fuse(five_points), five_points)]
    assert_same(*slopes)
