"""How intrinsics declare their derivatives, and the functions that derived code calls.

Rules are written in the language. Each takes one argument of its own, and then those of its intrinsic.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from forgec.frontend.lowlevel import abstract
from forgec.ir.intrinsics import Constant, Intrinsic
from forgec.ir.operations import Op, Select, Types
from forgec.ir.values import TRUE, Literal, Value
from forgec.passes.differentiation.scopes import Scope, splice

_F = TypeVar("_F", bound=Callable[..., Any])


class Partials(NamedTuple):
    rule: Callable[..., Any]
    selects: bool


class Linear(NamedTuple):
    transpose: Callable[..., Any]
    applies: Callable[..., bool]
    is_barrier: bool


_RULES: dict[Any, Partials | Linear] = {}
_VARYING: dict[Any, Callable[..., bool]] = {}
_MASKED: set[Any] = set()
_POSITIONS: set[Any] = set()


def partials(*intrinsics: Any, selects: bool = False) -> Callable[[_F], _F]:
    """For a pure intrinsic. The rule takes the result, and gives a partial derivative for each float operand.

    If it `selects` among its operands, one whose partial is 0 contributes nothing, not even a NaN.
    """

    def declare(rule: _F) -> _F:
        _RULES.update(dict.fromkeys(intrinsics, Partials(rule, selects)))
        return rule

    return declare


def transposes(
    intrinsic: Any,
    applies: Callable[..., bool] = lambda *arguments: True,
    is_barrier: bool = False,
) -> Callable[[_F], _F]:
    """For an intrinsic that only moves or adds floats, so that forward mode can apply it to tangents.

    The rule takes a tuple of the float results' cotangents, and gives one of the float operands'. Its
    pointers are to cotangents, and its floats only give their types.

    `applies` takes the `Argument`s, and says whether such a call has the rule. If it `is_barrier`, the
    reverse sweep runs the rule although no float passes through it.
    """

    def declare(rule: _F) -> _F:
        _RULES[intrinsic] = Linear(rule, applies, is_barrier)
        return rule

    return declare


def uniform(intrinsic: Any, when: Callable[..., bool] = lambda *arguments: True) -> None:
    """Says that an intrinsic without operands tends to give all lanes one value. Only speed depends on it."""
    _VARYING[intrinsic] = lambda *arguments: not when(*arguments)


def reads_position(intrinsic: Any) -> None:
    """Says that it takes the name of an index or an extent of the grid, and an axis."""
    _POSITIONS.add(intrinsic)


def position_of(op: Op | None) -> tuple[Any, ...] | None:
    """The name and the axis that it reads."""
    if not (isinstance(op, Intrinsic) and op.declaration.function in _POSITIONS):
        return None
    return tuple(each.value for each in op.arguments if isinstance(each, Constant))


def masked(*intrinsics: Any) -> None:
    """Says that each waits for the lanes that its last argument names."""
    _MASKED.update(intrinsics)


def mask_of(op: Op) -> Value | None:
    if not (isinstance(op, Intrinsic) and op.declaration.function in _MASKED):
        return None
    mask = op.arguments[-1]
    return Literal(mask.type, int(mask.value)) if isinstance(mask, Constant) else op.args[-1]


def rule_for(op: Op) -> Partials | Linear | None:
    if not isinstance(op, Intrinsic):
        return None
    rule = _RULES.get(op.declaration.function)
    return None if isinstance(rule, Linear) and not rule.applies(*op.arguments) else rule


def orders_threads(op: Op) -> bool:
    return isinstance(rule := rule_for(op), Linear) and rule.is_barrier


def tells_lanes_apart(op: Op) -> bool:
    if not isinstance(op, Intrinsic) or op.args:
        return False
    return _VARYING.get(op.declaration.function, lambda *arguments: True)(*op.arguments)


class Function(NamedTuple):
    """A scope that uses no values but its own and its parameters."""

    parameters: list[Value]
    scope: Scope


@dataclass(slots=True, eq=False)
class Custom(Op):
    """Gives its first operands as they are, and says how they are differentiated. Differentiation removes it.

    Next come `inputs` operands that those depend on, then what `backward` takes before the results'
    cotangents, and last the values that were captured in computing them. `backward` yields the inputs'
    cotangents. Without it, the results are constants.
    """

    call: object = None  # what a call's two have in common: one for its arguments, and one for its results
    inputs: int = 0
    backward: Function | None = None

    def operands(self) -> tuple[tuple[Value, ...], ...]:
        """The inputs, the residuals that `backward` takes, and the captured values."""
        first = len(self.results)
        last = self.inputs + len(self.backward.parameters) if self.backward else first
        return self.args[first : first + self.inputs], self.args[first + self.inputs : last], self.args[last:]

    def accepts(self, args: Types, results: Types) -> bool:
        return args[: len(results)] == results


def without_customs(scope: Scope, drops: Callable[[Custom], bool] = lambda op: True) -> Scope:
    """Removes some `Custom` operations from a scope, in place."""

    def plain(op: Op) -> list[Op]:
        if not (isinstance(op, Custom) and drops(op)):
            return [op]
        pairs = zip(op.args, op.results, strict=False)
        return [Select((TRUE, arg, arg), (result,), op.origin) for arg, result in pairs]

    splice(scope, plain)
    return scope


@abstract
def quotient(x: Any, y: Any) -> Any:
    """That of two float32s, to two units in the last place. Derivatives have no bits to promise."""


@abstract
def accumulate(pointer: Any, value: Any) -> None:
    """Adds to a float that other threads may add to as well."""


@abstract
def accumulate_in_warp(pointers: Any, values: Any, keys: Any, site: int) -> None:
    """Does so for several. Lanes with equal `keys` have the same pointers. Each call has its own `site`."""


@abstract
def accumulate_in_row(pointers: Any, values: Any, shifts: Any, address: int, step: int, site: int) -> None:
    """Does so for several, `shifts` steps from the first, at `address`. The next lane's may be a step on."""


@abstract
def lanes_agree(keys: Any, site: int) -> Any:
    """Whether the whole warp is here with the same keys, on a target where its lanes sum among themselves."""


@abstract
def share_totals(values: Any) -> Any:
    """Sums each value over the warp. One lane gets each total, with its position, and the others get zero."""


@abstract
def accumulate_in_block(pointer: Any, value: Any, cell: Any, site: int) -> None:
    """Does so for one that all threads of the block add to here. `cell` is spare shared memory."""


@abstract
def take(pointer: Any, dtype: Any) -> Any:
    """Reads a float and sets it to zero. Of threads that take the same one, only one gets it."""


@abstract
def end_forward_sweep(has_barriers: bool) -> None:
    """Waits for the warp to get here, and for the block too if the sweep has barriers."""


@abstract
def require_lanes(mask: Any) -> None:
    """Fails if one of these lanes has ended its forward sweep."""


@abstract
def require_block() -> None:
    """Fails if a thread of the block has."""


@abstract
def block_number() -> Any:
    """This block's place among all of the grid's."""


@abstract
def push(stack: Any, capacity: int, depth: Any, value: Any) -> None:
    """Saves a number, if it fits this thread's `capacity` uint32s. `depth` points to its count of those."""


@abstract
def pop(stack: Any, capacity: int, depth: Any, dtype: Any) -> Any:
    """Undoes `push`."""


@abstract
def report_depth(deepest: Any, capacity: int, depth: Any) -> None:
    """With no capacity, raises the uint32 at `deepest` to the depth, and ends the thread."""


@abstract
def convert_element(source: Any, target: Any) -> None:
    """Copies this thread's element between two arrays of one shape."""
