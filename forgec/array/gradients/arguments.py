"""A differentiated function's arguments and results, on their way in and out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.fusion.recording import is_shared
from forgec.array.gradients import sums, trees
from forgec.array.gradients.digests import checksum
from forgec.array.gradients.elements import has_floats
from forgec.array.gradients.numbers import Number, plain
from forgec.array.gradients.shadows import Shadows, overlaps_itself
from forgec.array.gradients.tape import Tape
from forgec.array.gradients.tracking import Place
from forgec.backends.device import Device
from forgec.runtime import layout
from forgec.runtime.effects import Effects
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.views import View
from forgec.stdlib import elementwise
from forgec.types.scalars import BY_CLASS


def view_of(leaf: Any) -> View | None:
    """None for all but an array of numbers or structs."""
    return None if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OSUTMm" else adopt(leaf)


def holds_floats(leaf: Any) -> bool:
    if type(leaf) in BY_CLASS:
        return BY_CLASS[type(leaf)].kind in "fc"
    view = view_of(np.asarray(leaf) if isinstance(leaf, np.void) else leaf)
    return view is not None and has_floats(view.array_type.element)


class Seed:
    """One differentiated array or number.

    The gradient is that of this argument alone, even if the same array is also another argument, or is
    captured. So the function gets a copy, unless it `is_unique`: it has no other way to that memory.
    """

    def __init__(self, tape: Tape, leaf: Any, is_unique: bool) -> None:
        self.original = None if is_unique else view_of(leaf)  # if the function gets a copy of an array
        self.is_written = False
        self.checksum: int | None = None  # of an original that another library might change
        with tape.paused():
            if is_unique:
                self.array = leaf
                tape.tracking.unmarked.append(leaf.owner)
            elif self.original is not None:
                if (
                    self.original.writable
                    and is_shared(self.original)
                    and tape.tracking.aliases.may_have(self.original)
                ):
                    self.checksum = checksum(self.original)
                self.array = creation.asarray(leaf)._same_kind(_copy(tape, Array.of(self.original)))
                self.array.writable = self.original.writable
            elif isinstance(leaf, np.void):
                raise TypeError("a NumPy record cannot be differentiated: pass a struct, or an array of them")
            else:
                self.array = Number.of_plain(leaf)
        self.place = tape.tracking.track(self.array)


def _copy(tape: Tape, array: Array) -> Array:
    """Its strides decide whether `reshape` and `ravel` give views, which a write would show."""
    if not array.writable or not array.size or layout.is_contiguous(array) or overlaps_itself(array):
        return elementwise.copy(array)
    low, high = array.extent()
    memory = creation.zeros(-((low - high) // array.itemsize), array.dtype, array.device)
    tape.tracking.track(memory)
    return elementwise.copy(array, memory.window(array.shape, array.strides, array.pointer - low))


class Arguments:
    """`values` are what the function is called with."""

    def __init__(
        self, tape: Tape, args: Sequence[Any], chosen: Collection[int], kwargs: dict[str, Any]
    ) -> None:
        self._tape, self._given = tape, args
        given = trees.leaves([list(args), kwargs])
        self._owners = Counter(id(leaf.owner) for leaf in given if isinstance(leaf, View))
        self._wrapped: dict[int, Array] = {}
        self._tensors: dict[int, View] = {}
        self.seeds: dict[int, list[Seed | None]] = {at: [] for at in chosen}
        values = [x if at in chosen else trees.transform(self._wrap, x) for at, x in enumerate(args)]
        self.keywords = trees.transform(self._wrap, kwargs)
        for at in chosen:
            values[at] = trees.transform(lambda leaf, at=at: self._seed(at, leaf), args[at])  # type: ignore[misc]
        self.values = values
        self._arrays = [s for seeds in self.seeds.values() for s in seeds if s and s.original is not None]
        self._note_tensors([seed.original for seed in self._arrays if seed.original is not None])
        tape.watchers.append(self._watch)

    def _wrap(self, leaf: Any) -> Any:
        if (view := view_of(leaf)) is None:
            return leaf
        self._tape.tracking.borrow(view)
        return leaf if isinstance(leaf, Array) else self._wrapped.setdefault(id(leaf), Array.of(view))

    def _seed(self, at: int, leaf: Any) -> Any:
        seed = Seed(self._tape, leaf, self._is_unique(leaf)) if holds_floats(leaf) else None
        self.seeds[at].append(seed)
        return self._wrap(leaf) if seed is None else seed.array

    def _is_unique(self, leaf: Any) -> bool:
        """Whether it is a whole allocation, which the function can reach only as this argument."""
        if type(leaf) is not Array or is_shared(leaf) or self._owners[id(leaf.owner)] > 1:
            return False
        owner: Any = leaf.owner
        is_whole = leaf.nbytes == owner.size and layout.is_contiguous(leaf)
        return is_whole and owner.history is None and self._tape.tracking.aliases.is_out_of_reach(owner)

    def _watch(self, effects: Effects, label: Hashable) -> None:
        """The copies are right only while the plain call would not notice that they are copies."""
        views = [*effects.reads, *effects.writes]
        self._note_tensors(views)
        for seed in self._arrays:
            if not seed.is_written and any(view.owner is seed.array.owner for view in effects.writes):
                seed.is_written = True
                others = (other.original for other in self._arrays if other is not seed)
                if any(share_memory(other, seed.original) for other in others):
                    raise _aliased()
                if seed.checksum is not None and self._tape.tracking.aliases.has(seed.original):  # type: ignore[arg-type]
                    raise _aliased()
            if any(
                share_memory(view, seed.original) for view in (views if seed.is_written else effects.writes)
            ):
                raise _aliased()

    def _note_tensors(self, views: Sequence[View]) -> None:
        self._tensors.update((id(view.holder), view) for view in views if pytorch.needs_gradient(view))

    def require_unchanged(self) -> None:
        """The function must not have written an original through another library."""
        for seed in self._arrays:
            if seed.checksum is not None and seed.checksum != checksum(seed.original):  # type: ignore[arg-type]
                raise _aliased()

    def write_back(self) -> None:
        """Leaves in the caller's arrays what the plain call would."""
        for seed in self._arrays:
            if seed.is_written:
                with self._tape.paused():
                    self._tape.savings.before_writing([seed.original])  # type: ignore[list-item]
                    elementwise.copy(seed.array, seed.original)

    def result(self, value: Any) -> Any:
        """With plain numbers, and arrays of the first array argument's kind."""
        model = next((leaf for leaf in trees.leaves(list(self._given)) if view_of(leaf) is not None), None)

        def convert(leaf: Any) -> Any:
            is_array = isinstance(leaf, Array) and type(leaf) is not Number and model is not None
            return self._hand_out(leaf, model) if is_array else plain(leaf)

        return trees.transform(convert, value)

    def gradient(self, at: int, cotangents: Shadows) -> Any:
        """That of one argument, in its form. None if it holds no floats."""
        if not any(self.seeds[at]):
            return None
        seeds = iter(self.seeds[at])

        def convert(leaf: Any) -> Any:
            if (seed := next(seeds)) is not None:
                return self.shadow_like(leaf, seed.array, seed.place, cotangents)
            return zero_like(leaf) if (view := view_of(leaf)) is None else self._hand_out(_zeros(view), leaf)

        return trees.transform(convert, self._given[at])

    def shadow_like(self, model: Any, array: Array, place: Place | None, shadows: Shadows) -> Any:
        with self._tape.paused():
            found = _zeros(array) if place is None else shadows.extract(place)
            if type(array) is Number:
                return type(array.number)(found.item())
        return self._hand_out(array._same_kind(found), model)

    def _hand_out(self, array: Array, model: Any) -> Any:
        if self._tensors:  # torch's own `backward` has to fail here, and not take this for a constant.
            array = array.copy()
            pytorch.inherit_gradient(list(self._tensors.values()), [array])
        if isinstance(model, Array) or creation.asarray(model).device is not array.device:
            return array
        return creation.like(model, array if array.writable else array.copy())


def zero_like(leaf: Any) -> Any:
    return type(leaf)(0) if type(leaf) in BY_CLASS else None


def _zeros(view: View) -> Array:
    return creation.zeros(view.shape, view.dtype, view.device)


def as_shadow(given: Any, place: Place, name: str) -> Array:
    """A cotangent or a tangent that the user gives, as an array on the place's device."""
    array = creation.asarray(plain(given))
    is_struct = array.dtype.names is not None
    if array.shape != place.shape or is_struct != (place.dtype.names is not None):
        raise ValueError(
            f"{name} is {array.dtype} of shape {array.shape}, "
            f"but must be {place.dtype} of shape {place.shape}"
        )
    device: Device = place.memory.device
    return sums.converted(array if array.device is device else creation.to_device(array, device), place.dtype)


def share_memory(a: View | None, b: View | None) -> bool:
    if a is None or b is None or not a.overlaps(b):
        return False
    # NumPy looks only at the addresses, so it can answer for a device's arrays too.
    return bool(np.shares_memory(a.on_host(), b.on_host()))


def _aliased() -> Exception:
    return ValueError(
        "a differentiated argument shares memory with another argument or a captured array, and the function "
        "writes to it, so it has no gradient of its own: pass a copy"
    )
