"""`fuse` never changes a function's results, its writes, or what it does to objects and containers."""

import collections
import concurrent.futures
import types
from typing import NamedTuple

import numpy as np
import pytest

import forgec as fc
from forgec import stdlib

FACTOR = 1.0


@fc.kernel
def clear(x):
    if fc.global_idx() < len(x):
        x[fc.global_idx()] = 0


def test_an_attribute_keeps_its_value(device):
    class Total:
        x = fc.zeros(2)

        @stdlib.fuse
        def add(self, v):
            self.x = self.x + v

    total, v = Total(), fc.zeros(2)
    for value in (1, 2, 3):
        v[...] = value
        total.add(v)
    assert type(total.x) is fc.Array and total.x.tolist() == [6, 6]


def test_the_callers_own_containers_and_arrays_are_used(device):
    x = fc.ones(2)
    state, log = collections.OrderedDict(x=x), []

    @stdlib.fuse
    def step(state, log, a):
        assert a is x and isinstance(a + 1, fc.Array)
        state["x"] = state["x"] + 1
        log.append(log)
        return state, a

    first, second = step(state, log, x)
    assert first is state and second is x and log[0] is log and state["x"].tolist() == [2, 2]


def test_containers_of_numpy_arrays_keep_their_kind():
    kept = np.zeros(2)
    state = {"x": np.ones(2), "rest": [kept]}

    @stdlib.fuse
    def step(state):
        state["x"] = state["x"] + state["rest"][0] + 1
        return state

    assert step(step(state)) is state and state["rest"][0] is kept
    assert type(state["x"]) is np.ndarray and state["x"].tolist() == [3, 3]


def test_numpy_arrays_keep_their_kind_wherever_they_are_moved():
    x, own = np.ones(2), fc.ones(2)
    state, done = {"layers": [x], "own": own, "labels": np.array(["a", "b"])}, []

    @stdlib.fuse
    def step(state, done):
        done.append(state["layers"][0])
        state["layers"] = [each * 2 for each in state["layers"]]
        state["own"] = state["own"] + 1

    step(state, done)
    assert done[0] is x and type(state["own"]) is fc.Array and state["own"].tolist() == [2, 2]
    assert type(state["layers"][0]) is np.ndarray and state["layers"][0].tolist() == [2, 2]


def test_what_is_stored_beside_numpy_arrays_keeps_its_identity():
    own = fc.ones(2, device="cpu")
    history, state = [own], {"x": np.ones(2)}

    @stdlib.fuse
    def step(state):
        state["history"], state["own"] = history, own
        state["a"] = state["b"] = [state["x"] * 2]
        return state["a"]

    assert step(state) is state["a"] is state["b"] and state["a"][0].tolist() == [2, 2]
    assert state["history"] is history and state["own"] is own and history[0] is own


def test_no_way_out_of_the_call_sees_a_later_write(device):
    def fail(a):
        raise ValueError(a * 2)

    def close(a):
        b = a * 2
        return lambda: b

    a = fc.ones(2)
    with pytest.raises(ValueError) as caught:
        stdlib.fuse(fail)(a)
    closure = stdlib.fuse(close)(a)
    generator = stdlib.fuse(lambda a: (each for each in [a * 2]))(a)
    a[...] = 0
    assert [each.tolist() for each in (caught.value.args[0], closure(), next(generator))] == [[2, 2]] * 3


