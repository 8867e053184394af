"""Which loops LLVM is told to unroll. It leaves alone those whose step is a run-time value, as ptxas does.

A short grid-stride loop then waits for one load at a time.
"""

from __future__ import annotations

from forgec.tree import analysis
from forgec.tree.nodes import If, Jump, Literal, Loop, Op, Space, walk

# Only for a loop that must end does LLVM work the count out, and so drop the tests between the copies.
HINTS = '!{!"llvm.loop.unroll.count", i32 4}, !{!"llvm.loop.mustprogress"}'
_MOST_OPS = 16


def pays(loop: Loop) -> bool:
    """For a short, straight loop with such a step that only reads global memory."""
    nodes = list(walk(loop.body))
    ops = [node for node in nodes if isinstance(node, Op)]
    is_straight = sum(isinstance(node, If | Loop) for node in nodes) == 1
    if (
        not is_straight
        or len(ops) > _MOST_OPS
        or any(op.name == "store" or analysis.synchronizes(op) for op in ops)
    ):
        return False
    # A `for` loop's counter is its last value.
    steps = [
        node.args[-1].op for node in nodes if isinstance(node, Jump) and node.target is loop and node.args
    ]
    is_strided = any(op and op.name == "add" and not isinstance(op.args[1], Literal) for op in steps)
    return is_strided and any(op.name == "load" and op.args[0].type is Space.GLOBAL for op in ops)
