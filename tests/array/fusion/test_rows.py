"""Reductions and scans join the kernels around them, in every class of size."""

import operator

import numpy as np
import pytest
from elements import Affine, affine_maps, assert_same
from folding import TINY

import forgec as fc
from forgec import stdlib
from forgec.stdlib.planning import tables
from forgec.stdlib.rows import launching, policy

full = pytest.mark.full


def integers(shape, seed=0):
    return np.random.default_rng(seed).integers(-50, 50, shape).astype(np.int32)


def launches(plans):
    return [launch for plan in plans for launch in plan.launches]


def home(launch):
    """Where a launch keeps its rows."""
    if launch.kernel.__name__ != "run_rows":
        return "stages"
    chosen = launch.args[-1]
    if chosen.is_held:
        return {0: "block", 1: "thread"}.get(chosen.lanes, "lanes")
    if launch.kernel._options.cluster > 1:
        return "cluster"
    return "stash" if launch.shared_bytes else "memory"


def centred(x):
    gap = x - x.max(-1, keepdims=True)
    total = gap.sum(-1, dtype=np.int32)
    return gap * 3 + total[..., None], total


def running(x):
    sums = np.cumsum(x - x.min(-1)[..., None], -1, np.int32) % 7
    return sums - sums.max(-1, keepdims=True), sums.argmax(-1)


# With the tiny table, a thread holds two vectors of four, and a block has 64 threads.
CLASSES = {
    "lanes": (70, 12),
    "block": (3, 300),
    "stash": (2, 2700),
    "cluster": (2, 1100),
    "memory": (2, 1100),
    "stages": (2, 1100),
}


@pytest.fixture(params=CLASSES)
def size_class(request, device, monkeypatch):
    if request.param in ("memory", "stages"):
        monkeypatch.setattr(launching, "select_cluster", lambda *_: None)
    if request.param == "cluster":
        if not device.target.has_tma:
            pytest.skip("this device has no clusters")
        monkeypatch.setattr(policy, "_RESIDENT", 128)
    if request.param == "stages":
        monkeypatch.setattr(policy, "_SMALL_JOB", 0)
    with tables.use(TINY):
        yield request.param


@pytest.mark.parametrize("function", [centred, pytest.param(running, marks=full)])
def test_each_class_of_size(device, size_class, plans, function):
    x = integers(CLASSES[size_class])
    on_device = fc.to_device(x)
    plans.clear()
    assert_same(stdlib.fuse(function)(on_device), function(x), device)
    if device.target.warp_size == 32:
        first, *others = launches(plans)
        assert home(first) == size_class and bool(others) == (size_class == "stages")


@full
def test_structs_keep_their_order_without_races(device, size_class):
    def compose(maps):
        before = stdlib.scan(maps, operator.mul, axis=1, exclusive=True, init=Affine(3, 1))
        return before * stdlib.reduce(maps * before, operator.mul, axis=1, keepdims=True)

    maps = fc.to_device(affine_maps(np.random.default_rng(0), CLASSES[size_class]))
    with fc.checked():
        fused = stdlib.fuse(compose)(maps)
    with tables.use(tables.shipped(device.target.name)):
        assert_same(fused, compose(maps))


@full
def test_in_place_without_races(device, size_class, plans):
    def shift(x):
        x -= x.max(1, keepdims=True)

    x = integers(CLASSES[size_class])
    on_device = fc.to_device(x)
    plans.clear()
    with fc.checked():
        stdlib.fuse(shift)(on_device)
    assert len(launches(plans)) == 1 + (size_class == "stages")
    shift(x)
    assert_same(on_device, x)


@full
@pytest.mark.parametrize("size_class", ["stash", "cluster"], indirect=True)
def test_a_stash_of_a_wider_type_than_the_rows(device, size_class):
    def widened(x):
        wide = (x.astype(np.int32) * 1000 - 7) * 3 + 1
        return ((wide - wide.min(-1, keepdims=True)) % 101).astype(np.int16)

    x = integers((2, 2200)).astype(np.int16)
    with fc.checked():
        assert_same(stdlib.fuse(widened)(fc.to_device(x)), widened(x), device)


@full
def test_more_totals_than_a_cluster_has_room_for(device):
    fused = stdlib.fuse(lambda x: x + sum((x * k).var(-1, keepdims=True) for k in range(9)))
    with fc.checked():
        result = fused(fc.arange(190_000).reshape(1, -1) % 2 * 2.0)
    np.testing.assert_allclose(result.numpy()[0, :2], [204, 206])


