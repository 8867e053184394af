"""What every part of the rewriting of one module shares."""

from __future__ import annotations

from typing import Any

import libcst as cst

from forgec.translate import syntax
from forgec.translate.flow import Flow, Kind
from forgec.translate.imports import Imports
from forgec.translate.project import Module


class Context:
    def __init__(self, module: Module, flow: Flow) -> None:
        self.module, self.flow = module, flow
        self.imports = Imports(module)

    def fill(self, template: str, /, **values: Any) -> Any:
        """An expression from a template. The modules that it names get imported."""
        return syntax.fill(template, values, self.imports.spell)

    def may_be(self, node: cst.CSTNode, kind: Kind) -> bool:
        return kind in self.flow.kinds(self.module, node)

    def constant(self, node: Any) -> Any:
        """The value of a literal, or of a variable that is only ever that. Otherwise a node."""
        return syntax.literal(self.module.definition(node)[1])

    def bind(self, old: cst.Call, new: cst.Call, parameters: list[str]) -> dict[str, Any] | None:
        """Every parameter, with its rewritten argument or None. Reports a call whose arguments do not fit."""
        given = syntax.bind(new, parameters)
        if given is None:
            advice = f"write its arguments out, from: {', '.join(parameters) or 'none'}"
            self.module.report(old, f"cannot translate this call of `{self.module.code(old.func)}`", advice)
            return None
        return dict.fromkeys(parameters) | given
