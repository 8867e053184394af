"""Deciding what a call means: an override, a macro, host code, a constructor, or source to inline."""

from __future__ import annotations

import ast
import enum
import functools
import operator
import sys
from collections.abc import Hashable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend import registry
from forgec.frontend.builder import Builder, translates
from forgec.frontend.host.captures import exact_key
from forgec.frontend.roles import Role, in_library, role_of
from forgec.frontend.semantics import broadcasting, intrinsics, operators, unions
from forgec.frontend.semantics.attributes import attribute
from forgec.frontend.semantics.conversions import convert
from forgec.frontend.semantics.reads import fold, read
from forgec.frontend.semantics.structs import new_struct
from forgec.frontend.semantics.subscripts import subscript
from forgec.frontend.syntax.expressions import allow_lists, evaluate_all
from forgec.frontend.syntax.functions import inline
from forgec.frontend.unsupported import instead_of_calling, refuse_numba, user_code
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    ArrayView,
    BoundFunction,
    Closure,
    SmallArray,
    Static,
    constant,
    describe,
    is_static,
    is_union,
    pack,
)
from forgec.ir.intrinsics import DECLARATIONS
from forgec.types.composites import Composite, field_names
from forgec.types.scalars import BY_CLASS, Scalar


@translates(ast.Call)
def _call(b: Builder, node: ast.Call) -> AbstractValue:
    function = b.evaluate(node.func)
    if b.frame.source.scope.has_lists and _is_numpys(function):
        for operand in (*node.args, *(keyword.value for keyword in node.keywords)):
            allow_lists(b, operand)
    args, kwargs = evaluate_all(b, node.args), {}
    for keyword in node.keywords:
        if keyword.arg is None:
            raise CompileError("kernels cannot use `**` in a call", "name each keyword")
        kwargs[keyword.arg] = b.evaluate(keyword.value)
    if isinstance(function, Static) and not kwargs:
        if (result := b.frame.policy.call(b, function.peek, args)) is not None:
            return result
    if b.frame.source.in_library and _is_handed_built_in(b, node.func, function):
        return _apply_for_user(b, function, args, kwargs)
    return apply(b, function, args, kwargs)


def _is_numpys(function: AbstractValue) -> bool:
    host = getattr(getattr(function, "function", function), "peek", None)
    return isinstance(host, np.ufunc) or getattr(host, "__module__", None) in ("numpy", "numpy.linalg")


def _is_handed_built_in(b: Builder, callee: ast.expr, function: AbstractValue) -> bool:
    """Whether it is a function such as `operator.add` that came as a value, and not by its global name."""
    host = getattr(function, "peek", None)
    if host is None or type(host) is FunctionType:
        return False
    host = host.func if isinstance(host, functools.partial) else host
    if b.is_expanding or isinstance(host, FunctionType | type) or type(host).__hash__ is None:
        return False
    while isinstance(callee, ast.Attribute):
        callee = callee.value
    is_global = isinstance(callee, ast.Name) and not b.frame.has_local(callee.id)
    return not is_global and host in registry.bodies


