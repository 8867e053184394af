"""The tile, and what can be computed from tiles."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from forgec.frontend.lowlevel import option, refuse, reinterpret, target
from forgec.intrinsics import asm, compile_time, typeof, unchecked, zero_of
from forgec.intrinsics.catching import catching
from forgec.stdlib.multiplication.semirings import Semiring
from forgec.stdlib.planning import operators
from forgec.stdlib.planning.hints import DTypeLike, Fragment, Function, Operator
from forgec.stdlib.tile import collectives, inference, layouts, products, staging
from forgec.stdlib.tile.layouts import Layout, Shape, checked_shape, layout_of
from forgec.stdlib.tile.products import Operand
from forgec.types.composites import Const, Type
from forgec.types.scalars import FLOAT32, Scalar

_ELEMENTWISE: Any = (np.where, np.clip, np.round, np.around, np.real, np.imag, np.angle)


def _forward(op: Function) -> Callable[..., Any]:
    return lambda *operands: map(op, *operands)


def _reflected(op: Function) -> Callable[..., Any]:
    return lambda self, other: map(op, other, self)


@dataclass(frozen=True, eq=False)
class Tile:
    """This thread's `values` of a tile of some `shape`. Operators and NumPy's ufuncs work on its elements."""

    values: Any
    shape: Const[Shape]

    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _forward(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _forward(operator.pow), _reflected(operator.pow)
    __lshift__, __rlshift__ = _forward(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _forward(operator.rshift), _reflected(operator.rshift)
    __and__, __rand__ = _forward(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forward(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _forward(operator.xor), _reflected(operator.xor)
    __lt__, __le__, __eq__ = _forward(operator.lt), _forward(operator.le), _forward(operator.eq)
    __gt__, __ge__, __ne__ = _forward(operator.gt), _forward(operator.ge), _forward(operator.ne)
    __neg__, __pos__, __abs__ = _forward(operator.neg), _forward(operator.pos), _forward(abs)
    __invert__ = _forward(operator.invert)

    def __matmul__(self, other: Tile) -> Tile:
        return dot(self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        if ufunc is np.matmul:
            return dot(*operands)
        if inference.result_count(ufunc) == 1:
            return map(ufunc, *operands)
        pairs = map(ufunc, *operands)
        return map(operator.itemgetter(0), pairs), map(operator.itemgetter(1), pairs)

    def __array_function__(self, function: Function, classes: Any, args: Any, kwargs: Any) -> Any:
        return map(function, *args) if operators.is_among(function, _ELEMENTWISE) else NotImplemented

    def __getitem__(self, key: Any) -> Tile:
        """Only adds axes, as in `t[:, None]`."""
        return self.reshape(inference.indexed(self.shape, key))

    def __bool__(self) -> bool:
        refuse("a tile is neither true nor false", "use `np.where`, `.any()` or `.all()`")
        return False

    def __post_init__(self) -> None:
        if len(self.values) != 1 << len(self.layout.registers):
            refuse("a tile takes as many values as `positions` gives for its shape")

    @property
    def layout(self) -> Layout:
        return layout_of(self.shape)

    @property
    def dtype(self) -> Any:
        return inference.as_dtype(typeof(self.values[0]))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def real(self) -> Tile:
        return map(np.real, self)

    @property
    def imag(self) -> Tile:
        return map(np.imag, self)

    @property
    @unchecked
    def T(self) -> Tile:
        if self.ndim == 1:
            return self
        shape, staged = self.shape[::-1], staging.recall(self.values)
        if staged is None:
            return Tile(staging.convert(self.values, layouts.flipped(self.layout), layout_of(shape)), shape)
        return from_shared(staged.T, shape)

    def reshape(self, *shape: Any) -> Tile:
        """Adds or drops an axis of extent 1, as between `(n,)`, `(1, n)` and `(n, 1)`."""
        wanted = inference.reshaped(self.shape, shape[0] if len(shape) == 1 else shape)
        if layout_of(wanted).shape == self.layout.shape:
            return Tile(self.values, wanted)
        return Tile(Tile(self.values, self.layout.shape).T.values, wanted)

    def astype(self, dtype: DTypeLike) -> Tile:
        type_ = inference.strong(dtype)
        if typeof(self.values[0]) == type_:
            return self
        if len(self.values) > 1 and _rounds_in_pairs(typeof(self.values[0]), type_):
            pairs = zip(self.values[::2], self.values[1::2], strict=True)
            return Tile(staging.joined(tuple(_round_pair(x, y, type_) for x, y in pairs)), self.shape)
        return map(type_, self)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Any:
        """As in NumPy, small integers widen. Narrow floats are added up in float32."""
        wide, result = inference.sum_types(typeof(self.values[0]))
        total = reduce(self.astype(wide), operator.add, axis, keepdims)
        return total.astype(result) if isinstance(total, Tile) else result(total)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return reduce(self, operators.maximum, axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return reduce(self, operators.minimum, axis, keepdims)

    def any(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return reduce(self.astype(bool), operator.or_, axis, keepdims)

    def all(self, axis: int | None = None, keepdims: bool = False) -> Any:
        return reduce(self.astype(bool), operator.and_, axis, keepdims)


def from_shared(staged: staging.Staged, shape: Shape, fresh: bool = False) -> Tile:
    values = staged.read(layout_of(shape))
    staging.remember(values, staged, fresh)
    return Tile(values, shape)


def zeros(shape: Shape | int, dtype: DTypeLike = np.float64) -> Tile:
    """A tile of zeros."""
    return full(shape, zero_of(dtype))


def full(shape: Shape | int, value: Any, dtype: DTypeLike = None) -> Tile:
    """A tile whose elements are all `value`, which is the same in every thread."""
    value = inference.strong(typeof(value) if dtype is None else dtype)(value)
    return Tile((value,) * (1 << len(layout_of(checked_shape(shape)).registers)), checked_shape(shape))


@unchecked
def indices(shape: Shape | int, axis: int) -> Tile:
    """A tile of each element's position along an axis, as int32."""
    along = layouts.axis_of(checked_shape(shape), axis)
    places = _positions(layout_of(checked_shape(shape)))
    return Tile(tuple(np.int32(place[along]) for place in places), checked_shape(shape))


