"""Functions that the frontend calls and whose bodies depend on the target. `forgec.intrinsics` has those."""

from __future__ import annotations

from typing import Any

from forgec.frontend.registry import abstract, intrinsic
from forgec.types.scalars import BY_CLASS, FLOAT32


@intrinsic(returns=FLOAT32)
@abstract
def widen_half(value: Any) -> Any:
    """A float of 8 or 16 bits as a float32."""


@intrinsic(returns=lambda value, dtype: BY_CLASS[dtype.value])
@abstract
def round_to_half(value: Any, dtype: Any) -> Any:
    """A float32 or float64, rounded once to a float of 8 or 16 bits."""


@intrinsic(returns=lambda name, x, y: x.type)
@abstract
def half_arithmetic(name: str, x: Any, y: Any) -> Any:
    """`add`, `sub`, `mul`, `truediv`, `minimum` or `maximum` of two narrow floats, in their type."""


@abstract
def float_divmod(a: Any, b: Any) -> Any:
    """NumPy's `divmod` of two float32 or two float64 numbers."""


@abstract
def float_power(a: Any, b: Any) -> Any:
    """NumPy's `**` of two float32 or two float64 numbers."""


@abstract
def float_half_power(a: Any) -> Any:
    """`a ** 0.5`, which differs from `sqrt(a)` at -0.0 and -inf."""


@abstract
def complex_divide(a: Any, b: Any) -> Any:
    """NumPy's `/` of two complex numbers of one type."""


@abstract
def complex_power(a: Any, b: Any) -> Any:
    """NumPy's `**` of two complex numbers of one type."""


@abstract
def bit_length(number: Any) -> Any:
    """`int.bit_length` of any integer."""


@abstract
def report_failure(message: int, words: Any) -> None:
    """Tells the host that this thread failed, unless another has already."""


@abstract
def log(message: int, words: Any) -> None:
    """Sends the host a message to print."""
