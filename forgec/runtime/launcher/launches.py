"""A routine's launches, and the checks that they need no waiting and follow no failure."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.backends import library_streams
from forgec.backends.device import Allocation, Driver, Queue
from forgec.backends.readback import Slot
from forgec.backends.tensor_maps import Tensor
from forgec.compiler import abi
from forgec.frontend.interface import host_converter, registry
from forgec.ir.nodes import Parameter, Tiling
from forgec.runtime import checking, effects, geometry, streams
from forgec.runtime.interop import dlpack
from forgec.runtime.launcher import Bailout, autograd, objects
from forgec.runtime.launcher.arrays import Reading
from forgec.runtime.launcher.routine import WORD, Routine, Word
from forgec.runtime.launcher.values import Number, Slots, require_same_class
from forgec.runtime.specializations import Launched, grid_counter
from forgec.runtime.views import View
from forgec.types.scalars import BY_CLASS, FLOAT32, FLOAT64, Scalar

_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # the keys of cuLaunchKernel's `extra`
_OVERLAP = 6  # CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION


class _Ready(NamedTuple):
    example: Launched
    grid: Sequence[Word | int]
    block: Sequence[Word | int]
    shared_bytes: Word | int
    parameters: Word
    size: int


class Submission:
    """Launches in the example's queue. `add` only checks, and `submit` makes the launches added so far.

    A call may have several stages: `new_count`, `add`, `submit`, `read_count`, and `add` again. A check that
    fails in a later stage still gives the whole call to the general path, so the earlier stages must be safe
    to repeat.
    """

    def __init__(self, r: Routine, queue: Queue, generation: int) -> None:
        if queue.active_recording() is not None or effects.OBSERVER.get() is not None:
            raise Bailout
        self._r, self._queue, self._driver = r, queue, queue.device.driver
        self._libraries: set[Callable[[], Queue]] = set()
        self._ready: list[_Ready] = []
        self._count: Word | None = None  # its `Slot`
        self._accesses: list[tuple[Reading, bool]] = []  # each array, and whether it is written
        objects.require_setting(r, checking.CHECKED)
        objects.require_setting(r, streams.ENTERED)
        objects.require_setting(r, effects.OBSERVER)
        objects.require_equal(objects.entry(r.constant(vars(registry)), "generation"), generation)
        self._require_no_failure()
        if queue is not queue.device.default_queue:
            self._require_no_capture()

    def add(
        self,
        launch: Launched,
        slots: Slots,
        grid: Sequence[Word | int],
        shared_bytes: Word | int | None = None,
        block: Sequence[Word | int] | None = None,
    ) -> None:
        """The example's launch with other values and sizes, which are checked against the device's limits.

        The caller has checked each array's type. A `Reading` with a shape passes its own extents and strides.
        """
        r, variant = self._r, launch.variant
        shared_bytes = launch.shared_bytes if shared_bytes is None else shared_bytes
        block = launch.block if block is None else block
        self._require_possible(launch, grid, block, shared_bytes)
        for slot, found in slots.items():
            if isinstance(found, Number) and type(launch.values[slot]) is int:
                require_same_class(found.word, launch.values[slot])
        arrays = {slot: array for slot, array in slots.items() if isinstance(array, Reading)}
        for slot, buffer in variant.arrays:
            if slot not in arrays:
                raise Bailout
            self._require_ready(arrays[slot], buffer.written)
            self._accesses.append((arrays[slot], buffer.written))
        if overlaps := [arrays[first].overlaps(arrays[second]) for first, second in variant.risky_pairs]:
            r.require(functools.reduce(operator.or_, overlaps).equals(launch.overlapping))
        example = variant.pack(launch.values, self._queue, launch.shared_bytes)
        packed = r.room(len(example) + WORD)
        for at in range(0, len(example), WORD):
            packed.store(at, int.from_bytes(example[at : at + WORD], "little"))
        for parameter, offset in zip(variant.program.parameters, abi.offsets(variant.program), strict=True):
            if parameter.part == "shared_bytes":
                packed.store(offset, shared_bytes, getattr(abi.passed_as(parameter.value), "size", WORD))
            elif parameter.part == "grid_barrier":
                r.constant(grid_counter(self._queue))  # The example's address stays good.
            elif parameter.tiling and parameter.slot is not None:
                self._encode_tensor_map(packed + offset, arrays[parameter.slot], parameter.tiling)
            elif parameter.slot in slots:
                word = _bits(parameter, slots[parameter.slot], launch.values[parameter.slot])
                if word is not None:
                    packed.store(offset, word, getattr(abi.passed_as(parameter.value), "size", WORD))
        if reserved := variant.program.reserved_shared:
            shared_bytes = shared_bytes + reserved
        self._ready.append(_Ready(launch, grid, block, shared_bytes, packed, len(example)))

    def submit(self) -> None:
        autograd.record(self._r, self._accesses)
        self._set_pending(True)
        for ready in self._ready:
            if self._driver is None:
                self._submit_to_queue(ready)
            else:
                self._submit_to_driver(ready, self._driver)
        self._ready.clear()

    def new_count(self, example: View) -> Reading:
        """A 0-d array of int64 in the host's memory, for a launch to write and `read_count` to read."""
        if example.shape or example.dtype != np.int64:
            raise Bailout
        self._count = objects.call(self._r, self._queue.device.readback_slots.take)
        pointer = objects.integer(objects.slot(self._count, Slot, "pointer"))
        return Reading(example, pointer, [], [], is_scratch=True)

    def read_count(self) -> Word:
        """Waits for the launches submitted so far, as `Queue.synchronize` does, and gives the count."""
        if self._count is None:
            raise Bailout
        objects.call_or_raise(self._r, self._queue.finish)
        self._set_pending(False)
        objects.call_or_raise(self._r, self._queue.device.deliver)
        slot, self._count = self._count, None
        return objects.integer(objects.slot(slot, Slot, "address")).load()

    def _set_pending(self, is_pending: bool) -> None:
        if self._count is not None:
            r = self._r
            r.call("PyObject_SetAttr", self._count, r.constant("is_pending"), r.constant(is_pending))

    def _require_possible(
        self, launch: Launched, grid: Sequence[Word | int], block: Sequence[Word | int], shared: Word | int
    ) -> None:
        r, device = self._r, self._queue.device
        r.require(geometry.fits(device.limits, grid, block, launch.most_threads))
        r.require_equal(geometry.is_wide(grid, block), launch.variant.options.wide_grid)
        if (cluster := launch.variant.options.cluster) > 1:
            r.require_equal(grid[0] % cluster, 0)
        if launch.variant.program.has_grid_barrier:
            # No more than the example, which the device could run at once.
            r.require(grid[0] * grid[1] * grid[2] <= math.prod(launch.grid))
            r.require(block[0] * block[1] * block[2] <= math.prod(launch.block))
        # CUDA has to be told before a function gets more shared memory than before: the general path does.
        r.require((shared >= 0) & (shared <= launch.shared_bytes))

    def _encode_tensor_map(self, address: Word, array: Reading, tiling: Tiling) -> None:
        r, example = self._r, array.example
        shape, strides = array.shape or example.shape, array.strides or example.strides
        tensor = Tensor.for_tiling(array.pointer, shape, strides, tiling)
        for is_met, _ in tensor.rules(tiling.is_stored):
            r.require(is_met)
        if self._driver is None:
            _fill(address, tensor.words(tiling))
            return
        args = [
            _fill(r.room(each[0] * len(each[1])), each[1], each[0]) if isinstance(each, tuple) else each
            for each in tensor.driver_arguments(tiling)
        ]
        with self._in_context(self._driver):
            status = r.call(self._driver.functions["cuTensorMapEncodeTiled"], address, *args, returns="i32")
        r.require(status.equals(0))

    def _require_no_failure(self) -> None:
        r, mailbox = self._r, self._queue.device.mailbox
        r.constant(mailbox)
        r.require(r.word(mailbox.failure_address).load().equals(0))

    def _require_no_capture(self) -> None:
        r, handle, driver = self._r, self._queue.handle, self._driver
        objects.require_same(objects.attribute(r.constant(self._queue), "recording"), None)
        if driver is None:
            return
        # Another library may be capturing the stream, or have destroyed it and got its handle for a new one.
        capture, identity = r.room(), r.room()
        capture.store(0, 1)
        identity.store(0, -1)
        with self._in_context(driver):
            r.call(driver.functions["cuStreamIsCapturing"], handle, capture)
            with r.when(capture.load().equals(0)):
                r.call(driver.functions["cuStreamGetId"], handle, identity)
        r.require(identity.load().equals(driver.stream_id(handle)))

    def _require_ready(self, array: Reading, written: bool) -> None:
        """The array may be used like this, and `effects.ordered` would order nothing."""
        r, queue = self._r, self._queue
        if written and array.writable is not None:
            r.require(array.writable)
        if queue.device.is_host:
            return
        if (current := array.example.library_queue) is not None and current not in self._libraries:
            if current().handle != queue.handle:
                raise Bailout
            self._libraries.add(current)
            r.require(self._current_handle(current).equals(queue.handle))
        if array.allocation is None:
            if not (array.is_scratch or getattr(array.example.owner, "stream_ordered", False)):
                raise Bailout
            return
        is_writer = objects.slot(array.allocation, Allocation, "writer").equals(r.constant(queue))
        readers = objects.slot(array.allocation, Allocation, "readers")
        if written:
            r.require(is_writer & objects.length(readers).equals(0))
        else:
            with r.when(is_writer.equals(0)):
                r.require(r.call("PySequence_Contains", readers, r.constant(queue), returns="i32").equals(1))

    def _current_handle(self, current: Callable[[], Queue]) -> Word:
        r, device = self._r, self._queue.device
        index = getattr(device, "index", 0)
        if current is library_streams.of_cupy(device):
            stream = objects.call(r, sys.modules["cupy"].cuda.get_current_stream, r.constant(index))
            return objects.integer(objects.attribute(stream, "ptr"))
        if current is library_streams.of_torch(device):
            if (exchange := dlpack.exchange_of(sys.modules["torch"].Tensor)) is not None:
                handle = r.room()
                r.require(
                    r.call(exchange.current_stream, dlpack.CUDA, index, handle, returns="i32").equals(0)
                )
                return handle.load()
        return objects.integer(objects.attribute(objects.call(r, current), "handle"))

    def _submit_to_queue(self, ready: _Ready) -> None:
        r, launch = self._r, ready.example
        grid, block = (objects.new_integers(r, extents) for extents in (ready.grid, ready.block))
        parameters = r.owns(r.call("PyBytes_FromStringAndSize", ready.parameters, ready.size))
        function, shared = r.constant(launch.function), objects.new_integer(r.word(ready.shared_bytes))
        objects.call_or_raise(r, self._queue.launch, function, grid, block, shared, parameters)

    def _submit_to_driver(self, ready: _Ready, driver: Driver) -> None:
        r, launch = self._r, ready.example
        program, name = launch.variant.program, "cuLaunchKernel"
        parameters: list[Word | int]
        if abi.goes_by_pointers(program):
            addresses = [ready.parameters + offset for offset in abi.offsets(program)]
            parameters = [_fill(r.room(WORD * len(addresses)), addresses), 0]
            if program.has_grid_barrier:
                name, parameters = "cuLaunchCooperativeKernel", parameters[:1]
        else:
            extra = r.room(6 * WORD)
            parameters = [0, extra]
            _fill(
                extra, [_BUFFER_POINTER, ready.parameters, _BUFFER_SIZE, extra + 5 * WORD, _END, ready.size]
            )
        r.constant(launch.function)
        sizes = *ready.grid, *ready.block, ready.shared_bytes
        args = int(launch.function.handle), *sizes, self._queue.handle, *parameters
        if launch.function.starts_early and not program.has_grid_barrier:
            name, args = "cuLaunchKernelEx", (self._early_start(sizes), args[0], *parameters)
        # The driver blocks while its queue is full, so other threads get the GIL meanwhile.
        thread = r.call("PyEval_SaveThread")
        with self._in_context(driver):
            status = r.call(driver.functions[name], *args, returns="i32")
        r.call("PyEval_RestoreThread", thread)
        with r.when(status):
            r.raise_unless(objects.invoke(r, driver.fail, objects.new_integer(status)))

    def _early_start(self, sizes: Sequence[Word | int]) -> Word:
        """A `CUlaunchConfig` whose one attribute lets the kernel overlap the end of the one before it."""
        attribute, config = _fill(self._r.room(9 * WORD), [_OVERLAP, 1, *[0] * 7]), self._r.room(7 * WORD)
        _fill(config + 4 * WORD, [self._queue.handle, attribute, 1])
        return _fill(config, sizes, 4)

    @contextlib.contextmanager
    def _in_context(self, driver: Driver) -> Iterator[None]:
        """Makes the device's context current. The body must not decline, which would skip restoring it."""
        r, functions = self._r, driver.functions
        context = r.room()
        context.store(0, 0)
        r.call(functions["cuCtxGetCurrent"], context)
        is_elsewhere = context.load().differs(driver.context)
        with r.when(is_elsewhere):
            r.call(functions["cuCtxPushCurrent"], driver.context)
        yield
        with r.when(is_elsewhere):
            r.call(functions["cuCtxPopCurrent"], context)


