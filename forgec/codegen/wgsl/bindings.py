"""A shader's interface: its arguments and buffers, as the shader declares them and the host binds them."""

from __future__ import annotations

from forgec.codegen.wgsl import syntax
from forgec.codegen.wgsl.grid import GRID_WORDS
from forgec.codegen.wgsl.memory import Cells
from forgec.ir import analysis
from forgec.ir.nodes import Program
from forgec.ir.values import AddressSpace, Buffer

# The arguments start with the grid's words and two zeros, and the kernel's own follow from this byte on.
HEADER_BYTES = 32
BLOCK_SIZES = "block_x", "block_y", "block_z"

_STORE_BITS = """\
fn {name}_store_bits(at: u32, mask: {word}, bits: {word}) {{
    loop {{
        let old = atomicLoad(&{name}[at]);
        if atomicCompareExchangeWeak(&{name}[at], old, (old & ~mask) | bits).exchanged {{ return; }}
    }}
}}"""
_CAS = """\
fn {name}_cas(at: u32, expected: {word}, wanted: {word}) -> {word} {{
    var old: {word};
    loop {{
        let outcome = atomicCompareExchangeWeak(&{name}[at], expected, wanted);
        old = outcome.old_value;
        if outcome.exchanged || old != expected {{ break; }}
    }}
    return old;
}}"""
# The atomic operations that take a loop. A function cannot take a pointer to a binding, so each has its own.
LOOPS = {"store_bits": _STORE_BITS, "cas": _CAS}


def sizes(block: tuple[int, int, int] = (64, 1, 1), dynamic_bytes: int = 16) -> str:
    """A shader's first paragraph, which the host replaces for each launch's sizes.

    They are not `override`s, because naga evaluates more in a shader that has those, and fails on 64 bits.
    """
    named = *zip(BLOCK_SIZES, block, strict=True), ("dynamic_bytes", dynamic_bytes)
    return "\n".join(f"const {name} = {size}u;" for name, size in named)


def bound_buffers(program: Program) -> list[Buffer]:
    """Those that the host binds, from binding 1 on. Binding 0 has the arguments."""
    spaces = AddressSpace.GLOBAL, AddressSpace.CONSTANT
    return [buffer for space in spaces for buffer in analysis.allocations(program, space)]


def argument_names(program: Program) -> list[str]:
    arrays = {p.slot: p.buffer.name for p in program.parameters if p.buffer and p.slot is not None}
    return [
        f"{syntax.identifier(f'{arrays[p.slot]} {p.part}' if p.slot in arrays else p.part)}_{at}"
        for at, p in enumerate(program.parameters)
    ]


def declare_arguments(program: Program) -> str:
    members = [f"grid_{at}: u32" for at in range(GRID_WORDS)]
    members += "zero: u32", "wide_zero: u64"
    for name, parameter in zip(argument_names(program), program.parameters, strict=True):
        members.append(f"{name}: {syntax.type_name(parameter.value.type)}")
    lines = "".join(f"    {member},\n" for member in members)
    return f"struct Arguments {{\n{lines}}}\n\n@group(0) @binding(0) var<uniform> arguments: Arguments;"


def answer_trial(name: str, cells: Cells) -> list[str]:
    """A shader's first lines, which set a word of a binding if the arguments are all zero."""
    store = f"atomicStore(&{name}[0], 1)" if cells.is_atomic else f"{name}[0] = {cells!r}(1)"
    return [
        "// With an empty grid, the host tests whether the device runs blocks of this size.",
        f"if arguments.grid_0 == 0u {{ {store}; return; }}",
    ]


def declare_buffer(buffer: Buffer, name: str, cells: Cells, bound: list[Buffer]) -> str:
    if buffer in bound:
        # wgpu lets two bindings share an allocation only if both may write, and any two arrays may share one.
        place = f"@group(0) @binding({bound.index(buffer) + 1})"
        return f"{place} var<storage, read_write> {name}: array<{cells!r}>;"
    size = cells.word.size * (4 if cells.is_vector else 1)
    count = f"dynamic_bytes / {size}" if buffer.size is None else max(-(-buffer.size // size), 1)
    space = "workgroup" if buffer.space is AddressSpace.SHARED else "private"
    return f"var<{space}> {name}: array<{cells!r}, {count}>;"
