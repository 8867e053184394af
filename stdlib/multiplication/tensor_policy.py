"""Whether a product goes to the tensor cores, and in which tiles."""

from __future__ import annotations

from typing import Any, NamedTuple

from forgec.compiler.target import Target
from forgec.intrinsics import fits_tensor_map
from forgec.intrinsics.matrices import accumulator_of, first_architecture
from forgec.runtime import layout
from forgec.runtime.checking import is_checked
from forgec.runtime.views import Shape, View
from forgec.stdlib.multiplication.policy import bind_blocks, is_along_k
from forgec.stdlib.multiplication.semirings import Semiring
from forgec.stdlib.planning import tables
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.tile.products import INSTRUCTIONS
from forgec.stdlib.tile.staging import LINE_BYTES
from forgec.types.scalars import FLOAT32

_MOST_STAGES = 4
_WARPGROUP = 128


class TensorPolicy(NamedTuple):
    """A block's `threads` compute `rows` by `columns` results, `depth` terms at a time."""

    rows: int
    columns: int
    depth: int
    threads: int
    stages: int
    instructions: str
    is_pipelined: bool = False  # whether blocks are persistent, with a further warpgroup that fetches by TMA
    band: int = 16  # block swizzle: rows of tiles that run together, to share operands in L2

    @property
    def block(self) -> int:
        return self.threads + _WARPGROUP * self.is_pipelined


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


def _is_float8(operand: View) -> bool:
    return operand.dtype.itemsize == 1 and operand.dtype.kind not in "iu"


def select_tensor_policy(plan: Plan, a: View, b: View, shape: Shape, instructions: str) -> TensorPolicy:
    """For results of a shape. Both operands have K as their last axis."""
    size = a.dtype.itemsize
    depth = LINE_BYTES // size
    if size == 8:
        instructions = "mma"
    elif instructions == "wgmma" and _suit_tma(a, b):
        # A second set of totals takes half of float8's registers.
        pipelined = TensorPolicy(
            128, 128 if _is_float8(a) else 256, depth, 256, _MOST_STAGES, instructions, True
        )
        if _fills(plan, pipelined, shape):
            return pipelined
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


def _suit_tma(*operands: View) -> bool:
    """`wgmma` reads only 16-bit floats across K."""
    return all(
        fits_tensor_map(x if is_along_k(x) else layout.swap_last(x))
        and (x.dtype.itemsize == 2 or is_along_k(x))
        for x in operands
    )
