import pytest
from samples import binary
from tools import need_rocm

import forgec as fc
from bench import rodinia


@pytest.fixture(scope="module")
def translated(tmp_path_factory):
    rodinia.translate(folder := tmp_path_factory.mktemp("rodinia"))
    return folder


@pytest.mark.parametrize("name", rodinia.NAMES)
def test_the_unedited_translation_passes_its_check(device, translated, name):
    assert "numba" not in (translated / f"{name}.py").read_text()
    rodinia.verify(rodinia.load(translated, name))


@pytest.mark.full
@pytest.mark.parametrize("name", rodinia.NAMES)
def test_its_kernels_link_for_amd(translated, name, tmp_path, monkeypatch):
    need_rocm()
    calls, launch = {}, fc.Kernel._launch

    def note(kernel, sizes, args, keywords):
        calls[kernel] = args
        return launch(kernel, sizes, args, keywords)

    monkeypatch.setattr(fc.Kernel, "_launch", note)
    program = rodinia.load(translated, name)
    program.run(*program.generate(*program.SMALL))
    for target in ("gfx942", "gfx1100"):
        codes = [binary(kernel.compile(*args, target=target), tmp_path) for kernel, args in calls.items()]
        assert {code[:4] for code in codes} == {b"\x7fELF"}
