"""A call on tensors that is like an earlier one joins torch's graph without a tape, and means the same."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forgec as fc
from forgec import stdlib
from forgec.array.gradients import autograd, repeating

pytestmark = [pytest.mark.full, pytest.mark.unportable]

# A fused function is traced twice, a tape makes a template, and a backward pass is recorded.
WARM_UP_CALLS = 4
FACTOR = 2.0


@stdlib.fuse
def both(a, b):
    return a + b, (a * b).sum(-1, keepdims=True)


@stdlib.fuse
def sliced(a, b):
    return a[:, :2] * a[:, 2:] + b.T[1:3].T


@fc.kernel
def square(x):
    x[0, 0] *= x[0, 0]


def cases(torch):
    return {
        "product": (lambda a, b: stdlib.matmul(a, b.T), lambda a, b: a @ b.T),
        "broadcast": (lambda a, b: stdlib.map(np.multiply, a, b[:1].expand(3, 4)), lambda a, b: a * b[:1]),
        "sum": (lambda a, b: stdlib.sum(a, axis=0) + b, lambda a, b: a.sum(0) + b),
        "norm": (lambda a, b: stdlib.rms_norm(a, b[1]), lambda a, b: torch.rms_norm(a, (4,), b[1], 1e-6)),
        "overlapping views": (
            lambda a, b: stdlib.matmul(a[:, ::2], a[:, 1::2].T) + b[:, :3],
            lambda a, b: a[:, ::2] @ a[:, 1::2].T + b[:, :3],
        ),
        "views inside": (sliced, lambda a, b: a[:, :2] * a[:, 2:] + b[:, 1:3]),
        "halves": (lambda a, b: both(*(a * b).chunk(2, 1))[0], lambda a, b: sum((a * b).chunk(2, 1))),
        "one of two results": (lambda a, b: both(a, b)[1], lambda a, b: (a * b).sum(-1, keepdim=True)),
    }


def random(torch):
    return torch.nn.Parameter(torch.randn(3, 4, dtype=torch.float64))


def repeated(torch, x):
    """A product whose node has no tape."""
    for _ in range(2):
        y = stdlib.matmul(x, x.detach().clone().T)
    assert y.grad_fn.name() == "ForgecPrimitiveBackward"
    return y


@pytest.mark.parametrize("name", cases(None))
def test_repeated_calls_need_no_tape_and_no_rule(torch, name, monkeypatch):
    ours, theirs = cases(torch)[name]
    for call in range(WARM_UP_CALLS + 2):
        if call == WARM_UP_CALLS:
            monkeypatch.setattr(autograd, "_Tape", None)
            monkeypatch.setattr(repeating.Template, "_apply_rule", None)
        inputs = random(torch), random(torch)
        found, expected = ours(*inputs), theirs(*inputs)
        cotangent = torch.randn_like(expected)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, inputs, cotangent) for y in (found, expected)))


def test_each_call_gets_the_gradients_of_its_own_arguments(torch):
    for _ in range(WARM_UP_CALLS):
        a, b = random(torch), random(torch)
        for pair in ((a, a), (a, b), (a.detach(), b), (a, b.detach()), (a, b.T.contiguous().T)):
            for cotangent in (a.detach(), torch.ones_like(a[0, 0]).expand(3, 4), torch.randn_like(a)):
                found, expected = (
                    torch.autograd.grad(y, (a, b), cotangent, retain_graph=True, allow_unused=True)
                    for y in (stdlib.map(np.multiply, *pair), torch.mul(*pair))
                )
                torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["float64", "complex128"])
def test_the_gradient_of_a_transposed_matrix_lies_as_that_does(torch, name):
    for _ in range(WARM_UP_CALLS):
        x, weight, cotangent = (torch.randn(n, 4, dtype=getattr(torch, name)) for n in (2, 4, 2))
        b = weight.requires_grad_().T
        found, expected = (torch.autograd.grad(y, b, cotangent)[0] for y in (stdlib.matmul(x, b), x @ b))
        torch.testing.assert_close(found, expected)
        assert found.stride() == b.stride()


def test_attention_splits_and_joins_heads_with_no_copy(torch, monkeypatch):
    for call in range(WARM_UP_CALLS + 1):
        if call == WARM_UP_CALLS:
            monkeypatch.setattr(repeating.Template, "_apply_rule", None)
        qkv = torch.randn(2, 5, 3, 2, 4, requires_grad=True)
        inputs = [x.transpose(1, 2) for x in qkv.unbind(2)]
        found, expected = stdlib.attention(*inputs), torch.nn.functional.scaled_dot_product_attention(*inputs)
        ours, theirs = (torch.autograd.grad(y, inputs, expected.detach()) for y in (found, expected))
        torch.testing.assert_close((found, ours), (expected, theirs), rtol=1e-4, atol=1e-4)
    assert all(x.transpose(1, 2).is_contiguous() for x in (found, *ours))


def test_gradients_share_no_memory(torch):
    for _ in range(WARM_UP_CALLS):
        a, b, cotangent = random(torch), random(torch), torch.ones(3, 4, dtype=torch.float64)
        stdlib.map(np.add, a, b).backward(cotangent)
        a.grad += 1
        assert (a.grad == 2).all() and (b.grad == 1).all() and (cotangent == 1).all()


def test_a_function_of_the_user_is_read_each_time(torch, monkeypatch):
    scale, x = lambda value: FACTOR * value, random(torch)
    for factor in (2.0, 2.0, 2.0, 3.0):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        y = stdlib.map(scale, x).sum()
        monkeypatch.setitem(globals(), "FACTOR", 0.0)
        assert (torch.autograd.grad(y, x)[0] == factor).all()


def test_a_kernel_may_overwrite_what_was_kept_and_torch_may_not(torch):
    a, w = random(torch), random(torch)
    for _ in range(WARM_UP_CALLS):
        b = 1 * w
        y = stdlib.matmul(a, b.T).sum()
        square[1, 1](b)
        torch.testing.assert_close(*(torch.autograd.grad(z, (a, w)) for z in (y, (a @ w.T).sum())))
    y = stdlib.matmul(a, b.T).sum()
    b.add_(1)
    square[1, 1](b)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_threads_may_build_graphs_at_once(torch):
    def train(_):
        w = random(torch)
        ours, theirs = 1 * w, 1 * w
        for _ in range(20):
            ours, theirs = stdlib.map(np.add, stdlib.map(np.sin, ours), w), theirs.sin() + w
            ours = stdlib.map(np.sin, ours, out=ours)
            theirs = theirs.sin()
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), w) for y in (ours, theirs)))

    train(0)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(train, range(12)))
    finally:
        sys.setswitchinterval(interval)


def test_a_node_frees_what_it_kept(torch):
    y = repeated(torch, random(torch))
    kept = weakref.ref(y.grad_fn.node.kept[0])
    y.sum().backward(retain_graph=True)
    y.sum().backward()
    assert kept() is None
    with pytest.raises(RuntimeError, match="freed by an earlier"):
        y.sum().backward()
