"""Python's built-in functions of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.frontend.registry import override


@override(np.minimum)
def _minimum(a: Any, b: Any) -> Any:
    a, b = type(a + b)(a), type(a + b)(b)
    return a if (a < b) | (a != a) else b


@override(np.maximum)
def _maximum(a: Any, b: Any) -> Any:
    a, b = type(a + b)(a), type(a + b)(b)
    return a if (a > b) | (a != a) else b
