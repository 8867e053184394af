"""Which writes a derived kernel has to make as it replays a launch, and which it undoes on its way back."""

from __future__ import annotations

from forgec.ir.analysis import is_observable
from forgec.ir.operations import Effect, Op, Print, Store
from forgec.ir.values import AddressSpace, Value
from forgec.passes.differentiation import scopes
from forgec.passes.differentiation.activity import Memory, is_pointer
from forgec.passes.differentiation.rules import rule_for
from forgec.passes.differentiation.scopes import Repeat, Scope, Statement


def pointers(op: Op) -> list[Value]:
    """Those that it reads or writes through."""
    return [] if any(map(is_pointer, op.results)) else list(filter(is_pointer, op.args))


def read_by(op: Op) -> list[Value]:
    return [] if _only_writes(op) else pointers(op)


def is_unknown_wait(op: Op) -> bool:
    """Whether it may order threads, in a way that has no rule."""
    orders = Effect.SYNCHRONIZE in op.effects and not op.results and not isinstance(op, Print)
    return orders and rule_for(op) is None


def _only_writes(op: Op) -> bool:
    """A store or an atomic update. No derived kernel uses the value that an atomic returns."""
    spaces = [pointer.type for pointer in pointers(op)]
    is_known = isinstance(op, Store) or rule_for(op) is not None or spaces == [AddressSpace.GLOBAL]
    return Effect.WRITE in op.effects and len(spaces) == 1 and is_known


class Accesses:
    """It goes by the order of the source: in any other, one thread's read of another's write is a race.

    `unseen` has the writes that no read follows, and `changed` the memory that the others write.
    `overwrites` has the stores to shared memory that follow a read, and `undoable` the shared memory that
    only stores change.
    """

    def __init__(self, scope: Scope, memory: dict[Value, Memory]) -> None:
        order = list(scopes.statements(scope))
        is_unordered = any(map(is_unknown_wait, scopes.operations(scope)))
        spans: dict[Statement, tuple[int, int]] = {}  # the statements that may run both before and after it
        reads: dict[Memory, list[int]] = {}
        for at, statement in enumerate(order):
            if statement not in spans:
                nested = list(scopes.statements(statement.scope)) if isinstance(statement, Repeat) else []
                span = (0, len(order)) if is_unordered else (at, at + len(nested))
                spans.update(dict.fromkeys([statement, *nested], span))
            for pointer in read_by(statement) if isinstance(statement, Op) else ():
                reads.setdefault(memory[pointer], []).append(at)
        self.writes = [op for op in scopes.operations(scope) if Effect.WRITE in op.effects and pointers(op)]
        read_at = {op: reads.get(memory[pointers(op)[0]], [-1]) for op in self.writes}
        self.unseen = {op for op in self.writes if _only_writes(op) and read_at[op][-1] < spans[op][0]}
        made = [op for op in self.writes if op not in self.unseen]
        self.changed = {memory[pointer] for op in made for pointer in pointers(op)}
        stores = {op for op in made if isinstance(op, Store) and op.args[0].type is AddressSpace.SHARED}
        otherwise = {memory[pointer] for op in made if op not in stores for pointer in pointers(op)}
        self.undoable = set() if is_unordered else self.changed - otherwise
        stores = {op for op in stores if memory[op.args[0]] in self.undoable}
        self.overwrites = {op for op in stores if read_at[op][0] <= spans[op][1]}

    def without_unread(self, derived: Scope, memory: dict[Value, Memory]) -> Scope:
        """A derived kernel without the replayed writes to arrays on which no derivative depends."""
        graph, own = scopes.dependences(derived), set(filter(_only_writes, self.writes))
        optional = set()
        for op in scopes.operations(derived):
            graph[op] += map(memory.get, read_by(op))
            if op in own and pointers(op)[0].type is AddressSpace.GLOBAL:
                graph.setdefault(memory[pointers(op)[0]], []).append(op)
                optional.add(op)
        roots = (op for op in scopes.operations(derived) if is_observable(op) and op not in optional)
        live = scopes.reachable(graph, roots)
        return scopes.pruned(derived, live.__contains__)
