"""`jax_op`: a function of `fc.Array`s as an operation that JAX can compile, differentiate and map."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from forgec.array.core import Array
from forgec.array.gradients.elements import has_floats
from forgec.array.gradients.operators import RECEIPT, Operator, Outline
from forgec.backends.device import Device
from forgec.backends.registry import find_device
from forgec.frontend.interface import exact_key
from forgec.runtime.interop import dlpack
from forgec.runtime.streams import use_queue
from forgec.runtime.views import Loan, contiguous_strides
from forgec.stdlib import elementwise
from forgec.types.dtypes import from_dtype


def jax_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """An operation that works under `jax.jit`, `grad` and `vmap`, on XLA's own buffers and in its stream.

    `function` takes `fc.Array`s and plain values, and gives a new array or a tuple of them. The shapes of its
    results and its gradient are derived.
    """
    import jax

    operator = Operator(function)

    @functools.lru_cache(maxsize=64)
    def specialized(signature: tuple[Any, ...], key: Hashable) -> Callable[..., Any]:
        """`key` tells apart values that are equal, as 0.0 and -0.0 are."""
        return _specialize(operator, signature)

    @functools.wraps(function, updated=())
    def call(*args: Any) -> Any:
        args = tuple(jax.numpy.asarray(x) if isinstance(x, np.ndarray) else x for x in args)
        arrays = [x for x in args if isinstance(x, jax.Array)]
        if not arrays:
            raise TypeError("an operator takes at least one array")
        signature = tuple(
            Outline(x.shape, np.dtype(x.dtype)) if isinstance(x, jax.Array) else x for x in args
        )
        return specialized(signature, exact_key(signature))(*arrays)

    return call


def _specialize(operator: Operator, signature: Sequence[Any]) -> Callable[..., Any]:
    """The operation for arrays with these outlines, and these plain values."""
    import jax

    places = [at for at, x in enumerate(signature) if type(x) is Outline]
    results = operator.results(find_device("cpu" if jax.default_backend() == "cpu" else "cuda"), signature)
    for outline in results.outlines:
        if jax.dtypes.canonicalize_dtype(outline.dtype) != outline.dtype:
            raise TypeError(f"the operator gives {outline.dtype}, which needs jax_enable_x64: convert it")
    carrying = [at for at, x in enumerate(results.outlines) if has_floats(from_dtype(x.dtype))]

    def arguments(arrays: Sequence[Array]) -> list[Any]:
        given = dict(zip(places, arrays, strict=False))
        return [given.get(at, x) for at, x in enumerate(signature)]

    def pull(wanted: Sequence[int], device: Device, arrays: Sequence[Array]) -> Sequence[Array]:
        # JAX's complex cotangents are the conjugates of forgec's and torch's.
        given = dict(zip(carrying, (x.conjugate() for x in arrays[len(places) : -1]), strict=True))
        cotangents = [given.get(at) for at in range(len(results.outlines))]
        found = operator.backward(arguments(arrays), [places[at] for at in wanted], cotangents, arrays[-1])
        return [x.conjugate() for x in found]

    forward = _callback(lambda device, arrays: operator.forward(device, arguments(arrays)), results.outlines)

    def with_receipt(device: Device, arrays: Sequence[Array]) -> Sequence[Array]:
        return *operator.forward(device, arguments(arrays)), operator.receipt(device)

    def remember(*primals: Any) -> Any:
        arrays = [each.value for each in primals]
        *given, receipt = _callback(with_receipt, (*results.outlines, RECEIPT))(*arrays)
        # The keys of a dict are part of its structure, so they stay known at compile time.
        return given, (arrays, receipt, {at: None for at, each in enumerate(primals) if each.perturbed})

    def backward(residuals: Any, cotangents: Any) -> Any:
        arrays, receipt, wanted = residuals[0], residuals[1], list(residuals[2])
        given = [cotangents[at] for at in carrying]
        given = [
            jax.numpy.zeros(x.shape, x.dtype) if isinstance(x, jax.custom_derivatives.SymbolicZero) else x
            for x in given
        ]
        outlines = [signature[places[at]] for at in wanted]
        found = dict(
            zip(
                wanted,
                _callback(functools.partial(pull, wanted), outlines)(*arrays, *given, receipt),
                strict=True,
            )
        )
        return tuple(map(found.get, range(len(arrays))))

    operation = jax.custom_vjp(lambda *arrays: forward(*arrays))
    operation.defvjp(remember, backward, symbolic_zeros=True)
    return lambda *arrays: operation(*arrays)[0] if results.is_single else tuple(operation(*arrays))


def _callback(compute: Callable[[Device, list[Array]], Sequence[Array]], outlines: Sequence[Outline]) -> Any:
    import jax
    from jax.experimental.buffer_callback import buffer_callback

    def run(context: Any, outs: Any, *buffers: Any) -> None:
        kind, index = buffers[0].__dlpack_device__()
        device = find_device("cpu" if kind == dlpack.CPU else f"cuda:{index}")
        with use_queue(device.default_queue if device.is_host else device.foreign_queue(context.stream)):
            computed = compute(device, [_as_array(device, buffer) for buffer in buffers])
            for array, out in zip(computed, outs, strict=True):
                elementwise.copy(array, _as_array(device, out))

    shapes = [jax.ShapeDtypeStruct(*outline) for outline in outlines]
    return buffer_callback(run, shapes, vmap_method="sequential")


def _as_array(device: Device, buffer: Any) -> Array:
    """XLA keeps a buffer until the work in its stream is done, and gives a callback only C order."""
    shape, dtype = tuple(buffer.shape), np.dtype(buffer.dtype)
    capsule = buffer.__dlpack__()
    tensor, _ = dlpack.tensor_in(capsule)
    pointer = (tensor.data or 0) + tensor.byte_offset
    owner = Loan(capsule, stream_ordered=True)
    return Array(device, pointer, shape, contiguous_strides(shape, dtype.itemsize), dtype, owner)
