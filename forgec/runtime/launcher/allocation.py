"""Making new arrays from a routine. With a spare block at hand, that runs no Python."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from forgec.backends.device import Allocation, Queue
from forgec.backends.spares import Spares, size_class
from forgec.runtime.interop.foreign import is_a
from forgec.runtime.launcher import arrays, objects
from forgec.runtime.launcher.arrays import Reading
from forgec.runtime.launcher.routine import WORD, Routine, Word
from forgec.runtime.views import Shape, View

_MOST_SIZE_BITS = 62


def new_array(r: Routine, queue: Queue, example: View, shape: Sequence[Word | int]) -> tuple[Word, Reading]:
    """A contiguous array with the example's class, dtype and `array_type`, as an object and as a reading.

    It declines a shape that is empty or has another `array_type`.
    """
    lengths = [r.word(length) for length in shape]
    strides: list[Word | int] = []
    size: Word | int = example.dtype.itemsize
    for length in reversed(shape):
        strides.insert(0, size)
        r.require(size.bit_length() + length.bit_length() <= _MOST_SIZE_BITS)
        size = size * length
    steps = [r.word(stride) for stride in strides]
    # Allocations are aligned for vectors, as address 0 is.
    arrays.require_same_type(Reading(example, r.word(0), lengths, steps))
    memory = new_memory(r, queue, r.word(size))
    pointer = objects.slot(memory, Allocation, "pointer")
    fields = {
        "owner": memory,
        "pointer": pointer,
        "_shape": objects.new_integers(r, shape),
        "_strides": objects.new_integers(r, strides),
        "_dtype": r.constant(example.dtype),
        "array_type": r.constant(example.array_type),
        "device": r.constant(queue.device),
        "writable": r.constant(True),
        "library_queue": r.constant(None),
    }
    if getattr(example, "_is_scalar", False):
        fields["_is_scalar"] = r.constant(True)
    array = objects.new_instance(r, type(example), fields)
    return array, Reading(example, objects.integer(pointer), lengths, steps, allocation=memory)


def new_foreign(
    r: Routine,
    allocate: Callable[[Shape], Any],
    example: Any,
    shape: Sequence[Word | int],
    strides: Sequence[Word | int],
) -> Word:
    """What `allocate(shape)` gives. The caller checks it, as it does an argument."""
    if (direct := _direct_allocator(example)) is None:
        return objects.call(r, allocate, objects.new_integers(r, shape))
    steps = [stride >> (example.itemsize.bit_length() - 1) for stride in strides]
    sizes = objects.new_integers(r, shape), objects.new_integers(r, steps)
    return objects.call(r, direct, *sizes, r.constant(example.dtype))


def _direct_allocator(example: Any) -> Callable[..., Any] | None:
    """What `torch.compile`'s code allocates with. It skips the dispatcher, and uses the current device."""
    if not is_a(example, "torch", "Tensor"):
        return None
    torch, device = sys.modules["torch"], example.device
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        return None
    return getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)


def new_memory(r: Routine, queue: Queue, size: Word) -> Word:
    """What `queue.allocate(size)` gives."""
    size_object, found = objects.new_integer(size), r.room()
    found.store(0, 0)
    if isinstance(spares := getattr(queue, "spares", None), Spares):
        with r.when((size > 0) & (size <= spares.lists[-1].capacity)):
            free_list = r.constant(spares.lists).load(WORD * size_class(size) + tuple.__basicsize__)
            with r.when(objects.length(free_list)):
                fields = {
                    "pointer": objects.pop(free_list),
                    "size": size_object,
                    "writer": r.constant(queue),
                    "readers": r.constant(()),
                    "history": r.constant(None),
                    "free_list": free_list,
                }
                found.store(0, objects.new_instance(r, spares.memory_class, fields))
    with r.when(found.load().equals(0)):
        found.store(0, objects.call(r, queue.allocate, size_object))
    return found.load()
