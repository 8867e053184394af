"""Host code's uses of numba-cuda's objects: device arrays, kernels, reducers, events and devices."""

from __future__ import annotations

from typing import Any

import libcst as cst
import libcst.matchers as m

from forgec.translate import syntax, tables
from forgec.translate.context import Context
from forgec.translate.flow import (
    ARRAY,
    DEVICE,
    EVENT,
    KERNEL,
    MAPPED,
    MODEL,
    OWN,
    REDUCER,
    STREAM,
    UFUNC,
    is_compiled,
)

_ITERATING = ("sum", "min", "max", "list", "tuple", "sorted", "zip", "enumerate", "any", "all", "set")
_RENAMED = {"alloc_size": "nbytes", "copy_to_host": "numpy", "copy_to_device": "copy_from"}
_NEEDS_NO_COPY = ("array", "shape", "size", "ndim", "result_type")
# The attributes of numba's objects that have no translation, and the advice for them.
_MISSING = [
    (ARRAY, "get_ipc_handle gpu_data device_ctypes_pointer", "use DLPack or `__cuda_array_interface__`"),
    (ARRAY, "is_c_contiguous is_f_contiguous flags", "compare its `strides`"),
    (ARRAY, "split bind getitem setitem", "take slices, inside `with stream:` if need be"),
    (DEVICE, "uuid", "tell devices apart by `index` and `model`"),
    (DEVICE, "get_max_potential_block_size get_active_blocks_per_multiprocessor", "use `kernel.occupancy`"),
    (DEVICE, "memalloc memhostalloc memallocmanaged mempin", "use fc.empty or fc.pinned"),
    (
        KERNEL,
        "compile signatures overloads inspect_asm inspect_llvm inspect_sass inspect_types get_const_mem_size "
        "get_shared_mem_per_block get_local_mem_per_thread get_regs_per_thread get_max_threads_per_block",
        "use `kernel.compile(*example_arguments)`, which has `.ptx` and `.resources`",
    ),
    (STREAM, "add_callback async_done", "record an fc.Event, and wait for it in a thread"),
    (UFUNC, "reduce", "use stdlib.reduce with the function of scalars"),
]


def call(c: Context, old: Any, new: Any) -> Any:
    """The translation of a call, or None."""
    if c.may_be(old.func, REDUCER) and not is_compiled(c.module, old):
        return _reduction(c, old, new)
    if m.matches(old, m.Call(m.Name("hasattr"), [m.Arg(), m.Arg(m.SimpleString())])):
        if syntax.literal(old.args[1].value) in ("copy_to_host", "copy_to_device", "__cuda_ndarray__"):
            return c.fill("isinstance(value, fc.Array)", value=new.args[0].value)
    if m.matches(old, m.Call(m.Name("getattr"), [m.Arg(), m.Arg(), m.ZeroOrOne()])):
        template = tables.DEVICE_ATTRIBUTES.get(syntax.literal(old.args[1].value))
        if template and c.may_be(old.args[0].value, DEVICE):
            return c.fill(template, self=new.args[0].value)
    if m.matches(old, m.Call(m.Name("str"), [m.Arg(), m.AtLeastN(n=1)])) and c.may_be(
        old.args[0].value, MODEL
    ):
        return new.args[0].value
    if not isinstance(old.func, cst.Attribute) or not isinstance(new.func, cst.Attribute):
        return None
    method = old.func.attr.value
    owner: Any = old.func.value
    if method in ("copy_to_host", "copy_to_device") and c.may_be(owner, MAPPED):
        new = new.with_changes(func=new.func.with_changes(value=c.fill("fc.asarray(a)", a=new.func.value)))
    if method == "copy_to_host" and _is_theirs(c, owner, method, ARRAY):
        return _method(c, old, new, ["ary", "stream"], "self.numpy(ary, stream=stream)")
    if method == "copy_to_device" and _is_theirs(c, owner, method, ARRAY):
        return _method(c, old, new, ["ary", "stream"], "self.copy_from(ary, stream=stream)")
    if method == "forall" and _is_theirs(c, owner, method, KERNEL):
        is_launched = getattr(c.module.parents[old], "func", None) is old
        return _forall(c, old, new) if is_launched or c.may_be(owner, KERNEL) else None
    if method == "configure" and c.may_be(owner, KERNEL) and not any(a.keyword or a.star for a in old.args):
        return cst.Subscript(new.func.value, [cst.SubscriptElement(cst.Index(a.value)) for a in new.args])
    if method in ("reshape", "ravel") and c.may_be(owner, ARRAY) and not is_compiled(c.module, old):
        return _in_order(c, old, new)
    if method == "specialize" and c.may_be(owner, KERNEL):
        return new.func.value
    if method == "wait" and c.may_be(owner, EVENT):
        template = (
            "stream.wait(self)"
            if old.args and c.constant(old.args[0].value) != 0
            else "fc.current_stream().wait(self)"
        )
        return _method(c, old, new, ["stream"], template)
    if method == "decode" and c.may_be(owner, MODEL) and not _is_only_for_bytes(c, old):
        return new.func.value
    return None


