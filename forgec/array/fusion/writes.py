"""Writes to arrays in memory that have been put off, so that one kernel can make several.

Until they are made, memory holds the old values, and every node of the graph is a function of those. A
later read of a target takes the node that will be written there, as in a CPU's store-to-load forwarding.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from forgec.array.core import Array
from forgec.array.fusion import graph
from forgec.array.fusion.graph import MOST_BYTES, Kind, Node
from forgec.array.fusion.pending import Pending
from forgec.runtime.interop import pytorch
from forgec.runtime.views import View
from forgec.stdlib.planning.operands import alone

_MOST_UNRELATED = 4  # targets in one kernel, if nothing but their shape brings them together


class Writes:
    """No two targets overlap."""

    def __init__(self) -> None:
        self.targets: list[Array] = []
        self.nodes: list[Node] = []
        self.is_open = True  # whether more work may be deferred past them

    def value_of(self, array: Array) -> Node | None:
        at = self._index(array)
        return None if at is None else self.nodes[at]

    def clashes(self, values: Iterable[Any]) -> bool:
        """Whether work on some values has to follow these writes.

        That holds if one overlaps a target and is not just the same view. It also holds if one carries a
        gradient, since torch would keep the targets for that, and find them changed.
        """
        arrays = [each for each in values if isinstance(each, Array)]
        stored = [x for x in arrays if type(x) is not Pending]
        if any(self._index(x) is None and any(map(x.overlaps, self.targets)) for x in stored):
            return True
        return carries_gradient(x.node if type(x) is Pending else graph.leaf(x) for x in arrays)

    def can_take(self, target: Array, node: Node) -> bool:
        """If not, these may be made first: the other write needs none of the old values."""
        return self._is_related(target, node) or self._has_room_for(target)

    def _is_related(self, target: Array, node: Node) -> bool:
        """Whether another write shares work or memory with these."""
        if self._index(target) is not None or graph.reads(node, self.targets):
            return True
        is_read = any(graph.reads(each, [target]) for each in self.nodes)
        return is_read or not set(graph.in_order(self.nodes)).isdisjoint(graph.in_order([node]))

    def _has_room_for(self, target: Array) -> bool:
        """Whether to wait for an unrelated write, which a later one may combine with these.

        Once one of these has used another, they are complete, as an optimiser's step for one weight is.
        """
        first = self.targets[0]
        if len(self.targets) >= _MOST_UNRELATED or (target.shape, target.device) != (
            first.shape,
            first.device,
        ):
            return False
        used = graph.in_order(operand for node in self.nodes for operand in node.operands)
        return set(used).isdisjoint(self.nodes)

    def add(self, target: Array, node: Node, can_stay: bool) -> None:
        if self.targets and (at := self._index(target)) is not None:
            del self.targets[at], self.nodes[at]
        self.targets.append(target)
        self.nodes.append(node)
        # Half of a kernel's arguments are left for the work that reads them.
        self.is_open = can_stay and graph.fits(self.nodes, MOST_BYTES // 2 + self.target_bytes())

    def target_bytes(self) -> int:
        return sum(graph.source_bytes(target) for target in self.targets)

    def would_change(self, root: Node) -> bool:
        """Whether a node reads old values, which these writes would overwrite."""
        seen, waiting = set(self.nodes), [root]
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                if isinstance(node.source, View) and any(map(node.source.overlaps, self.targets)):
                    return True
                waiting += node.operands
        return False

    def roots(self) -> list[Node]:
        """The nodes to compute. One that has been stored on the way to another result is copied."""
        return [
            Node(Kind.MAP, alone, [node], node.shape, node.element) if node.kind == Kind.SOURCE else node
            for node in self.nodes
        ]

    def _index(self, array: Array) -> int | None:
        places = (at for at, target in enumerate(self.targets) if _window(target) == _window(array))
        return next(places, None)


def carries_gradient(roots: Iterable[Node]) -> bool:
    """Whether torch would record their kernel."""
    if not pytorch.is_recording():
        return False
    sources = (node.source for node in graph.in_order(roots))
    return any(isinstance(source, View) and pytorch.needs_gradient(source) for source in sources)


def _window(array: Array) -> tuple[Any, ...]:
    return array.pointer, array.shape, array.strides, array._element, array.device
