"""`scatter_reduce`: a stable sort by index brings each element's updates together, with no atomics."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from forgec.intrinsics import global_idx
from forgec.runtime import layout
from forgec.runtime.kernel import kernel
from forgec.runtime.views import Shape, View
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.accumulators import Through, accumulation
from forgec.stdlib.planning.hints import DeviceArray, Folding, Operator, Out
from forgec.stdlib.planning.operands import Index, Input, Output, alone
from forgec.stdlib.planning.operators import ADDS, MULTIPLIES, is_among
from forgec.stdlib.planning.placement import ceil_divide, views_of
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.results import Results, check_writable
from forgec.stdlib.runs.rows import Matrix, as_matrix, plan_totals
from forgec.stdlib.sorting.columns import Order
from forgec.stdlib.sorting.keys import narrowest_word
from forgec.stdlib.sorting.planning import plan_sort
from forgec.types.composites import Type
from forgec.types.dtypes import to_dtype
from forgec.types.promotion import promote
from forgec.types.scalars import Scalar

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_MOST_CARRIED_BYTES = 8


@Primitive
def scatter_reduce(plan: Plan, out: Out, indices: object, values: object, op: Operator = operator.add) -> Any:
    """`out[i] = op(out[i], value)` for each index and value in turn, as `np.add.at` does. Gives `out`.

    `indices` is an array for the first axis, or a tuple of arrays for the first few. `values` broadcasts to
    the shape of `out[indices]`. `op` need only be associative.
    """
    targets = out if type(out) is tuple and out else (out,)
    for target in targets:
        check_writable(target, "out")
    old = arguments.as_input(out, "out")
    index = arguments.as_input(indices if type(indices) is tuple else (indices,), "indices")
    shape, rank = old.sources[0].shape, len(index.sources)
    if rank > len(shape):
        raise IndexError(f"{rank} indices are too many for an array of {len(shape)} dimensions")
    for type_ in inference.element_of(plan.target, index).members:  # type: ignore[union-attr]
        if not isinstance(type_, Scalar) or not type_.is_integer:
            raise TypeError(f"`indices` must be integers, not {type_}")
    held, picks = inference.element_of(plan.target, old), arguments.shape_of(index)
    split = Results(plan, out, shape, held).split
    x = arguments.broadcast(arguments.as_input(values, "values"), picks + shape[rank:], "values")
    x, type_ = _typed(plan, x, held, op)
    fold = accumulation(plan, x, op, None, None, type_).fold
    count, columns = math.prod(picks), math.prod(shape[rank:])
    if not count or not columns:
        return out
    rows, values = as_matrix(index, picks, len(picks)), as_matrix(x, picks + shape[rank:], len(picks))
    fold = fold._replace(map=values)
    # Small values move with their indices, which is faster than fetching them afterwards in no order.
    if columns == 1 and fold.type.size <= _MOST_CARRIED_BYTES:
        labels, carried = _sorted_rows(plan, rows, shape[:rank], count, fold, to_dtype(fold.type))
        size: Shape = (count,)
        x = Input((carried,), alone)
    else:
        counter = np.dtype(np.uint32 if count < 2**32 else np.int64)
        labels, origins = _sorted_rows(plan, rows, shape[:rank], count, None, counter)
        (across,) = arguments.as_input(arguments.Indices((columns,)), "values").sources
        x, size = Input((layout.expand(origins, [1]), across), values), (count, columns)
    if 0 not in shape:
        new = as_matrix(Output(targets, Through(alone, held), split), shape, rank)
        plan_totals(plan, labels, x, fold._replace(map=x.make), size, new, as_matrix(old, shape, rank))
    return out


def _typed(plan: Plan, x: Input, held: Type, op: Operator) -> tuple[Input, Type]:
    """The values, and the type in which they meet elements of the type `held`."""
    if not views_of(x):
        return arguments.adapted(x, held, "values", exact=True), held
    given = inference.element_of(plan.target, x)
    if not (isinstance(given, Scalar) and isinstance(held, Scalar)):
        return x, held
    if _KINDS[(common := promote(given, held)).kind] == _KINDS[held.kind]:
        return x, common
    # No integer holds both uint64 and a signed type. The values may wrap only if that changes no result.
    if given.is_integer and held.is_integer and is_among(op, ADDS + MULTIPLIES):
        return x, held
    raise TypeError(f"`out` holds {held}, but `values` holds {given}: convert one of them")


def _sorted_rows(
    plan: Plan, index: Matrix, shape: Shape, count: int, fold: Folding | None, dtype: np.dtype
) -> tuple[View, View]:
    """The row of `out` that each index names, in increasing order, with its value or else its position."""
    word, threads = narrowest_word(math.prod(shape)), plan.table.map.threads
    given, ordered = ([plan.temporary((count,), each) for each in (word, dtype)] for _ in range(2))
    args = index, shape, fold, *given
    plan.launch(
        ravel_indices, ceil_divide(count, threads), threads, *args, max_threads=threads, incidental=True
    )
    plan_sort(plan, given, ordered, Order(alone, 1, False), [word.itemsize])
    return ordered[0], ordered[1]


@kernel
def ravel_indices(
    index: Matrix, shape: Index, fold: Folding | None, rows: DeviceArray, carried: DeviceArray
) -> None:
    """An index that is out of bounds gets the row past the last, which keeps `out` from being written."""
    if global_idx() >= len(rows):
        return
    row, carried[global_idx()] = 0, global_idx() if fold is None else fold.lift((global_idx(), 0))
    for at, length in zip(index(global_idx(), 0), shape, strict=True):
        if not -length <= at < length:
            rows[global_idx()] = math.prod(shape)
            raise IndexError(f"index {at} is out of bounds for an axis with size {length}")
        row = row * length + int(at) + (length if at < 0 else 0)
    rows[global_idx()] = row
