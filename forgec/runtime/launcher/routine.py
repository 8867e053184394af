"""Records a launcher as a flat list of instructions, in which every value is a 64-bit word."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from forgec.runtime.integers import Symbolic
from forgec.runtime.launcher.instructions import FIRST_REGISTER, ROOM_ALIGNMENT, Instruction
from forgec.runtime.launcher.instructions import WORD as WORD
from forgec.runtime.launcher.native import Description, Launcher, python_function


class Word(Symbolic):
    """A signed integer, an address or a float64's bits. Sums and products wrap around."""

    __slots__ = ("index", "routine")

    def __init__(self, routine: Routine, index: int) -> None:
        self.routine = routine
        self.index = index  # of its register, or if it is negative, of its constant

    def apply(self, operation: str, *operands: Word | int) -> Word:
        """`operation` is one of `instructions.DEFINITIONS`, such as "fdiv". Dividing by zero declines."""
        if operation in ("floordiv", "mod"):
            self.routine.require(operands[1])
        return self.routine.emit(operation, *operands)

    def load(self, offset: Word | int = 0, size: int = WORD) -> Word:
        """The bytes at this address, with zeros above them."""
        return self.routine.emit(f"load{size}", self, offset)

    def store(self, offset: Word | int, value: Word | int, size: int = WORD) -> None:
        self.routine.emit(f"store{size}", self, offset, value)

    def increment(self, offset: int) -> None:
        """Atomically adds one to the aligned 32-bit integer at this address."""
        self.routine.emit("increment4", self, offset)

    def to_float(self) -> Word:
        """From an integer to the bits of the nearest float64."""
        return self.routine.emit("to_float", self)

    def narrowed(self) -> Word:
        """From the bits of a float64 to those of the nearest float32."""
        return self.routine.emit("narrow", self)


class Routine:
    """It declines the call at the first `require` that fails. However it ends, it releases what it `owns`."""

    def __init__(self) -> None:
        self._instructions: list[Instruction] = []
        self._constants: dict[int, int] = {}  # the index of each value
        self._objects: list[object] = []
        self._room_bytes = self._most_owned = 0
        # The address of all the arguments, how many are positional, and null or the names of the rest.
        self.args, self.count, self.keywords = (Word(self, index) for index in range(FIRST_REGISTER))

    def emit(self, name: str, *operands: Word | int) -> Word:
        instructions = self._instructions
        register = FIRST_REGISTER + len(instructions)
        indices = [each.index if isinstance(each, Word) else self._index(each) for each in operands]
        instructions.append((name, register, tuple(indices)))
        return Word(self, register)

    def word(self, value: Word | int) -> Word:
        return value if isinstance(value, Word) else Word(self, self._index(value))

    def constant(self, value: object) -> Word:
        """The address of an object, which lives as long as the launcher."""
        self._objects.append(value)
        return Word(self, self._index(id(value)))

    def room(self, size: int = WORD) -> Word:
        """The address of some bytes on the stack. Room for a tensor map or more is aligned as one needs."""
        alignment = ROOM_ALIGNMENT if size >= ROOM_ALIGNMENT else 2 * WORD
        start = self._room_bytes + -self._room_bytes % alignment
        self._room_bytes = start + size
        return self.emit("reserve", start)

    def call(self, function: str | int | Word, *args: Word | int, returns: str = "i64") -> Word:
        """Calls one of CPython's functions by name, or any by address. A C `int` needs `returns="i32"`.

        Each argument fills a register or a stack slot, so a word will do for a narrower integer. On macOS
        that holds only for the first eight, since Apple's ABI packs the stack. Only CUDA's driver takes more.
        """
        address = python_function(function) if isinstance(function, str) else function
        result = self.emit(f"call{len(args)}", address, *args)
        return result if returns == "i64" else self.emit("from_int32", result)

    def owns(self, reference: Word) -> Word:
        """Takes over a new reference, which must not be null."""
        self.require(reference)
        self._most_owned += 1
        self.emit("own", reference)
        return reference

    def require(self, condition: Word | int) -> None:
        """Declines the call unless the word is nonzero. It forgets any `Exception` that is set."""
        if isinstance(condition, Word) or not condition:
            self.emit("require", condition)

    def require_equal(self, a: Word | int, b: Word | int) -> None:
        if isinstance(a, Word) or isinstance(b, Word) or a != b:
            self.emit("require_equal", a, b)

    def raise_unless(self, condition: Word) -> None:
        """Raises the exception that is set. This is for after a launch, when it is too late to decline."""
        self.emit("raise_unless", condition)

    @contextlib.contextmanager
    def when(self, condition: Word | int) -> Iterator[None]:
        """Words that are computed inside cannot be used outside."""
        start = len(self._instructions)
        self.emit("when", condition)
        yield
        self._instructions[start] = "when", len(self._instructions), self._instructions[start][2]

    def give(self, result: Word) -> None:
        """Returns the object `result` early."""
        self.emit("return", result)

    def finish(self, result: Word) -> Launcher:
        """Ends the routine, which returns the object `result`."""
        registers = self.emit("return", result).index
        constants = [(value + 2**63) % 2**64 - 2**63 for value in self._constants]
        return Launcher(
            Description(
                self._instructions, constants, self._objects, registers, self._room_bytes, self._most_owned
            )
        )

    def _index(self, value: int) -> int:
        return self._constants.setdefault(int(value), ~len(self._constants))
