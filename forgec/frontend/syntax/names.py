"""Looking a name up: in the frames that enclose it, then in the host function's cells and globals."""

from __future__ import annotations

import ast

from forgec.errors import CompileError
from forgec.frontend.builder import Builder, DeadEnd, translates
from forgec.frontend.frames import Frame
from forgec.frontend.host.captures import Cell, Global
from forgec.frontend.optionals import is_maybe_set
from forgec.frontend.semantics import checks
from forgec.frontend.semantics.branching import stop_thread
from forgec.frontend.semantics.conversions import materialize
from forgec.frontend.semantics.reads import read, trusted
from forgec.frontend.unsupported import suggest_name
from forgec.frontend.values import AbstractValue
from forgec.types.scalars import BOOL


@translates(ast.Name)
def _name(b: Builder, node: ast.Name) -> AbstractValue:
    name = node.id
    frame: Frame | None = b.frame
    while frame is not None:
        if name in frame.names:
            item = frame.names[name]
            return _value_if_set(b, name, *item.items) if is_maybe_set(item) else item
        if name in frame.locals:
            raise _unset(b, frame, name)
        frame = frame.parent
    owner = b.frame.function
    function = owner.peek
    try:
        if function.__closure__ and name in function.__code__.co_freevars:
            cell = Cell(function.__code__.co_freevars.index(name))
            # A function that the library has built into one of its own is as fixed as its globals.
            if owner.capture is None and b.frame.source.in_library and callable(found := cell(function)):
                return trusted(found)
            return read(b, ("cell", name), cell, owner)
        if b.frame.source.in_library:
            scope = function.__globals__
            return trusted(scope[name] if name in scope else function.__builtins__[name])
        return read(b, ("global", name), Global(name), owner)
    except (KeyError, ValueError):
        known = [
            *b.frame.locals,
            *function.__code__.co_freevars,
            *function.__globals__,
            *function.__builtins__,
        ]
        raise CompileError(f"`{name}` is not defined", suggest_name(name, known)) from None


def _value_if_set(b: Builder, name: str, is_set: AbstractValue, value: AbstractValue) -> AbstractValue:
    if b.frame.checks:
        text = f"cannot access local variable '{name}' where it is not associated with a value"
        checks.require(b, materialize(b, is_set, BOOL), f"UnboundLocalError: {text}")
    return value


def _unset(b: Builder, frame: Frame, name: str) -> Exception:
    error = CompileError(f"`{name}` is read before it is set", "give it a value first", b.trace())
    loops = [loop for loop in frame.loops if not loop.unrolled]
    if not loops:
        return error
    loops[-1].early_reads.append(error)
    stop_thread(b)
    return DeadEnd()
