"""`fc.torch_op` and `fc.jax_op`, under each transformation."""

import collections
import logging
import math
import operator
import types
import weakref

import numpy as np
import pytest
from support import slow_fill

import forgec as fc
from forgec import stdlib

pytestmark = pytest.mark.full


@fc.kernel
def gate(x, g, power, y):
    i = fc.global_idx()
    if i < len(x):
        y[i] = g[i] * math.sin(x[i]) ** power


def gated(x, g, power):
    y = fc.empty_like(x)
    gate.forall(len(x))(x, g, power, y)
    return stdlib.cumsum(y), stdlib.argmax(x).astype(np.int32)


def loss_by(xp, op=None):
    """The loss through the operator, or else in the library's own terms."""

    def loss(x, g):
        y = op(x, g, 2)[0] if op else xp.cumsum(g * xp.sin(x) ** 2, 0)
        return (y * y).sum()

    return loss


def test_torch_differentiates_compiles_and_exports(torch):
    op = fc.torch_op(gated)
    loss, plain = loss_by(torch, op), loss_by(torch)
    args = tuple(torch.randn(10, dtype=torch.float64)[::2].requires_grad_() for _ in range(2))
    assert op(*args, 2)[1] == args[0].argmax()
    assert torch.autograd.gradcheck(loss, args)

    class Module(torch.nn.Module):
        def forward(self, x, g):
            return loss(x, g)

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for f in (compiled, torch.export.export(Module(), args).module()):
        torch.testing.assert_close(
            torch.autograd.grad(f(*args), args), torch.autograd.grad(plain(*args), args)
        )
    shorter = tuple(x[1:].detach() for x in args)
    torch.testing.assert_close(compiled(*shorter), plain(*shorter))


def test_torch_func_maps_and_differentiates(torch):
    x, g = torch.randn(3, 5, dtype=torch.float64), torch.randn(5, dtype=torch.float64)
    op, func = fc.torch_op(gated), torch.func
    for transform in (
        lambda f: func.vmap(func.grad(f, 1), (0, None))(x, g),
        lambda f: func.grad(lambda x: func.vmap(f, (0, None))(x, g).sum())(x),
        lambda f: func.jacrev(f)(x[0], g),
    ):
        torch.testing.assert_close(transform(loss_by(torch, op)), transform(loss_by(torch)))
    with pytest.raises(RuntimeError, match="no gradient of its own"):
        func.grad(lambda x: func.grad(loss_by(torch, op))(x, g).sum())(x[0])
    forward_mode = torch.autograd.forward_ad
    with forward_mode.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        op(forward_mode.make_dual(g, g), g, 2)


