"""Copies, reductions, scans and products for any type and any operator, written in the language itself.

The names in `__all__` are public. The modules beneath them, but for those in it, are not.
"""

from typing import TYPE_CHECKING

from forgec import lazy

if TYPE_CHECKING:
    from forgec.array import ported
    from forgec.array.fusion.fused import fuse
    from forgec.array.fusion.normalization import (
        cross_entropy,
        layer_norm,
        log_softmax,
        logsumexp,
        rms_norm,
        softmax,
    )
    from forgec.array.vectorize import ufunc
    from forgec.stdlib import block, random, tile, warp, xoroshiro
    from forgec.stdlib.attending.planning import attention
    from forgec.stdlib.counting import bincount, histogram
    from forgec.stdlib.elementwise import copy, fill, map
    from forgec.stdlib.multiplication.functions import dot, gemm, matmul
    from forgec.stdlib.multiplication.vectors import gemv, matvec, vecmat
    from forgec.stdlib.planning.arguments import indices
    from forgec.stdlib.reduction.planning import reduce
    from forgec.stdlib.runs.scattering import scatter_reduce
    from forgec.stdlib.runs.unique import unique
    from forgec.stdlib.scanning.planning import scan
    from forgec.stdlib.scanning.recurrence import linear_recurrence
    from forgec.stdlib.searching import find_first, find_last, searchsorted
    from forgec.stdlib.selection import reduce_by_key, select
    from forgec.stdlib.sorting.planning import argsort, sort, sort_pairs
    from forgec.stdlib.sorting.top_k import top_k
    from forgec.stdlib.statistics import all, any, argmax, argmin, cumsum, max, mean, min, prod, sum, var
else:
    __getattr__, __dir__ = lazy.exports(__name__)

__role__ = "kernels"
__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "attention",
    "bincount",
    "block",
    "copy",
    "cross_entropy",
    "cumsum",
    "dot",
    "fill",
    "find_first",
    "find_last",
    "fuse",
    "gemm",
    "gemv",
    "histogram",
    "indices",
    "layer_norm",
    "linear_recurrence",
    "log_softmax",
    "logsumexp",
    "map",
    "matmul",
    "matvec",
    "max",
    "mean",
    "min",
    "ported",
    "prod",
    "random",
    "reduce",
    "reduce_by_key",
    "rms_norm",
    "scan",
    "scatter_reduce",
    "searchsorted",
    "select",
    "softmax",
    "sort",
    "sort_pairs",
    "sum",
    "tile",
    "top_k",
    "ufunc",
    "unique",
    "var",
    "vecmat",
    "warp",
    "xoroshiro",
]
