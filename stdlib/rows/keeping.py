"""Chooses what a row keeps from one pass to the next, and what it finds again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forgec.stdlib.planning.operands import Index
from forgec.stdlib.rows.program import Buffer, Pass, buffers, fetching, passes
from forgec.stdlib.rows.stages import Job
from forgec.types.composites import Type

_WORD_BYTES = 4
_FEW_STEPS = 2  # Computing this many again, such as conversions, is worth any saving of room.
_MOST_BYTES = 32  # for each element. A step may ignore an operand, so a larger count is seldom true.


class Keeping(NamedTuple):
    """One division of a program into passes, and the room that it takes between them."""

    passes: tuple[Pass, ...]
    buffers: list[Buffer]

    @staticmethod
    def of(walks: tuple[Pass, ...], types: Sequence[Type]) -> Keeping:
        sizes = {at: types[at].size for each in walks for at in each.restored}
        return Keeping(walks, buffers(walks, sizes))

    @property
    def size(self) -> int:
        return sum(each.size for each in self.buffers)

    @property
    def work(self) -> int:
        return sum(len(each.computed) for each in self.passes)

    def fetching(self, sources: Iterable[int], types: Sequence[Type]) -> Keeping:
        """It fetches those of the sources that need no more room, so far more bytes are in flight."""
        best = self
        for at in sources:
            if at in self.passes[0].computed:
                other = Keeping.of(fetching(best.passes, at), types)
                best = other if other.size <= self.size else best
        return best


class Ways(NamedTuple):
    """By what they keep. A source that all rows share is never kept, since it stays in the cache."""

    computed: Keeping
    loaded: Keeping
    nothing: Keeping

    @staticmethod
    def of(job: Job, outputs: Index, own: Index) -> Ways:
        steps = tuple(range(len(job.x.sources), len(job.types)))
        return Ways(
            *(Keeping.of(passes(job.graph, outputs, each), job.types) for each in (own + steps, own, ()))
        )

    def register_bytes(self) -> int:
        """For each element of a row that stays in registers."""
        computed, loaded = (sum(max(each.size, _WORD_BYTES) for each in way.buffers) for way in self[:2])
        return min(computed, max(loaded, _MOST_BYTES))

    def for_stash(self) -> Keeping:
        """Computing values again costs less than the blocks that a much larger stash would keep out."""
        is_cheap = self.loaded.work <= self.computed.work + _FEW_STEPS
        most = max(self.loaded.size, 0 if is_cheap else _WORD_BYTES)
        return self.computed if self.computed.size <= most else self.loaded
