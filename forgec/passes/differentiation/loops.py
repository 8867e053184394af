"""Takes a reverse sweep's additions to memory out of its loops.

A sum for an address that never changes stays in a register. Where all of a warp's lanes walk the same
addresses, as in an all-pairs loop, they run a batch of iterations and then sum all its terms together, which
takes one shuffle for each term and one atomic for the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from forgec.ir.operations import Bounded, Effect, Load, Op, Select, Store
from forgec.ir.values import AddressSpace, Buffer, Literal, Value
from forgec.passes.differentiation import rules, scopes
from forgec.passes.differentiation.activity import is_float
from forgec.passes.differentiation.additions import Accumulate, Addresses, is_pure, slice_of
from forgec.passes.differentiation.rules import Function
from forgec.passes.differentiation.scopes import Branch, Copier, Repeat, Scope, Statement
from forgec.passes.differentiation.writer import Writer, zero
from forgec.types.composites import tuple_of
from forgec.types.scalars import BOOL, INT, Scalar

_MOST_TERMS = 32  # in a batch
_MOST_OPERATIONS = 1200  # in a batch, whose iterations are all written out


def gather_additions(w: Writer, addresses: Addresses, scope: Scope) -> None:
    """It goes from the outermost loop inwards."""
    old, scope.body = scope.body, []
    for statement in old:
        after: list[Statement] = []
        with w.into(scope.body):
            if isinstance(statement, Repeat):
                _keep_in_registers(w, addresses, statement, after)
                _run_in_batches(w, addresses, statement)
        for nested in scopes.inner(statement):
            gather_additions(w, addresses, nested)
        scope.body += [statement, *after]


class _Sum:
    """A float in a local array, which LLVM turns into a register."""

    def __init__(self, w: Writer, type_: Scalar) -> None:
        self._w, self._type = w, type_
        self._cell = w.allocate(Buffer("a sum", AddressSpace.LOCAL, type_.size))
        self.clear()

    def clear(self) -> None:
        self._set(Literal(self._type, -0.0))  # Unlike 0, it vanishes from any sum.

    def total(self) -> Value:
        return self._w.emit(Load, [self._cell], [Value(self._type)], self._type.size).result

    def adding(self, op: Accumulate) -> list[Statement]:
        """What stands in for an addition to memory."""
        w, term, body = self._w, op.args[1], list[Statement]()
        w.current = op.origin
        with w.into(body):
            total, source = self.total(), w.definitions.get(term)
            if isinstance(source, Select) and _is_zero(source.args[1]):  # A GPU then skips the addition.
                self._set(w.select(source.args[0], total, w.added(total, source.args[2])))
            else:
                self._set(w.added(total, term))
        return body

    def _set(self, value: Value) -> None:
        self._w.emit(Store, [self._cell, value], [], self._type.size)


def _is_zero(value: Value) -> bool:
    return isinstance(value, Literal) and value.number == 0


def _is_quiet(scope: Scope) -> bool:
    """Whether it waits for no thread, and changes only its own memory, apart from its additions."""
    return all(
        op.effects in (Effect.NONE, Effect.READ)
        or isinstance(op, Accumulate)
        or (isinstance(op, Store) and op.args[0].type is AddressSpace.LOCAL)
        for op in scopes.operations(scope)
    )


def _deferrable(
    addresses: Addresses, scope: Scope, changing: set[Value]
) -> tuple[list[Op], list[list[Accumulate]]]:
    """The pure operations that need nothing that changes, and by address the additions that go there."""
    pure, groups, is_quiet = [], dict[Hashable, list[Accumulate]](), _is_quiet(scope)
    for op in scopes.operations(scope):
        if is_pure(op) and changing.isdisjoint(op.args):
            changing.difference_update(op.results)
            addresses.number(op)
            pure.append(op)
        elif isinstance(op, Accumulate) and op.args[0] not in changing:
            if op.can_wait or (op.can_pass_loads and is_quiet):
                groups.setdefault(addresses.identity(op), []).append(op)
    return pure, list(groups.values())


def _sum_instead(w: Writer, scope: Scope, groups: Sequence[Sequence[Accumulate]]) -> list[_Sum]:
    sums = [_Sum(w, group[0].args[1].type) for group in groups]
    bodies = {op: each.adding(op) for each, group in zip(sums, groups, strict=True) for op in group}
    scopes.splice(scope, lambda op: bodies.get(op, [op]) if isinstance(op, Accumulate) else [op])
    return sums


def _keep_in_registers(w: Writer, addresses: Addresses, loop: Repeat, after: list[Statement]) -> None:
    w.current = loop.origin
    invariant, groups = _deferrable(addresses, loop.scope, set(scopes.dependences(Scope([loop]))))
    for each, (op, *_) in zip(_sum_instead(w, loop.scope, groups), groups, strict=True):
        w.current = op.origin
        # If the loop never came to the addition, the address may be no element's.
        with w.into(after), w.when(w.compare("ne", total := each.total(), zero(total))):
            (pointer,) = w.inline(Function([], slice_of(invariant, [op.args[0]])), [])
            w.append(op.copy([pointer, total], ()))


def _run_in_batches(w: Writer, addresses: Addresses, loop: Repeat) -> None:
    """The loop counts down to 0. It is left with the iterations that no batch takes."""
    statements = list(scopes.statements(loop.scope))
    if not loop.range or not _is_quiet(loop.scope) or any(isinstance(each, Repeat) for each in statements):
        return
    counter, start, body = loop.range.counter, loop.range.start, Copier().scope(loop.scope)
    pure, groups = _deferrable(addresses, body, {*scopes.dependences(body), *loop.values})
    groups, most = [group for group in groups if group[0].likely_shared], min(_MOST_TERMS, w.warp_size)
    groups = [group for group in groups if group[0].args[1].type is groups[0][0].args[1].type][: most // 2]
    if not groups:
        return
    pointers = [group[0].args[0] for group in groups]
    keys = [key for key in addresses.keys(pure, [*pointers, start]) if key is not counter]
    size = min(most // len(groups), _MOST_OPERATIONS // len(statements), w.bounds(start)[1] + 1)
    if size < 2 or any(map(is_float, keys)):
        return
    w.current = loop.origin
    words = list(map(addresses.as_word, w.inline(Function([], slice_of(pure, keys)), [])))
    (agree,) = w.call(rules.lanes_agree, BOOL, words, addresses.new_site())
    if not isinstance(agree, Literal):
        sums, iteration = _sum_instead(w, body, groups), Function([counter, *loop.values], body)
        places = [Function([counter], slice_of(pure, [pointer])) for pointer in pointers]
        _write_batches(w, loop, agree, _Batch(size, iteration, sums, places))


class _Batch(NamedTuple):
    size: int
    iteration: Function  # of the counter and the loop's values. It leaves its terms in the `sums`.
    sums: Sequence[_Sum]
    pointers: Sequence[Function]  # from the counter, to where each sum belongs


def _write_batches(w: Writer, loop: Repeat, agree: Value, batch: _Batch) -> None:
    """A warp whose lanes do not `agree` on the iterations and the addresses takes no batches."""
    assert loop.range
    start, size = loop.range.start, Literal(INT, batch.size)
    count = w.narrowed(w.arithmetic("add", start, Literal(INT, 1)), (0, INT.limits[1]))
    count = w.select(agree, w.arithmetic("div", count, size), Literal(INT, 0))
    batches = w.counted(Literal(INT, 0), count, 1)
    assert batches.range
    batches.unroll, batches.initial = 1, loop.initial
    batches.values, batches.results = ([Value(x.type, x.bounds) for x in loop.values] for _ in range(2))
    with w.into(batches.scope.body):
        first = w.arithmetic("sub", start, w.arithmetic("mul", batches.range.counter, size))

        def counter_at(at: Value) -> Value:
            return w.compute(Bounded, INT, w.arithmetic("sub", first, at), span=(0, w.bounds(start)[1]))

        carried, terms = batches.values, list[Value]()
        for at in range(batch.size):
            carried = w.inline(batch.iteration, [counter_at(Literal(INT, at)), *carried])
            for each in batch.sums:
                terms.append(each.total())
                each.clear()
        batches.scope.yields = carried
        _add_terms(w, terms, batch.pointers, counter_at)
    w.append(batches)
    rest = w.arithmetic("sub", start, w.arithmetic("mul", count, size))
    loop.range = loop.range._replace(start=w.narrowed(rest, (-1, w.bounds(start)[1])))
    loop.initial = list(batches.results)


def _add_terms(
    w: Writer, terms: list[Value], pointers: Sequence[Function], counter_at: Callable[[Value], Value]
) -> None:
    """Each iteration of a batch has a term for each pointer. A lane adds the warp's total of one term."""
    total, at = w.call(rules.share_totals, tuple_of([terms[0].type, INT]), terms)
    # If no lane came to the addition, the address may be no element's.
    with w.when(w.compare("ne", total, zero(total))):
        at, count = w.narrowed(at, (0, len(terms) - 1)), Literal(INT, len(pointers))
        counter, which = counter_at(w.arithmetic("div", at, count)), w.arithmetic("rem", at, count)

        def chosen(first: int) -> list[Value]:
            if first == len(pointers) - 1:
                return w.inline(pointers[first], [counter])
            then, otherwise = Scope(), Scope()
            with w.into(then.body):
                then.yields = w.inline(pointers[first], [counter])
            with w.into(otherwise.body):
                otherwise.yields = chosen(first + 1)
            result = Value(then.yields[0].type)
            w.append(Branch(w.compare("eq", which, Literal(INT, first)), (then, otherwise), [result]))
            return [result]

        w.call(rules.accumulate, None, *chosen(0), total)
