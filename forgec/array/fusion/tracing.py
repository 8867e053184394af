"""Lazy evaluation within one call of a fused function: which work is deferred, and until when.

While a trace is the observer of effects, it is also handed every call of a primitive. A result is computed
when its memory is needed, before anything writes to what it reads, and at the latest when the call ends.
`Trace(math).run(function, args, kwargs)` runs any callable of `fc.Array`s in this way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from forgec.array.core import Array
from forgec.array.functions import indexing, shapes
from forgec.array.fusion import execution, graph, settings
from forgec.array.fusion.evaluation import Evaluator
from forgec.array.fusion.folds import FOLDS
from forgec.array.fusion.graph import MOST_BYTES, Kind, Node, leaf
from forgec.array.fusion.pending import Pending
from forgec.array.fusion.recording import Recorded, broadcast, members_of, named_arguments
from forgec.array.fusion.writes import carries_gradient
from forgec.runtime import layout
from forgec.runtime.effects import OBSERVER, Effects
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.launcher import Arguments, Keywords
from forgec.stdlib import elementwise
from forgec.stdlib.multiplication.functions import dot, matmul
from forgec.stdlib.planning import arguments
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.operands import alone, together
from forgec.stdlib.planning.primitive import Deferred, Primitive
from forgec.stdlib.planning.results import check_writable
from forgec.types.scalars import INT64, Scalar

# The parameters that a primitive writes. One that is not declared here may write any of its arguments.
_WRITES: dict[Any, tuple[str, ...]] = dict.fromkeys(
    (*FOLDS, elementwise.map, elementwise.copy, elementwise.fill, matmul, dot), ("out",)
)
_RESHAPES = shapes.expand_dims, shapes.squeeze


class Trace(Evaluator, Deferred):
    """Turns calls of primitives into `Pending` arrays, and computes those before anything could see them."""

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        token = OBSERVER.set(self)
        try:
            return function(*args, **kwargs)
        finally:
            OBSERVER.reset(token)
            self._is_open = False
            try:
                self._store_all()
            except BaseException:
                for array in self._alive():
                    array.node = None  # Computing it later could show it later writes.
                raise

    def is_deferring(self) -> bool:
        """False once the call has ended, or in a block with other settings, such as a graph's capture."""
        return self._is_open and self._settings == settings.current()

    def is_current(self) -> bool:
        """Whether it defers this thread's next operation."""
        return OBSERVER.get() is self and self.is_deferring()

    def __call__(self, effects: Effects) -> None:
        """Before a launch, a copy or an export, does the deferred work that has to precede it."""
        self._flush()
        self._before_writing(effects.writes)
        for view in effects.writes:
            self.sealed.pop(id(view.owner), None)  # An export counts as a write, and lets others in.
        if self._outer is not None:
            self._outer(effects)

    def _perform(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._writes.is_open:
            self._flush()  # By now the last statement's temporaries are dead, so none is stored.
        if self.is_deferring():
            if function is elementwise.map and args and len(kwargs) == ("out" in kwargs):
                if (result := self._map(args[0], args[1:], kwargs.get("out"))) is not None:
                    return result
            elif function is indexing.write and self._assign(*args):
                return None
            elif function is elementwise.fill and (result := self._fill(args, kwargs)) is not None:
                return result
            elif function in FOLDS and args and kwargs.get("math", self.math) == self.math:
                if (result := self._fold(function, args, kwargs)) is not None:
                    return result
                self._flush()
                args, kwargs = self._with_expression(args, kwargs)
            elif function in _RESHAPES and args and type(args[0]) is Pending:
                return args[0].view_by(lambda array: function(array, *args[1:], **kwargs))
            elif function is matmul and (result := self._product(args, kwargs)) is not None:
                return result
        given = list(_flat((*args, *kwargs.values())))
        if self._writes.targets or Pending in map(type, given):
            self.store(given)
        if not isinstance(function, Primitive):
            return function(*args, **kwargs)
        if self._alive():
            self._before_calling(function, args, kwargs, given)
        return self.launch(function, args, kwargs)

    def _map(self, function: Any, operands: Sequence[Any], out: Any) -> Any:
        """What `map` gives, or None where the plain call has to do the work, or to refuse it."""
        self._before_using((*operands, out))
        found = self.record_map(function, operands)
        if found is not None and found[0].bytes > MOST_BYTES and self._cuts(found[0], operands):
            found = self.record_map(function, operands)
        if found is not None and isinstance(out, Array) and _may_be_weak(found[0]) and out._element != INT64:
            return None  # The plain call stores a Python int straight into `out`, and checks that it fits.
        return found and self._result(found, out)

    def _fill(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What filling an array from the target of a deferred write gives, or None, as for `map`."""
        if not self._writes.targets or len(args) != 2 or kwargs or {type(each) for each in args} != {Array}:
            return None
        out, x = args
        return None if self._writes.value_of(x) is None else self._map(alone, (x,), out)

    def _fold(self, primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What a reduction or a scan gives, or None, as for `map`."""
        if (options := named_arguments(primitive, args, kwargs)) is None:
            return None
        x, out, _ = options.pop("x"), options.pop("out", None), options.pop("math", None)
        self._before_using(_flat((x, out)))
        found = self.record_fold(primitive, x, options)
        if found is not None and found[0].bytes > MOST_BYTES and self._cuts(found[0], list(_flat((x,)))):
            found = self.record_fold(primitive, x, options)
        if found is None:
            return None
        # Another type of `out` may change the accumulator's.
        wanted = found[0].element, found[0].shape
        if out is not None and not (isinstance(out, Array) and (out._element, out.shape) == wanted):
            return None
        return self._result(found, out)

    def _product(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What a plain matrix product gives, or None, as for `map`."""
        if len(args) != 2 or not all(isinstance(each, Array) for each in args):
            return None
        options = dict(kwargs)
        if options.pop("out", None) is not None or options.keys() - {"dtype", "precision"}:
            return None
        self.store(args)
        # An epilogue's gradient needs the product, so storing that saves taking it twice.
        is_taped = isinstance(self._outer, Deferred) and not isinstance(self._outer, Trace)
        if is_taped or any(map(pytorch.needs_gradient, args)):
            return None
        found = self.record_product(args[0], args[1], options)
        return found and self._result(found, None)

    def _cuts(self, node: Node, operands: Sequence[Any]) -> bool:
        """Stores the pending operands of a node that is too large for one kernel."""
        if graph.fits([node]) or not (self._writes.targets or Pending in map(type, operands)):
            return False
        self.store(operands)
        return True

    def _result(self, found: Recorded, out: Any) -> Any:
        node, device, can_wait = found
        if out is not None:
            return out if self._defer_write(out, found) else None
        members = members_of(node)
        result = (
            self.defer(node, device) if members is None else tuple(self.defer(m, device) for m in members)
        )
        if not can_wait:
            self.store(list(_flat((result,))))
        return result

    def _assign(self, target: Array, key: Any, value: Any) -> bool:
        """Defers `target[key] = value`, if one kernel can compute the value and write it."""
        if not (type(value) is Pending and value.trace is self and indexing.is_basic(key)):
            return False
        if not (key is Ellipsis or (type(key) is slice and key == slice(None) and target.shape)):
            target = layout.index(target, key)
        self._before_using((target,))
        if type(value) is not Pending:  # It was the target too, or has read what was to be written.
            return False
        if not value.shape and value._element != target._element:  # One number is checked for its fit.
            return False
        # A node of its own, since each node that is stored becomes one array.
        copy = Node(Kind.MAP, alone, [value.node], value.shape, value._element)
        return self._defer_write(target, (copy, value.device, True))

    def _defer_write(self, target: Any, found: Recorded) -> bool:
        """Defers a write. Gives False for one that `map` might refuse, so that the plain call checks it."""
        node, device, can_wait = found
        if not (isinstance(target, Array) and target.writable and target.device is device):
            return False
        old, new = target._element, node.element
        if old != new and not (isinstance(old, Scalar) and isinstance(new, Scalar) and new.kind != "c"):
            return False
        is_whole = node.shape == target.shape
        if not is_whole and (node.has_folds or broadcast(node.shape, target.shape) != target.shape):
            return False
        if type(target) is Pending and target.trace is self and is_whole and not self._has_aliases(target):
            target.node = node if old is new else Node(Kind.MAP, Through(alone, old), [node], node.shape, old)
            if not can_wait:
                self.store([target])
            return True
        # A gradient is taken for each write by itself.
        can_share = is_whole and type(target) is not Pending and not isinstance(self._outer, Deferred)
        can_share = can_share and not (graph.is_tuple(new) or carries_gradient([node, leaf(target)]))
        if self._writes.targets and not can_share:
            return False
        check_writable(target, "out")
        if self._writes.targets and not self._writes.can_take(target, node):
            self._flush()
        if can_share and old != new:
            node = Node(Kind.MAP, Through(alone, old), [node], node.shape, old)
        self._writes.add(target, node, can_share)
        if not (can_wait and self.is_private(target) and self.is_sequential()):
            self._flush()
        return True

    def _has_aliases(self, array: Pending) -> bool:
        return bool(array.origin) or any(each.origin and each.origin[0] is array for each in self._alive())

    def _with_expression(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Arguments, Keywords]:
        """The arguments of a reduction or a scan that runs at once, and computes its pending elements."""
        x, kwargs = args[0], dict(kwargs)
        parts = x if type(x) is tuple else (x,)
        is_mine = [type(part) is Pending and part.trace is self for part in parts]
        if not any(is_mine) or ("map" in kwargs and not self.is_pure(kwargs["map"])):
            return args, kwargs
        make = kwargs.get("map") or (together if type(x) is tuple else alone)
        nodes: list[Node] = []
        shape: Any = ()
        for part, mine in zip(parts, is_mine, strict=True):
            nodes.append(part.node if mine else leaf(part, getattr(part, "shape", ())))
            if (shape := broadcast(shape, tuple(nodes[-1].shape))) is None or isinstance(part, list | range):
                return args, kwargs
        node = Node(Kind.MAP, arguments.function(make, "map"), nodes, shape, None)
        if not graph.fits([node]):
            return args, kwargs
        kwargs.pop("map", None)
        return (execution.as_input(self._launch_deferred, node), *args[1:]), kwargs

    def _before_calling(
        self, primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any], given: list[Any]
    ) -> None:
        if not all(map(self.is_pure, filter(callable, given))):
            return self._store_all()  # The function may write to an array that it has captured.
        if primitive in _WRITES:
            named = dict(zip(primitive.positional, args, strict=False)) | kwargs
            given = list(_flat(named.get(name) for name in _WRITES[primitive]))
        self._before_writing([view for each in given if (view := adopt(each)) is not None])


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        # A list of numbers may be long, and a list of arrays starts with one.
        if type(value) is tuple or (type(value) is list and value and hasattr(value[0], "__len__")):
            yield from _flat(value)
        else:
            yield value


def _may_be_weak(node: Node) -> bool:
    """Whether a map's function may give a Python int, which its node has made an int64."""
    return type(node.function) is Through and node.element == INT64
