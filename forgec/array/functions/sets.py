"""NumPy's functions on the distinct elements of arrays, and its histograms. Most wait for a length."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from forgec.array.core import Array
from forgec.array.creation import fetch
from forgec.array.dispatch import unsupported
from forgec.array.functions import joining, making, ordering, shapes, taking
from forgec.array.functions.arguments import as_array, as_arrays, implements
from forgec.stdlib import counting
from forgec.stdlib.runs import unique as distinct
from forgec.stdlib.runs.scattering import scatter_reduce


@implements()
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    options: dict[str, Any] = {"return_inverse": bool(return_inverse), "return_counts": bool(return_counts)}
    if axis is None:
        return distinct.unique(ar, return_index=bool(return_index), equal_nan=equal_nan, **options)
    rows = shapes.moveaxis(ar, axis, 0)
    # One column at a time, so that wide rows need no wide key: each pair of labels becomes one label.
    labels = making.zeros_like(ar, int, shape=len(rows))
    for column in rows.reshape(len(rows), math.prod(rows.shape[1:])).T:
        _, labels = distinct.unique(
            (labels, column), return_inverse=True, equal_nan=equal_nan and ar.ndim == 1
        )
    _, index, *rest = distinct.unique(labels, return_index=True, **options)
    results = taking.take(ar, index, axis), *[index] * bool(return_index), *rest
    return results if len(results) > 1 else results[0]


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


@implements()
def unique_all(x: Array) -> UniqueAllResult:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@implements()
def unique_counts(x: Array) -> UniqueCountsResult:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@implements()
def unique_inverse(x: Array) -> UniqueInverseResult:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@implements()
def unique_values(x: Array) -> Array:
    return unique(x, equal_nan=False)


@implements(2)
def isin(
    element: Array,
    test_elements: Array,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    if not test_elements.size:
        return making.full_like(element, invert, bool)
    kinds = {element.dtype.kind, test_elements.dtype.kind}
    if kinds == {"i", "u"} and np.result_type(element, test_elements).kind == "f":
        # A search would compare them as floats. The integers that both types hold are not negative in int64.
        signed = element.astype(np.int64, copy=False)
        return (isin(signed, test_elements.astype(np.int64, copy=False)) & (signed >= 0)) != bool(invert)
    known = ordering.sort(test_elements, None)
    nearest = taking.take(known, ordering.searchsorted(known[:-1], element))
    return nearest != element if invert else nearest == element


@implements(2)
def union1d(ar1: Array, ar2: Array) -> Array:
    return unique(joining.concatenate((ar1, ar2), None))


@implements(2)
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (first, mine), (second, theirs) = unique(ar1, True), unique(ar2, True)
    is_shared = isin(first, second)
    shared = first[is_shared].astype(np.result_type(ar1, ar2), copy=False)
    return (
        (shared, mine[is_shared], theirs[ordering.searchsorted(second, shared)]) if return_indices else shared
    )


@implements(2)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    first = ar1.reshape(-1) if assume_unique else unique(ar1)
    return first[isin(first, ar2, invert=True)]


@implements(2)
def setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    return ordering.sort(joining.concatenate((setdiff1d(ar1, ar2), setdiff1d(ar2, ar1))))


def _weights(weights: Any, a: Array) -> Array:
    weights = as_array(weights, a.device)
    if weights.shape != a.shape:
        raise ValueError(f"`weights` has shape {weights.shape}, but the samples have shape {a.shape}")
    return weights


@implements(need_memory=True)
def bincount(x: Array, weights: Any = None, minlength: int = 0) -> Array:
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise TypeError(f"np.bincount takes a 1-d array of integers, not {x.dtype} of shape {x.shape}")
    if minlength < 0 or (x.size and int(x.min()) < 0):
        raise ValueError("np.bincount takes no negative numbers")
    length = max(int(x.max()) + 1 if x.size else 0, minlength)
    if weights is None:
        return counting.bincount(x, length)
    index = x.astype(np.uint8) if x.dtype == bool else x
    return scatter_reduce(making.zeros_like(x, float, shape=length), index, _weights(weights, x))


@implements(need_memory=True)
def histogram(a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise unsupported(f"np.histogram with bins={bins!r}")
    counts, edges = counting.histogram(a, as_array(bins, a.device) if np.ndim(bins) else fetch(bins), range)
    if weights is not None:
        counts = _count_cells([a.reshape(-1)], [edges], _weights(weights, a).reshape(-1))
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@implements()
def histogram_bin_edges(a: Array, bins: Any = 10, range: Any = None) -> Array:
    return histogram(a, bins, range)[1]


def _count_cells(samples: list[Array], edges: list[Array], weights: Array | None) -> Array:
    """Each axis has a spare bin at either end, for the samples outside its edges."""
    cells = tuple(
        ordering.searchsorted(each, x, "right") - (x == each[-1])
        for x, each in zip(samples, edges, strict=True)
    )
    shape = [len(each) + 1 for each in edges]
    if weights is None:
        positions = taking.ravel_multi_index(cells, shape, "clip")
        counts = counting.bincount(positions, math.prod(shape)).reshape(shape)
    else:
        counts = scatter_reduce(making.zeros_like(weights, shape=shape), cells, weights)
    return counts[(slice(1, -1),) * len(edges)].copy()


@implements(0)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    samples = list(shapes.atleast_2d(as_array(sample).T)) if hasattr(sample, "shape") else as_arrays(*sample)
    bins, ranges = [bins] * len(samples) if np.isscalar(bins) else bins, range or [None] * len(samples)
    # As in NumPy, the edges have the samples' common type, but are float64 for a given range.
    common = np.result_type(*samples)
    edges = [
        histogram_bin_edges(x.astype(common, copy=False) if ends is None else x[:0].astype(float), each, ends)
        for x, each, ends in zip(samples, bins, ranges, strict=True)
    ]
    counts = _count_cells(
        samples, edges, None if weights is None else _weights(weights, samples[0]).astype(float)
    )
    if density:
        return counts / math.prod(making.ix_(*map(np.diff, edges))) / counts.sum(), edges
    return counts.astype(float, copy=False), edges


@implements(2)
def histogram2d(
    x: Array, y: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, ...]:
    is_shared = np.isscalar(bins) or len(bins) != 2
    counts, edges = histogramdd((x, y), [bins] * 2 if is_shared else bins, range, density, weights)
    return counts, *edges
