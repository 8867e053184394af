"""The library's primitives on a GPU, beside memcpy, CUB, cuBLAS and torch. Floats are float32 by default."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.harness import Case
from bench.harness.cub import build
from bench.primitives import matrices, variants, vectors

__all__ = ["build", "cases"]

_LARGE = 2**28
_SIZES = {"10^6": 10**6, "10^7": 10**7, "2^28": _LARGE}
_SHAPES = {f"10^{power} x 10^{8 - power}": (10**power, 10 ** (8 - power)) for power in range(1, 8)}
_LAYOUTS = {"structs": False, "tuple of arrays": True}


def cases() -> Iterator[Case]:
    yield Case("copy, 2^28", partial(vectors.copy, _LARGE), 0.98)
    for label, n in _SIZES.items():
        yield Case(f"sum, {label}", partial(vectors.sum_floats, n), 1.0)
    yield Case("sum uint8, 2^28", partial(vectors.sum_bytes, _LARGE), 1.0)
    yield Case("argmax, 2^28", partial(vectors.argmax, _LARGE), 1.0)
    for (label, n), goal in zip(_SIZES.items(), (1.15, 1.05, 1.12), strict=True):
        yield Case(f"scan, {label}", partial(vectors.scan_floats, n, np.float32), goal)
    yield Case("scan float64, 2^28", partial(vectors.scan_floats, _LARGE, np.float64), 1.0)
    for layout, split in _LAYOUTS.items():
        yield Case(f"scan affine pairs, {layout}, 2^28", partial(vectors.scan_affine, _LARGE, split), 1.1)
        for label, n in _SIZES.items():
            yield Case(
                f"scan quaternions, {layout}, {label}", partial(vectors.scan_quaternions, n, split), 2.2
            )
    for name, measure, goal in (
        ("matvec", matrices.matvec, 1.0),
        ("vecmat", matrices.vecmat, 1.0),
        ("sum axis 0", partial(matrices.sum_along, 0), 1.0),
        ("sum axis 1", partial(matrices.sum_along, 1), 1.0),
        ("scan axis 0", partial(matrices.scan_along, 0), 0.75),
        ("scan axis 1", partial(matrices.scan_along, 1), 0.75),
    ):
        for label, shape in _SHAPES.items():
            yield Case(f"{name}, {label}", partial(measure, shape), goal)
    yield Case("transposing copy, 16384 x 16384", partial(matrices.transpose, 16384), 0.85)
    yield Case("non-commutative reduce, 2^28", partial(variants.ordered_reduce, _LARGE), 0.85)
    for name in variants.MISALIGNED:
        yield Case(f"misaligned {name}, 2^28", partial(variants.misaligned, name, _LARGE), 0.85)
    yield Case("reverse bfloat16 linear_recurrence, 2^28", partial(variants.recurrence, _LARGE), 0.85)
    yield Case("min-plus matvec, 10^4 x 10^4", partial(variants.min_plus, 10**4), 0.85)
