"""torch's gradients and traces are right beside forgec's work, or are an error."""

import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import forgec as fc
from forgec import stdlib
from forgec.runtime.checking import CHECKED
from forgec.runtime.launcher import autograd

pytestmark = pytest.mark.full

# Enough calls for the later ones to use a launcher.
REPEATS = 12
NO_GRADIENT = "forgec computed a part of this result"


class Pair(NamedTuple):
    a: np.float32
    b: np.float32


@fc.kernel
def double(x, y):
    i = fc.global_idx()
    if i < len(y):
        y[i] = x[i] + x[i]


@fc.kernel
def multiply(a, b, out):
    i = fc.global_idx()
    if i < len(out):
        out[i] = a[i] * b[i]


@fc.kernel
def both(x, first, second):
    i = fc.global_idx()
    if i < len(x):
        first[i], second[i] = x[i] * second[i], first[i] * first[i]


def into(y, x):
    double.forall(len(y))(x, y)
    return y


def through_a_graph(torch, w):
    y = torch.zeros(4)
    with torch.no_grad(), fc.Graph() as graph:
        into(y, w)
    graph.replay()
    return y


def through_a_view(torch, w):
    base = w.new_zeros(2, 4)
    _, second = base
    into(second, w)
    assert torch.equal(second, 2 * w)
    return base


@pytest.fixture
def w(torch):
    return torch.arange(1.0, 5.0).requires_grad_()


def in_steps(torch, w):
    x, y = w * 1, torch.zeros_like(w)
    for _ in range(2):
        multiply.forall(4)(x, w, y)
        multiply.forall(4)(y, x, x)
    return x / 1000


def into_two_halves(torch, w):
    base = w.repeat(3)
    both.forall(4)(w, base[:4], base[8:])
    return base


@pytest.mark.parametrize(
    "compute",
    [
        lambda torch, w: stdlib.sum(w),
        lambda torch, w: stdlib.sort(-w),
        lambda torch, w: stdlib.select(w, lambda v: v > 2.5),
        lambda torch, w: stdlib.map(lambda i: w[i] * w[0], torch.arange(4)),
        lambda torch, w: stdlib.fuse(lambda x: x * (2 * x + 1)[::-1])(w),
        lambda torch, w: stdlib.softmax(w),
        lambda torch, w: stdlib.fill(w * 2, 0) + w,
        lambda torch, w: stdlib.scan(y := w * w, out=y),
        lambda torch, w: stdlib.matmul(w.expand(3, 4), w.unfold(0, 2, 1).repeat(2, 1)[:4]),
        lambda torch, w: stdlib.map(np.square, w.unfold(0, 2, 1)),
        lambda torch, w: into(torch.zeros_like(w), w),
        lambda torch, w: into(torch.zeros_like(w), fc.asarray(w) * 2),
        lambda torch, w: into(torch.zeros_like(w), fc.to_device(w)),
        through_a_view,
        in_steps,
        into_two_halves,
    ],
)
def test_work_joins_the_graph(torch, w, compute):
    assert torch.autograd.gradcheck(lambda w: compute(torch, w), w.double())


def test_a_detached_alias_stays_a_constant(torch, w):
    multiply.forall(4)(w, w.detach(), y := torch.zeros(4))
    assert torch.equal(torch.autograd.grad(y.sum(), w)[0], w)


def through_an_alias(torch, w):
    y = w * 1
    return into(y, y[:])


@pytest.mark.parametrize(
    "compute",
    [
        lambda torch, w: into(torch.zeros(4), stdlib.map(lambda v: Pair(v, v), w)["a"]),
        lambda torch, w: fc.grad(lambda x: stdlib.sum(x * x))(w),
        through_a_graph,
        through_an_alias,
    ],
)
def test_backward_fails_where_work_cannot_join(torch, w, compute):
    for _ in range(3):
        with pytest.raises(RuntimeError, match=NO_GRADIENT):
            ((w * w).sum() + compute(torch, w).sum()).backward()


def test_a_missing_rule_fails_only_backward(torch, w):
    _, edges = stdlib.histogram(w, 2)
    with pytest.raises(TypeError, match="histogram has no gradient"):
        edges.sum().backward()


def test_a_kernel_with_no_derivative_fails_only_backward(torch, w):
    @fc.kernel
    def bits(x, y):
        y[0] = fc.bitcast(fc.bitcast(x[0], np.int32) + 1, np.float32)

    bits[1, 1](w, y := torch.zeros(1))
    assert y > 1
    with pytest.raises(fc.CompileError, match="custom_vjp"):
        y.sum().backward()


def test_a_saved_tensor_must_not_change_unseen(torch, w):
    y = stdlib.map(np.square, x := w * 1)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_graph_frees_itself(torch, w):
    gc.disable()
    try:
        results = stdlib.max(w), into(torch.zeros(4), w), stdlib.softmax(w)
        references = [weakref.ref(each.grad_fn) for each in results]
        del results
        assert not any(each() for each in references)
    finally:
        gc.enable()


def test_what_needs_no_gradient_leaves_backward_alone(torch, w):
    for _ in range(REPEATS):
        assert stdlib.sum(w).item() == 10
        with torch.no_grad():
            scale = stdlib.sum(w)
        constants = scale, stdlib.sum(w.detach()), stdlib.sum(torch.ones(4)), stdlib.argmax(w)
        assert not any(each.requires_grad for each in constants)
        (gradient,) = torch.autograd.grad((w * sum(constants)).sum(), w)
        assert gradient.tolist() == [27] * 4


