"""Loads object code into this process, and compiles the support functions that it calls."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from forgec.backends.cpu import scheduler
from forgec.backends.target import Target
from forgec.codegen import llvm
from forgec.codegen.writer import Writer
from forgec.errors import InternalError
from forgec.frontend import kernels
from forgec.frontend.arguments import flatten
from forgec.frontend.builder import Options
from forgec.tree.nodes import Op

_library_numbers = itertools.count()


class _SupportWriter(Writer):
    """A plain C function. Its first parameter is the table of threads."""

    narrows = False

    def native(self, op: Op) -> None:
        self.bind(op.results[0], f"%{op.detail.symbol}")

    def module(self) -> str:
        parameters = ", ".join(["ptr %threads", *self.parameter_list()])
        body = self.function_body()
        return f"{self.preamble()}\ndefine void @{self.symbol}({parameters}) {{\n{body}\n}}"


@functools.cache
def _jit(target: Target) -> Any:
    return llvm.binding().create_lljit_compiler(suppress_errors=True)


def load(target: Target, code: bytes, symbol: str, imports: dict[str, int]) -> tuple[int, Any]:
    """The address of `symbol`, and the object that keeps the code loaded."""
    builder = (
        llvm.binding().JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
    )
    for name, address in imports.items():
        builder.import_symbol(name, address)
    try:
        library = builder.link(_jit(target), f"forgec{next(_library_numbers)}")
    except RuntimeError as error:
        raise InternalError(f"cannot link {symbol}: {error}") from None
    return library[symbol], library


@functools.cache
def _support(target: Target, function: Callable[..., None], **examples: Any) -> tuple[int, Any]:
    leaves: list[Any] = [function]
    signature = tuple((name, flatten(value, False, _no_array, leaves)) for name, value in examples.items())
    program, _ = kernels.lower(kernels.Call(signature, leaves, _no_array), target, Options(), {})
    writer = _SupportWriter(program, Options(), overlapping=True)
    module = llvm.parse(writer.module(), target.machine, [], writer.symbol)
    llvm.optimize(module, target.machine, level=1, vectorize=False)
    return load(target, target.emit(module), writer.symbol, {})


def scheduler_address(target: Target) -> int:
    return _support(target, scheduler.schedule, count=2**40)[0]


def _no_array(value: Any) -> None:
    return None
