"""Assignment to names, to elements of arrays and to fields of those."""

from __future__ import annotations

import ast

from forgec.errors import CompileError
from forgec.frontend import prelude
from forgec.frontend.builder import Builder, translates
from forgec.frontend.semantics import arrays, gathers, memory, small_arrays, unions
from forgec.frontend.semantics.conversions import convert
from forgec.frontend.semantics.memory import Place
from forgec.frontend.semantics.sequences import check_length, each, unpack
from forgec.frontend.semantics.subscripts import Entry, FlatSlice, fetch
from forgec.frontend.syntax.annotations import evaluate_annotation
from forgec.frontend.syntax.expressions import combine, locate
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    ArrayView,
    Static,
    is_array,
    is_sub_array,
    is_union,
    number_type,
    pack,
)
from forgec.types.composites import Composite, Type, annotated_type
from forgec.types.scalars import Scalar


@translates(ast.Assign)
def _assign(b: Builder, node: ast.Assign) -> None:
    value = b.evaluate(node.value, all(isinstance(target, ast.Name) for target in node.targets))
    for target in node.targets:
        assign(b, target, value)


@translates(ast.NamedExpr)
def _named_expression(b: Builder, node: ast.NamedExpr) -> AbstractValue:
    if node.target.id not in b.frame.locals:
        raise CompileError("kernels cannot use `:=` inside a generator expression", "use a loop")
    assign(b, node.target, b.evaluate(node.value))
    return b.frame.names[node.target.id]


@translates(ast.AnnAssign)
def _annotated(b: Builder, node: ast.AnnAssign) -> None:
    value = b.evaluate(node.value) if node.value else None
    annotation = evaluate_annotation(b, node.annotation) if b.frame.policy.uses_annotations else None
    type_ = annotated_type(annotation)
    if type_ is not None and isinstance(node.target, ast.Name):
        b.frame.declared[node.target.id] = type_
    if value is not None:
        assign(b, node.target, value)


@translates(ast.AugAssign)
def _augmented(b: Builder, node: ast.AugAssign) -> None:
    found = _target(b, node.target)
    if is_sub_array(found) and isinstance(node.target, ast.Name) and not b.frame.source.in_library:
        raise CompileError(
            "this is a copy of a sub-array field, where NumPy would change the record",
            'take the view, as in `a["v"][i]`, or an array of your own with `np.array(...)`',
        )
    value = combine(b, node.op, fetch(b, found), b.evaluate(node.value), None, node.value)
    if isinstance(node.target, ast.Name):
        assign(b, node.target, value)
    elif not _is_view_itself(found, value):
        b.visit(node.target, lambda b, _: _store(b, found, value))


def _target(b: Builder, node: ast.expr) -> Place | AbstractValue:
    found = locate(b, node)
    return found.view if isinstance(found, FlatSlice) else found


def _is_view_itself(found: Place | AbstractValue, value: AbstractValue) -> bool:
    """After `a[i] += x` on a view, which has its result already."""
    if isinstance(found, small_arrays.Part):
        return value is found.view
    return value is found and isinstance(found, ArrayView)


def assign(b: Builder, target: ast.expr, value: AbstractValue) -> None:
    if isinstance(target, ast.Name):
        declared = b.frame.declared.get(target.id)
        b.frame.names[target.id] = value if declared is None else convert(b, value, declared)
    elif isinstance(target, ast.Tuple | ast.List):
        items = b.visit(target, lambda b, _: _distribute(b, target.elts, value))
        for inner, item in zip(target.elts, items, strict=True):
            assign(b, inner.value if isinstance(inner, ast.Starred) else inner, item)
    else:
        b.visit(target, lambda b, _: _store(b, _target(b, target), value))


def _distribute(b: Builder, targets: list[ast.expr], value: AbstractValue) -> list[AbstractValue]:
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    items = unpack(b, value, len(targets)) if star is None else list(each(b, value))
    if star is not None and len(items) >= len(targets) - 1:
        end = star + len(items) - len(targets) + 1
        items[star:end] = [pack(items[star:end])]
    if len(items) != len(targets):
        raise CompileError(f"cannot unpack {len(items)} values into {len(targets)} names")
    return items


def _store(b: Builder, found: Place | AbstractValue, value: AbstractValue) -> None:
    if is_union(value):
        unions.split(b, lambda case: _store(b, found, case), (value,))
        return
    if isinstance(found, Place) and (number_type(value) or is_array(value)):
        field = arrays.sub_array(found)
        found = field if field.shape else found
    if isinstance(found, Place) and isinstance(found.type, Scalar) and is_array(value) and not value.shape:
        value = small_arrays.load(b, value)[()]
    if isinstance(found, Place):
        memory.store(b, found, fetch(b, b.frame.policy.referent(value)))
    elif isinstance(found, small_arrays.Part):
        small_arrays.assign(b, found.view, value)
    elif isinstance(found, gathers.Gather):
        gathers.write(b, found, value)
    elif isinstance(found, Entry) and hasattr(found.struct.cls, "__setitem__"):
        b.call_method(found.struct, "__setitem__", found.key, value)
    elif not isinstance(found, ArrayView):
        raise CompileError(
            "only arrays can be changed: tuples, structs and captured objects cannot",
            "write `a[i].x = 1`, make a new value with `p._replace(x=1)`, or use `fc.local_array`",
        )
    elif isinstance(value, ArrayView) and b.frame.policy.assign_array:
        b.call(b.frame.policy.assign_array, found, value)
    elif is_array(value) or (_is_rows(value) and isinstance(found.element, Scalar)):
        _store(b, found, small_arrays.as_tuples(small_arrays.load(b, value)))
    elif not found.shape:
        _store(b, arrays.index(b, found, pack([])), value)
    elif getattr(value, "cls", None) is not tuple or _depth(value) < len(found.shape) + _depth(found.element):
        b.call(prelude.assign_all, found, value)
    elif len(value.items) == 1:
        _store(b, found, value.items[0])
    else:
        if isinstance(found.shape[0], Static):
            b.call(prelude.check_length, Static(len(value.items)), found.shape[0])
        else:
            check_length(b, Static(len(value.items)), found.shape[0])
        for position, item in enumerate(value.items):
            _store(b, arrays.index(b, found, Static(position)), item)


def _depth(value: AbstractValue | Type) -> int:
    """How many tuples and structs enclose the first number."""
    if isinstance(value, Composite):
        return 1 + max(map(_depth, value.members[:1]), default=0)
    if isinstance(value, Aggregate) and not number_type(value):
        return 1 + max(map(_depth, value.items[:1]), default=0)
    return 0


def _is_rows(value: AbstractValue) -> bool:
    """Whether it is a tuple with an array in it, at any depth."""
    return getattr(value, "cls", None) is tuple and any(is_array(x) or _is_rows(x) for x in value.items)
