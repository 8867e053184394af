"""A kernel with only one barrier, for threads that may return, fail or part ways before theirs.

In OpenCL, that hangs a work-group or derails it. Here threads run in rounds. Each goes as far as its next
barrier and notes where to resume, and those that have ended keep attending until all have.
"""

from __future__ import annotations

from forgec.backends.opencl.divergence import is_barrier
from forgec.backends.opencl.writer import SCOPES, SpirvWriter
from forgec.frontend.builder import Options
from forgec.tree.nodes import Literal, Loop, Program, Value, walk

_ENDED = -1


class RoundsWriter(SpirvWriter):
    narrows = False

    def __init__(self, program: Program, options: Options, overlapping: bool) -> None:
        super().__init__(program, options, overlapping)
        self._resumptions = 0
        # How many resumptions came before each value, and the line that is kept free for saving it.
        self._origins: dict[Value, tuple[int, int]] = {}
        self._slots: dict[Value, str] = {}

    def function_body(self) -> str:
        self.at_entry("%place = alloca i32")
        body, self.lines = super().function_body(), []
        self.start("next")
        self.add("br label %round")
        self.start("round")
        super().barrier()
        ended = self.compute(f"icmp eq i32 {self.compute('load i32, ptr %place')}, {_ENDED}")
        all_ended = self.instruction("GroupAll", "i1", [("i32", SCOPES["block"]), ("i1", ended)])
        self.add(f"br i1 {all_ended}, label %exit, label %dispatch")
        self.start("again")
        self.add("br label %dispatch")
        self.start("dispatch")
        cases = " ".join(f"i32 {at}, label %resume{at}" for at in range(self._resumptions))
        self.add(f"switch i32 {self.compute('load i32, ptr %place')}, label %next [{cases}]")
        self.start("exit")
        super().stop()
        return "\n".join([body, *self.lines])

    def begin(self, loop: Loop | None) -> None:
        if loop is None:
            self._leave("next")
        elif any(map(is_barrier, walk(loop.body))):
            # A loop that is entered in its middle would keep compilers from running lanes together.
            self._leave("again")

    def barrier(self) -> None:
        self._leave("next")

    def stop(self) -> None:
        self.add(f"store i32 {_ENDED}, ptr %place")
        self.add("br label %next")

    def bind(self, value: Value, operand: str) -> None:
        super().bind(value, operand)
        self._origins[value] = self._resumptions, len(self.lines)
        self.lines.append("")

    def operand(self, value: Value) -> str:
        """A value that a thread needs after it resumes goes through a variable."""
        if isinstance(value, Literal) or self._origins[value][0] in (0, self._resumptions):
            return super().operand(value)
        if value not in self._slots:
            self._slots[value] = slot = self.new_name("%kept")
            self.at_entry(f"{slot} = alloca {self.type(value)}")
            self.lines[self._origins[value][1]] = (
                f"  store {self.type(value)} {super().operand(value)}, ptr {slot}"
            )
        return self.compute(f"load {self.type(value)}, ptr {self._slots[value]}")

    def _leave(self, label: str) -> None:
        self.add(f"store i32 {self._resumptions}, ptr %place")
        self.add(f"br label %{label}")
        self.start(f"resume{self._resumptions}")
        self._resumptions += 1
