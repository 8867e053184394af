"""`@fc.autotune`, the tuning file and `forgec tune`."""

import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import forgec as fc
from forgec import cli
from forgec.runtime import tuning_file
from forgec.stdlib.planning import tables
from forgec.tuning import autotuning, retuning

pytestmark = pytest.mark.unportable  # Its kernel wastes time by `fc.clock()`.

WASTE = [{"waste": 4_000_000}, {"waste": 0}, {"waste": 3_000_000}]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("FORGEC_CACHE_DIR", str(tmp_path))
    return tuning_file.path()


def increment(x, step, waste: fc.Const[int], room: fc.Const[int] = 1):
    kept, start = fc.shared_array(room, x.dtype), fc.clock()
    while fc.clock() - start < waste:
        pass
    if fc.thread_idx() == 0:
        kept[room - 1] = step
    fc.barrier()
    i = fc.global_idx()
    if i < len(x):
        assert x[i] < 100
        x[i] += kept[room - 1]


def tuned(configs=WASTE, key=("x",), **options):
    return fc.autotune(configs, key, **options)(fc.kernel(increment))


def test_the_fastest_wins_and_the_kernel_takes_effect_once(device, capsys):
    kernel, memory = tuned(), fc.zeros(16, np.int32)
    assert kernel.winner(memory[::2], 60) is None
    kernel[1, 8](memory[::2], 60)
    assert memory.numpy().tolist() == [60, 0] * 8
    assert kernel.winner(memory[::2], 60) == {"waste": 0}
    progress = capsys.readouterr().err
    assert "x=int32[8]" in progress and "3/3 waste=3000000" in progress and "chose waste=0" in progress


def test_each_key_and_element_type_is_tuned_once(device, capsys):
    kernel = tuned(WASTE[1:])
    for size, dtype, step in [(4, "i", 1), (4, "i", 2), (5, "i", 1), (4, "f", 1), (5, "i", 3)]:
        kernel.forall(size)(fc.zeros(size, dtype), step=step)
    assert capsys.readouterr().err.count("chose") == 3


def test_a_struct_counts_by_its_arrays_shapes_and_not_their_contents(device, capsys):
    @dataclasses.dataclass(frozen=True)
    class Job:
        counts: object

    @fc.autotune([{"n": 1}, {"n": 2}], "job")
    def count(job, n: fc.Const[int]):
        fc.atomic_add(job.counts, fc.thread_idx(), 1)

    total = fc.zeros(1, np.int32)
    for _ in range(2):
        count[1, 4](Job(total.window((4,), (0,))))
    assert total.item() == 8 and capsys.readouterr().err.count("chose") == 1


def test_a_tuned_argument_cannot_be_given(device):
    with pytest.raises(TypeError, match="`waste`, which its configurations set"):
        tuned()[1, 8](fc.zeros(8), 1, 0)


def test_winners_are_remembered_on_disk_for_the_same_configurations(device, file, capsys):
    x = fc.zeros(4, np.int32)
    tuned(quiet=True)[1, 4](x, 1)
    tuned()[1, 4](x, 1)
    assert capsys.readouterr().err == "" and x.numpy().tolist() == [2] * 4
    record = json.loads(file.read_text())
    assert (record["format"], record["device"], record["finding"]["config"]) == (1, device.model, "waste=0")
    assert tuned(WASTE[::-1]).winner(x, 1) is None


