"""Another package's reader that takes its process down."""

import os
import signal
import sys

import pytest

from faults.running import flags, posix_only, signalled
from playmill.formats.registry import readers
from playmill.storage.store import Store
from support.project import read_samples, run_stages

PLUGIN = """
import os, pathlib, resource
import numpy as np
import playmill

def read(path):
    with pathlib.Path(__file__).with_name("tries").open("a") as tries:
        print(path.name, file=tries)
    print("A reader may print.")
    if path.name == "bad.csv":
        {fault}
    yield dict(observations=np.arange(12.0).reshape(6, 2), actions=np.arange(6) % 3)

FORMAT = playmill.Format(name="dying", suffixes=(".csv",), recognises=lambda head: True, read=read, revision=1)
"""
ABORT = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"
pytestmark = posix_only


@pytest.fixture
def install(project, monkeypatch):
    """Returns a function that counts the tries at bad.csv."""
    site = project.folder / "site"
    (info := site / "dying-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: dying\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[playmill.formats]\ndying = dying:FORMAT\n")
    for name in ("good.csv", "bad.csv"):
        (project.captures / name).write_text(name)

    def install(fault):
        (site / "dying.py").write_text(PLUGIN.format(fault=fault))
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
        readers.cache_clear()
        return lambda: (site / "tries").read_text().count("bad.csv")

    yield install
    sys.modules.pop("dying", None)
    readers.cache_clear()


def assert_reported_and_the_rest_built(project):
    built = run_stages(project.settings())
    assert {sample["recording"] for sample in read_samples(built.version)} == {"good.csv"}
    bad, _ = built.snapshot.selection.verdicts
    assert bad.path == "bad.csv"
    assert bad.code == "reader_died"


def test_a_reader_that_runs_out_of_memory_is_tried_once_more_and_then_reported(project, install):
    tries = install("np.empty(1 << 60, np.uint8)")
    assert_reported_and_the_rest_built(project)
    assert tries() == 2


@pytest.mark.slow
def test_after_a_reader_crashes_a_run_the_next_tries_it_apart_and_reports_it(project, install):
    tries = install(ABORT)
    assert signalled(project.store, ["run", *flags(project.captures, project.store)]).returncode == -signal.SIGABRT
    assert_reported_and_the_rest_built(project)
    assert tries() == 2


def test_a_file_whose_second_try_works_is_valid(project, install):
    tries = install(f"if os.getpid() == {os.getpid()}: raise MemoryError")
    assert project.verdicts()["bad.csv"].status == "valid"
    assert tries() == 2
    assert not list(Store(project.store).being_read.iterdir())
