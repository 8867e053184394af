"""Repeats a pure function's calls of primitives without running it, which takes longer than a small kernel.

A call is recorded the second time that its arguments have the same shapes, strides, types and plain values.
Arrays are numbered as *slots*: first the arguments, and then each result and view as it is made.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array.core import Array
from forgec.array.creation import asarray, like
from forgec.array.fusion.execution import map_partly_in_place
from forgec.array.fusion.folds import FOLDS
from forgec.array.fusion.products import map_product
from forgec.array.fusion.purity import Guards
from forgec.array.fusion.stencils import map_stencils
from forgec.array.fusion.tracing import Trace
from forgec.frontend.interface import exact_key, registry
from forgec.runtime import layout
from forgec.runtime.checking import is_checked
from forgec.runtime.effects import Effects
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import is_a
from forgec.runtime.views import Shape
from forgec.stdlib import elementwise
from forgec.stdlib.multiplication.functions import dot, matmul
from forgec.stdlib.planning import tables
from forgec.stdlib.planning.arguments import Indices
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.rows.planning import fold_rows
from forgec.types.scalars import BY_CLASS, Scalar

# The shapes of these primitives' results do not depend on data, and they write to nothing but `out`.
REPLAYABLE = frozenset(
    (*FOLDS, fold_rows, map_product, map_stencils, elementwise.map, elementwise.copy, matmul, dot)
) | {map_partly_in_place}
_MOST_CALLS = 32
_AS_THEY_ARE = frozenset((int, bool, str, type(None)))

Slots = list[Any]
Builder = Callable[[Slots], Any]


def tuning() -> Hashable:
    """What picks the library's table, and with that the shape of the columns' partial sums."""
    return is_checked(), tables.CHOSEN.get()


def signature(values: Sequence[Any]) -> tuple[Hashable, Slots]:
    """All that decides a pure function's calls of primitives, or None, and the arrays.

    That includes which arrays carry a gradient, since not every kernel that fusion makes has one.
    """
    key: list[Any] = [tuning()]
    arrays, kinds = [], set()
    for value in values:
        cls = type(value)
        if cls is Array:
            key += value._shape, value._strides, value._dtype, value.device, value.writable
            key.append(not value._shape and value._stands_for_scalar())
            key.append(pytorch.needs_gradient(value) and pytorch.is_recording())
        elif cls in _AS_THEY_ARE or (cls is tuple and all(type(item) is int for item in value)):
            key += cls, value
            continue
        elif cls in BY_CLASS:
            key += cls, exact_key(value)
            continue
        elif cls is np.ndarray:
            key += value.shape, value.strides, value.dtype, value.flags.writeable
        elif is_a(value, "torch", "Tensor") and not value.is_nested:
            key += value.shape, value.layout, value.dtype, value.device
            key.append(value.layout is sys.modules["torch"].strided and value.stride())
            key.append(value.requires_grad and pytorch.is_recording())
        else:
            return None, []
        key.append(cls)
        arrays.append(value)
        kinds.add(cls if cls is Array or cls is np.ndarray else "a tensor or a parameter")
    # Each primitive's result is the kind of its own first operand, so the arrays have to be of one kind.
    is_usable = len(set(map(id, arrays))) == len(arrays) and len(kinds) == 1
    return tuple(key) if is_usable else None, arrays


class Replay(NamedTuple):
    guards: Guards
    generation: int  # of the registry, on which the recorded types depend
    steps: list[Callable[[Slots], None]]
    result: Builder
    writes: bool  # whether it writes to an argument
    # The example's pairs of arguments that overlapped, with the bytes from the first to the second.
    overlaps: list[tuple[int, int, int]]

    def is_current(self) -> bool:
        return self.generation == registry.generation and self.guards.hold()

    def suits(self, arrays: Slots) -> bool:
        """Work was deferred past writes to other arguments, so those have to be apart.

        Where the example's overlapped, `x[...] = y` may have had nothing to do, so they must lie alike.
        """
        for first, second, distance in self.overlaps:
            if _address(arrays[second]) - _address(arrays[first]) != distance:
                return False
        return not self.writes or _are_apart(list(map(asarray, arrays)))

    def __call__(self, slots: Slots) -> Any:
        for step in self.steps:
            step(slots)
        return self.result(slots)


class Unrepeatable(Exception):
    pass


class Recording(Trace):
    """A trace that also notes its calls of primitives."""

    # A replay keeps its temporaries until it ends. With larger ones, the host's time does not matter.
    most_temporary_bytes: float = 2**24

    def __init__(self, math: str, guards: Guards) -> None:
        super().__init__(math)
        self.replay: Replay | None = None
        self._guards, self._generation = guards, registry.generation
        self._calls: list[tuple[Primitive, tuple[Any, ...], dict[str, Any], Any]] | None = []

    def __call__(self, effects: Effects) -> None:
        self._calls = None  # It copies, or looks at elements.
        super().__call__(effects)

    def launch(self, primitive: Primitive, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = super().launch(primitive, args, kwargs)
        if self._calls is not None:
            self._calls.append((primitive, tuple(args), {"math": self.math} | kwargs, result))
            new = [each for *_, made in self._calls[:-1] for each in _arrays(made)]
            is_small = (
                len(self._calls) <= _MOST_CALLS and sum(x.nbytes for x in new) <= self.most_temporary_bytes
            )
            self._calls = self._calls if primitive in REPLAYABLE and is_small else None
        return result

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = super().run(function, args, kwargs)
        arrays = [each for each in (*args, *kwargs.values()) if isinstance(each, Array)]
        try:
            writer = Writer(arrays, self.is_pure)
            for call in self._calls or ():
                writer.call(*call)
            pairs = itertools.combinations(enumerate(arrays), 2)
            overlaps = [(i, j, b.pointer - a.pointer) for (i, a), (j, b) in pairs if a.overlaps(b)]
            if self._calls and not (overlaps and writer.writes):
                built = writer.result(result)
                self.replay = Replay(
                    self._guards, self._generation, writer.steps, built, writer.writes, overlaps
                )
        except Unrepeatable:
            pass
        self._calls = None
        return result


class Writer:
    """Turns recorded calls into steps over slots."""

    def __init__(self, arguments: list[Array], is_pure: Callable[[object], bool]) -> None:
        self.steps: list[Callable[[Slots], None]] = []
        self.writes = False
        # The slots whose memory a call writes, though it did not make it.
        self._written: list[int | None] = []
        self._is_pure = is_pure
        self._arrays = list(arguments)  # the example's, by slot
        self._arguments = len(arguments)
        self._slots = {id(array): at for at, array in enumerate(arguments)}
        # A view is traced to its argument by their owner. A struct's methods have no guards.
        is_distinct = len({id(x.owner) for x in arguments}) == len(arguments)
        if not is_distinct or not all(isinstance(array._element, Scalar) for array in arguments):
            raise Unrepeatable

    def call(self, primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        positional, named = self._builder(args), self._builder(tuple(kwargs.values()))
        known = [array for array in _arrays(result) if self._base(array) is not None]
        self.writes |= any((self._base(array) or 0) < self._arguments for array in known)
        self._written += map(self._base, known)
        if positional is None:
            raise Unrepeatable

        def step(slots: Slots) -> None:
            keywords = kwargs if named is None else dict(zip(kwargs, named(slots), strict=True))
            made = entry(*positional(slots), **keywords)
            slots += itertools.compress(made if type(made) is tuple else (made,), are_new)

        are_new = [self._base(array) is None for array in _arrays(result)]
        entry = primitive._call_site()
        kwargs = kwargs if named is None else dict.fromkeys(kwargs)  # It keeps no array of the example's.
        self.steps.append(step)
        self._arrays += itertools.compress(_arrays(result), are_new)

    def result(self, value: Any) -> Builder:
        if type(value) is tuple:
            parts = list(map(self.result, value))
            return lambda slots: tuple([part(slots) for part in parts])
        if isinstance(value, Array):
            slot = self._slot(value)
            self.steps.append(functools.partial(_convert, slot))
            return operator.itemgetter(slot)
        if value is None or type(value) in BY_CLASS:
            return lambda _: value
        raise Unrepeatable

    def _builder(self, value: Any) -> Builder | None:
        """What makes a primitive's argument, or None if it holds no array."""
        if isinstance(value, Array):
            return operator.itemgetter(self._slot(value))
        if not isinstance(value, tuple):
            if type(value) is Indices or self._is_pure(value):
                return None
            raise Unrepeatable
        changed = [(at, part) for at, item in enumerate(value) if (part := self._builder(item)) is not None]
        if not changed:
            return None
        make, fixed = getattr(type(value), "_make", tuple), list(value)
        for at, _ in changed:
            fixed[at] = None

        def build(slots: Slots) -> Any:
            items = fixed.copy()
            for at, part in changed:
                items[at] = part(slots)
            return make(items)

        return build

    def _base(self, array: Array) -> int | None:
        """The first slot with the same memory."""
        return next((at for at, each in enumerate(self._arrays) if each.owner is array.owner), None)

    def _slot(self, array: Array) -> int:
        if id(array) in self._slots:
            return self._slots[id(array)]
        if (slot := self._base(array)) is None:
            raise Unrepeatable
        base = self._arrays[slot]
        # A pending array has become a twin of a primitive's result, which can stand for it.
        is_twin = all(getattr(array, name) == getattr(base, name) for name in ("pointer", "writable"))
        if slot < self._arguments or not is_twin or _window_of(array) != _window_of(base):
            self.steps.append(self.view(slot, array, base))
            self._arrays.append(array)
            slot = len(self._arrays) - 1
        self._slots[id(array)] = slot
        return slot

    def view(self, slot: int, array: Array, base: Array) -> Callable[[Slots], None]:
        """The step that makes `array` of `base`, which is in a slot."""
        if array.writable != base.writable:
            raise Unrepeatable
        step = functools.partial(_add_view, slot, array.pointer - base.pointer, *_window_of(array))
        if (of_tensor := tensor_view(array, base)) is None:
            return step
        written, is_reshaped = self._written, _is_reshaped(array, base)

        def view(slots: Slots) -> None:
            # A tensor stays one, which spares converting it, and lets its gradient be repeated. But a call
            # that writes one of two tensors with the same memory could not join torch's graph.
            if (is_reshaped or not written) and is_a(slots[slot], "torch", "Tensor"):
                slots.append(of_tensor(slots[slot]))
            else:
                step(slots)

        return view


