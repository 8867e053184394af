"""Reverse mode: a second sweep runs the statements backwards, and passes cotangents to their operands."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from forgec.ir.operations import Bounded, Effect, Load, Op, Store
from forgec.ir.values import TRUE, AddressSpace, Literal, Value, fresh
from forgec.passes.differentiation import rules, scopes
from forgec.passes.differentiation.accesses import pointers
from forgec.passes.differentiation.activity import Activity, Memory, is_float, refuse
from forgec.passes.differentiation.additions import Accumulate
from forgec.passes.differentiation.primals import Primals
from forgec.passes.differentiation.rules import Custom, Linear, rule_for
from forgec.passes.differentiation.scopes import Branch, Repeat, Scope
from forgec.passes.differentiation.shadows import Shadows
from forgec.passes.differentiation.undoing import UndoLog
from forgec.passes.differentiation.writer import Derivative, Writer, wide, zero
from forgec.types.composites import tuple_of
from forgec.types.scalars import INT, UINT64

Cotangents = dict[Value, Derivative]  # one that is absent is zero


class Reverse:
    """Writes the reverse sweep of a scope, and adds to that scope what the sweep needs of it.

    `mirrors_barriers` if threads share active memory, so that the reverse sweep must order them too.
    The cotangents of the `read_only` memory need not be cleared.
    """

    def __init__(
        self,
        w: Writer,
        top: Scope,
        activity: Activity,
        shadows: Shadows,
        is_constant: Callable[[Load], bool],
        mirrors_barriers: bool = False,
        log: UndoLog | None = None,
        read_only: Collection[Memory] = (),
    ) -> None:
        self._w, self._top, self._activity, self._shadows = w, top, activity, shadows
        self._mirrors_barriers, self._log, self._read_only = mirrors_barriers, log, read_only
        loops = [each for each in scopes.statements(top) if isinstance(each, Repeat)]
        self._counts = {loop: self._count(loop) for loop in loops if not loop.range or loop.again is not TRUE}
        self.primal = Primals(w, top, is_constant, log)
        self.transposed: set[Op] = set()  # the intrinsics whose transposes the reverse sweep runs
        self._cotangents: Cotangents = {}

    def sweep(self, seeds: Sequence[tuple[Value, Value]], inputs: Sequence[Value]) -> Scope:
        """From the cotangents of some outputs, a scope that yields those of the inputs."""
        result = Scope()
        with self._w.into(result.body):
            self._shadows.clear_locals()
            for output, seed in seeds:
                self._add(output, Derivative.of(seed))
            self._scope(self._top)
            result.yields = list(map(self._pop, inputs))
        return result

    def _count(self, loop: Repeat) -> Value:
        """Has a loop count its iterations."""
        so_far, total = (fresh(INT, (0, INT.limits[1] - 1)) for _ in range(2))
        with self._w.into(loop.scope.body):
            loop.carry(Literal(INT, 0), so_far, self._w.arithmetic("add", so_far, Literal(INT, 1)), total)
        return total

    def _add(self, value: Value, term: Derivative) -> None:
        if is_float(value) and value in self._activity:
            self._cotangents[value] = self._w.sum(self._cotangents.get(value), term)

    def _pop(self, value: Value) -> Value:
        return self._w.settled(self._cotangents.pop(value, None), value)

    def _scope(self, scope: Scope) -> None:
        for statement in scope.body[::-1]:
            self.primal.arrive(scope, statement)
            if isinstance(statement, Op):
                self._w.current = statement.origin
                self._operation(statement)
                if self._log:
                    self._log.undo(statement, self.primal)
            elif isinstance(statement, Branch):
                self._branch(statement)
            else:
                self._loop(statement)

    def _branch(self, branch: Branch) -> None:
        w, before = self._w, self._cotangents
        seeds = {at: before.pop(result) for at, result in enumerate(branch.results) if result in before}
        mirrors, after = (Scope(), Scope()), []
        for arm, mirror in zip(branch.arms, mirrors, strict=True):
            self._cotangents = dict(before)
            with self.primal.mirror(arm, mirror):
                for at, seed in seeds.items():
                    self._add(arm.yields[at], seed)
                self._scope(arm)
            after.append(self._cotangents)
        self._cotangents = before
        mirrored = Branch(self.primal(branch.condition), mirrors, [])
        for value in after[0] | after[1]:
            if after[0].get(value) is not after[1].get(value):
                for mirror, cotangents in zip(mirrors, after, strict=True):
                    with w.into(mirror.body):
                        mirror.yields.append(w.settled(cotangents.get(value), value))
                mirrored.results.append(Value(wide(value.type)))
                before[value] = Derivative.of(mirrored.results[-1])
            else:
                before[value] = after[0][value]
        w.append(mirrored)

    def _loop(self, loop: Repeat) -> None:
        """It carries the cotangents of the loop's own values, and of the outer ones that its body uses."""
        w, is_active = self._w, self._activity.__contains__
        w.current = loop.origin
        carried = [each for each in loop.carried() if is_float(each[1]) and any(map(is_active, each[1::2]))]
        free = scopes.free_values(loop.scope)
        outer = [v for v in free if is_float(v) and is_active(v) and not self.primal.is_within(v, loop.scope)]
        mirror = w.counted(w.arithmetic("sub", self._iterations(loop), Literal(INT, 1)), Literal(INT, -1), -1)
        mirror.unroll = loop.unroll
        mirror.initial = [*(self._pop(result) for *_, result in carried), *map(self._pop, outer)]
        mirror.values, mirror.results = ([Value(each.type) for each in mirror.initial] for _ in range(2))
        if loop.range:
            self._recompute_counter(loop, mirror)
        rest, entering = self._cotangents, list(map(Derivative.of, mirror.values))
        self._cotangents = dict(zip(outer, entering[len(carried) :], strict=True))
        with self.primal.mirror(loop.scope, mirror.scope):
            for (_, _, yielded, _), cotangent in zip(carried, entering, strict=False):
                self._add(yielded, cotangent)
            self._scope(loop.scope)
            mirror.scope.yields = [*(self._pop(value) for _, value, *_ in carried), *map(self._pop, outer)]
        self._cotangents = rest
        w.append(mirror)
        for value, result in zip([*(each[0] for each in carried), *outer], mirror.results, strict=True):
            self._add(value, Derivative.of(result))

    def _iterations(self, loop: Repeat) -> Value:
        w = self._w
        if loop in self._counts or not loop.range:
            return self.primal(self._counts[loop])
        start, stop, step = map(self.primal, loop.range[1:4])
        if not loop.range.ascends:
            start, stop, step = stop, start, w.arithmetic("sub", Literal(INT, 0), step)
        length = w.arithmetic("sub", stop, start)
        if not (isinstance(step, Literal) and step.number == 1):
            last = w.cast(w.arithmetic("sub", length, Literal(INT, 1)), UINT64)
            # Only the loop knows that its step is not 0.
            divisor = w.compute(Bounded, INT, step, span=(1, INT.limits[1]))
            length = w.cast(w.arithmetic("div", last, w.cast(divisor, UINT64)), INT)
            length = w.arithmetic("add", length, Literal(INT, 1))
        return w.narrowed(w.select(w.compare("lt", start, stop), length, Literal(INT, 0)), (0, INT.limits[1]))

    def _recompute_counter(self, loop: Repeat, mirror: Repeat) -> None:
        w, counted = self._w, loop.range
        assert counted and mirror.range
        start, step = self.primal(counted.start), self.primal(counted.step)
        with w.into(mirror.scope.body):
            counter = w.arithmetic("add", start, w.arithmetic("mul", mirror.range.counter, step))
            self.primal.define(counted.counter, w.compute(Bounded, INT, counter, span=counted.counter.bounds))

    def _operation(self, op: Op) -> None:
        w, rule = self._w, rule_for(op)
        if isinstance(rule, Linear):
            if self._activity.touches(op) or (rule.is_barrier and self._mirrors_barriers):
                self.transposed.add(op)
                self._transpose(op, rule)
        elif not self._activity.touches(op):
            return
        elif isinstance(op, Load | Store):
            self._access(op)
        elif isinstance(op, Custom) and op.backward:
            self._custom(op)
        elif (cotangent := self._cotangents.pop(op.result, None)) is not None:
            for arg, times in w.partials(op, self.primal):
                if arg in self._activity:
                    self._add(arg, w.converted(times(cotangent), arg))

    def _custom(self, op: Custom) -> None:
        inputs, residuals, _ = op.operands()
        assert op.backward
        if not self._cotangents.keys().isdisjoint(op.results):
            seeds = list(map(self._pop, op.results))
            found = self._w.inline(op.backward, [*map(self.primal, residuals), *seeds])
            any_seed = functools.reduce(self._w.nonzero_of, seeds)
            for value, cotangent in zip(inputs, found, strict=True):
                self._add(value, Derivative(cotangent, any_seed))

    def _transpose(self, op: Op, rule: Linear) -> None:
        floats = list(filter(is_float, op.args))
        seeds = [self._pop(result) for result in op.results if is_float(result)]
        args = [zero(arg) if is_float(arg) else self.primal(self._shadows[arg]) for arg in op.args]
        returns = tuple_of([wide(value.type) for value in floats]) if floats else None
        found = self._w.call(rule.transpose, returns, seeds, like=op.copy(args, ()))
        for value, cotangent in zip(floats, found, strict=True):
            self._add(value, Derivative.of(cotangent))

    def _access(self, op: Load | Store) -> None:
        w, memory = self._w, self._activity.memory[op.args[0]]
        for value, pointer, alignment in self._shadows.places(op, self.primal(self._shadows[op.args[0]])):
            type_, is_store = wide(value.type), isinstance(op, Store)
            if not is_store and value not in self._cotangents:
                continue
            if pointer.type is AddressSpace.LOCAL:
                old = w.emit(Load, [pointer], [Value(type_)], alignment).result
                new = zero(value) if is_store else w.arithmetic("add", old, self._pop(value))
                w.emit(Store, [pointer, new], [], alignment)
            elif alignment < type_.size:
                refuse(op, "a differentiated array's floats must be aligned", "use a dtype with `align=True`")
            elif memory in self._read_only:
                old = w.emit(Load, [pointer], [Value(type_)], alignment).result
            elif is_store:
                (old,) = w.call(rules.take, type_, pointer, type_)
            else:
                likely_shared, writes = op.args[0] not in self._varying, self._writes[memory]
                only_stored = all(isinstance(each, Store) for each in writes)
                w.emit(Accumulate, [pointer, self._pop(value)], [], likely_shared, not writes, only_stored)
            if is_store:
                self._add(value, Derivative.of(old))

    @functools.cached_property
    def _writes(self) -> dict[Memory, list[Op]]:
        found = defaultdict(list)
        for op in scopes.operations(self._top):
            for pointer in pointers(op) if Effect.WRITE in op.effects else ():
                found[self._activity.memory[pointer]].append(op)
        return found

    @functools.cached_property
    def _varying(self) -> set[Value]:
        """What tends to differ between a warp's lanes. A branch alone does not make it."""
        graph = scopes.dependences(self._top)
        for statement in scopes.statements(self._top):
            for nested in scopes.inner(statement):
                for each in nested.body:
                    graph[each].remove(statement)
        sources = [op for op in scopes.operations(self._top) if rules.tells_lanes_apart(op)]
        return scopes.reachable(scopes.transposed(graph), sources)
