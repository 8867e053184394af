"""The kernels that fusion makes. The backward pass of one over rows runs under a trace, so it is fused too.

Only its sources and its rows' totals are kept. The backward pass computes the rest again, in registers.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.fusion.products import map_product
from forgec.array.fusion.purity import Guards
from forgec.array.fusion.replay import Recording, Replay, signature
from forgec.array.gradients import sums
from forgec.array.gradients.rules import rows
from forgec.array.gradients.table import Call, decomposition, pullback
from forgec.frontend.interface import exact_key
from forgec.runtime.derivatives import repeatable_math
from forgec.runtime.views import Shape
from forgec.stdlib import elementwise
from forgec.stdlib.multiplication.functions import matmul
from forgec.stdlib.planning.arguments import Indices
from forgec.stdlib.planning.operands import Varying
from forgec.stdlib.rows.planning import fold_rows

_MOST_REPLAYS = 64

# Tracing a backward pass takes the host longer than a GPU takes to run it.
_replays: dict[Hashable, Replay] = {}


class _Backward(Recording):
    most_temporary_bytes = math.inf  # Nearly all that it stores is a gradient.


def _plain(source: Any) -> Any:
    """As a signature takes it."""
    return source.value if type(source) is Varying else source.shape if type(source) is Indices else source


def _keeping_totals(call: Call) -> Any:
    """The same kernel, which also stores the totals that the backward pass would take a pass to find."""
    graph, count = rows.Graph(call.sources, call.program, call.types, call.where), len(call.where.outputs)
    totals = graph.totals(call.math)
    if not totals or call.out is not None:
        return None
    longer = call.where._replace(outputs=call.where.outputs + totals)

    def forward(sources: Any, program: Any, types: Any, where: Any, out: None = None, **options: Any) -> Any:
        found = fold_rows(sources, program, types, longer, **options)
        return found[:count], found[count:]

    return forward


@pullback(fold_rows, keeps=("sources",), forward=_keeping_totals)
def _pull_rows(call: Call, cotangent: tuple[Array, ...]) -> dict[str, Any]:
    values, wants = (*call.sources, *cotangent, *call.residuals), call.wants("sources")
    layouts, arrays = signature([_plain(x) for x in values])
    key = layouts, exact_key(call.program), call.types, call.where, *wants, len(values), call.math
    if (replay := _replays.get(key)) is not None and replay.is_current() and replay.suits(arrays):
        return {"sources": replay(arrays)}

    def pull(*values: Any) -> tuple[Any, ...]:
        sources = values[: len(wants)]
        graph = rows.Graph(sources, call.program, call.types, call.where)
        given = [each.reshape(_in_rows(graph, each)) for each in values[len(wants) :]]
        known = dict(zip(graph.totals(call.math), given[len(cotangent) :], strict=False))
        found = zip(
            graph.pull(wants, given[: len(cotangent)], known),
            graph.sources,
            sources,
            call.where.placements,
            strict=False,
        )
        return tuple(each if each is None else _unplaced(each, *rest) for each, *rest in found)

    # `pull` reads no names, so it needs no more guards than a built-in does.
    trace = _Backward(repeatable_math(call.math), Guards(abs, lambda _: None))
    # No other library runs during this pass, so its arrays can be read late.
    trace.sealed = {id(x.owner): x.owner for x in values if isinstance(x, Array)}
    gradients = trace.run(pull, values, {})
    if layouts is not None and trace.replay is not None:
        if len(_replays) >= _MOST_REPLAYS:
            _replays.clear()
        _replays[key] = trace.replay
    return {"sources": gradients}


def _in_rows(graph: rows.Graph, array: Array) -> Shape:
    """An output's shape, with length 1 for the axes that it has lost."""
    is_whole = array.size == math.prod(graph.shape)
    return tuple(n if is_whole or axis not in graph.axes else 1 for axis, n in enumerate(graph.shape))


def _unplaced(gradient: Array, placed: Any, source: Any, placement: Sequence[int | None]) -> Array:
    if not isinstance(source, Array):
        return gradient
    gradient = sums.fitted(gradient, placed.shape, source.dtype)
    if None not in placement:
        return gradient.reshape(source.shape)
    whole = creation.zeros(source.shape, source.dtype, source.device)
    elementwise.copy(gradient, rows.placed(whole, placement, gradient.ndim))
    return whole


@decomposition(map_product)
def _product_and_then_map(call: Call) -> Any:
    product = matmul(call.A, call.B, dtype=call.dtype, precision=call.precision)
    return elementwise.map(call.f, *call.before, product, *call.after)


@decomposition(fold_rows)
def _rows_step_by_step(call: Call) -> Any:
    if rows.is_simple(call.program, call.types) and not call.is_forward:
        return NotImplemented
    graph = rows.Graph(call.sources, call.program, call.types, call.where)
    values = graph.evaluate({})
    return tuple(values[at] for at in graph.outputs)
