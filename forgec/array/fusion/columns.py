"""Sums down the columns, taken by a kernel that works along the rows.

A norm's gradient has both: one for its input, and one for its weight. Each group of threads adds up a few
rows, so the kernel for the columns reads only those partial sums, and not the inputs again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array.core import Array
from forgec.array.fusion import graph
from forgec.array.fusion.execution import Launch, Run
from forgec.array.fusion.folds import fold_node
from forgec.array.fusion.graph import Kind, Node, leaf
from forgec.array.fusion.scheduler import schedule
from forgec.array.fusion.writes import carries_gradient
from forgec.backends.device import Device
from forgec.backends.registry import find_target
from forgec.stdlib import statistics
from forgec.stdlib.planning import operators, tables
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.operands import Varying
from forgec.stdlib.rows.policy import pays_to_sum
from forgec.stdlib.rows.program import Lift
from forgec.types.scalars import FLOAT32, FLOAT64


class _Finish(NamedTuple):
    reduction: Any

    def __call__(self, total: Any, rows: Any) -> Any:
        return self.reduction.result(total, int(rows))


def sum_with_rows(launch: Launch, roots: Sequence[Node], device: Device, target: str | None) -> None:
    """Where that pays, stores the roots that need no column's sum, and puts partial sums beneath the rest."""
    nodes = graph.in_order(root for root in roots if root.has_folds)
    sums = [node for node in nodes if _sums_columns(node)]
    if not sums or carries_gradient(roots):
        return
    shape = sums[0].function.over
    table = tables.table_for(device.target if target is None else find_target(target))
    if not pays_to_sum(table, math.prod(shape[:-1]), shape[-1]):
        return
    sums = [each for each in sums if each.function.over == shape and _are_free(each.operands, sums)]
    terms = [_term(each) for each in sums]
    early = [root for root in roots if _are_free([root], sums)] + terms
    run = Run(launch, early)
    kernels, wanted = list(schedule(run.entries, run.roots)), run.roots[-len(terms) :]
    at, kernel = next((at, each) for at, each in enumerate(kernels) if wanted[0] in each.roots)
    where, rank = kernel.layout, sum(length != 1 for length in shape)
    # In a kernel with more axes, each term would be the total of a row.
    is_along_rows = kernel.folds and (where.rank, where.axes, where.reverse) == (rank, (rank - 1,), False)
    if not (is_along_rows and set(wanted) <= set(kernel.roots) and graph.fits(early, _bytes(early))):
        return
    summed = tuple(where.outputs[kernel.roots.index(each)] for each in wanted)
    kernels[at] = kernel._replace(layout=where._replace(summed=summed))
    for each in kernels:
        run.perform(each, (None,) * len(each.roots), True)
    for node, number in zip(sums, wanted, strict=True):
        _finish_from(node, run.arrays[number], device)


def _sums_columns(node: Node) -> bool:
    """Whether it is a sum of floats over all axes but the last."""
    if node.kind != Kind.REDUCE:
        return False
    shape, fold = node.function.over, node.function.step.fold
    is_sum = fold.type in (FLOAT32, FLOAT64) and operators.is_among(fold.operator, operators.ADDS)
    return is_sum and node.function.axes == tuple(range(len(shape) - 1)) and shape[-1] > 1


def _are_free(roots: Sequence[Node], sums: list[Node]) -> bool:
    return set(graph.in_order(roots)).isdisjoint(sums)


def _term(node: Node) -> Node:
    fold = node.function.step.fold
    return Node(Kind.MAP, Lift(fold), node.operands, node.function.over, fold.type)


def _bytes(outputs: list[Node]) -> int:
    return sum(map(graph.source_bytes, outputs))


def _finish_from(node: Node, partial_sums: Array, device: Device) -> None:
    """Makes a sum's node a function of its partial sums, with the same value."""
    step, rows = node.function.step, math.prod(node.function.over[:-1])
    stacked = partial_sums.reshape((-1, *node.shape))
    parts, types = [leaf(stacked, stacked.shape)], (step.fold.type,)
    total = fold_node(statistics.sum, {"axis": 0}, parts, types, False, stacked.shape, device)
    assert total is not None
    node.kind, node.function = Kind.MAP, Through(_Finish(step), node.element)
    node.operands = [total, leaf(Varying(np.int64(rows)))]
