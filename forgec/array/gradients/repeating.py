"""Repeats a primitive's node in torch's graph without a tape, which takes the host far longer than a kernel.

A call on tensors whose tape held one step leaves a `Template`. A later call with the same signature is the
plain call, inside an `autograd.Function`. The first backward pass applies the step's rule, and the others
replay that rule's calls of primitives, on tensors.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.fusion import replay
from forgec.array.fusion.recording import Recorder
from forgec.array.gradients import closures, saving, sums, trees
from forgec.array.gradients.calls import CallStep
from forgec.array.gradients.saving import Saved, Savings
from forgec.array.gradients.steps import Step
from forgec.array.gradients.table import Call
from forgec.array.gradients.torch_backward import in_callers_context, in_memory, refuse_create_graph
from forgec.backends.device import Allocation
from forgec.frontend.interface import exact_key, registry
from forgec.runtime import layout
from forgec.runtime.effects import OBSERVER, Effects
from forgec.runtime.interop import pytorch
from forgec.runtime.launcher import Arguments, Keywords
from forgec.runtime.streams import ENTERED, current_queue, use_queue
from forgec.runtime.taping import unrecorded
from forgec.stdlib import elementwise
from forgec.stdlib.attending.planning import attention, attention_pullback
from forgec.stdlib.planning.arguments import Indices
from forgec.stdlib.planning.operands import Input
from forgec.stdlib.planning.primitive import Deferred, Primitive
from forgec.types.composites import Composite
from forgec.types.scalars import BY_CLASS, Scalar

_REPEATABLE = replay.REPLAYABLE | {attention, attention_pullback}
_MOST_TEMPLATES = 1024
_AS_THEY_ARE = frozenset((int, bool, str, type(None)))
_NUMBERS = float, complex, np.generic

Tensors = Sequence[Any]


class _Signature:
    """All that a call's steps depend on. `key` is None where the call needs a tape."""

    def __init__(self, primitive: Primitive, args: Arguments, kwargs: Keywords) -> None:
        torch = sys.modules["torch"]
        self.key: Hashable = None
        self.tensors: list[Any] = []
        self.objects: list[Any] = []  # The key has only their ids.
        self._classes, self._strided = (torch.Tensor, torch.nn.Parameter), torch.strided
        self._needs_gradient = False
        self._words: list[Any] = [primitive, registry.generation, *kwargs]
        self._add((*args, *kwargs.values()))
        is_transformed = torch._C._are_functorch_transforms_active()
        if not (is_transformed or torch.autograd.forward_ad._current_level >= 0 or ENTERED.get()):
            if self._needs_gradient and _are_distinct(self.tensors):
                self.key = tuple(self._words)

    def _add(self, values: tuple[Any, ...]) -> None:
        words = self._words
        words.append(len(values))
        for x in values:
            cls = type(x)
            words.append(cls)
            if cls in _AS_THEY_ARE:
                words.append(x)
            elif cls in self._classes and x.layout is self._strided and not (x.is_nested or x.is_inference()):
                words += x.shape, x.stride(), x.dtype, x.device, x.requires_grad
                self._needs_gradient |= words[-1]
                self.tensors.append(x)
            elif cls is tuple or cls is Input:
                self._add(x)
            elif isinstance(x, _NUMBERS) and cls in BY_CLASS:
                words.append(exact_key(x))
            else:
                words.append(id(x))
                self.objects.append(x)


def _are_distinct(tensors: Tensors) -> bool:
    """Whether each has an address of its own. An empty tensor has none."""
    return len({0, *[x.data_ptr() for x in tensors]}) > len(tensors)


def _is_constant(value: object) -> bool:
    is_fixed = callable(value) or isinstance(value, tuple | np.dtype | Scalar | Composite | Indices)
    return is_fixed and not closures.has_users_code(value)


class _Kept(NamedTuple):
    """In a template's arguments, a place among the tensors that a node keeps."""

    at: int


