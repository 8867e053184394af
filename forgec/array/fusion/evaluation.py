"""Computes the pending arrays of one call and makes its deferred writes, each from the right values."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from forgec.array.fusion import columns, execution, graph, settings
from forgec.array.fusion.graph import Kind, Node
from forgec.array.fusion.pending import Pending
from forgec.array.fusion.recording import Recorder
from forgec.array.fusion.writes import Writes, carries_gradient
from forgec.backends.device import Device
from forgec.runtime.effects import OBSERVER
from forgec.runtime.views import View
from forgec.stdlib.planning.primitive import Deferred, Primitive


class Evaluator(Recorder):
    """The half of a `Trace` that launches. The other decides what to defer, and until when."""

    def __init__(self, math: str) -> None:
        super().__init__()
        self.math = math
        self._target: str | None = None  # what the kernels are chosen for, if not the arrays' device
        self._outer = OBSERVER.get()
        self._settings = settings.current()
        self._is_open = True
        self._lock = threading.RLock()  # Another thread may be handed a pending array.
        self._pending: list[weakref.ref[Pending]] = []

    def launch(self, primitive: Primitive, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Calls a primitive that overwrites nothing pending. It runs unobserved, to use its launch cache."""
        token = OBSERVER.set(self._outer)
        try:
            return primitive(*args, **({"math": self.math} | kwargs if self._is_open else kwargs))
        finally:
            OBSERVER.reset(token)

    def _launch_deferred(self, primitive: Primitive, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Launches with the settings that held when the work was deferred."""
        kwargs = {"math": self.math} | kwargs
        if self._settings == settings.current():
            return self.launch(primitive, args, kwargs)
        with settings.under(*self._settings):
            return self.launch(primitive, args, kwargs)

    def defer(self, node: Node, device: Device) -> Pending:
        array = Pending.make(self, node, device)
        self._pending.append(weakref.ref(array))
        return array

    def _before_using(self, values: Iterable[Any]) -> None:
        if self._writes.targets and self._writes.clashes(values):
            self._flush()

    def _flush(self) -> None:
        """Makes the deferred writes."""
        if self._writes.targets:
            self.store(())

    def _before_writing(self, targets: Sequence[View]) -> None:
        if Pending in map(type, targets):
            self.store(targets)  # Other nodes may come to read their memory.
        if targets:
            self.store([array for array in self._alive() if graph.reads(array.node, targets)])

    def _alive(self) -> list[Pending]:
        alive = [array for ref in self._pending if type(array := ref()) is Pending]
        self._pending = list(map(weakref.ref, alive))
        return alive

    def _store_all(self) -> None:
        if self._writes.targets or self._alive():
            self.store(self._alive())

    def store(self, values: Iterable[Any]) -> None:
        """Makes the deferred writes, and computes the pending arrays among some values."""
        with self._lock:
            writes, self._writes = self._writes, Writes()
            values = list(values)
            if writes.targets:
                self._write(writes, values)
            for device, arrays in self._by_device(values).items():
                with device:  # Work on numbers alone has no array to say where it runs.
                    self._compute(arrays)

    def _by_device(self, values: Iterable[Any]) -> dict[Device, list[Pending]]:
        """This trace's pending arrays among some values, with its base in place of each view."""
        groups: dict[Device, dict[int, Pending]] = {}
        for value in values:
            if type(value) is Pending and value.trace is not self:
                value.trace.store([value])
            elif type(value) is Pending:
                if value.node is None:
                    raise RuntimeError("this array has no elements: the fused call that made it failed")
                while value.origin:
                    value = value.origin[0]
                groups.setdefault(value.device, {})[id(value)] = value
        return {device: list(group.values()) for device, group in groups.items()}

    def _write(self, writes: Writes, wanted: list[Any]) -> None:
        """If it can, in the same kernels as the wanted arrays, and those that need the old values."""
        if writes.is_open:
            stale = [array for array in self._alive() if writes.would_change(array.node)]
            mine = [each for each in wanted if type(each) is Pending and each.trace is self]
            arrays = _unstored(self._by_device(stale + mine).get(writes.targets[0].device, []))
            roots = [array.node for array in arrays]
            extra_bytes = writes.target_bytes() + sum(map(graph.source_bytes, arrays))
            if graph.fits(roots + writes.nodes, extra_bytes) and not carries_gradient(roots):
                return self._launch_roots(arrays, writes)
        self._before_writing(writes.targets)
        if len(writes.nodes) > 1 and not graph.fits(writes.nodes, writes.target_bytes()):
            # The others fit, or no more would have been deferred.
            writes.nodes[-1].become(*execution.compute(self._launch_deferred, writes.roots()[-1:]))
        execution.compute(self._launch_deferred, writes.roots(), writes.targets)
        return None

    def _compute(self, arrays: list[Pending]) -> None:
        arrays = _unstored(arrays)
        roots = [array.node for array in arrays]
        if len(arrays) > 1 and not graph.fits(roots, sum(map(graph.source_bytes, arrays))):
            self._compute(arrays[: len(arrays) // 2])
            self._compute(arrays[len(arrays) // 2 :])
        else:
            self._launch_roots(arrays, Writes())

    def _launch_roots(self, arrays: list[Pending], writes: Writes) -> None:
        if arrays and not writes.targets and not isinstance(self._outer, Deferred):
            nodes = [array.node for array in arrays]
            columns.sum_with_rows(self._launch_deferred, nodes, arrays[0].device, self._target)
            arrays = _unstored(arrays)
        if roots := [array.node for array in arrays] + writes.roots():
            outs = [None] * len(arrays) + writes.targets
            computed = execution.compute(self._launch_deferred, roots + self._still_needed(roots), outs)
            for array, result in zip(arrays, computed, strict=False):
                array.become(result)
            for node, target in zip(writes.nodes, writes.targets, strict=True):
                node.become(target)
        for array in self._alive():
            if array.node.kind == Kind.SOURCE:  # It was stored on the way to another.
                array.become(array.node.source)
            elif array.origin and type(array.origin[0]) is not Pending:
                array.become(array.origin[0].window(array.shape, array.origin[1]))

    def _still_needed(self, roots: list[Node]) -> list[Node]:
        """The reductions and products beneath the roots that other arrays need too, and so are stored."""
        others = [each.node for each in self._alive() if each.node.has_folds and each.node not in roots]
        if not others:
            return []
        costly = {node for node in graph.in_order(roots) if node.kind in (Kind.REDUCE, Kind.PRODUCT)}
        found, seen = [], set(roots)
        while others:
            if (node := others.pop()) not in seen:
                seen.add(node)
                if node in costly:
                    found.append(node)
                else:
                    others += node.operands
        return found


def _unstored(arrays: list[Pending]) -> list[Pending]:
    return [array for array in arrays if type(array) is Pending and array.node.kind != Kind.SOURCE]
