"""The barriers with which a block stands in for warps that are wider than the device's.

`intrinsics/wgsl/wide_warps.py` asks for them. They count as the block's own, so warps that pass different
numbers of them would no longer meet at the kernel's.
"""

from __future__ import annotations

import dataclasses

from forgec.codegen.wgsl.features import refuse
from forgec.ir import analysis
from forgec.ir.nodes import Program
from forgec.ir.operations import Native, Op, Store, is_native
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import AddressSpace, Buffer, Literal, fresh
from forgec.passes.divergence import has_divergent_barrier, is_barrier
from forgec.types.scalars import INT, UINT32

# A word for each thread. Between exchanges it is 0, which is the vote of a thread that has ended.
LANE_WORDS = Buffer("lanes", AddressSpace.SHARED, 4 * 1024)


def widen_warps(program: Program) -> Program:
    first = next((op for op in program.ops() if is_native(op, "wide_warp_barrier")), None)
    if first is None:
        return program
    new = _Widener(program).run()
    if any(map(is_barrier, program.ops())) and has_divergent_barrier(new):
        message = "this WebGPU device has no warps of 32 lanes, which a ported kernel expects"
        refuse(
            first, message, "they are emulated only if the kernel has no barrier, or never diverges at one"
        )
    return new


class _Widener(Rewriter):
    def run(self) -> Program:
        return dataclasses.replace(self.program, body=self.nested(self._start))

    def _start(self) -> None:
        """wgpu leaves shared memory as the last block left it."""
        if LANE_WORDS in analysis.allocations(self.program, AddressSpace.SHARED):
            rank = self.emit(Native, [], [fresh(UINT32)], True, "local_invocation_index").result
            word = self.offset(self.allocate(LANE_WORDS), self.cast(rank, INT), 4)
            self.emit(Store, [word, Literal(UINT32, 0)], [], 4)
        self.extend(self.program.body)

    def operation(self, op: Op) -> None:
        self.append(Native((), (), op.origin, False, "barrier") if is_native(op, "wide_warp_barrier") else op)