class Template:
    """A step without its arrays. Tensors are numbered: a call's arguments, results and residuals."""

    def __init__(
        self, primitive: Primitive, step: CallStep, tensors: Tensors, count: int, objects: Sequence[object]
    ) -> None:
        numbers = {x.data_ptr(): at for at, x in enumerate(tensors)}
        self._objects = objects  # No other object may get one of their ids.
        self.kept: list[int] = []
        self._rule, self._sources, self._count = step.rule, step.sources, count
        self.has_residuals, self.forward = step.forward is not None, step.forward or primitive._call_site()
        # For each argument that needs a gradient, its tensor's number and outline, by name and position.
        self._wanted: dict[tuple[str, int], tuple[int, Array]] = {}
        self._arguments = {}
        for name, value in step.arguments.items():
            parts = trees.operands(value)
            for at, part in enumerate(parts):
                array = part.array if type(part) is Saved else part
                if name in step.sources and step.sources[name][at]:
                    self._wanted[name, at] = numbers[array.pointer], saving.outline(array)
                if type(part) is Saved:
                    parts[at] = _Kept(len(self.kept))
                    self.kept.append(numbers[array.pointer])
            self._arguments[name] = trees.with_operands(value, parts)
        self._results = [(x.shape, x.dtype) for x in tensors[count : count + len(step.targets)]]
        # By the tuning and the cotangents' strides. None is for a backward pass that cannot be replayed.
        self._replays: dict[Hashable, Callable[[list[Any]], Tensors] | None] = {}

    def pull(self, kept: Tensors, given: Tensors) -> Tensors:
        """The gradient of each argument. `kept` has tensors, or `fc.Array`s once some have been copied."""
        if not (present := [x for x in given if x is not None]):
            return [None] * self._count
        model = present[0]
        given = [
            model.new_zeros(shape, dtype=dtype) if x is None else in_memory(x)
            for x, (shape, dtype) in zip(given, self._results, strict=True)
        ]
        key, values = (replay.tuning(), *[x.stride() for x in given]), [*kept, *given]
        is_plain = OBSERVER.get() is None and Array not in map(type, kept)
        if is_plain and (replayed := self._replays.get(key)) is not None:
            return replayed(values)
        arrays = list(map(creation.asarray, values))
        with use_queue(current_queue(arrays[-1].device, arrays)), unrecorded():
            if is_plain and key not in self._replays and _are_distinct(values):
                gradients, self._replays[key] = _Recording().run(self._apply_rule, arrays)
            else:
                gradients = self._apply_rule(arrays)
            return [x if x is None else creation.like(model, x) for x in gradients]

    def _apply_rule(self, arrays: list[Array]) -> tuple[Array | None, ...]:
        def filled(value: Any) -> Any:
            parts = (arrays[x.at] if type(x) is _Kept else x for x in trees.operands(value))
            return trees.with_operands(value, parts)

        call = Call({name: filled(x) for name, x in self._arguments.items()}, self._sources, captures=False)
        found = self._rule.pullback(call, trees.with_operands(call.result, arrays[len(self.kept) :]))
        gradients: list[Array | None] = [None] * self._count
        owners = set()
        for (name, at), (number, outline) in self._wanted.items():
            if found[name] is not None and (gradient := trees.operands(found[name])[at]) is not None:
                # It lies as a tape would lay it, so that what follows gives the same bits.
                is_turned = sums.is_transposed(outline)
                turned = layout.swap_last if is_turned else lambda x: x
                gradient = turned(sums.fitted(gradient, outline.shape, outline.dtype))
                # torch may keep it as a `.grad`, and add to it in place.
                is_own = isinstance(gradient.owner, Allocation) and gradient.owner not in owners
                fits = layout.is_contiguous if is_turned or layout.is_contiguous(outline) else layout.is_dense
                if not (is_own and gradient.writable and fits(gradient)):
                    gradient = elementwise.copy(gradient)
                owners.add(gradient.owner)
                gradients[number] = turned(gradient)
        return tuple(gradients)


