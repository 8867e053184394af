"""`torch_op`: a function of `fc.Array`s as a custom operator of torch's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.gradients.operators import RECEIPT, Operator, Outline, Results
from forgec.array.gradients.torch_backward import in_callers_context, in_memory
from forgec.backends.device import Allocation, Device
from forgec.backends.registry import find_device
from forgec.runtime import layout
from forgec.runtime.interop import pytorch
from forgec.runtime.streams import current_queue, use_queue

# `kinds` has a letter for each argument: t for the next tensor, s for the next number, and n for None.
# The last result is the operator's receipt, whose rows are empty unless it `records`. It has a second axis if
# the function gives a tuple, since shapes are all that a trace learns of a call.
_FORWARD = "(Tensor[] tensors, Scalar[] numbers, str kinds, bool records) -> Tensor[]"
# `tensors` has the arguments, the cotangents and the receipt. `wanted` has the places that need gradients.
_BACKWARD = "(Tensor[] tensors, Scalar[] numbers, str kinds, int[] wanted) -> Tensor[]"

_serial_numbers = itertools.count()


def torch_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that works under `torch.compile(fullgraph=True)`, `torch.export` and `torch.func`.

    `function` takes `fc.Array`s, numbers and None, and gives a new array or a tuple of them. The shapes of
    its results and its gradient are derived.
    """
    import torch

    bodies = _Bodies(Operator(function))
    name = "".join(c for c in getattr(function, "__name__", "") if c.isascii() and c.isalnum())
    name = f"forgec::op{next(_serial_numbers)}_{name}"
    forward = torch.library.custom_op(name, bodies.forward, mutates_args=(), schema=_FORWARD)
    backward = torch.library.custom_op(
        f"{name}_backward", in_callers_context(bodies.backward), mutates_args=(), schema=_BACKWARD
    )
    forward.register_fake(bodies.fake)
    backward.register_fake(
        lambda tensors, numbers, kinds, wanted: [_empty_like(tensors[at]) for at in wanted]
    )
    for each in (forward, backward):
        each.register_vmap(functools.partial(_in_a_loop, each))

    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[0], output[-1])
        ctx.plain = inputs[1:3]

    def pull(ctx: Any, cotangents: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
        wanted = [at for at, is_needed in enumerate(needs) if is_needed]
        *arguments, receipt = ctx.saved_tensors
        tensors = [*arguments, *cotangents[:-1], receipt]
        found = dict(zip(wanted, _as_function(backward).apply((*ctx.plain, wanted), *tensors), strict=True))
        return [found.get(at) for at in range(len(needs))]

    def pull_lists(ctx: Any, cotangents: Any) -> Any:
        return pull(ctx, cotangents, ctx.needs_input_grad[0]), None if ctx.plain[0] else [], None, None

    forward.register_autograd(pull_lists, setup_context=remember)
    # torch.func does not take an operator's own gradient, but only an `autograd.Function`'s.
    transformable = _as_function(forward, remember, pull)

    @functools.wraps(function, updated=())
    def call(*args: Any) -> Any:
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        numbers = [x for x in args if isinstance(x, (bool, int, float, complex))]
        kinds = "".join(["t" if isinstance(x, torch.Tensor) else "n" if x is None else "s" for x in args])
        if not tensors or kinds.count("s") != len(numbers):
            raise TypeError("an operator takes tensors, Python numbers and None, and at least one tensor")
        # In forward mode an operator would drop its tangents, where an `autograd.Function` refuses them.
        if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
            results = transformable.apply((numbers, kinds, torch.is_grad_enabled()), *tensors)
        else:
            results = forward(tensors, numbers, kinds, torch.is_grad_enabled())
        return results[0] if results[-1].ndim == 1 else tuple(results[:-1])

    return call


@functools.cache
def _as_function(operator: Any, remember: Any = None, pull: Any = None) -> Any:
    import torch

    class ForgecOperator(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(plain: Any, *tensors: Any) -> Any:
            return tuple(operator(list(tensors), *plain))

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            if remember is not None:
                remember(ctx, (inputs[1:], *inputs[0]), output)

        @staticmethod
        def backward(ctx: Any, *cotangents: Any) -> Any:
            if pull is None:
                raise RuntimeError("the gradient of an fc.torch_op has no gradient of its own")
            return None, *pull(ctx, cotangents, ctx.needs_input_grad[1:])

    return ForgecOperator


class _Bodies:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def fake(self, tensors: Any, numbers: Any, kinds: str, records: bool) -> list[Any]:
        import torch
        from torch.utils._python_dispatch import _disable_current_modes

        # The function needs real lengths, so the graph is specialised to these.
        outlines = [Outline(tuple(map(int, x.shape)), pytorch.numpy_dtype(x.dtype)) for x in tensors]
        numbers = [x.node.guard_int("", 0) if isinstance(x, torch.SymInt) else _plain(x) for x in numbers]
        with _disable_current_modes(), _without_autocast():
            results = self._operator.results(_device_of(tensors[0]), _arguments(outlines, numbers, kinds))
        return [_empty(tensors[0], outline) for outline in (*results.outlines, _receipt(results, records))]

    def forward(self, tensors: Any, numbers: Any, kinds: str, records: bool) -> list[Any]:
        arrays = _as_arrays(tensors)
        device, args = arrays[0].device, _arguments(arrays, numbers, kinds)
        with use_queue(current_queue(device, arrays)), _without_autocast():
            results = self._operator.forward(device, args)
            outline = _receipt(self._operator.results(device, args), records)
            if records:
                return _as_tensors(
                    [*results, self._operator.receipt(device).reshape(outline.shape)], tensors[0]
                )
            return [*_as_tensors(results, tensors[0]), _empty(tensors[0], outline)]

    def backward(self, tensors: Any, numbers: Any, kinds: str, wanted: Any) -> list[Any]:
        arrays, places = _as_arrays(tensors), [at for at, kind in enumerate(kinds) if kind == "t"]
        args, cotangents = _arguments(arrays, numbers, kinds), arrays[len(places) : -1]
        with use_queue(current_queue(arrays[0].device, arrays)), _without_autocast():
            gradients = self._operator.backward(args, [places[at] for at in wanted], cotangents, arrays[-1])
            return _as_tensors(gradients, tensors[0])


def _receipt(results: Results, records: bool) -> Outline:
    row = RECEIPT.shape if records else (0,)
    return RECEIPT._replace(shape=row if results.is_single else (1, *row))


def _without_autocast() -> Any:
    """It is usually on in the forward pass alone, and the function has to do the same in both."""
    import torch

    return torch._C._DisableAutocast()


def _plain(number: Any) -> Any:
    return number if isinstance(number, bool | int | float | complex) else float(number)


def _device_of(tensor: Any) -> Device:
    return find_device(str(tensor.device) if tensor.device.type == "cuda" else "cpu")


def _arguments(arrays: Sequence[Any], numbers: Sequence[Any], kinds: str) -> list[Any]:
    sources = {"t": iter(arrays), "s": iter(numbers), "n": itertools.repeat(None)}
    return [next(sources[kind]) for kind in kinds]


def _as_arrays(tensors: Sequence[Any]) -> list[Array]:
    return [creation.asarray(in_memory(x.detach())) for x in tensors]


def _as_tensors(arrays: Sequence[Array], model: Any) -> list[Any]:
    """An operator's results are contiguous, as its fake promises, and share no memory with anything."""
    tensors, seen = [], set()
    for array in arrays:
        is_own = (
            isinstance(array.owner, Allocation) and not array.owner.is_exported and array.owner not in seen
        )
        array = array if is_own and array.writable and layout.is_contiguous(array) else array.copy()
        seen.add(array.owner)
        tensors.append(creation.like(model, array))
    return tensors


def _empty(model: Any, outline: Outline) -> Any:
    import torch

    return model.new_empty(outline.shape, dtype=getattr(torch, outline.dtype.name))


def _empty_like(tensor: Any) -> Any:
    return tensor.new_empty(tensor.shape)


def _in_a_loop(operator: Any, info: Any, axes: Any, tensors: Any, *plain: Any) -> Any:
    """A kernel is written for the ranks of its arrays, so `vmap` calls it for each item of the batch."""
    import torch

    if not info.batch_size:
        raise ValueError("an fc.torch_op cannot be mapped over an empty batch")
    items = [
        operator(
            [x if axis is None else x.select(axis, at) for x, axis in zip(tensors, axes[0], strict=True)],
            *plain,
        )
        for at in range(info.batch_size)
    ]
    results = [torch.stack(parts) for parts in zip(*items, strict=True)]
    return results, [0] * len(results)
