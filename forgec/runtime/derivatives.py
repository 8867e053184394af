"""Launches the kernels that are derived from a user's: its reverse kernel and its tangent kernel."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from forgec import forks
from forgec.backends.device import Dim3, Queue
from forgec.compiler import driver
from forgec.errors import CompileError
from forgec.frontend.interface import Captures, History, deep_recursion, kernels
from forgec.ir.values import Buffer
from forgec.passes.checks import remove_proven_checks
from forgec.passes.differentiation import kernels as derivation
from forgec.passes.differentiation.kernels import Derived, Request
from forgec.runtime.effects import ordered
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.specializations import Launched, Specialization
from forgec.runtime.views import View
from forgec.runtime.workspace import Workspace
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.composites import leaves, round_up
from forgec.types.dtypes import from_dtype
from forgec.types.scalars import FLOAT64

_MOST_SOURCES = 8  # for one variant, which reads the same from the host as they do, or nearly

Derive = Callable[..., Derived]


def repeatable_math(mode: str) -> str:
    """A derivative computes values again, and must find the same branches and the same extremes each time."""
    return "default" if mode == "fast" else mode


class Source:
    """A kernel as it is translated to be differentiated, and the kernels that have been derived from that."""

    def __init__(self, variant: Specialization, leaves: list[Any]) -> None:
        self._target, mode = variant.job.target, repeatable_math(variant.options.math)
        self._options = variant.options._replace(differentiated=True, math=mode)
        call = kernels.Call(variant.signature, leaves, adopt)
        history: History = variant.captures.history
        with deep_recursion():
            try:
                program, self.captures = kernels.translate(call, self._target, self._options, history)
            except CompileError as error:
                raise error.with_traceback(None) from None
            self.program = remove_proven_checks(program)
        parameters = [p for p in program.parameters if p.slot is not None]
        self.arrays: dict[Any, Buffer] = {p.slot: p.buffer for p in parameters if p.buffer}
        self.numbers = {p.slot for p in parameters if not p.buffer and p.value.type.kind == "f"}
        self._derived: dict[Hashable, Derived | CompileError] = {}
        self._lowered: dict[Hashable, Specialization] = {}

    @functools.cached_property
    def reads(self) -> set[int]:
        with deep_recursion():
            return derivation.slots_read(self.program)

    def derived(self, derive: Derive, request: Request) -> Derived:
        if (found := self._derived.get((derive, request))) is None:
            with forks.postponed, deep_recursion():
                try:
                    found = derive(self.program, request, self._target, self._options)
                except CompileError as error:
                    found = copy.copy(error)  # with no frames, which would keep arrays alive
            self._derived[derive, request] = found
        if isinstance(found, CompileError):
            raise copy.copy(found)
        return found

    def lowered(self, derived: Derived, threads: int | None = None) -> Specialization:
        """`threads` is the size of a block that it must fit, whatever registers it would like."""
        if (key := (derived.program, threads)) not in self._lowered:
            options = self._options._replace(max_threads=threads or self._options.max_threads)
            with deep_recursion():
                try:
                    job = driver.lower(derived.program, self._target, options, driver.Stopwatch())
                except CompileError as error:
                    raise error.with_traceback(None) from None
            self._lowered[key] = Specialization(job, Captures({}))
        return self._lowered[key]


class Replay(NamedTuple):
    """A launch, ready to be differentiated.

    Its `values` must be as they were before the launch, so whoever keeps it replaces arrays with copies
    before they change. A copy has its original's strides and its address modulo 16, and copies overlap each
    other as their originals did.
    """

    source: Source
    values: list[Any]  # by slot: the arguments' leaves, and then what the kernel captures
    queue: Queue
    grid: Dim3
    block: Dim3
    shared_bytes: int
    overlaps: frozenset[tuple[int, int]]  # the pairs of slots whose arrays overlap
    # The slots of arrays whose cotangents from before the launch nobody wants. None overlaps itself.
    fresh: frozenset[int] = frozenset()

    @property
    def arrays(self) -> dict[Any, Buffer]:
        """By slot, each array's name and whether the kernel writes it."""
        return self.source.arrays

    @property
    def numbers(self) -> set[Any]:
        """The slots of the floats and complex numbers that the kernel takes at run time."""
        return self.source.numbers

    @property
    def reads(self) -> set[int]:
        """The slots of the arrays whose contents matter. Of the others, only the shapes and strides do."""
        return self.with_overlapping(self.source.reads)

    def with_overlapping(self, slots: Iterable[int]) -> set[int]:
        """The slots, and those that have to be copied with them."""
        found, pairs = set(slots), self.overlaps
        for _ in pairs:
            found.update([slot for pair in pairs if found.intersection(pair) for slot in pair])
        return found