def positions(t: Tile) -> tuple[Shape, ...]:
    """The index in the tile of each of `t.values`. Where a tile is small, several threads hold an element."""
    return tuple(place[-t.ndim :] for place in _positions(require_tile(t).layout))


def _positions(layout: Layout) -> tuple[Shape, ...]:
    top, left = layouts.origin(layout)
    return tuple((top + down, left + across) for down, across in layouts.offsets(layout))


def map(f: Function, *operands: Any) -> Tile:
    """`f` of each element of the tiles, which broadcast as in NumPy. Other operands are passed whole."""
    shape = inference.broadcast_shape(tuple(each.shape for each in operands if isinstance(each, Tile)))
    columns = tuple(_spread(each, layout_of(shape)) for each in operands)
    values = catching(lambda: tuple(f(*arguments) for arguments in zip(*columns, strict=True)))
    if inference.is_weak(typeof(values[0])):
        values = tuple(inference.strong(typeof(value))(value) for value in values)
    return Tile(values, shape)


@unchecked
def _spread(operand: Any, layout: Layout) -> Fragment:
    if not isinstance(operand, Tile):
        return (operand,) * (1 << len(layout.registers))
    own = operand.layout
    if own.shape == layout.shape:
        return operand.values
    wanted, staged = layouts.squeezed(layout, own.shape), staging.recall(operand.values)
    return staging.convert(operand.values, own, wanted) if staged is None else staged.read(wanted)


@unchecked
def reduce(t: Tile, op: Operator, axis: int | None = None, keepdims: bool = False) -> Any:
    """The fold by an associative operator along an axis, in order. With no axis left it is a plain value."""
    op, axes = operators.as_operator(op), layouts.axes_of(require_tile(t).shape, axis)
    commutes = operators.is_built_in(op) and not inference.is_struct(typeof(t.values[0]))
    values, layout = collectives.reduce(t.values, t.layout, _caught(op), axes, commutes)
    if len(axes) == t.ndim and not keepdims:
        return values[0]
    shape = tuple(1 if at in axes else extent for at, extent in enumerate(layout.shape))
    layout = Layout(shape, layout.threads, layout.registers)
    if not keepdims and axes == (1,):
        layout = layouts.flipped(layout)
    shape = shape[-t.ndim :] if keepdims else layout.shape[1:]
    return Tile(staging.convert(values, layout, layout_of(shape)), shape)


