"""What the host tells the kernel about a program's arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.stdlib.planning.operands import Index, Output
from forgec.stdlib.rows.program import Program
from forgec.types.composites import Const


class Store(NamedTuple):
    out: Output
    numbers: Const[Index]  # the value for each destination


class Stash(NamedTuple):
    """Where a kept value lies in shared memory."""

    type: Any
    offset: Any


class Task(NamedTuple):
    sources: Any
    program: Program
    varying: Store
    uniform: Store
    stashes: Any  # by number, a `Stash` or None
    kept: Index
    folded: Index
    vectors: Any  # in a row
    own: Const[Index]  # the sources that have other elements for each row
