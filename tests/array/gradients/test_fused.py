"""A fused function has the plain function's gradient, and its backward pass is fused too."""

import numpy as np
import pytest
from differences import require_derivatives

import forgec as fc
from forgec import stdlib


def with_extremes(x, g):
    return (x * g).max(-1, keepdims=True) * x.cumsum(-1) + x.var(-1, keepdims=True, ddof=1)


def with_any_operator(x, g):
    a, b = stdlib.reduce((x * g, x), lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), axis=-1)
    return a[:, None] * x + b[:, None]


def in_place(x, g):
    x[1:] *= np.tanh(x[:-1] * g)
    x -= x.mean(0)
    return (x * x).sum()


def with_a_product(x, g):
    return np.tanh(x.T @ x + g)


def with_a_stencil(x, g):
    return x[:, 2:] * x[:, :-2] - x[:, 1:-1] * g[2:]


def arguments():
    rng = np.random.default_rng(0)
    return rng.normal(size=(3, 8)), rng.normal(size=8)


@pytest.mark.full
@pytest.mark.parametrize("f", [with_extremes, with_any_operator, in_place, with_a_product, with_a_stencil])
def test_it_matches_differences(device, f):
    require_derivatives(stdlib.fuse(f), *arguments(), forward=f is in_place)


@pytest.mark.full
def test_a_differentiated_number_may_be_fused(device):
    require_derivatives(
        stdlib.fuse(lambda x, k: k * x / (x * x + k * k).sum(0)), arguments()[0], 0.7, forward=False
    )


def test_fast_math_loses_no_extreme(device):
    """Its reordered arithmetic may round one element in two ways."""

    @stdlib.fuse(math="fast")
    def gaps(x, g):
        return x - (x / np.sqrt(g * g + 1)).min(-1, keepdims=True)

    x, g = np.random.default_rng(0).standard_normal((2, 50, 40), np.float32)
    scale = 1 / np.sqrt(g * g + 1)
    expected = 1 - 40 * scale * np.eye(40)[(x * scale).argmin(-1)]
    found = fc.grad(lambda x, g: gaps(x, g).sum())(fc.to_device(x), fc.to_device(g))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_repeated_backward_pass_takes_its_own_arrays(device):
    rng = np.random.default_rng(0)
    for eps in (1e-3, 1e-3, 1e-3, 0.5):
        x, weights = rng.normal(size=(2, 3, 8))
        scale = 1 / np.sqrt((x * x).mean(1, keepdims=True) + eps)
        _, pullback = fc.vjp(lambda x, eps=eps: stdlib.rms_norm(x, eps=eps), fc.to_device(x))
        expected = scale * weights - x * scale**3 * (x * weights).mean(1, keepdims=True)
        np.testing.assert_allclose(*pullback(fc.to_device(weights)), expected, rtol=1e-11)


def test_the_backward_pass_is_one_kernel(device, monkeypatch):
    x, targets = arguments()[0], np.array([7, 0, 3])
    loss, pullback = fc.vjp(stdlib.cross_entropy, fc.to_device(x), fc.to_device(targets))
    weights, launched, launch = fc.to_device([1.0, 2.0, 3.0]), [], fc.Kernel._launch
    monkeypatch.setattr(
        fc.Kernel, "_launch", lambda k, *args: launched.append(k.__name__) or launch(k, *args)
    )
    with fc.checked():  # No launcher hides a kernel, and the checks of operators are kernels of their own.
        gradient, _ = pullback(weights)
    chances = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(gradient, (chances - np.eye(8)[targets]) * [[1], [2], [3]], rtol=1e-12)
    assert len(launched) == 1 and launched != ["run_rows"]  # The totals were kept, so it folds nothing.
