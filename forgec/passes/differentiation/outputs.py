"""Proves that a launch stores each element of an array at most once.

The cotangent of a stored value is the element's, which is then cleared, so that an earlier store gets none.
Where there is no earlier store, in this launch or before it, the reverse kernel need only read it.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from forgec.ir.operations import Add, Bounded, CheckIndex, Element, Mul, Op, Store
from forgec.ir.values import Literal, Value
from forgec.passes.differentiation import rules, scopes
from forgec.passes.differentiation.accesses import pointers
from forgec.passes.differentiation.activity import Memory
from forgec.passes.differentiation.scopes import Branch, Repeat, Scope

Path = tuple[tuple[Branch | Repeat, Scope], ...]  # the branches and loops around an operation


class _Store(NamedTuple):
    path: Path
    indices: list[Value]
    strides: list[object]  # a parameter, or a number of bytes


class Outputs:
    """`axes` are those along which the launch has more than one thread."""

    def __init__(self, scope: Scope, memory: dict[Value, Memory], axes: Collection[int]) -> None:
        self._memory, self._axes = memory, axes
        self._paths = dict(_with_paths(scope, ()))
        self._sources = {result: op for op in self._paths for result in op.results}

    def is_stored_once(self, array: Value, strides: Collection[Value]) -> bool:
        """For a parameter with elements of their own. It is false if the kernel does anything else to it."""
        memory = self._memory[array]
        accesses = (op for op in self._paths if any(self._memory[each] is memory for each in pointers(op)))
        found = [self._store(op, array, strides) for op in accesses]
        stores = [store for store in found if store is not None]
        if len(stores) < len(found) or any(store.strides != stores[0].strides for store in stores):
            return False
        columns = list(zip(*(store.indices for store in stores), strict=True))
        # Threads differ in some global index, so they store different elements.
        owners = [set(map(self._axis_of, column)) for column in columns]
        return (
            all({axis} in owners for axis in self._axes)
            and all(map(_moves_on, stores))
            and all(_are_apart(*pair) for pair in itertools.combinations(stores, 2))
        )

    def _store(self, op: Op, array: Value, own: Collection[Value]) -> _Store | None:
        """None unless it stores one number, at indices along the array's own axes."""
        if not isinstance(op, Store) or len(op.args) != 2:
            return None
        element, column = self._sources.get(op.args[0]), None
        if isinstance(element, Element) and element.args[0] is not array and len(element.indices) == 1:
            element, column = self._sources.get(element.args[0]), element  # as in `out[i] = vector`
        if not isinstance(element, Element) or element.args[0] is not array or not element.indices:
            return None
        indices, strides = list(map(self._plain, element.indices)), list(map(_stride, element.strides))
        if isinstance(column, Element):
            if _stride(column.strides[0]) != strides[-1] or _stride(indices[-1]) != 0:
                return None
            indices[-1] = self._plain(column.indices[0])
        *outer, last = strides
        is_own = all(stride in own for stride in outer) and (last in own or last == op.args[1].type.size)
        is_distinct = len(set(strides)) == len(strides)
        return _Store(self._paths[op], indices, strides) if is_own and is_distinct else None

    def _plain(self, value: Value) -> Value:
        """Without the checks and bounds that leave it as it is."""
        op = self._sources.get(value)
        is_same = isinstance(op, Bounded) or (isinstance(op, CheckIndex) and not op.may_wrap)
        return self._plain(op.args[0]) if op and is_same else value

    def _operands(self, value: Value, kind: type[Op]) -> list[Value]:
        op = self._sources.get(value)
        return list(map(self._plain, op.args)) if isinstance(op, kind) else []

    def _axis_of(self, index: Value) -> int | None:
        """The axis whose `block_idx * block_dim + thread_idx` it is."""
        for product, offset in itertools.permutations(self._operands(index, Add), 2):
            thread, *factors = (
                rules.position_of(self._sources.get(each)) for each in (offset, *self._operands(product, Mul))
            )
            for axis in range(3):
                if thread == ("thread_idx", axis) and set(factors) == {
                    ("block_idx", axis),
                    ("block_dim", axis),
                }:
                    return axis
        return None


def _with_paths(scope: Scope, path: Path) -> Iterator[tuple[Op, Path]]:
    for statement in scope.body:
        if isinstance(statement, Op):
            yield statement, path
        else:
            for nested in scopes.inner(statement):
                yield from _with_paths(nested, (*path, (statement, nested)))


def _stride(value: Value) -> object:
    return value.number if isinstance(value, Literal) else value


def _moves_on(store: _Store) -> bool:
    """Whether each loop around it has its counter among the indices."""
    loops = (each for each, _ in store.path if isinstance(each, Repeat))
    return all(loop.range is not None and loop.range.counter in store.indices for loop in loops)


def _are_apart(a: _Store, b: _Store) -> bool:
    """Whether one thread cannot make both to one element."""
    pairs = list(zip(a.indices, b.indices, strict=True))
    if any(isinstance(x, Literal) and isinstance(y, Literal) and x.number != y.number for x, y in pairs):
        return True
    for (owner, scope), (other, other_scope) in zip(a.path, b.path, strict=False):
        if owner is not other:
            return False
        if scope is not other_scope:
            return True  # They are in the two arms of a branch.
        if isinstance(owner, Repeat) and not (owner.range and (owner.range.counter,) * 2 in pairs):
            return False
    return False
