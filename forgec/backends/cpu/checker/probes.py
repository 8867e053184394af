"""One pass over the typed tree that picks the operations to watch, and says what each does."""

from __future__ import annotations

from typing import NamedTuple

from forgec.backends.cpu.checker import state
from forgec.tree.nodes import Op, Program, Space, Value

_MARKS = {"suspend": state.WAIT, "commit": state.COMMIT, "await": state.AWAIT, "failure": state.FAIL}
_ATOMICS = {"load": state.ATOMIC_LOAD, "store": state.ATOMIC_STORE, "fence": state.FENCE}
_ORDERS = {"relaxed": 0, "acquire": state.ACQUIRES, "release": state.RELEASES}


class Probe(NamedTuple):
    """What `watch.watch` is told."""

    code: int
    subject: Value | None


def sites(program: Program) -> list[Op]:
    """The operations that a site's number may stand for."""
    return [op for op in program.ops() if op.name in ("load", "store", "atomic", "native")]


def place(program: Program, overlapping: bool) -> dict[Op, Probe]:
    # Nothing can race on the device's own words, or on an array that stays as it is.
    quiet = {p.value for p in program.parameters if p.buffer is None or not (p.buffer.written or overlapping)}
    probes, copying = {}, False
    for site, op in enumerate(sites(program)):
        subject = op.args[0] if op.args else None
        if op.name == "native":
            copying = {"copy begins": True, "copy ends": False}.get(op.detail.symbol, copying)
            code = _MARKS.get(op.detail.symbol)
        elif subject is None or _can_race(subject, quiet):
            code = _atomic_code(op) if op.name == "atomic" else _plain_code(op, copying)
            size = sum(value.type.size for value in op.results or op.args[1:])
            code |= size << state.SIZE_SHIFT | state.IN_SHARED * is_shared(op)
        else:
            code = None
        if code is not None:
            probes[op] = Probe(code | site << state.SITE_SHIFT, subject)
    return probes if any(probe.code & state.ACTION != state.FAIL for probe in probes.values()) else {}


def is_shared(op: Op) -> bool:
    return bool(op.args) and op.args[0].type is Space.SHARED


def _can_race(pointer: Value, quiet: set[Value]) -> bool:
    while pointer.op is not None and pointer.op.name == "offset":
        pointer = pointer.op.args[0]
    schedulers = pointer.op is not None and pointer.op.name == "native"
    return pointer.type in (Space.GLOBAL, Space.SHARED) and not schedulers and pointer not in quiet


def _plain_code(op: Op, copying: bool) -> int:
    if op.name == "load":
        return state.READ | state.MAY_BE_UNWRITTEN * bool(op.detail.padded)
    return state.COPY if copying and is_shared(op) else state.WRITE


def _atomic_code(op: Op) -> int:
    operation, order, scope = op.detail
    return (
        _ATOMICS.get(operation, state.ATOMIC_UPDATE)
        | _ORDERS.get(order, state.ACQUIRES | state.RELEASES)
        | state.BLOCK_SCOPE * bool(scope == "block")
        | state.MAY_BE_UNWRITTEN * bool(operation == "exchange")
    )
