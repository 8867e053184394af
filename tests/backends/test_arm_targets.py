import re
import struct
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from samples import KERNELS, SAMPLES, binary, compile_sample

import forgec as fc
from forgec.backends.cpu import device, find_target, linker

HEADERS = {
    "linux-aarch64": (18, struct.pack("<H", 183)),
    "macos-arm64": (0, struct.pack("<II", 0xFEEDFACF, 0x0100000C)),
}
MATHEMATICS = (
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10 log1p "
    "pow cbrt hypot erf erfc lgamma tgamma fmod remainder ldexp"
)
# Each is in libSystem.tbd of the macOS SDK. Look there before adding one.
LIBSYSTEM = [
    *(name + end for name in MATHEMATICS.split() for end in ("", "f")),
    *"__sincos_stret __sincosf_stret malloc free bzero memcpy memset memset_pattern16".split(),
]


@pytest.mark.parametrize("target", HEADERS)
@pytest.mark.parametrize(
    "name", [name if name in KERNELS else pytest.param(name, marks=pytest.mark.full) for name in SAMPLES]
)
def test_everything_becomes_an_object(name, target, tmp_path):
    assert binary(compile_sample(name, target), tmp_path).startswith(*HEADERS[target][::-1])


@pytest.mark.skipif(sys.platform != "linux", reason="spells out Mach-O's leading underscore")
@pytest.mark.parametrize("name", KERNELS)
def test_mach_o_objects_link_against_libsystem(name, either_mode):
    compiled = compile_sample(name, "macos-arm64")
    imports = {f"_{symbol}": 2**32 for symbol in (*LIBSYSTEM, *device._CHECKED_SUPPORT, "forgec.clock")}
    assert linker.load(find_target("cpu"), compiled._binary, f"_{compiled._module.symbol}", imports)[0]


@pytest.mark.parametrize("target", HEADERS)
def test_ordered_accesses_keep_their_order(target):
    kernel = fc.from_source("def k(x):\n    fc.atomic_store(x, 1, fc.atomic_load(x, 0))", "k")
    assert re.search(
        r"\tldap?r\t.*\n(.*\n)*\tstlu?r\t", kernel.compile(np.zeros(2, np.int32), target=target).asm
    )


def test_macos_needs_nothing_of_nvidia():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"])
    mac = {"sys_platform": "darwin", "platform_machine": "arm64"}
    names = [each.name for each in wanted if each.marker is None or each.marker.evaluate(mac)]
    assert "llvmlite" in names and not [name for name in names if name.startswith(("nvidia", "cuda"))]
