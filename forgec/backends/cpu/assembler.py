"""A user's inline assembly. It is tried in another process, because LLVM ends the one in which it fails."""

from __future__ import annotations

import dataclasses
import re
import subprocess
import sys

from forgec.codegen.llvm import library
from forgec.codegen.llvm.target import LlvmTarget
from forgec.compiler import cache
from forgec.errors import CompileError
from forgec.ir.operations import Assembly, Op

_TRIAL = """
import sys
import llvmlite.binding as llvm
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.initialize_native_asmparser()
machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(*sys.argv[2:4], 2, *sys.argv[4:])
machine.emit_object(llvm.parse_assembly(sys.stdin.read()))
"""
# `$$` is a dollar. An operand before a dot, as in `$0.4s`, is a vector register.
_OPERAND = re.compile(r"\$\$|\$(?:(\d++)|\{(\d+)\})(?!\.)")


def is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


def with_arm_widths(op: Assembly) -> Assembly:
    """Gives each operand a modifier, since on Arm LLVM otherwise names the whole register: `x0` or `v0`."""
    operands, constraints = (*op.results, *op.args), op.constraints.split(",")

    def sized(match: re.Match[str]) -> str:
        if match[0] == "$$" or constraints[at := int(match[1] or match[2])] == "n":
            return match[0]
        constraint = constraints[int(constraints[at])] if constraints[at].isdigit() else constraints[at]
        narrow, wide = "sd" if constraint.endswith("w") else "wx"
        return f"${{{at}:{wide if operands[at].type.size == 8 else narrow}}}"

    return dataclasses.replace(op, text=_OPERAND.sub(sized, op.text))


def try_assembly(target: LlvmTarget, op: Op, module: str) -> None:
    """Raises a `CompileError` at `op` unless `module`, which holds only that, assembles."""
    # llvmlite has only the host's assembler.
    if is_arm(target.triple) and not is_arm(library.binding().get_process_triple()):
        message = f"assembly for {target.name} compiles only on an Arm processor"
        raise CompileError(message, None, op.origin.trace)
    machine = target.triple, target.processor, target.features, *target.models

    def assemble() -> bytes:
        command = [sys.executable, "-c", _TRIAL, *machine]
        done = subprocess.run(command, input=module, capture_output=True, text=True, errors="replace")
        if done.returncode or "error:" in done.stderr:
            reason = done.stderr.rpartition("error:")[2].strip().partition("\n")[0]
            hint = 'give each backend its own assembly with `@fc.override(function, target="cuda")`'
            raise CompileError(f"the CPU's assembler rejects this assembly: {reason}", hint, op.origin.trace)
        return b"accepted"

    cache.fetch(("trial", *machine, module), assemble)
