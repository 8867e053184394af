"""A pass that makes a thread that fails with a `wgmma` in flight wait for it, before it goes to report.

ptxas would add that wait by itself, and then serialise every `wgmma` of the kernel because of it. It does so
too if there is only one wait, after the failures' paths have joined.
"""

from __future__ import annotations

from forgec.backends.cuda.waits import START, WAIT
from forgec.ir.nodes import Block, Body, If, Jump, Loop, Node, Program, Region
from forgec.ir.operations import Assembly
from forgec.ir.rewriter import Rewriter

_WAIT = WAIT.format(0)


def drain_before_failure(program: Program) -> Program:
    has_wgmma = any(isinstance(op, Assembly) and START in op.text for op in program.ops())
    return _Drainer(program).run() if has_wgmma else program


class _Drainer(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        # The jumps that may be taken with a `wgmma` in flight, and their targets.
        self._busy: set[Jump | Region | None] = set()
        known = -1
        while known < len(self._busy):
            known = len(self._busy)
            self._follow(program.body, False)

    def control(self, node: Node) -> None:
        fails = isinstance(node, Jump) and isinstance(node.target, Block) and node.target.on_failure
        if fails and node in self._busy:
            self.emit(Assembly, (), (), False, _WAIT, "")
        super().control(node)

    def _follow(self, body: Body, is_busy: bool) -> None:
        for node in body:
            if isinstance(node, Assembly) and (START in node.text or _WAIT in node.text):
                is_busy = node.text.rfind(START) > node.text.rfind(_WAIT)
            elif isinstance(node, If):
                self._follow(node.then, is_busy)
                self._follow(node.otherwise, is_busy)
            elif isinstance(node, Block):
                self._follow(node.body, is_busy)
                is_busy = node in self._busy
            elif isinstance(node, Loop):
                self._follow(node.body, is_busy or node in self._busy)
            elif isinstance(node, Jump) and is_busy:
                self._busy |= {node, node.target}
