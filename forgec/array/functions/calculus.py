"""NumPy's differences, integrals, interpolation, windows and polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from forgec.array.core import Array
from forgec.array.functions import joining, making, numerics, ordering, reductions, shapes
from forgec.array.functions.arguments import along, as_array, as_operand, axes_of, implements, inexact


@implements(need_memory=True)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 0:
        raise ValueError(f"the order cannot be negative: {n}")
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        parts = [as_array(part, a.device) for part in (prepend, a, append) if part is not None]
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = joining.concatenate(
            [part if part.ndim else shapes.broadcast_to(part, edge) for part in parts], axis
        )
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements()
def ediff1d(ary: Array, to_end: Any = None, to_begin: Any = None) -> Array:
    parts = (to_begin, diff(ary.reshape(-1)), to_end)
    return joining.concatenate([part for part in parts if part is not None], None, dtype=ary.dtype)


@implements()
def gradient(f: Array, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = axes_of(f, axis)
    spacings = (
        (varargs or (1.0,)) * len(axes) if len(varargs) < 2 and not np.ndim(*varargs or (0,)) else varargs
    )
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("np.gradient takes one spacing or one for each axis, and an `edge_order` of 1 or 2")
    f = f.astype(inexact(f), copy=False)
    slopes = tuple(
        shapes.moveaxis(_slopes(shapes.moveaxis(f, at, -1), as_operand(spacing, f), edge_order), -1, at)
        for at, spacing in zip(axes, spacings, strict=True)
    )
    return slopes if len(slopes) > 1 else slopes[0]


def _slopes(f: Array, spacing: Any, edge_order: int) -> Array:
    """Along the last axis, the slope of the parabola through each point and its two neighbours."""
    if f.shape[-1] <= edge_order or np.shape(spacing) not in ((), f.shape[-1:]):
        raise ValueError(f"an axis of length {f.shape[-1]} is too short, or does not fit its coordinates")
    is_even = not np.ndim(spacing)
    steps = (
        making.full_like(f.real, spacing, shape=f.shape[-1] - 1)
        if is_even
        else diff(spacing.astype(inexact(spacing)))
    )
    chords = diff(f) / steps
    bends = diff(chords) / (steps[:-1] + steps[1:])
    inner = (f[..., 2:] - f[..., :-2]) / (2 * spacing) if is_even else chords[..., :-1] + bends * steps[:-1]
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return joining.concatenate((first, inner, last), -1, dtype=f.dtype)


@implements()
def trapezoid(y: Array, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    if x is not None:
        x = as_array(x, y.device)
        dx = diff(x if x.ndim == 1 else shapes.moveaxis(x, axis, -1))
    y = shapes.moveaxis(y, axis, -1)
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


@implements(3)
def interp(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None) -> Array:
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"`xp` and `fp` must be vectors of one length, not {xp.shape} and {fp.shape}")
    x, xp = x.astype(float, copy=False), xp.astype(float, copy=False)
    fp = fp.astype(np.result_type(fp, np.float64), copy=False)
    if period is not None:
        if not (period := abs(period)):
            raise ValueError("`period` cannot be zero")
        order = ordering.argsort(xp := xp % period)
        x, xp, fp, left, right = x % period, xp[order], joining.pad(fp[order], 1, "wrap"), None, None
        xp = joining.concatenate((xp[-1:] - period, xp, xp[:1] + period))
    below = ordering.searchsorted(xp[1:], x, "right")[...]
    above = np.minimum(below + 1, len(xp) - 1)[...]
    x0, x1, f0, f1 = xp[below], xp[above], fp[below], fp[above]
    # Past the last point there is no interval. A width of 1 keeps NaN out of the value and its gradient.
    slope = (f1 - f0) / numerics.where(above == below, 1.0, x1 - x0)
    # From an infinite value the line is NaN, so that one is measured from the other end.
    result = numerics.where(np.isinf(f0), slope * (x - x1) + f1, slope * (x - x0) + f0)
    result = numerics.where((x == x0) | (np.isinf(f0) & (f0 == f1) & (x == x)), f0, result)
    result = numerics.where(x < xp[0], fp[0] if left is None else left, result)
    return numerics.where(x > xp[-1], fp[-1] if right is None else right, result)


def _window(name: str, *weights: float) -> Callable[[int], Array]:
    """A sum of cosines."""

    def window(M: int) -> Any:
        angles = making.linspace(-math.pi, math.pi, max(M, 0)) if M != 1 else making.zeros(1)
        return sum(weight * np.cos(at * angles) for at, weight in enumerate(weights))

    window.__name__ = window.__qualname__ = name
    return implements(0)(window)


hanning, hamming = _window("hanning", 0.5, 0.5), _window("hamming", 0.54, 0.46)
blackman = _window("blackman", 0.42, 0.5, 0.08)


@implements(0)
def bartlett(M: int) -> Array:
    return 1 - abs(making.linspace(-1, 1, max(M, 0))) if M != 1 else making.ones(1)


@implements()
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Array:
    is_one = not np.iterable(condlist) or (x.ndim and not np.ndim(next(iter(condlist))))
    masks = [as_array(each, x.device).astype(bool) for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~joining.stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"{len(masks)} conditions take as many functions or one more, not {len(funclist)}")
    result = making.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *args, **kwargs) if callable(piece) else piece
    return result


@implements(2)
def polyval(p: Array, x: Array) -> Array:
    total = making.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements()
def unwrap(p: Array, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi) -> Array:
    p = p.astype(np.result_type(p, period), copy=False)
    steps, half = diff(p, axis=axis), period // 2 if p.dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if 2 * half == period:
        wrapped = numerics.where((wrapped == -half) & (steps > 0), half, wrapped)
    corrections = numerics.where(
        abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps
    )
    return p + reductions.cumulative_sum(corrections, axis=axis, dtype=p.dtype, include_initial=True)
