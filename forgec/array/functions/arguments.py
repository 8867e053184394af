"""How NumPy's functions are declared, and what they do with the arguments that most of them have."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.dispatch import IMPLEMENTATIONS, Function, check_keywords, register
from forgec.array.functions import ufuncs
from forgec.backends.device import Device
from forgec.backends.registry import find_device
from forgec.errors import refuse_sparse
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.views import Shape

# By name, what `forgec.numpy` offers, and `forgec.numpy.linalg`.
NAMESPACES: dict[Any, dict[str, Function]] = {np: {}, np.linalg: {}}


def implements(
    arrays: int = 1, *aliases: str, module: Any = np, need_memory: bool = False
) -> Callable[[Function], Function]:
    """Makes one definition serve as `xp.f(a)` and as `np.f(a)`, under its own name and its aliases.

    The first `arrays` parameters take whatever NumPy can make an array of, and the body gets `fc.Array`s.
    """

    def declare(body: Function) -> Function:
        parameters = inspect.signature(body).parameters
        names = list(parameters)[:arrays]
        title = f"{module.__name__.replace('numpy', 'np')}.{body.__name__}"

        @functools.wraps(body)
        def convert(*args: Any, **kwargs: Any) -> Any:
            if kwargs:
                if "like" in kwargs and "device" in parameters:
                    model = kwargs.pop("like")
                    kwargs["device"] = kwargs.get("device") or ufuncs.device_of(model)
                check_keywords(title, body, kwargs)
            while len(args) < arrays and names[len(args)] in kwargs:
                args += (kwargs.pop(names[len(args)]),)
            for x in args[:arrays]:
                if not isinstance(x, Array):
                    return body(*as_arrays(*args[:arrays]), *args[arrays:], **kwargs)
            return body(*args, **kwargs)

        convert.__doc__ = body.__doc__ or f"As `{module.__name__}.{body.__name__}`, on the array's device."
        for name in (body.__name__, *aliases):
            NAMESPACES[module][name] = convert
            if hasattr(module, name):  # Some of the standard's names are newer than NumPy 2.0.
                register({getattr(module, name): convert}, need_memory=need_memory)
        return convert

    return declare


def as_arrays(*values: Any) -> list[Any]:
    """The values as `fc.Array`s. Lists and numbers are copied to the device of the arrays among them.

    Beside an `fc.Array`, another library's array stays on its device, as it does for an operator.
    """
    device = ufuncs.device_of(*values)
    is_kept = [device is not None and hasattr(x, "__dlpack__") for x in values]
    return [
        creation.asarray(x) if kept else as_array(x, device) for x, kept in zip(values, is_kept, strict=True)
    ]


def as_array(x: Any, device: creation.Where = None, dtype: Any = None) -> Array:
    """`x` on a device, copied only if it is elsewhere. `dtype` is the type for Python's own numbers.

    With no device, an `fc.Array` or any array on a GPU stays where it is, and the rest go to the default one.
    """
    if _holds_arrays(x):
        return IMPLEMENTATIONS[np.stack]([as_array(item, device or _first_device(x), dtype) for item in x])
    if (view := adopt(x)) is None:
        refuse_sparse(x)
        return creation.to_device(np.asarray(x, dtype), device)
    array = x if isinstance(x, Array) else Array.of(view)
    is_placed = device is None and (array is x or not array.device.is_host)
    return array if is_placed or array.device is find_device(device) else creation.to_device(array, device)


def as_target(x: Any) -> Array:
    """An array that is to be written. It stays where it is, since a write to a copy would be lost."""
    if not isinstance(x, Array) and adopt(x) is None:
        raise TypeError(f"only an array can be written in place, and not a {type(x).__name__}")
    return creation.asarray(x)


def _holds_arrays(x: Any) -> bool:
    return _first_device(x) is not None and not isinstance(x, Array)


def _first_device(x: Any) -> Device | None:
    """The device of the first `fc.Array` in nested lists."""
    if type(x) not in (list, tuple) or set(map(type, x)) <= {bool, int, float, complex}:
        return x.device if isinstance(x, Array) else None
    return next(filter(None, map(_first_device, x)), None)


def as_operand(x: Any, model: Array) -> Any:
    """A number stays one, and so stays weak. Anything else becomes an array on the model's device."""
    return x if isinstance(x, int | float | complex | np.generic) else as_array(x, model.device)


def as_indices(x: Any, model: Array) -> Array:
    """Integers on the model's device. They do not count as a scalar, with which indexing gives a view."""
    index = as_array(x, model.device)[...]
    if index.dtype.kind not in "biu" and index.size:
        raise TypeError(f"indices must be integers, not {index.dtype}")
    return index if index.dtype.kind in "iu" else index.astype(np.int64)


def into(out: Any, result: Array) -> Any:
    """The result, or `out` once that holds it."""
    if out is None:
        return result
    if np.shape(out) != result.shape:
        raise ValueError(f"`out` has shape {np.shape(out)}, but the result has shape {result.shape}")
    np.copyto(out, result)
    return out


def along(a: Array, axis: int, key: Any) -> Array:
    """`a[:, ..., :, key]`, where the key is for this axis."""
    return a[(*(slice(None),) * normalize_axis_index(axis, a.ndim), key)]


def flat_unless(a: Array, axis: int | None) -> tuple[Array, int]:
    """The array and its axis from 0. For `axis=None`, NumPy flattens."""
    return (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def axes_of(a: Array, axis: Any) -> Shape:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def count_of(a: Array, axis: Any) -> int:
    """How many elements a reduction along these axes folds into each result."""
    return math.prod(a.shape[at] for at in axes_of(a, axis))


def inexact(*arrays: Any) -> np.dtype:
    """The arrays' common type, but float64 in place of integers."""
    common = np.result_type(*(getattr(each, "dtype", each) for each in arrays))
    return np.dtype(np.float64) if common.kind in "biu" else common
