"""Writes a program's control flow as LLVM IR. A backend's subclass wraps it into a module."""

from __future__ import annotations

from forgec.codegen.llvm import syntax
from forgec.codegen.llvm.debug_info import DebugInfo
from forgec.codegen.llvm.function import Function
from forgec.codegen.llvm.instructions import INSTRUCTIONS
from forgec.compiler import abi
from forgec.ir import analysis
from forgec.ir.nodes import Block, Body, If, Jump, Loop, Program, Region
from forgec.ir.operations import Op, Unlikely
from forgec.ir.values import Value
from forgec.options import Options

_FIRST_LOOP_ID = 10**8  # past the numbers of the debug information
# The weights of a branch, by how often it takes its first label.
LIKELY, UNLIKELY = '!{!"branch_weights", i32 2000, i32 1}', '!{!"branch_weights", i32 1, i32 2000}'


class Writer(Function):
    tensor_map_type = "ptr"

    def __init__(self, program: Program, options: Options, overlapping: bool) -> None:
        super().__init__(options)
        self.program = program
        self.symbol = syntax.symbol(program.name)
        self.unaliased = set() if overlapping else analysis.unaliased(program)
        self.debug = DebugInfo(self.symbol, program.origin.location) if options.lineinfo else None
        self._labels: dict[Region, str] = {}
        self._incoming: dict[Region, list[tuple[str, list[str]]]] = {}

    # What a backend supplies.

    def module(self) -> str:
        raise NotImplementedError

    def operation(self, op: Op) -> None:
        INSTRUCTIONS[type(op)](self, op)

    def stop(self) -> None:
        self.add("ret void")

    # The pieces of a module.

    def parameter_list(self, attributes: bool = True) -> list[str]:
        """The kernel's parameters, as `abi` lays them out."""
        declared = []
        for at, parameter in enumerate(self.program.parameters):
            passed = abi.passed_as(parameter.value)
            words = [self.type(parameter.value) if passed is None else syntax.scalar_type(passed)]
            if parameter.tiling:
                words = [self.tensor_map_type]
            elif parameter.buffer and attributes:
                words += ["noalias"] * (parameter.buffer in self.unaliased)
                words.append(f"align {parameter.buffer.alignment}")
            declared.append(f"{' '.join(words)} %p{at}")
        return declared

    def function_body(self) -> str:
        """The program's basic blocks, after whatever has been added already."""
        self._receive_parameters()
        self._write(self.program.body)
        return "\n".join(["entry:", *self._allocas, *self.lines])

    def attachment(self) -> str:
        return f" !dbg {self.debug.subprogram}" if self.debug else ""

    def preamble(self) -> str:
        return "\n".join([*self.globals, *(self.debug.lines() if self.debug else ())])

    # Control flow.

    def _receive_parameters(self) -> None:
        alignments = {p.slot: p.buffer.alignment for p in self.program.parameters if p.buffer}
        for at, parameter in enumerate(self.program.parameters):
            value, operand = parameter.value, f"%p{at}"
            width = "i32" if abi.fits_a_word(value) else "i64"
            if parameter.part == "strides":
                # This changes nothing, but tells LLVM how rows are aligned.
                operand = self.compute(f"and {width} {operand}, {-alignments.get(parameter.slot, 1)}")
            elif parameter.tiling:
                operand = self.compute(f"ptrtoint ptr {operand} to i64")
            elif self.type(value) == "i1":
                operand = self.compute(f"icmp ne i8 {operand}, 0")
            (self.bind_low_half if width == "i32" else self.bind)(value, operand)

    def _write(self, body: Body) -> None:
        for node in body:
            if isinstance(node, Op):
                if self.debug:
                    self._suffix = f", !dbg {self.debug.location(*node.origin.line)}"
                self.operation(node)
            elif isinstance(node, If):
                then, otherwise = self.new_name("then"), self.new_name("else")
                self.add(f"br i1 {self.operand(node.condition)}, label %{then}, label %{otherwise}")
                if isinstance(node.otherwise[0], Unlikely) or isinstance(node.then[0], Unlikely):
                    self.lines[-1] += f", !prof {UNLIKELY if isinstance(node.then[0], Unlikely) else LIKELY}"
                for label, arm in ((then, node.then), (otherwise, node.otherwise)):
                    self.start(label)
                    self._write(arm)
            elif isinstance(node, Jump):
                self._jump(node.target, node.args) if node.target else self.stop()
            else:
                assert isinstance(node, Block | Loop), "only lowered IR can be written"
                self._write_region(node)

    def _write_region(self, node: Block | Loop) -> None:
        self._labels[node] = self.new_name("loop" if isinstance(node, Loop) else "after")
        self._incoming[node] = []
        if isinstance(node, Loop):
            self._jump(node, node.initial)
        else:
            self._write(node.body)
        self.start(self._labels[node])
        phis = len(self.lines)
        self.lines.append("")
        names = [self.new_name("%v") for _ in node.values]
        for value, name in zip(node.values, names, strict=True):
            (self.bind_low_half if self._is_narrow(value) else self.bind)(value, name)
        if isinstance(node, Loop):
            self._write(node.body)
        self.lines[phis] = "\n".join(
            f"  {name} = phi {'i32' if self._is_narrow(value) else self.type(value)} "
            + ", ".join(f"[{args[at]}, %{label}]" for label, args in self._incoming[node])
            for at, (value, name) in enumerate(zip(node.values, names, strict=True))
        )

    def _jump(self, target: Region, args: list[Value]) -> None:
        pairs = zip(target.values, args, strict=True)
        operands = [
            self.low_half(arg) if self._is_narrow(value) else self.operand(arg) for value, arg in pairs
        ]
        self._incoming[target].append((self._label, operands))
        self.add(f"br label %{self._labels[target]}")
        if isinstance(target, Loop) and target.unroll and args is not target.initial:
            self.lines[-1] += f", !llvm.loop {self._unrolling_hint(target.unroll)}"

    def _unrolling_hint(self, count: int) -> str:
        name = f"!{_FIRST_LOOP_ID + len(self.globals)}"
        # Only for a loop that must end does LLVM work out the count, and drop the tests between the copies.
        hints = f'!{{!"llvm.loop.unroll.count", i32 {count}}}, !{{!"llvm.loop.mustprogress"}}'
        if count == 1:
            hints = '!{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.vectorize.enable", i1 false}'
        self.globals[f"{name} = distinct !{{{name}, {hints}}}"] = None
        return name

    def _is_narrow(self, value: Value) -> bool:
        return self.narrows and abi.fits_a_word(value)
