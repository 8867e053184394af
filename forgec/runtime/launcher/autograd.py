"""`pytorch.record` in native code. A call that has to join torch's graph takes the general path."""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from forgec.backends.device import Allocation
from forgec.runtime import taping
from forgec.runtime.interop import pytorch
from forgec.runtime.launcher import Bailout, objects
from forgec.runtime.launcher.arrays import Reading
from forgec.runtime.launcher.routine import WORD, Routine, Word

# How far to look into torch's own description of a tensor, and into its version counter.
_TENSOR_IMPL_WORDS, _COUNTER_BYTES = 8, 3 * WORD
_VERSION_BYTES = 4


class _Fields(NamedTuple):
    """Where a tensor keeps what autograd knows of it."""

    inner_at: int
    meta_at: int  # null if autograd knows nothing of the tensor, which then needs no gradient
    counter_at: int  # null for an inference tensor
    version_at: int  # within the counter


def record(r: Routine, accesses: Sequence[tuple[Reading, bool]]) -> None:
    """Takes each array with whether it is written. It has effects, so it comes after every other check."""
    arrays = [array for array, _ in accesses if not array.is_scratch]
    written = [array for array, writes in accesses if writes and not array.is_scratch]
    tensors, allocations = _distinct(a.tensor for a in arrays), _distinct(a.allocation for a in arrays)
    if tensors:
        _require_eager_mode(r)
    needs_gradient = [
        *([_records(r, tensors)] if tensors else []),
        *(objects.slot(memory, Allocation, "history").differs(r.constant(None)) for memory in allocations),
    ]
    floats = [array for array in written if pytorch.is_differentiable(array.example)]
    if targets := _distinct(word for array in floats for word in (array.tensor, array.allocation)):
        with r.when(functools.reduce(operator.or_, needs_gradient)):
            sources = objects.new_tuple(r, [*tensors, *allocations])
            objects.require_same(
                objects.call(r, _needs_general_path, sources, objects.new_tuple(r, targets)), False
            )
    if changed := _distinct(array.tensor for array in written):
        _increment_versions(r, changed)


def hand_over_joining(r: Routine, arguments: Sequence[Reading], repeat: Callable[..., Any]) -> None:
    """For a call that will make a tensor of floats, before it does. One that has to join goes to `repeat`.

    If that gives NotImplemented, the launcher declines.
    """
    if tensors := _distinct(array.tensor for array in arguments):
        with r.when(_records(r, tensors)):
            result = r.call("PyObject_Vectorcall", r.constant(repeat), r.args, r.count, r.keywords)
            r.raise_unless(result)
            with r.when(r.owns(result).differs(r.constant(NotImplemented))):
                r.give(result)
            objects.require_same(objects.call(r, pytorch.is_recording), False)


def _needs_general_path(sources: Sequence[Any], targets: Sequence[Any]) -> bool:
    return taping.escapes(sources) or pytorch.must_join(sources, targets)


def _records(r: Routine, tensors: Sequence[Word]) -> Word:
    """Whether torch's gradients are enabled, and one of the tensors requires one."""
    fields, answer, true = _fields(), r.room(), r.constant(True)
    metas: list[Any] = (
        [tensor.load(fields.inner_at).load(fields.meta_at) for tensor in tensors] if fields else [1]
    )
    answer.store(0, 0)
    with r.when(functools.reduce(operator.or_, metas)):
        with r.when(objects.call(r, sys.modules["torch"].is_grad_enabled).equals(true)):
            each = (objects.attribute(tensor, "requires_grad").equals(true) for tensor in tensors)
            answer.store(0, functools.reduce(operator.or_, each))
    return answer.load()


def _increment_versions(r: Routine, tensors: Sequence[Word]) -> None:
    if (fields := _fields()) is None:
        objects.call(r, sys.modules["torch"]._C._increment_version, objects.new_tuple(r, tensors))
        return
    for tensor in tensors:
        counter = tensor.load(fields.inner_at).load(fields.counter_at)
        with r.when(counter):
            counter.increment(fields.version_at)


@functools.cache
def _fields() -> _Fields | None:
    """Asking torch is slow, so routines use these. None if this version of torch keeps them otherwise."""
    torch = sys.modules["torch"]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            return _probe(torch)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None


def _probe(torch: Any) -> _Fields | None:
    def new() -> Any:
        return torch.empty(2, dtype=torch.float32, device="cpu")

    def words(tensor: Any) -> list[int]:
        return list((ctypes.c_size_t * _TENSOR_IMPL_WORDS).from_address(tensor._cdata))

    plain, leaf = new(), new()
    with torch.inference_mode():
        inference = new()
    inner_at = objects.offset_of(plain._cdata, id(plain), type(plain).__basicsize__)
    before, after = words(leaf), words(leaf.requires_grad_())
    (meta,) = (at for at, word in enumerate(after) if word and not before[at])
    # `detach()` shares the counter and the storage, and `data` only the storage.
    detached, data = plain.detach(), plain.data
    own, shared, apart, absent = map(words, (plain, detached, data, inference))
    (counter,) = (
        at for at, word in enumerate(own) if 0 != word == shared[at] != apart[at] != absent[at] == 0
    )

    integers = (ctypes.c_uint32 * (_COUNTER_BYTES // _VERSION_BYTES)).from_address(own[counter])
    earlier = list(integers)
    torch.autograd.graph.increment_version(plain)
    (version,) = (at for at, value in enumerate(integers) if value == earlier[at] + 1 == plain._version)
    integers[version] += 1000
    if (plain._version, detached._version, data._version) != (integers[version], integers[version], 0):
        return None

    # A view needs a gradient as soon as its base does.
    base = new()
    view = base[:1]
    base.requires_grad_()
    for tensor in (plain, inference, leaf, view, leaf.clone(), torch.nn.Parameter(new())):
        if ctypes.c_size_t.from_address(id(tensor) + inner_at).value != tensor._cdata:
            return None
        found = words(tensor)
        if (bool(found[meta]), not found[counter]) != (tensor.requires_grad, tensor.is_inference()):
            return None
    return _Fields(inner_at, WORD * meta, WORD * counter, _VERSION_BYTES * version)


def _require_eager_mode(r: Routine) -> None:
    """Nothing traces, and no tensor has a forward-mode tangent. The general path looks more closely."""
    torch = sys.modules["torch"]
    for module, name, idle in (
        (torch.utils._python_dispatch, "_is_in_torch_dispatch_mode", False),
        (torch.autograd.forward_ad, "_current_level", -1),
    ):
        if getattr(module, name, None) != idle:
            raise Bailout
        objects.require_entry(r, vars(module), sys.intern(name), idle)
    objects.require_same(objects.call(r, torch._C._is_tracing), False)


def _distinct(words: Iterable[Word | None]) -> list[Word]:
    return list({word.index: word for word in words if word is not None}.values())
