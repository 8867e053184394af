"""A pass that moves the wait for each `wgmma` down to where its result is needed.

The thread's other work, and later products, then run beside it. A wait stays ahead of whatever could let
someone overwrite the operands: a store, a barrier or an atomic.
"""

from __future__ import annotations

from forgec.ir.nodes import Block, Body, If, Jump, Node, Program, operands, walk
from forgec.ir.operations import Assembly, Call, Effect, Op
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import Value

START, WAIT = "wgmma.mma_async", "wgmma.wait_group.sync.aligned {};"


def sink_waits(program: Program) -> Program:
    return _Sinker(program).run() if any(map(_is_product, program.ops())) else program


def _is_product(node: Node) -> bool:
    """Whether it is an `fc.wgmma`. Users' own assembly stays as they wrote it."""
    if not isinstance(node, Assembly) or node.from_user:
        return False
    return START in node.text and node.text.endswith(WAIT.format(0))


def _may_overlap(node: Node) -> bool:
    """Whether it only computes and reads, and always comes out at its end."""
    if isinstance(node, Op):
        is_shuffle = isinstance(node, Call) and node.symbol.startswith("llvm.nvvm.shfl.")
        return is_shuffle or node.effects in Effect.READ
    inner = list(walk([node]))
    return isinstance(node, Block) and all(
        _may_overlap(each) if isinstance(each, Op) else _stays_within(each, inner) for each in inner
    )


def _stays_within(node: Node, nodes: list[Node]) -> bool:
    return node.target in nodes if isinstance(node, Jump) else isinstance(node, Block | If)


class _Sinker(Rewriter):
    def rewrite(self, body: Body) -> Body:
        return self.nested(lambda: self._sink(body))

    def _sink(self, body: Body) -> None:
        running: list[Assembly] = []  # from the oldest, as they finish
        for node in body:
            if running:
                used = {value for each in walk([node]) for value in operands(each)}
                overlaps = _is_product(node) or _may_overlap(node)
                due = [at for at, op in enumerate(running) if not (overlaps and used.isdisjoint(op.results))]
                for _ in range(max(due, default=-1) + 1):
                    self._wait(running.pop(0), len(running))
            if isinstance(node, Assembly) and _is_product(node):
                node = node.copy(node.args, node.results)
                node.text = node.text.removesuffix(WAIT.format(0))
                running.append(node)
            self.extend([node])

    def _wait(self, op: Assembly, later: int) -> None:
        """The results pass through it, so that LLVM moves no use of them above it.

        It takes the operands too, or LLVM could reuse a register that the product is still reading.
        """
        count, constraints = len(op.results), op.constraints.split(",")
        untied = [letter for letter in constraints[count:] if not letter.isdigit()]
        ready = tuple(Value(value.type, value.bounds) for value in op.results)
        wait = op.copy((*op.results, *op.args[len(op.args) - len(untied) :]), ready)
        wait.text = WAIT.format(later)
        wait.constraints = ",".join([*constraints[:count], *map(str, range(count)), *untied])
        self.append(wait)
        self.replace(op.results, ready)