@pytest.mark.parametrize("length", [2, pytest.param(33, marks=full), 160, pytest.param(70_000, marks=full)])
def test_the_devices_own_table(device, length):
    x = integers((9, length))
    assert_same(stdlib.fuse(running)(fc.to_device(x)), running(x), device)


# Each has its count of kernels.
FUNCTIONS = {
    "columns": (1, lambda x: x - x.sum(0)),
    "two axes": (1, lambda x: (y := x.reshape(2, 3, 6)) - y.max((0, 2))[:, None]),
    "everything": (1, lambda x: x * (x - x.min()).sum()),
    "totals alone": (1, lambda x: (x.sum(1), (x * x).mean(1), x.argmin(1))),
    "a variance": (1, lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, ddof=1).reshape(-1, 1)),
    "NumPy's reshapes": (1, lambda x: np.squeeze(np.expand_dims(x.sum(1), (0, 2)) + x, 0) * 2),
    "a strided row": (1, lambda x: x[::-1, ::2] + np.any(x[:, ::-2] > 40, 1, keepdims=True)),
    "rows, then columns": (2, lambda x: (x - x.max(1, keepdims=True)).sum(0)),
    "both at once": (2, lambda x: x - x.max(1, keepdims=True) - x.max(0)),
    "a total in another row": (2, lambda x: x - x.sum(1)),
    "a total that spreads further": (2, lambda x: x.sum(1)[:, None] * x[0, :4]),
    "a result that is summed too": (1, lambda x: (y := x * 2, y - y.sum(1, keepdims=True))),
    "two shapes of one array": (2, lambda x: (m := x.max(1)) + m[:, None]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_where_a_graph_is_cut(device, plans, name):
    (count, function), x = FUNCTIONS[name], integers((6, 6))
    on_device = fc.to_device(x)
    plans.clear()
    assert_same(stdlib.fuse(function)(on_device), function(x), device)
    assert len(launches(plans)) == count


def test_scans_in_both_directions(device):
    def both(x):
        later = stdlib.scan(x, axis=1, reverse=True, init=5) - x.max(1, keepdims=True)
        return stdlib.scan(later, max, axis=1) + 1

    x = fc.to_device(integers((3, 10)))
    assert_same(stdlib.fuse(both)(x), both(x))
    assert len(stdlib.fuse(both).kernels(x)) == 2


def test_a_view_of_a_pending_array_shares_its_memory(device):
    def update(x):
        total, least = x.sum(1), x.min(1)
        column, row = total[:, None], least[None]
        before = column + 0
        column += 1
        least -= 1
        return total, column, before, row

    x = integers((3, 4))
    results = stdlib.fuse(update)(fc.to_device(x))
    assert_same(results, update(x))
    assert results[0].pointer == results[1].pointer


def test_a_pending_array_may_be_reshaped_in_any_way(device):
    def reshapes(x):
        copy, same = (x + 1).reshape(3, 1, 4), x + 2
        copy, view = copy.reshape(3, 4, copy=True), same.reshape(4, 3)
        view += 1
        return copy, same, (x + 3).reshape(2, 6, order="F")

    x = fc.to_device(integers((3, 4)))
    assert_same(stdlib.fuse(reshapes)(x), reshapes(x))


def test_a_total_that_is_looked_at_is_not_taken_again(device, plans):
    def steps(x):
        total = x.sum()
        y = x - total
        return y if total * 2 > 0 else -y

    x = fc.ones(5, np.int64)
    plans.clear()
    assert stdlib.fuse(steps)(x).tolist() == [-4] * 5
    assert [each.kernel.__name__ for each in launches(plans)] == ["run_rows", "map_fragments"]


def test_new_lengths_reuse_the_schedule_and_the_launcher(device, warm):
    def run(rows, length):
        x = np.arange(rows * length, dtype=np.float32).reshape(rows, length) % 7
        result = stdlib.fuse(lambda x: x - x.mean(1, keepdims=True))(fc.to_device(x))
        np.testing.assert_allclose(result.numpy(), x - x.mean(1, keepdims=True), atol=1e-5)

    general = warm(lambda: run(5, 1024))
    run(7, 1008)
    assert not general


def test_checked_mode_still_tests_an_operator(device):
    fused = stdlib.fuse(lambda x: x + stdlib.reduce(x, operator.sub))
    with pytest.raises(fc.KernelError, match="not associative"), fc.checked():
        fused(fc.arange(8))
        fc.synchronize()
