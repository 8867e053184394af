"""Elementwise work after a matrix product is its epilogue."""

import ml_dtypes
import numpy as np
import pytest

import forgec as fc
from forgec import stdlib

full = pytest.mark.full


def operands(dtype=np.float32):
    """Small integers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    return [fc.to_device(rng.integers(-9, 9, shape).astype(dtype)) for shape in ((8, 16), (8, 16), (8,))]


def layer(x, w, b):
    return np.maximum(x @ w.T + b, 0)


def update(x, w, b):
    x[:, :8] += 0.5 * (w @ w.T)
    return x


def attend(x, w, b):
    scores = x @ w.T * 2
    return scores - scores.max(1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (layer, 1),
        pytest.param(update, 1, marks=full),
        pytest.param(attend, 2, marks=full),
        pytest.param(lambda x, w, b: (x[None] @ w.T > b[:, None]).astype(np.int8), 1, marks=full),
        pytest.param(lambda x, w, b: x[:2] @ w.T - b.sum(), 2, marks=full),
        pytest.param(lambda x, w, b: x @ w.T + w @ x.T, 2, marks=full),
        pytest.param(lambda x, w, b: ((h := x @ w.T) + 1, h * b), 2, marks=full),
        pytest.param(lambda x, w, b: (x @ w.T)[None] * b[:, None, None], 2, marks=full),
    ],
)
def test_each_product_is_taken_once(device, plans, function, kernels):
    expected, given = function(*operands()), operands()
    plans.clear()
    result = stdlib.fuse(function)(*given)
    assert sum(not launch.incidental for plan in plans for launch in plan.launches) == kernels
    np.testing.assert_array_equal(np.asarray(result), np.asarray(expected), strict=True)


@full
def test_a_product_is_rounded_before_its_epilogue(device):
    x, w, b = operands(ml_dtypes.bfloat16)
    x, b = x * 13, b / 8
    assert stdlib.fuse(layer)(x, w, b).numpy().tobytes() == layer(x, w, b).numpy().tobytes()


def test_a_product_does_not_see_a_later_write(device):
    def clear(x, w, b):
        y = layer(x, w, b)
        w[...] = 0
        return y

    assert stdlib.fuse(clear)(*operands()).tolist() == layer(*operands()).tolist()
    with pytest.raises(ValueError, match="cannot multiply"):
        stdlib.fuse(lambda x, w, b: x @ w)(*operands())


@full
def test_its_gradients(device):
    expected = fc.grad(lambda *args: layer(*args).sum(), (0, 2))(*operands())
    found = fc.grad(lambda *args: stdlib.fuse(layer)(*args).sum(), (0, 2))(*operands())
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    torch = pytest.importorskip("torch")
    if device.name.startswith(("cpu", "cuda")):
        x, w, b = (torch.from_dlpack(each).clone() for each in operands())
        stdlib.fuse(layer)(x, w, b.requires_grad_()).sum().backward()
        assert b.grad.tolist() == expected[1].tolist()


@full
def test_an_epilogue_follows_the_tensor_cores():
    x = np.zeros((64, 64), ml_dtypes.bfloat16)
    (kernel,) = stdlib.fuse(layer).kernels(x, x.copy(), x[0].copy(), target="sm_90")
    assert "mma" in kernel.ptx and not kernel.resources.spill_bytes
