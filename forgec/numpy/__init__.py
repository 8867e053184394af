"""NumPy's API for `fc.Array`, and a namespace of the Python Array API standard.

The functions are those of `forgec.array.functions`, which also serve NumPy's own. The types, the constants
and the ufuncs are NumPy's very objects, so they mean the same in kernels and as the library's operators.
"""

from types import SimpleNamespace as _Namespace
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as _np

from forgec.array.core import API_VERSIONS as _API_VERSIONS
from forgec.array.core import Array as ndarray
from forgec.array.dispatch import unsupported as _unsupported
from forgec.array.functions.arguments import NAMESPACES as _NAMESPACES
from forgec.array.fusion.fused import fuse as _fuse
from forgec.numpy import cuda, linalg, random, special
from forgec.numpy.grids import c_, mgrid, ogrid, r_
from forgec.numpy.inspection import __array_namespace_info__

if TYPE_CHECKING:
    from forgec.array.signatures import *  # noqa: F403

__array_api_version__ = _API_VERSIONS[-1]
# Inside kernels its names mean NumPy's, so that a script can call it `np` throughout.
__in_kernels__ = _np

# None of these touches an array's elements.
_FROM_NUMPY = """
    bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128
    int_ intc intp uint uintp half single double csingle cdouble byte ubyte short ushort
    uintc long ulong longlong ulonglong
    dtype generic number integer signedinteger unsignedinteger inexact floating complexfloating
    True_ False_ e euler_gamma inf nan newaxis pi s_ index_exp ndindex ufunc exceptions
    broadcast_shapes isdtype isscalar issubdtype iterable promote_types min_scalar_type
    errstate seterr geterr printoptions get_printoptions set_printoptions
""".split()
_SHARED = (
    {name: value for name, value in vars(_np).items() if isinstance(value, _np.ufunc) and name != "isnat"}
    | {name: getattr(_np, name) for name in _FROM_NUMPY}
    | {"bfloat16": ml_dtypes.bfloat16}
    | {
        "lib": _Namespace(
            stride_tricks=_Namespace(sliding_window_view=_NAMESPACES[_np]["sliding_window_view"])
        )
    }
    | _NAMESPACES[_np]
)
globals().update(_SHARED)


def asnumpy(a: Any) -> _np.ndarray:
    """A NumPy copy on the host, as CuPy's function of this name gives."""
    return a.numpy() if isinstance(a, ndarray) else _np.asarray(a)


def get_array_module(*arrays: Any) -> Any:
    """This module if any argument is an `fc.Array`, and else NumPy."""
    return next((a.__array_namespace__() for a in arrays if isinstance(a, ndarray)), _np)


def get_default_memory_pool() -> cuda.MemoryPool:
    return cuda.MemoryPool()


def fuse(function: Any = None) -> Any:
    """`stdlib.fuse`, which as in CuPy may also be written `@fuse()`."""
    return _fuse if function is None else _fuse(function)


# CuPy's classes that take CUDA C++, and what takes Python in their place.
_FOR_KERNELS = {
    "ElementwiseKernel": "stdlib.map",
    "ReductionKernel": "stdlib.reduce",
    "RawKernel": "fc.kernel",
}


def __getattr__(name: str) -> Any:
    if name == "testing":  # It is slow to import, and copies what it compares to the host.
        return _np.testing
    if name in _FOR_KERNELS:
        raise AttributeError(f"forgec has no {name}: give {_FOR_KERNELS[name]} a function in Python")
    if not name.startswith("_") and hasattr(_np, name):
        raise AttributeError(str(_unsupported(f"np.{name}", is_elsewhere=name == "fft")))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["__array_namespace_info__", "asnumpy", "c_", "linalg", "mgrid", "ndarray", "ogrid", "r_", "random"]
__all__ += ["cuda", "fuse", "get_array_module", "get_default_memory_pool", "special", *sorted(_SHARED)]
