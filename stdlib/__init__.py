"""Copies, reductions, scans and products for any type and any operator, written in the language itself.

The names in `__all__` are public. The modules beneath them, but for `warp` and `block`, are not.
"""

from forgec.stdlib import block, warp
from forgec.stdlib.arguments import indices
from forgec.stdlib.elementwise import copy, fill, map
from forgec.stdlib.multiplication.functions import dot, gemm, matmul
from forgec.stdlib.products import gemv, matvec, vecmat
from forgec.stdlib.recurrence import linear_recurrence
from forgec.stdlib.reduction.planning import reduce
from forgec.stdlib.scanning.planning import scan
from forgec.stdlib.statistics import all, any, argmax, argmin, cumsum, max, mean, min, prod, sum, var

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "block",
    "copy",
    "cumsum",
    "dot",
    "fill",
    "gemm",
    "gemv",
    "indices",
    "linear_recurrence",
    "map",
    "matmul",
    "matvec",
    "max",
    "mean",
    "min",
    "prod",
    "reduce",
    "scan",
    "sum",
    "var",
    "vecmat",
    "warp",
]
