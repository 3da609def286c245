"""`playmill.build` does what `playmill run` does, in a process of its own."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import playmill
from playmill.building.build import _follow
from playmill.storage.store import Store
from support.servers import wait_for

WAITING_COLUMN = """
import os, pathlib, time

def slow(batch):
    pathlib.Path("pid.part").write_text(str(os.getpid()))
    os.replace("pid.part", "pid")
    time.sleep(0.5)
    return batch["index"]
"""


@pytest.fixture
def folder(project, monkeypatch):
    """Three recordings of 10 steps, and a playmill.toml in the current folder."""
    for number in range(3):
        project.record_arrays(f"{number}.npz", observations=np.arange(10.0)[:, None] + 50 * number, actions=[0, 1] * 5)
    (project.folder / "playmill.toml").write_text("stack = 2\nseed = 5\nwatch.settle_seconds = 0\n")
    monkeypatch.chdir(project.folder)
    return project.folder


def runs_in(store):
    from playmill_assets.instance import open_instance

    with open_instance(Store(store)) as instance:
        return [(run.job_name, run.status.value, run.run_config["resources"]) for run in instance.get_runs()]


def test_a_result_shows_its_facts_and_escapes_them():
    answer = {"dataset": "v", "device": "cpu", "samples": {"train": 3}, "recordings": [], "dropped": {}, "error": None}
    answer |= {"warnings": ["<b>.npz is odd"], "warning_codes": ["odd"]}
    events = [["say", "Built"], ["table", [["samples", "3 train"]]], ["answer", dict(answer)], ["exit", 0]]
    result = pickle.loads(pickle.dumps(_follow(iter(events), with_progress=False)))
    assert (result.as_json(), Path(result)) == (answer, Path("v"))
    assert repr(result).split() == ["Built", "samples", "3", "train", "warning", "<b>.npz", "is", "odd"]
    assert "&lt;b&gt;.npz" in result._repr_html_()


@pytest.mark.graph
def test_it_gives_the_commands_result_and_lineage(folder, cli, capsys):
    (folder / "captures/broken.npz").write_bytes(b"PK\x03\x04")
    with ThreadPoolExecutor(1) as pool:
        settings = {"seed": np.int64(1), "split": {"dev": 0.3}, "split.test": 0.3, "exclude": ("none",)}
        result = pool.submit(playmill.build, **settings).result()
    assert "broken.npz" in capsys.readouterr().err
    assert playmill.open_dataset(result)[0]["obs"].shape == (2, 1)
    assert result.samples == {"train": 10, "dev": 10, "test": 10}
    (folder / "store").rename(folder / "first")
    flags = [f"--set={each}" for each in ("seed=1", "split.dev=0.3", "split.test=0.3", "exclude=none")]
    assert cli("run", "--json", *flags).answer == result.as_json()
    assert runs_in(folder / "first") == runs_in(folder / "store")
    assert [run[:2] for run in runs_in(folder / "first")] == [("build", "SUCCESS")]
    with pytest.raises(playmill.PlaymillError, match="rejected"):
        playmill.build(strict=True, **settings)


@pytest.mark.graph
def test_it_leaves_the_callers_process_as_it_was(folder):
    (folder / "other.toml").write_text("store = 'elsewhere'\nwatch.settle_seconds = 0\n")
    program = """
import gc, json, logging, os, signal, sys, threading, warnings
import playmill, psutil

def state():
    handlers = {name: repr(getattr(each, "handlers", None)) for name, each in logging.root.manager.loggerDict.items()}
    signals = [repr(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGTERM)]
    hooks = repr([sys.stdout, sys.stderr, sys.unraisablehook, sys.path, logging.root.handlers, warnings.filters])
    others = threading.active_count(), psutil.Process().children(), psutil.Process().num_fds()
    return os.getcwd(), dict(os.environ), handlers, signals, hooks, gc.get_threshold(), sys.getswitchinterval(), others

build, sys.stderr = playmill.build, None
os.environ["PLAYMILL_CONFIG"] = "other.toml"
before = state()
first, second = build(), build()
print(json.dumps([first == second, state() == before, "dagster" in sys.modules, first.dataset.parents[1].name]))
"""
    printed = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout
    assert json.loads(printed) == [True, True, False, "elsewhere"]


@pytest.mark.graph
def test_a_functions_output_and_traceback_reach_the_caller(folder, capsys):
    (folder / "own.py").write_text("def bad(batch):\n    print('seen', len(batch['index']))\n    return 1 / 0\n")
    with pytest.raises(playmill.PlaymillError, match="ZeroDivisionError") as raised:
        playmill.build(columns={"bad": "own.py:bad"})
    assert "seen 10" in capsys.readouterr().err
    assert "return 1 / 0" in raised.value.__notes__[0]


@pytest.mark.graph
@pytest.mark.parametrize(
    ("code", "cause"), [("import os; os._exit(0)", "code 0"), ("import playmill; playmill.build()", "__main__")]
)
def test_a_process_that_dies_or_builds_again_is_an_error(folder, code, cause):
    (folder / "own.py").write_text(f"{code}\ndef same(observation):\n    return observation\n")
    with pytest.raises(playmill.PlaymillError, match=cause):
        playmill.build(recipe="own.py:same")


@pytest.mark.graph
def test_the_build_stops_when_its_caller_is_killed(folder):
    (folder / "own.py").write_text(WAITING_COLUMN.replace("0.5", "2"))
    program = "import playmill; playmill.build(columns={'slow': 'own.py:slow'}, workers=1)"
    with subprocess.Popen([sys.executable, "-c", program]) as caller:
        wait_for((folder / "pid").exists)
        builder = psutil.Process(int((folder / "pid").read_text()))
        caller.kill()
    wait_for(lambda: not builder.is_running() or builder.status() == psutil.STATUS_ZOMBIE)
    assert Store(folder / "store").latest() is None
