"""The reduction kernel.

A *team* of threads folds a strip of rows, and a block holds one team or several. A long strip is split among
blocks: each leaves its total in scratch memory, and the last to finish folds those as it folded its own share.
Who combines what depends on the sizes alone, so the same call always gives the same bits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.intrinsics import (
    atomic_add,
    barrier,
    barrier_any,
    block_dim,
    block_idx,
    grid_dim,
    shared_array,
    shuffle_down,
    thread_idx,
    typeof,
    warp_size,
)
from forgec.runtime.kernel import kernel
from forgec.stdlib.folds import Strip, Task
from forgec.stdlib.operators import Partial, join
from forgec.types.composites import Const

# Rounding errors grow with the length of a serial sum, so a thread sums this many steps apart from the rest.
_RUN = 16


class Style(NamedTuple):
    threads: int  # at most, in a block
    along: bool  # whether a warp's lanes lie along a row; if not, they lie across rows
    ordered: bool  # whether `op` may not commute
    depth: int  # the positions in a vector
    loads: int  # the vectors in a step


class Split(NamedTuple):
    share: Any  # the vectors that a block folds
    totals: Any  # by strip, then by block
    arrivals: Any  # for each group of strips, how many blocks have finished; zero between launches


@kernel
def reduce_strips(task: Task, strips: int, length: int, split: Split | None, style: Const[Style]) -> None:
    team = _Team(style)
    number = block_idx(0) * block_dim(team.team_axis) + thread_idx(team.team_axis)
    writes = team.member == 0 and number < strips
    # A spare team repeats the last strip, which keeps every barrier and shuffle complete.
    number = min(number, strips - 1)
    strip = task.strip(number)
    board = team.board(typeof(strip.nothing()))

    def read(vector: int) -> Any:
        return strip.read(vector * style.depth, style.depth)

    vectors = length // style.depth
    if split is None:
        total = team.fold(strip, board, read, strip.total, 0, vectors)
    else:
        begin = block_idx(1) * split.share
        total = team.fold(strip, board, read, strip.total, begin, min(begin + split.share, vectors))
        if writes:
            split.totals[number, block_idx(1)] = total
        if not _is_last(split.arrivals, style):
            return
        totals = split.totals[number]
        total = team.fold(
            strip, board, lambda at: (totals[at],), lambda run: _chain(strip, run), 0, len(totals)
        )
    if writes:
        for position in range(vectors * style.depth, length):
            total = strip.absorb(total, strip.read(position, 1)[0])
        strip.write(0, (join(strip.op, strip.seed(), Partial(total, True)).value,))


def _is_last(arrivals: Any, style: Style) -> bool:
    """Counts this block as finished. The last one sees what the others wrote."""
    if style.threads > 1:
        barrier()
    last = False
    if thread_idx(0) + thread_idx(1) == 0:
        last = atomic_add(arrivals, block_idx(0), 1, order="acq_rel") == grid_dim(1) - 1
        if last:
            arrivals[block_idx(0)] = 0
    return barrier_any(last) if style.threads > 1 else last


def _chain(strip: Strip, values: Any) -> Any:
    total = values[0]
    for value in values[1:]:
        total = strip.op(total, value)
    return total


class _Team(NamedTuple):
    """A team is one or more *crews*. A crew's lanes meet by shuffles, and crews meet in shared memory."""

    style: Const[Style]

    @property
    def team_axis(self) -> int:
        return 1 if self.style.along else 0

    @property
    def member(self) -> int:
        return thread_idx(1 - self.team_axis)

    @property
    def size(self) -> int:
        return block_dim(1 - self.team_axis)

    @property
    def lanes(self) -> int:
        return min(self.size, warp_size()) if self.style.along else 1

    def board(self, type_: Any) -> Any:
        """A seat for each crew of a team that has several."""
        return shared_array(self.style.threads // (warp_size() if self.style.along else 1), type_)

    def fold(self, strip: Strip, board: Any, read: Any, total_of: Any, begin: int, end: int) -> Any:
        """The total of the vectors from `begin` to `end`, for the team's first member."""
        if self.style.ordered:
            total = self._in_order(strip, read, total_of, begin, end)
        else:
            total = self._meet_lanes(strip, self._in_any_order(strip, read, total_of, begin, end))
        return self._meet_crews(strip, board, total).value

    def _in_any_order(self, strip: Strip, read: Any, total_of: Any, begin: int, end: int) -> Partial:
        """Members take vectors in turn, so that the team reads one stretch of memory."""
        size, loads = self.size, self.style.loads

        def step(at: int) -> Partial:
            if loads == 1 or at + (loads - 1) * size < end:
                return Partial(total_of(tuple(v for k in range(loads) for v in read(at + k * size))), True)
            total = strip.nothing()
            while at < end:
                total = join(strip.op, total, Partial(total_of(read(at)), True))
                at += size
            return total

        return _fold_steps(strip, step, begin + self.member, end, loads * size)

    def _in_order(self, strip: Strip, read: Any, total_of: Any, begin: int, end: int) -> Partial:
        """Each crew takes a stretch of its own, and its lanes meet after every vector."""
        crew, lane = self._place()
        share = (end - begin + self.size - 1) // self.size * self.lanes
        end = min(begin + (crew + 1) * share, end)

        def step(at: int) -> Partial:
            mine = Partial(total_of(read(at + lane)), True) if at + lane < end else strip.nothing()
            return self._meet_lanes(strip, mine)

        return _fold_steps(strip, step, begin + crew * share, end, self.lanes, only_if=lane == 0)

    def _place(self) -> tuple[int, int]:
        """This thread's crew and lane."""
        return divmod(self.member, warp_size()) if self.style.along else (self.member, 0)

    def _meet_lanes(self, strip: Strip, total: Partial) -> Partial:
        distance = 1
        while distance < self.lanes:
            later = shuffle_down(total, distance)
            if self.member & (2 * distance - 1) == 0:
                total = join(strip.op, total, later)
            distance *= 2
        return total

    def _meet_crews(self, strip: Strip, board: Any, total: Partial) -> Partial:
        (crew, lane), teams = self._place(), block_dim(self.team_axis)
        crews = self.size // warp_size() if self.style.along else self.size
        seat = crew * teams + thread_idx(self.team_axis)
        distance = 1
        while distance < crews:
            role = crew & (2 * distance - 1)
            if lane == 0 and role == distance:
                board[seat] = total
            barrier()
            if lane == 0 and role == 0 and crew + distance < crews:
                total = join(strip.op, total, board[seat + distance * teams])
            distance *= 2
        return total


def _fold_steps(strip: Strip, step: Any, at: int, end: int, stride: int, only_if: bool = True) -> Partial:
    total = strip.nothing()
    while at < end:
        run, stop = strip.nothing(), min(at + _RUN * stride, end)
        while at < stop:
            value = step(at)
            if only_if:
                run = join(strip.op, run, value)
            at += stride
        total = join(strip.op, total, run)
    return total
