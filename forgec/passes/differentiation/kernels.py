"""Derived kernels. Each replays a launch from the arrays as they were before it.

It makes only the writes that the kernel reads back, so most arrays stay constant and can be read again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

from forgec.frontend.interface import Machine
from forgec.ir.analysis import is_observable
from forgec.ir.nodes import Jump, Parameter, Program
from forgec.ir.operations import Assembly, Effect, IntToPointer, Load, Op, PointerToInt, Print, Select, Store
from forgec.ir.values import TRUE, AddressSpace, Buffer, Literal, Origin, Value, fresh
from forgec.options import Options
from forgec.passes.differentiation import returns, rules, scopes, structuring
from forgec.passes.differentiation.accesses import Accesses, is_unknown_wait, pointers, read_by
from forgec.passes.differentiation.activity import (
    Activity,
    Memory,
    is_float,
    is_pointer,
    name_of,
    points_to,
    refuse,
)
from forgec.passes.differentiation.additions import Addresses
from forgec.passes.differentiation.forward import Forward
from forgec.passes.differentiation.loops import gather_additions
from forgec.passes.differentiation.outputs import Outputs
from forgec.passes.differentiation.primals import Restore, Save
from forgec.passes.differentiation.reverse import Reverse
from forgec.passes.differentiation.rules import Custom, without_customs
from forgec.passes.differentiation.scopes import Scope, Statement
from forgec.passes.differentiation.shadows import Shadows
from forgec.passes.differentiation.sums import Sums
from forgec.passes.differentiation.undoing import UndoLog
from forgec.passes.differentiation.writer import Writer, wide
from forgec.types.composites import round_up
from forgec.types.scalars import FLOAT64, INT, Scalar

# The arguments that a derived kernel may add, beside the derivative of each slot.
SHARED = "shared memory's derivatives"  # zeros, for one block after another
SHARED_BYTES = "their bytes for each block"
STACK = "saved values"  # uint32s
CAPACITY = "their number for each thread"  # with 0, the kernel only finds out how many it needs
DEEPEST = "the number that is needed"  # a uint32, since Metal has no wider atomics

IN_A_RULE = "launch this kernel in a function with `fc.custom_vjp`"


class Request(NamedTuple):
    """What to derive. Each of its `numbers` comes with the type in which an array holds its derivative."""

    slots: int  # how many values the launch has
    arrays: frozenset[int]  # the slots of those that have derivatives
    numbers: tuple[tuple[int, Scalar | None], ...]  # likewise. With None, the derivative is a number.
    overlaps: frozenset[tuple[int, int]]  # the pairs of slots whose arrays overlap
    # The slots of arrays whose cotangents from before the launch nobody wants. None overlaps itself.
    fresh: frozenset[int] = frozenset()
    axes: tuple[int, ...] = (0, 1, 2)  # along which the launch has more than one thread


class Derived(NamedTuple):
    program: Program
    added: list[Hashable]  # what follows the launch's own values: a slot's derivative, or a name above
    scales: dict[
        Any, int
    ]  # by how much each array's shadow is stretched. SHARED's is that of dynamic memory.
    static_shared_bytes: int  # of the shadows of a block's other shared arrays
    takes: set[int]  # the slots of the arrays whose memory it needs. Of the others, it needs only the layout.
    reads: set[int]  # those of them whose contents it depends on
    read_only: set[int]  # the fresh slots whose cotangents it leaves as they are


def reverse_kernel(source: Program, request: Request, target: Machine, options: Options) -> Derived:
    return _Derivation(source, request, target, options).reverse()


def forward_kernel(source: Program, request: Request, target: Machine, options: Options) -> Derived:
    return _Derivation(source, request, target, options).forward()


def slots_read(source: Program) -> set[int]:
    """The arrays whose contents a derived kernel may depend on."""
    return _slots_read(source, structuring.from_kernel(source.body, source.origin))


def _slots_read(source: Program, scope: Scope) -> set[int]:
    memory = points_to(scope)
    read = {memory[pointer] for op in scopes.operations(scope) for pointer in read_by(op)}
    return {p.slot for p in source.parameters if p.slot is not None and memory.get(p.value) in read}


def _unrepeatable(scope: Scope) -> list[Op]:
    """What may give another result in a replay. A `custom_vjp` vouches for the assembly inside it."""
    calls = {op.origin for op in scopes.operations(scope) if isinstance(op, Custom) and op.backward}

    def is_within_call(origin: Origin | None) -> bool:
        return origin is not None and (origin in calls or is_within_call(origin.caller))

    racy = (op for op in scopes.operations(scope) if Effect.ATOMIC in op.effects)
    return [op for op in racy if not (isinstance(op, Assembly) and is_within_call(op.origin))]


class _Derivation:
    def __init__(self, source: Program, request: Request, target: Machine, options: Options) -> None:
        self._source, self._request, self._is_ported = source, request, options.ported
        self._w = Writer(target, options, source.origin, is_final=True)
        self._scope = scope = structuring.from_kernel(source.body, source.origin)
        self._added: dict[Hashable, int] = {}
        self._parameters: dict[Hashable, Parameter] = {}
        self._shared: dict[Buffer, Value] = {}
        self._shared_bytes = 0
        self._entry = Scope()
        self._read_only: dict[Memory, int] = {}  # with its slot
        tensor_maps = {p.value for p in source.parameters if p.tiling}
        for op in scopes.operations(scope):
            if not tensor_maps.isdisjoint(op.args):
                refuse(op, "a tensor map hides what it moves, so it has no derivative", IN_A_RULE)
        arrays = {p.slot: p.value for p in source.parameters if p.buffer}
        self._aliases = [(arrays[first], arrays[second]) for first, second in request.overlaps]
        self._memory = memory = points_to(scope, self._aliases)
        for parameter in source.parameters:
            if parameter.buffer:
                memory[parameter.value].buffers.append(parameter.buffer)
        self._holders: dict[int | None, Scalar | None] = dict(request.numbers)
        self._numbers = [p for p in source.parameters if p.slot in self._holders and is_float(p.value)]
        given = [arrays[slot] for slot in request.arrays]
        self._activity = Activity(scope, memory, [*given, *(p.value for p in self._numbers)], given)
        self._accesses = Accesses(scope, memory)
        self._racy = _unrepeatable(scope)
        outer = {value: self._array(slot) for slot, value in arrays.items() if value in self._activity}
        self._scales: dict[Any, int] = {
            slot: memory[value].scale for slot, value in arrays.items() if value in outer
        }
        self._shadows = Shadows(self._w, self._activity, outer, self._shared_shadow)
        self._shadows.add_to(scope)

    def forward(self) -> Derived:
        w, tangents = self._w, {}
        with w.into(self._entry.body):
            for number in self._numbers:
                if (type_ := self._holders[number.slot]) is None:
                    tangent = self._parameter(number.slot, number.part, FLOAT64)
                else:
                    tangent = w.emit(Load, [self._place(number, type_)], [Value(type_)], type_.size).result
                tangents[number.value] = w.cast(tangent, wide(number.value.type))
        Forward(w, self._activity, self._shadows, tangents).add_to(self._scope, [])
        return self._finish(is_reverse=False)

    def reverse(self) -> Derived:
        w, scope = self._w, self._scope
        accesses, memory = self._accesses, self._memory
        shared = [op for op in accesses.writes if not memory[pointers(op)[0]].is_private]
        shares_derivatives = any(map(self._activity.touches, shared))
        self._require_reversible(shares_derivatives)
        self._find_read_only()
        log = UndoLog(w, scope, memory, accesses) if accesses.undoable else None

        def is_constant(load: Load) -> bool:
            return memory[load.args[0]] not in accesses.changed

        is_ordered = shares_derivatives or bool(log)
        reverse = Reverse(
            w, scope, self._activity, self._shadows, is_constant, is_ordered, log, self._read_only
        )
        sweep = reverse.sweep([], [number.value for number in self._numbers])
        sweep = (log.pruned if log else scopes.pruned)(without_customs(sweep))
        needs_stack = reverse.primal.save_for(sweep)
        if any(Effect.CONVERGENT in op.effects for op in scopes.operations(scope)):
            w.current = self._source.origin
            returns.end_idle_threads(w, scope, self._activity, reverse.transposed)
            returns.separate_sweeps(w, scope, reverse.transposed)
        addresses = Addresses(w, {p.value for p in (*self._source.parameters, *self._parameters.values())})
        gather_additions(w, addresses, sweep)
        sums = Sums(w, addresses)
        sums.lower(sweep)
        with w.into(sweep.body):
            self._add_to_numbers(sums, sweep.yields)
        if needs_stack:
            self._use_stack(sweep)
        scope.body += sweep.body
        return self._finish(is_reverse=True)

    def _find_read_only(self) -> None:
        outputs, parameters = Outputs(self._scope, self._memory, self._request.axes), self._source.parameters
        for array in parameters:
            if array.buffer and array.slot is not None and array.slot in self._request.fresh:
                memory = self._memory[array.value]
                strides = [p.value for p in parameters if p.slot == array.slot and p.part == "strides"]
                if len(memory.outer) == 1 and outputs.is_stored_once(array.value, strides):
                    self._read_only[memory] = array.slot

    def _require_reversible(self, shares_derivatives: bool) -> None:
        for op in scopes.operations(self._scope):
            if is_unknown_wait(op) and (shares_derivatives or self._source.has_grid_barrier):
                refuse(op, f"{name_of(op)} cannot be run backwards, so it has no derivative", IN_A_RULE)
            if self._is_ported and isinstance(op, Store) and op.args[0].type is AddressSpace.SHARED:
                message = "a ported kernel's lanes may share memory without barriers, so it has no derivative"
                refuse(op, message, f"drop `ported=True`, or {IN_A_RULE}")

    def _parameter(self, name: Hashable, part: str, type_: Scalar | AddressSpace) -> Value:
        slot = self._added.setdefault(name, self._request.slots + len(self._added))
        return self._parameters.setdefault((slot, part), Parameter(fresh(type_), slot, part)).value

    def _array(self, name: Hashable) -> Value:
        return self._parameter(name, "pointer", AddressSpace.GLOBAL)

    def _place(self, number: Parameter, type_: Scalar) -> Value:
        """Where the derivative of a number, or of a part of one, is held."""
        return self._w.offset(self._array(number.slot), Literal(INT, type_.size * (number.part == "imag")))

    def _shared_shadow(self, buffer: Buffer, scale: int) -> Value:
        """A block's share has the static arrays from its end downwards, and the dynamic one at its start."""
        w = self._w
        if buffer not in self._shared:
            with w.into(self._entry.body):
                (block,), each = w.call(rules.block_number, INT), self._parameter(SHARED_BYTES, "number", INT)
                self._shared[buffer] = w.offset(self._array(SHARED), block, each)
                if buffer.size is None:
                    self._scales[SHARED] = scale
                else:
                    self._shared_bytes += round_up(buffer.size * scale, 16)
                    start = w.arithmetic("sub", each, Literal(INT, self._shared_bytes))
                    self._shared[buffer] = w.offset(self._shared[buffer], start)
        return self._shared[buffer]

    def _add_to_numbers(self, sums: Sums, cotangents: list[Value]) -> None:
        w, places, values = self._w, [], []
        w.current = self._source.origin
        for number, cotangent in zip(self._numbers, cotangents, strict=True):
            if not isinstance(cotangent, Literal) and (type_ := self._holders[number.slot]):
                places.append(self._place(number, type_))
                values.append(w.cast(cotangent, type_))
        # A thread that has returned early would come here while the others are at the kernel's own barriers.
        can_meet = not any(Effect.CONVERGENT in op.effects for op in scopes.operations(self._scope))
        sums.finish(places, values, can_meet)

    def _use_stack(self, sweep: Scope) -> None:
        w, stack, capacity = self._w, self._array(STACK), self._parameter(CAPACITY, "number", INT)
        w.current = self._source.origin
        with w.into(self._entry.body):
            depth = w.allocate(Buffer("the stack's depth", AddressSpace.LOCAL, INT.size))
            w.emit(Store, [depth, Literal(INT, 0)], [], INT.size)
        with w.into(self._scope.body):
            w.call(rules.report_depth, None, self._array(DEEPEST), capacity, depth)

        def lowered(op: Op) -> list[Statement]:
            body: list[Statement] = []
            w.current = op.origin
            with w.into(body):
                if isinstance(op, Save):
                    (value,) = op.args
                    word = w.compute(PointerToInt, INT, value) if is_pointer(value) else value
                    w.call(rules.push, None, stack, capacity, depth, word)
                elif isinstance(op, Restore):
                    type_ = INT if is_pointer(op.result) else op.result.type
                    (word,) = w.call(rules.pop, type_, stack, capacity, depth, type_)
                    is_address = is_pointer(op.result)
                    w.emit(
                        IntToPointer if is_address else Select,
                        [word] if is_address else [TRUE, word, word],
                        op.results,
                    )
            return body or [op]

        scopes.splice(self._scope, lowered)
        scopes.splice(sweep, lowered)

    def _finish(self, is_reverse: bool) -> Derived:
        def keeps(op: Op) -> bool:
            return is_observable(op) and op not in self._accesses.unseen and not isinstance(op, Print)

        scope = scopes.pruned(without_customs(Scope(self._entry.body + self._scope.body)), keeps)
        # A pointer that comes back from the stack may be any array's.
        is_clear = not any(isinstance(op, IntToPointer) for op in scopes.operations(scope))
        if is_clear:
            scope = self._accesses.without_unread(scope, points_to(scope, self._aliases))
        needed = scopes.transposed(scopes.dependences(scope))
        for op in self._racy:
            if any(result in needed for result in op.results):
                refuse(
                    op,
                    f"the value that {name_of(op)} gives depends on timing, so it has no derivative",
                    IN_A_RULE,
                )
        added = (self._with_buffer(parameter, is_reverse) for parameter in self._parameters.values())
        made = set(self._accesses.writes).intersection(scopes.operations(scope))
        changed = {self._memory[pointer] for op in made for pointer in pointers(op)}
        used = set(scopes.free_values(scope))
        kept = [each for each in self._source.parameters if each.value in used or not each.buffer]
        parameters = [*(self._as_replayed(each, changed) for each in kept), *added]
        body = [*structuring.to_ir(scope), Jump(None)]
        program = dataclasses.replace(self._source, parameters=parameters, body=body)
        reads = _slots_read(self._source, scope) if is_clear else slots_read(self._source)
        takes = {each.slot for each in kept if each.buffer and each.slot is not None}
        read_only = set(self._read_only.values())
        return Derived(program, list(self._added), self._scales, self._shared_bytes, takes, reads, read_only)

    def _as_replayed(self, parameter: Parameter, changed: set[Memory]) -> Parameter:
        if parameter.buffer is None:
            return parameter
        written = parameter.buffer.written and self._memory[parameter.value] in changed
        return parameter._replace(buffer=dataclasses.replace(parameter.buffer, written=written))

    def _with_buffer(self, added: Parameter, is_reverse: bool) -> Parameter:
        if added.part != "pointer":
            return added
        (name,) = (name for name, slot in self._added.items() if slot == added.slot)
        original = next((p.buffer for p in self._source.parameters if p.buffer and p.slot == name), None)
        label = f"the derivative of {original.name}" if original else str(name)
        is_added_to = is_reverse and name not in self._read_only.values()
        written = is_added_to if is_reverse else original.written if original else name == SHARED
        return added._replace(buffer=Buffer(label, AddressSpace.GLOBAL, alignment=1, written=written))
