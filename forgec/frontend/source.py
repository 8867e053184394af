"""Finding the text of a function, and making sure that it is the text that Python compiled."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import linecache
import os
import re
import sys
import time
import tokenize
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from forgec.errors import CompileError, Location
from forgec.frontend.scopes import Definition, Scope

# These depend on how a function was compiled (alone or in a module), not on what it says.
_INCIDENTAL = {"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP", "RESUME", "CALL", "KW_NAMES"}
_NAME_FIELDS: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}
# What cloudpickle puts in place of a file's name.
_NAMELESS = "<dynamic-code>"
STARTED = time.time()


class File:
    """One version of a file's text."""

    def __init__(self, name: str, text: str, edited: bool) -> None:
        self.name = name
        self.edited = edited  # known to be newer than what Python imported
        self.text = text
        self.lines = text.split("\n")

    @functools.cached_property
    def _module(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text, self.name)
        except (SyntaxError, ValueError):
            return ast.Module([], [])

    @functools.cached_property
    def _compiled(self) -> list[CodeType]:
        try:
            with warnings.catch_warnings(action="ignore"):
                flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                return list(_nested_code(compile(self._module, self.name, "exec", flags, dont_inherit=True)))
        except SyntaxError:
            return []

    def definition(self, code: CodeType) -> Definition | None:
        """The innermost definition that starts where `code` does and holds all its instructions."""
        spans = [(p[0], p[2]) for p in code.co_positions() if p[0] and p[2] is not None and p[3]]
        found: list[ast.Lambda] = []
        for node in _nodes_on_line(self._module, code.co_firstlineno):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                if _first_line(node) == code.co_firstlineno:
                    return node
            elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
                body = node.body
                start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
                if node.lineno == code.co_firstlineno and all(start <= span < end for span in spans):
                    found.append(node)
        if not spans and len(found) > 1:
            # Python may keep no columns, as 3.12 does for a lambda that returns a constant.
            found = [node for node in found if _outline(_compiled_alone(node)) == _outline(code)]
        return found[-1] if found else None

    def compiles_to(self, code: CodeType, node: Definition) -> bool:
        peers = [
            c for c in self._compiled if (c.co_name, c.co_firstlineno) == (code.co_name, code.co_firstlineno)
        ]
        if code in peers:
            return True
        # pytest rewrites `assert` statements, so their lines cannot be compared.
        rewritten = any("@pytest_ar" in inner.co_names for inner in _nested_code(code))
        asserts = [n for n in ast.walk(node) if rewritten and isinstance(n, ast.Assert)]
        skipped = {line for n in asserts for line in range(n.lineno, (n.end_lineno or n.lineno) + 1)}
        return any(_meaning(peer, skipped) == _meaning(code, skipped) for peer in peers)

    def hides_an_edit(self, node: Definition) -> bool:
        """A variable's annotation is not in the bytecode, so an edit to it shows only in the dates."""
        return self.edited and any(isinstance(inner, ast.AnnAssign) for inner in ast.walk(node))

    def mangle(self, node: Definition) -> None:
        """Gives the private names in a method the prefix that Python gave them."""
        classes = [n.name for n in _nodes_on_line(self._module, node.lineno) if isinstance(n, ast.ClassDef)]
        prefix = classes[-1].lstrip("_") if classes else ""
        for inner in ast.walk(node) if prefix else ():
            field = _NAME_FIELDS.get(type(inner))
            if field and (name := getattr(inner, field)).startswith("__") and not name.endswith("__"):
                setattr(inner, field, f"_{prefix}{name}")


class Source:
    """A function's syntax tree, with where it came from."""

    def __init__(self, node: Definition, file: File, in_library: bool, scope: Scope | None = None) -> None:
        self.node = node
        self.file = file
        self.in_library = in_library
        self.name = getattr(node, "name", "<lambda>")
        self.positional = [parameter.arg for parameter in node.args.posonlyargs + node.args.args]
        self.scope = scope or Scope(node)
        self._nested: dict[Definition, Source] = {}

    def nested(self, node: Definition) -> Source:
        if node not in self._nested:
            self._nested[node] = Source(node, self.file, self.in_library, self.scope.nested[node])
        return self._nested[node]

    def locate(self, node: Any) -> Location:
        text = self.file.lines[node.lineno - 1]
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        # The parser counts columns in UTF-8 bytes.
        start, end = (len(text.encode()[:column].decode()) for column in (node.col_offset, end))
        return Location(self.file.name, node.lineno, self.name, text, start, end, self.in_library)


