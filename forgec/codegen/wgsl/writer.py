"""Writes a program as a WGSL shader, once the passes have left only what WGSL has.

A workgroup has one dimension, because only then are subgroups runs of consecutive ranks. The block's sizes
and the bytes of dynamic shared memory are constants that the host sets for each pipeline.
"""

from __future__ import annotations

import itertools
import os
from collections import Counter

from forgec.codegen.wgsl import bindings, syntax
from forgec.codegen.wgsl.features import Features
from forgec.codegen.wgsl.jumps import Reach, Relayed, Unset, breakable_blocks
from forgec.codegen.wgsl.memory import Access
from forgec.ir.nodes import Block, Body, If, Jump, Loop, Program, Region, operands, walk
from forgec.ir.operations import Allocate, Bitcast, Call, Convert, Effect, Fma, Native, Op, Select
from forgec.ir.values import Buffer, Literal, Value
from forgec.types.scalars import BOOL, UINT32

_EXPRESSIONS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "shl": "{0} << {1}",
    "shr": "{0} >> {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "fma": "fma({0}, {1}, {2})",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "select": "select({2}, {1}, {0})",
}
_BUILT_INS = {
    "workgroup_id": "vec3<u32>",
    "local_invocation_index": "u32",
    "subgroup_invocation_id": "u32",
}
# A result that is used once goes unnamed, if its expression is shorter than this.
_INLINED = 48

Lines = list[str]


def _indented(header: str, lines: Lines) -> Lines:
    return [f"{header} {{", *(f"    {line}" for line in lines), "}"]


def _leaves(lines: Lines) -> bool:
    return bool(lines) and lines[-1] in ("break;", "continue;", "return;")


def _would_be_evaluated(op: Op) -> bool:
    """WGSL computes with literals as it compiles, and rejects an overflow even where no thread goes."""
    if isinstance(op, Access | Native) or not op.args or not isinstance(last := op.args[-1], Literal):
        return False
    if op.name in ("div", "rem") and last.number == 0:
        return True
    if op.name in ("shl", "shr") and not 0 <= last.number < last.type.bits:
        return True
    return all(isinstance(arg, Literal) for arg in op.args)


