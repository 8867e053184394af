"""Which expressions may be numba-cuda's host objects, followed through variables, attributes and calls.

It ignores the order of statements, and tells attributes and methods apart by name alone. So it errs towards
yes, and whatever is rewritten on its word has to be right for other values too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import libcst as cst

from forgec.translate.project import Binding, Module, Project
from forgec.translate.syntax import literal

# What an object is, after the positions that lead to it inside containers. None is any position.
Kind = tuple[Any, ...]

ARRAY, DEVICE, EVENT, STREAM = ("array",), ("device",), ("event",), ("stream",)
KERNEL, REDUCER, OWN = ("kernel",), ("reducer",), ("an instance of the program's own class",)
_MADE_BY: dict[str | None, Kind] = {
    **{f"cuda.{name}": ARRAY for name in ("to_device", "device_array", "device_array_like", "as_cuda_array")},
    **{f"cuda.{name}": DEVICE for name in ("get_current_device", "select_device", "current_context")},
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
_DEEPEST = 4


class Flow:
    def __init__(self, project: Project) -> None:
        self._kinds: dict[Hashable, set[Kind]] = defaultdict(set)
        self.methods: dict[str, list[Binding]] = defaultdict(list)
        statements = cst.Assign | cst.AnnAssign | cst.NamedExpr | cst.For | cst.CompFor | cst.WithItem
        work = [(m, node) for m in project.modules for node in m.nodes(statements | cst.Call | cst.Return)]
        for module in project.modules:
            for function in module.nodes(cst.FunctionDef):
                if isinstance(module.parents.get(module.parents[function]), cst.ClassDef):
                    self.methods[function.name.value].append(Binding(module, function))
                for decorator in function.decorators:
                    name = module.name_of(getattr(decorator.decorator, "func", decorator.decorator))
                    self._kinds[function] |= {_MADE_BY[name]} if name in _MADE_BY else set()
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
            case cst.Name():
                return self._stored(self._keys(module, node))
            case cst.Attribute(value=value, attr=cst.Name(value=name)):
                kept = {ARRAY} if name in _SAME_ARRAY else {DEVICE} if name in _SAME_DEVICE else set()
                return self._stored(self._keys(module, node)) | (kept and kept & self.kinds(module, value))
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
            case cst.Call():
                return self._result(module, node)
        return set()

    def _result(self, module: Module, call: cst.Call) -> set[Kind]:
        if (name := module.name_of(call.func)) is not None:
            return {_MADE_BY[name]} if name in _MADE_BY else set()
        given = (
            [self.kinds(module, arg.value) for arg in call.args] if isinstance(call.func, cst.Name) else []
        )
        match call.func:
            case cst.Attribute(attr=cst.Name(value=method)) if method in _SAME_ARRAY:
                return self.kinds(module, call.func) & {ARRAY}
            case cst.Attribute(value=value, attr=cst.Name(value="get" | "pop")):
                return _items(self.kinds(module, value), None)
            case cst.Name(value="list" | "tuple" | "reversed" | "sorted") if given:
                return {(None, *kind) for kind in _items(given[0], None)}
            case cst.Name(value="enumerate" | "zip" as builtin):
                columns = enumerate(given, builtin == "enumerate")
                return {(None, at, *kind) for at, column in columns for kind in _items(column, None)}
        callees = self._callees(module, call)
        made = {OWN} if any(isinstance(callee.node, cst.ClassDef) for callee in callees) else set()
        return made | self._stored(("result", callee.node) for callee in callees)

    def _callees(self, module: Module, call: cst.Call) -> list[Binding]:
        found = [meaning for meaning in module.meanings(call.func) if isinstance(meaning, Binding)]
        return found or (
            self.methods.get(call.func.attr.value, []) if isinstance(call.func, cst.Attribute) else []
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
            case cst.Call(func=cst.Attribute(value=owner, attr=cst.Name(value="append")), args=[item]):
                self._assign(module, owner, {(None, *kind) for kind in self.kinds(module, item.value)})
            case cst.Call(func=cst.Attribute(value=owner, attr=cst.Name(value="copy_to_host"))) if (
                "copy_to_host" not in self.methods
            ):
                self._assign(module, owner if not isinstance(owner, cst.Subscript) else None, {ARRAY})
            case cst.Call():
                for callee in self._callees(module, node):
                    self._pass(module, node, callee)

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
            for key in self._keys(module, target):
                self._add(key, kinds)

    def _pass(self, module: Module, call: cst.Call, callee: Binding) -> None:
        function = callee.node
        if isinstance(function, cst.ClassDef):
            made = (m.node for m in self.methods["__init__"] if m.node in function.body.body)
            function = next(made, None)
        if not isinstance(function, cst.FunctionDef):
            return
        parameters = [*function.params.posonly_params, *function.params.params]
        parameters = parameters[bool(parameters) and parameters[0].name.value in ("self", "cls") :]
        named = {p.name.value: p for p in (*parameters, *function.params.kwonly_params)}
        for at, arg in enumerate(call.args):
            parameter = named.get(arg.keyword.value) if arg.keyword else next(iter(parameters[at:]), None)
            if parameter is not None and not arg.star:
                self._add(parameter, self.kinds(module, arg.value))


def _items(kinds: set[Kind], position: int | None) -> set[Kind]:
    """What indexing gives. An array's rows are arrays."""
    inside = {k[1:] for k in kinds if len(k) > 1 and (None in (position, k[0]) or k[0] == position)}
    return inside | (kinds & {ARRAY})


def enclosing_function(module: Module, node: cst.CSTNode) -> cst.FunctionDef | None:
    return next((outer for outer in module.ancestors(node) if isinstance(outer, cst.FunctionDef)), None)


def compilers(module: Module, node: cst.CSTNode) -> list[str]:
    """The names of numba's decorators on the functions around a node."""
    functions = (outer for outer in module.ancestors(node) if isinstance(outer, cst.FunctionDef))
    decorators = (item.decorator for function in functions for item in function.decorators)
    names = (module.name_of(getattr(decorator, "func", decorator)) for decorator in decorators)
    return [name for name in names if name and name != "cuda.require_context"]


def is_compiled(module: Module, node: cst.CSTNode) -> bool:
    return bool(compilers(module, node))