def attribute(c: Context, old: cst.Attribute, new: cst.Attribute) -> Any:
    name, kinds = old.attr.value, c.flow.kinds(c.module, old.value)
    if DEVICE in kinds and name in tables.DEVICE_ATTRIBUTES:
        return c.fill(tables.DEVICE_ATTRIBUTES[name], self=new.value)
    if DEVICE in kinds and name.isupper():
        return c.fill(
            f'self.attribute("{name.replace("MULTI_PROCESSOR", "MULTIPROCESSOR")}")', self=new.value
        )
    is_called = getattr(c.module.parents[old], "func", None) is old
    if ARRAY in kinds and OWN not in kinds and name in _RENAMED and not is_called:
        return new.with_changes(attr=cst.Name(_RENAMED[name]))
    if KERNEL in kinds and name == "py_func":
        return c.fill('getattr(self, "__wrapped__", self)', self=new.value)
    if name == "value" and m.matches(old.value, m.Attribute(attr=m.Name("handle"))):
        return new.value if c.may_be(old.value.value, STREAM) else None  # type: ignore[attr-defined]
    for kind, names, advice in _MISSING:
        if kind in kinds and name in names.split():
            c.module.report(old, f"cannot translate `.{name}`", advice)
    return None


def element(c: Context, old: cst.Subscript, new: cst.Subscript) -> Any:
    """numba reads an element at once, where an `fc.Array` gives a view of it."""
    parent = c.module.parents[old]
    if any(isinstance(key.slice, cst.Slice) for key in old.slice) or not c.may_be(old.value, ARRAY):
        return None
    is_target = not c.module.is_reference(old)
    is_array = isinstance(parent, cst.Subscript) or m.matches(
        parent, m.Attribute(attr=m.Name("copy_to_host") | m.Name("copy_to_device"))
    )
    if is_target or is_array or _goes_to_numpy(c, old) or is_compiled(c.module, old):
        return None
    return c.fill("fc.fetch(element)", element=new.with_changes(lpar=[], rpar=[]))


def update(c: Context, old: cst.AugAssign, new: cst.AugAssign) -> Any:
    """`a[i] += x`, with the sum made on the host. That repeats `a[i]`, which a call in it would notice."""
    if (
        not isinstance(old.target, cst.Subscript)
        or m.findall(old.target, m.Call())
        or not c.may_be(old.target.value, ARRAY)
        or is_compiled(c.module, old)
    ):
        return new
    symbol = c.module.code(old.operator).strip().removesuffix("=")
    value = c.fill(f"fc.fetch(element) {symbol} value", element=new.target, value=new.value)
    return cst.Assign([cst.AssignTarget(new.target)], value, new.semicolon)


def consumed(c: Context, old: Any, new: Any) -> Any:
    """A device array that the host loops over, unpacks or gives to NumPy. Each of those copies numba's."""
    parent = c.module.parents[old]
    if _goes_to_numpy(c, old) and not is_compiled(c.module, old):
        is_array = any(kind[-1:] == ARRAY for kind in c.flow.kinds(c.module, old))
        return c.fill("fc.to_host(array)", array=new) if is_array else new
    is_unpacked = m.matches(parent, m.Assign([m.AssignTarget(m.Tuple() | m.List())])) and parent.value is old
    is_source = is_unpacked or getattr(parent, "iter", None) is old
    if isinstance(parent, cst.Arg) and isinstance(call := c.module.parents[parent], cst.Call):
        function = getattr(call.func, "value", None)
        positional = [arg for arg in call.args if not arg.keyword]
        sources = positional if function == "zip" else positional[:1]
        is_compared = function in ("min", "max") and len(positional) > 1
        is_source = parent.star == "*" or (function in _ITERATING and parent in sources and not is_compared)
    elif isinstance(parent, cst.StarredElement):
        is_source = c.module.is_reference(old)
    if is_source and c.may_be(old, ARRAY) and not is_compiled(c.module, old):
        return c.fill("map(fc.fetch, array)", array=new)
    return new


