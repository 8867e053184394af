"""The thread group that shares a row: some lanes of a warp, a block, or the blocks of a cluster."""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.intrinsics import (
    block_dim,
    cluster_barrier,
    cluster_shared,
    cluster_size,
    shared_array,
    shuffle,
    shuffle_down,
    shuffle_up,
    typeof,
    unroll,
    warp_size,
)
from forgec.stdlib import block
from forgec.stdlib.planning.hints import Operator
from forgec.stdlib.planning.operators import Maybe, join
from forgec.stdlib.warp import doublings
from forgec.types.composites import Const


class ThreadGroup(NamedTuple):
    """Only the values of the first `count` threads reach `op`, and they do so in order."""

    rank: Any
    lanes: Const[int]  # its size, or 0 for whole blocks
    warps: Const[int]  # at most, in all those blocks
    turn: Const[int] = 0  # which of two buffers it uses. Double buffering saves a barrier after each total.

    @property
    def size(self) -> int:
        return self.lanes or cluster_size() * block_dim()

    def total(self, value: Any, op: Operator, count: int) -> Any:
        """The total, in every thread. The next call has to take the other turn, or follow a `sync`."""
        if self.lanes:
            return _total(value, op, self.rank, count, self.lanes)
        warp, lane = divmod(self.rank, warp_size())
        totals = self._exchange(_total(value, op, lane, count - warp * warp_size(), warp_size()))
        # Each warp adds up all the warps' totals for itself, a run of them in each lane.
        width, warps = min(self.warps, warp_size()), (count + warp_size() - 1) // warp_size()
        run, lane = self.warps // width, lane % width
        value = totals[lane * run if lane * run < warps else 0]
        for k in unroll(range(1, run)):
            if lane * run + k < warps:
                value = op(value, totals[lane * run + k])
        return _total(value, op, lane, (warps + run - 1) // run, width)

    def prefix(self, value: Any, op: Operator, count: int) -> tuple[Maybe, Maybe]:
        """The total of the threads before this one, and that of them all."""
        if self.lanes:
            return _prefix(value, op, self.rank, count, self.lanes)
        warp, lane = divmod(self.rank, warp_size())
        before, own = _prefix(value, op, lane, count - warp * warp_size(), warp_size())
        totals = self._exchange(own.value)
        earlier = total = Maybe(value, False)
        for other in range((count + warp_size() - 1) // warp_size()):
            total = join(op, total, Maybe(totals[other], True))
            earlier = total if other < warp else earlier
        self.sync()
        return join(op, earlier, before), total

    def _exchange(self, value: Any) -> Any:
        """From each warp's value, an array of them all in this block's shared memory."""
        values = shared_array((2, self.warps), typeof(value))[self.turn]
        warp, lane = divmod(self.rank, warp_size())
        if lane < cluster_size():
            cluster_shared(values, lane)[warp] = value
        self.sync()
        return values

    def sync(self) -> None:
        """A barrier for the group, and for any others in its block."""
        if cluster_size() == 1:
            block.sync()
        else:
            cluster_barrier()


def _total(value: Any, op: Operator, lane: int, count: int, width: int) -> Any:
    """That of the first `count` among `width` lanes, in each of them."""
    count = min(count, width)
    for distance in doublings(width):
        later = shuffle_down(value, distance)
        if lane + distance < count:
            value = op(value, later)
    return value if width == 1 else shuffle(value, 0, width=width)


def _prefix(value: Any, op: Operator, lane: int, count: int, width: int) -> tuple[Maybe, Maybe]:
    count = min(count, width)
    for distance in doublings(width):
        earlier = shuffle_up(value, distance)
        if distance <= lane < count:
            value = op(earlier, value)
    before, total = shuffle_up(value, 1), shuffle(value, max(count - 1, 0), width=width)
    return Maybe(before if lane < count else total, min(lane, count) > 0), Maybe(total, count > 0)
