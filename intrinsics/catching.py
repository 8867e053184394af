"""Lets a thread outlive a failure, where the rest of its warp cannot do without it.

`mma` and `wgmma` are undefined once a thread of the warp has ended, and may hang. So the library catches the
failures of the users' functions that it calls between them.
"""

from __future__ import annotations

from forgec.frontend.macros import AbstractValue, Builder, MergePoint, Static, is_none, macro, type_of
from forgec.intrinsics.meta import zero_of
from forgec.ir import analysis
from forgec.ir.nodes import Body, If, walk
from forgec.ir.operations import Caught, Effect, Op
from forgec.ir.values import fresh
from forgec.types.scalars import BOOL


@macro
def catching(b: Builder, function: AbstractValue) -> AbstractValue:
    """`function()`. If that fails, the failure is reported as ever, but the thread goes on with zeros."""
    body, facts, heap, end = b.body, b.facts, b.heap, MergePoint(b)
    assert body is not None
    start, result = len(body), b.apply(function, [], {})
    attempt = body[start:]
    if b.differentiations or not analysis.can_fail(attempt) or _meets_others(attempt):
        return result
    del body[start:]
    node = If(b.emit(Caught, (), [fresh(BOOL)]).result, [], attempt)
    b.append(node)
    b.body = attempt
    end.arrive(result)
    b.body, b.facts, b.heap = node.then, facts, heap
    end.arrive(result if is_none(result) else b.call(zero_of, Static(type_of(result))))
    return end.close(())


def _meets_others(body: Body) -> bool:
    """A shuffle or a barrier would wait for a thread that skips it, though not for one that has ended."""
    return any(isinstance(node, Op) and Effect.CONVERGENT in node.effects for node in walk(body))