WRITES = {
    "copy_from": lambda a: a.copy_from(np.zeros(2)),
    "a kernel": lambda a: clear.forall(2)(a),
    "a view": lambda a: a[::-1].fill(0),
    "another type": lambda a: a.view(np.int64).fill(0),
    "a positional out": lambda a: stdlib.copy(fc.zeros(2), a),
    "an index array": lambda a: a.__setitem__([0, 1], 0),
    "a transfer": lambda a: fc.transfer(np.zeros(2), a),
    "gemv": lambda a: stdlib.gemv(fc.zeros((2, 2)), fc.ones(2), a),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_result_does_not_see_a_later_write(device, name):
    a = fc.ones(2)

    @stdlib.fuse
    def double(x):
        b = x * 2
        WRITES[name](a)
        return b

    assert double(a).tolist() == [2, 2] and a.tolist() == [0, 0]


def test_a_write_is_seen_at_once(device):
    @stdlib.fuse
    def update(x, alias):
        x -= 0.5 * x
        return alias.tolist()

    x = fc.ones(2)
    assert update(x, x[:]) == [0.5, 0.5]


def test_a_local_array_that_changes(device):
    @stdlib.fuse
    def rounds(y):
        w = fc.zeros(1)
        for _ in range(3):
            w += 1
            y = y + w
        return y

    assert rounds(fc.zeros(1)).item() == 6


def test_elements_and_full_reductions_are_values(device):
    @stdlib.fuse
    def swap(a):
        a[0], a[1] = a[1], a[0]
        total = before = a.sum() * 2
        total += a[0]
        return before, total

    a = fc.to_device([1.0, 2.0])
    assert [each.item() for each in swap(a)] == [6, 8] and a.tolist() == [2, 1]


def times_factor(v):
    return v * FACTOR


class Scaled(NamedTuple):
    value: np.float64

    def __neg__(self):
        return Scaled(self.value * FACTOR)


@pytest.mark.parametrize("way", ["cell", "helper", "attribute", "array", "method"])
def test_what_a_mapped_function_reads_may_change_afterwards(device, monkeypatch, way):
    settings, table = types.SimpleNamespace(), fc.zeros(1)
    ways = {
        "helper": lambda v: times_factor(v),
        "attribute": lambda v: v * settings.factor,
        "array": lambda v: v * table[0],
    }

    @stdlib.fuse
    def rounds(x):
        for s in (1.0, 2.0, 3.0):
            settings.factor = table[0] = s
            monkeypatch.setitem(globals(), "FACTOR", s)
            x = -x if way == "method" else stdlib.map(ways.get(way, lambda v: v * s), x)  # noqa: B023
        return x

    assert rounds(fc.ones(1, Scaled if way == "method" else float)).view(float).item() == 6


def test_a_mapped_function_fails_though_its_result_is_dropped(device):
    def positive(v):
        assert v > 0
        return v

    @stdlib.fuse
    def check(x):
        stdlib.map(positive, x)

    with pytest.raises(fc.KernelError):
        check(fc.zeros(1))
        fc.synchronize()


@pytest.mark.parametrize("way", ["closure", "attribute", "export", "local"])
def test_numpy_may_write_to_its_own_memory(way):
    data = np.ones(2)
    holder = types.SimpleNamespace(view=data[:])

    def by_closure(x, _):
        b = x * 2
        data[...] = 0
        return b

    def by_attribute(x, holder):
        b = x * 2
        holder.view[...] = 0
        return b

    def by_export(x, _):
        alias = np.asarray(x)
        b = x * 2
        alias[...] = 0
        return b

    def by_local(x, _):
        ones = np.ones(2)
        b = x + ones
        ones[...] = 0
        return b

    function = {"closure": by_closure, "attribute": by_attribute, "export": by_export, "local": by_local}[way]
    assert stdlib.fuse(function)(data, holder if way == "attribute" else None).tolist() == [2, 2]


def test_numpy_may_write_to_memory_that_it_was_lent():
    a = fc.ones(2, device="cpu")
    lent = np.asarray(a)
    assert stdlib.fuse(lambda x: (x * 2, lent.fill(0)))(a)[0].tolist() == [2, 2]

    @stdlib.fuse
    def lend(x):
        alias = np.asarray(x)
        return x * 2, alias.fill(0)

    assert lend(fc.ones(2, device="cpu"))[0].tolist() == [2, 2]


def test_a_functions_own_kernels_are_listed_and_undone(device):
    a = fc.ones(2)
    kernels = stdlib.fuse(lambda x: (x * 2, clear.forall(2)(x))).kernels(a, target="sm_90")
    assert ["clear" in kernel.ptx for kernel in kernels] == [False, True] and a.tolist() == [1, 1]


@pytest.mark.full
def test_torch_may_write_to_its_own_memory(device):
    torch = pytest.importorskip("torch")
    if not device.name.startswith(("cpu", "cuda")):
        pytest.skip("torch has no such device")
    tensor = torch.ones(2, device=device.name)

    @stdlib.fuse
    def double(x):
        b = x * 2
        tensor.zero_()
        return b

    assert double(tensor).tolist() == [2, 2]
    assert len(stdlib.fuse(lambda x: (x * 2 + 1).sum()).kernels(tensor)) == 1


@pytest.mark.full
def test_torch_may_write_to_memory_that_it_was_lent_and_may_pause_its_gradients(device):
    torch = pytest.importorskip("torch")
    if not device.name.startswith(("cpu", "cuda")):
        pytest.skip("torch has no such device")
    a = fc.ones(2)
    lent = torch.from_dlpack(a)
    assert stdlib.fuse(lambda x: (x * 2, lent.zero_()))(a)[0].tolist() == [2, 2]

    @stdlib.fuse
    def pause(w):
        b = w.copy() * 2
        with torch.no_grad():
            b.tolist()
        return b

    w = torch.ones(2, device=device.name, requires_grad=True)
    (pause(w) + w).sum().backward()
    assert w.grad.tolist() == [3, 3]


def test_a_graph_captures_only_its_own_work(device):
    graph = fc.Graph()

    @stdlib.fuse
    def capture(x, out):
        before = x * 2
        with graph:
            out[...] = before + x
        return before

    x, out = fc.ones(2), fc.zeros(2)
    assert capture(x, out).tolist() == [2, 2] and out.tolist() == [0, 0]
    x[...] = 5
    graph.replay()
    assert out.tolist() == [7, 7]
    x[...] = 0
    assert stdlib.fuse(lambda: (out * 2, graph.replay()))()[0].tolist() == [14, 14]


def test_another_thread_may_be_handed_a_result(device):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        fused = stdlib.fuse(lambda x: pool.submit(np.add, x * 2, 1).result())
        assert fused(fc.ones(2)).tolist() == [3, 3]


def test_another_thread_sees_a_write(device):
    @stdlib.fuse
    def bump(x, pool):
        x += 1
        return pool.submit(x.tolist).result()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert bump(fc.ones(2), pool) == [2, 2]


def test_a_total_that_does_not_fit_its_element_is_an_error(device):
    @stdlib.fuse
    def count(x, counts):
        counts[0] = x.sum()

    with pytest.raises(fc.KernelError, match="does not fit"):
        count(fc.full(2, 100), fc.zeros(1, np.int8))
        fc.synchronize()


def test_a_nested_call_keeps_its_own_math(device):
    inner = stdlib.fuse(lambda x: stdlib.map(lambda v: v * v + v, x), math="strict")
    kernels = stdlib.fuse(lambda x: inner(x)).kernels(fc.ones(4), target="sm_90")
    assert len(kernels) == 1 and "fma" not in kernels[0].ptx


@pytest.mark.full
def test_more_numbers_and_results_than_a_kernel_has_arguments(device):
    @stdlib.fuse
    def rounds(a):
        for _ in range(260):
            a = a * 0.5 + 1
        return a

    assert rounds(fc.zeros(1)).item() == 2 and len(rounds.kernels(fc.zeros(1), target="sm_90")) < 5
    many = stdlib.fuse(lambda a: [a + k for k in range(200)])(fc.zeros(1))
    assert [each.item() for each in many] == list(range(200))
