"""Rewrite a numba-cuda file or folder as forgec source."""

from __future__ import annotations

import argparse
import difflib
import importlib.util
import shutil
import sys
from pathlib import Path


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a Python file, or a folder")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("-o", "--output", type=Path, metavar="OUT", help="the file or folder to write")
    action.add_argument("--diff", action="store_true", help="show the change, and write nothing")
    action.add_argument("--in-place", action="store_true", help="overwrite the input")


def run(options: argparse.Namespace) -> int:
    if importlib.util.find_spec("libcst") is None:
        raise ValueError("translating needs libcst: pip install 'forgec[translate]'")
    from forgec import translate

    files = translate.files_of(options.path)
    targets = _targets(options.path, files, options.output) if options.output else {f: f for f in files}
    changes, problems = translate.translate(options.path, files)
    for file, target in targets.items():
        if options.diff and file in changes:
            _show(file, changes[file])
        elif options.output:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # It may be a link to the input.
            target.write_bytes(changes[file] if file in changes else file.read_bytes())
            shutil.copymode(file, target)
        elif file in changes:
            target.write_bytes(changes[file])
    for problem in problems:
        print(problem, file=sys.stderr)
    print(f"Files changed: {len(changes)}. Left to do by hand: {len(problems)}.", file=sys.stderr)
    return int(bool(problems))


def _targets(path: Path, files: list[Path], output: Path) -> dict[Path, Path]:
    if path.is_dir():
        if output.resolve() != path.resolve():
            # An earlier run may have left its output inside the input.
            inside = output.resolve().is_relative_to(path.resolve())
            files[:] = [f for f in files if not (inside and f.resolve().is_relative_to(output.resolve()))]
        targets = {file: output / file.relative_to(path) for file in files}
    else:
        targets = {path: output / path.name if output.is_dir() else output}
    if {target.resolve() for target in targets.values()} & {file.resolve() for file in files}:
        raise ValueError(f"writing to {output} would overwrite the input: pass --in-place if you mean that")
    return targets


def _show(file: Path, changed: bytes) -> None:
    old, new = (importlib.util.decode_source(text).splitlines() for text in (file.read_bytes(), changed))
    print(*difflib.unified_diff(old, new, str(file), str(file), lineterm=""), sep="\n")
