"""Writes in place share kernels with each other, and with the results that follow from them."""

import random

import numpy as np
import pytest
from elements import assert_same

import forgec as fc
from forgec import stdlib


def momentum(weight, velocity, gradient):
    velocity *= 3
    velocity += gradient
    weight -= velocity * 2


def residual(x, y, _):
    x += y
    return x - x.max(1, keepdims=True)


def exchange(x, y, z):
    before = x + z
    x[...] = y * 1
    y[...] = before
    return before - x


def running_total(x, y, z):
    total = z[:, :1]
    y -= total
    total += x.max(1, keepdims=True)


def mirrored(x, y, z):
    x += z
    y[...] = x


def narrowed(x, y, z):
    low = z.view(np.int16)[:, ::2]
    low[...] = x * 5000
    y += low


def shifted(x, y, _):
    x += y
    x[1:] -= x[:-1] * 2
    return x[0] + 1


def old_values_later(x, y, _):
    doubled = x * 2
    x -= x.max(1, keepdims=True)
    return doubled - x.max(0)


# Each has its count of kernels.
CASES = {
    momentum: 1,
    residual: 1,
    exchange: 1,
    running_total: 1,
    mirrored: 1,
    narrowed: 1,
    shifted: 4,
    old_values_later: 3,
}


def arrays():
    return list(np.random.default_rng(0).integers(-9, 9, (3, 4, 4)).astype(np.int32))


@pytest.mark.parametrize("function", CASES)
def test_writes_share_a_kernel(device, plans, function):
    plain = arrays()
    moved = list(map(fc.to_device, plain))
    plans.clear()
    result = stdlib.fuse(function)(*moved)
    assert sum(len(plan.launches) for plan in plans) == CASES[function]
    expected = function(*plain)
    assert_same(tuple(moved), tuple(plain))
    if expected is not None:
        assert_same(result, expected)


@pytest.mark.parametrize("function", [residual, exchange])
def test_they_are_replayed(device, function):
    plain, fused = arrays(), stdlib.fuse(function)
    moved = list(map(fc.to_device, plain))
    for _ in range(12):
        assert_same((fused(*moved), *moved), (function(*plain), *plain))
    assert all(fused._replays.values())


def test_each_weight_of_a_model_gets_the_same_kernel(device, plans):
    @stdlib.fuse
    def step(states):
        for state in states:
            momentum(*state)

    states = [tuple(map(fc.to_device, arrays())) for _ in range(3)]
    plans.clear()
    step(states)
    assert len(plans) == 3 and len({id(plan.launched[0].variant) for plan in plans}) == 1


@pytest.mark.full
def test_more_updates_than_one_kernel_takes(device):
    def relax(x, y, z):
        for _ in range(60):
            x += y
            y -= x * 2 + z

    plain = arrays()
    moved = list(map(fc.to_device, plain))
    stdlib.fuse(relax)(*moved), relax(*plain)
    assert_same(tuple(moved), tuple(plain))


@pytest.mark.full
def test_torchs_gradient_takes_the_written_values():
    torch = pytest.importorskip("torch")

    @stdlib.fuse
    def loss(x, weight):
        before = x + 1
        x *= 3
        return (before * x * weight).sum()

    weight = torch.ones(2, requires_grad=True)
    loss(torch.ones(2), weight).backward()
    assert weight.grad.tolist() == [6, 6]


NAMES = ("x", "y", "z", "t", "u")
EXPRESSIONS = ("{p} + {q}", "{p} * 3", "{p}.T - {q}", "{p} - {q}.max(1, keepdims=True)", "{p} + {q}.min(0)")
STATEMENTS = ("{p} += {e}", "{p} -= {q}", "{p}[...] = {e}", "{p} = {e}", "{p}[0] = {q}.max(1)")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 8))])
def test_random_updates(device, seed):
    rng = random.Random(seed)

    def line(forms, **more):
        return rng.choice(forms).format(p=rng.choice(NAMES), q=rng.choice(NAMES), **more)

    lines = ["t, u = x + y, z * 2", *(line(STATEMENTS, e=line(EXPRESSIONS)) for _ in range(6)), "return t, u"]
    text, scope, plain = "def run(x, y, z):\n    " + "\n    ".join(lines), {}, arrays()
    exec(text, scope)
    moved = list(map(fc.to_device, plain))
    results = *stdlib.fuse(scope["run"])(*moved), *moved
    assert [each.tolist() for each in results] == [
        each.tolist() for each in (*scope["run"](*plain), *plain)
    ], text


@pytest.mark.parametrize(("dtype", "number"), [(np.uint8, 300), (np.uint64, -1)])
def test_a_constant_that_does_not_fit_out_is_refused(device, dtype, number):
    x = fc.zeros(4, dtype)
    with pytest.raises(fc.CompileError, match="does not fit"):
        stdlib.fuse(lambda x: stdlib.map(lambda _: number, x, out=x))(x)
    assert not x.numpy().any()


def test_a_constant_that_fits_only_out_is_written(device):
    x = fc.zeros(4, np.uint64)
    stdlib.fuse(lambda x: stdlib.map(lambda _: 2**63, x, out=x))(x)
    assert x.tolist() == [2**63] * 4
