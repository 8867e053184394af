"""From the calls of primitives to nodes of the graph. Whatever might be refused is left to the plain call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array.core import Array
from forgec.array.functions.ufuncs import UfuncLoop
from forgec.array.fusion.folds import fold_node
from forgec.array.fusion.freezing import Changeable, Freezer
from forgec.array.fusion.graph import Kind, Node, is_tuple, leaf
from forgec.array.fusion.pending import Pending
from forgec.array.fusion.products import product_node
from forgec.array.fusion.writes import Writes
from forgec.backends.device import Allocation, Device
from forgec.errors import CompileError
from forgec.runtime.views import Shape, View
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.operands import Varying
from forgec.stdlib.planning.primitive import Primitive
from forgec.types.composites import Composite, Const, Type
from forgec.types.scalars import BY_CLASS, INT64, Scalar

# A call's node and device, and whether only forgec can change what the node reads.
Recorded = tuple[Node, Device, bool]


class _Member(NamedTuple):
    at: Const[int]

    def __call__(self, values: Any) -> Any:
        return values[self.at]


def members_of(node: Node) -> list[Node] | None:
    """A node for each array that a tuple comes back as, or None if the node's elements are no tuples."""
    if not is_tuple(node.element):
        return None
    members = enumerate(node.element.members)
    return [Node(Kind.MAP, Through(_Member(at), each), [node], node.shape, each) for at, each in members]


def is_shared(view: View) -> bool:
    """Whether another library may write to this memory without forgec's knowledge."""
    return not isinstance(view.owner, Allocation) or view.owner.is_exported


def named_arguments(
    primitive: Primitive, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """The arguments by name, or None if the primitive does not take them."""
    named = dict(zip(primitive.positional, args, strict=False), **kwargs)
    is_taken = (
        len(named) == len(args) + len(kwargs) and named.keys() <= primitive.__signature__.parameters.keys()
    )
    return named if is_taken else None


class Recorder:
    """Each method gives None where the plain call has to do the work."""

    def __init__(self) -> None:
        # By id, the owners of other libraries' memory that the function can reach only through forgec.
        self.sealed: dict[int, object] = {}
        # Whether the function cannot let another thread see an array, so that a write to it may wait.
        self.is_sequential: Callable[[], bool] = lambda: True
        self._freezer = Freezer()
        self._writes = Writes()

    def is_private(self, array: Array) -> bool:
        return id(array.owner) in self.sealed or not is_shared(array)

    def is_pure(self, function: object) -> bool:
        try:
            self._freezer.freeze(function)
        except Changeable:
            return False
        return True

    def record_map(self, function: Any, operands: Sequence[Any]) -> Recorded | None:
        try:
            nodes, shape, device, can_wait = self._operands(operands)
            if type(function) is UfuncLoop and len(function.outputs) == 1:
                return Node(Kind.MAP, function, nodes, shape, BY_CLASS[function.outputs[0]]), device, can_wait
            function = self._freezer.freeze(arguments.function(function, "f"))
            examples = [
                each if isinstance(each, Type) else arguments.as_input(each, "xs").sources[0]
                for each in self._elements(operands)
            ]
        except Changeable:
            return None
        element = inference.result_type(device.target, function, *examples)
        # Python's own numbers must not stay weak in the next step.
        return Node(Kind.MAP, Through(function, element), nodes, shape, element), device, can_wait

    def record_fold(self, primitive: Primitive, x: Any, options: dict[str, Any]) -> Recorded | None:
        parts = x if type(x) is tuple else (x,)
        try:
            nodes, shape, device, can_wait = self._operands(parts)
            options = {name: self._freezer.freeze(value) for name, value in options.items()}
            node = fold_node(
                primitive, options, nodes, self._elements(parts), type(x) is tuple, shape, device
            )
        except (Changeable, CompileError, TypeError, ValueError):
            return None
        if node is None or (node.kind == Kind.SCAN and is_tuple(node.element)):
            return None
        return (node, device, can_wait) if self._freezer.is_constant(node.function.step.fold.type) else None

    def record_product(self, a: Array, b: Array, options: dict[str, Any]) -> Recorded | None:
        """For two arrays in memory."""
        elements = a._element, b._element
        if a.device is not b.device or not all(isinstance(each, Scalar) for each in elements):
            return None
        try:
            node = product_node(leaf(a, a.shape), leaf(b, b.shape), elements, options, a.device)
        except (CompileError, TypeError, ValueError):
            return None
        return None if node is None else (node, a.device, self.is_private(a) and self.is_private(b))

    def _operands(self, operands: Sequence[Any]) -> tuple[list[Node], Shape, Device, bool]:
        nodes, shape, device, can_wait = [], None, None, True
        for each in operands:
            cls = type(each)
            if cls is Varying:
                nodes.append(leaf(each))
                continue
            if isinstance(each, Array):
                if device is not None and each.device is not device:
                    raise Changeable
                device, extents = each.device, each._shape
                if type(each) is Pending and each.trace is self:
                    nodes.append(each.node)
                elif self._writes.targets and (written := self._writes.value_of(each)) is not None:
                    nodes.append(written)
                else:
                    can_wait = self.is_private(each) and can_wait
                    nodes.append(leaf(each, extents))
            elif cls is arguments.Indices:
                extents = each.shape
                nodes.append(leaf(each, extents))
            elif cls is tuple:
                raise Changeable
            else:
                nodes.append(leaf(self._freezer.freeze(each)))
                continue
            if (
                extents != shape
                and (shape := extents if shape is None else broadcast(shape, extents)) is None
            ):
                raise Changeable
        if device is None or shape is None:
            raise Changeable
        return nodes, shape, device, can_wait

    def _elements(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """The type of each array, and each plain value."""
        elements = tuple(
            each._element if isinstance(each, Array) else INT64 if type(each) is arguments.Indices else each
            for each in operands
        )
        if not all(self._freezer.is_constant(each) for each in elements if isinstance(each, Composite)):
            raise Changeable
        return elements


@functools.lru_cache(maxsize=256)
def broadcast(first: Shape, second: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        return None
