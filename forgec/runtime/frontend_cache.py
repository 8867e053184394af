"""A disk cache of the IR of the library's kernels, since the frontend is the slowest stage for them.

A lookup has two levels, as in ccache's direct mode. The call's signature names a manifest, which lists the
captured values that the last compilation read. Their current fingerprints name a second entry, with the IR
and the parameters. A kernel that reads something without a fingerprint is compiled in each process.
Messages quote the user's lines, so the key of an entry with such messages also says where each function is.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import operator
import pickle
from types import FunctionType
from typing import Any

from forgec.compiler import cache
from forgec.compiler.compiled import Compiled
from forgec.compiler.driver import Job
from forgec.compiler.target import Target
from forgec.errors import CompileError, Location
from forgec.frontend.interface import Call, Capture, Captures, Cell, Extent, Global, source
from forgec.ir import serializer
from forgec.options import Options
from forgec.runtime import fingerprints
from forgec.runtime.fingerprints import Nameless
from forgec.runtime.specializations import Specialization

_READERS: dict[str, Any] = {
    "global": Global,
    "cell": Cell,
    "shape": Extent,
    "strides": lambda axis: Extent(axis, "strides"),
    "attribute": operator.attrgetter,
}


def save(call: Call, variant: Specialization, values: list[Any]) -> None:
    program, target = variant.program, variant.job.target
    if not _is_kept(call, target, variant.options):
        return
    with contextlib.suppress(Nameless, CompileError):
        steps = [_write_step(step) for step in variant.captures.steps]
        key = _call_key(call, target, variant.options)
        full_key = _full_key(key, steps, variant.captures, values)
        quoted = {place for message in program.messages for place in message.trace if not place.in_library}
        if quoted:
            functions = _users_functions(values)
            if not all(any(_contains(function, place) for function in functions) for place in quoted):
                return
            full_key += map(fingerprints.of_place, functions)
        compiled = variant.compiled(overlapping=False)
        # A launch needs the parameters, and nothing of the body.
        interface = serializer.dumps(dataclasses.replace(program, body=[]))
        cache.store(full_key, pickle.dumps((interface, compiled._module, compiled._shared_bytes)))
        cache.store(key, json.dumps(steps).encode())


def restore(call: Call, target: Target, options: Options) -> Specialization | None:
    """A specialisation that can be launched, but has no IR."""
    if not _is_kept(call, target, options):
        return None
    try:
        key = _call_key(call, target, options)
        steps = json.loads(cache.load(key) or "[]")
        captures, values = _retake(call, steps)
        full_key = _full_key(key, steps, captures, values)
        places = map(fingerprints.of_place, _users_functions(values))
        entry = cache.load(full_key) or cache.load([*full_key, *places])
    except (Nameless, CompileError):
        return None
    if entry is None:
        return None
    interface, module, shared_bytes = pickle.loads(entry)
    job = Job(target, options, serializer.loads(interface), None)
    modules = {False: module, True: target.allowing_overlap(module)}
    compiled = {case: Compiled(job, case, (modules[case], shared_bytes)) for case in modules}
    return Specialization(job, captures, compiled)


def _is_kept(call: Call, target: Target, options: Options) -> bool:
    return source.in_library(call.leaves[0]) and not (target.loads_from_ir or options.lineinfo)


def _users_functions(values: list[Any]) -> list[FunctionType]:
    return [value for value in values if isinstance(value, FunctionType) and not source.in_library(value)]


def _contains(function: FunctionType, place: Location) -> bool:
    found = source.source_of(function)
    return place.file == found.file.name and found.node.lineno <= place.line <= (found.node.end_lineno or 0)


def _call_key(call: Call, target: Target, options: Options) -> list[str]:
    functions = [fingerprints.of_function(leaf) for leaf in call.leaves if isinstance(leaf, FunctionType)]
    return [
        fingerprints.of_compiler(),
        target.name,
        repr(options),
        fingerprints.of_key(call.signature),
        *functions,
    ]


def _full_key(key: list[str], steps: list[Any], captures: Captures, values: list[Any]) -> list[str]:
    found = [*key, json.dumps(steps)]
    for step in captures.steps:
        found.append(fingerprints.of_key(step.key))
        if isinstance(values[step.slot], FunctionType):
            found.append(fingerprints.of_function(values[step.slot]))
    return found


def _write_step(step: Capture) -> list[Any]:
    read = step.read
    if isinstance(read, Global):
        return ["global", read.name, *step.parents, step.guards_type]
    if isinstance(read, Cell):
        return ["cell", read.position, *step.parents, step.guards_type]
    if isinstance(read, Extent):
        return [read.part, read.axis, *step.parents, step.guards_type]
    if isinstance(read, operator.attrgetter):
        return ["attribute", *read.__reduce__()[1], *step.parents, step.guards_type]
    raise Nameless


def _retake(call: Call, steps: list[Any]) -> tuple[Captures, list[Any]]:
    captures, values = Captures({}), list(call.leaves)
    taken = [captures.add(leaf, None, [], slot, guards_type=True) for slot, leaf in enumerate(values)]
    for kind, name, parent, guards_type in steps:
        read = _READERS[kind](name)
        try:
            values.append(read(values[parent]))
            taken.append(captures.add(values[-1], read, [taken[parent]], (kind, name), guards_type))
        except Exception:
            raise Nameless from None  # Lowering reports it properly, at the user's line.
    captures.seal()
    return captures, values
