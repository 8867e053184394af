"""The benchmark harness, on the suite that needs no GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full


def test_it_writes_a_table_and_a_plot_and_skips_missing_peers(tmp_path, monkeypatch):
    monkeypatch.setenv("FORGEC_DEVICE", "cpu")
    command = [sys.executable, "-m", "bench", "cpu", "beginner", "--output", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    rows = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["results"]
    assert [bool(row["ratio"]) for row in rows] == [True] * 3 + [False] * 3
    assert "skipped: needs cuda:0" in (tmp_path / "results.md").read_text(encoding="utf-8")
    assert (tmp_path / "cpu.png").exists()
