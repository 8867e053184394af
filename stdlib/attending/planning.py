"""`attention`, and the primitive that gives its gradient."""

from __future__ import annotations

import math
import numbers
from typing import Any

from forgec.runtime import layout
from forgec.runtime.integers import maximum, minimum
from forgec.runtime.kernel import Kernel
from forgec.runtime.views import Shape, View
from forgec.stdlib.attending import kernels
from forgec.stdlib.attending.policy import FOR_KEYS, FOR_QUERIES, FORWARD, AttentionPolicy, select_policy
from forgec.stdlib.attending.scores import Problem
from forgec.stdlib.elementwise import deliver
from forgec.stdlib.planning import arguments, inference
from forgec.stdlib.planning.hints import Function, Out
from forgec.stdlib.planning.operands import Uniform
from forgec.stdlib.planning.placement import ceil_divide
from forgec.stdlib.planning.plan import Plan
from forgec.stdlib.planning.primitive import Primitive
from forgec.stdlib.planning.results import Results
from forgec.types.arrays import SMALL_LIMIT
from forgec.types.scalars import FLOAT32, FLOAT64, Scalar

_DEEPEST = 256
# Where there are too few blocks of queries for the device, each block gets at least this many keys.
_SHORTEST_SHARE = 256
_MERGING_THREADS = 128
# A positive scale within this factor of 1 can be applied after the largest product is found. Any other goes
# through a `score`, which gets scaled products.
_WIDEST_SCALE = 2.0**64