def _apply_for_user(
    b: Builder, function: AbstractValue, args: list[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    """A built-in has no lines of its own, so it gets the checks of the user's line that handed it over."""
    frame, before = b.frame, (b.frame.checks, b.frame.in_users_call)
    users = (each.checks for each in b.frames() if not each.source.in_library)
    frame.checks, frame.in_users_call = next(users, b.options.checks or b.options.checked), True
    try:
        return apply(b, function, args, kwargs)
    finally:
        frame.checks, frame.in_users_call = before


def apply(
    b: Builder, function: AbstractValue, args: list[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    host = function.peek if type(function) is Static else None
    if type(host) is FunctionType and host not in registry.bodies and host not in registry.folders:
        return _call_object(b, function, args, kwargs)
    if isinstance(function, BoundFunction):
        return apply(b, function.function, [*function.args, *args], function.kwargs | kwargs)
    if isinstance(function, Closure):
        return inline(b, function, args, kwargs)
    if not isinstance(function, Static) or not (
        callable(function.peek) or isinstance(function.peek, Scalar | Composite)
    ):
        if operators.defines(function, "__call__"):
            return apply(b, attribute(b, function, "__call__"), args, kwargs)
        hint = (
            "index it with `[...]`"
            if isinstance(function, Aggregate | ArrayView | SmallArray)
            else "drop the parentheses"
        )
        raise CompileError(f"cannot call {describe(function)}", hint)
    host = function.peek
    if type(host).__hash__ is not None:
        if any(map(is_union, args)) and _may_diverge(host):
            return unions.split(b, lambda *cases: apply(b, function, list(cases), kwargs), args)
        folder = registry.folder_for(host)
        if folder is not None and (
            host not in registry.bodies or all(map(is_static, [*args, *kwargs.values()]))
        ):
            return _call_on_host(b, folder, args, kwargs)
        if host in registry.bodies and (result := broadcasting.call(b, host, args, kwargs)) is not None:
            return result
        if host in DECLARATIONS and not b.is_expanding and _is_own(_override(b, host), host):
            return intrinsics.call(b, DECLARATIONS[host], args, kwargs)
        if host in registry.bodies and (result := _override_by_argument(b, host, args, kwargs)) is not None:
            return result
        if host in registry.bodies and (body := _body(b, host)) is not None:
            if isinstance(body, registry.Macro):
                return _expand(b, host, body, args, kwargs)
            return apply(b, Static(body), args, kwargs)
    return _call_object(b, function, args, kwargs)


def _may_diverge(function: Any) -> bool:
    """Whether it is Python's or NumPy's and runs no other code, so that it never waits for another thread."""
    is_known = function in registry.bodies or registry.folder_for(function) is not None
    is_other = isinstance(function, FunctionType) and not _is_numpys(Static(function))
    return is_known and not (is_other or in_library(function)) and function not in (sum, functools.reduce)


def call_method(b: Builder, receiver: AbstractValue, name: str, *args: AbstractValue) -> AbstractValue:
    return apply(b, attribute(b, receiver, name), list(args), {})


Builder.apply = apply
Builder.call_method = call_method


def _override_by_argument(
    b: Builder, function: Any, args: list[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue | None:
    """As in NumPy, a struct's `__array_ufunc__` or `__array_function__` answers for NumPy's functions."""
    is_ufunc = isinstance(function, np.ufunc)
    if not (is_ufunc or isinstance(function, type(np.where))):
        return None
    protocol = "__array_ufunc__" if is_ufunc else "__array_function__"
    structs = [item for item in args if operators.defines(item, protocol)]
    if structs and kwargs:
        raise CompileError(f"in a kernel, np.{function.__name__} of {describe(structs[0])} takes no keywords")
    classes = pack(Static(cls) for cls in dict.fromkeys(struct.cls for struct in structs))
    rest = [Static("__call__"), *args] if is_ufunc else [classes, pack(args), pack([])]
    for struct in structs:
        result = call_method(b, struct, protocol, Static(function), *rest)
        if getattr(result, "peek", None) is not NotImplemented:
            return result
    if structs:
        raise CompileError(f"np.{function.__name__} does not apply to {describe(structs[0])}")
    return None


def _body(b: Builder, function: Any) -> Any:
    body = _override(b, function)
    if body is None and in_library(function) and hasattr(function, "__wrapped__"):
        raise CompileError(f"{function.__name__} is not supported on {b.target.name}")
    return body


def _override(b: Builder, function: Any) -> Any:
    """The body for this target. One that is being inlined is passed over, so it can call the original."""
    for family in (b.target.family, None):
        latest, own = registry.bodies[function].get(family), registry.own_bodies.get((function, family))
        for body in filter(None, (latest, own)):
            if body is own or _is_own(body, function):
                return body
            # Bodies of intrinsics are shared between kernels, so users' overrides do not reach into them.
            if not b.is_expanding and all(frame.function.peek is not body for frame in b.frames()):
                return body
    return None


def _is_own(body: Any, function: Any) -> bool:
    """Whether a body is forgec's, or comes from the module that declares the intrinsic."""
    return (
        body is None
        or in_library(body)
        or (function in DECLARATIONS and body.__module__ == function.__module__)
    )


def _expand(
    b: Builder,
    function: Any,
    macro: registry.Macro,
    args: list[AbstractValue],
    kwargs: dict[str, AbstractValue],
) -> AbstractValue:
    try:
        macro.check_call(len(args), kwargs)
    except TypeError as error:
        raise CompileError(f"{function.__name__.lstrip('_')}: {error}") from None
    return macro.expand(b, *args, **kwargs) or Static(None)


def _call_on_host(
    b: Builder, function: Any, args: list[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    name = getattr(function, "__name__", "this function")
    if name in ("str", "repr", "format") and not all(map(is_static, [*args, *kwargs.values()])):
        raise CompileError("there are no run-time strings", "give `print`, `assert` or `raise` an f-string")
    operands = [
        item if isinstance(item, Static) else Static(constant(item, f"an argument of {name}"))
        for item in (*args, *kwargs.values())
    ]
    count, keywords = len(args), tuple(kwargs)

    def call(*values: Any) -> Any:
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    with user_code(name):
        if isinstance(function, FunctionType) and not in_library(function):
            # It may read anything, so every launch asks it again.
            return read(b, (function, keywords), call, *operands)
        return fold(b, call, *operands)


def _call_object(
    b: Builder, function: Static, args: list[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    host = function.peek
    if not b.frame.source.in_library and _runs_on_host(host):
        hint = "do that before the launch; in a kernel, call a plain function or `stdlib.block`"
        raise CompileError("this runs on the host: kernels cannot allocate or launch kernels", hint)
    if isinstance(host, FunctionType):
        module, file = str(host.__globals__.get("__name__")).partition(".")[0], host.__code__.co_filename
        if module == "forgec" and not kwargs and all(map(is_static, args)):
            return _inline_memoized(b, function, args)
        installed = module == "numpy" or (
            module in sys.stdlib_module_names and file.startswith((sys.base_prefix, "<frozen"))
        )
        if not installed:
            return inline(b, function, args, kwargs)
    elif isinstance(host, Scalar | Composite) or (isinstance(host, type) and host in BY_CLASS):
        type_ = BY_CLASS[host] if isinstance(host, type) else host
        if len(args) != 1 or kwargs:
            raise CompileError(f"converting to {type_} takes one argument")
        if isinstance(getattr(args[0], "peek", None), str) and getattr(type_, "kind", None) == "f":
            args = [b.call(float, *args)]
        return convert(b, args[0], type_, explicit=True)
    elif isinstance(host, type) and (names := field_names(host)) is not None:
        struct = new_struct(b, host, names, args, kwargs)
        if hasattr(host, "__post_init__"):
            call_method(b, struct, "__post_init__")
        return struct
    elif isinstance(host, enum.EnumType) and all(map(is_static, args)):
        return _call_on_host(b, function.value, args, kwargs)
    elif isinstance(host, MethodType):
        return apply(
            b, attribute(b, function, "__func__"), [attribute(b, function, "__self__"), *args], kwargs
        )
    elif isinstance(host, functools.partial):
        return _call_partial(b, function, args, kwargs)
    elif isinstance(host, operator.itemgetter | operator.attrgetter) and len(args) == 1 and not kwargs:
        return _call_getter(b, function, args[0])
    elif isinstance(host, BuiltinFunctionType) and isinstance(host.__self__, str):
        return _call_on_host(b, function.value, args, kwargs)
    elif hasattr(host, "__wrapped__") and in_library(type(host)):
        return apply(b, attribute(b, function, "__wrapped__"), args, kwargs)
    elif not isinstance(host, type) and isinstance(type(host).__call__, FunctionType):
        refuse_numba(host)
        return apply(b, attribute(b, function, "__call__"), args, kwargs)
    refuse_numba(host)
    raise CompileError(f"kernels cannot call {describe(function)}", instead_of_calling(host))


def _inline_memoized(b: Builder, function: Static, args: list[AbstractValue]) -> AbstractValue:
    """Inlines one of forgec's functions on compile-time arguments. A result that needed no IR is memoised."""
    key = b.frame.checks, _identity(function), *map(_identity, args)
    if key in b.memoized:
        return b.memoized[key]
    assert b.body is not None
    body, length = b.body, len(b.body)
    result = inline(b, function, args, {})
    if b.body is body and len(body) == length and is_static(result):
        b.memoized[key] = result
    return result


def _identity(item: AbstractValue) -> Hashable:
    """Equal for compile-time values that translate to the same IR."""
    if type(item) is Static:
        return item.capture or exact_key(item.peek)
    return item.cls, item.names, *map(_identity, item.items)


def _runs_on_host(function: Any) -> bool:
    """Whether it allocates or launches. A kernel does not count: calling one inlines its function."""
    owner = function if isinstance(function, FunctionType | MethodType) else type(function)
    return role_of(owner) is Role.HOST and not hasattr(function, "__wrapped__")


def _call_partial(
    b: Builder, partial: Static, args: list[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    names = constant(read(b, "keyword names", lambda partial: tuple(partial.keywords), partial), "keywords")
    values = read(b, "keyword values", lambda partial: tuple(partial.keywords.values()), partial)
    keywords = dict(zip(names, values.items, strict=True)) | kwargs
    return apply(b, attribute(b, partial, "func"), [*attribute(b, partial, "args").items, *args], keywords)


def _call_getter(b: Builder, getter: Static, value: AbstractValue) -> AbstractValue:
    keys = read(b, "keys", lambda getter: getter.__reduce__()[1], getter).items
    if isinstance(getter.peek, operator.itemgetter):
        found = [subscript(b, value, key) for key in keys]
    else:
        found = [
            functools.reduce(functools.partial(attribute, b), key.value.split("."), value) for key in keys
        ]
    return found[0] if len(found) == 1 else pack(found)