class _Recording(Deferred):
    """An observer that notes the calls of primitives. Any other work cannot be replayed."""

    def __init__(self) -> None:
        self._calls: list[tuple[Primitive, Arguments, Keywords, Any]] = []
        self._is_repeatable = True

    def __call__(self, effects: Effects) -> None:
        self._is_repeatable = False

    def _perform(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        if not isinstance(function, Primitive):
            return function(*args, **kwargs)
        result = _observed(None, function, *args, **kwargs)
        self._is_repeatable &= function in _REPEATABLE
        self._calls.append((function, args, kwargs, result))
        return result

    def run(self, function: Callable[[list[Array]], Any], arrays: list[Array]) -> tuple[Any, Any]:
        """The function's result, and what gives that for tensors, or None."""
        result = _observed(self, function, arrays)
        try:
            writer = _TensorWriter(arrays, Recorder().is_pure)
            for call in self._calls:
                writer.call(*call)
            build, steps = writer.result(result), writer.steps
        except replay.Unrepeatable:
            return result, None

        def replayed(slots: list[Any]) -> Any:
            for step in steps:
                step(slots)
            return build(slots)

        return result, replayed if self._is_repeatable else None


def _observed(observer: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = OBSERVER.set(observer)
    try:
        return function(*args, **kwargs)
    finally:
        OBSERVER.reset(token)


class _TensorWriter(replay.Writer):
    """Its slots all hold tensors, so that nothing is converted."""

    def view(self, slot: int, array: Array, base: Array) -> Callable[[list[Any]], None]:
        if (of_tensor := replay.tensor_view(array, base)) is None:
            raise replay.Unrepeatable
        if (array.pointer, array.shape, array.strides) == (base.pointer, base.shape, base.strides):
            return lambda slots: slots.append(slots[slot])
        return lambda slots: slots.append(of_tensor(slots[slot]))


class _Node:
    """What one call keeps for its backward pass."""

    def __init__(self, template: Template, tensors: Tensors) -> None:
        self.template = template
        # A result itself would hold its own node alive.
        self.kept: list[Any] | None = [tensors[number].detach() for number in template.kept]
        self._versions = [x._version for x in self.kept]
        self._saved: list[Saved] = []
        if self.kept:
            _nodes[id(self)] = self

    def is_stale(self) -> bool:
        return [x._version for x in self.kept or ()] != self._versions

    def before_writing(self, storage: int, savings: Savings) -> None:
        kept = self.kept or ()
        if any(x.untyped_storage().data_ptr() == storage for x in kept) and not self.is_stale():
            self._saved = [savings.save(pytorch.view_of(x)) for x in kept]
            _nodes.pop(id(self), None)

    def backward(self, given: Tensors) -> Tensors:
        if self.kept is None:
            raise RuntimeError(saving.FREED)
        if not self._saved and self.is_stale() and any(x is not None for x in given):
            raise RuntimeError(saving.MODIFIED)
        kept = [each.load() for each in self._saved] or self.kept
        if not sys.modules["torch"]._C._autograd._get_current_graph_task_keep_graph():
            self.kept, self._saved = None, []
        return self.template.pull(kept, given)


_templates: dict[Hashable, Template] = {}
# By id, those that watch their tensors themselves. Other threads add to it, so only `valuerefs` may list it.
_nodes: weakref.WeakValueDictionary[int, _Node] = weakref.WeakValueDictionary()


def join(primitive: Primitive, args: Arguments, kwargs: Keywords, steps: Sequence[Step], result: Any) -> bool:
    """If a call that a tape has recorded can be repeated, makes its template, and its node from that."""
    if primitive not in _REPEATABLE or len(steps) != 1 or type(step := steps[0]) is not CallStep:
        return False
    signature, results = _Signature(primitive, args, kwargs), trees.operands(result)
    if signature.key is None or not all(map(_is_constant, signature.objects)):
        return False
    residuals = tuple(each.array.holder for each in step.arguments["residuals"])
    tensors, count = [*signature.tensors, *results, *residuals], len(signature.tensors)
    are_new = all(type(x) is sys.modules["torch"].Tensor for x in tensors[count:]) and _are_distinct(tensors)
    if are_new:
        if len(_templates) >= _MOST_TEMPLATES:
            _templates.clear()
        template = _templates[signature.key] = Template(primitive, step, tensors, count, signature.objects)
        _applier()(template, lambda: (result, residuals) if step.forward else result, *signature.tensors)
    return are_new


def repeat(primitive: Primitive, args: Arguments, kwargs: Keywords) -> Any:
    """Makes the call if it has a template, and otherwise gives NotImplemented."""
    if not _templates or primitive not in _REPEATABLE:
        return NotImplemented
    signature = _Signature(primitive, args, kwargs)
    if (template := _templates.get(signature.key)) is None:
        return NotImplemented
    return _applier()(template, functools.partial(template.forward, *args, **kwargs), *signature.tensors)


def before_writing(storage: int, savings: Savings) -> None:
    """A kernel may overwrite what a node has kept, so `savings` takes that over, and will copy it."""
    for reference in _nodes.valuerefs():
        if (node := reference()) is not None:
            node.before_writing(storage, savings)


@functools.cache
def _applier() -> Callable[..., Any]:
    function: Any = sys.modules["torch"].autograd.Function

    class ForgecPrimitive(function):
        @staticmethod
        def forward(context: Any, template: Template, call: Callable[[], Any], *tensors: Any) -> Any:
            result, residuals = call() if template.has_residuals else (call(), ())
            results = result if type(result) is tuple else (result,)
            context.node = _Node(template, tensors + results + residuals)
            context.set_materialize_grads(False)
            return result

        @staticmethod
        @in_callers_context
        def backward(context: Any, *cotangents: Any) -> Any:
            refuse_create_graph()
            return None, None, *context.node.backward(cotangents)

    # `Function.apply` only adds work for `torch.func`, under which no call has a signature.
    return super(function, ForgecPrimitive).apply
