"""Addresses for WebGPU's buffers, which have none, and copies between them and the host.

An address is a tag that no host's address has, a buffer's number, and an offset into it. A kernel binds whole
buffers and adds the offset itself, so views need not be aligned as bindings are.
"""

from __future__ import annotations

import ctypes
import itertools
from typing import Any

import numpy as np
import wgpu

from forgec.backends.webgpu.commands import Commands
from forgec.codegen.wgsl.pointers import OFFSET_BITS
from forgec.types.composites import round_up

_TAG = 1 << 58  # The library's launchers keep the addresses from 2**60 on for arrays that do not exist yet.
_WORD = 4
USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST


def number_of(pointer: int) -> int:
    return pointer >> OFFSET_BITS


def _host_bytes(address: int, size: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class AddressBook:
    """Numbers are never used again, so a stale address finds no buffer."""

    def __init__(self, gpu: Any, commands: Commands) -> None:
        self._gpu, self._commands = gpu, commands
        self._numbers = itertools.count(number_of(_TAG))
        self._buffers: dict[int, Any] = {}
        self._nothing = gpu.create_buffer(size=16, usage=USAGE)  # what an empty array is bound to

    def reserve(self, size: int) -> int | None:
        try:
            buffer = self._gpu.create_buffer(size=round_up(size, 16), usage=USAGE)
        except (wgpu.GPUOutOfMemoryError, MemoryError):
            return None
        self._buffers[number := next(self._numbers)] = buffer
        return number << OFFSET_BITS

    def release(self, pointer: int) -> None:
        self._buffers.pop(number_of(pointer)).destroy()

    def buffer(self, number: int) -> Any:
        return self._buffers.get(number, self._nothing)

    def copy(self, target: int, source: int, size: int) -> None:
        """WebGPU copies only whole words, between two buffers. Any other copy goes through the host."""
        if (
            min(target, source) >= _TAG
            and number_of(target ^ source)
            and not (target | source | size) % _WORD
        ):
            return self._commands.copy(*self._place(source), *self._place(target), size)
        data = self.read(source, size) if source >= _TAG else _host_bytes(source, size)
        if target >= _TAG:
            self._write(target, data)
        else:
            _host_bytes(target, size)[:] = data

    def zero(self, pointer: int, size: int) -> None:
        whole = 0 if pointer % _WORD else size - size % _WORD
        if whole:
            self._commands.clear(*self._place(pointer), whole)
        if whole < size:
            self._write(pointer + whole, np.zeros(size - whole, np.uint8))

    def read(self, pointer: int, size: int) -> np.ndarray:
        """It waits for all the work so far."""
        lead = pointer % _WORD
        words = self._commands.read(*self._place(pointer - lead), round_up(lead + size, _WORD))
        return np.frombuffer(words, np.uint8)[lead : lead + size]

    def _write(self, pointer: int, data: np.ndarray) -> None:
        lead, end = pointer % _WORD, pointer + len(data)
        if lead or end % _WORD:
            # The bytes that share the first and the last word are written back as they are.
            before = self.read(pointer - lead, lead) if lead else data[:0]
            after = self.read(end, -end % _WORD) if end % _WORD else data[:0]
            data = np.concatenate([before, data, after])
        self._commands.write(*self._place(pointer - lead), data)

    def _place(self, pointer: int) -> tuple[Any, int]:
        return self._buffers[number_of(pointer)], pointer % 2**OFFSET_BITS
