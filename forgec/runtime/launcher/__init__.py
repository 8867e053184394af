"""Repeating a call without going through Python.

The general path defines what a launch or a primitive does. A call that it has served, the *example*, is then
written down as a *launcher*: a list of instructions that guard every fact which that call relied on, and then
make the same launches with the new addresses and numbers. If any guard fails, the launcher *declines*, and
the general path takes the call. So a launcher never has to be invalidated.

`routine` records the `instructions`, `native` runs them, and `objects` lets them read Python objects.
`arrays`, `values`, `allocation` and `launches` add the guards, the new arrays and the launches, from which
`kernels` and the library's `launcher` make whole launchers.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Hashable
from typing import Any

from forgec import forks
from forgec.errors import CompileError, KernelError
from forgec.frontend.interface import registry
from forgec.runtime.checking import is_checked
from forgec.runtime.interop.foreign import untraced
from forgec.runtime.launcher.native import Launcher as Launcher
from forgec.runtime.launcher.native import decline, first_of

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
# Writes the launcher for a call. It takes `registry.generation` as it was when the call began, and guards it,
# so that no launcher outlives a later `fc.override` or `fc.unchecked`.
Writer = Callable[[int], Launcher]

WARM_UP_CALLS = 1  # general calls before a launcher is written
_LONGEST_WAIT = 1024  # the most that this number grows to
_MOST_RECENT = 24  # launchers that are tried natively, before Python searches a group
_MOST_IN_GROUP = 32
_MOST_GROUPS = 256


class Bailout(Exception):
    """Raised while a launcher is being written, if only the general path can make this call."""


class _Group:
    """The launchers for calls that look alike, the last one used first."""

    def __init__(self) -> None:
        self.launchers: list[Launcher] = []
        self._calls = self._attempts = 0
        self._wait = WARM_UP_CALLS

    def is_due(self) -> bool:
        """Counts a call on the general path, and says whether to write a launcher for it.

        Each size class needs a launcher, so at first every such call gets one. Once one could not be written
        or has been evicted, the wait backs off exponentially, which bounds the cost of ever-changing calls.
        """
        self._calls += 1
        if self._calls < self._wait:
            return False
        if self._attempts > len(self.launchers):
            self._wait = min(2 * self._wait, _LONGEST_WAIT)
        self._calls, self._attempts = 0, self._attempts + 1
        return True


class LaunchCache(abc.ABC):
    """A kernel's or a primitive's launchers.

    A call goes to `_entry`, which tries the recent ones natively. If they all decline, `_search` tries those
    of the call's group, and then takes the general path.
    """

    __slots__ = ("__dict__", "__weakref__", "_entry")

    def __init__(self) -> None:
        self._entry: Callable[..., Any] = self._call
        self._recent: list[Launcher] = []
        self._groups: dict[Hashable, _Group] = {}

    def _call_site(self) -> Callable[..., Any]:
        """An entry for a place that repeats one call. It first tries the launcher that last served there."""
        latest: list[Launcher] = []

        def search(*args: Any, **kwargs: Any) -> Any:
            result = self._entry(*args, **kwargs)
            latest[:] = self._recent[:1]
            return result

        return first_of(latest, search)

    @staticmethod
    def _owner_of(entry: Any) -> Any:
        """The object whose `_entry` this is, or once was."""
        return getattr(entry.__self__, "fallback", entry).__self__

    @abc.abstractmethod
    def _perform(self, args: Arguments, kwargs: Keywords) -> tuple[Any, Writer | None]:
        """The general path. Gives the result, and a way to write a launcher if it made the call itself."""

    def _group_key(self, args: Arguments, kwargs: Keywords) -> Hashable:
        """Picks the group of launchers to search. It may be coarse, since each checks the call for itself."""
        return None

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._search(args, kwargs)
        except (CompileError, KernelError) as error:
            # The message has the user's lines, which forgec's own frames would bury.
            raise error.with_traceback(None) from None

    @untraced
    def _search(self, args: Arguments, kwargs: Keywords) -> Any:
        group = self._group(self._group_key(args, kwargs))
        if (
            group.launchers
            and (result := first_of(group.launchers, decline)(*args, **kwargs)) is not NotImplemented
        ):
            self._promote(group.launchers[0])
            return result
        return self._take_general_path(group, args, kwargs)

    def _take_general_path(self, group: _Group, args: Arguments, kwargs: Keywords) -> Any:
        generation = registry.generation
        with forks.postponed:
            result, write = self._perform(args, kwargs)
            if write is not None and not is_checked() and group.is_due():
                with contextlib.suppress(Bailout):
                    launcher = write(generation)
                    group.launchers[:] = launcher, *group.launchers[: _MOST_IN_GROUP - 1]
                    self._promote(launcher)
        return result

    def _promote(self, launcher: Launcher) -> None:
        if not self._recent:
            self._entry = first_of(self._recent, self._call)
        others = [other for other in self._recent if other is not launcher]
        self._recent[:] = launcher, *others[: _MOST_RECENT - 1]

    def _group(self, key: Hashable) -> _Group:
        group = self._groups.get(key)
        if group is None:
            if len(self._groups) >= _MOST_GROUPS:
                for old in list(self._groups)[: _MOST_GROUPS // 4]:
                    self._groups.pop(old, None)
            group = self._groups.setdefault(key, _Group())
        return group
