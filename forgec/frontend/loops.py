"""`for` and `while`: unrolled at compile time, or lowered until their variables' types settle."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from forgec.errors import CompileError
from forgec.frontend import joins
from forgec.frontend.assignments import assign
from forgec.frontend.builder import Builder, DeadEnd, lowers
from forgec.frontend.conditions import condition
from forgec.frontend.conversions import lower
from forgec.frontend.emitter import fresh
from forgec.frontend.paths import Edge, Meeting, fork, leave
from forgec.frontend.sequences import as_sequence, each
from forgec.frontend.values import Generator, Item, Sequence, Static
from forgec.tree import bounds
from forgec.tree.nodes import Jump, Loop, Value
from forgec.types.scalars import INT

_MOST_PASSES = 12


@dataclass(eq=False)
class LoopState:
    breaks: list[Edge]
    continues: list[Edge] = field(default_factory=list)
    unrolled: bool = False
    # Reads of names that only a later iteration may set. They are errors unless one does.
    early_reads: list[CompileError] = field(default_factory=list)


@dataclass
class _Counter:
    """Counts from `start` while it is short of `stop`, and never overflows."""

    value: Value
    start: Value
    stop: Value
    step: Value
    item: Callable[[Value], Item]


@lowers(ast.Break)
def _break(b: Builder, node: ast.Break) -> None:
    leave(b, b.frame.loops[-1].breaks)


@lowers(ast.Continue)
def _continue(b: Builder, node: ast.Continue) -> None:
    leave(b, b.frame.loops[-1].continues)


@lowers(ast.For, ast.While)
def _loop(b: Builder, node: ast.For | ast.While) -> None:
    source = b.evaluate(node.iter) if isinstance(node, ast.For) else None
    if source is not None and not isinstance(source, Generator):
        source = b.visit(node.iter, lambda b, _: as_sequence(b, source))  # type: ignore[union-attr]
    after = Meeting(b)
    if isinstance(node, ast.For) and (isinstance(source, Generator) or source.unrolled):  # type: ignore[union-attr]
        _unroll(b, node, source, after)
    else:
        _repeat(b, node, source and _counter(b, source), after)
    b.execute(node.orelse)
    after.arrive()
    after.close(b.frame.source.scope.outliving(node))


def _unroll(b: Builder, node: ast.For, source: Item, after: Meeting) -> None:
    for item in each(b, source):
        iteration = Meeting(b)
        b.frame.loops.append(LoopState(after.edges, iteration.edges, unrolled=True))
        assign(b, node.target, item)
        b.execute(node.body)
        b.frame.loops.pop()
        iteration.arrive()
        iteration.close(b.frame.source.scope.carried(node))
        if b.body is None:
            return


def _counter(b: Builder, sequence: Sequence) -> _Counter:
    if sequence.range:
        start, stop, step = (lower(b, item, INT) for item in sequence.range)
        (low, high), steps = b.bounds(start), b.bounds(step)
        if steps[0] >= 0:
            high = max(high, b.bounds(stop)[1] - 1 + steps[1])
        elif steps[1] < 0:
            low = min(low, b.bounds(stop)[0] + 1 + steps[0])
        if (steps[0] >= 0 or steps[1] < 0) and bounds.within((low, high), INT.limits):
            return _Counter(fresh(INT, (low, high)), start, stop, step, lambda value: value)
    length = lower(b, sequence.length(), INT)
    zero, one = (lower(b, Static(number), INT) for number in (0, 1))
    return _Counter(fresh(INT, (0, max(b.bounds(length)[1], 0))), zero, length, one, sequence.at)


def _repeat(b: Builder, node: ast.For | ast.While, counter: _Counter | None, after: Meeting) -> None:
    frame, scope = b.frame, b.frame.source.scope
    carried = sorted(scope.carried(node))
    finished = Meeting(b)
    entry = Edge(b.body, frame.names, b.facts, None)  # type: ignore[arg-type]
    unchanged = {name: item for name, item in frame.names.items() if name not in scope.assigned(node)}
    loosen = functools.partial(joins.loosen, guess_signs=counter is None)
    widest = {name: frame.names[name] for name in carried if name in frame.names}
    for passes in itertools.count():
        blanks: joins.Blanks = {}
        heads = {name: loosen(item, blanks) for name, item in widest.items()}
        loop, state = Loop(), LoopState(after.edges)
        b.body, b.facts, frame.names = loop.body, entry.facts, unchanged | heads
        _iteration(b, node, counter, state, finished)
        arrivals = {
            name: [(e.names[name], e.facts) for e in state.continues if name in e.names] for name in carried
        }
        widest = {
            name: joins.merge(b, [(heads[name], {}), *found] if name in heads else found, {})
            for name, found in arrivals.items()
            if found or name in heads
        }
        unsettled = [
            n for n in widest if n not in heads or joins.form(loosen(widest[n], {})) != joins.form(heads[n])
        ]
        if not unsettled:
            break
        if passes == _MOST_PASSES:
            raise CompileError(f"the type of `{unsettled[0]}` never settles in this loop", "annotate it")
        after.edges.clear()
        finished.edges.clear()
    _pass_on_early_reads(b, state)

    loop.values = list(blanks)
    for edge in state.continues:
        edge.finish(b, loop, [(head, edge.names.get(name)) for name, head in heads.items()], blanks)
        if counter:
            jump = edge.body.pop()
            assert isinstance(jump, Jump)
            jump.args.append(b.arithmetic("add", counter.value, counter.step))
            edge.body.append(jump)
    b.body, b.facts = entry.body, entry.facts
    loop.initial = [
        v for name, head in heads.items() for v in joins.fill(b, head, entry.names.get(name), blanks)
    ]
    if counter:
        loop.values.append(counter.value)
        loop.initial.append(counter.start)
    entry.body.append(loop)
    finished.close(())


def _iteration(
    b: Builder, node: ast.For | ast.While, counter: _Counter | None, state: LoopState, finished: Meeting
) -> None:
    frame = b.frame
    frame.loops.append(state)
    try:
        if counter is None:
            going = condition(b, node.test)  # type: ignore[union-attr]
        elif b.bounds(counter.step)[0] >= 0:
            going = b.compare("lt", counter.value, counter.stop)
        else:
            going = b.compare("lt", counter.stop, counter.value)
        if not isinstance(going, Static):
            fork(b, going, False, finished.arrive)
        elif not going.value:
            finished.arrive()
        if counter:
            assign(b, node.target, counter.item(counter.value))  # type: ignore[union-attr]
    except DeadEnd:
        b.frame, frame.node = frame, node
    b.execute(node.body)
    leave(b, state.continues)
    frame.loops.pop()


def _pass_on_early_reads(b: Builder, state: LoopState) -> None:
    outer = [loop for loop in b.frame.loops if not loop.unrolled]
    if outer:
        outer[-1].early_reads += state.early_reads
    elif state.early_reads:
        raise state.early_reads[0]
