"""`for` and `while`: unrolled at compile time, or translated until their types reach a fixed point."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterable

from forgec.errors import CompileError
from forgec.frontend.builder import Builder, translates
from forgec.frontend.frames import Edge, LoopState
from forgec.frontend.host.scopes import Names
from forgec.frontend.optionals import UNSET
from forgec.frontend.semantics import heap, merging
from forgec.frontend.semantics.branching import MergePoint, fork, jump, jump_arguments, leave
from forgec.frontend.semantics.conversions import materialize
from forgec.frontend.semantics.sequences import as_iterable, each
from forgec.frontend.syntax.assignments import assign
from forgec.frontend.syntax.conditions import condition
from forgec.frontend.values import AbstractValue, Generator, Sequence, Static
from forgec.ir import bounds
from forgec.ir.nodes import For, Loop, Range
from forgec.ir.values import Value, fresh
from forgec.types.scalars import INT

Step = Callable[[AbstractValue], None]  # translates one iteration, given its item

# Widening may reach only one more variable in each round, so the limit also grows with their number.
_SPARE_ROUNDS = 12


@translates(ast.Break)
def _break(b: Builder, node: ast.Break) -> None:
    leave(b, b.frame.loops[-1].breaks)


@translates(ast.Continue)
def _continue(b: Builder, node: ast.Continue) -> None:
    leave(b, b.frame.loops[-1].continues)


@translates(ast.While)
def _while(b: Builder, node: ast.While) -> None:
    after = MergePoint(b)
    _repeat(b, node, after, None, lambda _: b.execute(node.body))
    _finish(b, node, after)


@translates(ast.For)
def _for(b: Builder, node: ast.For) -> None:
    def body(item: AbstractValue) -> None:
        assign(b, node.target, item)
        b.execute(node.body)

    source = b.visit(
        node.iter, lambda b, iterable: as_iterable(b, b.evaluate(iterable), not _leaves(node.body))
    )
    after = MergePoint(b)
    b.attempt(_iterate, b, node, after, source, body)
    _finish(b, node, after)


def _leaves(nodes: Iterable[ast.AST], by: tuple[type, ...] = (ast.Break, ast.Return)) -> bool:
    """Whether a loop's body has a statement that ends the loop early."""
    for node in nodes:
        if isinstance(node, ast.For | ast.While):
            found = _leaves(node.body, (ast.Return,)) or _leaves(node.orelse, by)
        elif isinstance(node, ast.expr | ast.FunctionDef):
            found = False
        else:
            found = isinstance(node, by) or _leaves(ast.iter_child_nodes(node), by)
        if found:
            return True
    return False


def _finish(b: Builder, node: ast.For | ast.While, after: MergePoint) -> None:
    b.execute(node.orelse)
    after.arrive()
    after.close(b.frame.source.scope.outliving(node))


def _iterate(b: Builder, node: ast.For, after: MergePoint, source: Sequence | Generator, body: Step) -> None:
    if isinstance(source, Generator):
        _iterate(b, node, after, source.source, _clause(b, node, after, source, 0, body))
    elif source.unrolled:
        _unroll(b, node, after, source, body)
    else:
        counted, item_at = _range(b, source)
        _repeat(b, node, after, counted, lambda position: body(item_at(position)))


def _clause(
    b: Builder, node: ast.For, after: MergePoint, generator: Generator, level: int, body: Step
) -> Step:
    """A generator's `for` and `if` clauses become loops and `continue`s around the statement's own body."""

    def keep(flag: AbstractValue) -> bool:
        if not isinstance(flag, Static):
            fork(b, flag, False, lambda: leave(b, b.frame.loops[-1].continues))
        return not isinstance(flag, Static) or bool(flag.value)

    def step(item: AbstractValue) -> None:
        result = generator.enter(level, item, keep)
        if result is not None and level + 1 < generator.clauses:
            _iterate(b, node, after, result, _clause(b, node, after, generator, level + 1, body))
        elif result is not None:
            body(result)

    return step


def _unroll(b: Builder, node: ast.For, after: MergePoint, sequence: Sequence, body: Step) -> None:
    carried = b.frame.source.scope.carried(node)
    for item in each(b, sequence):
        iteration = MergePoint(b)
        b.frame.loops.append(LoopState(after.edges, iteration.edges, unrolled=True))
        b.attempt(body, item)
        b.frame.loops.pop()
        iteration.arrive()
        iteration.close(carried)
        if b.body is None:
            return


