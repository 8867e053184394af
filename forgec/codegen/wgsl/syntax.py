"""How WGSL spells types, numbers and names, and the functions that shaders share."""

from __future__ import annotations

import functools
import re
from importlib import resources

import numpy as np

from forgec.ir.values import Literal
from forgec.types.scalars import BOOL, Scalar

_SUFFIXES = {"i32": "i", "u32": "u", "f32": "f", "i64": "li", "u64": "lu", "f64": "lf"}


def type_name(type_: Scalar) -> str:
    return "bool" if type_ is BOOL else f"{type_.kind}{type_.bits}"


def literal(value: Literal) -> str:
    type_, number, name = value.type, value.number, type_name(value.type)
    if type_ is BOOL:
        return "true" if number else "false"
    if type_.kind != "f":
        # A minus is an operator, and the least integer has no positive twin.
        is_least = number < 0 and number == type_.limits[0]
        return f"{name}({number + 1} - 1)" if is_least else f"{int(number)}{_SUFFIXES[name]}"
    with np.errstate(over="ignore"):
        number = type_.strong.cls(number)
    bits = int(number.view(f"u{type_.size}"))
    if np.finfo(number).smallest_normal <= abs(number) < np.inf:
        return f"{float(number)!r}{_SUFFIXES[name]}"
    # WGSL has no infinity or NaN, and a driver that saw a zero would take `x * 0` for 0.
    return f"{name}_from_bits({bits:#x}{_SUFFIXES[f'u{type_.bits}']})"


def identifier(text: str) -> str:
    """Part of a name, from any text. The caller adds a number, which keeps it apart from keywords."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text)).lstrip("0123456789_") or "x"


@functools.cache
def _library() -> dict[str, str]:
    """The text of each declaration in this folder's WGSL files, with its comment. Blank lines part them."""
    files = (resources.files(__package__) / name for name in ("support.wgsl", "float64.wgsl"))
    paragraphs = (each for file in files for each in file.read_text(encoding="utf-8").strip().split("\n\n"))
    declaration = re.compile(r"^(?:fn|const|struct|var<\w+>) (\w+)", re.MULTILINE)
    return {found[1]: each for each in paragraphs if (found := declaration.search(each))}


def support_for(code: str) -> list[str]:
    """The declarations that some code needs, directly or not."""
    library, texts = _library(), [code]
    needed: set[str] = set()
    for text in texts:
        new = (library.keys() & set(re.findall(r"\w+", text))) - needed
        needed |= new
        texts += [library[name] for name in new]
    return [text for name, text in library.items() if name in needed]
