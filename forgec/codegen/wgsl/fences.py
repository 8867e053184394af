"""Leaves a barrier its fence on global memory only where it needs one.

`storageBarrier` waits until the whole device could see a thread's writes, which takes far longer than the
barrier itself. Most barriers only order shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from forgec.codegen.wgsl.memory import Access
from forgec.ir.nodes import Body, If, Loop, Program, Region, walk
from forgec.ir.operations import Allocate, Native, Op
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import AddressSpace, Value
from forgec.passes.divergence import is_barrier


def drop_fences(program: Program, overlapping: bool) -> Program:
    return _Weakener(program, overlapping).run()


def _stages(body: Body) -> Iterator[list[Op]]:
    """The operations in an order that no jump goes back in. So a whole loop is one stage."""
    for node in body:
        if isinstance(node, Op | Loop):
            yield [each for each in walk([node]) if isinstance(each, Op)]
        elif isinstance(node, If):
            yield from _stages(node.then + node.otherwise)
        elif isinstance(node, Region):
            yield from _stages(node.body)


class _Weakener(Rewriter):
    def __init__(self, program: Program, overlapping: bool) -> None:
        super().__init__(program)
        arrays: dict[Value, object] = {}
        first: dict[object, int] = {}
        last: dict[object, int] = {}
        written, barriers = set(), {}
        for stage, ops in enumerate(_stages(program.body)):
            for op in ops:
                if isinstance(op, Allocate) and op.buffer.space is AddressSpace.GLOBAL:
                    arrays[op.result] = "any" if overlapping else op.buffer
                elif isinstance(op, Access) and (array := arrays.get(op.args[0])):
                    first.setdefault(array, stage)
                    last[array] = stage
                    written |= set() if op.operation == "load" else {array}
                elif is_barrier(op):
                    barriers[op] = stage
        self._local = {
            op for op, stage in barriers.items() if not any(first[x] <= stage <= last[x] for x in written)
        }

    def operation(self, op: Op) -> None:
        self.append(Native((), (), op.origin, False, "workgroupBarrier") if op in self._local else op)
