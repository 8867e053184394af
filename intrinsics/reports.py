"""Sending failures and printed text to the host. `forgec.backends.mailbox` is the other end."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.backends import mailbox
from forgec.errors import CompileError
from forgec.frontend.lowlevel import (
    abstract,
    array_at,
    bounded,
    device_word,
    hooks,
    intrinsic,
    override,
    stop_thread,
    target,
)
from forgec.frontend.macros import NONE, AbstractValue, Builder, Static, constant, expands, macro, messages
from forgec.intrinsics.atomics import atomic_add, atomic_exchange, atomic_load, atomic_store
from forgec.intrinsics.meta import unroll
from forgec.intrinsics.position import block_idx, thread_idx
from forgec.ir.operations import CanFail, Effect, Print
from forgec.ir.values import fresh
from forgec.types.scalars import BOOL


@intrinsic(Effect.COLLECTIVE, returns=BOOL)
@abstract
def pause() -> Any:
    """Lets other threads run. Gives whether to look for a failure now, which need not be every time."""


def spin() -> None:
    """Belongs in a loop that waits for a thread that has already started."""
    if pause() and atomic_load(_counters(), _flag(), order="relaxed"):
        # The awaited thread may be the one that failed.
        stop_thread()


def spin_within_launch() -> None:
    """As `spin`, where the wait depends on no launch of a kernel that can fail, unless this is one.

    Otherwise it outlasts an earlier kernel's failure, so that the rest of the block gets what it waits for.
    """
    # On the CPU, Ctrl-C can end any thread.
    if target("family") == "cpu" or can_fail():
        spin()
    else:
        pause()


@macro
def can_fail(b: Builder) -> AbstractValue:
    """Whether this kernel has a `raise`, or a check that is not proven."""
    return b.emit(CanFail, (), [fresh(BOOL)]).result


def has_failure() -> bool:
    """Whether a thread of this queue has failed, and a report has been made, so that no other would count."""
    counters = _counters()
    return all(atomic_load(counters, at, order="relaxed") != 0 for at in (_flag(), mailbox.CLAIMED))


@override(hooks.report_failure)
def _report_failure(message: int, words: Any) -> None:
    counters, mail = _counters(), mail_words()
    atomic_store(counters, _flag(), 1, order="relaxed")
    if atomic_exchange(counters, mailbox.CLAIMED, 1) == 0:
        describe_failure(mail, words)
        atomic_store(mail, mailbox.FAILURE, header(message), scope="system")


def describe_failure(mail: Any, words: Any) -> None:
    for axis in unroll(range(3)):
        mail[mailbox.POSITION + axis] = block_idx(axis)
        mail[mailbox.POSITION + 3 + axis] = thread_idx(axis)
    for at, word in enumerate(words):
        mail[mailbox.FAILURE_WORDS + at] = word


@expands(print)
def _print(
    b: Builder,
    *values: AbstractValue,
    sep: AbstractValue = NONE,
    end: AbstractValue = NONE,
    flush: AbstractValue = NONE,
) -> None:
    between, last = constant(sep, "`sep`"), constant(end, "`end`")
    if not all(isinstance(text, str | None) for text in (between, last)):
        raise CompileError("`sep` and `end` must be strings")
    separated = [item for value in values for item in (Static(" " if between is None else between), value)]
    template, words = messages.encode(b, *separated[1:], Static("\n" if last is None else last))
    b.emit(Print, words, [], template)


@override(hooks.log)
def _log(message: int, words: Any) -> None:
    write_entry(
        mail_words(), int(atomic_add(_counters(), mailbox.LOG_LENGTH, 1 + len(words))), message, words
    )


def write_entry(mail: Any, place: int, message: int, words: Any) -> None:
    start = mailbox.LOG + place
    if start + 1 + len(words) > len(mail):
        mail[mailbox.OVERFLOWED] = 1
        return
    for at, word in enumerate((header(message), *words)):
        mail[start + at] = word


def header(message: int) -> int:
    return device_word("kernel", int) << 32 | message


def _flag() -> int:
    return bounded(device_word("flag", np.uint32), 0, mailbox.COUNTERS - 1)


def _counters() -> Any:
    return array_at(device_word("counters"), mailbox.COUNTERS, np.uint64)


def mail_words() -> Any:
    return array_at(device_word("mail"), mailbox.WORDS, np.uint64)
