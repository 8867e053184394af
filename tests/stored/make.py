"""Writes the files of one release and one version of Python: `python -m stored.make FOLDER`, in `tests/`."""

import collections
import dataclasses
import linecache
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from types import CodeType, ModuleType

import numpy as np
from stored import structs

CELL = Path(__file__).with_name("cell.txt")
MODEL = "Example processor"


def run_cell():
    """Runs `cell.txt` as a notebook would, so that what it defines pickles by value."""
    text, scope = CELL.read_text(), {"__name__": "__main__"}
    linecache.cache["<cell>"] = len(text), None, text.splitlines(True), "<cell>"
    exec(compile(text, "<cell>", "exec"), scope)
    return scope


def samples():
    import forgec as fc

    cell, generator = run_cell(), fc.stdlib.random.Generator(7, "cpu")
    generator.uniform(size=5)
    data = {
        "floats": fc.to_device(np.arange(6, dtype=np.float32).reshape(2, 3).T, "cpu"),
        "flags": fc.to_device(np.array([True, False]), "cpu"),
        "empty": fc.zeros((0, 2), np.complex64, device="cpu"),
        "records": fc.to_device(np.array([(1, 2.5)], [("a", "i1"), ("b", "f8")]), "cpu"),
        "tuples": fc.to_device(np.array([(1, 2.5)], fc.dtype((np.int8, np.float32))), "cpu"),
        "generator": generator,
        "next uniforms": pickle.loads(pickle.dumps(generator)).uniform(size=4).numpy(),
        "primitive": fc.stdlib.scan,
    }
    for cls in (structs.Span, structs.Particle):
        data[cls.__name__] = fc.to_device(np.array([(1, 2), (0, 1)], fc.dtype(cls)), "cpu")
    names = "pairs", "points", "count", "shifted", "energy", "extent", "tuned"
    return data, {name: cell[name] for name in names}


def public():
    """Each public name by its module and name, and the results that a script may keep."""
    import forgec as fc

    names = {(each.__name__, name): getattr(each, name) for each in (fc, fc.stdlib) for name in each.__all__}
    results = {
        "benchmark": fc.Benchmark(fc.default_device(), (1.0, 2.0, 4.0), bytes=10),
        "resources": fc.stdlib.sum.compile(np.arange(3)).resources,
        "limits": fc.default_device().limits,
        "indices": fc.stdlib.indices(4),
    }
    return {key: value for key, value in names.items() if not isinstance(value, ModuleType)}, results


def tune():
    import forgec as fc
    from forgec.stdlib.planning import tables

    fc.default_device().model = MODEL
    cell = run_cell()
    for name in ("tuned", "tuned_alone"):
        cell[name][1, 1](fc.zeros(1, np.int64))
    tables.remember("cpu", {"map.thread_bytes": 32, "sort.network_length": 256})


def hide_paths():
    """A struct's generated methods come from these modules, and would bring this machine's paths along."""

    def renamed(code):
        constants = tuple(renamed(c) if isinstance(c, CodeType) else c for c in code.co_consts)
        return code.replace(co_filename="<stdlib>", co_consts=constants)

    del globals()["__file__"]
    for module in (collections, dataclasses):
        module.__file__, module.__path__, module.__loader__, module.__spec__ = "<stdlib>", [], None, None
        for function in vars(module).values():
            if getattr(function, "__globals__", None) is vars(module):
                function.__code__ = renamed(function.__code__)


if __name__ == "__main__":
    folder, python = Path(sys.argv[1]), "python{}.{}".format(*sys.version_info)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(FORGEC_DEVICE="cpu", FORGEC_CACHE_DIR=cache)
        import cloudpickle  # noqa: F401

        hide_paths()
        folder.mkdir(exist_ok=True)
        for name, values in zip(("data", f"code-{python}"), samples(), strict=True):
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(values))
        (folder / "public.pickle").write_bytes(pickle.dumps(public()))
        tune()
        shutil.copy(Path(cache, "tuning.jsonl"), folder / f"tuning-{python}.jsonl")