def tensor_view(array: Array, base: Array) -> Callable[[Any], Any] | None:
    """What makes such a view of a tensor like `base`, if torch can. `as_strided` has a slow gradient."""
    in_bytes = array.pointer - base.pointer, *array.strides
    if array.dtype != base.dtype or array.dtype.names or any(n < 0 or n % base.itemsize for n in in_bytes):
        return None
    shape, (offset, *strides) = array.shape, (n // base.itemsize for n in in_bytes)
    axes, wanted = (list(zip(x.shape, x.strides, strict=True)) for x in (base, array))
    if not offset and sorted(wanted) == sorted(set(axes)) and len(wanted) == len(axes) > 1:
        return operator.methodcaller("permute", tuple(map(axes.index, wanted)))
    if _is_reshaped(array, base):
        return operator.methodcaller("view", shape)
    return lambda tensor: tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


def _is_reshaped(array: Array, base: Array) -> bool:
    is_whole = (array.pointer, array.size) == (base.pointer, base.size)
    return is_whole and layout.is_contiguous(array) and layout.is_contiguous(base)


def _window_of(array: Array) -> tuple[Shape, Shape, np.dtype, bool]:
    return array.shape, array.strides, array.dtype, array._stands_for_scalar()


def _add_view(
    base: int, offset: int, shape: Shape, strides: Shape, dtype: np.dtype, is_scalar: bool, slots: Slots
) -> None:
    slots.append(asarray(slots[base]).window(shape, strides, offset, dtype))
    if is_scalar:
        slots[-1]._is_scalar = True


def _convert(slot: int, slots: Slots) -> None:
    """A result is the same kind of array as the first argument."""
    if type(slots[slot]) is Array and type(slots[0]) is not Array:
        slots[slot] = like(slots[0], slots[slot])


def _address(array: Any) -> int:
    return array.data_ptr() if is_a(array, "torch", "Tensor") else asarray(array).pointer


def _arrays(result: Any) -> tuple[Array, ...]:
    return result if type(result) is tuple else (result,)


def _are_apart(arrays: list[Array]) -> bool:
    return not any(a.overlaps(b) for a, b in itertools.combinations(arrays, 2))