class Writer:
    def __init__(self, program: Program, features: Features) -> None:
        self.program, self.features = program, features
        self.symbol = f"{syntax.identifier(program.name)}_kernel"
        self._numbers = itertools.count()
        self._breakable = breakable_blocks(program)
        self._targets = {node.target for node in walk(program.body) if isinstance(node, Jump)}
        self._bound = bindings.bound_buffers(program)
        names = zip(program.parameters, bindings.argument_names(program), strict=True)
        self._names = {parameter.value: f"arguments.{name}" for parameter, name in names}
        self._uses = Counter(value for node in walk(program.body) for value in operands(node))
        self._buffers: dict[Value, Buffer] = {}
        self._declarations: dict[str, None] = {}
        self._functions: dict[str, None] = {}
        self._built_ins: set[str] = set()
        self._trial: Lines = []
        self._line: tuple[str, int] | None = None

    def module(self) -> str:
        body = self._statements(self.program.body, Reach())
        if self._trial and not self.features.runs_any_block:
            body[:0] = self._trial
        inputs = [
            f"@builtin({name}) {name}: {type_}"
            for name, type_ in _BUILT_INS.items()
            if name in self._built_ins
        ]
        header = (
            f"@compute @workgroup_size(block_x * block_y * block_z)\nfn {self.symbol}({', '.join(inputs)})"
        )
        kernel = "\n".join(_indented(header, body))
        support = syntax.support_for(kernel)
        if any("float64" in text for text in support):
            support.append(f"alias float64 = {'f64' if self.features.float64 else 'u64'};")
        parts = [
            bindings.sizes(),
            bindings.declare_arguments(self.program),
            "\n".join(self._declarations),
            kernel,
            *self._functions,
            *support,
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def _name(self, value: Value) -> str:
        return syntax.literal(value) if isinstance(value, Literal) else self._names[value]

    def _let(self, expression: str, lines: Lines) -> str:
        lines.append(f"let {(name := f'v{next(self._numbers)}')} = {expression};")
        return name

    # Control flow.

    def _statements(self, body: Body, reach: Reach) -> Lines:
        lines: Lines = []
        # A jump's arguments are always named, since it changes variables that an expression may read.
        used_here = {value for node in body if isinstance(node, Op | If) for value in operands(node)}
        for node in body:
            if isinstance(node, Op):
                self._operation(node, lines, used_here)
            elif isinstance(node, If):
                lines += self._branch(node, reach)
            elif isinstance(node, Jump):
                lines += self._jump(node, reach)
            else:
                assert isinstance(node, Block | Loop), "only lowered IR can be written"
                lines += self._region(node, reach)
        return lines

    def _branch(self, node: If, reach: Reach) -> Lines:
        """An arm that leaves goes first, and the other follows it with no `else`, which keeps nesting low."""
        if isinstance(node.condition, Literal):
            return self._statements(node.then if node.condition.number else node.otherwise, reach)
        test = self._name(node.condition)
        arms = [
            (test, self._statements(node.then, reach)),
            (f"!{test}", self._statements(node.otherwise, reach)),
        ]
        arms.sort(key=lambda arm: (not _leaves(arm[1]), not arm[1], len(arm[1]) if _leaves(arm[1]) else 0))
        (test, first), (_, second) = arms
        lines = _indented(f"if {test}", first)
        if _leaves(first) or not second:
            return lines + second if first else []
        return lines[:-1] + _indented("} else", second)

    def _region(self, node: Block | Loop, reach: Reach) -> Lines:
        lines = []
        for at, value in enumerate(node.values):
            if isinstance(value, Relayed):
                self._names[value] = self._names[value.destination]
                continue
            first = f" = {self._name(node.initial[at])}" if isinstance(node, Loop) else ""
            self._names[value] = name = f"v{next(self._numbers)}"
            lines.append(f"var {name}: {syntax.type_name(value.type)}{first};")
        body = self._statements(node.body, reach.inside(node, self._breakable))
        if isinstance(node, Loop) and node in self._targets:
            return lines + _indented("loop", body)
        if isinstance(node, Loop) or node in self._breakable:
            # `break` can leave a switch too, and drivers take much longer over a loop that runs once.
            return [*lines, "switch 0 { default {", *(f"    {line}" for line in body), "}}"]
        return lines + body

    def _jump(self, node: Jump, reach: Reach) -> Lines:
        target: Region | None = node.target
        if target is None:
            return ["return;"]
        lines: Lines = []
        pairs = zip(target.values, node.args, strict=True)
        named = ((self._name(value), self._name(arg)) for value, arg in pairs if not isinstance(arg, Unset))
        changes = {variable: text for variable, text in named if text != variable}
        # The values change at once, so one that another takes is copied first.
        new = [self._let(text, lines) if text in changes else text for text in changes.values()]
        lines += [f"{variable} = {text};" for variable, text in zip(changes, new, strict=True)]
        return lines + [[], ["break;"], ["continue;"]][reach.index(target)]

    # Operations.

    def _operation(self, op: Op, lines: Lines, used_here: set[Value]) -> None:
        if isinstance(op, Allocate):
            self._buffers[op.result] = op.buffer
            self._names[op.result] = f"{syntax.identifier(op.buffer.name)}_{next(self._numbers)}"
            return
        args = list(map(self._name, op.args))
        if _would_be_evaluated(op):
            args[-1] = self._let(args[-1], lines)
        expression = self._expression(op, args)
        is_pure = op.effects is Effect.NONE and not isinstance(op, Native)
        if is_pure and self._uses[op.result] == 1 and op.result in used_here and len(expression) < _INLINED:
            is_call = isinstance(op, Call | Convert | Bitcast | Select | Fma)
            self._names[op.result] = expression if is_call else f"({expression})"
            return
        if (line := op.origin.line) != self._line:
            self._line = line
            lines.append(f"// {ascii(os.path.basename(line[0]))[1:-1]}:{line[1]}")
        if not op.results:
            lines.append(f"{expression};")
        elif len(op.results) == 1:
            self._names[op.result] = self._let(expression, lines)
        else:
            vector = self._let(expression, lines)
            self._names.update(
                {result: f"{vector}.{lane}" for result, lane in zip(op.results, "xyzw", strict=True)}
            )

    def _expression(self, op: Op, args: list[str]) -> str:
        if isinstance(op, Access):
            return self._access(op, *args)
        if isinstance(op, Native):
            return self._native(op, args)
        if isinstance(op, Call):
            return f"{op.symbol}({', '.join(args)})"
        if isinstance(op, Convert | Bitcast):
            type_ = syntax.type_name(op.result.type)
            return f"{type_}({args[0]})" if isinstance(op, Convert) else f"bitcast<{type_}>({args[0]})"
        if op.name in ("shl", "shr") and op.result.type is not UINT32:
            is_named = _would_be_evaluated(op) or not isinstance(op.args[1], Literal)
            args[1] = f"u32({args[1]})" if is_named else args[1].rstrip("ilu")
        if op.name in ("div", "rem") and op.result.type.is_integer:
            return self._division(op, *args)
        is_flag = op.name == "xor" and op.result.type is BOOL
        return _EXPRESSIONS["ne" if is_flag else op.name].format(*args)

    def _division(self, op: Op, x: str, y: str) -> str:
        type_ = op.result.type
        is_native = type_.size < 8 or self.features.division64
        quotient = f"{x} / {y}" if is_native else f"{syntax.type_name(type_)}_div({x}, {y})"
        if op.name == "div":
            return quotient
        # Vulkan leaves `%` of negative numbers undefined.
        return f"{x} % {y}" if is_native and type_.kind == "u" else f"{x} - {quotient} * {y}"

    def _native(self, op: Native, args: list[str]) -> str:
        """Any other name is one of WGSL's functions, or one in `support.wgsl`."""
        name = op.symbol
        axis = op.args[0].number if op.args and isinstance(op.args[0], Literal) else None
        if name in _BUILT_INS:
            self._built_ins.add(name)
            return name if axis is None else f"{name}.{'xyz'[axis]}"
        if name == "block_dim" and axis is not None:
            return bindings.BLOCK_SIZES[axis]
        return f"arguments.grid_{axis}" if name == "grid_dim" else f"{name}({', '.join(args)})"

    def _access(self, op: Access, name: str, index: str, *values: str) -> str:
        cells, operation, cell = op.cells, op.operation, f"{name}[{index}]"
        buffer = self._buffers[op.args[0]]
        self._declarations[bindings.declare_buffer(buffer, name, cells, self._bound)] = None
        if buffer in self._bound and not self._trial:
            self._trial = bindings.answer_trial(name, cells)
        if cells.is_vector:
            is_whole = len(op.results or values) == 4
            cell = f"{name}[{index} / 4]" + ("" if is_whole else f"[{index} % 4]")
            values = (f"vec4({', '.join(values)})",) if is_whole else values
        if not cells.is_atomic:
            forms = {"load": "{0}", "store": "{0} = {1}", "store_bits": "{0} = ({0} & ~{1}) | {2}"}
            return forms[operation].format(cell, *values)
        if operation in bindings.LOOPS:
            self._functions[
                bindings.LOOPS[operation].format(name=name, word=syntax.type_name(cells.word))
            ] = None
            return f"{name}_{operation}({', '.join([index, *values])})"
        return f"atomic{operation.title()}({', '.join([f'&{cell}', *values])})"
