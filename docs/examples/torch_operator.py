"""`stdlib.linear_recurrence` as a PyTorch operator that has a gradient and works under `torch.compile`."""

import torch

from forgec import stdlib


@torch.library.custom_op("forgec_examples::linear_recurrence", mutates_args=())
def linear_recurrence(a: torch.Tensor, b: torch.Tensor, reverse: bool = False) -> torch.Tensor:
    """`h[t] = a[t] * h[t-1] + b[t]` along the last axis, for `a` and `b` of one shape and real type."""
    return stdlib.linear_recurrence(a, b, reverse=reverse)


@linear_recurrence.register_fake
def _(a, b, reverse=False):
    return b.new_empty(b.shape)


def _earlier(x, reverse):
    """Each element's predecessor, in the direction of the recurrence. The first has 0."""
    padded = torch.nn.functional.pad(x, (1, 1))
    return padded[..., 2:] if reverse else padded[..., :-2]


def _remember(ctx, inputs, output):
    a, _, ctx.reverse = inputs
    ctx.save_for_backward(a, output)


def _backward(ctx, grad_h):
    # The gradient is the same recurrence, run the other way: g[t] = a[t+1] * g[t+1] + grad_h[t].
    a, h = ctx.saved_tensors
    grad_b = linear_recurrence(_earlier(a, not ctx.reverse), grad_h, not ctx.reverse)
    return grad_b * _earlier(h, ctx.reverse), grad_b, None


linear_recurrence.register_autograd(_backward, setup_context=_remember)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a = torch.full((4,), 0.5, device=device, requires_grad=True)
    h = linear_recurrence(a, torch.ones(4, device=device))
    h.sum().backward()
    print(h.tolist(), a.grad.tolist())
