"""Running a function of scalars in a kernel and in plain Python, and comparing the two."""

import contextlib
import itertools
import warnings
from unittest import mock

import ml_dtypes
import numpy as np

import forgec as fc
from forgec.frontend.semantics import contraction

bfloat16 = ml_dtypes.bfloat16
INTEGERS = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
FLOATS = (np.float16, bfloat16, np.float32, np.float64)
COMPLEXES = (np.complex64, np.complex128)
WEAK = {int: np.int64, float: np.float64, complex: np.complex128}
_ROW_BYTES = 1024
_result_types = []


@fc.compile_time
def _note(type_):
    _result_types.append(type_)


def _each(function, classes, inputs, out):
    i = fc.global_idx()
    if i < len(out):
        result = (function(*(cls(x[i]) for cls, x in zip(classes, inputs, strict=True))),)
        _note(fc.typeof(result))
        out[i, : fc.sizeof(fc.typeof(result))].view(fc.typeof(result))[0] = result


def _arguments(function, columns):
    classes = tuple(type(column[0]) for column in columns)
    inputs = tuple(np.array(column, WEAK.get(cls, cls)) for cls, column in zip(classes, columns, strict=True))
    return function, classes, inputs, np.zeros((len(columns[0]), _ROW_BYTES), np.uint8)


def compiled(function, *columns, math="default", target="sm_90"):
    """What `evaluate` runs, for another target."""
    return fc.kernel(math=math)(_each).compile(*_arguments(function, columns), target=target)


def is_ieee():
    """WebGPU has no strict mode, and may take a subnormal for zero."""
    return fc.default_device().target.family != "wgsl"


def is_promised(*values):
    """Whether the device has to be right about a calculation with these operands and results."""
    return is_ieee() or not _has_subnormal(values)


def _has_subnormal(value):
    if isinstance(value, tuple):
        return any(map(_has_subnormal, value))
    if not isinstance(value, float | complex | np.inexact | ml_dtypes.bfloat16):
        return False
    least = float(ml_dtypes.finfo(np.float32 if type(value) is np.float16 else type(value)).smallest_normal)
    return any(0 < abs(part) < least for part in (complex(value).real, complex(value).imag))


def evaluate(function, *columns, math="default", checks=True):
    """`map(function, *columns)` in a kernel that reads the operands from arrays. Results keep their types."""
    function, classes, inputs, out = _arguments(function, columns)
    out, stands_in = fc.to_device(out), math == "strict" and not is_ieee()
    kernel = fc.kernel(math="default" if stands_in else math, checks=checks)(_each)
    # The nearest that WebGPU has to strict mathematics is the default, with nothing fused.
    with (
        mock.patch.object(contraction, "fuse", lambda *args: None) if stands_in else contextlib.nullcontext()
    ):
        kernel.forall(len(out))(function, classes, tuple(map(fc.to_device, inputs)), out)
    type_ = _result_types[-1]
    rows = out.numpy()[:, : type_.size].copy().view(fc.dtype(type_))
    return [_unpack(row[0], type_)[0] for row in rows]


def _unpack(value, type_):
    if hasattr(type_, "members"):
        return tuple(_unpack(item, member) for item, member in zip(value, type_.members, strict=True))
    return type_.cls(value)


def once(function, *operands, math="default", checks=True):
    return evaluate(function, *([operand] for operand in operands), math=math, checks=checks)[0]


def extremes(cls):
    """The values of a type at which mistakes show."""
    if cls is np.bool_:
        return [np.False_, np.True_]
    stored = WEAK.get(cls, cls)
    if stored in INTEGERS:
        low, high, bits = np.iinfo(stored).min, np.iinfo(stored).max, np.iinfo(stored).bits
        values = (0, 1, -1, 2, -4, 7, -11, bits - 1, bits, 100, low, low + 1, high, high - 1, high // 2 + 1)
        return [cls(value) for value in dict.fromkeys(values) if low <= value <= high]
    info = ml_dtypes.finfo(stored)
    if stored in COMPLEXES:
        parts = (0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 1e-10, 30.0)
        return [cls(complex(*pair)) for pair in itertools.product(parts, parts)]
    sizes = (
        0,
        0.1,
        0.5,
        1,
        2.5,
        3,
        7.5,
        300,
        info.smallest_subnormal,
        info.smallest_normal,
        info.max,
        np.inf,
    )
    return [cls(sign * float(size)) for size in sizes for sign in (1, -1)] + [cls(np.nan)]


def every_pairing(*classes):
    """Columns that hold every combination of the types' extreme values."""
    return list(zip(*itertools.product(*map(extremes, classes)), strict=True))


def same(got, expected, ulps=0, zero_signs=True):
    """Equal in type and in value, where every NaN equals every other."""
    if isinstance(expected, tuple):
        return len(got) == len(expected) and all(
            same(*pair, ulps, zero_signs) for pair in zip(got, expected, strict=True)
        )
    if isinstance(expected, np.integer):  # On Windows `np.intc` is another class than `np.int32`.
        expected = np.dtype(expected.dtype.name).type(expected)
    if type(got) is not (np.bool_ if type(expected) is bool else type(expected)):
        return False
    if isinstance(got, int | np.integer | np.bool_):
        return bool(got == expected)
    info = ml_dtypes.finfo(type(got))
    got, expected = complex(got), complex(expected)
    size = max((abs(part) for part in (expected.real, expected.imag) if np.isfinite(part)), default=0)
    slack = ulps * max(size * float(info.eps), float(info.smallest_subnormal))
    return all(
        (a != a and b != b)
        or (not zero_signs or np.signbit(a) == np.signbit(b) if a == b else abs(a - b) <= slack)
        for a, b in ((got.real, expected.real), (got.imag, expected.imag))
    )


def assert_agrees(function, *columns, oracle=None, math="strict", checks=True, **tolerance):
    """Compares a kernel with plain Python, wherever Python does not raise."""
    compared = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for got, *operands in zip(
            evaluate(function, *columns, math=math, checks=checks), *columns, strict=True
        ):
            try:
                expected = (oracle or function)(*operands)
            except (ArithmeticError, ValueError):
                continue
            if is_promised(*operands, expected):
                assert same(got, expected, **tolerance), f"{operands!r} gave {got!r}, not {expected!r}"
                compared += 1
    assert compared
