"""Element types and data for the tests of whole arrays."""

from typing import NamedTuple

import numpy as np

import forgec as fc

DTYPES = [np.dtype(name) for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]


class Dual(NamedTuple):
    value: np.float64
    slope: np.float64

    def __add__(self, other):
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope + other.slope)
        return Dual(self.value + other, self.slope)

    def __mul__(self, other):
        if isinstance(other, Dual):
            return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)
        return Dual(self.value * other, self.slope * other)

    def __rmul__(self, other):
        return self * other

    def sin(self):
        return Dual(np.sin(self.value), np.cos(self.value) * self.slope)


class Affine(NamedTuple):
    """`h -> a * h + b`. Products compose these exactly, and do not commute."""

    a: np.uint32
    b: np.uint32

    def __mul__(self, other):
        return Affine(self.a * other.a, other.a * self.b + other.b)


def numbers(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "i": (-100, 100), "u": (0, 200)}[dtype.kind]
        return np.asarray(rng.integers(low, high, shape), dtype)
    real, imag = rng.uniform(-4, 4, (2, *shape))
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real, dtype)


def affine_maps(rng, shape):
    words = rng.integers(2**32, size=(*shape, 2), dtype=np.uint32) | np.array([1, 0], np.uint32)
    return words.view(fc.dtype(Affine))[..., 0]


def assert_same(result, expected, device=None):
    """In shape, type and value. With a device, the result must be an `fc.Array` there."""
    if isinstance(expected, tuple):
        for pair in zip(result, expected, strict=True):
            assert_same(*pair, device)
        return
    assert device is None or (type(result) is fc.Array and result.device is device)
    result, expected = np.asarray(result), np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = 64 * float(np.finfo(expected.dtype).eps)
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(result, expected)
