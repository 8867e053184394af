"""A checkpoint changes the memory that a gradient takes, and nothing else."""

import gc
import math

import numpy as np
import pytest

import forgec as fc
from forgec import stdlib
from forgec.array.gradients.saving import Saved


@fc.kernel
def step(rate, x):
    i = fc.global_idx()
    if i < len(x):
        x[i] += 0.1 * rate * math.cos(x[i])


def loss(rate, x, wrap, saved):
    clock, captured = fc.zeros(4), x * x

    def advance(y, first):
        for t in range(first, first + 3):
            step.forall(4)(rate * t, x)
            clock[...] += 0.01
            y = y * x * clock + captured
        return y

    def stage(y, first):
        return wrap(advance)(wrap(advance)(y, first), first + 3)

    y = x.copy()
    for first in (0, 6):
        y = wrap(stage)(y, first)
        x[1:3] *= 0.5
    gc.collect()
    saved.append(sum(type(each) is Saved for each in gc.get_objects()))
    return stdlib.sum(y * x)


def test_it_gives_the_same_bits_from_fewer_saved_arrays(device):
    saved, found = [], []
    for wrap in (lambda f: f, fc.checkpoint):
        x = fc.to_device([0.5, -1.0, 2.0, 1.5])
        value, (by_rate, by_x) = fc.value_and_grad(loss, (0, 1))(0.3, x, wrap, saved)
        found.append([value.item(), by_rate, *by_x.tolist(), *x.tolist()])
    assert found[0] == found[1]
    assert saved[1] < saved[0] / 3


def test_it_is_the_plain_function_elsewhere(device):
    f = fc.checkpoint(lambda x: x * x)
    x = fc.to_device([3.0])
    assert (f(x).item(), stdlib.map(f, x).item(), fc.jvp(f, (x,), (x,))[1].item()) == (9, 9, 18)


def test_a_function_that_changes_is_refused(device):
    generator, state = stdlib.random.Generator(0), {}

    def rebinding(x):
        state["scale"] = state["scale"] * 2.0
        return x * state["scale"]

    for f in (lambda x: x * generator.uniform(size=2), rebinding):
        state["scale"] = fc.ones(2)
        with pytest.raises(RuntimeError, match="made other calls"):
            fc.grad(lambda x, f=f: stdlib.sum(fc.checkpoint(f)(x)))(fc.to_device(np.ones(2)))


def test_a_function_that_reads_something_else_is_refused(device):
    table, rng = fc.to_device([[1.0, 2.0], [3.0, 4.0]]), np.random.default_rng(0)
    for choices, apply in [
        (table, lambda x, row: x * row),
        ([fc.ones(2), fc.zeros(2)], lambda x, constant: x * constant),
        ([np.sin, np.cos], lambda x, function: function(x)),
        ([2, 2], lambda x, size: x * fc.to_device(rng.normal(size=size))),
    ]:
        stage = fc.checkpoint(lambda x, each=iter(choices), apply=apply: apply(x, next(each)))  # noqa: B008
        with pytest.raises(RuntimeError, match="made other calls"):
            fc.grad(lambda x, stage=stage: stdlib.sum(stage(x)))(fc.ones(2))


def test_it_may_make_its_own_constants(device):
    @fc.checkpoint
    def stage(x):
        constants = fc.zeros(2), fc.to_device(np.array([2.0, 3.0])), fc.stop_gradient(x)
        return (x + constants[0]) * constants[1] * constants[2], constants

    assert fc.grad(lambda x: stdlib.sum(stage(x)[0]))(fc.ones(2)).tolist() == [2, 3]


@fc.kernel
def advance(clock, shown):
    i = fc.global_idx()
    clock[i] += 1
    shown[i] = clock[i]


def test_another_array_cannot_stand_in_for_one_that_it_updates(device):
    @fc.checkpoint
    def stage(x):
        advance[1, 2](state["clock"], shown := fc.empty(2))
        return x * shown

    def f(x, is_swapped):
        y = stage(x)
        state["clock"] = spare if is_swapped else state["clock"]
        return stdlib.sum(y)

    for make in (fc.to_device, np.array) if device.is_host else (fc.to_device,):
        state, spare = {"clock": make([1.0, 2.0])}, make([5.0, 6.0])
        assert fc.grad(f)(fc.ones(2), False).tolist() == state["clock"].tolist() == [2, 3]
        with pytest.raises(RuntimeError, match="made other calls"):
            fc.grad(f)(fc.ones(2), True)


def test_it_cannot_update_a_constant_through_numpy():
    weights = fc.ones(2, device="cpu")
    alias = np.asarray(weights)

    @fc.checkpoint
    def stage(x):
        alias[:] += 1
        return x * weights

    with pytest.raises(RuntimeError, match="made other calls"):
        fc.grad(lambda x: stdlib.sum(stage(x)))(np.ones(2))
