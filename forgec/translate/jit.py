"""`cuda.jit`, as a decorator and as a call. Kernels get `fc.kernel`, and device functions nothing."""

from __future__ import annotations

from typing import Any, NamedTuple

import libcst as cst
import libcst.matchers as m

from forgec.translate import captures, signatures, syntax
from forgec.translate.context import Context
from forgec.translate.signatures import Signature

_SIGNATURE = "func_or_sig"
_DOCSTRING = m.SimpleStatementLine([m.Expr(m.SimpleString() | m.ConcatenatedString())])


class _Options(NamedTuple):
    first: Any  # the function or the signature, as the input has it
    is_device: bool
    keywords: dict[str, Any]


def decorated(c: Context, old: cst.FunctionDef, new: cst.FunctionDef) -> cst.FunctionDef:
    decorators, spare = [], []
    for before, after in zip(old.decorators, new.decorators, strict=True):
        name = c.module.name_of(getattr(before.decorator, "func", before.decorator))
        replacement = None if name in ("cuda.reduce", "cuda.require_context") else after
        if name == "cuda.jit":
            options = _options(c, before.decorator, after.decorator)
            if options.first is not None:
                names = [p.name.value for p in (*old.params.posonly_params, *old.params.params)]
                new = _with_casts(c, new, names, _signature(c, options.first, names))
                new = captures.bound_at_definition(c.module, old, new)
            replacement = None if options.is_device else after.with_changes(decorator=_kernel(c, options))
        spare += syntax.lost_comments(before, replacement)
        decorators += [replacement] if replacement else []
    leading = [*new.leading_lines, *spare]
    if not decorators:
        return new.with_changes(
            decorators=[], leading_lines=[*leading, *new.lines_after_decorators], lines_after_decorators=[]
        )
    return new.with_changes(decorators=decorators, leading_lines=leading)


def called(c: Context, old: Any, new: Any) -> Any:
    """`cuda.jit(function)`, `cuda.jit(...)(function)`, or a `cuda.jit(...)` that is applied elsewhere."""
    if isinstance(old.func, cst.Call):
        options, function = _options(c, old.func, new.func), new.args[0].value
        if options.first is not None:
            function = _casting(c, function, _signature(c, options.first, []))
            function = captures.bound_at_definition(c.module, old, function)
    else:
        options, function = _options(c, old, new), None
        if old.args and old.args[0].star == "*":  # It may hold the function.
            kernel = _kernel(c, options)
            return kernel.with_changes(args=[new.args[0], *kernel.args])
        if options.first is not None and signatures.is_signature(c.module, options.first):
            report_stray_signature(c, old)
        elif options.first is not None:
            function = new.args[0].value
    if options.is_device:
        return function or c.fill("lambda function: function")
    return _kernel(c, options, function)


def report_stray_signature(c: Context, call: cst.Call) -> None:
    advice = "remove it, and convert the scalar arguments in the body, as in `n = np.int32(n)`"
    c.module.report(call, "this signature does not go straight to `cuda.jit` and its function", advice)


def ufunc(c: Context, old: cst.Call) -> Any:
    """`vectorize(signatures, target="cuda")`."""
    if str(c.module.name_of(old.func)).endswith("guvectorize"):
        c.module.report(old, "cannot translate `guvectorize` for the GPU", "write a kernel")
        return None
    try:
        loops = signatures.each(c.module, old.args[0].value)
    except signatures.Unreadable:
        loops = []
    if not loops or not all(isinstance(t, str) for loop in loops for t in (loop.result, *loop.parameters)):
        c.module.report(old, "cannot read this ufunc's signatures", "give its types to stdlib.ufunc")
        return None
    keys = (", ".join(loop.parameters) + "," * (len(loop.parameters) == 1) for loop in loops)
    entries = ", ".join(f"({key}): {loop.result}" for key, loop in zip(keys, loops, strict=True))
    return c.fill(f"stdlib.ufunc({{{entries}}})")


def named_signatures(c: Context) -> set[cst.CSTNode]:
    """The expressions in this module that reach `cuda.jit` as signatures, through variables."""
    calls = (call for call in c.module.nodes(cst.Call) if c.module.name_of(call.func) == "cuda.jit")
    firsts = [call.args[0].value for call in calls if call.args and not call.args[0].keyword]
    found = [c.module.definition(first)[1] for first in firsts if signatures.is_signature(c.module, first)]
    return {node for node in found if node not in firsts and not isinstance(node, cst.BaseString | cst.Name)}


