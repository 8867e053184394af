"""Which expressions may be numba-cuda's host objects, followed through variables, attributes and calls.

It ignores the order of statements, and tells attributes and methods apart by name alone. So it errs towards
yes, and whatever is rewritten on its word has to be right for other values too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import libcst as cst
from libcst.helpers import get_full_name_for_node

from forgec.translate.project import Binding, Module, Project
from forgec.translate.syntax import literal

# What an object is, after the positions that lead to it inside containers. None is any position.
Kind = tuple[Any, ...]

ARRAY, MAPPED, DEVICE, EVENT, STREAM = ("array",), ("mapped",), ("device",), ("event",), ("stream",)
KERNEL, REDUCER, UFUNC, MODEL = ("kernel",), ("reducer",), ("ufunc",), ("a device's name",)
OWN, JIT = ("an instance of the program's own class",), ("cuda.jit, under another name",)
_MADE_BY: dict[str | None, Kind] = {
    **{f"cuda.{name}": ARRAY for name in ("to_device", "device_array", "device_array_like", "as_cuda_array")},
    **{f"cuda.{name}": DEVICE for name in ("get_current_device", "select_device", "current_context")},
    **{f"cuda.{name}": MAPPED for name in ("mapped", "mapped_array", "mapped_array_like", "managed_array")},
    "cuda.random.create_xoroshiro128p_states": ARRAY,
    "cuda.list_devices": (None, *DEVICE),
    "cuda.gpus": (None, *DEVICE),
    "cuda.gpus.lst": (None, *DEVICE),
    "cuda.gpus.current": DEVICE,
    "cuda.event": EVENT,
    "cuda.stream": STREAM,
    "cuda.reduce": REDUCER,
    "cuda.jit": KERNEL,
}
_SAME_ARRAY = ("reshape", "ravel", "view", "transpose", "squeeze", "T")
_SAME_DEVICE = ("device", "deallocations", "memory_manager")
_ARRAY_CLASSES = ("cuda.DeviceNDArray", "cuda.DeviceNDArrayBase")
# Methods of containers. Those that read have the positions at which their result holds the items.
_READING: dict[str, Kind] = {"get": (), "pop": (), "setdefault": (), "values": (None,), "items": (None, 1)}
_STORING = ("append", "insert", "setdefault", "extend", "update")
_COMPUTED = "attributes whose names only the running program knows"
_DEEPEST = 4


class Flow:
    def __init__(self, project: Project) -> None:
        self._kinds: dict[Hashable, set[Kind]] = defaultdict(set)
        self.methods: dict[str, list[Binding]] = defaultdict(list)
        statements = cst.Assign | cst.AnnAssign | cst.NamedExpr | cst.For | cst.CompFor | cst.WithItem
        calling = cst.Call | cst.Param | cst.Return | cst.Yield | cst.Lambda
        work = [(m, node) for m in project.modules for node in m.nodes(statements | calling)]
        for module in project.modules:
            for function in module.nodes(cst.FunctionDef):
                if isinstance(module.parents.get(module.parents[function]), cst.ClassDef):
                    self.methods[function.name.value].append(Binding(module, function))
                for decorator in function.decorators:
                    name = module.name_of(getattr(decorator.decorator, "func", decorator.decorator))
                    self._kinds[function] |= {_MADE_BY[name]} if name in _MADE_BY else set()
                    self._kinds[function] |= {UFUNC} if module.is_gpu_ufunc(decorator.decorator) else set()
        work = [(module, node) for module, node in work if not is_compiled(module, node)]
        self._changed = True
        while self._changed:
            self._changed = False
            for module, node in work:
                self._follow(module, node)

    def kinds(self, module: Module, node: Any) -> set[Kind]:
        match node:
            case cst.Name() | cst.Attribute() if (name := module.name_of(node)) and ".gpus" in name:
                return {_MADE_BY[name]} if name in _MADE_BY else set()
            case cst.Name() | cst.Attribute() if module.name_of(node) == "cuda.jit":
                return {JIT}
            case cst.Name():
                return self._stored(self._keys(module, node))
            case cst.Attribute(value=value, attr=cst.Name(value="name")) if DEVICE in self.kinds(
                module, value
            ):
                return {MODEL}
            case cst.Attribute(value=value, attr=cst.Name(value=name)):
                kept = {ARRAY} if name in _SAME_ARRAY else {DEVICE} if name in _SAME_DEVICE else set()
                properties = [("result", m.node) for m in self.methods.get(name, []) if _is_property(m.node)]
                computed = (
                    [_COMPUTED] if self._kinds.get(_COMPUTED) and self._may_be_own(module, value) else []
                )
                stored = self._stored([*self._keys(module, node), *properties, *computed])
                return stored | (kept and kept & self.kinds(module, value))
            case cst.Subscript(value=value, slice=[cst.SubscriptElement(slice=key), *_]):
                whole = self.kinds(module, value)
                if isinstance(key, cst.Slice):
                    return whole
                position = literal(getattr(key, "value", None))
                return _items(whole, position if isinstance(position, int) else None)
            case cst.Tuple(elements=items):
                return {(at, *k) for at, item in enumerate(items) for k in self.kinds(module, item.value)}
            case cst.List(elements=items) | cst.Dict(elements=items):
                return {(None, *kind) for item in items for kind in self.kinds(module, item.value)}
            case cst.ListComp(elt=item) | cst.GeneratorExp(elt=item) | cst.DictComp(value=item):
                return {(None, *kind) for kind in self.kinds(module, item)}
            case cst.IfExp(body=first, orelse=second) | cst.BooleanOperation(left=first, right=second):
                return self.kinds(module, first) | self.kinds(module, second)
            case cst.BinaryOperation(left=first, right=second):  # Lists are joined and repeated.
                both = self.kinds(module, first) | self.kinds(module, second)
                return {(None, *kind[1:]) for kind in both if len(kind) > 1}
            case cst.NamedExpr(value=value) | cst.Await(expression=value) | cst.From(item=value):
                return self.kinds(module, value)
            case cst.Call():
                return self._result(module, node)
        return set()

    def may_be_array_before(self, module: Module, node: Any, target: Any) -> bool:
        """Whether `node` may be a device array, other than by the assignment to `target`."""
        if not isinstance(node, cst.Name):
            return ARRAY in self.kinds(module, node) and not (target and node.deep_equals(target))
        return ARRAY in self._stored(key for key in self._keys(module, node) if key is not target)

    def _result(self, module: Module, call: cst.Call) -> set[Kind]:
        if _is_partial(call) and call.args:
            return self.kinds(module, call.args[0].value) & {JIT}
        if module.name_of(call.func) is not None:
            return self._returned(module, call.func)
        if module.is_gpu_ufunc(call.func):
            return {UFUNC}
        if UFUNC in self.kinds(module, call.func):
            return {ARRAY}.intersection(kind for arg in call.args for kind in self.kinds(module, arg.value))
        given = (
            [self.kinds(module, arg.value) for arg in call.args] if isinstance(call.func, cst.Name) else []
        )
        match call.func:
            case cst.Attribute(attr=cst.Name(value=method)) if method in _SAME_ARRAY:
                return self.kinds(module, call.func) & {ARRAY}
            case cst.Attribute(value=value, attr=cst.Name(value=method)) if method in _READING:
                items = {(*_READING[method], *kind) for kind in _items(self.kinds(module, value), None)}
                return items | self._returned(module, call.func)
            case cst.Name(value="list" | "tuple" | "reversed" | "sorted" | "iter") if given:
                return {(None, *kind) for kind in _items(given[0], None)}
            case cst.Name(value="getattr") if len(given) > 1:
                name = literal(call.args[1].value)
                names = (
                    [name] if isinstance(name, str) else [key for key in self._kinds if isinstance(key, str)]
                )
                is_own = self._may_be_own(module, call.args[0].value)
                return self._stored([*names, _COMPUTED] if is_own else []).union(*given[2:])
            case cst.Name(value="next") if given:
                return _items(given[0], None)
            case cst.Name(value="dict"):
                pairs = zip(call.args, given, strict=True)
                return {(None, *k) if arg.keyword else k for arg, kinds in pairs for k in kinds}
            case cst.Name(value="map") if given:
                return {(None, *kind) for kind in self._returned(module, call.args[0].value)}
            case cst.Name(value="enumerate" | "zip" as builtin):
                columns = enumerate(given, builtin == "enumerate")
                return {(None, at, *kind) for at, column in columns for kind in _items(column, None)}
        return self._returned(module, call.func)

    def _returned(self, module: Module, function: Any) -> set[Kind]:
        if (name := module.name_of(function)) is not None:
            return {_MADE_BY[name]} if name in _MADE_BY else set()
        callees = self._callees(module, function)
        made = {OWN} if any(isinstance(callee.node, cst.ClassDef) for callee in callees) else set()
        return made | self._stored(("result", callee.node) for callee in callees)

    def _callees(self, module: Module, function: Any) -> list[Binding]:
        home, defined = module.definition(function)
        if isinstance(defined, cst.Lambda):
            return [Binding(home, defined)]
        found = [meaning for meaning in home.meanings(defined) if isinstance(meaning, Binding)]
        return found or (
            self.methods.get(function.attr.value, []) if isinstance(function, cst.Attribute) else []
        )

    def _keys(self, module: Module, node: cst.Name | cst.Attribute) -> list[Hashable]:
        keys: list[Hashable] = [m.node for m in module.meanings(node) if isinstance(m, Binding)]
        return keys or ([node.attr.value] if isinstance(node, cst.Attribute) else [])

    def _stored(self, keys: Iterable[Hashable]) -> set[Kind]:
        return set().union(*(self._kinds.get(key, ()) for key in keys))

    def _add(self, key: Hashable, kinds: set[Kind]) -> None:
        if new := {kind for kind in kinds if len(kind) <= _DEEPEST} - self._kinds[key]:
            self._kinds[key] |= new
            self._changed = True

    def _follow(self, module: Module, node: Any) -> None:
        match node:
            case cst.Assign():
                for target in node.targets:
                    self._assign(module, target.target, self.kinds(module, node.value))
            case cst.AnnAssign() | cst.NamedExpr():
                self._assign(module, node.target, self.kinds(module, node.value))
            case cst.For() | cst.CompFor():
                self._assign(module, node.target, _items(self.kinds(module, node.iter), None))
            case cst.WithItem(asname=cst.AsName(name=target)):
                self._assign(module, target, self.kinds(module, node.item))
            case cst.Return():
                self._add(("result", enclosing_function(module, node)), self.kinds(module, node.value))
            case cst.Yield(value=value):
                kinds = self.kinds(module, value)
                kinds = _items(kinds, None) if isinstance(value, cst.From) else kinds
                self._add(("result", enclosing_function(module, node)), {(None, *kind) for kind in kinds})
            case cst.Lambda():
                self._add(("result", node), self.kinds(module, node.body))
            case cst.Param():
                is_array = node.annotation and module.name_of(node.annotation.annotation) in _ARRAY_CLASSES
                self._add(node, {ARRAY} if is_array else self.kinds(module, node.default))
            case cst.Call(func=cst.Attribute(value=owner, attr=cst.Name(value=method)), args=[*_, item]) if (
                method in _STORING and not (method in self.methods and self._may_be_own(module, owner))
            ):
                kinds = self.kinds(module, item.value)
                kinds = _items(kinds, None) if method in ("extend", "update") else kinds
                self._assign(module, owner, {(None, *kind) for kind in kinds})
            case cst.Call(func=cst.Attribute(value=owner, attr=cst.Name(value="copy_to_host"))) if (
                "copy_to_host" not in self.methods
            ):
                self._assign(module, owner if not isinstance(owner, cst.Subscript) else None, {ARRAY})
            case cst.Call(func=cst.Name(value="setattr"), args=[_, name, value]):
                text = literal(name.value)
                self._add(text if isinstance(text, str) else _COMPUTED, self.kinds(module, value.value))
            case cst.Call(args=[cst.Arg(star="*"), *_]) if module.name_of(node.func) == "cuda.jit":
                self._add(enclosing_function(module, node), {JIT})
            case cst.Call(args=[function, *rest]) if _is_partial(node):
                for callee in self._callees(module, function.value):
                    self._pass(module, node.with_changes(args=rest), callee)
            case cst.Call():
                for callee in self._callees(module, node.func):
                    self._pass(module, node, callee)
                if module.code(node.func).endswith("SimpleNamespace"):
                    self._fill(module, node, [])

    def _may_be_own(self, module: Module, node: Any) -> bool:
        return getattr(node, "value", None) == "self" or OWN in self.kinds(module, node)

    def _assign(self, module: Module, target: Any, kinds: set[Kind]) -> None:
        if not kinds:
            return
        if isinstance(target, cst.Tuple | cst.List):
            for at, element in enumerate(target.elements):
                self._assign(module, element.value, _items(kinds, at))
        elif isinstance(target, cst.Subscript):
            if ARRAY not in self.kinds(module, target.value):
                self._assign(module, target.value, {(None, *kind) for kind in kinds})
        elif isinstance(target, cst.Name | cst.Attribute):
            keys = self._keys(module, target)
            for key in [target] if target in keys else keys:
                self._add(key, kinds)

    def _pass(self, module: Module, call: cst.Call, callee: Binding) -> None:
        function = callee.node
        if isinstance(function, cst.ClassDef):
            made = (m.node for m in self.methods["__init__"] if m.node in function.body.body)
            if (function := next(made, None)) is None:
                lines = (getattr(line, "body", None) for line in callee.node.body.body)
                fields = (line[0] for line in lines if isinstance(line, Sequence))
                self._fill(
                    module, call, [module.code(f.target) for f in fields if isinstance(f, cst.AnnAssign)]
                )
        if not isinstance(function, cst.FunctionDef | cst.Lambda):
            return
        parameters = [*function.params.posonly_params, *function.params.params]
        parameters = parameters[bool(parameters) and parameters[0].name.value in ("self", "cls") :]
        named = {p.name.value: p for p in (*parameters, *function.params.kwonly_params)}
        for at, arg in enumerate(call.args):
            kinds = self.kinds(module, arg.value)
            parameter = named.get(arg.keyword.value) if arg.keyword else next(iter(parameters[at:]), None)
            if arg.star:
                for position, parameter in enumerate(parameters[at:]):
                    self._add(parameter, _items(kinds, position))
            elif parameter is not None:
                self._add(parameter, kinds)
            else:
                rest = function.params.star_kwarg if arg.keyword else function.params.star_arg
                self._add(rest, {(None, *kind) for kind in kinds})

    def _fill(self, module: Module, call: cst.Call, fields: list[str]) -> None:
        """The arguments of a dataclass or its like become attributes."""
        for at, arg in enumerate(call.args):
            for field in [arg.keyword.value] if arg.keyword else fields[at : at + 1]:
                self._add(field, self.kinds(module, arg.value))


def _is_partial(call: cst.Call) -> bool:
    return getattr(getattr(call.func, "attr", call.func), "value", None) == "partial"


def _is_property(function: cst.FunctionDef) -> bool:
    names = (get_full_name_for_node(item.decorator) or "" for item in function.decorators)
    return any(name.endswith("property") for name in names)


def _items(kinds: set[Kind], position: int | None) -> set[Kind]:
    """What indexing gives. An array's rows are arrays."""
    inside = {k[1:] for k in kinds if len(k) > 1 and (None in (position, k[0]) or k[0] == position)}
    return inside | (kinds & {ARRAY, MAPPED})


def enclosing_function(module: Module, node: cst.CSTNode) -> cst.FunctionDef | None:
    return next((outer for outer in module.ancestors(node) if isinstance(outer, cst.FunctionDef)), None)


def compilers(module: Module, node: cst.CSTNode) -> list[str]:
    """The names of numba's decorators on the functions around a node."""
    functions = (outer for outer in module.ancestors(node) if isinstance(outer, cst.FunctionDef))
    decorators = (item.decorator for function in functions for item in function.decorators)
    names = (
        "cuda.jit"
        if module.is_gpu_ufunc(decorator)
        else module.name_of(getattr(decorator, "func", decorator))
        for decorator in decorators
    )
    return [name for name in names if name and name != "cuda.require_context"]


def is_compiled(module: Module, node: cst.CSTNode) -> bool:
    return bool(compilers(module, node))
