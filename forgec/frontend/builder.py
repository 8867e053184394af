"""The state of one translation: the stack of inlined calls, and the dispatch on kinds of syntax."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any, ClassVar, Protocol, TypeVar

from forgec.errors import CompileError, Location
from forgec.frontend import limits, prelude, registry
from forgec.frontend.frames import Frame
from forgec.frontend.host.captures import Captures
from forgec.frontend.optionals import FLAGGED, is_optional
from forgec.frontend.policy import Policy
from forgec.frontend.roles import in_library
from forgec.frontend.unsupported import refuse_syntax
from forgec.frontend.values import EMPTY_HEAP, AbstractValue, Aggregate, ArrayView, Conflict, Static
from forgec.ir.emitter import Emitter
from forgec.ir.nodes import Parameter
from forgec.ir.values import Buffer, Literal, Origin, Value
from forgec.options import Options
from forgec.types.scalars import Scalar

_F = TypeVar("_F", bound=Callable[..., Any])

# These nodes only look a value up, so the budget is not charged for the value's size.
_LOOKUPS = (ast.Name, ast.Attribute)
# Reading one of these is never an error, and needs no check.
_PLAIN = frozenset([Static, Value, Literal, ArrayView])

_handlers: dict[type, Callable[..., Any]] = {}


def translates(*kinds: type) -> Callable[[_F], _F]:
    """Makes the decorated function the handler for some kinds of syntax node."""

    def register(handler: _F) -> _F:
        _handlers.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class Machine(Hashable, Protocol):
    """What the frontend, and through it a kernel, may know about a target."""

    name: str
    family: str
    warp_size: int

    def constraints(self, type_: Scalar) -> tuple[str, ...]: ...


class DeadEnd(Exception):
    """The rest of the expression is unreachable: every thread has stopped or failed before it."""


class Builder(Emitter):
    frame: Frame
    # `syntax.calls` sets these two. Operators and calls are mutually recursive, and imports point one way.
    apply: ClassVar[
        Callable[[Builder, AbstractValue, list[AbstractValue], dict[str, AbstractValue]], AbstractValue]
    ]
    call_method: ClassVar[Callable[..., AbstractValue]]

    def __init__(
        self,
        target: Machine,
        options: Options,
        policy: Policy[Builder],
        captures: Captures,
        adopt: Callable[[Any], Any],
    ):
        super().__init__()
        self.target = target
        self.options = options
        self.policy = policy  # the kernel's; each frame has its own
        self.captures = captures
        self.adopt = adopt  # turns any library's array into a view with an `array_type`
        self.host_reads: dict[Hashable, AbstractValue] = {}
        self.memoized: dict[Hashable, AbstractValue] = {}  # the results of calls that emitted no IR
        self.parameters: dict[Hashable, Parameter] = {}
        self.allocations: dict[Hashable, Buffer] = {}
        self.is_expanding = False  # true in an intrinsic's body, where other intrinsics are inlined
        # The operands of each product, from which `contraction` makes fused multiply-adds.
        self.factors: dict[AbstractValue, tuple[AbstractValue, AbstractValue]] = {}
        self.heap = EMPTY_HEAP
        # For `extents`: what a merged or sliced extent came from, and the bounds and step of each slice.
        self.extent_sources: dict[Value, tuple[AbstractValue, ...]] = {}
        self.slices: dict[Value, tuple[AbstractValue, ...]] = {}
        # Arrays of whose `.flat` a slice has been read, and the names of those for which that must copy.
        self.flat_sliced: set[Buffer] = set()
        self.flat_copied: frozenset[str] = frozenset()
        self.lists: set[ast.AST] = set()  # those that go straight to NumPy, where a tuple means the same
        self.notes: dict[Hashable, Any] = {}  # what macros keep from one call to the next
        self.numbers = itertools.count()
        self.differentiations = int(options.differentiated)  # how many will see the code at this point
        self.loop_depth = 0  # of the run-time loops around this point, in all frames
        self.budget = limits.Budget(options.checked)
        self.charge = self.budget.charge

    def checks_in(self, function: FunctionType, caller: Frame | None) -> bool:
        """Whether a function's own lines are checked. forgec's functions act for their caller."""
        if self.options.checked:
            return True
        if not self.options.checks or function in registry.unchecked_functions:
            return False
        return (caller is not None and caller.checks) if in_library(function) else True

    @property
    def checks_values(self) -> bool:
        """Whether this line checks more than the bounds of its accesses."""
        return self.frame.checks and self.policy.checks_values

    @property
    def checks_users_values(self) -> bool:
        """The same, for checks that forgec's own lines never get: they may count on `x // 0` being 0."""
        return self.checks_values and (not self.frame.source.in_library or self.frame.in_users_call)

    def origin(self) -> Origin:
        self.charge(1)  # This is called once for each operation that is emitted.
        return self.frame.origin()

    def evaluate(self, node: ast.expr, may_be_none: bool = False) -> AbstractValue:
        # Half of all nodes are constants or name a plain local variable, and need no dispatch.
        if type(node) is ast.Name:
            item = self.frame.names.get(node.id)
            if type(item) in _PLAIN or (type(item) is Aggregate and item.cls not in FLAGGED):
                self.charge(1)
                return item
        elif type(node) is ast.Constant:
            self.charge(1)
            return Static(node.value)
        item = self.visit(node)
        if type(item) in _PLAIN:
            return item
        if is_optional(item) and not may_be_none:
            return self.call(prelude.present, *item.items)
        if type(item) is Conflict:
            self.frame.node = node
            subject = f"`{node.id}`" if isinstance(node, ast.Name) else "this"
            hint = item.hint or "give it one type on every path, or use different names"
            raise CompileError(f"{subject} {item.reason}", hint)
        return item

    def execute(self, body: list[ast.stmt]) -> None:
        for node in body:
            if self.body is None:
                return
            self.attempt(self.visit, node)

    def attempt(self, action: Callable[..., object], *args: Any) -> None:
        """Runs an action that may end the current path half way, as a failing `assert` in a call does."""
        frame, syntax = self.frame, self.frame.node
        try:
            action(*args)
        except DeadEnd:
            self.frame, frame.node = frame, syntax

    def visit(self, node: ast.AST, handler: Callable[..., Any] | None = None) -> Any:
        frame = self.frame
        outer, frame.node = frame.node, node
        self.charge(1)
        result = (handler or _handlers.get(type(node), refuse_syntax))(self, node)
        if type(result) is Aggregate and type(node) not in _LOOKUPS:
            self.charge(len(result.items))
        frame.node = outer
        return result

    def call(self, function: Callable[..., Any], *args: AbstractValue) -> AbstractValue:
        """Translates a call to one of forgec's own functions."""
        return self.apply(Static(function), list(args), {})

    def frames(self) -> Iterator[Frame]:
        frame: Frame | None = getattr(self, "frame", None)
        while frame is not None:
            yield frame
            frame = frame.caller

    def trace(self) -> tuple[Location, ...]:
        return self.frame.origin().trace if hasattr(self, "frame") else ()