@unchecked
def scan(t: Tile, op: Operator, axis: int) -> Tile:
    """The running totals by an associative operator along an axis, each with its own element."""
    along = layouts.axis_of(require_tile(t).shape, axis)
    return Tile(collectives.scan(t.values, t.layout, _caught(operators.as_operator(op)), along), t.shape)


def _caught(op: Operator) -> Operator:
    return op if operators.is_built_in(op) else lambda a, b: catching(lambda: op(a, b))


@unchecked
def dot(
    a: Tile,
    b: Tile,
    total: Tile | None = None,
    *,
    mul: Operator | None = None,
    add: Operator | None = None,
    precision: str | None = None,
    instructions: str | None = None,
) -> Tile:
    """`total + a @ b`, on tensor cores where the types allow. With `mul` and `add`, in any semiring.

    float32 keeps all its bits unless `precision` is "tf32". `instructions` names the best to use, of "wgmma",
    "mma" and "plain".
    """
    shape = inference.product_shape(require_tile(a).shape, require_tile(b).shape, precision, instructions)
    layout, element = layout_of(shape), typeof(a.values[0])
    staged = staging.recall(b.values)
    left = Operand(a.values, a.layout, staging.recall(a.values))
    right = Operand(b.values, layouts.flipped(b.layout), None if staged is None else staged.T)
    if total is not None and inference.broadcast_shape((require_tile(total).shape, shape)) != shape:
        refuse("`total` must broadcast to the shape of the product")
    sums = None if total is None else _spread(total, layout)
    if (
        mul is not None
        or add is not None
        or inference.is_struct(element)
        or inference.is_struct(typeof(b.values[0]))
    ):
        mul, add = (
            operator.mul if mul is None else mul,
            operators.as_operator(operator.add if add is None else add),
        )
        term = operators.as_operator(mul)(a.values[0], b.values[0])
        type_ = inference.strong(typeof(add(term if sums is None else sums[0], term)))
        ring = Semiring(None, operators.as_operator(mul), add, type_, False, False)
        return Tile(products.multiply_plainly(sums, layout, left, right, ring), shape)
    type_, fits = inference.product_type(
        element, typeof(b.values[0]), None if sums is None else typeof(sums[0]), precision
    )
    sums = (type_(0),) * (1 << len(layout.registers)) if sums is None else tuple(type_(s) for s in sums)
    wanted = products.best_instructions() if instructions is None else instructions
    chosen = products.choose(wanted, element, layout, a.shape[1]) if fits else "plain"
    if chosen == "wgmma":
        return Tile(products.multiply_by_groups(sums, layout, left, right), shape)
    if chosen == "mma":
        return Tile(products.multiply_by_warps(sums, layout, left, right), shape)
    ring = Semiring(None, operator.mul, operator.add, type_, True, True)
    return Tile(products.multiply_plainly(sums, layout, left, right, ring), shape)


def require_tile(t: Any) -> Tile:
    if not isinstance(t, Tile):
        refuse("expected a tile", "make one with `tile.load`, `tile.stream` or `tile.full`")
    return t


def _rounds_in_pairs(source: Type, type_: Type) -> bool:
    is_able = target("family") == "cuda" and target("architecture") >= 80 and not option("differentiated")
    return is_able and source == FLOAT32 and _pair_instruction(type_) is not None


def _round_pair(x: np.float32, y: np.float32, type_: Scalar) -> Fragment:
    return reinterpret(asm(_pair_instruction(type_), "=r,f,f", np.uint32, x, y, pure=True), (type_, type_))


@compile_time
def _pair_instruction(type_: Type) -> str | None:
    name = {"float16": "f16", "bfloat16": "bf16"}.get(getattr(type_, "name", ""))
    return name and f"cvt.rn.{name}x2.f32 $0, $2, $1;"
