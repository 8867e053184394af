"""Host programs that launch kernels, write in place and alias have the right gradient, or an error."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from differences import require_derivatives

import forgec as fc
from forgec import stdlib
from forgec.array.gradients import saving


@fc.kernel
def step(stiffness, x, v):
    i = fc.global_idx()
    if i < len(x):
        v[i] -= 0.1 * stiffness * math.sin(x[i])
        x[i] += 0.1 * v[i]


@fc.kernel
def multiply(a, b, out):
    i = fc.global_idx()
    if i < len(out):
        out[i] = a[i] * b[i]


def simulate(stiffness, x, v, steps=5):
    for _ in range(steps):
        step.forall(len(x))(stiffness, x, v)
    return stdlib.sum(x * v)


def vector(*values):
    return fc.to_device(np.array(values or (0.5, -1.0, 2.0, 1.5)))


def squares(x):
    return stdlib.sum(x * x)


def test_a_simulation_steps_in_place(device):
    require_derivatives(simulate, 1.5, vector(), vector(1.0, 2.0, 0.0, -1.0))


def test_a_kernel_s_arguments_may_alias_or_be_captured(device):
    def f(x, k):
        @fc.kernel
        def scale(out):
            out[fc.global_idx()] *= 2 * k * x[0]

        y = x[1:].copy()
        multiply.forall(3)(y, y, y)
        scale[1, 3](y)
        return y

    require_derivatives(f, vector(), 0.3)


def test_an_argument_is_differentiated_apart_from_its_aliases(device):
    x = vector()
    a, b = fc.grad(lambda a, b: stdlib.sum(a * b * b * x), (0, 1))(x, x)
    np.testing.assert_allclose([a, b], [x.numpy() ** 3, 2 * x.numpy() ** 3])
    for f in (lambda a, b: squares(a.__imul__(b)) + squares(b), lambda a, b: squares(b.__imul__(a))):
        with pytest.raises(ValueError, match="shares memory"):
            fc.grad(f)(x, x)
    times_x = fc.kernel(lambda a, out: multiply(a, x, out))[1, 4]
    assert fc.grad(lambda a: times_x(a, y := fc.empty(4)) or stdlib.sum(y))(x).tolist() == x.tolist()
    state = fc.to_device(np.ones((4, 2)))
    assert fc.grad(simulate, (1, 2))(1.0, state[:, 0], state[:, 1])[0].shape == (4,)


def test_what_a_function_read_may_change_afterwards(device):
    weights = vector()

    def f(x):
        for power in (2, 3):
            x = stdlib.map(lambda v, i: v * weights[i] * power, x, stdlib.indices(4))  # noqa: B023
            weights[...] += 1
        return stdlib.sum(x)

    start = weights.numpy()
    np.testing.assert_allclose(fc.grad(f)(vector()), 6 * start * (start + 1))
    np.testing.assert_array_equal(weights, start + 2)


def test_a_changed_attribute_is_refused(device):
    class Settings:
        scale = 2.0

    def f(x):
        y = stdlib.map(lambda v: v * Settings.scale, x)
        Settings.scale += 1
        return stdlib.sum(y)

    with pytest.raises(RuntimeError, match="has changed"):
        fc.grad(f)(vector())


def test_numpy_may_change_a_captured_array_unseen():
    weights = np.ones(3)

    def f(x):
        for _ in range(2):
            weights[:] += 1
            x = x * weights
        return stdlib.sum(x)

    gradient = fc.grad(f)(np.ones(3))
    assert type(gradient) is np.ndarray and gradient.tolist() == [6, 6, 6]


def test_a_pullback_outlives_writes_and_runs_twice(device):
    x, weights = vector(), vector()
    expected = 2 * x.numpy() ** 2
    y, pullback = fc.vjp(lambda x, n: x * x * weights, x, 3)
    for array in (x, y, weights):
        array[...] = 0
    for _ in range(2):
        gradient, nothing = pullback(fc.ones(4))
        np.testing.assert_allclose(gradient, expected)
        assert nothing is None


def test_gradients_share_no_memory(device):
    cotangent = vector()
    a, b = fc.vjp(lambda a, b: (a.copy(), b), vector(), vector())[1]((cotangent, cotangent))
    assert len({a.pointer, b.pointer, cotangent.pointer}) == 3


class Spring(NamedTuple):
    stiffness: float
    count: int


@dataclasses.dataclass(frozen=True)
class Model:
    spring: Spring
    scale: np.float32
    rest: fc.Array


def test_a_gradient_has_its_argument_s_form(device):
    def f(model):
        return stdlib.sum(model.rest * model.spring.stiffness) * model.scale * model.spring.count

    value, found = fc.value_and_grad(f)(Model(Spring(2.0, 3), np.float32(4), vector().astype(np.float32)))
    assert (value.dtype, value.item(), found.spring, found.scale) == (np.float32, 72, Spring(36.0, 0), 18)
    assert (type(found.spring.stiffness), type(found.scale)) == (float, np.float32)
    assert (found.rest.dtype, found.rest.tolist()) == (np.float32, [24] * 4)


def test_a_function_of_numbers(device):
    assert fc.value_and_grad(lambda k: k * k if k > 0 else 0.0)(3.0) == (9, 6)
    assert fc.value_and_grad(lambda k: k * k if k > 0 else 0.0)(-3.0) == (0, 0)
    assert fc.jvp(lambda a, b: a * b, (3.0, 2.0), (None, 1.0)) == (6, 3)


@pytest.mark.parametrize(
    "leak",
    [
        lambda x, k: x.sum().item(),
        lambda x, k: float(x[0]),
        lambda x, k: math.exp(k),
        lambda x, k: np.asarray(x),
        lambda x, k: x.tolist(),
        lambda x, k: x.__dlpack__(),
        lambda x, k: fc.transfer(x, np.empty(4)),
        lambda x, k: stdlib.sum([x[0], x[1]]),
        lambda x, k: x.view(np.int64) + 1,
    ],
)
def test_a_gradient_cannot_leave_sight(device, leak):
    with pytest.raises(TypeError, match="fc.stop_gradient"):
        fc.grad(leak, (0, 1))(vector(), 1.0)


def test_another_library_s_array_is_not_written():
    out = np.zeros(4)
    for write in (lambda x: stdlib.copy(x, out), lambda x: multiply.forall(4)(x, x, out)):
        with pytest.raises(TypeError, match="fc.stop_gradient"):
            fc.grad(write)(np.ones(4))
    assert not out.any()
    # As an argument, it is an fc.Array.
    gradient = fc.grad(lambda x, y: multiply.forall(4)(x, x, y) or stdlib.sum(y))(np.full(4, 3.0), out)
    assert (gradient.tolist(), out.tolist()) == ([6] * 4, [9] * 4)


def test_comparing_printing_and_stopping_are_fine(device):
    def f(x, k):
        assert (
            x[0] > 0 and x[0] and f"{x[0]:.1f} {k} {x[:1]} {k!r}" == "0.5 2.0 [0.5] 2.0" and "0.5" in repr(x)
        )
        return squares(fc.to_device(x)) * fc.stop_gradient(x[2]).item() * fc.stop_gradient(k)

    gradient, zero = fc.grad(f, (0, 1))(vector(), 2.0)
    assert (gradient.tolist(), zero) == ([4, -8, 16, 12], 0)


def test_a_missing_rule_matters_only_if_it_is_reached(device):
    def f(x, is_used):
        _, edges = stdlib.histogram(x, 2)
        return squares(edges if is_used else x)

    assert fc.grad(f)(vector(), False).tolist() == [1, -2, 4, 3]
    with pytest.raises(TypeError, match="stdlib.histogram has no gradient"):
        fc.grad(f)(vector(), True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.grad(lambda x: x)(vector()), "gives one float"),
        (lambda: fc.grad(squares)(fc.arange(3)), "holds no floats"),
        (lambda: fc.grad(squares, 1)(vector()), "names argument 1"),
        (lambda: fc.grad(lambda x: squares(fc.grad(squares)(x)))(vector()), "do not nest"),
        (lambda: fc.vjp(lambda x: x, vector())[1](vector(1.0)), "must be float64 of shape"),
        (lambda: fc.jvp(squares, vector(), vector()), "are tuples"),
    ],
)
def test_mistakes_are_named(device, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@fc.custom_vjp
def clipped(x, limit):
    return x


clipped.defvjp(lambda x, limit: (clipped(x, limit), limit), lambda limit, g: (np.minimum(g, limit), None))


def test_a_custom_rule_serves_the_host_and_kernels(device):
    assert fc.grad(lambda x: squares(clipped(x, 2.0)))(vector()).tolist() == [1, -2, 2, 2]
    inside = stdlib.map(
        lambda v: fc.grad(lambda u: clipped(u, 2.0) ** 2 * fc.stop_gradient(u / u))(v), vector()
    )
    assert inside.tolist() == [1, -2, 2, 2]
    with pytest.raises(TypeError, match="reverse mode"):
        fc.jvp(lambda x: clipped(x, 2.0), (vector(),), (vector(),))


def test_a_custom_rule_may_leave_forgec(device):
    exp = fc.custom_vjp(lambda x: fc.to_device(np.exp(x.numpy())))
    exp.defvjp(lambda x: (exp(x),) * 2, lambda y, g: (y.numpy() * g.numpy(),))
    require_derivatives(lambda x: exp(x).__imul__(x), vector(), forward=False)


def test_an_autotuned_kernel_counts_once(device):
    tuned = fc.autotune([{"max_threads": 32}, {"max_threads": 64}], quiet=True)(step)
    x, v = vector(), vector()
    slope = fc.grad(lambda k: tuned.forall(4)(k, x, v) or stdlib.sum(v))(1.0)
    assert slope == pytest.approx(-0.1 * np.sin(vector().numpy()).sum())


def test_another_thread_cannot_lose_a_gradient(device):
    x = vector()
    for _ in range(3):  # These write the launchers.
        squares(x)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(TypeError, match="another thread"):
            fc.grad(lambda y: pool.submit(squares, y).result())(x)
        assert pool.submit(squares, fc.grad(squares)(x)).result().item() == 30


def test_a_differentiated_number_stays_weak(device):
    def f(k, x):
        results = k * x, np.where(x > 0, x, 2 * k), x.clip(-k, k), fc.full(4, k, np.float32)
        assert {each.dtype for each in results} == {x.dtype}
        return stdlib.sum(np.stack(results))

    assert fc.grad(f)(1.25, vector().astype(np.float32)) == 3 + 2 + 2 + 4


def test_an_array_that_was_exported_takes_no_gradient():
    def f(x):
        y = fc.ones(2, device="cpu")
        alias = np.asarray(y)
        y *= x
        return stdlib.sum(y) * alias[0]

    with pytest.raises(TypeError, match="stop_gradient"):
        fc.grad(f)(fc.ones(2, device="cpu"))


def test_an_argument_keeps_its_strides(device):
    def f(x):
        x.reshape(-1)[...] = 0  # That is a copy.
        x[0] *= 2
        return stdlib.sum(x * x)

    x = fc.to_device([[1.0, 2.0], [3.0, 4.0]]).T[::-1]
    assert fc.grad(f)(x).tolist() == [[16, 32], [2, 6]]
    assert x.tolist() == [[4, 8], [1, 3]]


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: fc.to_device(x, "cpu")])
def test_a_write_through_an_earlier_alias_is_seen_or_refused(wrap):
    y = wrap(np.ones(2))
    aliases = {"y": [np.asarray(y)], "padding": [[n] for n in range(300)]}

    def changes_a_constant(x, y):
        product = x * y
        aliases["y"][0][:] += 1
        return stdlib.sum(product)

    def changes_a_result(x, y):
        y[...] = x
        aliases["y"][0][:] = 1  # It holds that already, but no longer depends on `x`.
        return stdlib.sum(y)

    assert fc.grad(changes_a_constant)(np.ones(2), y).tolist() == [1, 1]
    with pytest.raises(TypeError, match="go unseen"):
        fc.grad(changes_a_result)(np.ones(2), y)
    for f in (changes_a_constant, changes_a_result):
        with pytest.raises(ValueError, match="shares memory"):
            fc.grad(f, 1)(np.ones(2), y)


def test_only_what_could_change_is_copied(device, monkeypatch):
    copied, snapshot = [], saving.snapshot
    monkeypatch.setattr(saving, "snapshot", lambda array: copied.append(array.pointer) or snapshot(array))

    def f(x):
        pointers.append(x.pointer)
        multiply.forall(4)(x + 1, x + 1, y := fc.empty_like(x))
        step.forall(4)(0.0, fc.zeros(4), y)
        return y * y

    pointers, x = [], vector()
    assert fc.vjp(f, x)[1](fc.ones(4))[0].tolist() == [13.5, 0, 108, 62.5]
    assert pointers == [x.pointer]
    # `x` for the sums, and the position whose sine `step` takes. Its velocity is used only linearly.
    assert len(copied) == 2 and x.pointer in copied
