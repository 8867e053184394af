"""Softmax, norms and cross-entropy. They are ordinary fused functions, with no kernel of their own."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.fusion.fused import fuse
from forgec.intrinsics import derivatives
from forgec.intrinsics.numeric import reals
from forgec.stdlib import elementwise
from forgec.stdlib.planning.arguments import indices
from forgec.stdlib.planning.hints import Axes
from forgec.stdlib.planning.operands import Varying
from forgec.types.scalars import Scalar


@fuse
def softmax(x: Any, axis: Axes = -1) -> Any:
    """`exp(x) / exp(x).sum(axis)`, without overflow."""
    x, dtype = _widened(x)
    powers = _exp(x - _peak(x, axis), dtype)
    return (powers * (1 / powers.sum(axis, keepdims=True))).astype(dtype, copy=False)


@fuse
def log_softmax(x: Any, axis: Axes = -1) -> Any:
    """`log(softmax(x, axis))`, without underflow."""
    x, dtype = _widened(x)
    shifted = x - _peak(x, axis)
    return (shifted - np.log(_exp(shifted, dtype).sum(axis, keepdims=True))).astype(dtype, copy=False)


@fuse
def logsumexp(x: Any, axis: Axes = -1, keepdims: bool = False) -> Any:
    """`log(exp(x).sum(axis))`, without overflow."""
    x, dtype = _widened(x)
    peak = _peak(x, axis)
    shift = np.where(np.isfinite(peak), peak, 0)  # An infinity less itself would be NaN.
    total = _exp(x - shift, dtype).sum(axis, keepdims=keepdims)
    return (np.log(total) + shift.reshape(total.shape)).astype(dtype, copy=False)


@fuse
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, along the last axis."""
    x, dtype = _widened(x)
    y = _normalized(x - x.mean(-1, keepdims=True), weight, eps)
    return (y if bias is None else y + bias).astype(dtype, copy=False)


@fuse
def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, along the last axis."""
    x, dtype = _widened(x)
    return _normalized(x, weight, eps).astype(dtype, copy=False)


@fuse
def cross_entropy(logits: Any, targets: Any) -> Any:
    """For each row, `-log_softmax(logits)` at its target, which is a class from 0 up to the row's length."""
    x, dtype = _widened(logits)
    targets = targets if isinstance(targets, Array) else creation.to_device(targets, x.device)
    if targets.dtype.kind not in "iu":
        raise TypeError(f"`targets` must hold integers, not {targets.dtype}")
    if not x.shape or targets.shape != x.shape[:-1]:
        raise ValueError(
            f"logits of shape {x.shape} need a target for each row, not the shape {targets.shape}"
        )
    classes = elementwise.map(_as_class, targets, Varying(np.int64(x.shape[-1])))
    are_equal = _same_low_words if x.shape[-1] <= 2**32 else operator.eq
    is_target = elementwise.map(are_equal, classes[..., None], indices(x.shape[-1]))
    shifted = x - _peak(x, -1)
    losses = np.log(_exp(shifted, dtype).sum(-1)) - np.where(is_target, shifted, 0).sum(-1)
    return losses.astype(dtype, copy=False)


def _widened(x: Any) -> tuple[Any, np.dtype]:
    """The array in floats of at least 32 bits, and the type of a result."""
    x = creation.asarray(x)
    if not isinstance(x._element, Scalar) or x._element.kind == "c":
        raise TypeError(f"expected an array of real numbers, not of {x._element}")
    dtype = x.dtype if x._element.kind == "f" else np.dtype(np.float64)
    return x.astype(dtype if dtype.itemsize >= 4 else np.float32, copy=False), dtype


def _exp(x: Any, dtype: np.dtype) -> Any:
    """As precise as a result of this type needs. With 16-bit floats, a GPU has time for few instructions."""
    return elementwise.map(reals.coarse_exp, x) if dtype.itemsize < 4 else np.exp(x)


def _peak(x: Any, axis: Axes) -> Any:
    """Each row's greatest element, or zero if there are none."""
    peak = x.max(axis, keepdims=True) if x.size else x.sum(axis, keepdims=True)
    return elementwise.map(derivatives.stop_gradient, peak)  # It cancels out, so no pass is spent on it.


def _normalized(x: Any, weight: Any, eps: float) -> Any:
    y = x * (1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps))
    return y if weight is None else y * weight


def _same_low_words(a: Any, b: Any) -> bool:
    return bool(np.uint32(a) == np.uint32(b))


def _as_class(target: Any, count: Any) -> Any:
    if not 0 <= target < count:
        raise IndexError(f"the target {target} is not among the {count} classes")
    return np.int64(target)