@Primitive
def attention(
    plan: Plan,
    q: object,
    k: object,
    v: object,
    *,
    causal: bool = False,
    scale: float | None = None,
    score: Function | None = None,
    out: Out = None,
) -> Any:
    """`softmax(scale * q @ k.mT) @ v`, on arrays with the axes (batch, head, position, depth).

    `k` and `v` may have fewer heads than `q`. `scale` is one over the root of the depth unless it is given.
    `causal` hides the keys after each query's own position. `score(s, batch, head, i, j)` replaces the scaled
    score of query `i` and key `j`, and `-inf` masks. A row with every score masked gives zeros.
    If a position's heads lie together in `q`, they do in the result.
    """
    problem = _problem(plan, q, k, v, causal, scale, score)
    q, k, v = problem[:3]
    shape = (*q.shape[:3], v.shape[3])
    out = _result_like(plan, q, shape) if out is None else out
    results = Results(plan, out, shape, q.array_type.element)
    (target,) = results.output(None, [q, k, v]).destinations
    if 0 in shape:
        return deliver(plan, results)
    policy = select_policy(plan, q, v, q.shape[2], FORWARD)
    blocks, length = _blocks(q.shape, policy), k.shape[2]
    parts = minimum(2 * plan.sm_count // blocks, length // _SHORTEST_SHARE)
    if parts < 2:
        _launch(plan, kernels.attend, blocks, policy, problem, layout.expand(target, [0]), None, length)
        return deliver(plan, results)
    share = ceil_divide(length, parts * policy.step) * policy.step
    parts = ceil_divide(length, share)
    shares = plan.temporary((parts, *shape), problem.scale.dtype)
    states = plan.temporary((2, parts, *shape[:3]), problem.scale.dtype)
    _launch(plan, kernels.attend, parts * blocks, policy, problem, shares, states, share)
    grid, threads = ceil_divide(math.prod(shape), _MERGING_THREADS), _MERGING_THREADS
    plan.launch(
        kernels.merge_shares, grid, threads, shares, states, target, problem.unit, max_threads=threads
    )
    return deliver(plan, results)


@Primitive
def attention_pullback(
    plan: Plan, q: View, k: View, v: View, result: View, cotangent: View, causal: bool, scale: Any, score: Any
) -> tuple[View, ...]:
    """The gradients of `q`, `k` and `v`."""
    problem = _problem(plan, q, k, v, causal, scale, score)
    for_queries, for_keys, for_values = gradients = tuple(_result_like(plan, x, x.shape) for x in (q, k, v))
    statistics = plan.temporary((3, *q.shape[:3]), problem.scale.dtype)
    policy = select_policy(plan, q, v, q.shape[2], FOR_QUERIES)
    arrays = result, cotangent, for_queries, statistics
    _launch(plan, kernels.pull_back_queries, _blocks(q.shape, policy), policy, problem, *arrays)
    policy = select_policy(plan, q, v, k.shape[2], FOR_KEYS)
    arrays = cotangent, statistics, for_keys, for_values
    _launch(plan, kernels.pull_back_keys, _blocks(k.shape, policy), policy, problem, *arrays)
    return gradients


def _result_like(plan: Plan, x: View, shape: Shape) -> View:
    """Heads that were split from one axis can then be joined with no copy."""
    are_together = x.shape[1] > 1 and x.shape[2] > 1 and 0 < x.strides[1] < x.strides[2]
    return plan.result(shape, x.dtype, (0, 2, 1, 3) if are_together else None)


def _blocks(shape: Shape, policy: AttentionPolicy) -> int:
    return shape[0] * shape[1] * ceil_divide(shape[2], policy.rows)


def _launch(plan: Plan, kernel: Kernel, blocks: int, policy: AttentionPolicy, *args: Any) -> None:
    plan.launch(kernel, blocks, policy.threads, *args, policy, max_threads=policy.threads)


def _problem(plan: Plan, q: object, k: object, v: object, causal: bool, scale: Any, score: Any) -> Problem:
    q, k, v = (_operand(x, name) for x, name in ((q, "q"), (k, "k"), (v, "v")))
    element = q.array_type.element
    if not (isinstance(element, Scalar) and element.kind == "f" and element.size > 1):
        raise TypeError(f"attention takes floats of 16 bits or more, not {element}")
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"`q`, `k` and `v` must hold one type, not {q.dtype}, {k.dtype} and {v.dtype}")
    if k.shape[:3] != v.shape[:3] or q.shape[0] != k.shape[0] or q.shape[3] != k.shape[3]:
        raise ValueError(
            f"the shapes {q.shape}, {k.shape} and {v.shape} do not fit: `k` takes the batch and the depth "
            "of `q`, and `v` differs from `k` only in depth"
        )
    if q.shape[1] % k.shape[1] if k.shape[1] else q.shape[1]:
        raise ValueError(f"the {q.shape[1]} heads of `q` are no multiple of the {k.shape[1]} of `k`")
    if (depth := maximum(q.shape[3], v.shape[3])) > _DEEPEST:
        raise ValueError(f"attention takes depths up to {_DEEPEST}, not {depth}")
    if scale is None:
        scale = max(int(q.shape[3]), 1) ** -0.5
    elif not isinstance(scale, numbers.Real):
        raise TypeError(f"`scale` must be a number, not {arguments.describe(scale)}")
    type_ = FLOAT64 if element is FLOAT64 else FLOAT32
    if score is not None:
        if (length := maximum(q.shape[2], k.shape[2])) > SMALL_LIMIT:
            raise ValueError(f"with `score`, attention takes lengths below 2**31, not {length}")
        given = inference.result_type(
            plan.target, arguments.function(score, "score"), type_, *[Uniform(0)] * 4
        )
        if not isinstance(given, Scalar) or given.kind == "c":
            raise TypeError(f"`score` must give a real number, not {given}")
    elif not 1 / _WIDEST_SCALE < scale < _WIDEST_SCALE:
        score = _unchanged
    return Problem(q, k, v, type_.cls(scale), score, bool(causal))


def _unchanged(s: Any, batch: int, head: int, i: int, j: int) -> Any:
    return s


def _operand(x: object, name: str) -> View:
    if not isinstance(x, View):
        raise TypeError(f"`{name}` must be an array, not {arguments.describe(x)}")
    if len(x.shape) != 4:
        raise ValueError(
            f"`{name}` must have the axes (batch, head, position, depth), but has shape {x.shape}"
        )
    return x
