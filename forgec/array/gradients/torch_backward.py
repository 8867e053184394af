"""What a backward pass has to do first, when torch's engine calls it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any


def in_callers_context(backward: Callable[..., Any]) -> Callable[..., Any]:
    """torch runs a GPU's backward pass in another thread, where settings such as `fc.checked()` are unset."""
    native = sys.modules["torch"]._C

    @functools.wraps(backward)
    def call(*args: Any) -> Any:
        if not native._is_key_in_tls("context"):  # The engine passes this on, for `torch.compile`'s settings.
            return backward(*args)
        return native._get_obj_in_tls("context").copy().run(backward, *args)

    return call


def in_memory(tensor: Any) -> Any:
    """torch's own gradients may be sparse, lazily conjugated or negated, or zeros with no storage."""
    if tensor._is_zerotensor():
        return tensor.new_zeros(tensor.shape)
    return (tensor.to_dense() if tensor.is_sparse else tensor).resolve_conj().resolve_neg()


def refuse_create_graph() -> None:
    """With `once_differentiable`, `autograd.grad` would take the pass's result as constant."""
    if sys.modules["torch"].is_grad_enabled():
        raise RuntimeError(
            "forgec's gradients have no gradients of their own, so `create_graph=True` cannot pass through "
            "its work: take the inner derivative inside a kernel, with fc.grad"
        )
