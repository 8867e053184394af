"""Keeps branches from nesting deeply. naga rejects 127 levels, and lavapipe silently ignores those past 80.

Each `elif` adds a level. So does each early exit, since drivers move the code after it into an `else`. A long
chain of them is cut into pieces. Each piece is a region that `break` leaves, so its exits become one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from forgec.errors import UnsupportedError
from forgec.ir.nodes import Block, Body, If, Jump, Loop, Node, Program, Region, operands, walk
from forgec.ir.rewriter import Rewriter

_SHALLOW, _DEEPEST = 40, 72
_PIECE = 8  # levels
_MOST_CUTS = 4  # Each cuts the chain of the last one's pieces.


def limit_nesting(program: Program) -> Program:
    for _ in range(_MOST_CUTS):
        if _survey(program.body)[0] <= _SHALLOW:
            return program
        program = _Threader(program).run()
        _cut(program.body)
    if _survey(program.body)[0] > _DEEPEST:
        message = f"{program.name} nests branches more than {_DEEPEST} deep, which WebGPU does not allow"
        hint = "use a loop, or unroll less: a run-time check between two branches counts as one too"
        raise UnsupportedError(message, hint, program.origin.trace)
    return program


class _Threader(Rewriter):
    """Removes each block that only leads on to a jump. An `elif` has one, which would hide it from `_cut`."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._uses = Counter(value for node in walk(program.body) for value in operands(node))
        self._onward: dict[Region | None, Jump] = {}

    def extend(self, nodes: Iterable[Node]) -> None:
        body = list(nodes)
        while len(body) > 1 and isinstance(block := body[-2], Block) and isinstance(jump := body[-1], Jump):
            if any(self._uses[value] > jump.args.count(value) for value in block.values):
                break
            self._onward[block], body[-2:] = jump, block.body
        super().extend(body)

    def control(self, node: Node) -> None:
        while isinstance(node, Jump) and node.target and (onward := self._onward.get(node.target)):
            passed = dict(zip(node.target.values, node.args, strict=True))
            node = Jump(onward.target, [passed.get(arg, arg) for arg in onward.args])
        super().control(node)


def _survey(body: Body) -> tuple[int, set[Region | None]]:
    """How deeply a driver may nest a body, and where the jumps that leave it go."""
    level = deepest = 0
    goals: set[Region | None] = set()
    for node in body:
        if isinstance(node, Jump):
            goals.add(node.target)
        elif isinstance(node, If):
            for depth, exits in _survey(node.then), _survey(node.otherwise):
                deepest, goals = max(deepest, level + 1 + depth), goals | exits
        elif isinstance(node, Region):
            depth, exits = _survey(node.body)
            exits.discard(node)
            deepest, goals = max(deepest, level + isinstance(node, Loop) + depth), goals | exits
            level += bool(exits)
    return max(deepest, level), goals


def _cut(body: Body) -> None:
    """Follows the deeper arm of each branch. The current piece is `body[start:]`, as far as `arm[at]`."""
    arm, start, at, level = body, 0, 0, 0
    while at < len(arm):
        node, at = arm[at], at + 1
        if isinstance(node, If):
            other, arm = sorted((node.then, node.otherwise), key=lambda each: _survey(each)[0])
            _cut(other)
            at, level = 0, level + 1
        elif isinstance(node, Region):
            _cut(node.body)
            level += bool(_survey(node.body)[1] - {node})
        if level == _PIECE and (rest := arm[at:]):
            piece = Block()
            arm[at:] = [Jump(piece)]
            piece.body = [Loop([], body[start:])]
            body[start:] = [piece, *rest]
            arm, start, at, level = body, start + 1, start + 1, 0
