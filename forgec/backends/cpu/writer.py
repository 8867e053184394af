"""A kernel's body as the function of one thread. `frames` has the loops that call it.

If threads wait for each other, that function is a coroutine, and `scheduler` decides which one runs.
"""

from __future__ import annotations

import dataclasses

from forgec.backends.cpu import frames, scheduler, workers
from forgec.backends.cpu.assembler import with_arm_widths
from forgec.backends.cpu.guards import Guards, find_guards
from forgec.backends.cpu.interrupts import Charge
from forgec.codegen.llvm.writer import UNLIKELY, Writer
from forgec.ir import analysis
from forgec.ir.nodes import Body, Jump, Parameter, Program
from forgec.ir.operations import Assembly, Native, Op, is_native
from forgec.ir.values import AddressSpace, Buffer, Literal, Value
from forgec.options import Options
from forgec.types.composites import round_up

# Local arrays past this go to the heap: nobody knows how much stack the launching thread has left.
_STACK_BYTES = 16 * 1024
# A longer thread gains little inside the loop over threads, and LLVM's loop passes are quadratic in it.
_MOST_INLINED = 1000


def is_cooperative(program: Program) -> bool:
    return any(is_native(op, "suspend", "pause", "meet", "gang") for op in program.ops())


def heap_locals(program: Program) -> tuple[dict[Buffer, int], int]:
    """The offsets of the local arrays that are too large for the stack, and their bytes in all."""
    offsets, on_stack, on_heap = {}, 0, 0
    for buffer in sorted(
        analysis.allocations(program, AddressSpace.LOCAL), key=lambda buffer: buffer.size or 0
    ):
        size = round_up(buffer.size or 0, buffer.alignment)
        on_stack += size
        if on_stack > _STACK_BYTES:
            offsets[buffer], on_heap = on_heap, on_heap + size
    return offsets, on_heap


