"""A kernel as a host function that takes blocks from a shared counter until none are left.

The threads of a block are the iterations of a loop. If they wait for each other, each is a coroutine
instead, and `scheduler` decides which one runs.
"""

from __future__ import annotations

from forgec.backends.cpu import scheduler
from forgec.codegen import abi
from forgec.codegen.writer import Writer
from forgec.tree import analysis
from forgec.tree.nodes import Buffer, Op, Program, Space
from forgec.types.composites import round_up

# The int64 words that describe a launch. All workers share them.
NEXT_BLOCK, BLOCKS, CHUNK, STUCK_BLOCK, GRID, BLOCK, LAUNCH_WORDS = 0, 1, 2, 3, 4, 7, 10

_BLOCK_WORDS = [f"%{name}.{axis}" for name in ("block_idx", "block_dim", "grid_dim") for axis in range(3)]
_CONTEXT = ", ".join(["ptr %shared", "ptr %threads", *(f"i32 {word}" for word in _BLOCK_WORDS)])
_THREAD = ", ".join(f"i32 %thread_idx.{axis}" for axis in range(3))

_COROUTINE_RUNTIME = """
declare token @llvm.coro.id(i32, ptr, ptr, ptr)
declare i64 @llvm.coro.size.i64()
declare ptr @llvm.coro.begin(token, ptr)
declare i8 @llvm.coro.suspend(token, i1)
declare void @llvm.coro.end(ptr, i1, token)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare void @forgec_schedule(ptr, i64)

; Only a coroutine knows the size of its frame, so the first to start allocates for the whole block.
define internal ptr @claim_frame(ptr %frames, i64 %size, i64 %thread, i64 %count) noinline {
  %padded = add i64 %size, 63
  %stride = and i64 %padded, -64
  %known = load ptr, ptr %frames
  %missing = icmp eq ptr %known, null
  br i1 %missing, label %allocate, label %done
allocate:
  %bytes = mul i64 %stride, %count
  %new = call ptr @aligned_alloc(i64 64, i64 %bytes)
  store ptr %new, ptr %frames
  br label %done
done:
  %base = load ptr, ptr %frames
  %offset = mul i64 %stride, %thread
  %frame = getelementptr i8, ptr %base, i64 %offset
  ret ptr %frame
}
"""


def is_cooperative(program: Program) -> bool:
    return any(op.name == "native" and op.detail.symbol == "suspend" for op in program.ops())


