"""What compiling gives: a kernel's code, and each form that it took on the way."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from forgec import forks
from forgec.compiler import abi
from forgec.compiler.driver import FRONTEND, Job, Stopwatch, shared_passes
from forgec.compiler.target import Module
from forgec.errors import CompileError, UnsupportedError
from forgec.frontend.interface import limits
from forgec.ir import analysis
from forgec.ir.printer import show
from forgec.ir.values import AddressSpace

_T = TypeVar("_T")
# The suffixes that name a format of machine code or IR. Each target makes only some of them.
_FORMATS = {".o", ".obj", ".a", ".so", ".bc", ".spv", ".ptx", ".cubin", ".fatbin", ".hsaco"}


class _stage(functools.cached_property[_T]):
    """A cached property that compiles, so no other thread may fork meanwhile."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with forks.postponed:
            return super().__get__(instance, owner)


class Resources(NamedTuple):
    """What a kernel uses. Registers and spills are None where no assembler is there to say."""

    registers: int | None
    shared_bytes: int
    spill_bytes: int | None
    local_bytes: int | None
    float64_lines: tuple[tuple[str, int], ...]
    checks: tuple[tuple[str, int], ...] = ()  # the lines whose checks were neither removed nor hoisted
    warnings: tuple[str, ...] = ()  # the assembler's


class Compiled:
    """One kernel, compiled for one set of argument types and one target."""

    def __init__(self, job: Job, overlapping: bool, restored: tuple[Module, int] | None = None) -> None:
        """`restored` is the module and the shared bytes that another process worked out."""
        self._job, self._target, self._program = job, job.target, job.program
        self._passes = job.target.passes(job.options, overlapping)
        self._stopwatch = watch = Stopwatch(job.stopwatch)
        if restored:
            self._module, self._shared_bytes = restored
            return
        self._program = watch.run_passes(job.program, self._passes)
        static_bytes = analysis.allocated_bytes(self._program, AddressSpace.SHARED)
        self._shared_bytes = static_bytes + self._program.reserved_shared
        self._check_size(static_bytes)
        with limits.deep_recursion():
            self._module = watch.run("codegen", job.target.generate, self._program, job.options, overlapping)

    def __repr__(self) -> str:
        return f"<{self._program.name}, compiled for {self.target}>"

    @property
    def target(self) -> str:
        """The name of the target."""
        return self._target.name

    @property
    def stages(self) -> dict[str, float]:
        """The seconds that each stage took, in order. The last is "build", which may find the disk cache."""
        _ = self._binary
        return dict(self._stopwatch.seconds)

    def ir(self, after: str = FRONTEND) -> str:
        """forgec's own IR after the frontend or after any pass in `stages`, as text for people to read."""
        job = self._job
        passes = shared_passes(job.target, job.options) | self._passes
        names = [FRONTEND, *passes]
        if after not in names:
            raise ValueError(
                f"there is no IR after {after!r}: the stages that give IR are {', '.join(names)}"
            )
        assert job.source is not None
        program = Stopwatch().run_passes(
            job.source, dict(itertools.islice(passes.items(), names.index(after)))
        )
        with limits.deep_recursion():
            return show(program)

    @property
    def tree(self) -> str:
        """The frontend's IR: the same as `ir()`."""
        return self.ir()

    @property
    def llvm_unoptimized(self) -> str:
        """The LLVM IR as forgec wrote it."""
        return self._target.llvm(self._module, optimized=False)

    @_stage
    def llvm(self) -> str:
        """The LLVM IR after optimisation."""
        return self._target.llvm(self._module, optimized=True)

    @_stage
    def asm(self) -> str:
        """The target's assembly."""
        with self._blaming_the_kernel():
            return self._target.assembly(self._module)

    @property
    def ptx(self) -> str:
        """The PTX, for an NVIDIA target."""
        if self._target.family != "cuda":
            raise ValueError(f"code for {self.target} has no PTX: use `.asm`, or compile with target='sm_90'")
        return self.asm

    @_stage
    def resources(self) -> Resources:
        """Registers, shared bytes, spills, the source lines that compute in float64, and warnings."""
        registers, spills, local, warnings = self._target.measure(self._program, lambda: self.asm)
        return Resources(
            registers,
            self._shared_bytes,
            spills,
            local,
            analysis.float64_lines(self._program),
            self._program.checked_lines,
            warnings,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes what the suffix says: LLVM IR to `.ll`, and what the device loads to `.ptx`, `.o` or `.spv`.

        A format that this target does not make is a `ValueError`. Any other suffix gets the assembly.
        """
        path, own = Path(path), self._target.binary_suffixes
        suffix = path.suffix.lower()
        if suffix in own:
            path.write_bytes(self._binary)
        elif suffix in _FORMATS:
            raise ValueError(
                f"code for {self.target} cannot be saved as {suffix}: "
                f"use {' or '.join(own)} for what the device loads, .s for assembly or .ll for LLVM IR"
            )
        else:
            path.write_text(self.llvm if suffix == ".ll" else self.asm, encoding="utf-8")

    @_stage
    def _binary(self) -> bytes:
        with self._blaming_the_kernel():
            return self._stopwatch.run("build", self._target.build, self._module)

    @contextlib.contextmanager
    def _blaming_the_kernel(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            raise CompileError(error.message, error.hint, error.trace or self._program.origin.trace) from None

    def _check_size(self, static_bytes: int) -> None:
        program, most = self._program, self._target.limits
        way_out = "`fc.dynamic_shared`" if most.shared_bytes > most.static_shared_bytes else "smaller tiles"
        for what, size, limit, hint in (
            ("static shared memory", static_bytes, most.static_shared_bytes, f"use {way_out}"),
            ("shared memory", self._shared_bytes, most.shared_bytes, "use smaller tiles, or fewer stages"),
            (
                "local memory",
                analysis.allocated_bytes(program, AddressSpace.LOCAL),
                most.local_bytes,
                "pass an array",
            ),
            ("arguments", abi.layout(program).size, abi.MOST_BYTES, "pass an array in place of a long tuple"),
        ):
            if size > limit:
                message = f"{program.name} needs {size:,} bytes of {what}, and {self.target} allows {limit:,}"
                raise UnsupportedError(message, hint, program.origin.trace)
