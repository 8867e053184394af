"""The frontend's entry point: translates a function, for given arguments, to IR."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

from forgec.errors import CompileError, InternalError, explain
from forgec.frontend import limits, prelude
from forgec.frontend.builder import Builder, DeadEnd, Machine
from forgec.frontend.frames import Frame
from forgec.frontend.host.captures import Captures, History
from forgec.frontend.host.source import source_of
from forgec.frontend.policy import PYTHON
from forgec.frontend.ported.policy import NUMBA

# Importing these and the files of `syntax` registers their handlers.
from forgec.frontend.semantics import builtin_functions, intrinsics, reductions  # noqa: F401
from forgec.frontend.semantics.branching import stop_thread
from forgec.frontend.semantics.extents import Restart
from forgec.frontend.semantics.parameters import rebuild
from forgec.frontend.syntax import calls, generators, loops, messages, names, patterns  # noqa: F401
from forgec.frontend.syntax.declarations import declare_parameters, of_host
from forgec.frontend.syntax.functions import host_default, run_frame
from forgec.frontend.values import AbstractValue, Static, pack, type_of
from forgec.ir.intrinsics import Argument, operands_of, scalars_of
from forgec.ir.nodes import Block, Body, If, Jump, Parameter, Program
from forgec.ir.values import TRUE, Literal, Value
from forgec.options import Options
from forgec.types.composites import Type

_T = TypeVar("_T")


class Call(NamedTuple):
    """A function with its arguments, flattened. The function itself is the first leaf."""

    signature: tuple[tuple[str, Hashable], ...]  # by parameter; those left to their defaults are absent
    leaves: list[Any]
    adopt: Callable[[Any], Any]


class Expansion(NamedTuple):
    """The code of one call, on values of its own. It falls through, so its body ends in no terminator."""

    operands: list[Value]
    parameters: list[Parameter]  # the device's words that it reads
    body: Body
    results: list[Value]


def translate(call: Call, target: Machine, options: Options, history: History) -> tuple[Program, Captures]:
    """A kernel's IR, and the host values that it depends on."""

    def program(b: Builder) -> Program:
        body = b.body
        assert body is not None
        _enter(b, call, is_kernel=True)
        origin = b.frame.origin()
        limits.on_one_stack(lambda: run_frame(b))
        if b.body is not None:
            stop_thread(b)
        return Program(b.frame.source.name, list(b.parameters.values()), body, origin)

    return _translate(program, call, target, options, history)


def expand(
    function: Callable[..., Any],
    arguments: tuple[Argument, ...],
    returns: Type | None,
    target: Machine,
    options: Options,
    keeps_intrinsics: bool = False,
) -> Expansion:
    """The target's body for an intrinsic, or for another of forgec's own functions."""
    b = _builder(target, options, Captures({}), lambda value: None)
    b.is_expanding, b.differentiations = not keeps_intrinsics, 0
    operands = [Value(*operand) for operand in operands_of(arguments)]
    with _diagnostics(b):
        body, values = b.body, iter(operands)
        assert body is not None
        _enter(b, Call((), [prelude.outermost], b.adopt), is_kernel=False)
        try:
            result = b.call(
                function, *(intrinsics.as_abstract_value(argument, values) for argument in arguments)
            )
            results = [] if returns is None else list(intrinsics.flatten(b, result, returns))
        except DeadEnd:
            # The body always fails. The code after the call must still be reachable in the IR, with operands.
            after = Block()
            after.body.append(If(TRUE, body, [Jump(after)]))
            body, results = [after], [Literal(scalar, 0) for scalar in scalars_of(returns)]
    return Expansion(operands, list(b.parameters.values()), body, results)


def result_type(call: Call, target: Machine, options: Options, history: History) -> tuple[Type, Captures]:
    """The type that a function returns for these arguments."""

    def returned(b: Builder) -> Type:
        _enter(b, call, is_kernel=False)
        return type_of(run_frame(b))

    return _translate(returned, call, target, options, history)


def _translate(
    action: Callable[[Builder], _T], call: Call, target: Machine, options: Options, history: History
) -> tuple[_T, Captures]:
    """Runs an action on a new builder, and again whenever it finds that more extents must be constants.

    It also runs again if it took a view for a slice of `.flat`, and that memory proves to be written.
    """
    captures, copied = Captures(history), frozenset[str]()
    while True:
        captures = Captures(history, captures.constant_extents)
        b = _builder(target, options, captures, call.adopt)
        b.flat_copied = copied
        with contextlib.suppress(Restart):
            with _diagnostics(b):
                result = action(b)
            copied |= {buffer.name for buffer in b.flat_sliced if buffer.written}
            if copied == b.flat_copied:
                captures.seal()
                return result, captures


def _builder(target: Machine, options: Options, captures: Captures, adopt: Callable[[Any], Any]) -> Builder:
    return Builder(target, options, NUMBA if options.ported else PYTHON, captures, adopt)


def _enter(b: Builder, call: Call, is_kernel: bool) -> None:
    leaves = iter(
        [b.captures.add(leaf, None, [], slot, guards_type=True) for slot, leaf in enumerate(call.leaves)]
    )
    function = Static(call.leaves[0], next(leaves))
    source = source_of(function.peek)
    variables: dict[str, AbstractValue] = {}
    policy = PYTHON if source.in_library else b.policy
    b.frame = Frame(
        source,
        function,
        source.scope.locals,
        variables,
        None,
        None,
        (),
        0,
        source.node,
        policy,
        b.checks_in(function.peek, None),
        is_kernel=is_kernel,
    )
    for name, signature in call.signature:
        variables[name] = rebuild(b, signature, name, leaves)
    spec = source.node.args
    if spec.kwarg:
        raise CompileError(f"a kernel cannot take `**{spec.kwarg.arg}`", "name the keywords")
    if spec.vararg:
        variables.setdefault(spec.vararg.arg, pack([]))
    for parameter in spec.posonlyargs + spec.args + spec.kwonlyargs:
        if parameter.arg not in variables:
            variables[parameter.arg] = host_default(b, function, source, parameter.arg)
    declare_parameters(b, of_host(b, function, source, guarded=not is_kernel))


@contextlib.contextmanager
def _diagnostics(b: Builder) -> Iterator[None]:
    """Gives every error the user's line in place of the compiler's frames."""
    with limits.deep_recursion():
        try:
            yield
        except CompileError as error:
            raise type(error)(error.message, error.hint, error.trace or b.trace()) from None
        except Restart:
            raise
        except RecursionError:
            hint = "split the expression or the chain of `elif`s"
            raise CompileError("this is nested too deeply", hint, b.trace()) from None
        except Exception as error:
            raise InternalError(explain(f"{type(error).__name__}: {error}", b.trace())) from error
