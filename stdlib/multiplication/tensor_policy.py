"""Whether a product goes to the tensor cores, and in which tiles."""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.backends.tensor_maps import MOST_RANK
from forgec.compiler.target import Target
from forgec.intrinsics import fits_tensor_map
from forgec.intrinsics.matrices import accumulator_of, first_architecture
from forgec.runtime import layout
from forgec.runtime.checking import is_checked
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.views import Shape, View
from forgec.stdlib.multiplication.policy import bind_blocks, is_along_k
from forgec.stdlib.multiplication.semirings import Semiring
from forgec.stdlib.planning import tables
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.tile.products import INSTRUCTIONS
from forgec.stdlib.tile.staging import LINE_BYTES
from forgec.types.scalars import COMPLEX64, FLOAT32

_MOST_STAGES = 4
_LONGEST = 2**30  # so that the corner of a tile past the edge is still an int32
# Below these numbers of products in a matrix, a pipeline never fills, and a copy costs more than it saves.
_LEAST_PIPELINED, _LEAST_PACKED = 2**21, 2**24
# An operand is copied for TMA only if each element is used this often, and its rows are this long.
_LEAST_PACKED_SIDE = 64
_LEAST_ALIGNED_SIDE = 2048  # the uses that pay for a copy which only aligns its rows


class TensorPolicy(NamedTuple):
    """A block's `threads` compute `rows` by `columns` results, `depth` terms at a time."""

    rows: int
    columns: int
    depth: int
    threads: int
    stages: int
    instructions: str
    band: int = 16  # block swizzle: rows of tiles that run together, to share operands in L2


def best_instructions(plan: Plan) -> str:
    """What the library multiplies tiles with. Checked mode runs Hopper's on the CPU."""
    chosen, target = tables.TENSOR_CORES.get(), plan.target
    if chosen not in (None, *INSTRUCTIONS):
        raise ValueError(f"FORGEC_TENSOR_CORES must be one of {', '.join(INSTRUCTIONS)}, not {chosen!r}")
    if plan.math == "strict" or target.warp_size != 32 or target.family not in ("cuda", "cpu"):
        return "plain"
    best = chosen or ("wgmma" if target.family == "cuda" or is_checked() else "plain")
    return "mma" if best == "wgmma" and _architecture(target) != 90 else best


def _architecture(target: Target) -> int:
    return getattr(target, "architecture", 90)


def tensor_instructions(plan: Plan, a: View, b: View, ring: Semiring) -> str:
    """The best for a product, or "plain" if it does not go to the tensor cores."""
    element: Any = a.array_type.element
    sums = accumulator_of(element)
    if sums is None or not ring.fuses or a.array_type.element is not b.array_type.element:
        return "plain"
    # Narrower integers wrap, as they would have on the way.
    wraps = sums.is_integer and ring.type.is_integer and ring.type.size <= sums.size
    is_allowed = element is not FLOAT32 or ring.precision == "tf32"
    is_possible = (ring.type is sums or wraps) and _architecture(plan.target) >= first_architecture(element)
    return best_instructions(plan) if is_allowed and is_possible else "plain"


def takes_pipeline(plan: Plan, a: View, b: View, ring: Semiring) -> bool:
    """Whether Hopper's pipeline serves a product. Both operands have K as their last axis."""
    is_complex = ring.fuses and a.array_type.element is b.array_type.element is ring.type is COMPLEX64
    if is_complex and plan.target.family == "cpu" and not tables.TENSOR_CORES.get():
        return False  # Its many instructions would take checked mode a minute to compile.
    if (best_instructions(plan) if is_complex else tensor_instructions(plan, a, b, ring)) != "wgmma":
        return False
    products = a.shape[-2] * b.shape[-2] * a.shape[-1]
    if products < _LEAST_PIPELINED or maximum(*a.shape, *b.shape) > _LONGEST or len(a.shape) > MOST_RANK:
        return False
    return all(
        _has_tma_strides(x)
        or (products >= _LEAST_PACKED and minimum(other.shape[-2], x.shape[-1]) >= _LEAST_PACKED_SIDE)
        for x, other in ((a, b), (b, a))
    )


def _has_tma_strides(x: View) -> bool:
    """The address must not choose the kernel, since it would then change the result's bits."""
    return _suits_tma(layout.without_repeats(x.window(x.shape, x.strides, -x.pointer), kept=2))


def needs_packing(x: View, uses: int) -> bool:
    """Whether to copy an operand, each of whose elements is used so often.

    Rows that straddle cache lines take twice the requests, and cost the pipeline a third of its speed.
    """
    stride = x.strides[-2 if is_along_k(x) else -1]
    return not _suits_tma(x) or (uses >= _LEAST_ALIGNED_SIDE and stride % (LINE_BYTES // 2) != 0)


def _suits_tma(x: View) -> bool:
    """Across K, `wgmma` reads only 16-bit floats. Elements of 8 bytes go through registers, either way."""
    if is_along_k(x):
        return fits_tensor_map(x)
    return x.dtype.itemsize in (2, 8) and fits_tensor_map(layout.swap_last(x))


def select_tensor_policy(plan: Plan, a: View, shape: Shape, instructions: str) -> TensorPolicy:
    """For results of a shape."""
    size = a.dtype.itemsize
    depth, instructions = LINE_BYTES // size, "mma" if size == 8 else instructions
    wide = instructions == "wgmma"
    large = TensorPolicy(128, 64 if size == 8 else 128, depth, 256 if wide else 128, 3, instructions)
    policy = large if _fills(plan, large, shape) else large._replace(rows=64, columns=64, threads=128)
    if shape[-2] <= 16:
        policy = policy._replace(rows=16, depth=2 * depth, stages=_MOST_STAGES)
    elif shape[-1] <= 16:
        policy = policy._replace(columns=16, depth=2 * depth, stages=_MOST_STAGES)
    # A third of the memory is left for the epilogue, and for an operand that has to be transposed.
    stage = (policy.rows + policy.columns) * policy.depth * size
    return policy._replace(stages=min(policy.stages, 2 * plan.target.limits.shared_bytes // 3 // stage))


def _fills(plan: Plan, policy: TensorPolicy, shape: Shape) -> bool:
    """Whether most of each tile is used, and at least half of the multiprocessors."""
    is_full = (2 * shape[-2] > policy.rows) & (2 * shape[-1] > policy.columns)
    return bool(is_full & (2 * bind_blocks(policy, shape) >= plan.sm_count))
