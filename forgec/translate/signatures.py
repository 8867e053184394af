"""Reads a signature of `cuda.jit` for the casts that it implies."""

from __future__ import annotations

from typing import Any, NamedTuple

import libcst as cst
import libcst.matchers as m

from forgec.translate import syntax, tables
from forgec.translate.project import Binding, Module


class Unreadable(Exception):
    """Its arguments are what is wrong, and the advice."""


class ArrayOf(NamedTuple):
    element: Any


class Signature(NamedTuple):
    """A scalar's type is a template for its class, a tuple's a list, and any other None or `ArrayOf`."""

    result: Any
    parameters: list[Any]


_NAMED_SO = m.Name(m.MatchRegex(r"(\w+_)?sig(nature)?s?"))
_UNKNOWN = "cannot read this signature", "convert the scalar arguments in the body, as in `n = np.int32(n)`"


def each(module: Module, node: Any) -> list[Signature]:
    """Of one signature, or a list of them."""
    home, found = module.definition(node)
    choices = [item.value for item in found.elements] if isinstance(found, cst.List) else [found]
    return [_Reader(module, *home.definition(choice)).signature() for choice in choices]


def read(module: Module, node: Any, names: list[str]) -> Signature:
    """For a function with these parameters. Of several signatures, it keeps what they have in common."""
    signatures = each(module, node)
    if not signatures or (names and any(len(s.parameters) != len(names) for s in signatures)):
        raise Unreadable(*_UNKNOWN)
    columns = list(zip(*(signature.parameters for signature in signatures), strict=False))
    arrays = {
        name: [t.element for t in c]
        for name, c in zip(names, columns, strict=False)
        if all(isinstance(t, ArrayOf) for t in c)
    }

    def common(types: Any) -> Any:
        if all(type_ == types[0] for type_ in types):
            return types[0]
        return next((f"{name}.dtype.type" for name in arrays if arrays[name] == list(types)), None)

    return Signature(common([s.result for s in signatures]), list(map(common, columns)))


def is_signature(module: Module, node: Any) -> bool:
    """Whether an expression is a signature, or a type that only a signature could use."""
    home, node = module.definition(node)
    if isinstance(node, cst.BaseString | cst.Tuple | cst.List) or m.matches(node, _NAMED_SO):
        return True
    return is_compound_type(home, node) or (isinstance(node, cst.Call) and is_type(home, node.func))


def is_compound_type(module: Module, node: Any, seen: frozenset[Any] = frozenset()) -> bool:
    """As `float32[:]` and `void(int32)` are, and the cast `float32(x)` is not."""
    if isinstance(node, cst.Subscript):
        return is_type(module, node.value, seen)
    if not isinstance(node, cst.Call):
        return (module.name_of(node) or "").removeprefix("types.") in tables.TYPE_MAKERS
    if is_compound_type(module, node.func, seen):
        return True
    return all(is_type(module, part, seen) for part in (node.func, *(arg.value for arg in node.args)))


def is_type(module: Module, node: Any, seen: frozenset[Any] = frozenset()) -> bool:
    """A variable is one if any of its values is, as where a program chooses its precision."""
    if isinstance(node, cst.IfExp):
        return is_type(module, node.body, seen) or is_type(module, node.orelse, seen)
    if isinstance(node, cst.Call) and module.name_of(node.func) == "numba.from_dtype":
        return True
    if isinstance(node, cst.Subscript | cst.Call):
        return is_compound_type(module, node, seen)
    bindings = [found for found in module.meanings(node) if isinstance(found, Binding) and found not in seen]
    return (module.name_of(node) or "").startswith("types.") or any(
        is_type(binding.module, binding.value, seen.union(bindings)) for binding in bindings
    )


def _is_variable(module: Module, node: Any) -> bool:
    nodes = [getattr(meaning, "node", None) for meaning in module.meanings(node)]
    is_known = bool(nodes) or isinstance(node, cst.Attribute)
    return is_known and all(isinstance(node, cst.Name | cst.Param) for node in nodes)


class _Reader:
    def __init__(self, user: Module, home: Module, node: Any) -> None:
        self._user, self._home, self._node = user, home, node
        self._holes: dict[str, str] = {}  # the expressions in an f-string, by the names that stand for them
        text = (
            "".join(map(self._text, node.parts))
            if isinstance(node, cst.FormattedString)
            else syntax.literal(node)
        )
        self._is_text = isinstance(text, str)
        if self._is_text:
            try:
                self._node = cst.parse_expression(f"({text})")
            except cst.ParserSyntaxError:
                raise Unreadable(*_UNKNOWN) from None

    def _text(self, part: Any) -> str:
        if isinstance(part, cst.FormattedStringText):
            return part.value
        self._holes[name := f"hole{len(self._holes)}"] = self._home.code(part.expression)
        return name

    def signature(self) -> Signature:
        match self._node:
            case cst.Call(func=result, args=args) if not any(arg.star for arg in args):
                return Signature(self._type(result), [self._type(arg.value) for arg in args])
            case cst.Tuple(elements=items):
                return Signature(None, [self._type(item.value) for item in items])
        raise Unreadable(*_UNKNOWN)

    def _name(self, node: Any) -> str:
        if self._is_text:
            return (
                getattr(getattr(node, "attr", node), "value", "")
                if isinstance(node, cst.Name | cst.Attribute)
                else ""
            )
        return (self._home.name_of(node) or "").removeprefix("types.")

    def _array(self, element: Any) -> ArrayOf:
        try:
            return ArrayOf(self._type(element))
        except Unreadable:
            return ArrayOf(None)

    def _is_in_sight(self, node: Any) -> bool:
        """Whether the same text means the same variable where the function is."""
        user, home = self._user, self._home
        if self._is_text or not _is_variable(home, node):
            return False
        is_plain = isinstance(node, cst.Name)
        return home is user or (is_plain and user.look_up(node.value, user.globals) == home.meanings(node))

    def _type(self, written: Any) -> Any:
        home, node = (self._home, written) if self._is_text else self._home.definition(written)
        if home is not self._home and not isinstance(node, cst.IfExp):
            return _Reader(self._user, home, node)._type(node)
        name = self._name(getattr(node, "func", node))
        match node:
            case cst.Subscript():
                return self._array(node.value)
            case cst.Call() if name == "CPointer":
                raise Unreadable("kernels take no raw pointers", "pass the array itself")
            case cst.Call(args=[item, count]) if name == "UniTuple":
                length = syntax.literal(count.value)
                return [self._type(item.value)] * length if isinstance(length, int) else None
            case cst.Call(args=[cst.Arg(value=cst.Tuple(elements=items) | cst.List(elements=items))]) if (
                name == "Tuple"
            ):
                return [self._type(item.value) for item in items]
            case cst.Call(args=[element, *_]) if name == "Array":
                return self._array(element.value)
        if name in self._holes:
            return f"np.dtype({self._holes[name]})"
        if name in tables.TYPE_MAKERS or "xoroshiro" in name:
            return None
        if node is written and name in tables.TYPES:
            return f"np.{tables.TYPES[name]}"
        if self._is_in_sight(written):
            return self._home.code(written)  # The program's own name for a type.
        if name in tables.TYPES:
            return f"np.{tables.TYPES[name]}"
        raise Unreadable(*_UNKNOWN)