def test_what_an_operator_cannot_promise_is_refused(torch):
    w, generator = torch.randn(4, requires_grad=True), stdlib.random.Generator(0)
    for f, message in (
        (lambda x: x * w, "captures a tensor"),
        (lambda x: stdlib.select(x, lambda v: v > 100), "may depend only"),
        (lambda x: x * generator.uniform(size=4), "other work each time"),
        (lambda x: x.__iadd__(1), "read-only"),
        (lambda x: 1.0, "must give an fc.Array"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            fc.torch_op(f)(w * 1).sum().backward()


class Settings:
    scale, steps = 2.0, 0


def test_what_an_operator_captures_may_change_only_between_steps(torch):
    settings, table, weights = Settings(), fc.ones(2, np.float32), torch.ones(2)
    op = fc.torch_op(lambda x: x * settings.scale * table * weights)
    x = torch.zeros(2, requires_grad=True)  # The result is the same whatever changes.
    for f in (op, torch.compile(op, fullgraph=True, backend="aot_eager")):
        for change in (
            lambda: setattr(settings, "scale", settings.scale + 1),
            lambda: table.__iadd__(1),
            lambda: weights.add_(1),
        ):
            old = f(x).sum()
            change()
            new = f(x).sum()
            settings.steps += 1
            slope = settings.scale * table.tolist()[0] * weights.tolist()[0]
            assert torch.autograd.grad(new, x)[0].tolist() == [slope, slope]
            with pytest.raises(RuntimeError, match="has changed since its forward pass"):
                old.backward()


def test_an_operator_sees_what_it_reads_indirectly(torch):
    weight, config, names = torch.ones(1), collections.UserDict(k=1), types.SimpleNamespace(times=2)
    weight.scale = 1
    scheduler = torch.optim.lr_scheduler.ExponentialLR(torch.optim.SGD([torch.ones(1)]), 0.5)
    scheduler.optimizer.step()
    settings, scale_of = Settings(), operator.attrgetter("scale")
    proxy, configured = weakref.proxy(settings), type("Meta", (type,), {"scale": 1})("Configured", (), {})
    x, log = torch.ones(1, requires_grad=True), logging.getLogger("operator")
    for factor, change in (
        (lambda: weight.scale, lambda: setattr(weight, "scale", 2)),
        (lambda: proxy.scale, lambda: setattr(settings, "scale", 3)),
        (lambda: scale_of(settings), lambda: setattr(settings, "scale", 4)),
        (lambda: configured.scale, lambda: setattr(type(configured), "scale", 2)),
        (lambda: config["k"], lambda: config.update(k=2)),
        (lambda: scheduler.get_last_lr()[0], scheduler.step),
        (
            lambda: names.times if hasattr(names, "times") else 1 / names.over,
            lambda: vars(names).update(over=vars(names).pop("times")),
        ),
    ):
        y = fc.torch_op(lambda x, factor=factor: log.debug("called") or x * factor())(x)
        log.info("nothing has changed")
        assert torch.autograd.grad(y, x, retain_graph=True)[0] == y
        change()
        with pytest.raises(RuntimeError, match="has changed since its forward pass"):
            y.backward()


def test_putting_a_captured_tensor_back_leaves_its_version(torch):
    """A checkpoint does that on any device, and on a GPU so does each function of the library."""
    weights, x = torch.full((2,), 3.0), torch.ones(2, requires_grad=True)
    y = (x * weights).sum()
    stage = fc.checkpoint(lambda x: stdlib.sum(x * weights))
    assert fc.grad(stage)(torch.ones(2)).tolist() == torch.autograd.grad(y, x)[0].tolist() == [3, 3]


def test_jax_tells_equal_numbers_apart(jax):
    op = fc.jax_op(np.copysign)
    assert [op(jax.numpy.ones(()), zero) for zero in (0.0, -0.0)] == [1, -1]


def test_a_tuple_of_one_result_stays_a_tuple(torch):
    op = fc.torch_op(lambda x: (2 * x,))
    for f in (op, torch.compile(op, fullgraph=True, backend="aot_eager")):
        x = torch.ones(1, 2, requires_grad=True)
        (y,) = f(x)
        assert y.tolist() == torch.autograd.grad(y.sum(), x)[0].tolist() == [[2, 2]]
        with torch.no_grad():
            assert type(f(x)) is tuple


def test_autocast_does_not_reach_an_operator(torch):
    op, x = fc.torch_op(lambda x: x * (3 if torch.is_autocast_enabled("cpu") else 2)), torch.ones(1)
    with torch.autocast("cpu"):
        y = op(x.requires_grad_())
    assert y == torch.autograd.grad(y, x)[0] == 2


def test_jax_refuses_a_captured_value_that_has_changed(jax):
    settings = Settings()
    y, pullback = jax.vjp(fc.jax_op(lambda x: x * settings.scale), jax.numpy.ones(2))
    assert pullback(y)[0].tolist() == [4, 4]
    settings.scale = 3.0
    with pytest.raises(Exception, match="has changed since its forward pass"):
        pullback(y)[0].block_until_ready()


def test_jax_orders_an_operator_in_its_stream(device, jax):
    """XLA's work before and after it is still queued when the operator is called."""
    n = 2**10 if device.is_host else 2**22

    def doubled(x):
        slow_fill[1, 1](two := fc.zeros(1, np.float32), 2.0)
        return x * two

    def loss(x):
        for _ in range(3):
            x = op(jax.numpy.roll(x, 1) + x.mean()) / 2
        return x.sum()

    op = fc.jax_op(doubled)
    value, slope = jax.jit(jax.value_and_grad(lambda k: loss(jax.numpy.full(n, k)) / n))(1.0)
    assert np.allclose([value, slope], 8, rtol=1e-3)


def test_jax_compiles_maps_and_differentiates(jax):
    rng, jnp, op = np.random.default_rng(0), jax.numpy, fc.jax_op(gated)
    x, g = (jnp.asarray(rng.normal(size=shape), np.float32) for shape in ((3, 5), 5))
    assert op(x[0], g, 2)[1] == x[0].argmax()
    for transform in (
        lambda f: jax.jit(jax.value_and_grad(f, (0, 1)))(x[0], g),
        lambda f: jax.jit(jax.vmap(jax.grad(f, 1), (0, None)))(x, g),
        lambda f: jax.grad(lambda x: jax.vmap(f, (0, None))(x, g).sum())(x),
    ):
        for found, expected in zip(
            *(jax.tree.leaves(transform(loss_by(jnp, each))) for each in (op, None)), strict=True
        ):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_jax_gets_complex_gradients_in_its_own_convention(jax):
    def slope(f):
        return jax.grad(lambda z: (f(z) * (3 + 1j)).imag.sum())(jax.numpy.array([1 + 2j, 3 - 1j]))

    np.testing.assert_allclose(slope(fc.jax_op(lambda z: z * z)), slope(lambda z: z * z), rtol=1e-6)
