"""The arrays inside a fused function, and when their work can be put off no longer."""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.backends.device import Device
from forgec.runtime.foreign import adopt
from forgec.runtime.views import Shape, View
from forgec.stdlib import arguments, elementwise, inference, layout, statistics
from forgec.stdlib.accumulators import Through
from forgec.stdlib.array import Array
from forgec.stdlib.creation import asarray
from forgec.stdlib.operands import Input, Varying, alone, together
from forgec.stdlib.primitive import Deferred, Primitive
from forgec.stdlib.programming import indexing
from forgec.stdlib.programming.expressions import Node, flatten
from forgec.stdlib.programming.methods import Methods
from forgec.stdlib.programming.ufuncs import Loop
from forgec.stdlib.reduction.planning import reduce
from forgec.stdlib.scanning.planning import scan
from forgec.types.composites import Composite, Const, Type
from forgec.types.dtypes import to_dtype
from forgec.types.scalars import BY_CLASS

# These take their first operand as an `Input`, and compute its elements as they go.
_FOLDS = frozenset(
    (reduce, scan, *(each for each in vars(statistics).values() if isinstance(each, Primitive)))
)


class Traced(Methods, Deferred):
    """An array in a fused function. It is in memory if its node has no function."""

    __slots__ = ("__weakref__", "_element", "device", "node", "shape", "trace")
    shape: Shape

    def __init__(self, trace: Trace, node: Node, shape: Shape, element: Type, device: Device) -> None:
        self.trace, self.node, self.shape, self._element, self.device = trace, node, shape, element, device

    @property
    def dtype(self) -> np.dtype:
        return to_dtype(self._element)

    def _perform(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace = self.trace
        trace.settle()
        kinds = set(map(type, args))
        if (
            function is elementwise.map
            and kwargs.keys() <= {"out"}
            and Traced in kinds
            and tuple not in kinds
        ):
            result, out = trace.defer(args[0], args[1:]), kwargs.get("out")
            return result if out is None else trace.assign(out, result)
        if function is indexing.write and indexing.is_basic(args[1]) and isinstance(args[2], Traced):
            target, key, value = args
            is_whole = key is Ellipsis or (type(key) is slice and key == slice(None) and target.shape)
            return trace.assign(
                target if is_whole else layout.index(asarray(trace.stored(target)), key), value
            )
        if function in _FOLDS and args:
            return trace.fold(function, args[0], args[1:], kwargs)
        return trace.call(function, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.trace.call(operator.getitem, (self, key), {})

    def __getattr__(self, name: str) -> Any:
        """The rest of `fc.Array`, which needs the elements in memory."""
        if name.startswith("_") or not hasattr(Array, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if callable(method := getattr(Array, name)):
            return lambda *args, **kwargs: self.trace.call(method, (self, *args), kwargs)
        return self.trace.call(getattr, (self, name), {})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("a fused function's arrays stay on their device: `.numpy()` gives a copy on the host")

    def __repr__(self) -> str:
        return f"<array in a fused function: shape={self.shape}, dtype={self._element}, device={self.device}>"


class _Member(NamedTuple):
    at: Const[int]

    def __call__(self, values: Any) -> Any:
        return values[self.at]


class _Write(NamedTuple):
    target: Array
    node: Node
    value: weakref.ref[Traced] | None  # an array that can be read back from the target afterwards


class Trace:
    """One call of a fused function."""

    def __init__(self, math: str) -> None:
        self.math = math
        self._write: _Write | None = None
        self._put_off: list[weakref.ref[Traced]] = []

    def launch(self, primitive: Any, *args: Any, **kwargs: Any) -> Any:
        return primitive(*args, **{"math": self.math} | kwargs)

    def wrap(self, array: Any, view: View | None = None) -> Any:
        """An array that is in memory. Anything else stays as it is."""
        if isinstance(array, Traced) or (view := adopt(array) if view is None else view) is None:
            return array
        return Traced(self, Node(None, (), array), view.shape, view.array_type.element, view.device)

    def defer(self, function: Any, operands: Sequence[Any]) -> Any:
        """What `map` would give."""
        operands = [each if type(each) in (Traced, Varying) else self.wrap(each) for each in operands]
        arrays = [each for each in operands if isinstance(each, Traced | arguments.Indices)]
        shape, device = arrays[0].shape, next(each.device for each in arrays if isinstance(each, Traced))
        for each in arrays:
            if each.shape != shape:
                shape = np.broadcast_shapes(shape, each.shape)
        node = Node(
            function, [each.node if type(each) is Traced else Node(None, (), each) for each in operands]
        )
        if type(function) is Loop and len(function.outputs) == 1:
            return self._pending(node, shape, BY_CLASS[function.outputs[0]], device)
        examples = (
            each._element if type(each) is Traced else arguments.as_input(each, "xs").sources[0]
            for each in operands
        )
        type_ = inference.result_type(device.target, arguments.function(function, "f"), *examples)
        if not isinstance(type_, Composite) or type_.cls is not tuple:
            # Python's own numbers must not stay weak in the next step.
            return self._pending(Node(Through(alone, type_), [node]), shape, type_, device)
        return tuple(
            self._pending(Node(Through(_Member(at), member), [node]), shape, member, device)
            for at, member in enumerate(type_.members)
        )

    def _pending(self, node: Node, shape: Shape, element: Type, device: Device) -> Traced:
        array = Traced(self, node, shape, element, device)
        self._put_off.append(weakref.ref(array))
        return array

    def store(self, values: Any) -> None:
        """Brings all the arrays among some values to memory, with one kernel for each shape."""
        self.settle()
        groups: dict[Shape, dict[int, Traced]] = {}

        def note(value: Any) -> None:
            if isinstance(value, Traced) and value.node.function is not None:
                groups.setdefault(value.shape, {})[id(value)] = value

        each_in(values, note)
        for group in groups.values():
            operand = flatten(Node(together, [array.node for array in group.values()]))
            results = self.launch(elementwise.map, operand.make, *operand.sources)
            for array, result in zip(group.values(), results, strict=True):
                array.node = Node(None, (), result)

    def stored(self, values: Any) -> Any:
        """The same values, with an `fc.Array` for each traced one."""
        self.store(values)
        return each_in(values, lambda each: asarray(each.node.source) if isinstance(each, Traced) else each)

    def fold(self, primitive: Any, x: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A reduction or a scan, which computes its elements as it goes."""
        parts, kwargs = x if type(x) is tuple else (x,), dict(kwargs)
        if any(isinstance(part, Traced) for part in parts):
            make = kwargs.pop("map", None) or (together if type(x) is tuple else alone)
            nodes = [part.node if isinstance(part, Traced) else Node(None, (), part) for part in parts]
            x = flatten(Node(arguments.function(make, "map"), nodes))
        return self.call(primitive, (x, *args), kwargs)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Anything that needs its arrays in memory."""
        for target in _written(function, args, kwargs):
            self._prepare_to_write(target)
        args, kwargs = self.stored((args, kwargs))
        result = (
            self.launch(function, *args, **kwargs)
            if isinstance(function, Primitive)
            else function(*args, **kwargs)
        )
        return result if function is Array.numpy else each_in(result, self.wrap)

    def assign(self, target: Any, value: Any) -> Any:
        """`target[...] = value`."""
        self.settle()
        if type(target) is tuple:
            self.store(value)
            return tuple(self.assign(*pair) for pair in zip(target, value, strict=True))
        if isinstance(target, Traced) and target.node.function is not None and value.shape == target.shape:
            target.node = Node(Through(alone, target._element), [value.node])
            return target
        view = asarray(self.stored(target))
        if value.node.function is None and indexing.is_same(asarray(value.node.source), view):
            return target
        fits = value.node.function is not None and (value.shape, value._element) == (
            view.shape,
            view._element,
        )
        self._write = _Write(view, value.node, weakref.ref(value) if fits else None)
        if not isinstance(target, Traced):
            self.settle()
        return target

    def settle(self) -> None:
        """Makes the last write. It waits until its statement's temporaries are gone, and need no storing."""
        if self._write is None:
            return
        (view, node, ref), self._write = self._write, None
        operand, value = flatten(Node(alone, [node])), None if ref is None else ref()
        self._prepare_to_write(view, value)
        self.launch(elementwise.map, operand.make, *operand.sources, out=view)
        if value is not None and _reads(operand, view):
            value.node = Node(alone, [Node(None, (), view)])

    def _prepare_to_write(self, target: Any, spared: Traced | None = None) -> None:
        """Stores whatever has yet to read the memory that is about to change."""
        view = asarray(self.stored(target))
        alive = [array for ref in self._put_off if (array := ref()) is not None and array is not spared]
        self.store([array for array in alive if _reads(flatten(array.node), view)])


def _written(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arrays that a call changes."""
    if function is indexing.write:
        return args[:1]
    if isinstance(function, Primitive) or inspect.isfunction(function):
        kwargs = dict(zip(_positional(function), args, strict=False)) | kwargs
    found = (kwargs.get(name) for name in ("out", "count", "y", "C"))
    return tuple(
        array for each in found if each is not None for array in (each if type(each) is tuple else (each,))
    )


@functools.cache
def _positional(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _reads(operand: Input, target: View) -> bool:
    return any((view := adopt(source)) is not None and view.overlaps(target) for source in operand.sources)


def each_in(values: Any, change: Callable[[Any], Any]) -> Any:
    """The same nest of tuples, lists and dicts, with each item changed. Named tuples are seen into too."""
    cls = type(values)
    if cls is tuple or cls is list:
        return cls([each_in(value, change) for value in values])
    if cls is dict:
        return {key: each_in(value, change) for key, value in values.items()}
    if isinstance(values, tuple) and cls is not Input and hasattr(cls, "_make"):
        return cls._make([each_in(value, change) for value in values])
    return change(values)