def _fill(address: Word, items: Sequence[Word | int], size: int = WORD) -> Word:
    for at, item in enumerate(items):
        address.store(size * at, item, size)
    return address


def _bits(parameter: Parameter, found: Word | Reading | Number, example: Any) -> Word | None:
    """A parameter's value, or None if it is the example's."""
    if isinstance(found, Reading):
        if parameter.part == "pointer":
            return found.pointer
        return getattr(found, parameter.part)[parameter.axis] if found.shape else None
    source, wanted = BY_CLASS[type(example)], parameter.value.type
    assert isinstance(wanted, Scalar)
    if isinstance(found, Number):
        if wanted.kind != "f" and not found.is_float:
            return found.word
        if wanted.strong not in (FLOAT32, FLOAT64) or parameter.part == "imag":
            raise Bailout
        if not found.is_float and wanted.strong is FLOAT32:
            found.word.routine.require(found.word.bit_length() <= 53)  # A longer one would be rounded twice.
        bits = found.word if found.is_float else found.word.to_float()
        return bits if wanted.strong is FLOAT64 else bits.narrowed()
    source = (source.part if source.kind == "c" else source).strong
    if source is wanted.strong and type(example) in (int, bool):
        return objects.integer(found)
    # Python's floats and NumPy's scalars all hold their bits right after the header.
    offset = objects.HEADER + (source.size if parameter.part == "imag" else 0)
    if source is wanted.strong:
        return found.load(offset, source.size)
    if (source, wanted) == (FLOAT64, FLOAT32):
        return found.load(offset).narrowed()
    if wanted.kind != "f":
        raise Bailout
    part, convert = "imag" if parameter.part == "imag" else "real", host_converter(wanted.strong)
    converted = objects.call(found.routine, lambda number: convert(getattr(number, part)), found)
    return converted.load(objects.HEADER, wanted.size)
