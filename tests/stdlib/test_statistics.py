"""The functions that NumPy has too."""

import warnings

import numpy as np
import pytest
from folding import close, same

import forgec as fc
from forgec import stdlib

RNG = np.random.default_rng(5)
NAMES = "sum prod mean var min max any all argmin argmax cumsum".split()
RARER = [pytest.param(dtype, marks=pytest.mark.full) for dtype in ("?", "u1", "f2", "f8", "c8")]


@pytest.mark.parametrize("dtype", ["i4", "f4", *RARER])
@pytest.mark.parametrize("name", NAMES)
def test_values_and_types_are_numpys(device, name, dtype):
    x = RNG.integers(0, 3, (6, 11)) + RNG.integers(0, 2, (6, 11)) * 1j
    x = (x if dtype == "c8" else x.real).astype(dtype)
    for axis in (None, 0):
        result, expected = getattr(stdlib, name)(fc.to_device(x), axis=axis), getattr(np, name)(x, axis=axis)
        close(result, expected, 2e-3 if dtype == "f2" else 1e-6)


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax", "var"])
def test_ties_and_nans(sizes, name):
    x = RNG.integers(0, 4, (4, 3000)).astype(np.float32)
    x[1, [1700, 2900]], x[2, 0], x[3, 5] = np.nan, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        close(getattr(stdlib, name)(fc.to_device(x), axis=1), getattr(np, name)(x, axis=1))


@pytest.mark.parametrize("name", NAMES)
def test_empty_arrays_give_numpys_result_or_error(device, name):
    for shape, axis in [((0, 5), 0), ((5, 0), 0), ((0,), None)]:
        x = np.zeros(shape, np.float32)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = getattr(np, name)(x, axis=axis)
        except ValueError:
            with pytest.raises(ValueError, match="empty"):
                getattr(stdlib, name)(fc.to_device(x), axis=axis)
        else:
            same(getattr(stdlib, name)(fc.to_device(x), axis=axis), expected)


def test_a_large_mean_does_not_swamp_the_variance(device):
    x = (1e6 + RNG.standard_normal(100_000)).astype(np.float32)
    close(stdlib.var(fc.to_device(x), ddof=1, keepdims=True), np.float32([x.astype(float).var(ddof=1)]))


def test_a_variance_that_overflows_is_infinite(sizes):
    x = np.zeros((4, 3000), np.float32)
    x[0, :2], x[1, :3], x[2, ::2], x[3, -2:] = (3e38, -3e38), (0, 3e38, -3e38), 1e30, (3e38, -3e38)
    same(stdlib.var(fc.to_device(x), axis=1), np.full(4, np.inf, np.float32))


@pytest.mark.parametrize("fuses", [False, True])
def test_an_infinity_anywhere_makes_the_variance_nan(device, fuses):
    x = np.where(np.eye(9, dtype=bool), np.inf, 1).astype(np.float32)
    for rows in (x, x[:1, :1]):
        function = stdlib.fuse(lambda x: x.var(1) + (x < 0).sum(1)) if fuses else lambda x: x.var(1)
        assert np.isnan(function(fc.to_device(rows)).numpy()).all()


def test_a_mean_of_short_floats_does_not_overflow(device):
    same(stdlib.mean(fc.full(70_000, 3, np.float16)), np.float16(3))