def test_sizes_may_be_functions_and_misfits_are_skipped(device, capsys):
    configs = [{"waste": 0, "room": room} for room in (2**20, 2048, 4)] + [{"waste": 0, "max_threads": 2}]
    kernel, x = tuned(configs), fc.zeros(10, np.int32)
    kernel[lambda c: -(-10 // c.get("room", 4)), lambda c: c.get("room", 4)](x, 1)
    assert x.numpy().tolist() == [1] * 10 and kernel.winner(x, 1) == configs[2]
    assert capsys.readouterr().err.count("skipped") == 3


def test_a_winner_that_no_longer_fits_is_replaced(device):
    kernel, x = tuned([{"waste": 0, "max_threads": 4}, {"waste": 4_000_000}]), fc.zeros(8, np.int32)
    kernel[2, 4](x, 1)
    kernel[1, 8](x, 1)
    assert x.numpy().tolist() == [2] * 8


def test_a_list_in_which_nothing_fits(device):
    with pytest.raises(ValueError, match=r"no configuration of increment fits(.|\n)*static shared memory"):
        tuned([{"waste": 0, "room": 2**20}])[1, 1](fc.zeros(1, np.int32), 1)


def test_a_failure_leaves_the_arguments_as_they_were(device, file):
    x = fc.to_device(np.int32([0, 100]))
    with pytest.raises(fc.KernelError):
        tuned()[1, 2](x, 1)
    assert x.numpy().tolist() == [0, 100] and not file.exists()


def test_times_that_would_mislead_are_not_taken(device, file):
    kernel, x = tuned(), fc.zeros(4, np.int32)
    kernel[0, 4](x, 1)
    with fc.checked():
        kernel[1, 4](x, 1)
    assert x.numpy().tolist() == [1] * 4 and not file.exists()


def test_a_graph_takes_the_winner_but_cannot_search(device):
    kernel, x = tuned(), fc.zeros(4, np.int32)
    with pytest.raises(ValueError, match="launch it once before"), fc.Graph():
        kernel[1, 4](x, 1)
    kernel[1, 4, fc.Stream()](x, 1)
    with fc.Graph() as graph:
        kernel[1, 4](x, 1)
    graph.replay()
    assert x.numpy().tolist() == [2] * 4


def test_it_compiles_with_no_gpu():
    assert "increment" in tuned().compile(np.zeros(4), 1, target="sm_90").ptx


@pytest.mark.parametrize(
    "configs, key, error, message",
    [
        ([], (), ValueError, "is empty"),
        ({"waste": 1}, (), TypeError, "list of dicts"),
        ([{"step": 1}], (), ValueError, "`step`, which is no fc.Const parameter"),
        (WASTE, "y", ValueError, "`key` names `y`"),
        (WASTE, "waste", ValueError, "`key` names `waste`"),
    ],
)
def test_bad_lists(configs, key, error, message):
    with pytest.raises(error, match=message):
        tuned(configs, key)


def test_damage_costs_only_its_own_line(file):
    for name, finding in (("a", 1), ("b", 2), ("a", 3), ("c", 4)):
        tuning_file.store({"name": name}, finding)
    file.write_bytes(b"\xff\x00[" + file.read_bytes().replace(b'"finding": 3', b'"finding": 7')[:-9])
    tuning_file.store({"name": "d"}, 5)
    assert [tuning_file.recall({"name": name}) for name in "abcd"] == [1, 2, None, 5]


def test_findings_outlast_an_upgrade_but_not_another_format(monkeypatch):
    tuning_file.store({"name": "a"}, 1)
    tuning_file.store({"other": "b", "name": "a"}, 2)
    monkeypatch.setattr(tuning_file, "VERSION", "99.0")
    assert tuning_file.recall({"name": "a"}) == 1
    monkeypatch.setattr(tuning_file, "_FORMAT", 2)
    assert tuning_file.recall({"name": "a"}) is None


HELPED = """
from typing import NamedTuple

def inner(): return 1
def outer(): return inner()
def rare(): return 2
def default(): return 3
def unused(): return 4
SCALE = 5

class Cell(NamedTuple):
    v: int
    def __neg__(self): return 6

class Settings:
    def amount(self): return 7
settings = Settings()

def k(x, n: fc.Const[int], f=default):
    x[0] = (rare() if n == 2 else outer()) + f() + SCALE + -Cell(0) + settings.amount()
"""


@pytest.mark.parametrize("digit", "1234567")
def test_a_changed_helper_starts_a_new_search(device, monkeypatch, digit):
    monkeypatch.setattr(autotuning, "_time", lambda candidate, call: candidate.config["n"])
    before, after = (
        fc.autotune([{"n": 1}, {"n": 2}], quiet=True)(fc.from_source(text, "k"))
        for text in (HELPED, HELPED.replace(f" {digit}\n", " 9\n"))
    )
    before[1, 1](x := fc.zeros(1, int))
    assert x.item() == 22
    assert after.winner(x) == ({"n": 1} if digit in "45" else None)


def test_a_rebound_helper_starts_a_new_search(device, capsys):
    @fc.autotune([{"n": 1}])
    def store(x, n: fc.Const[int]):
        x[0] = helper()

    x, one, two = fc.zeros(1, int), lambda: 1, lambda: 2
    for helper, searches in (one, 1), (one, 0), (two, 1), (one, 0):
        store[1, 1](x)
        assert (x.item(), capsys.readouterr().err.count("chose")) == (helper(), searches)


def test_concurrent_writers_lose_nothing():
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda n: tuning_file.store({"name": str(n)}, n), range(200)))
    assert [tuning_file.recall({"name": str(n)}) for n in range(200)] == list(range(200))


def test_an_unwritable_file_is_no_error(device, file):
    file.mkdir()
    kernel, x = tuned(), fc.zeros(4, np.int32)
    kernel[1, 4](x, 1)
    assert kernel.winner(x, 1) == {"waste": 0}


def test_the_command_stores_a_table_that_later_processes_use(device, monkeypatch, capsys):
    def favour_small_blocks(work, **options):
        work()
        return SimpleNamespace(median=tables.CHOSEN.get().map.threads)

    monkeypatch.setattr(retuning, "benchmark", favour_small_blocks)
    assert cli.main(["tune", "map", "--side", "128"]) == 0
    printed = capsys.readouterr()
    assert eval(printed.out, vars(tables)) == tables.changed(
        tables.shipped(device.target.name), {"map.threads": 64}
    )
    assert "threads=128" in printed.err
    script = (
        "import forgec as fc; from forgec.stdlib.planning import tables; "
        "print(tables.table_for(fc.default_device().target).map.threads)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "64\n"
    assert cli.main(["tune", "--reset"]) == 0
    assert tables.recall(device.target.name) == {}


@pytest.mark.parametrize("name", retuning.SECTIONS)
def test_each_section_starts_among_its_choices_and_has_exact_workloads(device, name, monkeypatch):
    section, lines = retuning.SECTIONS[name], []
    for field, choices in section.choices.items():
        assert eval(f"H100.{name}.{field}", vars(tables)) in choices
    monkeypatch.setitem(retuning.SECTIONS, name, section._replace(choices={}))
    retuning.retune(device, tables.shipped(device.target.name), name, 128, lines.append)
    assert lines[0].endswith("µs to begin with")


def test_a_change_that_slows_one_workload_is_not_kept(device, monkeypatch):
    def favour_small_blocks_unless_transposed(work, **options):
        work()
        threads, (x,) = tables.CHOSEN.get().map.threads, work.args
        return SimpleNamespace(median=threads if x.strides[0] > x.strides[1] else 1 / threads)

    monkeypatch.setattr(retuning, "benchmark", favour_small_blocks_unless_transposed)
    assert retuning.retune(device, tables.shipped(device.target.name), "map", 128, print) == {}


def test_an_unknown_section(capsys):
    assert cli.main(["tune", "sorting"]) == 1
    assert "no section is called sorting" in capsys.readouterr().err
