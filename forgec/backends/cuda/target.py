"""Compiling for NVIDIA GPUs. Needs no GPU and no toolkit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from forgec.backends.cuda import divisions, draining, errata, pairing, ptxas, unrolling, versions, waits
from forgec.codegen.llvm.target import LlvmTarget
from forgec.codegen.llvm.writer import Writer
from forgec.compiler import abi
from forgec.compiler.target import Limits, Module, Pass, Target, Usage
from forgec.errors import DeviceError
from forgec.ir.nodes import Program
from forgec.ir.operations import Assembly
from forgec.ir.values import AddressSpace
from forgec.options import Options
from forgec.types.scalars import Scalar

# The oldest PTX that serves each architecture, since a driver refuses PTX newer than itself; the CUDA
# release that brought that PTX, as the driver numbers it; and the KiB of shared memory for a block.
ARCHITECTURES = {
    75: (70, 11000, 64),
    80: (70, 11000, 163),
    86: (71, 11010, 99),
    87: (74, 11040, 163),
    89: (78, 11080, 99),
    90: (78, 11080, 227),
    100: (86, 12080, 227),
    103: (88, 12090, 227),
    110: (90, 13000, 227),
    120: (87, 12080, 99),
    121: (88, 12090, 99),
}
# A kernel with this instruction waits for earlier launches by itself, so it may start before they end.
AWAIT_LAUNCHES = "griddepcontrol.wait"


class CudaWriter(Writer):
    address_spaces = {
        AddressSpace.GLOBAL: 1,
        AddressSpace.SHARED: 3,
        AddressSpace.LOCAL: 0,
        AddressSpace.CONSTANT: 1,
        AddressSpace.GENERIC: 0,
    }
    # Without `grid_constant`, taking its address would copy it to local memory, which TMA cannot read.
    tensor_map_type = (
        f'ptr byval([{abi.TENSOR_MAP_BYTES} x i8]) align {abi.TENSOR_MAP_ALIGNMENT} "nvvm.grid_constant"'
    )

    def unlikely(self) -> None:
        # LLVM would drop an empty block, and set the values that it passes on ahead of the branch.
        self.add('call void asm sideeffect "", ""() nounwind willreturn memory(inaccessiblemem: readwrite)')

    def _uses(self, instruction: str) -> bool:
        return any(isinstance(op, Assembly) and instruction in op.text for op in self.program.ops())

    def module(self) -> str:
        # ptxas ignores `setmaxnreg` unless both bounds tell it how many registers a thread starts with.
        bounds = {
            "maxntid": self.options.max_threads,
            "minctasm": self.options.min_blocks or int(self._uses("setmaxnreg")),
        }
        # An earlier launch may still write any array. ptxas would move a read-only load above the wait.
        if self._uses(AWAIT_LAUNCHES):
            self.unaliased = set()
        attributes = "".join(f' "nvvm.{name}"="{value}"' for name, value in bounds.items() if value)
        if self.options.cluster > 1:
            attributes += f' "nvvm.cluster_dim"="{self.options.cluster},1,1"'
        header = (
            f"define ptx_kernel void @{self.symbol}({', '.join(self.parameter_list())}) convergent nounwind"
        )
        body = self.function_body()
        return f"{self.preamble()}\n{header}{attributes}{self.attachment()} {{\n{body}\n}}\n"


class CudaTarget(LlvmTarget):
    family = "cuda"
    writer = CudaWriter
    triple = "nvptx64-nvidia-cuda"
    loads_from_ir = False
    binary_suffixes = (".ptx",)

    def __init__(self, architecture: int) -> None:
        ptx_version, self.oldest_driver, shared_kib = ARCHITECTURES[architecture]
        self.architecture = architecture
        self.has_tma = architecture >= 90
        self.name = self.processor = f"sm_{architecture}"
        self.features = f"+ptx{ptx_version}"
        self.limits = Limits(shared_bytes=1024 * shared_kib)

    def constraints(self, type_: Scalar) -> tuple[str, ...]:
        letters = {1: "", 2: "h", 4: "fr", 8: "dl"}[type_.size]
        return tuple(letters if type_.kind == "f" else letters[-1:])

    def libraries(self, text: str) -> list[bytes]:
        return [_libdevice()] if "@__nv_" in text else []

    def passes(self, options: Options, overlapping: bool) -> dict[str, Pass]:
        return {
            **({} if options.math == "fast" else {"divisions": divisions.group_divisions}),
            "pairing": pairing.pair_bfloat16s,
            "unrolling": unrolling.mark_unrolled,
            "waits": waits.sink_waits,
            "draining": draining.drain_before_failure,
        }

    def allowing_overlap(self, module: Module) -> Module:
        before, start, rest = module.text.partition("define ptx_kernel ")
        header, end, body = rest.partition("\n")
        return module._replace(text=before + start + header.replace(" noalias ", " ") + end + body)

    def emit(self, optimized: Any, level: int) -> bytes:
        return versions.declare_needs(errata.mend(str(self.machine.emit_assembly(optimized)))).encode()

    def assembly(self, module: Module) -> str:
        return self.build(module).decode()

    def measure(self, program: Program, assembly: Callable[[], str]) -> Usage:
        return ptxas.measure(assembly())


# Those of the table, and those of the other chips that this process has found.
_targets = {f"sm_{architecture}": CudaTarget(architecture) for architecture in ARCHITECTURES}


def find_target(name: str) -> Target | None:
    return _targets.get(name)


def target_for_chip(capability: int, shared_bytes: int, driver_version: int) -> CudaTarget:
    """A chip that the table does not list runs an older chip's PTX, under its own name and limits."""
    name = f"sm_{capability}"
    if name not in _targets:
        older = [n for n, row in ARCHITECTURES.items() if n < capability and row[1] <= driver_version]
        target = CudaTarget(max(older))
        target.name, target.limits = name, Limits(shared_bytes=shared_bytes)
        _targets[name] = target
    return _targets[name]


@functools.cache
def _libdevice() -> bytes:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"this kernel needs NVIDIA's libdevice: pip install nvidia-nvvm ({error})"
        ) from None
