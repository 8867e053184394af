"""A loaded kernel: its shader, a pipeline for each size of block, and a launch's arguments and bindings."""

from __future__ import annotations

import math
import struct
from typing import Any

import wgpu

from forgec.backends.device import Dim3
from forgec.backends.webgpu import memory
from forgec.backends.webgpu.commands import Commands
from forgec.codegen.wgsl import bindings, grid
from forgec.codegen.wgsl.features import Features
from forgec.compiler import abi
from forgec.compiler.compiled import Compiled
from forgec.errors import CompileError, LimitError
from forgec.types.composites import round_up

_HEADER = struct.Struct(f"{grid.GRID_WORDS}I{bindings.HEADER_BYTES - 4 * grid.GRID_WORDS}x")
# Floats are moved as their bits, since a device may hold them as integers.
_AS_BITS = str.maketrans("fd", "IQ")
_KEPT_GROUPS = 256
_SAFE_THREADS = 128  # A block of these fits any GPU, however many registers it needs.


class Shader:
    def __init__(
        self, gpu: Any, book: memory.AddressBook, commands: Commands, features: Features, compiled: Compiled
    ) -> None:
        self._gpu, self._book, self._commands, self._symbol = gpu, book, commands, compiled._module.symbol
        program = compiled._program
        self._trace = program.origin.trace
        # The launch packs the parameters as the shared passes left them, and the shader takes whole words.
        self._given = struct.Struct(abi.layout(compiled._job.program).format.translate(_AS_BITS))
        self._taken = struct.Struct(abi.layout(program).format.translate(_AS_BITS))
        bound = bindings.bound_buffers(program)
        places = {p.buffer: at for at, p in enumerate(program.parameters)}
        self._pointers = [places[buffer] for buffer in bound if buffer.contents is None]
        self._needs_trial = bool(bound) and not features.runs_any_block
        self._tables = [
            gpu.create_buffer_with_data(data=each.contents, usage="STORAGE")
            for each in bound
            if each.contents
        ]
        kinds = {"type": "uniform", "has_dynamic_offset": True}, *[{"type": "storage"}] * len(bound)
        entries = [
            {"binding": at, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": kind}
            for at, kind in enumerate(kinds)
        ]
        self._layout = gpu.create_bind_group_layout(entries=entries)
        self._code = compiled._module.text.removeprefix(bindings.sizes())
        self._pipelines: dict[tuple[Dim3, int], Any] = {}
        self._groups: dict[tuple[int, ...], Any] = {}

    def launch(self, blocks: Dim3, block: Dim3, shared_bytes: int, parameters: bytes) -> tuple[int, ...]:
        """Gives the numbers of the buffers that it used. The caller holds the device's lock."""
        workgroups, header = grid.fold(blocks)
        if workgroups[2] > grid.MOST_WORKGROUPS:
            raise LimitError(
                f"the grid {blocks} is too large: its first and third axes have too many blocks together"
            )
        values = self._given.unpack(parameters)
        numbers = tuple(memory.number_of(values[at]) for at in self._pointers)
        pipeline, group = self._pipeline(block, round_up(max(shared_bytes, 1), 16)), self._group(numbers)
        self._commands.launch(pipeline, group, _HEADER.pack(*header) + self._taken.pack(*values), workgroups)
        return numbers

    def _pipeline(self, block: Dim3, shared_bytes: int) -> Any:
        if (sizes := (block, shared_bytes)) not in self._pipelines:
            try:
                module = self._gpu.create_shader_module(code=bindings.sizes(*sizes) + self._code)
                pipeline = self._gpu.create_compute_pipeline(
                    layout=self._gpu.create_pipeline_layout(bind_group_layouts=[self._layout]),
                    compute={"module": module, "entry_point": self._symbol},
                )
            except wgpu.GPUError as error:
                raise CompileError(f"wgpu rejects this kernel:\n{error}", None, self._trace) from None
            if self._needs_trial and math.prod(block) > _SAFE_THREADS and not self._runs(pipeline):
                raise LimitError(
                    f"the kernel needs too many registers for blocks of {math.prod(block)} threads "
                    "on this WebGPU device: use smaller blocks"
                )
            self._pipelines[sizes] = pipeline
        return self._pipelines[sizes]

    def _runs(self, pipeline: Any) -> bool:
        """Launches one block that only answers, as `bindings.answer_trial` has it do."""
        answer = self._gpu.create_buffer(size=16, usage=memory.USAGE)
        group = self._bind([answer] * (len(self._pointers) + len(self._tables)))
        self._commands.launch(pipeline, group, bytes(_HEADER.size + self._taken.size), (1,))
        return any(self._commands.read(answer, 0, 4))

    def _group(self, numbers: tuple[int, ...]) -> Any:
        if numbers not in self._groups:
            if len(self._groups) == _KEPT_GROUPS:
                self._groups.clear()
            self._groups[numbers] = self._bind([*map(self._book.buffer, numbers), *self._tables])
        return self._groups[numbers]

    def _bind(self, buffers: list[Any]) -> Any:
        size = round_up(_HEADER.size + self._taken.size, 16)
        resources = (
            {"buffer": self._commands.arguments, "size": size},
            *({"buffer": each} for each in buffers),
        )
        entries = [{"binding": at, "resource": each} for at, each in enumerate(resources)]
        return self._gpu.create_bind_group(layout=self._layout, entries=entries)
