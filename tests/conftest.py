"""The kernels' tests also run where only NumPy, Numba and CuPy are installed, so imports here are lazy."""

import json
import math
import os
from pathlib import Path

import pytest

from playmill.runtime.interpreter import tune_interpreter

REPOSITORY = Path(__file__).parent.parent
tune_interpreter()  # As the command does.


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    for name in ("PLAYMILL_CONFIG", "PLAYMILL_DEBUG", "PLAYMILL_SETTINGS_SOURCE", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("PLAYMILL_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(autouse=True, scope="session")
def _no_waiting_for_the_disk():
    """Syncing matters only if the power fails. tests/faults/test_syncing.py checks that builds ask for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def _no_progress_lines(monkeypatch):
    """They come by the clock, so a slow machine would add them to the notes that tests compare."""
    monkeypatch.setattr("playmill.runtime.progress._SECONDS_BETWEEN_LINES", math.inf)


@pytest.fixture(autouse=True)
def _no_splits_in_the_repository():
    """A build with no settings file writes the splits into its working folder, where later builds would follow them."""
    file = REPOSITORY / "playmill-splits.txt"
    before = file.exists() and file.stat().st_mtime_ns
    yield
    assert (file.exists() and file.stat().st_mtime_ns) == before, "run the command in the project's folder"


@pytest.fixture
def project(tmp_path):
    from support.project import Project

    return Project(tmp_path)


@pytest.fixture
def cli(project, monkeypatch):
    """Runs a command in the project's folder. With `--json`, the result has the parsed `answer`."""
    from typer.testing import CliRunner

    from playmill_cli.main import app

    monkeypatch.chdir(project.folder)

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert "Traceback" not in result.output
        assert "fault of its own" not in result.output
        result.answer = json.loads(result.stdout) if "--json" in arguments else None
        return result

    return invoke


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def public_data():
    """The folder of public recordings, which are not ours to ship."""
    folder = Path(os.environ.get("PLAYMILL_TEST_DATA", REPOSITORY.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip("the public recordings are absent: name their folder in PLAYMILL_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def host_compiler(tmp_path_factory):
    from normalize.host_kernel import HostCompiler
    from normalize.tools import require_compiler

    return HostCompiler(require_compiler(), tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="session")
def doom_work(tmp_path_factory, worker_id):
    """Recorded once for all the processes of a run, since that takes a minute."""
    import filelock
    from benchmarks.workloads import doom

    folder = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent
    with filelock.FileLock(folder / "doom.lock"):
        return doom(folder / "doom")
