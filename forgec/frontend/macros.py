"""What the author of a macro uses of the frontend.

A macro is host code that translates a call itself. It takes the `Builder` and the call's arguments as
abstract values, emits IR, and returns an abstract value. `macro` declares one, and `expands` gives an
existing function one as its meaning.
"""

from __future__ import annotations

from forgec.frontend import limits
from forgec.frontend.builder import Builder, DeadEnd
from forgec.frontend.lowlevel import emit_foreign, place_of
from forgec.frontend.registry import expands, folders, macro
from forgec.frontend.semantics import arrays, checks, memory, operators, small_arrays, unions
from forgec.frontend.semantics.arithmetic import operand_pair
from forgec.frontend.semantics.attributes import as_type
from forgec.frontend.semantics.branching import MergePoint, branch
from forgec.frontend.semantics.broadcasting import ufunc_loop
from forgec.frontend.semantics.comparisons import MIRRORED
from forgec.frontend.semantics.conversions import as_int, convert, host_converter, materialize, widen
from forgec.frontend.semantics.extents import constant_shape
from forgec.frontend.semantics.reads import fold
from forgec.frontend.semantics.sequences import as_sequence, each, started_by_its_loop
from forgec.frontend.syntax import messages
from forgec.frontend.values import (
    NONE,
    PLAIN_INT,
    AbstractValue,
    Aggregate,
    ArrayView,
    BoundFunction,
    Conflict,
    Sequence,
    SmallArray,
    Static,
    constant,
    describe,
    int_classes,
    is_array,
    is_none,
    is_static,
    is_union,
    number_type,
    pack,
    type_of,
)

__all__ = [
    "AbstractValue",
    "Aggregate",
    "ArrayView",
    "BoundFunction",
    "Builder",
    "Conflict",
    "DeadEnd",
    "MIRRORED",
    "MergePoint",
    "NONE",
    "PLAIN_INT",
    "SmallArray",
    "Sequence",
    "Static",
    "arrays",
    "as_int",
    "as_sequence",
    "as_type",
    "branch",
    "checks",
    "constant",
    "constant_shape",
    "convert",
    "describe",
    "each",
    "emit_foreign",
    "expands",
    "fold",
    "folders",
    "host_converter",
    "int_classes",
    "is_array",
    "is_none",
    "is_static",
    "is_union",
    "limits",
    "macro",
    "materialize",
    "memory",
    "messages",
    "number_type",
    "operand_pair",
    "operators",
    "pack",
    "place_of",
    "small_arrays",
    "unions",
    "started_by_its_loop",
    "type_of",
    "ufunc_loop",
    "widen",
]
