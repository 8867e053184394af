"""One thread's part in running a whole program on a row, which a thread group shares.

A group takes its row in chunks, of a few vectors for each thread. A row of one chunk stays in registers from
pass to pass. A longer one keeps what later passes need in the shared memory of a block or a cluster, or else
is read again.

Past the end of a row, threads repeat its last vector, and groups past the last row repeat that row. So no
load waits behind a branch, every thread reaches each shuffle, and every step sees only real elements.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from forgec.intrinsics import (
    assume,
    async_commit,
    async_copy,
    async_wait,
    block_dim,
    cluster_size,
    compile_time,
    dynamic_shared,
    thread_idx,
    unroll,
    vload,
    vstore,
    zero_of,
)
from forgec.intrinsics.vectors import prefetch
from forgec.stdlib.planning.hints import Fragment, Operator
from forgec.stdlib.planning.operands import Index, line, unravel
from forgec.stdlib.planning.operators import Maybe, join
from forgec.stdlib.planning.placement import vector_length
from forgec.stdlib.rows.group import ThreadGroup
from forgec.stdlib.rows.policy import RowPolicy
from forgec.stdlib.rows.program import Pass, Scan
from forgec.stdlib.rows.task import Store, Task
from forgec.types.composites import Const

# Two-level summation: a thread sums this many chunks by themselves, which limits rounding error.
_RUN = 32
_LEAD = 2  # chunks that are on their way to shared memory at once

# By number, this thread's elements of each value: one if it does not vary, and None before it is known.
Values = tuple[Any, ...]


class Row(NamedTuple):
    """A *place* counts the row's vectors."""

    task: Task
    row: Index
    is_real: Any
    group: ThreadGroup
    policy: Const[RowPolicy]

    def run(self, passes: tuple[Pass, ...]) -> Values:
        """Stores the outputs, and gives the values that are still in registers."""
        task, sources = self.task, len(self.task.sources)
        values: Values = (None,) * (sources + len(task.program.steps))
        for level, each in unroll(enumerate(passes)):
            row = self._replace(group=self.group._replace(turn=level % 2))
            for at in unroll(each.once):
                values = _with(values, at, row.load_once(at) if at < sources else row.apply(at, values))
            if self.policy.is_held:
                values, totals = row.hold(each, values)
            else:
                totals = row.walk(each, values)
            for at, total in unroll(zip(each.reductions, totals, strict=True)):
                values = _with(values, at, (row.step(at).result(total, task.vectors * self.policy.depth),))
        if len(task.uniform.numbers) > 0:
            if self.policy.overwrites:
                self.group.sync()
            if self.is_real and self.group.rank == 0:
                self.store(task.uniform, values, 0, 0, 1)
        return values

    def store_chunk(self, store: Store, values: Values, start: int) -> None:
        counts, depth = self._before(start, self.task.vectors), self.policy.depth
        for k, place in unroll(enumerate(self._places(start))):
            if self.is_real and counts[k]:
                self.store(store, values, place, k * depth, depth)

    def prefetch(self) -> None:
        """Asks for a row of one chunk to be brought to the cache."""
        for origin, _ in unroll(self._fragments(0)):
            for at in unroll(self.task.own):
                source = self.task.sources[at]
                prefetch(source.array, source.locate(origin, (0,) * len(source.axes), 1))

    def start_fetching(self, first: Pass) -> None:
        if first.fetched:
            for chunk in range(_LEAD):
                self._fetch(first, chunk * self.group.size * self.policy.loads)

    def _fetch(self, each: Pass, start: int) -> None:
        """Commits one group of copies to shared memory, which is empty past the row's end."""
        depth = self.policy.depth
        if start < self.task.vectors:
            slots = self._slots(start, depth)
            for slot, (origin, _) in unroll(zip(slots, self._fragments(start), strict=True)):
                for at in unroll(each.fetched):
                    source = self.task.sources[at]
                    index = source.locate(origin, (0,) * len(source.axes), depth)
                    async_copy(self._stash(at), slot, source.array, index, depth, aligned=True)
        async_commit()

    def hold(self, each: Pass, values: Values) -> tuple[Values, Any]:
        """A pass over a row of one chunk. Gives the values so far, and the pass's totals."""
        values, _ = self._chunk(each, values, 0, self._seeds(each))
        if not each.reductions:
            return values, ()
        part = self._part(each, values, 0)
        return values, self.group.total(part, self._op(each), self._threads(self.task.vectors))

    def walk(self, each: Pass, values: Values) -> Any:
        """A pass over a longer row. Gives its totals."""
        if not each.reductions and not self.task.varying.numbers:
            return ()
        nothing = Maybe(tuple(zero_of(self.step(at).fold.type) for at in each.reductions), False)
        vectors, size, state = (
            self.task.vectors,
            self.group.size * self.policy.loads,
            (nothing, self._seeds(each)),
        )
        if self.policy.is_serial and self.policy.loads > 1:
            # Loop peeling: without the tests for the row's end, a CPU does a chunk in SIMD instructions.
            whole, rest = _peeled(self.policy)
            state = self._replace(policy=whole)._sweep(each, values, 0, vectors // size, state)
            state = self._replace(policy=rest)._sweep(
                each, values, vectors - vectors % size, vectors % size, state
            )
        else:
            state = self._sweep(each, values, 0, (vectors + size - 1) // size, state)
        if self.policy.ordered or not each.reductions:
            return state[0].value
        return self.group.total(state[0].value, self._op(each), self._threads(vectors))

    def _sweep(self, each: Pass, values: Values, first: int, chunks: int, state: Any) -> tuple[Maybe, Any]:
        """Takes some chunks. `state` has this thread's totals so far, and each scan's."""
        (total, carries), op = state, self._op(each)
        run = nothing = Maybe(total.value, False)
        # Where the order is free, it starts with what the pass before has left in the cache.
        is_backwards = not (each.reductions or each.scans or self.policy.is_serial)
        size = self.group.size * self.policy.loads
        for chunk in range(chunks):
            start = first + (chunks - 1 - chunk if is_backwards else chunk) * size
            assume(start >= 0)
            assume(start < self.task.vectors)  # Most rows then have 32-bit indices.
            if each.fetched:
                self._fetch(each, start + _LEAD * size)
                async_wait(_LEAD)
            found, carries = self._chunk(each, self._restore(each, values, start), start, carries)
            self._keep(each, found, start)
            if each.reductions:
                run = join(op, run, self._addend(each, found, start))
                if chunk % _RUN == _RUN - 1:
                    total, run = join(op, total, run), nothing
        return join(op, total, run), carries

    def step(self, number: int) -> Any:
        return self.task.program.steps[number - len(self.task.sources)]

    def load_once(self, number: int) -> Fragment:
        return self.task.sources[number].load(*self._fragment(0, 1))

    def apply(self, number: int, values: Values) -> Fragment:
        function, operands = self.step(number), self._operands(number, values)
        cells = max((1, *(len(operand) for operand in operands)))
        return tuple(function(*element) for element in _elements(operands, cells))

    def store(self, store: Store, values: Values, place: int, first: int, depth: int) -> None:
        cells = (_spread(values[at], first + depth)[first : first + depth] for at in store.numbers)
        store.out.store(*self._fragment(place, depth), tuple(zip(*cells, strict=True)))

    def _chunk(self, each: Pass, values: Values, start: int, carries: Any) -> tuple[Values, Any]:
        """Computes a pass's values for the chunk at `start`. `carries` has each scan's total before it."""
        task, fragments = self.task, self._fragments(start)
        following: Any = ()
        for at in unroll(each.computed):
            if at < len(task.sources):
                cells = _joined(tuple(task.sources[at].load(*fragment) for fragment in fragments))
            elif isinstance(self.step(at), Scan):
                cells, carry = self._scan(at, values, start, carries[len(following)])
                following = (*following, carry)
            else:
                cells = self.apply(at, values)
            values = _with(values, at, cells)
        if not each.reductions and len(task.varying.numbers) > 0:
            if self.policy.overwrites and (
                self.policy.is_held or any(at in task.own for at in each.computed)
            ):
                self.group.sync()  # Other threads may be reading the last vector.
            self.store_chunk(task.varying, values, start)
        return values, following

    def _addend(self, each: Pass, values: Values, start: int) -> Maybe:
        """What a chunk adds to this thread's totals. To keep the order, that is the whole group's part."""
        part = self._part(each, values, start)
        if self.policy.ordered:
            total = self.group.total(part, self._op(each), self._threads(self.task.vectors - start))
            if not self.policy.lanes:
                self.group.sync()
            return Maybe(total, True)
        return Maybe(part, self._before(start, self.task.vectors)[0])

    def _part(self, each: Pass, values: Values, start: int) -> Any:
        """The totals of this thread's elements in a chunk."""
        counts = self._before(start, self.task.vectors)
        return tuple(
            _total(self.step(at).fold.op, self._lift(at, values), counts, self.policy.is_whole)
            for at in each.reductions
        )

    def _scan(self, number: int, values: Values, start: int, carry: Maybe) -> tuple[Fragment, Maybe]:
        scan, vectors = self.step(number), self._lift(number, values)
        # Nothing follows the last vector. Leaving it out of the totals gives its repeats its own prefix.
        last, op = self.task.vectors - 1, scan.fold.op
        counts, running = self._before(start, last), carry
        if self.policy.lanes != 1:
            before, total = self.group.prefix(
                _total(op, vectors, counts, False), op, self._threads(last - start)
            )
            running, carry = join(op, carry, before), join(op, carry, total)
        cells: Fragment = ()
        for vector, is_counted in unroll(zip(vectors, counts, strict=True)):
            prefix = running
            for value in unroll(vector):
                longer = Maybe(op(prefix.value, value) if prefix.present else value, True)
                cells, prefix = (*cells, scan.finish((prefix if scan.exclusive else longer).value)), longer
            running = prefix if is_counted else running
        return cells, running if self.policy.lanes == 1 else carry

    def _seeds(self, each: Pass) -> Any:
        scans = tuple(self.step(at) for at in each.scans)
        return tuple(
            Maybe(zero_of(s.fold.type), False) if s.init is None else Maybe(s.fold.type(s.init), True)
            for s in scans
        )

    def _lift(self, number: int, values: Values) -> Any:
        """A fold's accumulators for this thread's elements, as a tuple for each vector."""
        depth, fold = self.policy.depth, self.step(number).fold
        elements = _elements(self._operands(number, values), self.policy.loads * depth)
        lifted = tuple(fold.lift(element) for element in elements)
        return tuple(lifted[k * depth : (k + 1) * depth] for k in range(self.policy.loads))

    def _op(self, each: Pass) -> Operator:
        """The operator on the totals of all of a pass's reductions, which so share their barriers."""
        folds = tuple(self.step(at).fold for at in each.reductions)
        return lambda left, right: tuple(f.op(a, b) for f, a, b in zip(folds, left, right, strict=True))

    def _keep(self, each: Pass, values: Values, start: int) -> None:
        """A thread reads only what it has kept itself, so that takes no barrier."""
        for at in unroll(each.kept):
            stash = self._stash(at)
            width = _slot_width(self.policy, stash.itemsize)
            for k, slot in unroll(enumerate(self._slots(start, width))):
                vstore(stash, slot, values[at][k * width : (k + 1) * width], aligned=True)

    def _restore(self, each: Pass, values: Values, start: int) -> Values:
        for at in unroll(each.restored):
            stash = self._stash(at)
            width = _slot_width(self.policy, stash.itemsize)
            vectors = tuple(vload(stash, slot, width, aligned=True) for slot in self._slots(start, width))
            values = _with(values, at, _joined(vectors))
        return values

    def _stash(self, number: int) -> Any:
        return dynamic_shared(self.task.stashes[number].type, offset=self.task.stashes[number].offset)

    def _slots(self, start: int, width: int) -> Index:
        """Where a thread's elements lie in its block's stash, in striped runs of `width`."""
        split = self.policy.depth // width
        first, size = start // cluster_size() * split + thread_idx(), block_dim()
        return tuple((first + k * size) * width for k in range(self.policy.loads * split))

    def _places(self, start: int) -> Index:
        """Threads take vectors in turn (striped), or where order matters, in runs (blocked)."""
        rank, size, loads = self.group.rank, self.group.size, self.policy.loads
        return tuple(
            start + (rank * loads + k if self.policy.ordered else k * size + rank) for k in range(loads)
        )

    def _before(self, start: int, end: int) -> tuple[bool, ...]:
        """Whether each of this thread's vectors comes before a place. A whole chunk has no repeats."""
        return tuple(self.policy.is_whole or place < end for place in self._places(start))

    def _threads(self, vectors: int) -> int:
        """How many threads have any of a chunk's first `vectors`."""
        loads = self.policy.loads
        return min((vectors + loads - 1) // loads if self.policy.ordered else vectors, self.group.size)

    def _operands(self, number: int, values: Values) -> Any:
        return tuple(values[at] for at in self.task.program.wiring[number - len(self.task.sources)])

    def _fragments(self, start: int) -> Any:
        """What this thread reads of a chunk."""
        places, last = self._places(start), self.task.vectors - 1
        reads = places if self.policy.is_whole else tuple(min(place, last) for place in places)
        return tuple(self._fragment(place, self.policy.depth) for place in reads)

    def _fragment(self, place: int, depth: int) -> tuple[Index, Index]:
        origin = self.row + unravel(place * self.policy.depth, self.task.folded)
        return origin, line(len(origin), depth)


@compile_time
def _peeled(policy: RowPolicy) -> tuple[RowPolicy, RowPolicy]:
    return policy._replace(is_whole=True), policy._replace(is_whole=True, loads=1)


@compile_time
def _slot_width(policy: RowPolicy, itemsize: int) -> int:
    """A vector of a wider type than the row's is split, since its stride would cause bank conflicts."""
    return policy.depth if policy.is_serial else math.gcd(policy.depth, vector_length(itemsize))


def _total(op: Operator, vectors: Any, counts: Any, all_count: bool) -> Any:
    """The total of the first vector, and of the others up to one that does not count."""
    if all_count:
        return _tree(op, _joined(vectors))
    return _extended(op, _tree(op, vectors[0]), vectors[1:], counts[1:])


def _extended(op: Operator, total: Any, vectors: Any, counts: Any) -> Any:
    """Nested tests, not a loop: on each path a variance's counts are constants, so its divisions fold."""
    if not vectors or not counts[0]:
        return total
    return _extended(op, op(total, _tree(op, vectors[0])), vectors[1:], counts[1:])


def _tree(op: Operator, values: Fragment) -> Any:
    half = len(values) // 2
    return op(_tree(op, values[:half]), _tree(op, values[half:])) if half else values[0]


def _elements(operands: Any, cells: int) -> Any:
    return tuple(zip(*(_spread(operand, cells) for operand in operands), strict=True))


def _spread(value: Fragment, cells: int) -> Fragment:
    return value * cells if len(value) == 1 else value


def _joined(vectors: Any) -> Fragment:
    return vectors[0] + _joined(vectors[1:]) if vectors else ()


def _with(values: Values, number: int, value: Fragment) -> Values:
    return (*values[:number], value, *values[number + 1 :])
