"""Fits control flow to WGSL's, which has lexical scopes and no labels.

`close_scopes` passes each value that outlives its block as one of the block's own. `flag_jumps` leaves only
the jumps that falling through, `break` or `continue` can make. Any other leaves one region at a time, with a
flag that says where it is going.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from forgec.ir.nodes import Block, Body, If, Jump, Loop, Node, Program, Region, defined_by, operands
from forgec.ir.operations import Allocate
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import FALSE, TRUE, Literal, Value, fresh
from forgec.types.scalars import BOOL

# For each place that jumps go on to from the end of a block: its flag, the place, and the arguments.
_Onward = list[tuple[Value, Region, list[Value]]]


class Unset(Literal):
    """What a jump passes for a value that nothing will read."""


class Relayed(Value):
    """An argument of a jump that leaves several regions. It shares the variable of its destination."""

    __slots__ = ("destination",)

    def __init__(self, destination: Value) -> None:
        super().__init__(destination.type, destination.bounds)
        self.destination = destination


class Reach(NamedTuple):
    """Where each of WGSL's ways out of a list of statements leads. None is the end of the thread."""

    falling: Region | None = None
    breaking: Region | None = None
    continuing: Region | None = None

    def inside(self, region: Region, breakable: set[Region]) -> Reach:
        if isinstance(region, Loop):
            return Reach(region, self.falling, region)
        return Reach(region, region) if region in breakable else self._replace(falling=region)


def breakable_blocks(program: Program) -> set[Region]:
    """Those that a jump leaves from the middle, so that each needs a `break` of its own."""
    found: set[Region] = set()

    def visit(body: Body, ending: Region | None, past_loops: Region | None) -> None:
        """`ending` ends with this body, and `past_loops` ends with the innermost loop."""
        for node in body:
            if isinstance(node, Block):
                visit(node.body, node, past_loops)
            elif isinstance(node, Loop):
                visit(node.body, node, ending)
            elif isinstance(node, If):
                visit(node.then, ending, past_loops)
                visit(node.otherwise, ending, past_loops)
            elif isinstance(node, Jump) and isinstance(node.target, Block):
                if node.target not in (ending, past_loops):
                    found.add(node.target)

    visit(program.body, None, None)
    return found


def close_scopes(program: Program) -> Program:
    return _Scopes(program).run()


def flag_jumps(program: Program) -> Program:
    return _Flags(program).run()


class _Scopes(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._outliving: dict[Region | None, list[Value]] = defaultdict(list)
        self._homes: dict[Value, Block | None] = {}  # the innermost block that each value is known in
        self._closed: dict[Block | None, Block | None] = {}  # the parent of each block that has ended
        self._visit(program.body, None)

    def _visit(self, body: Body, home: Block | None) -> None:
        for node in body:
            for value in operands(node):
                while (block := self._homes.get(value)) in self._closed:
                    self._outliving[block].append(value)
                    self._homes[value] = self._closed[block]
            if not isinstance(node, Allocate):  # A buffer is declared for the whole shader.
                self._homes.update(dict.fromkeys(defined_by(node), home))
            if isinstance(node, Block):
                self._visit(node.body, node)
                self._closed[node] = home
            elif isinstance(node, Loop):
                self._visit(node.body, home)
            elif isinstance(node, If):
                self._visit(node.then, home)
                self._visit(node.otherwise, home)

    def control(self, node: Node) -> None:
        if isinstance(node, Jump):
            node = Jump(node.target, node.args + self._outliving[node.target])
        super().control(node)
        if isinstance(node, Block):
            passed = [fresh(value.type) for value in self._outliving[node]]
            self.regions[node].values += passed
            self.replace(self._outliving[node], passed)


class _Exits:
    """The jumps that leave a loop or a breakable block, by the region that each is bound for."""

    def __init__(self) -> None:
        self.jumps: dict[Region, list[Jump]] = defaultdict(list)

    def gather(self, block: Block, own: Region | None) -> _Onward:
        """Sends them all to `block`. Gives a flag and the arguments for each target but `own`."""
        onward: _Onward = [
            (fresh(BOOL), target, [*map(Relayed, target.values)])
            for target in self.jumps
            if target is not own
        ]
        for goal, jumps in self.jumps.items():
            for jump in jumps:
                args = list(jump.args) if goal is own else _unset(block.values)
                for _, target, values in onward:
                    args += [TRUE, *jump.args] if target is goal else [FALSE, *_unset(values)]
                jump.target, jump.args = block, args
        block.values += [value for flag, _, values in onward for value in (flag, *values)]
        return onward


def _unset(values: list[Value]) -> list[Value]:
    return [Unset(value.type, 0) for value in values]


class _Flags(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._breakable = breakable_blocks(program)
        self._reach = Reach()
        self._exits = _Exits()  # of the innermost region that `break` leaves

    def control(self, node: Node) -> None:
        if isinstance(node, Jump) and node.target:
            self.append(self._jump(node.target, node.args))
        elif isinstance(node, Block | Loop):
            self._region(node)
        else:
            super().control(node)

    def _jump(self, target: Region, args: list[Value]) -> Jump:
        jump, (falling, breaking, continuing) = Jump(self.regions[target], args), self._reach
        if target is breaking or target not in (falling, continuing):
            self._exits.jumps[target].append(jump)
        return jump

    def _region(self, node: Block | Loop) -> None:
        new = Loop(node.initial, [], node.values) if isinstance(node, Loop) else Block([], list(node.values))
        self.regions[node] = new
        outer, exits = (self._reach, self._exits), _Exits()
        self._reach = self._reach.inside(node, self._breakable)
        if isinstance(node, Loop) or node in self._breakable:
            self._exits = exits
        new.body = self.rewrite(node.body)
        self._reach, self._exits = outer
        if isinstance(new, Loop):
            self._end_loop(new, exits)
        else:
            self._end_block(new, exits.gather(new, node))

    def _end_block(self, block: Block, onward: _Onward) -> None:
        self.append(block)
        if onward:
            after = Block()
            after.body = [self._dispatch(onward, Jump(after))]
            self.append(after)

    def _end_loop(self, loop: Loop, exits: _Exits) -> None:
        """If `break` does not serve all of its exits, they go through a new block around it."""
        around = self._reach.falling
        if set(exits.jumps) <= {around}:
            if around and around is self._reach.breaking:
                self._exits.jumps[around] += exits.jumps[around]
            return self.append(loop)
        self.append(block := Block([loop]))
        *onward, (_, last, args) = exits.gather(block, None)
        self.append(self._dispatch(onward, self._jump(last, args)))

    def _dispatch(self, onward: _Onward, otherwise: Node) -> Node:
        for flag, target, args in onward:
            otherwise = If(flag, [self._jump(target, args)], [otherwise])
        return otherwise
