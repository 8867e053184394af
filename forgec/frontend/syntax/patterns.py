"""`match`. Each test of a pattern forks off a path that fails, and those paths meet at the next case."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable

from forgec.errors import CompileError
from forgec.frontend.builder import Builder, DeadEnd, translates
from forgec.frontend.optionals import is_optional
from forgec.frontend.semantics import operators
from forgec.frontend.semantics.attributes import attribute
from forgec.frontend.semantics.branching import MergePoint, fork
from forgec.frontend.semantics.conversions import truth
from forgec.frontend.syntax.assignments import assign
from forgec.frontend.syntax.conditions import condition
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    Conflict,
    Static,
    constant,
    describe,
    is_array,
    number_type,
    pack,
)
from forgec.types.scalars import BOOL

Bindings = dict[str, AbstractValue]
# Translates one option. It sends the paths on which that does not apply to the merge point.
Option = Callable[[MergePoint], AbstractValue]

# `int(n)` and its kin match the subject itself.
_WHOLE = (bool, int, float, str, bytes, tuple)


@translates(ast.Match)
def _match(b: Builder, node: ast.Match) -> None:
    subject, scope = b.evaluate(node.subject, may_be_none=True), b.frame.source.scope

    def case(clause: ast.match_case, failed: MergePoint) -> AbstractValue:
        for name, item in _bind(b, clause.pattern, subject, failed).items():
            assign(b, ast.Name(name), item)
        if clause.guard:
            _require(b, condition(b, clause.guard), failed)
        b.execute(clause.body)
        return Static(None)

    end = MergePoint(b)
    _try_in_turn(b, [functools.partial(case, clause) for clause in node.cases], end, scope.assigned(node))
    end.arrive()
    end.close(scope.outliving(node))


def _try_in_turn(b: Builder, options: list[Option], end: MergePoint, names: Iterable[str]) -> None:
    """Each option that applies goes to `end`. The current path is then the one on which none did."""
    for option in options:
        if b.body is not None:
            failed = MergePoint(b)
            b.attempt(lambda option, failed: end.arrive(option(failed)), option, failed)
            failed.close(names)


def _require(b: Builder, flag: AbstractValue, failed: MergePoint) -> None:
    if not isinstance(flag, Static):
        fork(b, flag, False, failed.arrive)
    elif not flag.value:
        failed.arrive()
        raise DeadEnd


def _bind(b: Builder, pattern: ast.pattern, subject: AbstractValue, failed: MergePoint) -> Bindings:
    """The names that a pattern sets, on the path where it matches."""
    return b.visit(pattern, lambda b, _: _test(b, pattern, subject, failed))


def _test(b: Builder, pattern: ast.pattern, subject: AbstractValue, failed: MergePoint) -> Bindings:
    match pattern:
        case ast.MatchAs(pattern=inner, name=name):
            return (_bind(b, inner, subject, failed) if inner else {}) | ({name: subject} if name else {})
        case ast.MatchOr():
            return _any_of(b, pattern, subject, failed)
        case ast.MatchSingleton(value=None):
            _require(b, operators.identical(b, subject, Static(None)), failed)
            return {}
    if is_optional(subject):
        _require(b, subject.items[0], failed)
        subject = subject.items[1]
    match pattern:
        case ast.MatchValue():
            operands = b.frame.policy.compared(b, subject, b.evaluate(pattern.value))
            _require(b, truth(b, operators.compare(b, "eq", *operands)), failed)
            return {}
        case ast.MatchSingleton():
            _require(b, Static(number_type(subject) is BOOL), failed)
            _require(b, truth(b, subject) if pattern.value else operators.logical_not(b, subject), failed)
            return {}
        case ast.MatchSequence():
            pairs = _items(b, pattern.patterns, subject, failed)
        case ast.MatchClass():
            pairs = _fields(b, pattern, subject, failed)
        case _:
            raise CompileError("kernels have no dicts to match", "match a struct, as in `case Point(x=0):`")
    return {name: item for pair in pairs for name, item in _bind(b, *pair, failed).items()}


def _any_of(b: Builder, pattern: ast.MatchOr, subject: AbstractValue, failed: MergePoint) -> Bindings:
    names = b.frame.source.scope.assigned(pattern)

    def option(inner: ast.pattern, missed: MergePoint) -> AbstractValue:
        found = _bind(b, inner, subject, missed)
        return pack(found[name] for name in names)

    matched = MergePoint(b)
    _try_in_turn(b, [functools.partial(option, inner) for inner in pattern.patterns], matched, ())
    failed.arrive()
    values = matched.close(())
    if b.body is None:
        raise DeadEnd
    if isinstance(values, Conflict):
        raise CompileError(f"a name in this pattern {values.reason}", "give each alternative its own `case`")
    return dict(zip(names, values.items, strict=True))


def _items(
    b: Builder, patterns: list[ast.pattern], subject: AbstractValue, failed: MergePoint
) -> Iterable[tuple[ast.pattern, AbstractValue]]:
    """Python matches no array against a sequence's pattern, which is never what was meant."""
    if (
        is_array(subject)
        or getattr(subject, "range", None)
        or isinstance(getattr(subject, "peek", None), range)
    ):
        raise CompileError(f"a pattern of items does not apply to {describe(subject)}", "match `tuple(x)`")
    _require(b, Static(isinstance(subject, Aggregate) and subject.is_tuple), failed)
    items = list(subject.items)
    for at, pattern in enumerate(patterns):
        if isinstance(pattern, ast.MatchStar) and (end := at + len(items) - len(patterns) + 1) >= at:
            items[at:end] = [pack(items[at:end])]
            whole = ast.copy_location(ast.MatchAs(None, pattern.name), pattern)
            patterns = [*patterns[:at], whole, *patterns[at + 1 :]]
    _require(b, Static(len(items) == len(patterns)), failed)
    return zip(patterns, items, strict=True)


def _fields(
    b: Builder, pattern: ast.MatchClass, subject: AbstractValue, failed: MergePoint
) -> Iterable[tuple[ast.pattern, AbstractValue]]:
    given = b.evaluate(pattern.cls)
    cls = constant(given, "a pattern's class")
    if not isinstance(cls, type):
        raise CompileError(f"a pattern calls a class, not {describe(given)}")
    _require(b, b.call(isinstance, subject, given), failed)
    names: tuple[str | None, ...] = getattr(cls, "__match_args__", (None,) * issubclass(cls, _WHOLE))
    if len(pattern.patterns) > len(names):
        raise CompileError(
            f"{cls.__name__}() takes {len(names)} positional patterns, not {len(pattern.patterns)}"
        )
    wanted = [*names[: len(pattern.patterns)], *pattern.kwd_attrs]
    if len(set(wanted)) < len(wanted):
        raise CompileError(f"this pattern names a field of {cls.__name__} twice")
    fields = (subject if name is None else attribute(b, subject, name) for name in wanted)
    return zip([*pattern.patterns, *pattern.kwd_patterns], fields, strict=True)