def _range(b: Builder, sequence: Sequence) -> tuple[Range, Callable[[Value], AbstractValue]]:
    """What to count, and the item for each count. A `range` that cannot overflow counts its own items."""
    if sequence.range:
        start, stop, step = (materialize(b, item, INT) for item in sequence.range)
        (low, high), steps = b.bounds(start), b.bounds(step)
        if steps[0] >= 0:
            high = max(high, b.bounds(stop)[1] - 1 + steps[1])
        elif steps[1] < 0:
            low = min(low, b.bounds(stop)[0] + 1 + steps[0])
        if (steps[0] >= 0 or steps[1] < 0) and bounds.within((low, high), INT.limits):
            return Range(
                fresh(INT, (low, high)), start, stop, step, b.bounds(stop), steps
            ), lambda value: value
    length = materialize(b, sequence.length(), INT)
    zero, one = (materialize(b, Static(number), INT) for number in (0, 1))
    return Range(
        fresh(INT, (0, max(b.bounds(length)[1], 0))), zero, length, one, b.bounds(length), (1, 1)
    ), sequence.at


def _repeat(
    b: Builder, node: ast.For | ast.While, after: MergePoint, counted: Range | None, body: Step
) -> None:
    """Fixed-point iteration: translates the body until the back edges' values fit the header's types."""
    frame, scope = b.frame, b.frame.source.scope
    carried, assigned = scope.carried(node), set(scope.assigned(node))
    finished, earlier_breaks = MergePoint(b), len(after.edges)
    outer, facts, names, origin = b.body, b.facts, frame.names, b.origin()
    unchanged = {name: item for name, item in names.items() if name not in assigned}
    generalize = functools.partial(merging.generalize, b, guess_signs=counted is None)
    widest = {name: names[name] for name in carried if name in names}
    entry, arrays = b.heap, heap.LoopHeap(b.heap)
    for rounds in itertools.count():
        arguments: merging.BlockArguments = {}
        heads = {name: generalize(item, arguments) for name, item in widest.items()}
        loop, state = For(counted, origin) if counted else Loop(), LoopState(after.edges)
        b.body, b.facts, frame.names = loop.body, facts, unchanged | heads
        b.heap = arrays.enter(b, arguments)
        frame.loops.append(state)
        b.loop_depth += 1
        b.attempt(_iteration, b, node, counted, finished, body)
        b.loop_depth -= 1
        leave(b, frame.loops.pop().continues)
        widest = _widen(b, carried, heads, state.continues)
        unsettled = [
            n
            for n in widest
            if n not in heads or merging.form(generalize(widest[n], {})) != merging.form(heads[n])
        ]
        ends = [(arrays.header, heads), *((edge.heap, edge.names) for edge in state.continues)]
        paths = [(held, [(item, own.get(n)) for n, item in widest.items()]) for held, own in ends]
        if arrays.widen(b, paths) and not unsettled:
            break
        if unsettled and rounds > _SPARE_ROUNDS + 2 * len(carried):
            raise CompileError(f"the type of `{unsettled[0]}` never settles in this loop", "annotate it")
        del after.edges[earlier_breaks:], finished.edges[:]
    _pass_on_early_reads(b, state)

    def entering(items: dict[str, AbstractValue]) -> list[Value]:
        pairs = [(head, items.get(name)) for name, head in heads.items()]
        return jump_arguments(b, pairs + heap.passed(b, arrays.changed, pairs), arguments)

    loop.values = [*arguments]
    for edge in state.continues:
        edge.resume(b)
        jump(b, loop, entering(edge.names))
    b.body, b.facts, b.heap = outer, facts, entry
    loop.initial = entering(names)
    b.append(loop)
    if counted:
        frame.names, b.heap = unchanged | heads, arrays.header
    else:
        finished.close(())


def _iteration(
    b: Builder, node: ast.For | ast.While, counted: Range | None, finished: MergePoint, body: Step
) -> None:
    if counted:
        ends = counted.counter, counted.stop
        b.facts = b.facts_if("lt", *(ends if counted.ascends else ends[::-1]))
    elif not isinstance(going := condition(b, node.test), Static):  # type: ignore[union-attr]
        fork(b, going, False, finished.arrive)
    elif not going.value:
        finished.arrive()
    body(counted and counted.counter)


def _widen(
    b: Builder, carried: Names, heads: dict[str, AbstractValue], edges: list[Edge]
) -> dict[str, AbstractValue]:
    """For each variable, the merge of its value at the loop's header with those on the back edges."""
    widest = {}
    for name in carried:
        incoming: list[merging.Incoming] = [(heads[name], {})] if name in heads else []
        incoming += [(edge.names[name], edge.facts) for edge in edges if name in edge.names]
        if incoming and name not in heads and b.checks_users_values:
            incoming.append((UNSET, {}))  # as it is on entry
        elif incoming and name not in heads and any(edge.heap.contents for edge in edges):
            incoming.append((None, {}))  # An array that the body makes cannot itself be at the header.
        if incoming:
            widest[name] = merging.merge(b, incoming, {})
    return widest


def _pass_on_early_reads(b: Builder, state: LoopState) -> None:
    outer = [loop for loop in b.frame.loops if not loop.unrolled]
    if outer:
        outer[-1].early_reads += state.early_reads
    elif state.early_reads:
        raise state.early_reads[0]
