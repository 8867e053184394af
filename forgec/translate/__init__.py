"""Rewrites numba-cuda programs as forgec ones, without running them.

`project` says what each name refers to, and `flow` which values are numba-cuda's objects. `rewriter` walks a
module with those answers. It takes names and calls from `tables`, and leaves `cuda.jit` to `jit`, host
objects to `objects`, and imports to `imports`. Arithmetic is not rewritten: `ported=True` keeps its meaning.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

import libcst as cst

from forgec.frontend.limits import deep_recursion
from forgec.translate.flow import Flow
from forgec.translate.project import Problem, Project
from forgec.translate.rewriter import rewrite

_SKIPPED = ("__pycache__", ".git", ".hg")


def files_of(path: Path) -> list[Path]:
    """A file, or those of a folder but for caches, version control and virtual environments."""
    if not path.is_dir():
        path.stat()
        return [path]
    files = []
    for folder, inner, names in os.walk(path):
        inner[:] = [n for n in inner if n not in _SKIPPED and not Path(folder, n, "pyvenv.cfg").exists()]
        files += [Path(folder, name) for name in names if Path(folder, name).is_file()]
    return sorted(files)


def translate(path: Path, files: list[Path]) -> tuple[dict[Path, bytes], list[Problem]]:
    """The new contents of the files that change, and what could not be translated."""
    project, changes = Project(), {}
    with deep_recursion():
        for file in files:
            if file.suffix == ".ipynb":
                _check_notebook(project, file)
            elif file.suffix == ".py" or file == path or _is_script(file):
                _read(project, file)
        flow = Flow(project)
        for module in project.modules:
            if not (tree := rewrite(module, flow)).deep_equals(module.tree):
                changes[module.path] = tree.bytes
    return changes, sorted(set(project.problems))


def _is_script(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(re.match(rb"#!.*python", stream.readline(256)))


def _check_notebook(project: Project, file: Path) -> None:
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        if re.search(rb"(from numba\b.*\bcuda|import numba\.cuda|@(\w+\.)?cuda\.jit)\b", line):
            advice = "export it with `jupyter nbconvert --to script`, and translate that"
            project.problems.append(Problem(file, number, "this notebook uses numba-cuda", advice))
            return


def _read(project: Project, file: Path) -> None:
    try:
        project.add(file, cst.parse_module(file.read_bytes()))
    except cst.ParserSyntaxError as error:
        project.problems.append(Problem(file, error.raw_line, "this does not parse", "it is left as it is"))
    except (SyntaxError, UnicodeError, cst.CSTValidationError) as error:
        project.problems.append(Problem(file, 1, f"this does not parse ({error})", "it is left as it is"))