def synchronizing(c: Context, old: cst.With, new: cst.With) -> Any:
    """`with stream.auto_synchronize():` waits at its end."""
    for at, item in enumerate(new.items):
        if m.matches(item.item, m.Call(m.Attribute(attr=m.Name("auto_synchronize")))):
            if len(new.items) > 1 or item.asname:
                c.module.report(
                    old.items[at],
                    "streams have no `auto_synchronize`",
                    "call `synchronize()` after the block",
                )
                return new
            wait = cst.Expr(c.fill("stream.synchronize()", stream=item.item.func.value))  # type: ignore[attr-defined]
            ending = cst.Finally(cst.IndentedBlock([cst.SimpleStatementLine([wait])]))
            return cst.Try(new.body, finalbody=ending, leading_lines=new.leading_lines)
    return new


def _is_only_for_bytes(c: Context, node: cst.CSTNode) -> bool:
    """numba's versions differ in the type of a device's name, so programs often test it."""
    tests = (outer.test for outer in c.module.ancestors(node) if isinstance(outer, cst.If | cst.IfExp))
    return any(m.findall(test, m.Name("bytes")) for test in tests)


def _goes_to_numpy(c: Context, node: cst.CSTNode) -> bool:
    arg = c.module.parents[node]
    if not isinstance(arg, cst.Arg) or arg.value is not node or arg.star:
        return False
    function: Any = getattr(c.module.parents[arg], "func", None)
    return c.module.is_numpys(function) and c.module.code(function).rpartition(".")[2] not in _NEEDS_NO_COPY


def _is_theirs(c: Context, owner: Any, method: str, kind: Any) -> bool:
    """The program may have a method of that name too."""
    if method not in c.flow.methods:
        return True
    is_self = m.matches(owner, m.Name("self") | m.Name("cls") | m.Call(m.Name("super")))
    return not is_self and c.may_be(owner, kind) and not c.may_be(owner, OWN)


def _method(c: Context, old: cst.Call, new: Any, parameters: list[str], template: str) -> Any:
    given = c.bind(old, new, parameters)
    if given is None:
        return None
    result = c.fill(template, self=new.func.value, **given)
    is_alike = template.startswith("self.") and len(result.args) <= len(new.args)
    return (
        syntax.with_args(new.with_changes(func=result.func, lpar=[], rpar=[]), result.args)
        if is_alike
        else result
    )


def _in_order(c: Context, old: cst.Call, new: Any) -> Any:
    """An `fc.Array` is reshaped in C order only."""
    if not old.args or not (old.args[-1].keyword or new.func.attr.value == "ravel"):
        return None
    if c.constant(old.args[-1].value) == "C":
        return syntax.with_args(new, new.args[:-1])
    c.module.report(
        old, "arrays are reshaped in C order", "for Fortran's, write `a.T.reshape(shape[::-1]).T`"
    )
    return None


def _forall(c: Context, old: cst.Call, new: Any) -> Any:
    parameters = ["ntasks", "tpb", "stream", "sharedmem"]
    given = syntax.bind(old, parameters) or {}
    if "tpb" not in given or c.constant(given["tpb"]) == 0:
        return _method(c, old, new, parameters, "self.forall(ntasks, stream=stream, shared_bytes=sharedmem)")
    rest = ", stream" if "stream" in given else ", None" if "sharedmem" in given else ""
    rest += ", sharedmem" if "sharedmem" in given else ""
    return _method(c, old, new, parameters, f"self[(ntasks + tpb - 1) // tpb, tpb{rest}]")


def _reduction(c: Context, old: cst.Call, new: cst.Call) -> Any:
    if (given := c.bind(old, new, ["arr", "size", "res", "init", "stream"])) is None:
        return None
    source = "arr[:size]" if given["size"] else "arr"
    start = "init" if given["init"] else "0"
    total = f"stdlib.reduce({source}, op, init=arr.dtype.type({start}), dtype=arr.dtype)"
    if not isinstance(given["arr"], cst.Name | cst.Attribute):
        total = f"stdlib.reduce({source}, op, init={start})"
    template = f"res[:1].copy_from({total})" if given["res"] else f"fc.fetch({total})"
    return c.fill(template, op=new.func, **given)
