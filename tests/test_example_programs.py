"""The two larger examples, at a tiny size."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import assemble

import forgec as fc

pytestmark = pytest.mark.full

STEPS = 4


def load(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "docs" / "examples" / name)))


@pytest.mark.unportable
@pytest.mark.timeout(300)  # It compiles two dozen kernels.
def test_the_language_model_follows_torch(device):
    torch = pytest.importorskip("torch")
    if not (device.is_host or torch.cuda.is_available()):
        pytest.skip("needs a CUDA build of torch")
    example = load("language_model.py")
    ours, theirs = (example.train(ops, steps=8, batch=2) for ops in (example.FORGEC, example.TORCH))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < 0.9 * ours[0]


def miss_by_all_pairs(example, wind, p):
    v = np.zeros_like(p)
    for _ in range(STEPS):
        d = (p[:, None] - p) / example.REACH
        pushes = example.STIFFNESS * np.maximum(1 - (d * d).sum(-1, keepdims=True), 0) ** 2 * d
        winds = np.array([example.wind_at(wind, x) for x in p])
        v = v + example.DT * (pushes.sum(1) + winds - example.DRAG * v - (0, example.GRAVITY))
        p = p + example.DT * v
    x = p - example.CENTRE
    return ((np.linalg.norm(x, axis=1) - example.RADIUS) ** 2).mean() + (x.mean(0) ** 2).mean()


def test_the_particles_follow_numpy_and_so_does_their_gradient(device):
    example = load("particles.py")
    start = example.block(5)
    wind, direction = np.random.default_rng(0).normal(size=(2, 13, 13, 2)).astype(np.float32)
    value, slope = fc.value_and_grad(example.miss)(fc.to_device(wind), start, STEPS)
    before, expected, after = (
        miss_by_all_pairs(example, wind + h * direction.astype(float), start.numpy().astype(float))
        for h in (-1e-4, 0, 1e-4)
    )
    assert value.item() == pytest.approx(expected, rel=1e-5)
    assert (slope.numpy() * direction).sum() == pytest.approx((after - before) / 2e-4, rel=1e-3)
    best = example.optimise(start, STEPS, rounds=2)
    assert example.miss(best, start, STEPS) < example.miss(fc.zeros_like(best), start, STEPS)


def test_the_particles_compile_for_hopper_in_float32(device):
    example = load("particles.py")
    p, wind, order = example.block(2), fc.zeros((3, 3, 2), np.float32), fc.zeros(4, np.int32)
    ptx = assemble(example.accelerate, p.copy(), p, wind, order, fc.zeros(4, np.int64))
    assert ".f64" not in ptx and ".local" not in ptx
