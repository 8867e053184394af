"""A kernel that works along rows adds up columns too."""

import numpy as np
import pytest
from elements import assert_same
from folding import TINY

import forgec as fc
from forgec import stdlib
from forgec.stdlib.planning import tables
from forgec.stdlib.rows import policy

full = pytest.mark.full


def both_ways(x, weight):
    centred = x - (x * weight).max(-1, keepdims=True)
    others = tuple(range(x.ndim - 1))
    return centred * weight, (centred * x).sum(others), x.mean(others, keepdims=True) + 1


def run(plans, function, shape):
    """The names of its kernels. Small whole numbers have the same sum in any order."""
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-5, 5, each).astype(np.float32) for each in (shape, shape[-1:]))
    moved = fc.to_device(x), fc.to_device(weight)
    plans.clear()
    with tables.use(TINY):
        assert_same(stdlib.fuse(function)(*moved), function(x, weight), moved[0].device)
    return [launch.kernel.__name__ for plan in plans for launch in plan.launches]


@pytest.fixture(autouse=True)
def small_jobs_count(monkeypatch):
    monkeypatch.setattr(policy, "_SMALL_JOB", 0)


@pytest.mark.parametrize("shape", [(67, 300), pytest.param((5, 41, 12), marks=full)], ids=["block", "lanes"])
def test_the_inputs_are_read_once(device, plans, shape):
    first, *others = run(plans, both_ways, shape)
    assert device.target.warp_size != 32 or (first == "sum_rows" and len(others) <= 2)


@full
def test_the_kernels_of_another_target():
    x, weight = np.ones((67, 300), np.float32), np.ones(300, np.float32)
    first, *_ = stdlib.fuse(both_ways).kernels(x, weight, target="sm_90")
    assert "sum_rows" in first.ptx and not first.resources.spill_bytes


@full
def test_without_races(device, plans):
    with fc.checked():
        run(plans, both_ways, (67, 100))


@full
def test_rows_that_the_registers_cannot_hold(device, plans, monkeypatch):
    monkeypatch.setattr(policy, "_SUMMED_CELLS", 64)
    assert "sum_rows" not in run(plans, both_ways, (70, 1100))


def test_a_sum_that_the_rows_need_comes_first(device, plans):
    assert "sum_rows" not in run(plans, lambda x, _: (x - x.sum(0)).max(1), (64, 12))


def test_a_sum_of_the_rows_totals(device, plans):
    assert "sum_rows" not in run(plans, lambda x, _: x.max(-1).sum(0), (33, 3, 4))


@full
def test_a_replay_suits_the_table(device):
    """Each table leaves another number of partial sums."""

    def centred_sums(x):
        return (x - x.max(1, keepdims=True)).sum(0, keepdims=True)

    x, fused = np.arange(67 * 300, dtype=np.float32).reshape(67, 300) % 7, stdlib.fuse(centred_sums)
    for table in (TINY, TINY, TINY, tables.shipped(device.target.name)):
        with tables.use(table):
            assert_same(fused(fc.to_device(x)), centred_sums(x), device)


@full
def test_a_norms_gradient_after_checked_mode():
    torch = pytest.importorskip("torch")
    x = torch.arange(67 * 40.0).reshape(67, 40) % 7
    expected = torch.nn.functional.rms_norm(x, (40,), eps=1e-6).mul(x).sum(0)
    for is_checked in (True, True, True, True, False):
        weight = torch.ones(40, requires_grad=True)
        with fc.checked(is_checked):
            stdlib.rms_norm(x.clone().requires_grad_(), weight).backward(x)
        torch.testing.assert_close(weight.grad, expected)