class CpuWriter(Writer):
    narrows = False

    def module(self) -> str:
        self._cooperative = is_cooperative(self.program)
        self._static_shared = 0
        thread = self._thread()
        runtime = _COROUTINE_RUNTIME if self._cooperative else ""
        return "\n".join([self.preamble(), runtime, thread, self._block(), self._entry()])

    def native(self, op: Op) -> None:
        if op.detail.symbol == "suspend":
            self._suspend()
        else:
            self.bind(op.results[0], f"%{op.detail.symbol}")

    def stop(self) -> None:
        self.add("br label %finished")

    def shared_memory(self, buffer: Buffer, name: str) -> str:
        offset = (
            analysis.allocated_bytes(self.program, Space.SHARED)
            if buffer.size is None
            else self._static_shared
        )
        self._static_shared += round_up(buffer.size or 0, buffer.alignment)
        self.at_entry(f"%{name} = getelementptr inbounds i8, ptr %shared, i64 {offset}")
        return f"%{name}"

    def _suspend(self) -> None:
        resumed = self.new_name("resumed")
        self.add(
            f"switch i8 {self.compute('call i8 @llvm.coro.suspend(token none, i1 false)')}, label %yield [i8 0, label %{resumed}]"
        )
        self.start(resumed)

    def _signature(self, attributes: bool) -> str:
        return ", ".join([*self.parameter_list(attributes), _CONTEXT])

    def _thread(self) -> str:
        if not self._cooperative:
            header = f"define internal void @thread({self._signature(False)}, {_THREAD}) alwaysinline"
            return f"{header} {{\n{self.function_body()}\nfinished:\n  ret void\n}}"
        self.add("%id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)")
        self.add("%size = call i64 @llvm.coro.size.i64()")
        self.add("%frame = call ptr @claim_frame(ptr %frames, i64 %size, i64 %thread, i64 %count)")
        self.add("%handle = call ptr @llvm.coro.begin(token %id, ptr %frame)")
        self._suspend()
        position = f"{_THREAD}, ptr %frames, i64 %thread, i64 %count"
        return f"""define internal ptr @thread({self._signature(False)}, {position}) presplitcoroutine {{
{self.function_body()}
finished:
  %last = call i8 @llvm.coro.suspend(token none, i1 true)
  br label %yield
yield:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
}}"""

    def _block(self) -> str:
        call = f"@thread({self._signature(False)}, {_THREAD}"
        run, finish = f"  call void {call})", ""
        if self._cooperative:
            run = f"""  %plane = mul i32 %thread_idx.2, %block_dim.1
  %row = add i32 %plane, %thread_idx.1
  %start = mul i32 %row, %block_dim.0
  %linear = add i32 %start, %thread_idx.0
  %thread = zext i32 %linear to i64
  %handle = call ptr {call}, ptr %frames, i64 %thread, i64 %count)
  %slot = getelementptr [{scheduler.THREAD_WORDS} x i64], ptr %threads, i64 %thread
  store ptr %handle, ptr %slot"""
            finish = "  call void @forgec_schedule(ptr %threads, i64 %count)"
        previous = "entry"
        heads, tails = [], []
        for axis in (2, 1, 0):
            index = f"%thread_idx.{axis}"
            heads.append(
                f"  br label %head{axis}\nhead{axis}:\n  {index} = phi i32 [0, %{previous}], [%next{axis}, %tail{axis}]"
            )
            tails.append(f"""  br label %tail{axis}
tail{axis}:
  %next{axis} = add nuw nsw i32 {index}, 1
  %more{axis} = icmp slt i32 %next{axis}, %block_dim.{axis}
  br i1 %more{axis}, label %head{axis}, label %done{axis}
done{axis}:""")
            previous = f"head{axis}"
        header = f"define internal void @block({self._signature(True)}, ptr %frames, i64 %count) noinline {{\nentry:"
        return "\n".join([header, *heads, run, *reversed(tails), finish, "  ret void\n}"])

    def _entry(self) -> str:
        def word(name: str, at: int) -> str:
            return f"  %{name}.at = getelementptr i64, ptr %launch, i64 {at}\n  %{name} = load i64, ptr %{name}.at"

        setup = [word("blocks", BLOCKS), word("chunk", CHUNK)]
        for axis in range(3):
            for name, at in (("grid", GRID), ("block", BLOCK)):
                setup += [
                    word(f"{name}{axis}", at + axis),
                    f"  %{name}_dim.{axis} = trunc i64 %{name}{axis} to i32",
                ]
        for declared, offset in zip(self.parameter_list(False), abi.offsets(self.program), strict=True):
            type_, name = declared.split()
            setup.append(f"  {name}.at = getelementptr i8, ptr %parameters, i64 {offset}")
            setup.append(f"  {name} = load {type_}, ptr {name}.at, align 1")
        check, release = "", ""
        if self._cooperative:
            check = f"""  %state.at = getelementptr i64, ptr %threads, i64 {scheduler.STATE}
  %state = load i64, ptr %state.at
  %stuck = icmp eq i64 %state, {scheduler.STUCK}
  %report = select i1 %stuck, i64 %next, i64 0
  %stuck.at = getelementptr i64, ptr %launch, i64 {STUCK_BLOCK}
  %before = atomicrmw max ptr %stuck.at, i64 %report monotonic"""
            release = "  %memory = load ptr, ptr %frames\n  call void @free(ptr %memory)"
        newline = "\n"
        return f"""define void @{self.symbol}(ptr %launch, ptr %parameters, ptr %shared, ptr %threads) {{
entry:
{newline.join(setup)}
  %frames = alloca ptr
  store ptr null, ptr %frames
  %area = mul i64 %block0, %block1
  %count = mul i64 %area, %block2
  br label %claim
claim:
  %first = atomicrmw add ptr %launch, i64 %chunk monotonic
  %past = add i64 %first, %chunk
  %clipped = icmp slt i64 %blocks, %past
  %end = select i1 %clipped, i64 %blocks, i64 %past
  %any = icmp slt i64 %first, %blocks
  br i1 %any, label %run, label %done
run:
  %index = phi i64 [%first, %claim], [%next, %run]
  %x = urem i64 %index, %grid0
  %yz = udiv i64 %index, %grid0
  %y = urem i64 %yz, %grid1
  %z = udiv i64 %yz, %grid1
  %block_idx.0 = trunc i64 %x to i32
  %block_idx.1 = trunc i64 %y to i32
  %block_idx.2 = trunc i64 %z to i32
  call void @block({self._signature(False)}, ptr %frames, i64 %count)
  %next = add i64 %index, 1
{check}
  %more = icmp slt i64 %next, %end
  br i1 %more, label %run, label %claim
done:
{release}
  ret void
}}
"""
