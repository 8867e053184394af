"""mbarriers, named barriers, TMA, clusters and the grid barrier, as inline PTX."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from forgec.frontend.lowlevel import assembly, compile_time, override, target
from forgec.frontend.macros import AbstractValue, Builder, expands, materialize
from forgec.intrinsics import clusters, mbarriers, reports, tma
from forgec.intrinsics.aliases import Array, Pointer
from forgec.intrinsics.bits import clock
from forgec.intrinsics.meta import is_constant
from forgec.intrinsics.ordering import barrier
from forgec.intrinsics.position import block_idx, grid_dim, thread_rank
from forgec.ir.operations import IntToPointer
from forgec.ir.values import AddressSpace
from forgec.types.scalars import INT

_PATIENCE = 2**35  # cycles, which take about twenty seconds
# Only a longer wait looks for a failure. A thread that left a working pipeline, because some other block or
# kernel had failed, would strand its warpgroup's `wgmma` and leave loads under way.
_USUAL_WAIT = 2**23


@override(mbarriers.start_mbarrier, "cuda")
def _start_mbarrier(mbarrier: Pointer, count: int) -> None:
    assembly("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r", None, mbarrier, np.uint32(count))
    # These show the new mbarrier to the cluster's other blocks and to TMA.
    assembly("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;", "", None)


@override(mbarriers.arrive_here, "cuda")
def _arrive_here(mbarrier: Pointer) -> None:
    assembly("mbarrier.arrive.shared::cta.b64 _, [$0];", "r", None, mbarrier)


@override(mbarriers.arrive_there, "cuda")
def _arrive_there(mbarrier: Pointer, rank: int) -> None:
    text = "{ .reg .b32 a; mapa.shared::cluster.u32 a, $0, $1; mbarrier.arrive.shared::cluster.b64 _, [a]; }"
    assembly(text, "r,r", None, mbarrier, np.uint32(rank))


@override(mbarriers.arrive_expecting, "cuda")
def _arrive_expecting(mbarrier: Pointer, nbytes: int) -> None:
    assembly(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r", None, mbarrier, np.uint32(nbytes)
    )


@override(mbarriers.await_phase, "cuda")
def _await_phase(mbarrier: Pointer, parity: int) -> None:
    if not _has_passed(mbarrier, parity):
        start = clock()
        while not _has_passed(mbarrier, parity):
            waited = clock() - start
            # `spin` would end the thread without the wait for `wgmma` that a failure gets.
            if waited > _USUAL_WAIT and (waited > _PATIENCE or (reports.pause() and reports.has_failure())):
                raise RuntimeError("deadlock: this mbarrier's phase has not ended in 2**35 cycles")


def _has_passed(mbarrier: Pointer, parity: int) -> bool:
    text = "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [$1], $2; selp.u32 $0, 1, 0, p; }"
    return bool(assembly(text, "=r,r,r", np.uint32, mbarrier, parity))


@override(mbarriers.fence_proxy, "cuda")
def _fence_proxy() -> None:
    assembly("fence.proxy.async.shared::cta;", "", None)


@override(mbarriers.meet_at, "cuda")
def _meet_at(number: int, threads: int, waits: bool) -> None:
    # An id that is an immediate saves ptxas from reserving all sixteen barriers.
    text = f"barrier.{'sync' if waits else 'arrive'} {number if is_constant(number) else '$0'}, $1;"
    assembly(text, "r,r", None, np.uint32(number), np.uint32(threads))


@override(mbarriers.set_registers, "cuda")
def _set_registers(direction: str, count: int) -> None:
    # Code with it runs only on the very chip that it is for, and a chip past the table runs an older one's.
    if target("has_tma") and target("name") == target("processor"):
        assembly(f"setmaxnreg.{direction}.sync.aligned.u32 {count};", "", None)


@override(tma.load_box, "cuda")
def _load_box(
    tensor_map: int, corner: tuple[int, ...], shared: Pointer, mbarrier: Pointer, blocks: int | None
) -> None:
    rank, at = len(corner), tuple(np.int32(index) for index in corner)
    copy = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    operands, constraints = f"[$0], [$1, {_coordinates(3, rank)}], [$2]", _words("r,l,r", rank)
    if blocks is None:
        assembly(f"{copy} {operands};", constraints, None, shared, tensor_map, mbarrier, *at)
    else:
        text = f"{copy}.multicast::cluster {operands}, ${3 + rank};"
        assembly(text, f"{constraints},h", None, shared, tensor_map, mbarrier, *at, np.uint16(blocks))


@override(tma.store_box, "cuda")
def _store_box(array: Array, tensor_map: int, corner: tuple[int, ...], shared: Pointer) -> None:
    rank, at = len(corner), tuple(np.int32(index) for index in corner)
    text = f"cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [$0, {_coordinates(2, rank)}], [$1];"
    assembly(text, _words("l,r", rank), None, tensor_map, shared, *at)


@compile_time
def _words(constraints: str, count: int) -> str:
    return constraints + ",r" * count


@compile_time
def _coordinates(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + at}" for at in range(count)) + "}"


@override(tma.commit_stores, "cuda")
def _commit_stores() -> None:
    assembly("cp.async.bulk.commit_group;", "", None)


@override(tma.await_stores, "cuda")
def _await_stores(pending: int, only_reads: bool) -> None:
    assembly(f"cp.async.bulk.wait_group{'.read' if only_reads else ''} {pending};", "", None)


@override(clusters.meet_cluster, "cuda")
def _meet_cluster() -> None:
    assembly("barrier.cluster.arrive; barrier.cluster.wait;", "", None)


@expands(clusters.peer_pointer, target="cuda")
def _peer_pointer(b: Builder, pointer: AbstractValue, rank: AbstractValue) -> AbstractValue:
    """A generic pointer, since a shared one reaches only this block's memory."""
    return b.compute(
        IntToPointer, AddressSpace.GENERIC, materialize(b, b.call(_peer_address, pointer, rank), INT)
    )


def _peer_address(pointer: Pointer, rank: int) -> int:
    text = "{ .reg .b64 a; cvt.u64.u32 a, $1; cvta.shared.u64 a, a; mapa.u64 $0, a, $2; }"
    return assembly(text, "=l,r,r", int, pointer, np.uint32(rank), pure=True)


@override(clusters.meet_grid, "cuda")
def _meet_grid(counter: Pointer) -> None:
    barrier()
    if thread_rank() == 0:
        is_first = block_idx(0) | block_idx(1) | block_idx(2) == 0
        clusters.meet_in_memory(counter, grid_dim(0) * grid_dim(1) * grid_dim(2), is_first, _spin_until)
    barrier()


def _spin_until(is_open: Callable[[], bool]) -> None:
    while not is_open():
        reports.spin()


@override(clusters.follow_launches, "cuda")
def _follow_launches() -> None:
    # The next kernel may start at once, since it starts early only if it has this wait too.
    if target("architecture") >= 90:
        assembly("griddepcontrol.wait; griddepcontrol.launch_dependents;", "", None)
