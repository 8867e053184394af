"""torch's tensors as views, and what torch has to know of the work on them. torch is never imported."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, Protocol, cast

import numpy as np

from forgec import lazy
from forgec.backends import library_streams
from forgec.backends.device import Allocation
from forgec.backends.registry import find_device
from forgec.libraries import imported
from forgec.runtime.taping import TAPE, UNRECORDED
from forgec.runtime.views import Loan, View
from forgec.types.dtypes import to_dtype
from forgec.types.scalars import SCALARS

# A tensor, or forgec's own memory: either may hold values that depend on a tensor with a gradient.
Carrier = Any


class Autograd(Protocol):
    """What makes work a node of torch's graph. `forgec.array`, a layer above, supplies it."""

    def join(self, effects: Any) -> bool:
        """For a launch or a copy that is about to run. False if it cannot join."""

    def call(
        self, primitive: Any, args: tuple[Any, ...], kwargs: dict[str, Any], views: Sequence[View]
    ) -> Any:
        """Makes the call, or gives NotImplemented if it cannot join."""

    def repeat(self, primitive: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The same, quickly, for a call like an earlier one."""


class _NotImported:
    """Stands in until its first use imports the module that replaces it."""

    def repeat(self, *call: Any) -> Any:
        return NotImplemented  # There has been no earlier call.

    def __getattr__(self, name: str) -> Any:
        lazy.load("forgec.array.gradients")
        return getattr(autograd, name)


autograd = cast(Autograd, _NotImported())

_NAMED = {scalar.name: scalar for scalar in SCALARS if not scalar.weak}
_USE_AN_OPERATOR = "wrap the call in fc.torch_op"


class TensorLoan(Loan):
    """The holder is the tensor. The loan holds its storage too, which outlives `tensor.data = ...`."""

    __slots__ = ("_place", "_storage")

    def __init__(self, tensor: Any, storage: Any) -> None:
        super().__init__(tensor, stream_ordered=True)
        self._storage = storage
        self._place = storage.data_ptr(), storage.nbytes()

    def check(self) -> None:
        if (self._storage.data_ptr(), self._storage.nbytes()) != self._place:
            raise ValueError(
                "the tensor behind this array has moved or freed its data, as resize_() and share_memory_() "
                "do: wrap the tensor, or capture the graph, again"
            )


def view_of(tensor: Any) -> View:
    _refuse_tracing()
    _refuse_lazy(tensor)
    dtype, place = numpy_dtype(tensor.dtype), tensor.device
    if place.type not in ("cpu", "cuda"):
        raise ValueError(f"tensors on {place} are not supported")
    try:
        storage = tensor.untyped_storage()
        loan = TensorLoan(tensor, storage) if storage.device.type == place.type else None
        pointer = tensor.data_ptr() if loan and storage.data_ptr() else 0
    except RuntimeError:
        loan, pointer = None, 0
    if not pointer and tensor.numel():
        raise TypeError(
            "the tensor has no memory: its storage has been freed, or it is under tracing or vmap, "
            f"where you have to {_USE_AN_OPERATOR}"
        )
    device = find_device(str(place) if place.type == "cuda" else "cpu")
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    library_queue = None if device.is_host else library_streams.of_torch(device)
    view = View(device, pointer, tuple(tensor.shape), strides, dtype, loan, True, library_queue)
    if pointer and view.extent()[1] > storage.data_ptr() + storage.nbytes():
        raise ValueError("the tensor's storage has been resized, and no longer holds all its elements")
    return view


def record(effects: Any) -> None:
    """Before some work runs, adds it to torch's graph, and raises torch's version counters."""
    reads, writes = effects
    torch = imported("torch")
    if torch is None:
        return
    tensors = [view.holder for view in (*reads, *writes) if isinstance(view.owner, TensorLoan)]
    if tensors:
        _refuse_tracing()
        _refuse_tangents(tensors)
    follow(effects)
    for view in writes:
        if isinstance(view.owner, TensorLoan):
            torch.autograd.graph.increment_version(view.holder)


def follow(effects: Any) -> None:
    """If some work's results need a gradient, it joins torch's graph, or else they are marked."""
    reads, writes = effects
    if is_recording() and must_join(
        _carriers((*reads, *writes)), _carriers(filter(is_differentiable, writes))
    ):
        if not autograd.join(effects):
            inherit_gradient(reads, writes)


def joined(primitive: Any, args: tuple[Any, ...], kwargs: dict[str, Any], views: Sequence[View]) -> Any:
    """If one of these arrays needs a gradient, the call's result as a node of torch's graph."""
    is_needed = any(map(needs_gradient, views)) and is_recording()
    return autograd.call(primitive, args, kwargs, views) if is_needed else NotImplemented


def is_recording() -> bool:
    torch = imported("torch")
    return torch is not None and torch.is_grad_enabled() and not UNRECORDED.get() and TAPE.get() is None


def must_join(sources: Sequence[Carrier], targets: Sequence[Carrier]) -> bool:
    needing = (each.history if isinstance(each, Allocation) else each for each in sources)
    is_needed = any(tensor is not None and tensor.requires_grad for tensor in needing)
    return is_needed and is_recording() and any(map(takes_history, targets))


def takes_history(target: Any) -> bool:
    """A leaf has no history. Writing one is an optimiser's step, as under `torch.no_grad()`."""
    if not isinstance(target, sys.modules["torch"].Tensor):
        return isinstance(target, Allocation)
    base = target if target._base is None else target._base
    is_parameter = any(each.is_leaf and each.requires_grad for each in (target, base))
    return (base.is_floating_point() or base.is_complex()) and not (is_parameter or base.is_inference())


def inherit_gradient(reads: Sequence[View], writes: Sequence[View]) -> None:
    if imported("torch"):
        mark_dependent(_carriers((*reads, *writes)), _carriers(filter(is_differentiable, writes)))


def needs_gradient(view: View) -> bool:
    """Whether its values depend on a tensor that requires a gradient."""
    if isinstance(view.owner, Allocation):
        return view.owner.history is not None and view.owner.history.requires_grad
    return isinstance(view.owner, TensorLoan) and view.holder.requires_grad


def is_differentiable(view: View) -> bool:
    """Integers have no gradient. A struct may hold floats."""
    return view.dtype.kind not in "biu"


def mark_dependent(sources: Sequence[Carrier], targets: Sequence[Carrier]) -> None:
    """If any source needs a gradient, a `backward` that reaches a target fails, and so is never wrong."""
    torch = sys.modules["torch"]
    if not is_recording():
        return
    allow_writes(source for source in sources if not isinstance(source, Allocation))
    needing = (each.history if isinstance(each, Allocation) else each for each in sources)
    needing_gradients = [tensor for tensor in needing if tensor is not None and tensor.requires_grad]
    if not (needing_gradients and targets):
        return
    # One node stands for the whole call, so that a source which is also a target is read before it changes.
    history = _no_gradient().apply(torch.empty((), device="cpu"), *needing_gradients)
    for target in targets:
        if isinstance(target, Allocation):
            target.history = history
        elif takes_history(target):
            # The mark goes on the base, so that every view of the written memory has it.
            _no_gradient().apply(target if target._base is None else target._base, history)


def _carriers(views: Iterable[View]) -> list[Carrier]:
    return [view.holder for view in views if isinstance(view.owner, TensorLoan | Allocation)]


def allow_writes(tensors: Iterable[Any]) -> None:
    """torch refuses any use of a result of `unbind` or `split` once its base is written, even forwards."""
    autograd = sys.modules["torch"]._C._autograd
    for tensor in tensors:
        if (
            tensor._is_view()
            and autograd._get_creation_meta(tensor) == autograd.CreationMeta.MULTI_OUTPUT_NODE
        ):
            autograd._set_creation_meta(tensor, autograd.CreationMeta.DEFAULT)


@functools.cache
def _no_gradient() -> Any:
    function: Any = sys.modules["torch"].autograd.Function

    class ForgecNoGradient(function):
        @staticmethod
        def forward(context: Any, target: Any, *sources: Any) -> Any:
            context.mark_dirty(target)
            return target

        @staticmethod
        def backward(context: Any, gradient: Any) -> NoReturn:
            raise RuntimeError(
                "forgec computed a part of this result, and has no gradient for it: "
                "an array of structs, a graph, and a kernel that writes one of two tensors that share memory "
                "cannot join torch's graph: wrap the whole computation in fc.torch_op, or detach() its inputs"
            )

    return ForgecNoGradient


def _refuse_tracing() -> None:
    proxies = imported("torch.fx.experimental.proxy_tensor")
    if sys.modules["torch"].jit.is_tracing():
        raise TypeError(f"torch.jit.trace would not record this call: {_USE_AN_OPERATOR}")
    if proxies is not None and proxies.get_proxy_mode() is not None:
        raise TypeError(f"tracing by make_fx or torch.export would not record this call: {_USE_AN_OPERATOR}")


def _refuse_tangents(tensors: Iterable[Any]) -> None:
    forward_mode = sys.modules["torch"].autograd.forward_ad
    if any(forward_mode.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise TypeError(f"the tensor has a forward-mode tangent, which would be lost: {_USE_AN_OPERATOR}")


def _refuse_lazy(tensor: Any) -> None:
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError("sparse and nested tensors are not supported: make a dense one")
    if tensor.is_conj():
        raise ValueError(
            "the tensor is lazily conjugated, so its memory holds other values: call resolve_conj()"
        )
    if tensor.is_neg():
        raise ValueError("the tensor is lazily negated, so its memory holds other values: call resolve_neg()")


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype:
    scalar = _NAMED.get(str(dtype).removeprefix("torch."))
    if scalar is None:
        raise TypeError(f"{dtype} elements are not supported")
    return to_dtype(scalar)
