"""Lowers checks, `raise` and `print` to code that writes to the device's mailbox.

All of a kernel's failures jump to one piece of code after its body, so that each costs only a branch.
Those that are caught have such a piece of their own, from which the thread goes on.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from forgec.frontend.interface import Machine
from forgec.frontend.lowlevel import hooks
from forgec.ir import analysis
from forgec.ir.intrinsics import Group, Operand
from forgec.ir.messages import Field, Message, Template
from forgec.ir.nodes import Block, Body, If, Jump, Node, Program, Raise
from forgec.ir.operations import CanFail, Caught, Check, CheckIndex, Op, Print, Unlikely
from forgec.ir.values import FALSE, TRUE, Literal, Value, fresh
from forgec.options import Options
from forgec.passes.inlining import Inliner
from forgec.types.scalars import INT, UINT64


def lower_reports(program: Program, target: Machine, options: Options) -> Program:
    # The reporting code must not fail in turn.
    return _Reporter(program, target, options._replace(checked=False)).run()


class _Reporter(Inliner):
    def __init__(self, program: Program, target: Machine, options: Options) -> None:
        super().__init__(program, target, options)
        self._messages: dict[Message, int] = {}
        self._failures: list[Jump] = []  # each passes a message's number and its words
        self._caught: set[Value] = set()

    def run(self) -> Program:
        return dataclasses.replace(super().run(), messages=list(self._messages))

    def rewrite(self, body: Body) -> Body:
        new = super().rewrite(body)
        if body is not self.program.body or not self._failures:
            return new
        self.current = self.program.origin
        return [*self._reporting(new, is_caught=False), Jump(None)]

    def operation(self, op: Op) -> None:
        if isinstance(op, Print):
            self._send(hooks.log, self._number(op.template), op.args)
        elif isinstance(op, Check):
            self._require(op.args[0], op.template, lambda: op.args[1:])
        elif isinstance(op, CheckIndex):
            self._check_index(op)
        elif isinstance(op, CanFail):
            self.replace(op.results, [TRUE if analysis.can_fail(self.program.body) else FALSE])
        elif isinstance(op, Caught):
            self._caught.add(op.result)
        else:
            self.append(op)

    def control(self, node: Node) -> None:
        if isinstance(node, Raise):
            self.current = node.origin
            self._fail(node.template, self.map(node.args))
        elif isinstance(node, If) and node.condition in self._caught:
            self._catch(node)
        elif isinstance(node, If) and isinstance(known := self.replacements.get(node.condition), Literal):
            self.extend(node.then if known.number else node.otherwise)
        else:
            super().control(node)

    def _check_index(self, op: CheckIndex) -> None:
        index, length = op.args
        if not op.may_wrap or self.bounds(index)[1] < 0:
            self.replace(op.results, [self._checked_position(op)])
            return
        # Few indices are negative, so counting from the end is left to the cold path.
        after = Block([], [Value(INT, op.result.bounds)])

        def from_the_end() -> None:
            self.emit(Unlikely, (), ())
            self.append(Jump(after, [self._checked_position(op)]))

        after.body.append(
            If(self.is_inside(index, length), [Jump(after, [index])], self.nested(from_the_end))
        )
        self.append(after)
        self.replace(op.results, after.values)

    def _checked_position(self, op: CheckIndex) -> Value:
        index, length = op.args
        position = self.from_start(index, length) if op.signed else index
        shown = Field(INT if op.signed else UINT64)
        template = "IndexError: index ", shown, f" is out of bounds for axis {op.axis} with size ", Field(INT)
        self._require(
            self.is_inside(position, length), template, lambda: [self._word(index), self._word(length)]
        )
        return position

    def _word(self, value: Value) -> Value:
        return self.cast(value, UINT64)

    def _require(self, condition: Value, template: Template, words: Callable[[], Sequence[Value]]) -> None:
        passed = Block()
        passed.body.append(If(condition, [Jump(passed)], self.nested(lambda: self._fail(template, words()))))
        self.append(passed)

    def _fail(self, template: Template, words: Sequence[Value]) -> None:
        self.emit(Unlikely, (), ())
        self._failures.append(Jump(None, [self._number(template), *words]))
        self.append(self._failures[-1])

    def _number(self, template: Template) -> Literal:
        return Literal(
            INT, self._messages.setdefault(Message(template, self.current.trace), len(self._messages))
        )

    def _catch(self, node: If) -> None:
        outer, self._failures = self._failures, []
        attempt = self.rewrite(node.otherwise)
        is_proven = not self._failures
        assert self.body is not None
        self.body += attempt if is_proven else self._reporting(attempt, is_caught=True)
        self._failures = outer
        if not is_proven:
            self.extend(node.then)

    def _reporting(self, body: Body, is_caught: bool) -> Body:
        """A block that the failures in `body` leave, and the code that then reports them."""
        count = max(len(jump.args) for jump in self._failures)
        failed = Block(body, [fresh(INT), *(fresh(UINT64) for _ in range(count - 1))], not is_caught)
        for jump in self._failures:
            jump.target = failed
            jump.args += [Literal(UINT64, 0)] * (count - len(jump.args))
        report = self.nested(lambda: self._send(hooks.report_failure, failed.values[0], failed.values[1:]))
        return [failed, *report]

    def _send(self, function: Callable[..., Any], number: Value, words: Sequence[Value]) -> None:
        word = Operand(UINT64, UINT64.limits)
        arguments = Operand(INT, INT.limits), Group(tuple, (), (word,) * len(words))
        self.inline(function, arguments, [number, *words])