class CpuWriter(Writer):
    narrows = is_arm = False

    def __init__(self, program: Program, options: Options, overlapping: bool) -> None:
        super().__init__(program, options, overlapping)
        self._cooperative = is_cooperative(program)
        self._heap_offsets, self._heap_bytes = heap_locals(program)
        self._shared_offsets = analysis.placement(program, AddressSpace.SHARED)[0]
        self._guards = Guards({}, [], [])

    def module(self, warp_size: int = 32) -> str:
        if not self._cooperative and not self.options.checked:
            self._guards = find_guards(self.program)
        functions = [self._coroutine(warp_size) if self._cooperative else self._function()]
        if self._guards.outcomes:
            functions.append(self._guard_test("inside", self._guards.test))
        if self._guards.reporting_test:
            functions.append(self._guard_test("inside_or_report", self._guards.reporting_test))
        functions += [
            frames.block(self, self._cooperative, self._guards),
            frames.entry(self, self._cooperative, self._heap_bytes),
        ]
        return "\n".join([self.preamble(), *functions])

    def trial(self, op: Op) -> str:
        """A module with nothing in it but one piece of assembly."""
        variables = [arg for arg in dict.fromkeys(op.args) if not isinstance(arg, Literal)]
        writer = self._writer_of([op, Jump(None)], [])
        for at, arg in enumerate(variables):
            writer.bind(arg, f"%p{at}")
        body = writer.function_body()
        stores = "\n".join(f"  store volatile {writer.typed([result])}, ptr %out" for result in op.results)
        header = ", ".join(filter(None, ["ptr %out", writer.typed(variables)]))
        return f"define void @trial({header}) {{\n{body}\nfinished:\n{stores}\n  ret void\n}}"

    def operation(self, op: Op) -> None:
        if op.results and op.results[0] in self._guards.outcomes:
            self.bind(op.results[0], str(int(self._guards.outcomes[op.results[0]])))
        elif isinstance(op, Charge):
            self._charge(op.amount)
        elif isinstance(op, Assembly) and op.from_user and self.is_arm:
            super().operation(with_arm_widths(op))
        else:
            super().operation(op)

    def native(self, op: Native) -> None:
        if op.results:
            self.bind(op.results[0], f"%{op.symbol}")
        elif op.symbol == "watch":
            self._watch(*op.args)
        elif op.symbol == "failure":
            self._report(*op.args)
        elif op.symbol == "suspend":
            self._suspend()
        elif op.symbol == "pause":
            for column, word in (
                (scheduler.STATE, scheduler.PAUSED),
                (scheduler.MASK, self.operand(op.args[0])),
            ):
                self.add(
                    f"store i64 {word}, ptr {self.compute(f'getelementptr i64, ptr %row, i64 {column}')}"
                )
            self._suspend()
        elif op.symbol == "inside":
            self.add("ret i1 true")
            self.start(self.new_name("unreachable"))

    def stop(self) -> None:
        self.add("br label %finished")

    def memory(self, buffer: Buffer) -> str:
        if buffer not in self._heap_offsets:
            is_new = buffer not in self._pointers
            pointer = super().memory(buffer)
            if is_new and self._cooperative and buffer.space is AddressSpace.LOCAL:
                # LLVM leaves an array on the stack, which all threads share, if a loop suspends only between
                # the runs of one basic block that uses it. One whose lifetime never ends goes to the frame.
                self.globals["declare void @llvm.lifetime.start.p0(ptr)"] = None
                self.at_entry(f"call void @llvm.lifetime.start.p0(ptr {pointer})")
            return pointer
        # Threads that run one after another reuse the same memory. Coroutines each need their own.
        start = self.compute(f"mul i64 {'%thread' if self._cooperative else 0}, {self._heap_bytes}")
        offset = self.compute(f"add i64 {start}, {self._heap_offsets[buffer]}")
        return self.compute(f"getelementptr inbounds i8, ptr %locals, i64 {offset}")

    def shared_memory(self, buffer: Buffer, name: str) -> str:
        offset = self._shared_offsets[buffer]
        self.at_entry(f"%{name} = getelementptr inbounds i8, ptr %shared, i64 {offset}")
        return f"%{name}"

    def _watch(self, code: Value, subject: Value) -> None:
        self.globals["declare void @forgec.watch(ptr, ptr, i64, i64, i64)"] = None
        self.add(f"call void @forgec.watch({frames.SUPPORT}, i64 %thread, {self.typed([code, subject])})")

    def _report(
        self, message: Value, counters: Value, mail: Value, flag: Value, kernel: Value, *words: Value
    ) -> None:
        self.globals["declare void @forgec.report(ptr, ptr, i64, i64, ptr, ptr, i64, i64, i64) cold"] = None
        for at, word in enumerate(words, workers.MESSAGE):
            self.add(f"store {self.typed([word])}, ptr {self._worker_word(at)}")
        wide_flag = self.compute(f"zext {self.typed([flag])} to i64")
        args = f"{self.typed([message, counters, mail])}, i64 {wide_flag}, {self.typed([kernel])}"
        self.add(
            f"call void @forgec.report({frames.SUPPORT}, i64 %thread, {args}, i64 {len(words)}) nounwind"
        )

    def _charge(self, amount: int) -> None:
        self.globals["declare void @forgec.refuel(ptr, ptr) cold"] = None
        fuel, empty, paid = self._worker_word(workers.FUEL), self.new_name("empty"), self.new_name("paid")
        left = self.compute(f"sub i64 {self.compute(f'load i64, ptr {fuel}')}, {amount}")
        self.add(f"store i64 {left}, ptr {fuel}")
        is_empty = self.compute(f"icmp slt i64 {left}, 0")
        self.add(f"br i1 {is_empty}, label %{empty}, label %{paid}, !prof {UNLIKELY}")
        self.start(empty)
        self.add(f"call void @forgec.refuel({frames.SUPPORT}) nounwind")
        is_stopped = self.compute(f"icmp slt i64 {self.compute(f'load i64, ptr {fuel}')}, 0")
        self.add(f"br i1 {is_stopped}, label %finished, label %{paid}")
        self.start(paid)

    def _worker_word(self, at: int) -> str:
        return self.compute(f"getelementptr inbounds i64, ptr %worker, i64 {at}")

    def _suspend(self) -> None:
        resumed = self.new_name("resumed")
        outcome = self.compute("call i8 @llvm.coro.suspend(token none, i1 false)")
        self.add(f"switch i8 {outcome}, label %yield [i8 0, label %{resumed}]")
        self.start(resumed)

    def _writer_of(self, body: Body, parameters: list[Parameter]) -> CpuWriter:
        program = dataclasses.replace(self.program, body=body, parameters=parameters)
        writer = CpuWriter(program, Options(math=self.options.math), overlapping=True)
        writer.globals, writer.clobbers, writer.is_arm = self.globals, self.clobbers, self.is_arm
        return writer

    def _guard_test(self, name: str, test: Body) -> str:
        body = self._writer_of(test, self.program.parameters).function_body()
        header = f"define internal i1 @{name}({frames.thread_signature(self)}) alwaysinline"
        return f"{header} {{\n{body}\nfinished:\n  ret i1 false\n}}"

    def _function(self) -> str:
        inlining = "noinline" if sum(1 for _ in self.program.ops()) > _MOST_INLINED else "alwaysinline"
        header = f"define internal void @thread({frames.thread_signature(self)}) {inlining}"
        return f"{header} {{\n{self.function_body()}\nfinished:\n  ret void\n}}"

    def _coroutine(self, warp_size: int) -> str:
        self.add("%id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)")
        self.add("%size = call i64 @llvm.coro.size.i64()")
        self.add("%frame = call ptr @claim_frame(ptr %frames, i64 %size, i64 %thread, i64 %count)")
        self.add("%handle = call ptr @llvm.coro.begin(token %id, ptr %frame)")
        self.add(f"%leader = and i64 %thread, {-warp_size}")
        self.add(f"%table = getelementptr i64, ptr %worker, i64 {scheduler.TABLE}")
        for name, thread in (("row", "%thread"), ("warp", "%leader")):
            self.add(f"%{name} = getelementptr [{scheduler.THREAD_WORDS} x i64], ptr %table, i64 {thread}")
        self.add("store ptr %handle, ptr %row")
        self._suspend()
        return f"""{frames.COROUTINE_RUNTIME}
define internal ptr @thread({frames.thread_signature(self)}) presplitcoroutine {{
{self.function_body()}
finished:
  %last = call i8 @llvm.coro.suspend(token none, i1 true)
  br label %yield
yield:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
}}"""
