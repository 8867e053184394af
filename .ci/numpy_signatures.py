"""Prints forgec/array/signatures.pyi, from the functions that `forgec.numpy` gathers at run time."""

import inspect

import numpy as np

from forgec.array.functions.arguments import NAMESPACES
from forgec.array.methods import Methods

HEAD = """\
# The parameters of NumPy's functions and methods, for type checkers. `.ci/numpy_signatures.py` prints this.
# ruff: noqa: E501
# fmt: off
from typing import Any
"""


class Text(str):
    __repr__ = str.__str__


def declare(name, parameters):
    """The types are `Any`, since a function converts whatever NumPy can make an array of."""
    typed = [
        each.replace(
            annotation=Text("Any"), default=each.empty if each.default is each.empty else Text("...")
        )
        for each in parameters
    ]
    return f"def {name}{inspect.Signature(typed)} -> Any: ..."


def parameters_of(function):
    parameters = list(inspect.signature(function).parameters.values())
    if any(each.name == "device" for each in parameters):
        parameters.append(inspect.Parameter("like", inspect.Parameter.KEYWORD_ONLY, default=None))
    return sorted(parameters, key=lambda each: each.kind)


functions = {name: parameters_of(function) for name, function in sorted(NAMESPACES[np].items())}
print(HEAD)
for name, parameters in functions.items():
    print(declare(name, parameters))
print("\nclass _Methods:")
for name, parameters in functions.items():
    method = vars(Methods).get(name)
    if inspect.isfunction(method) and "args" in inspect.signature(method).parameters:
        print("   ", declare(name, [parameters[0].replace(name="self"), *parameters[1:]]))