_versions: dict[str, list[File]] = {}
_sources: dict[tuple[str, CodeType], Source] = {}


def in_library(function: Any) -> bool:
    """Whether forgec itself defines this function, class or module. What it defines never changes."""
    if isinstance(function, FunctionType):
        module = function.__globals__.get("__name__")
    else:
        module = getattr(function, "__module__", None) or getattr(function, "__name__", None)
    return str(module).partition(".")[0] == "forgec"


def remember_text(name: str, text: str, edited: bool = False) -> None:
    versions = _versions.setdefault(name, [])
    text = re.sub(r"\r\n?", "\n", text)
    if all(version.text != text or version.edited > edited for version in versions):
        versions.append(File(name, text, edited))


def remember_file(function: FunctionType) -> None:
    """Keeps the text of a function's file as it is now, so that a later edit does no harm."""
    name = _file_name(function)
    try:
        with tokenize.open(name) as file:
            remember_text(name, file.read(), _edited_since_import(function))
    except (OSError, SyntaxError, UnicodeDecodeError):
        remember_text(name, "".join(linecache.getlines(name, function.__globals__)))


def _file_name(function: FunctionType) -> str:
    name = function.__code__.co_filename
    return function.__globals__.get("__file__", name) if name == _NAMELESS else name


def _edited_since_import(function: FunctionType) -> bool:
    """Whether the file changed while this process ran, and the bytecode that its import cached is older."""
    cached, changed = function.__globals__.get("__cached__"), os.path.getmtime(_file_name(function))
    written = cached and not sys.dont_write_bytecode and os.path.exists(cached)
    return bool(written) and max(STARTED, os.path.getmtime(cached or "")) < changed


def source_of(function: FunctionType) -> Source:
    code = function.__code__
    key = code.co_filename, code
    if key not in _sources:
        source = _search(function)
        if source is None:
            remember_file(function)
            source = _search(function)
        if source is None:
            raise _missing(function)
        _sources[key] = source
    return _sources[key]


def _search(function: FunctionType) -> Source | None:
    code, trusted = function.__code__, in_library(function)
    name = _file_name(function)
    files = sum(_versions.values(), []) if name == _NAMELESS else _versions.get(name, [])
    for file in reversed(files):
        node = file.definition(code)
        if node is not None and (trusted or (file.compiles_to(code, node) and not file.hides_an_edit(node))):
            file.mangle(node)
            return Source(node, file, trusted)
    return None


def _missing(function: FunctionType) -> CompileError:
    code = function.__code__
    where = f"{function.__name__} ({code.co_filename}:{code.co_firstlineno})"
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return CompileError(f"{where} is an async function", "use a plain def")
    if code.co_filename == _NAMELESS:
        return CompileError(
            f"{function.__name__} was pickled without its source", "send what uses it in `fc.portable(...)`"
        )
    if any(version.text for version in _versions[code.co_filename]):
        return CompileError(f"the source of {where} changed after it was imported", "reload the module")
    return CompileError(
        f"Python kept no source for {where}", "define it in a file or a notebook, or use fc.from_source"
    )


def _first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _nodes_on_line(node: ast.AST, line: int) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "lineno") or _first_line(child) <= line <= getattr(child, "end_lineno", line):
            yield child
            yield from _nodes_on_line(child, line)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for item in code.co_consts:
        if isinstance(item, CodeType):
            yield from _nested_code(item)


def _compiled_alone(node: ast.Lambda) -> CodeType:
    return list(_nested_code(compile(ast.Expression(node), "", "eval", dont_inherit=True)))[-1]


def _outline(code: CodeType) -> tuple[object, ...]:
    return code.co_code, repr(code.co_consts), code.co_names, code.co_varnames


def _meaning(code: CodeType, skipped_lines: set[int]) -> set[object]:
    """What a function does and where, in a form that does not depend on who compiled it."""
    steps: set[object] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for step in dis.get_instructions(code):
        position = step.positions
        if step.opname in _INCIDENTAL or not position or position.lineno in skipped_lines:
            continue
        if isinstance(step.argval, CodeType):
            steps.add(frozenset(_meaning(step.argval, skipped_lines)))
        elif step.opcode not in dis.hasjrel and step.argval is not None:
            steps.add((step.opname.replace("METHOD", "ATTR"), repr(step.argval), position))
        elif step.opname.startswith(("UNARY", "POP_JUMP")):
            steps.add((re.sub("_FORWARD|_BACKWARD", "", step.opname), position))
    return steps