def test_a_kernel_may_step_a_parameter(torch, w):
    for _ in range(REPEATS):
        into(w, w)
        (gradient,) = torch.autograd.grad((w * w).sum(), w)
        assert w.is_leaf and torch.equal(gradient, 2 * w)
    assert w[0] == 2**REPEATS


@pytest.mark.parametrize(
    "write",
    [
        lambda x, graph: stdlib.fill(x, 0),
        lambda x, graph: into(x[1:], x[1:]),
        lambda x, graph: fc.asarray(x).__setitem__(0, 5),
        lambda x, graph: fc.asarray(x).copy_from(np.ones(4, np.float32)),
        lambda x, graph: fc.transfer(np.ones(4, np.float32), x),
        lambda x, graph: graph.replay(),
    ],
)
def test_every_write_raises_the_version(torch, w, write):
    x = torch.ones(4)
    with fc.Graph() as graph:
        into(x, x)
    for _ in range(REPEATS):
        loss = (w * x).sum()
        write(x, graph)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_read_leaves_the_version(torch):
    x = torch.ones(4)
    for _ in range(REPEATS):
        into(torch.zeros(4), x)
        stdlib.scan(x)
    assert x._version == 0


def test_inference_mode_works(torch, w):
    with torch.inference_mode():
        y = torch.zeros(4)
        for _ in range(REPEATS):
            assert stdlib.sum(into(y, w)) == 20
    assert into(y, w).tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("probed", [True, False])
def test_a_launcher_sees_what_its_example_did_not_have(torch, warm, monkeypatch, probed):
    assert autograd._fields() is not None
    if not probed:
        monkeypatch.setattr(autograd, "_fields", lambda: None)
    launch, x, y = double.with_options().forall(4), torch.ones(4), torch.zeros(4)
    general = warm(lambda: launch(x, y))
    view, version = x[:], y._version
    launch(view, y.detach())
    launch(view, y)
    assert y._version == version + 2 and not y.requires_grad
    x.requires_grad_()
    for source in (x, view):
        launch(source, y := torch.zeros(4))
        assert y.requires_grad
    assert len(general) == 2


def test_what_joins_nothing_keeps_the_launcher(torch, w, warm):
    warm(lambda: (stdlib.argmax(w), into(w, w)))
    with torch.no_grad():
        warm(lambda: stdlib.scan(w))


@pytest.mark.parametrize("warm_up", [0, 20])
def test_tracing_is_refused(torch, warm_up):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(5 + warm_up)
    wrapped = fc.asarray(x)
    for function in (lambda x: stdlib.scan(x) + 1, lambda x: into(x, x), lambda x: into(wrapped, wrapped)):
        for _ in range(warm_up):
            function(x)
        for trace in (make_fx(function), make_fx(function, pre_dispatch=True)):
            with pytest.raises(TypeError, match="make_fx"):
                trace(x)
        with pytest.raises(TypeError, match="jit.trace"):
            torch.jit.trace(function, x)


def test_an_operator_can_be_traced(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    @torch.library.custom_op("forgec_tests::scan", mutates_args=())
    def scan(x: torch.Tensor) -> torch.Tensor:
        return stdlib.scan(x)

    for traced in (
        make_fx(lambda x: scan(x))(torch.zeros(3)),
        torch.jit.trace(lambda x: scan(x), torch.zeros(3)),
    ):
        assert traced(torch.ones(3)).tolist() == [1, 2, 3]


def test_a_tangent_is_refused(torch):
    x, forward_mode = torch.ones(4), torch.autograd.forward_ad
    for _ in range(REPEATS):
        stdlib.scan(x)
    with forward_mode.dual_level():
        assert stdlib.scan(x)[-1] == 4
        with pytest.raises(TypeError, match="tangent"):
            stdlib.scan(forward_mode.make_dual(x, x))


def test_a_second_derivative_is_refused(torch):
    x = torch.ones(3, requires_grad=True)
    for _ in range(3):  # The later ones have no tape.
        with pytest.raises(RuntimeError, match="create_graph"):
            torch.autograd.functional.hessian(lambda x: stdlib.map(np.exp, x).sum(), x)


def squares(torch):
    """With a template, with a tape, and as an operator."""
    return (
        lambda x: stdlib.map(np.square, x),
        lambda x: stdlib.map(lambda v: v * v, x),
        fc.torch_op(lambda x: x * x),
    )


def test_a_cotangent_may_be_sparse_or_have_no_memory(torch, w):
    def row(y):
        return torch.nn.functional.embedding(torch.tensor([1]), y, sparse=True)

    for square in squares(torch):
        for after, expected in ((row, [0, 0, 6, 8]), (torch.sgn, [0, 0, 0, 0])) * 2:
            assert torch.autograd.grad(after(square(w.view(2, 2))).sum(), w)[0].tolist() == expected


def test_backward_has_its_callers_settings_in_any_thread(torch, w, monkeypatch):
    passed_on, probe = [], w * 1
    probe.register_hook(lambda _: passed_on.append(torch._C._is_key_in_tls("context")))
    probe.sum().backward()
    if not all(passed_on):
        pytest.skip("this torch does not pass the caller's context to its backward thread")
    seen, launch = [], fc.Kernel._launch
    monkeypatch.setattr(fc.Kernel, "_launch", lambda *args: seen.append(fc.is_checked()) or launch(*args))
    for square in squares(torch):
        y = square(w)
        # Only a GPU's backward pass has a thread of its own, so this stands in for that thread's state.
        y.register_hook(lambda _: CHECKED.set(False) and None)
        seen.clear()
        with fc.checked():
            y.sum().backward()
        assert seen and all(seen)
