"""Turns accesses of any type into accesses of cells, since a binding is an array of one type.

A cell is a word. A narrower number is a field of one, and is stored by a compare-and-swap so that its
neighbours survive. A buffer with 64-bit atomics, or only 64-bit numbers, has cells of that size. One that is
moved in vectors may have cells of four words.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from forgec.codegen.wgsl.features import Features, refuse
from forgec.ir.nodes import Program, operands, walk
from forgec.ir.operations import Allocate, Atomic, Bitcast, Effect, Load, Offset, Op, Store, Types, is_native
from forgec.ir.rewriter import Rewriter
from forgec.ir.values import AddressSpace, Buffer, Literal, Value, fresh
from forgec.types.arrays import VECTOR_BYTES
from forgec.types.scalars import UINT32, UINT64, Scalar, sized

# The updates that two 32-bit atomics can make of 64 bits, if nobody asks for the old value.
_SEPARABLE = "add", "and", "or", "xor"


class Cells(NamedTuple):
    """The type of a buffer's array."""

    word: Scalar
    is_atomic: bool
    is_vector: bool

    def __repr__(self) -> str:
        word = f"u{self.word.bits}"
        return f"atomic<{word}>" if self.is_atomic else f"vec4<{word}>" if self.is_vector else word


@dataclass(slots=True, eq=False)
class Access(Op):
    """Takes a buffer's start, the index of a word in it, and operands. Four words make one vector access."""

    operation: str  # one of `Atomic`'s, or store_bits, which takes a mask and the bits
    cells: Cells

    @property
    def effects(self) -> Effect:
        return Effect.READ if self.operation == "load" and not self.cells.is_atomic else Effect.ATOMIC

    def accepts(self, args: Types, results: Types) -> bool:
        return args[1] is UINT32 and set(args[2:] + results) == {self.cells.word}


def lower_accesses(program: Program, features: Features, overlapping: bool) -> Program:
    return _Accesses(program, features, overlapping).run()


def _is_access(op: Op) -> bool:
    return isinstance(op, Load | Store | Atomic) or is_native(op, "volatile_load")


def _type_of(op: Op) -> Scalar:
    return (op.results or op.args)[-1].type


def _piece_size(op: Op, word: Scalar) -> int:
    """Of the parts in which a number is moved, none of which straddles two words."""
    return min(_type_of(op).size, getattr(op, "alignment", word.size), word.size)


def _is_vector(op: Op) -> bool:
    size = len(op.results or op.args[1:]) * _type_of(op).size
    return isinstance(op, Load | Store) and op.alignment >= size == VECTOR_BYTES and _type_of(op).size >= 4


