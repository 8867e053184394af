"""Writes a program's control flow as LLVM IR. A backend's subclass wraps it into a module."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import ClassVar

from forgec.codegen import abi, syntax
from forgec.codegen.debug_info import DebugInfo
from forgec.codegen.operations import OPERATIONS
from forgec.frontend.builder import Options
from forgec.tree import analysis
from forgec.tree.nodes import Block, Body, Buffer, If, Jump, Literal, Loop, Op, Program, Space, Value


class Writer:
    address_spaces: ClassVar[dict[Space, int]] = dict.fromkeys(Space, 0)
    sync_scopes: ClassVar[dict[str, str]] = {}
    # Whether 64-bit arithmetic costs more, so that it pays to do it in 32 bits where the bounds allow.
    narrows: ClassVar[bool] = True
    # What any inline assembly may change without saying so.
    clobbers: tuple[str, ...] = ()

    def __init__(self, program: Program, options: Options, overlapping: bool) -> None:
        self.program = program
        self.options = options
        self.symbol = syntax.symbol(program.name)
        self.unaliased = set() if overlapping else analysis.unaliased(program)
        self.debug = DebugInfo(self.symbol, program.trace[0]) if options.lineinfo else None
        self.globals: dict[str, None] = {}  # declarations and variables, in order
        self.lines: list[str] = []
        self._numbers = itertools.count()
        self._operands: dict[Value, str] = {}
        self._low_halves: dict[Value, str] = {}
        self._pointers: dict[Buffer, str] = {}
        self._allocas: list[str] = []
        self._labels: dict[Block | Loop, str] = {}
        self._incoming: dict[Block | Loop, list[tuple[str, list[str]]]] = {}
        self._label = "entry"
        self._suffix = ""

    # What a backend supplies.

    def module(self) -> str:
        raise NotImplementedError

    def native(self, op: Op) -> None:
        raise NotImplementedError(op.detail.symbol)

    def operation(self, op: Op) -> None:
        OPERATIONS[op.name](self, op)

    def begin(self, loop: Loop | None) -> None:
        """Comes before the body of a loop, or with None, before the program's."""

    def stop(self) -> None:
        self.add("ret void")

    def shared_memory(self, buffer: Buffer, name: str) -> str:
        space = f"addrspace({self.address_spaces[Space.SHARED]})"
        if buffer.size is None:
            self.globals[f"@dynamic_shared = external {space} global [0 x i8], align {buffer.alignment}"] = (
                None
            )
            return "@dynamic_shared"
        self.globals[
            f"@{name} = internal {space} global [{buffer.size} x i8] undef, align {buffer.alignment}"
        ] = None
        return f"@{name}"

    # The pieces of a module.

    def parameter_list(self, attributes: bool = True) -> list[str]:
        """The kernel's parameters, as `abi` lays them out."""
        declared = []
        for at, parameter in enumerate(self.program.parameters):
            passed = abi.passed_as(parameter.value)
            words = [self.type(parameter.value) if passed is None else syntax.scalar_type(passed)]
            if parameter.buffer and attributes:
                words += ["noalias"] * (parameter.buffer in self.unaliased)
                words.append(f"align {parameter.buffer.alignment}")
            declared.append(f"{' '.join(words)} %p{at}")
        return declared

    def function_body(self) -> str:
        """The program's basic blocks, after whatever has been added already."""
        self._receive_parameters()
        self.begin(None)
        self._write(self.program.body)
        return "\n".join(["entry:", *self._allocas, *self.lines])

    def attachment(self) -> str:
        return f" !dbg {self.debug.subprogram}" if self.debug else ""

    def preamble(self) -> str:
        return "\n".join([*self.globals, *(self.debug.lines() if self.debug else ())])

    # What operations are written with.

    def type(self, value: Value) -> str:
        if isinstance(value.type, Space):
            space = self.address_spaces[value.type]
            return f"ptr addrspace({space})" if space else "ptr"
        return syntax.scalar_type(value.type)

    def operand(self, value: Value) -> str:
        return syntax.constant(value) if isinstance(value, Literal) else self._operands[value]

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.type(value)} {self.operand(value)}" for value in values)

    def low_half(self, value: Value) -> str:
        if isinstance(value, Literal):
            return str(value.number)
        return self._low_halves.get(value) or self.compute(f"trunc i64 {self.operand(value)} to i32")

    def add(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}{self._suffix}")

    def compute(self, instruction: str) -> str:
        name = self.new_name("%v")
        self.add(f"{name} = {instruction}")
        return name

    def bind(self, value: Value, operand: str) -> None:
        self._operands[value] = operand

    def bind_low_half(self, value: Value, operand: str) -> None:
        self._low_halves[value] = operand
        self.bind(value, self.compute(f"{syntax.extension(value.bounds)} i32 {operand} to i64"))

    def call(self, symbol: str, result: str, args: Iterable[Value], attributes: str = "") -> str:
        """Declares a function, and gives the instruction that calls it."""
        args = tuple(args)
        self.globals[f"declare {result} @{symbol}({', '.join(map(self.type, args))})"] = None
        return f"call {result} @{symbol}({self.typed(args)}) {attributes}"

    def new_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def start(self, label: str) -> None:
        self._label = label
        self.lines.append(f"{label}:")

    def memory(self, buffer: Buffer) -> str:
        """The pointer to an allocation."""
        if buffer not in self._pointers:
            name = self.new_name(buffer.space.value)
            if buffer.space is Space.SHARED:
                pointer = self.shared_memory(buffer, name)
            elif buffer.contents is not None:
                pointer, space = f"@{name}", self.address_spaces[buffer.space]
                table = f"[{buffer.size} x i8] c{syntax.quoted(buffer.contents)}, align {buffer.alignment}"
                self.globals[f"{pointer} = internal addrspace({space}) constant {table}"] = None
            else:
                pointer, space = f"%{name}", self.address_spaces[buffer.space]
                self.at_entry(
                    f"{pointer} = alloca [{buffer.size} x i8], align {buffer.alignment}, addrspace({space})"
                )
            self._pointers[buffer] = pointer
        return self._pointers[buffer]

    def at_entry(self, instruction: str) -> None:
        self._allocas.append(f"  {instruction}")

    # Control flow.

    def _receive_parameters(self) -> None:
        alignments = {p.slot: p.buffer.alignment for p in self.program.parameters if p.buffer}
        for at, parameter in enumerate(self.program.parameters):
            value, operand = parameter.value, f"%p{at}"
            width = "i32" if syntax.fits_a_word(value) else "i64"
            if parameter.part == "strides":
                # This changes nothing, but tells LLVM how rows are aligned.
                operand = self.compute(f"and {width} {operand}, {-alignments[parameter.slot]}")
            elif self.type(value) == "i1":
                operand = self.compute(f"icmp ne i8 {operand}, 0")
            (self.bind_low_half if width == "i32" else self.bind)(value, operand)

    def _write(self, body: Body) -> None:
        for node in body:
            if isinstance(node, Op):
                if self.debug:
                    self._suffix = f", !dbg {self.debug.location(*node.line)}"
                self.operation(node)
            elif isinstance(node, If):
                then, otherwise = self.new_name("then"), self.new_name("else")
                self.add(f"br i1 {self.operand(node.condition)}, label %{then}, label %{otherwise}")
                for label, arm in ((then, node.then), (otherwise, node.otherwise)):
                    self.start(label)
                    self._write(arm)
            elif isinstance(node, Jump):
                self._jump(node.target, node.args) if node.target else self.stop()
            else:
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
            self.begin(node)
            self._write(node.body)
        self.lines[phis] = "\n".join(
            f"  {name} = phi {'i32' if self._is_narrow(value) else self.type(value)} "
            + ", ".join(f"[{args[at]}, %{label}]" for label, args in self._incoming[node])
            for at, (value, name) in enumerate(zip(node.values, names, strict=True))
        )

    def _jump(self, target: Block | Loop, args: list[Value]) -> None:
        pairs = zip(target.values, args, strict=True)
        operands = [
            self.low_half(arg) if self._is_narrow(value) else self.operand(arg) for value, arg in pairs
        ]
        self._incoming[target].append((self._label, operands))
        self.add(f"br label %{self._labels[target]}")

    def _is_narrow(self, value: Value) -> bool:
        return self.narrows and syntax.fits_a_word(value)
