"""Whether a user's function may raise a `KernelError`, as `lambda i: table[i]` may.

On a GPU, a failure stops one thread, while the others and later launches go on. If they took counts or ranks
from that thread, they would index out of bounds or loop for ever. So a planner keeps such a function out of
the kernels that count, and calls it in a launch whose failure leaves only wrong values.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.compiler.target import Target
from forgec.frontend.macros import AbstractValue, Builder, Static, macro, pack
from forgec.ir import analysis
from forgec.stdlib.planning.inference import result_type
from forgec.types.composites import tuple_of


def may_fail(target: Target, function: Any, *arguments: Any) -> bool:
    """The arguments are as for `result_type`."""
    return result_type(target, _Probe(function), *arguments) != tuple_of([])


class _Probe(NamedTuple):
    """Answers a type query with an empty tuple, unless the function has a run-time check or a `raise`."""

    function: Any

    def __call__(self, *arguments: Any) -> Any:
        return _failures(lambda: self.function(*arguments))


@macro
def _failures(b: Builder, function: AbstractValue) -> AbstractValue:
    body = b.body
    assert body is not None
    b.apply(function, [], {})
    return Static(True) if analysis.can_fail(body) else pack([])