_SOURCES: weakref.WeakKeyDictionary[Specialization, list[Source]] = weakref.WeakKeyDictionary()


def record(launched: Launched) -> Replay:
    """It reads the kernel's globals, so it must be called at the time of the launch. It reads no array."""
    variant = launched.variant
    leaves = launched.values[: variant.captures.leaf_count]
    with forks.postponed:
        known = _SOURCES.setdefault(variant, [])
        for source in known:
            if (values := source.captures.replay(leaves)) is not None:
                break
        else:
            source = Source(variant, leaves)
            if (values := source.captures.replay(leaves)) is None:
                message = "a value that this kernel reads from the host changed while it was compiled"
                raise CompileError(message, "pass it as an argument", source.program.origin.trace)
            known[:] = source, *known[: _MOST_SOURCES - 1]
    pairs = itertools.combinations(source.arrays, 2)
    overlaps = frozenset((x, y) for x, y in pairs if values[x].overlaps(values[y]))
    return Replay(
        source, values, launched.queue, launched.grid, launched.block, launched.shared_bytes, overlaps
    )


def reverse_kernel(replay: Replay, gradients: Mapping[int, View]) -> Derived:
    """What `pull_back` would launch, for gradients that are laid out as these are."""
    derive = derivation.reverse_kernel
    return replay.source.derived(derive, _request(replay, derive, gradients))


def pull_back(replay: Replay, gradients: Mapping[int, View]) -> None:
    """Turns the cotangents of the arrays after a launch into those of the arrays before it, in place.

    An array's gradient has its shape, strides and type, and overlaps other gradients as it does other arrays.
    A number's has one element, and is added to. A slot with no gradient is a constant. No value changes.
    """
    workspace = Workspace(replay.queue, replay.source.program.name)
    twins = {slot: workspace.narrowed(gradients[slot]) for slot in _summed_in_float32(replay, gradients)}
    _Launch(replay, derivation.reverse_kernel, {**gradients, **twins}).run()
    for slot, twin in twins.items():
        workspace.convert(twin, gradients[slot])


def _summed_in_float32(replay: Replay, gradients: Mapping[int, View]) -> set[int]:
    """Without 64-bit atomics, the Python numbers of a kernel in which no float64 array has a gradient."""
    if replay.queue.device.target.has_atomics64:
        return set()
    types = {slot: from_dtype(view.dtype) for slot, view in gradients.items()}
    wide = {slot for slot, type_ in types.items() if any(leaf is FLOAT64 for _, leaf in leaves(type_))}
    return wide if wide.isdisjoint(replay.arrays) else set()


def push_forward(replay: Replay, tangents: Mapping[int, Any]) -> None:
    """Turns the tangents of the arrays before a launch into those of the arrays after it, in place.

    They are laid out as `pull_back`'s gradients are, but a number's may be a number too. No value changes.
    """
    _Launch(replay, derivation.forward_kernel, tangents).run()


