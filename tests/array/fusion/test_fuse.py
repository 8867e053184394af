"""A fused function gives what the plain one does, in fewer kernels."""

import copy
import operator

import numpy as np
import pytest
from elements import Affine, Dual, affine_maps, assert_same, numbers
from support import assemble

import forgec as fc
from forgec import stdlib

SCALE = 2.0


@stdlib.fuse
def scaled(x):
    return x * SCALE + 1


def accumulating(x, y):
    total = alias = x * y
    total += 1
    total **= 2
    return alias


def softmax(x, y):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


ONE_KERNEL = {
    "chain": lambda x, y: np.where(x > y, np.sqrt(abs(x)) * 2, -(y**2)) / (1 + np.exp(x)),
    "bools": lambda x, y: ((x > 0) + (y > 0)) * ~(x > y),
    "promotion": lambda x, y: x.astype(np.int8) // 2 + y.astype(np.float16),
    "several results": lambda x, y: (x + y, *divmod(x, y)),
    "views of arguments": lambda x, y: x[1:].T - x.T[:, :-1] * y[:, None],
    "in place": accumulating,
    "a nested call": lambda x, y: scaled(x) - y,
    "sum": lambda x, y: ((x - y) ** 2).sum(axis=0),
    "softmax": softmax,
    "count": lambda x, y: np.sum(x > y),
    "mean": lambda x, y: np.mean(x * y, axis=1, keepdims=True),
    "var": lambda x, y: np.var(x * y, axis=0),
    "argmax": lambda x, y: (x - y).argmax(),
    "any": lambda x, y: (x * y > 3).any(axis=1),
    "cumsum": lambda x, y: np.cumsum(x * y, axis=1),
    "reduce": lambda x, y: stdlib.reduce((x + 1, y), max, map=lambda a, b: a * b),
    "scan": lambda x, y: stdlib.scan(x * y, min, reverse=True),
    "map": lambda x, y: stdlib.map(lambda a, i: a if i % 2 else 0.0, x * y, stdlib.indices(6)) * 2,
}
SEVERAL_KERNELS = {
    "a slice of a result": lambda x, y: np.diff(x * y) + (x + y)[:, 1:].reshape(4, -1),
    "a product": lambda x, y: np.tanh((x + 1) @ (y * 2)),
    "a mask": lambda x, y: (x * y)[x > 0] + 1,
    "a branch": lambda x, y: x + 1 if (x * y).sum() > 0 else x - 1,
    "an element as an index": lambda x, y: x[:, : y.argmax()] + 1,
    "a copy": lambda x, y: (operator.iadd(copy.copy(x), 1), x),
    "two shapes": lambda x, y: (x * 2, y * 2),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return numbers(rng, (4, 6), np.float32), numbers(rng, (6,), np.float32)


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_and_no_temporaries(device, data, plans, name):
    result = stdlib.fuse(ONE_KERNEL[name])(*map(fc.to_device, data))
    (plan,) = plans
    has_tree = name in ("cumsum", "scan") and not device.target.forward_progress  # of the tiles' totals
    assert len(plan.launches) == 1
    assert len(plan.allocations) == (len(result) if type(result) is tuple else 1) + has_tree
    assert_same(result, ONE_KERNEL[name](*data), device)


@pytest.mark.parametrize("name", SEVERAL_KERNELS)
def test_what_cannot_be_fused_is_still_right(device, data, name):
    function = SEVERAL_KERNELS[name]
    assert_same(stdlib.fuse(function)(*map(fc.to_device, data)), function(*data), device)


@pytest.mark.full
def test_a_long_loop(device, data):
    def iterate(x, y):
        for _ in range(150):
            x = x * 0.5 + y
        return x

    assert_same(stdlib.fuse(iterate)(*map(fc.to_device, data)), iterate(*data), device)


def test_fusing_changes_no_bit(device, data):
    x, y = map(fc.to_device, data)
    assert np.array_equal(stdlib.fuse(lambda x, y: x * y + x / 3)(x, y), x * y + x / 3)


def test_writes_happen_in_order(device, data):
    def step(x, y):
        before, doubled = x + 1, y * 2
        y[...] = doubled
        x += doubled
        x[0] = x[1] * y
        y -= 1
        x[x < 0] = 0
        np.cumsum(x * 2, axis=0, out=x)
        return before, doubled * 1, x - y

    moved = tuple(map(fc.to_device, data))
    assert_same((*stdlib.fuse(step)(*moved), *moved), (*step(*data), *data), device)


def test_an_update_is_one_kernel(device, data, plans):
    @stdlib.fuse
    def update(x, y, rate):
        x -= rate * (x - y)

    x, y = map(fc.to_device, data)
    update(x, y, rate=0.5)
    assert len(plans) == 1 and not plans[0].allocations
    assert_same(x, (data[0] + data[1]) / 2)


def test_captured_values_are_never_stale_and_keep_their_launcher(device, warm, monkeypatch):
    x, offsets = fc.arange(3.0), fc.zeros(3)
    total = stdlib.fuse(lambda x: (scaled(x) + offsets).sum())
    general = warm(lambda: total(x))
    for scale in (3.0, -1.0, 0.5):
        monkeypatch.setitem(globals(), "SCALE", scale)
        offsets = fc.to_device([scale, 0, 0])
        assert float(total(x)) == 4 * scale + 3
    assert not general


def test_a_number_that_is_used_twice_may_later_be_two(device, warm):
    x, two = fc.ones(3, np.float32), np.float32(2)
    mixed = stdlib.fuse(lambda x, a, b: stdlib.map(operator.sub, a, x * b))
    warm(lambda: mixed(x, two, two))
    assert mixed(x, two, np.float32(5)).tolist() == [-3] * 3


def test_structs(device):
    x = fc.ones(4, Dual)
    assert stdlib.fuse(lambda x: (x * x + 2 * x).sum())(x).item() == (12, 16)
    maps = fc.to_device(affine_maps(np.random.default_rng(0), (50,)))
    compose = stdlib.fuse(lambda f: np.cumprod(f * Affine(3, 1)))
    assert_same(compose(maps), stdlib.scan(maps * Affine(3, 1), operator.mul))


def test_results_are_the_kind_of_the_first_array(data):
    results = stdlib.fuse(lambda x, y: {"whole": x + y, "part": x[1] + y, "length": len(x)})(*data)
    assert [type(each) for each in results.values()] == [np.ndarray, np.ndarray, int]


@pytest.mark.full
def test_tensors(device):
    torch = pytest.importorskip("torch")
    if not device.name.startswith(("cpu", "cuda")):
        pytest.skip("torch has no such device")
    x = torch.arange(5.0, device=device.name)
    assert torch.equal(stdlib.fuse(lambda x: x[1:] * x[:-1])(x), x[1:] * x[:-1])


def test_it_compiles_to_one_kernel_with_vector_loads():
    x = np.zeros(1024, np.float32)
    fused = stdlib.fuse(lambda x, y: np.tanh(x * y + 0.5) - x**3)
    (kernel,) = fused.kernels(x, x.copy(), target="sm_90")
    assert kernel.ptx == assemble(fused, x, x.copy())
    assert "ld.global" in kernel.ptx and ".v4" in kernel.ptx and ".f64" not in kernel.ptx


def test_kernels_are_listed_in_order_and_their_writes_undone(device):
    def step(x):
        x += 1
        return x.astype(np.float64) if x.sum() == 6 else None

    x = fc.ones(3, np.float32)
    kernels = stdlib.fuse(step).kernels(x)
    assert ["float64" in kernel.ir() for kernel in kernels] == [False, True]
    assert x.tolist() == [1] * 3


def test_struct_operators_and_closures_join_the_kernel(device):
    scale = 3
    fused = stdlib.fuse(lambda x: stdlib.map(lambda d: d.value * scale * SCALE, x * x) + 1)
    assert len(fused.kernels(fc.ones(4, Dual))) == 1


def test_mistakes(device, data):
    x, y = map(fc.to_device, data)
    with pytest.raises(ValueError, match="broadcast"):
        stdlib.fuse(lambda x, y: x.T + y)(x, y)
    with pytest.raises(ValueError, match="read-only"):
        stdlib.fuse(lambda x, y: np.add(x, 1, out=np.broadcast_to(y, x.shape)))(x, y)
    with pytest.raises(ValueError, match="math must be"):
        stdlib.fuse(math="quick")(abs)
