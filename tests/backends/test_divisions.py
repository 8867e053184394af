"""Divisions that share a branch give the bits of those that do not."""

import ml_dtypes
import numpy as np
import pytest
from scalars import every_pairing
from support import assemble

import forgec as fc

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.unportable]


@fc.kernel
def divide(x, y, out):
    i = fc.global_idx()
    if i < len(x):
        fc.vstore(
            out[i], 0, tuple(a / b for a, b in zip(fc.vload(x[i], 0, 4), fc.vload(y[i], 0, 4), strict=True))
        )


def operands(dtype):
    """Special values, any bits at all, quotients near the ends of the range, and those nearest to ties."""
    rng, n = np.random.default_rng(0), 2**15
    anything = rng.integers(0, 256, (2, n * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    exponents = rng.choice([-149, -135, -126, -110, -100, -24, 0, 24, 100, 126], (2, n)) + rng.integers(
        -2, 3, n
    )
    extreme = np.ldexp(rng.integers(1, 16, (2, n)) / 8, exponents)
    steps = np.arange(16) * float(ml_dtypes.finfo(dtype).eps)
    near_ties = np.reshape(np.meshgrid(*[np.r_[1 + steps, 2 - steps]] * 2), (2, -1))
    parts = np.array(every_pairing(dtype, dtype)), anything, extreme, near_ties, rng.standard_normal((2, n))
    return np.concatenate([part.astype(dtype) for part in parts], 1)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_each_quotient_is_correctly_rounded(device, dtype):
    pairs = operands(dtype)
    # Each pair stands among harmless ones, so that no neighbour sends it down the slow path.
    x, y = np.full((2, pairs.shape[1], 4), 3, dtype)
    rows = np.arange(len(x))
    x[rows, rows % 4], y[rows, rows % 4] = pairs
    out = fc.empty_like(x)
    divide.forall(len(x))(fc.to_device(x), fc.to_device(y), out)
    found, expected, bits = out.numpy(), x / y, f"u{x.itemsize}"
    differs = (found.view(bits) != expected.view(bits)) & ~(np.isnan(found) & np.isnan(expected))
    assert not differs.any(), (x[differs][:4], y[differs][:4])


@pytest.mark.parametrize(("dtype", "reciprocals"), [(np.float32, 4), (ml_dtypes.bfloat16, 8)])
def test_a_gpu_takes_four_at_once(dtype, reciprocals):
    x = np.zeros((8, 4), dtype)
    assert (
        assemble(divide.with_options(checks=False), x, x.copy(), x.copy()).count("rcp.approx") == reciprocals
    )


def test_quotients_by_one_number_share_its_reciprocal():
    x = np.zeros((64, 64), np.float32)
    ptx = assemble(fc.stdlib.map, np.divide, x, x[:, :1].copy())
    assert ptx.count("rcp.approx") == 1
