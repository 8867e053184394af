"""Recording a call of a primitive, and applying its rule."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.gradients import closures, saving, sums, trees
from forgec.array.gradients.closures import Captured
from forgec.array.gradients.numbers import Number
from forgec.array.gradients.recording import RESULTS, Recording, label_of
from forgec.array.gradients.saving import Saved
from forgec.array.gradients.shadows import Shadows
from forgec.array.gradients.steps import Refusal
from forgec.array.gradients.table import DECOMPOSITIONS, RULES, Call, Rule
from forgec.array.gradients.tracking import OUT_OF_SIGHT, Place
from forgec.backends.device import Device
from forgec.runtime import layout
from forgec.runtime.effects import Effects
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.launcher import Arguments, Keywords
from forgec.runtime.views import View
from forgec.stdlib import elementwise
from forgec.stdlib.planning.operands import Input
from forgec.stdlib.planning.plan import Inference
from forgec.stdlib.planning.primitive import Primitive, find_deferred

Places = Sequence[Place | None]


class CallStep(NamedTuple):
    name: str
    rule: Rule
    arguments: Mapping[str, Any]  # with "result", and a `Saved` for each array that is kept
    sources: Mapping[str, Places]
    targets: Places
    captured: Captured
    forward: Callable[..., Any] | None  # what stood in for the primitive

    def pull(self, cotangents: Shadows) -> None:
        taken = [cotangents.take(target) if target else None for target in self.targets]
        if all(each is None for each in taken):
            return
        call = self._call()
        with self.captured.as_it_was():
            gradients = self.rule.pullback(call, _filled(call.result, taken))
        for name, places in self.sources.items():
            if any(places) and gradients[name] is not None:
                for place, gradient in zip(places, trees.operands(gradients[name]), strict=True):
                    if place:
                        cotangents.add(place, gradient)

    def push(self, tangents: Shadows) -> None:
        if self.rule.pushforward is None:
            raise TypeError(f"stdlib.{self.name} has a gradient only in reverse mode: use fc.vjp")
        call, given = self._call(), {}
        for name, places in self.sources.items():
            if any(places):
                parts = [place and _or_zeros(tangents.get(place), place) for place in places]
                argument = getattr(call, name)
                given[name] = trees.with_operands(getattr(argument, "sources", argument), parts)
        results = trees.operands(self.rule.pushforward(call, given))
        if len(results) != len(self.targets):
            results = split(results[0], trees.operands(call.result))
        for target, tangent in zip(self.targets, results, strict=True):
            if target:
                tangents.set(target, tangent)

    def _call(self) -> Call:
        arguments = {
            name: _each(lambda part: part.load() if type(part) is Saved else part, value)
            for name, value in self.arguments.items()
        }
        return Call(arguments, self.sources, captures=False)


def _or_zeros(tangent: Array | None, place: Place) -> Array:
    return sums.zeros(place.shape, place.dtype, place.memory.device) if tangent is None else tangent


def _filled(result: Any, cotangents: Sequence[Array | None]) -> Any:
    pairs = zip(trees.operands(result), cotangents, strict=True)
    parts = (sums.zeros(x.shape, x.dtype, x.device) if given is None else given for x, given in pairs)
    return trees.with_operands(result, parts)


def split(structs: Array, models: Sequence[View]) -> list[Array]:
    """An array for each member."""
    out = tuple(creation.empty(structs.shape, model.dtype, model.device) for model in models)
    return list(elementwise.copy(structs, out))


def _each(change: Any, value: Any) -> Any:
    return trees.with_operands(value, map(change, trees.operands(value)))


def _own(part: Any) -> Any:
    """An object of its own for each array, which tells an operand from the same array in a closure."""
    return Array.of(part) if isinstance(part, View) and type(part) is not Number else part


def _unboxed(part: Any) -> Any:
    return part.unboxed() if type(part) is Number else part


class RecordedCall:
    """One call of a primitive, from its arguments to its step."""

    def __init__(self, tape: Recording, primitive: Primitive, args: Arguments, kwargs: Keywords) -> None:
        self._tape, self._primitive, self._rule = tape, primitive, RULES.get(primitive)
        self._name = primitive.planner.__name__
        bound, arrays = primitive._bind(args, kwargs)
        self._given = primitive.__signature__.bind(*args, **kwargs).arguments
        self._arguments = {name: _each(_own, value) for name, value in bound.arguments.items()}
        devices = [each.view.device for each in arrays if type(each.view) is not Number]
        self._device: Device | None = next(iter(devices), None)
        self._has_users_code = any(map(_has_users_code, self._arguments.values()))
        self._inferences: list[Inference] = []
        self._captured: list[Array] = []
        self._captured_numbers: list[Number] = []
        self._stray_writes: list[View] = []
        self._residuals: tuple[Any, ...] = ()

    def perform(self) -> Any:
        tape, rule = self._tape, self._rule
        if self._has_users_code:
            self._find_captures()
        is_known = rule is not None or self._primitive in DECOMPOSITIONS
        outputs = {rule.output if rule else "out", "count"} if is_known else set()
        sources = {
            name: [tape.place_of(x, self._device) for x in trees.operands(value)]
            for name, value in self._arguments.items()
            if name not in outputs or (rule and rule.updates)
        }
        captures = tape.tracking.carries([*self._captured, *self._captured_numbers])
        if not (captures or any(map(any, sources.values()))):
            result = self._run(outputs, self._given)
            views = _arrays_in(result)
            tape.move([None] * len(views), views)
            self._refuse_strays(views, [view for view in self._stray_writes if tape.tracking.place(view)])
            return result
        if find_deferred(self._arguments.values()) is not None:
            raise TypeError(OUT_OF_SIGHT)
        for view in self._arrays(outputs):
            tape.tracking.track(view)  # It refuses another library's array before that is written.
        result = self._differentiate(sources, outputs, captures)
        self._refuse_strays(_arrays_in(result), self._stray_writes)
        return result

    def _differentiate(self, sources: Mapping[str, Places], outputs: set[str], captures: bool) -> Any:
        tape, arguments = self._tape, self._with_defaults()
        given = self._given
        if tape.needs_own_results:
            given = {name: given[name] if name in outputs else x for name, x in self._arguments.items()}
        error: Exception | None = None
        value: Any = NotImplemented
        if (decompose := DECOMPOSITIONS.get(self._primitive)) is not None:
            call = Call(arguments, sources, captures)
            call.is_forward = tape.tangents is not None
            try:
                value = decompose(call)
            except Exception as caught:  # If the call itself is wrong, it raises its own error below.
                error = caught
        if value is NotImplemented and error is None and self._rule and not captures:
            return self._apply_rule(self._rule, arguments, sources, outputs, given)
        result = self._run(outputs, given)
        views = _arrays_in(result)
        if value is NotImplemented:
            tape.record(Refusal(error or self._no_rule(captures), list(map(tape.tracking.track, views))))
            return result
        values = trees.operands(value)
        if len(values) != len(views):
            values = split(values[0], views)
        tape.move([_like(each, view) for each, view in zip(values, views, strict=True)], views)
        return result

    def _apply_rule(
        self,
        rule: Rule,
        arguments: Keywords,
        sources: Mapping[str, Places],
        outputs: set[str],
        given: Keywords,
    ) -> Any:
        tape = self._tape
        call = Call(arguments, sources, False)
        keeps = rule.keeps(call) if callable(rule.keeps) else rule.keeps
        forward = rule.forward(call) if rule.forward else None

        def kept(name: str, value: Any) -> Any:
            keep = tape.save if name in keeps else saving.outline
            return _each(lambda x: keep(x) if isinstance(x, View) else x, _each(_unboxed, value))

        saved = {name: kept(name, value) for name, value in arguments.items()}
        captured = Captured(self._inferences, [(array, tape.save(array)) for array in self._captured])
        result = self._run(outputs, given, forward)
        views = _arrays_in(result)
        if any(targets := list(map(tape.tracking.track, views))):
            saved["result"] = kept("result", trees.with_operands(result, views))
            saved["residuals"] = tuple(map(tape.save, _arrays_in(self._residuals)))
            tape.record(CallStep(self._name, rule, saved, sources, targets, captured, forward))
        return result

    def _run(self, outputs: set[str], given: Mapping[str, Any], forward: Any = None) -> Any:
        """Makes the plain call. If it might write anything but its outputs, its launches are watched."""
        tape, writes = self._tape, self._arrays(outputs)
        others = [*self._arrays(self._arguments.keys() - outputs), *self._captured]
        numbers = [part for value in self._arguments.values() for part in trees.operands(value)]
        numbers += [value for each in self._inferences for value in each.values]
        reads = [*others, *self._captured_numbers, *(writes if not self._rule or self._rule.updates else ())]
        tape.before(Effects(reads, writes), (self._name, *map(label_of, numbers)))

        def watch(effects: Effects) -> None:
            if strays := [x for x in others if any(x.overlaps(view) for view in effects.writes)]:
                tape.before(Effects(writes=strays), self._name)
                self._stray_writes += strays
            if tape.outer is not None:
                tape.outer(effects)

        args, kwargs = self._as_call(given)
        with tape.paused(watch if self._captured or not outputs else None):
            result, self._residuals = (
                forward(*args, **kwargs) if forward else (self._primitive(*args, **kwargs), ())
            )
        tape.before(Effects(reads=_arrays_in(result)), RESULTS)
        return result

    def _refuse_strays(self, results: Sequence[View], writes: Sequence[View]) -> None:
        if strays := [view for view in writes if not any(view.overlaps(result) for result in results)]:
            error = TypeError(
                f"stdlib.{self._name} writes to an array beside its result, which has no gradient"
            )
            self._tape.stray_writes += strays
            self._tape.record(Refusal(error, list(map(self._tape.tracking.track, strays))))

    def _no_rule(self, captures: bool) -> Exception:
        what = "for the arrays that its operator captures" if captures and self._rule else "rule"
        return TypeError(f"stdlib.{self._name} has no gradient {what}: use fc.custom_vjp or fc.stop_gradient")

    def _find_captures(self) -> None:
        self._arguments = {name: closures.frozen(value) for name, value in self._arguments.items()}
        if find_deferred(self._arguments.values()) is not None:
            return
        args, kwargs = self._as_call(self._arguments)
        with self._tape.paused():
            plan, _ = self._primitive._plan(args, kwargs, kwargs.pop("math", "default"), compiling=True)
        self._inferences = plan.inferences
        own = {id(view) for view in self._arrays(self._arguments.keys())}
        # A view with no device stands for one element of an operand.
        found = {id(view): view for view in plan.captured() if view.device and id(view) not in own}
        self._captured = [Array.of(view) for view in found.values()]
        boxes = (Number.holding(value) for each in plan.inferences for value in each.values)
        self._captured_numbers = [box for box in boxes if box is not None]

    def _arrays(self, names: Any) -> list[View]:
        parts = (part for name, x in self._arguments.items() if name in names for part in trees.operands(x))
        return [part for part in parts if isinstance(part, View)]

    def _as_call(self, arguments: Mapping[str, Any]) -> tuple[Arguments, Keywords]:
        plain: Any = {name: _each(_unboxed, value) for name, value in arguments.items()}
        bound = inspect.BoundArguments(self._primitive.__signature__, plain)
        return bound.args, bound.kwargs

    def _with_defaults(self) -> Keywords:
        bound = inspect.BoundArguments(self._primitive.__signature__, dict(self._arguments))
        bound.apply_defaults()
        return bound.arguments


def _has_users_code(argument: Any) -> bool:
    makers = [argument.make] if type(argument) is Input else []
    return any(map(closures.has_users_code, [*makers, *trees.operands(argument)]))


def _arrays_in(result: Any) -> list[View]:
    return [view for part in trees.operands(result) if (view := adopt(part)) is not None]


def _like(value: Any, result: View) -> View | None:
    """A decomposition's value in the result's shape."""
    if not isinstance(value, Array):
        return None
    if value.size == Array.of(result).size:
        return sums.in_shape(value, result.shape)
    return layout.broadcast(value, result.shape)
