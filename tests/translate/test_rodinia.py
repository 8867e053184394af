import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))

from bench import rodinia


@pytest.fixture(scope="module")
def translated(tmp_path_factory):
    rodinia.translate(folder := tmp_path_factory.mktemp("rodinia"))
    return folder


@pytest.mark.parametrize("name", rodinia.NAMES)
def test_the_unedited_translation_passes_its_check(device, translated, name):
    assert "numba" not in (translated / f"{name}.py").read_text()
    rodinia.verify(rodinia.load(translated, name))
