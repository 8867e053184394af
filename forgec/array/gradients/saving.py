"""The values that a backward pass needs. Each is copied only if something is about to overwrite it."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from forgec.array.core import Array
from forgec.backends.device import Allocation
from forgec.runtime import layout
from forgec.runtime.effects import copy_bytes
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.pytorch import TensorLoan
from forgec.runtime.streams import current_queue
from forgec.runtime.views import View
from forgec.stdlib import elementwise
from forgec.types.arrays import VECTOR_BYTES

_BYTE = np.dtype(np.uint8)

MODIFIED = "a tensor that forgec needs for a gradient has been modified by an inplace operation"
FREED = "this part of the graph has been freed by an earlier `backward`: use retain_graph"


class Saved:
    """An array's elements as they were when it was saved."""

    __slots__ = ("__weakref__", "array", "is_copy", "tensor", "version")

    def __init__(self, view: View) -> None:
        self.array = view if type(view) is Array else Array.of(view)
        self.is_copy = False
        self.version = version_of(view)
        self.tensor = None if self.version is None else weakref.ref(view.holder)

    def is_stale(self) -> bool:
        """Whether torch has changed it, unseen by forgec."""
        return not self.is_copy and self.version != version_of(self.array)

    def load(self) -> Array:
        if self.is_stale():
            raise RuntimeError(MODIFIED)
        return self.array

    def detach(self) -> None:
        """Moves the elements to memory of their own."""
        if not (self.is_copy or self.is_stale()):
            self.array, self.is_copy = snapshot(self.array), True


class Savings:
    """The saved arrays that still lie in the program's own memory. Only steps keep them alive."""

    def __init__(self) -> None:
        self._own: weakref.WeakKeyDictionary[Allocation, _Group] = weakref.WeakKeyDictionary()
        self._shared = _Group()  # Other libraries' memory is told apart only by its addresses.
        self._last_copies = _Group()

    def save(self, view: View) -> Saved:
        """For memory whose every write is announced to `before_writing`."""
        group, key = self._group(view), (_identity(view), version_of(view))
        saved = group.get(key)
        if saved is None or saved.is_copy or saved.is_stale():
            saved = group[key] = Saved(view)
        return saved

    def copy(self, view: View) -> Saved:
        """For memory that may change unannounced. A loop that reads the same values shares one copy."""
        key, saved = _identity(view), Saved(view)
        if (last := self._last_copies.get(key)) is not None:
            if view.device.is_host:
                if same_bytes(last.array, saved.array):
                    return last
            elif last.tensor is not None and last.tensor() is view.holder and last.version == saved.version:
                return last
        saved.detach()
        self._last_copies[key] = saved
        return saved

    def before_writing(self, views: Iterable[View]) -> None:
        for view in views:
            is_own = isinstance(view.owner, Allocation)
            group = self._own.get(view.owner, _Group()) if is_own else self._shared  # type: ignore[call-overload]
            for reference in group.valuerefs():  # Unlike `items`, it lets other threads save meanwhile.
                if (saved := reference()) is not None and saved.array.overlaps(view):
                    saved.detach()
                    group.pop(reference.key, None)

    def detach_all(self) -> None:
        """Copies all that anything but a step could still write to."""
        for group in [self._shared, *self._reachable_groups()]:
            for saved in list(group.values()):
                saved.detach()
            group.clear()

    def _reachable_groups(self) -> list[_Group]:
        """Those whose allocation has more references than its saved arrays make."""
        groups = list(self._own.values())
        kept = [list(group.values()) for group in groups]
        for saved in itertools.chain(*kept):
            saved.array = Array.of(saved.array)  # The program may have the old object.
        owners = [*(each[0].array.owner if each else None for each in kept), object()]
        *counts, spare = map(sys.getrefcount, owners)
        return [
            group
            for group, each, count in zip(groups, kept, counts, strict=True)
            if count - spare != len(each)
        ]

    def _group(self, view: View) -> _Group:
        if isinstance(view.owner, Allocation):
            return self._own.setdefault(view.owner, _Group())
        return self._shared


class _Group(weakref.WeakValueDictionary[Hashable, Saved]):
    pass


def version_of(view: View) -> int | None:
    is_counted = isinstance(view.owner, TensorLoan) and not view.holder.is_inference()
    return view.holder._version if is_counted else None


def _identity(view: View) -> Hashable:
    return view.device, view.pointer, view.shape, view.strides, view.array_type


def outline(view: View) -> Array:
    """Its layout and type, with no memory."""
    return Array(view.device, view.pointer, view.shape, view.strides, view.dtype, None)


def within(tensor: Any, view: View) -> Array:
    """The same elements, as a part of another tensor with that storage."""
    whole = Array.of(pytorch.view_of(tensor))
    return whole.window(view.shape, view.strides, view.pointer - whole.pointer, view.dtype)


def span(*views: View) -> Array:
    """The bytes from the first that these views cover to the last."""
    low, high = min(view.extent()[0] for view in views), max(view.extent()[1] for view in views)
    return Array.of(views[0].window((high - low,), (1,), low - views[0].pointer, _BYTE))


def snapshot(array: Array) -> Array:
    """A copy. That of a contiguous array has its alignment too, so that the same compiled code fits it."""
    if not array.size:
        return array
    if not layout.is_contiguous(array):
        return layout.broadcast(elementwise.copy(layout.without_repeats(array)), array.shape)
    queue, padding = current_queue(array.device, [array]), array.pointer % VECTOR_BYTES
    memory = Array.allocate(queue, (padding + array.nbytes,), _BYTE)
    copy = memory.window(array.shape, array.strides, padding, array.dtype)
    copy_bytes(queue, array, copy)
    return copy


def overwrite(target: Array, source: Array) -> None:
    """Puts a `snapshot` back for a while. It writes through `data`, so that torch counts no change."""
    target = within(target.holder.data, target) if isinstance(target.owner, TensorLoan) else Array.of(target)
    target.writable = True  # Its memory may have changed through another view.
    if layout.is_contiguous(target) and target.size:
        copy_bytes(current_queue(target.device, [target]), source, target)
    else:
        target = layout.without_repeats(target)
        elementwise.copy(source.window(target.shape, source.strides), target)


def same_bytes(a: Array, b: Array) -> bool:
    """Of two arrays on the host."""
    return a.on_host().tobytes() == b.on_host().tobytes()
