"""`checkpoint`: a function's steps are dropped, and recorded again when the backward pass reaches them."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from forgec.array.core import Array
from forgec.array.gradients import closures, trees
from forgec.array.gradients.digests import checksum
from forgec.array.gradients.recording import RESULTS
from forgec.array.gradients.saving import Saved, version_of
from forgec.array.gradients.shadows import Shadows
from forgec.array.gradients.steps import pull_all
from forgec.array.gradients.tape import Tape, current_tape
from forgec.array.gradients.tracking import Memory, Tracking
from forgec.backends.device import Allocation, Device
from forgec.runtime.effects import OBSERVER, Effects
from forgec.runtime.views import BIRTHS, Shape, View

Function = Callable[..., Any]


class checkpoint:
    """Decorates a function, which then keeps only the arrays that it starts from for a gradient.

    The backward pass runs it again, and it has to make the same calls both times.
    """

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise TypeError(f"`checkpoint` takes a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tape = current_tape()
        # Forward mode keeps no steps, and a fused function may do a call's work after it has returned.
        if tape is None or tape.tangents is not None or OBSERVER.get() is not tape:
            return self._function(*args, **kwargs)
        return _run_first(tape, self._function, args, kwargs)


class _Fingerprint:
    """A hash of a run's operations, their numbers, and which arrays they use."""

    def __init__(self, tracking: Tracking, earlier: _Fingerprint | None = None) -> None:
        self._value = 0
        self._tracking = tracking
        self._start = next(BIRTHS)
        self._count = 0
        self._names: weakref.WeakKeyDictionary[Allocation, Hashable] = weakref.WeakKeyDictionary()
        self._earlier = None if earlier is None else earlier._names
        # Of what another library may have changed, by the hash up to each read of it.
        self._checksums: dict[int, int] = {}
        self._versions: dict[Hashable, int] = {}

    def __call__(self, effects: Effects, label: Hashable) -> None:
        self._value = hash((self._value, label, len(effects.reads)))
        for at, view in enumerate((*effects.reads, *effects.writes)):
            is_constant = self._tracking.location(view) is None
            place = self._place(view, is_new=label is RESULTS)
            self._value = hash((self._value, place, view.shape, view.strides, view.dtype, is_constant))
            is_read = at < len(effects.reads) and label is not RESULTS
            if is_read and is_constant and not self._tracking.is_observed(view):
                self._note_contents(view)

    def matches(self, other: _Fingerprint) -> bool:
        same = (other._checksums.get(at, mine) == mine for at, mine in self._checksums.items())
        return self._value == other._value and all(same)

    def _place(self, view: View, is_new: bool) -> Hashable:
        if isinstance(owner := view.owner, Allocation):
            return self._name(owner, is_new or owner.birth > self._start), view.pointer - owner.pointer
        # The run may have made it with another library, and no call shows how. Its contents tell it apart.
        return None if 0 in view.shape or self._tracking.key(view) is None else view.pointer

    def _name(self, owner: Allocation, is_new: bool) -> Hashable:
        """Allocations are numbered as they turn up. No other can stand in for one that was there before."""
        if owner not in self._names:
            name = (self._count, is_new) if is_new or self._earlier is None else None
            self._names[owner] = name if self._earlier is None else self._earlier.get(owner, name)
            self._count += 1
        return self._names[owner]

    def _note_contents(self, view: View) -> None:
        """A tensor on a GPU is read again only once torch says that it has changed."""
        key, version = (view.pointer, view.shape, view.strides), version_of(view)
        if version is None or view.device.is_host or self._versions.get(key) != version:
            self._checksums[self._value] = checksum(view)
        if version is not None:
            self._versions[key] = version