class _Accesses(Rewriter):
    def __init__(self, program: Program, features: Features, overlapping: bool) -> None:
        super().__init__(program)
        self._features, self._overlapping = features, overlapping
        self._has_warp_barrier = any(is_native(op, "subgroupBarrier") for op in program.ops())
        self._uses = Counter(value for node in walk(program.body) for value in operands(node))
        self._places: dict[Value, tuple[Buffer, Value]] = {}
        accesses: dict[Buffer, list[Op]] = defaultdict(list)
        for op in program.ops():
            if isinstance(op, Allocate):
                self._places[op.result] = op.buffer, Literal(UINT32, 0)
            elif isinstance(op, Offset):
                self._places[op.result] = self._places[op.args[0]][0], op.args[1]
            elif _is_access(op):
                accesses[self._places[op.args[0]][0]].append(op)
        self._cells = {buffer: self._choose_cells(buffer, ops) for buffer, ops in accesses.items()}

    def run(self) -> Program:
        def fill() -> None:
            self._starts = {buffer: self.allocate(buffer) for buffer in self._cells}
            self.extend(self.program.body)

        return dataclasses.replace(self.program, body=self.nested(fill))

    def _choose_cells(self, buffer: Buffer, ops: list[Op]) -> Cells:
        atomics = [op for op in ops if isinstance(op, Atomic)]
        if wide := [op for op in atomics if _type_of(op).size == 8 and not self._is_separable(op)]:
            if not self._features.atomics64:
                refuse(wide[0], "this WebGPU device has no such 64-bit atomic", "use a 32-bit type")
            if narrow := [op for op in atomics if _type_of(op).size < 8]:
                refuse(narrow[0], "WGSL cannot mix 32- and 64-bit atomics in one array", "use two arrays")
            return Cells(UINT64, True, False)
        stores = [op for op in ops if isinstance(op, Store)]
        shares_words = buffer.space is not AddressSpace.LOCAL and any(
            _piece_size(op, UINT32) < 4 for op in stores
        )
        # A driver keeps atomic accesses in order. It may move others, since it assumes that bindings do not
        # overlap, and a subgroup's barrier does not fence them.
        lanes_talk = self._has_warp_barrier and 0 < len(stores) < len(ops)
        needs_order = buffer.space is AddressSpace.GLOBAL and (self._overlapping or lanes_talk)
        is_atomic = bool(atomics) or shares_words or needs_order
        if not is_atomic and all(_piece_size(op, UINT64) == 8 for op in ops):
            return Cells(UINT64, False, False)
        may_be_vectors = not is_atomic and (self._features.component_stores or all(map(_is_vector, stores)))
        return Cells(UINT32, is_atomic, may_be_vectors and any(map(_is_vector, ops)))

    def _is_separable(self, op: Atomic) -> bool:
        return not self._features.atomics64 and op.operation in _SEPARABLE and not self._uses[op.result]

    def operation(self, op: Op) -> None:
        if not _is_access(op):
            return None if isinstance(op, Allocate | Offset) else self.append(op)
        self._buffer, offset = self._places[op.args[0]]
        offset = self.cast(self.map([offset])[0], UINT32)
        if isinstance(op, Atomic):
            self._update(op, offset)
        elif isinstance(op, Store):
            self._store(op, offset)
        else:
            self._load(op, offset)

    def _load(self, op: Op, offset: Value) -> None:
        type_, size = _type_of(op), _piece_size(op, self._cells[self._buffer].word)
        bits, count = sized("u", type_.size), type_.size // size
        if self._cells[self._buffer].is_vector and _is_vector(op):
            pieces = self._access("load", offset, results=4)
        else:
            pieces = [
                self._load_piece(self._add(offset, at * size), size) for at in range(count * len(op.results))
            ]
        for at, result in enumerate(op.results):
            number: Value = Literal(bits, 0)
            for place, piece in enumerate(pieces[at * count : (at + 1) * count]):
                moved = self.arithmetic("shl", self.cast(piece, bits), Literal(bits, 8 * size * place))
                number = self.arithmetic("or", number, moved)
            # The value keeps its bounds, from which later passes choose its width.
            self.emit(Bitcast, [number], [result])

    def _load_piece(self, offset: Value, size: int) -> Value:
        (cell,) = self._access("load", offset, results=1)
        if size == cell.type.size:
            return cell
        return self.cast(self.arithmetic("shr", cell, self._bits_below(offset)), sized("u", size))

    def _store(self, op: Store, offset: Value) -> None:
        type_, word = _type_of(op), self._cells[self._buffer].word
        bits, size = sized("u", type_.size), _piece_size(op, word)
        pieces = [
            self.cast(
                self.cast(self.arithmetic("shr", number, Literal(bits, 8 * start)), sized("u", size)), word
            )
            for number in [self._as(value, bits) for value in op.args[1:]]
            for start in range(0, type_.size, size)
        ]
        if self._cells[self._buffer].is_vector and _is_vector(op):
            self._access("store", offset, *pieces)
            return
        for at, piece in enumerate(pieces):
            place = self._add(offset, at * size)
            if size == word.size:
                self._access("store", place, piece)
            else:
                shift, mask = self._bits_below(place), Literal(word, 256**size - 1)
                self._access("store_bits", place, *(self.arithmetic("shl", x, shift) for x in (mask, piece)))

    def _update(self, op: Atomic, offset: Value) -> None:
        type_, word = _type_of(op), self._cells[self._buffer].word
        values = [self._as(value, sized("u", type_.size)) for value in op.args[1:]]
        if type_.size == word.size:
            old = self._access(op.operation, offset, *values, results=len(op.results))
            return self.replace(op.results, [self._as(value, type_) for value in old])
        low = self.cast(values[0], UINT32)
        high = self.cast(self.arithmetic("shr", values[0], Literal(UINT64, 32)), UINT32)
        (before,) = self._access(op.operation, offset, low, results=1)
        if op.operation == "add":
            carry = self.compare("lt", self.arithmetic("add", before, low), low)
            high = self.arithmetic("add", high, self.cast(carry, UINT32))
        self._access(op.operation, self._add(offset, 4), high, results=1)

    def _access(self, operation: str, offset: Value, *values: Value, results: int = 0) -> Sequence[Value]:
        cells = self._cells[self._buffer]
        index = self.arithmetic("shr", offset, Literal(UINT32, cells.word.size.bit_length() - 1))
        words = [fresh(cells.word) for _ in range(results)]
        return self.emit(
            Access, [self._starts[self._buffer], index, *values], words, operation, cells
        ).results

    def _bits_below(self, offset: Value) -> Value:
        word = self._cells[self._buffer].word
        if isinstance(offset, Literal):
            return Literal(word, 8 * (offset.number % word.size))
        within = self.arithmetic("and", offset, Literal(UINT32, word.size - 1))
        return self.cast(self.arithmetic("shl", within, Literal(UINT32, 3)), word)

    def _add(self, offset: Value, distance: int) -> Value:
        return self.arithmetic("add", offset, Literal(UINT32, distance))

    def _as(self, value: Value, type_: Scalar) -> Value:
        return value if value.type is type_ else self.compute(Bitcast, type_, value)