class _Launch:
    def __init__(self, replay: Replay, derive: Derive, derivatives: Mapping[int, Any]) -> None:
        self._replay, self._derive, self._derivatives = replay, derive, derivatives
        self._workspace = Workspace(replay.queue, replay.source.program.name)

    def run(self) -> None:
        replay, workspace = self._replay, self._workspace
        request = _request(replay, self._derive, self._derivatives)
        if 0 in replay.grid:
            return
        derived = replay.source.derived(self._derive, request)
        scales = {slot: scale for slot, scale in derived.scales.items() if slot in replay.arrays}
        # The kernel may keep differentiated values in arrays that have no derivative outside it.
        scratch = {slot: replay.values[slot] for slot in scales if slot not in self._derivatives}
        added: dict[Any, Any] = {**self._derivatives, **workspace.zeros_like(scratch)}
        for scale in set(scales.values()) - {1}:
            added |= workspace.stretched(
                {slot: added[slot] for slot in scales if scales[slot] == scale}, scale
            )
        if derivation.SHARED in derived.added:
            dynamic = round_up(replay.shared_bytes, VECTOR_BYTES) * derived.scales.get(derivation.SHARED, 0)
            added[derivation.SHARED_BYTES] = each = derived.static_shared_bytes + dynamic
            added[derivation.SHARED] = workspace.allocate(
                math.prod(replay.grid) * each, "its shared arrays", True
            )
        if derivation.STACK in derived.added:
            self._size_stack(derived, added)
        self._launch(derived, added)
        for slot, scale in scales.items():
            is_changed = self._derive is derivation.reverse_kernel or replay.arrays[slot].written
            if scale > 1 and is_changed and slot not in scratch and slot not in derived.read_only:
                workspace.shrink(added[slot], self._derivatives[slot], scale)

    def _size_stack(self, derived: Derived, added: dict[Any, Any]) -> None:
        """Runs the forward sweep alone, to count what it saves."""
        replay, workspace = self._replay, self._workspace
        added[derivation.DEEPEST] = deepest = workspace.allocate(4, "a count", zeroed=True)
        added |= {derivation.STACK: workspace.allocate(4, "a stack"), derivation.CAPACITY: 0}
        self._launch(derived, added)
        added[derivation.CAPACITY] = capacity = max(workspace.read_count(deepest), 1)
        size = 4 * capacity * math.prod(replay.block + replay.grid)
        added[derivation.STACK] = workspace.allocate(size, "the values in its loops")

    def _launch(self, derived: Derived, added: dict[Any, Any]) -> None:
        replay, queue, device = self._replay, self._replay.queue, self._replay.queue.device
        threads = math.prod(replay.block)
        with forks.postponed:
            variant = replay.source.lowered(derived)
            changed = {slot for slot, buffer in variant.arrays if buffer.written and slot in replay.arrays}
            copies = self._workspace.copies(
                {slot: replay.values[slot] for slot in replay.with_overlapping(changed)}
            )
            values = [copies.get(slot, value) for slot, value in enumerate(replay.values)]
            values += map(added.get, derived.added)
            function = variant.loaded(device, variant.overlapping(values))
            if device.max_threads(function) < threads:
                variant = replay.source.lowered(derived, threads)
                function = variant.loaded(device, variant.overlapping(values))
        device.raise_failure()
        with ordered(queue, variant.effects(values)):
            parameters = variant.pack(values, queue, replay.shared_bytes)
            dynamic_bytes = variant.program.reserved_shared + replay.shared_bytes
            queue.launch(function, replay.grid, replay.block, dynamic_bytes, parameters)


def _request(replay: Replay, derive: Derive, derivatives: Mapping[int, Any]) -> Request:
    values, numbers = replay.values, []
    for slot, derivative in sorted(derivatives.items()):
        if slot in replay.arrays:
            if not _lie_alike(derivative, values[slot]):
                name = replay.arrays[slot].name
                raise ValueError(f"the derivative of `{name}` must have its shape, strides and type")
        elif slot not in replay.numbers:
            program = replay.source.program
            message = f"{program.name} is compiled for the value of a number that is being differentiated"
            hint = "pass it as a plain argument, or make it a constant with `fc.stop_gradient`"
            raise CompileError(message, hint, program.origin.trace)
        elif derive is derivation.forward_kernel and not isinstance(derivative, View):
            numbers.append((slot, None))
        else:
            numbers.append((slot, _holder(values[slot], derivative)))
    arrays = frozenset(derivatives.keys() & replay.arrays.keys())
    request = Request(len(values), arrays, tuple(numbers), replay.overlaps)
    if derive is derivation.forward_kernel or not replay.fresh:
        return request
    axes = tuple(axis for axis in range(3) if replay.grid[axis] * replay.block[axis] > 1)
    return request._replace(fresh=replay.fresh, axes=axes)


def _holder(number: Any, derivative: Any) -> Any:
    """The type of the floats in the array that holds a number's derivative."""
    names = ("complex64", "complex128") if np.iscomplexobj(number) else ("float32", "float64")
    if not isinstance(derivative, View) or derivative.dtype.name not in names or not derivative.nbytes:
        raise ValueError(f"the derivative of {number!r} must be an array with one {' or '.join(names)}")
    type_: Any = from_dtype(derivative.dtype)
    return type_.part if type_.kind == "c" else type_


def _lie_alike(a: View, b: View) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    steps = zip(a.shape, a.strides, b.strides, strict=True)
    return a.strides == b.strides or not a.nbytes or all(n == 1 or x == y for n, x, y in steps)