def _options(c: Context, old: Any, new: Any) -> _Options:
    if not isinstance(old, cst.Call):
        return _Options(None, False, {})
    first, is_device, keywords = None, False, {}
    for at, (before, after) in enumerate(zip(old.args, new.args, strict=True)):
        name = before.keyword.value if before.keyword else (_SIGNATURE, "device", "")[min(at, 2)]
        value = c.constant(before.value)
        if before.star or value is None or value is False:
            continue  # A kernel can be called as a device function too, and the other options only tune.
        if name == _SIGNATURE:
            first = before.value
        elif name == "device":
            is_device = value is True
        elif name == "fastmath":
            keywords["math"] = c.fill(
                '"fast"' if syntax.literal(before.value) is True else '"fast" if on else "default"',
                on=after.value,
            )
        elif name == "lineinfo":
            keywords["lineinfo"] = after.value
        elif name == "launch_bounds":
            bounds = (
                [item.value for item in after.value.elements]
                if isinstance(after.value, cst.Tuple)
                else [after.value]
            )
            keywords |= zip(("max_threads", "min_blocks"), bounds, strict=False)
        elif name in ("link", "extensions") and getattr(value, "elements", True):
            c.module.report(
                before, f"`{name}=` brings in foreign code", "write that in Python, or with fc.asm"
            )
    return _Options(first, is_device, keywords)


def _kernel(c: Context, options: _Options, function: Any = None) -> Any:
    values = {f"_{name}": value for name, value in options.keywords.items()}
    keywords = "".join(f", {name}=_{name}" for name in options.keywords)
    return c.fill(f"fc.kernel(function, ported=True{keywords})", function=function, **values)


def _signature(c: Context, node: Any, names: list[str]) -> Signature:
    try:
        return signatures.read(c.module, node, names)
    except signatures.Unreadable as error:
        c.module.report(node, *error.args)
        return Signature(None, [])


def _cast(c: Context, type_: Any, value: Any) -> Any:
    if isinstance(type_, str):
        return c.fill(
            f"{type_}(_value)", _value=syntax.atom(value) if isinstance(value, cst.Tuple) else value
        )
    if not isinstance(type_, list) or not any(isinstance(member, str | list) for member in type_):
        return value
    if isinstance(value, cst.Tuple) and len(value.elements) == len(type_):
        pairs = zip(type_, value.elements, strict=True)
        return value.with_changes(
            elements=[item.with_changes(value=_cast(c, t, item.value)) for t, item in pairs]
        )
    items = (_cast(c, member, c.fill(f"value[{at}]", value=value)) for at, member in enumerate(type_))
    return cst.Tuple([cst.Element(item) for item in items])


def _casting(c: Context, function: Any, signature: Signature) -> Any:
    """A function that the host may use too stays as it is, and a lambda does the casts."""
    names = [cst.Name(f"arg{at}") for at in range(len(signature.parameters))]
    args = [_cast(c, type_, name) for type_, name in zip(signature.parameters, names, strict=True)]
    call = cst.Call(syntax.atom(function), [cst.Arg(arg) for arg in args])
    result = _cast(c, signature.result if isinstance(signature.result, str) else None, call)
    if args == names and result is call:
        return function
    return cst.Lambda(cst.Parameters([cst.Param(name) for name in names]), result)


def _with_casts(c: Context, function: cst.FunctionDef, names: list[str], signature: Signature) -> Any:
    block: Any = function.body.visit(_Returns(c, signature.result))
    casts = []
    for name, type_ in zip(map(cst.Name, names), signature.parameters, strict=False):
        if (value := _cast(c, type_, name)) is not name:
            casts.append(cst.Assign([cst.AssignTarget(name)], value))
    if isinstance(block, cst.SimpleStatementSuite):
        return function.with_changes(body=block.with_changes(body=[*casts, *block.body]))
    at = int(m.matches(block.body[0], _DOCSTRING))
    lines = [cst.SimpleStatementLine([cast]) for cast in casts]
    return function.with_changes(body=block.with_changes(body=[*block.body[:at], *lines, *block.body[at:]]))


class _Returns(cst.CSTTransformer):
    def __init__(self, c: Context, type_: Any) -> None:
        self._c, self._type = c, type_

    def visit_FunctionDef(self, node: cst.FunctionDef) -> bool:
        return False

    def leave_Return(self, original_node: cst.Return, updated_node: cst.Return) -> cst.Return:
        if updated_node.value is None or syntax.literal(updated_node.value) is None:
            return updated_node
        value = _cast(self._c, self._type, updated_node.value)
        return updated_node.with_changes(value=value, whitespace_after_return=cst.SimpleWhitespace(" "))
