"""Programs for other makers' targets. Without one, its tests skip, unless FORGEC_ALL_TOOLS is set."""

import os

import pytest

import forgec as fc
from forgec.backends.hip import rocm


def need(found, name):
    if not found:
        (pytest.fail if os.environ.get("FORGEC_ALL_TOOLS") else pytest.skip)(f"needs {name}")


def need_rocm():
    try:
        rocm.ocml()
        rocm.find_linker()
    except fc.DeviceError:
        need(False, "ld.lld and ocml.bc")
