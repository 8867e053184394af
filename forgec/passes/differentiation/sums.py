"""Turns a reverse sweep's additions to memory into as few atomics as it can.

Those to one address in a row are summed at once. Where a warp's lanes are likely to have one address, they
test that and sum among themselves. In a stencil, each hands its terms to the lanes beside it.
`loops` has already taken out of loops what it could.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from forgec.ir.operations import Effect, Load, Op
from forgec.ir.values import AddressSpace, Buffer, Value
from forgec.passes.differentiation import rules, scopes
from forgec.passes.differentiation.activity import is_float
from forgec.passes.differentiation.additions import Accumulate, Addresses, Position, is_pure
from forgec.passes.differentiation.scopes import Scope, Statement
from forgec.passes.differentiation.writer import Writer
from forgec.types.scalars import Scalar

_MOST_TOGETHER = 8  # of the sums that a warp makes at once
_FARTHEST = 4  # that a term is handed along a warp


class Sums:
    def __init__(self, w: Writer, addresses: Addresses) -> None:
        self._w, self._addresses = w, addresses

    def lower(self, scope: Scope) -> None:
        old, scope.body = scope.body, []
        run: list[Accumulate] = []
        pure: list[Op] = []
        with self._w.into(scope.body):
            for statement in old:
                if isinstance(statement, Accumulate):
                    run.append(statement)
                    continue
                if not self._can_pass(run, statement):
                    self._write(run, pure)
                if isinstance(statement, Op) and is_pure(statement):
                    self._addresses.number(statement)
                    pure.append(statement)
                for nested in scopes.inner(statement):
                    self.lower(nested)
                self._w.append(statement)
            self._write(run, pure)

    def finish(self, pointers: list[Value], values: list[Value], can_meet: bool) -> None:
        """Adds to the gradients of numbers, with one atomic for a block if that `can_meet` at a barrier."""
        for pointer, value in zip(pointers, values, strict=True):
            site = self._addresses.new_site()
            if can_meet:
                cell = self._w.allocate(Buffer("a gradient's total", AddressSpace.SHARED, value.type.size))
                self._w.call(rules.accumulate_in_block, None, pointer, value, cell, site)
            else:
                self._w.call(rules.accumulate_in_warp, None, [pointer], [value], [], site)

    @staticmethod
    def _can_pass(run: list[Accumulate], statement: Statement) -> bool:
        """Whether the additions can be put off until after a statement."""
        if not isinstance(statement, Op) or Effect.CONVERGENT in statement.effects:
            return False
        if isinstance(statement, Load) and all(op.can_pass_loads for op in run):
            return True
        is_elsewhere = isinstance(statement, Load) and statement.args[0].type is AddressSpace.SHARED
        return statement.effects is Effect.NONE or is_elsewhere or all(op.can_wait for op in run)

    def _write(self, run: list[Accumulate], pure: list[Op]) -> None:
        w = self._w
        by_address: dict[Hashable, Accumulate] = {}
        for op in run:
            w.current, key = op.origin, self._addresses.identity(op)
            if earlier := by_address.get(key):
                op = op.copy([op.args[0], w.arithmetic("add", earlier.args[1], op.args[1])], ())
            by_address[key] = op
        run.clear()
        by_type: dict[Scalar, list[Accumulate]] = defaultdict(list)
        rows: dict[Hashable, list[tuple[Position, Accumulate]]] = defaultdict(list)
        for op in by_address.values():
            w.current = op.origin
            if op.likely_shared:
                by_type[op.args[1].type].append(op)
            elif position := self._addresses.in_row(op.args[0]):
                rows[position.row, op.args[1].type].append((position, op))
            else:
                w.call(rules.accumulate, None, *op.args)
        for row in rows.values():
            self._write_in_row(sorted(row, key=lambda each: each[0].shift))
        for ops in by_type.values():
            for start in range(0, len(ops), _MOST_TOGETHER):
                self._write_in_warp(ops[start : start + _MOST_TOGETHER], pure)

    def _write_in_row(self, row: list[tuple[Position, Accumulate]]) -> None:
        """Neighbouring lanes tend to have neighbouring elements, so all terms go to the middle one's lane."""
        w, (middle, own) = self._w, row[len(row) // 2]
        w.current = own.origin
        near = {0: own}
        for position, op in row:
            if abs(position.shift - middle.shift) <= _FARTHEST:
                near.setdefault(position.shift - middle.shift, op)
        if len(near) > 1:
            pointers, values = ([op.args[at] for op in near.values()] for at in (0, 1))
            address, site = self._addresses.as_word(own.args[0]), self._addresses.new_site()
            w.call(rules.accumulate_in_row, None, pointers, values, tuple(near), address, middle.step, site)
        for _, op in row:
            if len(near) == 1 or op not in near.values():
                w.call(rules.accumulate, None, *op.args)

    def _write_in_warp(self, ops: list[Accumulate], pure: list[Op]) -> None:
        self._w.current = ops[0].origin
        pointers, values = ([op.args[at] for op in ops] for at in (0, 1))
        keys = self._addresses.keys(pure, pointers)
        if len(keys) > len(pointers) or any(map(is_float, keys)):
            keys = pointers
        words = list(map(self._addresses.as_word, keys))
        self._w.call(rules.accumulate_in_warp, None, pointers, values, words, self._addresses.new_site())
