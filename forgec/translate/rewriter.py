"""The walk over one module. Children are rewritten before their parents."""

from __future__ import annotations

import re
from typing import Any

import libcst as cst
import libcst.matchers as m

from forgec.translate import functions, jit, objects, signatures, syntax, tables
from forgec.translate.context import Context
from forgec.translate.flow import Flow, compilers, enclosing_function
from forgec.translate.project import Binding, Module, is_cuda, is_setting

_KERNEL_TEXT = re.compile(r"\bdef .*\bcuda\.(grid|threadIdx|atomic)\b", re.DOTALL)
_WAITING = ("cas", "compare_and_swap", "exch")
_UFUNC_MAKERS = ("numba.vectorize", "numba.guvectorize")


def rewrite(module: Module, flow: Flow) -> cst.Module:
    rewriter = _Rewriter(Context(module, flow))
    return rewriter.c.imports.finish(module.tree.visit(rewriter), rewriter.imports)


class _Rewriter(cst.CSTTransformer):
    def __init__(self, c: Context) -> None:
        self.c, self.module = c, c.module
        self.imports: dict[cst.CSTNode, cst.CSTNode] = {}
        self._signatures = jit.named_signatures(c)

    def on_visit(self, node: cst.CSTNode) -> bool:
        return not (
            isinstance(node, cst.Import | cst.ImportFrom) or self._is_pointless(node) or self._is_type(node)
        )

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        old, new, c = original_node, updated_node, self.c
        if isinstance(old, cst.Import | cst.ImportFrom):
            self.imports[new] = old
        elif self._is_pointless(old):
            c.imports.gone.add(new := cst.Pass())
        elif isinstance(old, cst.BaseExpression):
            if (changed := self._expression(old, new)) is not None and changed is not new:
                new = syntax.in_place_of(old, self.module.parents[old], changed)
            return objects.iterated(c, old, new)
        elif isinstance(old, cst.SimpleStatementLine) and "#" in self.module.code(old):
            return new.with_changes(leading_lines=[*new.leading_lines, *syntax.lost_comments(old, new)])
        elif isinstance(old, cst.FunctionDef):
            return jit.decorated(c, old, new)
        elif isinstance(old, cst.AugAssign):
            return objects.update(c, old, new)
        elif isinstance(old, cst.With):
            return objects.synchronizing(c, old, new)
        elif isinstance(old, cst.While):
            return self._spinning(old, new)
        return new

    def _expression(self, old: Any, new: Any) -> Any:
        if self._is_type(old):
            return cst.SimpleString(repr(" ".join(self.module.code(old).split())).replace("'", '"'))
        match old:
            case cst.Name() if self.module.is_reference(old):
                return self._name(old)
            case cst.Attribute():
                return self._name(old) or objects.attribute(self.c, old, new)
            case cst.Call():
                return self._call(old, new)
            case cst.SimpleString() | cst.FormattedString() if self._is_source(old):
                advice = "translate that text too, and compile it with fc.from_source"
                self.module.report(old, "this string seems to hold a kernel's source", advice)
            case cst.Subscript():
                return objects.element(self.c, old, new)
            case cst.List() if "cuda.jit" in compilers(self.module, old) and self._is_searched(old):
                return cst.Tuple(new.elements)
        return None

    def _call(self, old: Any, new: Any) -> Any:
        name, parent = self.module.name_of(old.func), self.module.parents[old]
        if name == "cuda.jit":
            is_applied = isinstance(parent, cst.Decorator) or (self._is_called(old) and len(parent.args) == 1)
            return None if is_applied else jit.called(self.c, old, new)
        if (
            isinstance(old.func, cst.Call)
            and self.module.name_of(old.func.func) == "cuda.jit"
            and len(old.args) == 1
        ):
            return jit.called(self.c, old, new)
        if "cuda.jit" in compilers(self.module, old) and self._is_recursive(old):
            self.module.report(old, "every call in a kernel is inlined, so it cannot recurse", "write a loop")
        if name in _UFUNC_MAKERS and any(self.c.constant(arg.value) == "cuda" for arg in old.args):
            self.module.report(
                old, "cannot translate a ufunc for the GPU", "use stdlib.map, or write a kernel"
            )
        if name and (name in tables.CALLS or name in tables.SPECIAL) and self._applies(name, old):
            return functions.call(self.c, name, old, new)
        return objects.call(self.c, old, new)

    def _name(self, old: Any) -> Any:
        name, parent = self.module.name_of(old), self.module.parents[old]
        if name is None or not self._applies(name, old):
            return None
        longer = self.module.name_of(parent) if isinstance(parent, cst.Attribute) else None
        if name in tables.VALUES and longer not in tables.VALUES:
            return self.c.fill(tables.VALUES[name])
        if longer or not is_cuda(name) or any(name.startswith(f"{value}.") for value in tables.VALUES):
            return None
        if name in tables.CALLS or name in tables.SPECIAL:
            if self._is_called(old) or isinstance(parent, cst.Decorator):
                return None
            if (function := functions.value(self.c, name)) is not None:
                return function
        if name == "cuda" and isinstance(
            parent, cst.Comparison | cst.If | cst.IfExp | cst.BooleanOperation | cst.UnaryOperation
        ):
            return self.c.fill("fc")  # a test of whether the import worked
        advice = next(text for start, text in tables.ADVICE.items() if name.startswith(start))
        self.module.report(old, f"cannot translate `{name}`", advice)
        return None

    def _applies(self, name: str, node: cst.CSTNode) -> bool:
        """Where host code goes on using numba, numba's types stay, except inside kernels."""
        if is_cuda(name) or name.startswith("config.") or not self._may_reach_numba(node):
            return True
        calls = (outer for outer in self.module.ancestors(node) if isinstance(outer, cst.Call))
        return "cuda.jit" in compilers(self.module, node) or any(
            is_cuda(self.module.name_of(call.func)) for call in calls
        )

    def _is_type(self, node: cst.CSTNode) -> bool:
        """A signature or an array's type. Only numba could use one, so it turns into a string."""
        if node in self._signatures:
            return not self._may_reach_numba(node)
        if not isinstance(node, cst.Subscript | cst.Call | cst.Name | cst.Attribute):
            return False
        is_label = isinstance(node, cst.Name) and not self.module.is_reference(node)
        is_type = not is_label and signatures.is_compound_type(self.module, node)
        return is_type and not self._may_reach_numba(node)

    def _may_reach_numba(self, node: cst.CSTNode) -> bool:
        module = self.module
        *_, statement, _ = node, *module.ancestors(node)
        return module.uses_numba or bool(
            module.shared_with_numba
            and m.findall(
                statement, m.AssignTarget(m.Name(m.MatchIfTrue(module.shared_with_numba.__contains__)))
            )
        )

    def _is_pointless(self, node: Any) -> bool:
        """An alias, whose uses are written out, or a statement about numba-cuda's settings."""
        name_of = self.module.name_of
        match node:
            case cst.Assign(targets=[cst.AssignTarget(target=target)], value=value):
                is_alias = (
                    isinstance(target, cst.Name)
                    and is_cuda(name_of(value))
                    and name_of(target) == name_of(value)
                )
                return is_alias or (
                    isinstance(target, cst.Attribute)
                    and (is_setting(name_of(target)) or name_of(target) == "config.ENABLE_CUDASIM")
                )
            case cst.Expr(value=cst.Call(args=args)) if not self.module.uses_numba:
                return any(is_setting(name_of(arg.value)) for arg in args)
            case cst.Global():
                return "cuda.jit" in compilers(self.module, node)
        return False

    def _is_recursive(self, call: cst.Call) -> bool:
        caller, seen, waiting = enclosing_function(self.module, call), set(), [(self.module, call)]
        while waiting:
            module, call = waiting.pop()
            match module.meanings(call.func):
                case [Binding(home, cst.FunctionDef() as callee)] if callee not in seen:
                    seen.add(callee)
                    waiting += [(home, inner) for inner in home.calls.get(callee, [])]
        return caller in seen

    def _is_source(self, node: cst.CSTNode) -> bool:
        is_docstring = isinstance(self.module.parents[node], cst.Expr)
        return not is_docstring and bool(_KERNEL_TEXT.search(self.module.code(node)))

    def _is_called(self, node: cst.CSTNode) -> bool:
        return getattr(self.module.parents[node], "func", None) is node

    def _is_searched(self, node: cst.List) -> bool:
        """Python makes a tuple of the list in `for x in [...]` and in `x in [...]`."""
        return isinstance(self.module.parents[node], cst.For | cst.ComparisonTarget)

    def _spinning(self, old: cst.While, new: Any) -> Any:
        """A loop that waits for another thread has to let that one run."""
        tested, inside = (self._atomics(part) for part in (old.test, old.body))
        if not (tested or inside.intersection(_WAITING)):
            return new
        spin = cst.Expr(self.c.fill("fc.spin()"))
        line = cst.SimpleStatementLine([spin]) if isinstance(new.body, cst.IndentedBlock) else spin
        return new.with_changes(body=new.body.with_changes(body=[line, *new.body.body]))

    def _atomics(self, node: cst.CSTNode) -> set[str]:
        names = (self.module.name_of(call.func) or "" for call in m.findall(node, m.Call()))  # type: ignore[attr-defined]
        return {name.removeprefix("cuda.atomic.") for name in names if name.startswith("cuda.atomic.")}
