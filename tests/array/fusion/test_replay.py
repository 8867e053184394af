"""A pure function's calls are replayed, and that changes nothing."""

import functools
import math
import types

import numpy as np
import pytest

import forgec as fc
from forgec import stdlib
from forgec.array.fusion.purity import Guards, Impure
from forgec.array.fusion.tracing import Trace

SHIFT = 1
SETTINGS = types.SimpleNamespace(shift=1)
LOG = []


@pytest.fixture
def traces(monkeypatch):
    """An item for each call that runs its function."""
    made, run = [], Trace.run
    monkeypatch.setattr(Trace, "run", lambda *args: made.append(None) or run(*args))
    return made


def shifted(x, by=0):
    return x + SHIFT + by


def centred(x, g, axis=1):
    y = shifted(x[:, 1:]) * g[1:]
    return y - y.sum(axis, keepdims=True), x, y.max()[None], len(x)


def values(seed, kind=fc.to_device):
    rng = np.random.default_rng(seed)
    return kind(rng.integers(9, size=(3, 5))), kind(rng.integers(9, size=5))


def tensor(x):
    return pytest.importorskip("torch").from_numpy(x)


@pytest.mark.parametrize("kind", [fc.to_device, np.asarray, pytest.param(tensor, marks=pytest.mark.full)])
def test_the_third_call_is_a_replay(device, traces, kind):
    fused = stdlib.fuse(centred)
    for seed in range(4):
        x, g = values(seed, kind)
        result, expected = fused(x, g, axis=1), centred(*values(seed, np.asarray))
        assert result[1] is x and result[3] == 3 and type(result[0]) is type(result[2]) is type(x)
        assert [each.tolist() for each in result[:3]] == [each.tolist() for each in expected[:3]]
    assert len(traces) == 2


def test_a_partial_is_replayed_until_its_keywords_change(device, traces):
    function = functools.partial(shifted)
    fused, x = stdlib.fuse(function), fc.zeros(3, int)
    for by in (0, 5, 7):
        function.keywords.update({"by": by} if by else {})
        assert [fused(x).tolist() for _ in range(4)] == [[1 + by] * 3] * 4
    assert len(traces) == 3 * 2


def test_a_replay_sees_each_change(device, monkeypatch):
    scale = 2
    fused, x = stdlib.fuse(lambda x, k: shifted(x) * scale * k), fc.ones(3, int)

    def thrice(*args):
        (result,) = {repr(fused(*args).tolist()) for _ in range(3)}
        return result

    assert thrice(x, 1) == "[4, 4, 4]" and thrice(x, 1.0) == "[4.0, 4.0, 4.0]"
    assert thrice(x[:1], 0.0) == "[0.0]" and thrice(x[:1], -0.0) == "[-0.0]"
    scale = 3
    assert thrice(x, 1) == "[6, 6, 6]"
    monkeypatch.setitem(globals(), "SHIFT", 2)
    assert thrice(x, 1) == "[9, 9, 9]"
    monkeypatch.setattr(shifted, "__defaults__", (1,))
    assert thrice(x, 1) == "[12, 12, 12]"
    monkeypatch.setitem(globals(), "shifted", abs)
    assert thrice(x, 1) == "[3, 3, 3]"


def test_arguments_that_come_to_overlap(device, traces):
    @stdlib.fuse
    def step(x, y):
        doubled = y * 2
        x += 1
        return doubled

    for _ in range(3):
        x = fc.ones(2, int)
        assert step(x, fc.ones(2, int)).tolist() == x.tolist() == [2, 2]
    assert len(traces) == 2
    x = fc.ones(2, int)
    assert step(x, x[:]).tolist() == [2, 2]


@pytest.mark.parametrize("kind", [fc.to_device, np.asarray, pytest.param(tensor, marks=pytest.mark.full)])
def test_arguments_that_overlap_only_at_first(device, kind):
    @stdlib.fuse
    def keep(old, new):
        old[...] = new
        return new * 2

    x, y = kind(np.zeros(2)), kind(np.ones(2))
    for new in (x[:], x[:], x[:], y):
        keep(x, new)
    assert x.tolist() == [1, 1]


@pytest.mark.full
@pytest.mark.parametrize("at_first", ["no_grad", "enable_grad"])
def test_a_gradient_after_calls_without_one(at_first):
    torch = pytest.importorskip("torch")

    @stdlib.fuse
    def update(x, y):
        x += y * y
        return x * y

    with getattr(torch, at_first)():
        for _ in range(3):
            update(torch.ones(2), torch.ones(2, requires_grad=at_first == "no_grad"))
    y = torch.ones(2, requires_grad=True)
    update(torch.ones(2), y).sum().backward()
    assert y.grad.tolist() == [4, 4]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 2 else x - 1,
        lambda x: x[x > 1] + 1,
        lambda x: x + x[0],
        lambda x: stdlib.map(lambda i: x[i % 2], x),
    ],
)
def test_what_depends_on_elements_is_never_replayed(device, function):
    fused = stdlib.fuse(function)
    for items in ([2, 3], [2, 3], [2, 3], [1, 0]):
        x = fc.to_device(items)
        assert fused(x).tolist() == function(x).tolist()


def counting():
    count = 0

    def function(x):
        nonlocal count
        count += 1
        return x

    return function


def with_setting(x):
    return x + with_setting.eps


with_setting.eps = 1


def catching(x):
    try:
        return x + 1
    except ValueError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + SETTINGS.shift,
        lambda x: LOG.append(x),
        lambda x: x + np.random.rand(),
        lambda x: x + id(x),
        lambda x: x + x.pointer,
        lambda x: print(x.shape),
        lambda x: np.save("x", x.shape),
        lambda x: [vars(each) for each in (np,)],
        lambda x, log=LOG: log.append(x),
        lambda x: fc.zeros(1) + x,
        functools.partial(shifted, by=LOG),
        functools.partial(LOG.append),
        counting(),
        catching,
        with_setting,
    ],
)
def test_what_is_not_pure(function):
    with pytest.raises(Impure):
        Guards(function, lambda _: None)


def test_what_is_pure():
    assert Guards(
        lambda x: sum(np.linalg.norm(x.T) * math.sqrt(k) for k in range(x.ndim)), lambda _: None
    ).hold()