class _Start:
    """What the arrays that a run uses held when it began. It keeps none of them alive until `finish`."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        # By the memory: the views of it in the order of their first use, each with a copy once it needs one.
        self._own: weakref.WeakKeyDictionary[Allocation, dict[Any, Saved | None]] = (
            weakref.WeakKeyDictionary()
        )
        self._foreign: dict[Any, tuple[View, Saved]] = {}

    def __call__(self, effects: Effects, label: Hashable) -> None:
        for view in (*effects.reads, *effects.writes):
            if 0 in view.shape:
                continue
            key = view.device, view.pointer, view.shape, view.strides, view.dtype
            if isinstance(view.owner, Allocation) and not view.owner.is_exported:
                self._own.setdefault(view.owner, {}).setdefault(key, None)
            elif key not in self._foreign:
                self._foreign[key] = view, self._tape.protect(view)
        for view in effects.writes:
            if isinstance(view.owner, Allocation):
                self._copy_overlapping(view, view.owner)

    def _copy_overlapping(self, written: View, owner: Allocation) -> None:
        views = self._own.get(owner, {})
        for key in [key for key, saved in views.items() if saved is None]:
            if (array := _view(key, owner)).overlaps(written):
                views[key] = saved = Saved(array)
                with self._tape.paused():
                    saved.detach()

    def finish(self) -> list[tuple[Array, Saved]]:
        """What has died by now was made during the run."""
        found = [(Array.of(view), saved) for view, saved in self._foreign.values()]
        for owner, views in list(self._own.items()):
            for key, saved in views.items():
                array = _view(key, owner)
                found.append((array, saved or self._tape.protect(array)))
        return found


def _view(key: tuple[Device, int, Shape, Shape, np.dtype], owner: Allocation) -> Array:
    return Array(*key, owner)


def _run_first(tape: Tape, function: Function, args: Any, kwargs: Any) -> Any:
    again = functools.partial(closures.frozen(function), *_fresh(args), **_fresh(kwargs))
    fingerprint, start, count = _Fingerprint(tape.tracking), _Start(tape), len(tape.tracking.made)
    before = tape.steps, tape.number_places
    tape.steps, tape.number_places = None, {}
    tape.watchers += fingerprint, start
    try:
        return function(*args, **kwargs)
    finally:
        del tape.watchers[-2:]
        tape.steps, tape.number_places = before
        arrays, made = start.finish(), tape.tracking.made[count:]
        tracking, new = tape.tracking.blank(), set(made)
        for array, _ in arrays:
            if (location := tape.tracking.location(array)) is not None and location.memory not in new:
                tracking.assign(array, location.memory)
        tape.record(_Rerun(again, arrays, tracking, made, fingerprint))


def _fresh(value: Any) -> Any:
    """With lists and dicts of its own, since the function may change those."""
    if isinstance(value, tuple | list | dict) and (items := trees.children(value)) is not None:
        return trees.rebuilt(value, list(map(_fresh, items)))
    return closures.frozen(value)


class _Rerun(NamedTuple):
    call: functools.partial[Any]
    arrays: Sequence[tuple[Array, Saved]]
    tracking: Tracking  # as it was at the start
    made: Sequence[Memory]  # The second run's new arrays take the same memories, and so the same gradients.
    fingerprint: _Fingerprint

    def pull(self, cotangents: Shadows) -> None:
        tape = Tape(self.tracking.continued(self.made))
        tape.watchers.append(fingerprint := _Fingerprint(tape.tracking, self.fingerprint))
        function = closures.frozen(self.call.func)
        # A view that was first used later may have been copied in mid-run, so the earlier ones go last.
        with closures.restored(self.arrays[::-1], will_write=True):
            tape.run(function, *_fresh(self.call.args), **_fresh(self.call.keywords))
            if not fingerprint.matches(self.fingerprint):
                raise RuntimeError(
                    "a checkpointed function made other calls when it ran again: pass what changes between "
                    "its calls, such as a seed, a counter or the current array, as an argument"
                )
            pull_all(tape.steps or (), cotangents)

    def push(self, tangents: Shadows) -> None:
        raise AssertionError("forward mode makes no checkpoints")
