import os
import re
import shutil
import signal
from pathlib import Path

import pytest

import playmill
from cluster.tools import SMALL_SHARDS, assert_same_as_a_local_build, record_days, refusal
from faults.running import contents
from normalize.tools import require_gpu
from playmill.cluster.preflight import ANSWER_FILE
from playmill.model.errors import PlaymillError, SettingsError
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.runtime.progress import LoggedProgress
from playmill.versions.manifest import device_of, read_manifest
from support.project import ANOTHER_PROJECT, run_stages
from support.servers import free_port

pytestmark = pytest.mark.cluster

WITH_GPU = ["--resources", "GPU=1"]
NO_CARD = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}


@pytest.fixture(autouse=True)
def _recorded(project):
    record_days(project)


def with_playmill(folder, edit):
    """Options for a worker that has a changed copy."""
    shutil.copytree(Path(playmill.__file__).parent, folder / "playmill", ignore=shutil.ignore_patterns("__pycache__"))
    edit(folder / "playmill")
    return {"env": os.environ | {"PYTHONPATH": str(folder)}}


def another_revision(package):
    with (package / "__init__.py").open("a") as file:
        file.write("_REVISION = 0\n")


def test_the_command_says_in_one_line_that_nothing_listens(cli, monkeypatch):
    monkeypatch.setattr("playmill.cluster.connection._CONNECT_SECONDS", 0.3)
    result = cli("run", f"--set=cluster.address=tcp://127.0.0.1:{free_port()}")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert re.search(r"cannot be reached \((ConnectionRefusedError.+|it timed out)\): check that it is running", line)


def test_no_workers(project, empty):
    assert f"has no workers: start some with `dask worker {empty.address} --host" in refusal(
        project.settings(**empty.settings)
    )


def test_workers_with_another_playmill_or_none_are_named_and_a_sound_one_is_not(project, empty):
    empty.add_workers("edited", **with_playmill(project.folder / "edited", another_revision))
    empty.add_workers("old", **with_playmill(project.folder / "old", lambda at: shutil.rmtree(at / "cluster")))
    empty.add_workers("sound")
    message = refusal(project.settings(**empty.settings))
    assert message.startswith("The Dask worker edited has playmill ")
    assert message.endswith("install this machine's playmill there, and restart it. Also at fault: worker old.")
    empty.kill("edited")
    assert "worker old cannot run this playmill (ModuleNotFoundError" in refusal(project.settings(**empty.settings))


def test_a_worker_that_joins_later_is_checked_too(project, empty):
    empty.add_workers("sound")
    with take_turn(project.settings(**empty.settings)) as turn:
        empty.kill("sound")
        empty.add_workers("late", **with_playmill(project.folder / "edited", another_revision))
        with pytest.raises(PlaymillError, match="The Dask worker late has playmill"):
            stages.build(turn, turn.look())
    assert not (project.store / "sessions").exists()


def test_a_worker_that_sees_other_folders_at_the_same_paths(project, empty, monkeypatch):
    """Under /proc/self/cwd each process finds its own folder, as machines do under a path that is not shared."""
    monkeypatch.chdir(project.folder)
    (theirs := project.folder / "elsewhere").mkdir()
    empty.add_workers("far", cwd=theirs)

    def refusal_with_unshared(name):
        return refusal(project.settings(**empty.settings).model_copy(update={name: Path("/proc/self/cwd", name)}))

    (theirs / "store").mkdir()
    assert "worker far does not see the store /proc/self/cwd/store: mount" in refusal_with_unshared("store")
    (theirs / "captures").mkdir()
    assert "worker far does not see the captures /proc/self/cwd/captures: mount" in refusal_with_unshared("captures")
    shutil.copytree(project.captures, theirs / "captures", dirs_exist_ok=True)
    assert "or sees another size or time on it" in refusal_with_unshared("captures")


def test_a_worker_whose_files_this_machine_cannot_see_or_remove(project, single, monkeypatch):
    for error, remedy in ((FileNotFoundError, "lookupcache=positive"), (PermissionError, "owner")):

        def unlink(path, real=Path.unlink, error=error, **options):
            if path.name == ANSWER_FILE:
                raise error
            real(path, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "unlink", unlink)
            message = refusal(project.settings(**single.settings))
        assert ("worker a " in message, remedy in message) == (True, True)


def test_without_a_gpu_worker_auto_takes_the_cpus(project, single):
    version = project.build(**single.settings, **SMALL_SHARDS, device="auto")
    assert_same_as_a_local_build(project, version, **SMALL_SHARDS)


def test_a_worker_that_imported_an_earlier_recipe_module(project, empty, monkeypatch):
    (site := project.folder / "site").mkdir()
    (site / "my_recipes.py").write_text("def scale(frame): return frame / 2")
    monkeypatch.syspath_prepend(site)
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    empty.add_workers("a", env=os.environ | {"PYTHONPATH": paths})
    project.build(**empty.settings, recipe="my_recipes:scale")
    (site / "my_recipes.py").write_text("def scale(frame): return frame / 4")
    with pytest.raises(PlaymillError, match="worker a lacks the recipe my_recipes:scale as it is here"):
        project.build(**empty.settings, recipe="my_recipes:scale")


def test_a_worker_that_hangs_is_named(project, empty, monkeypatch):
    empty.add_workers("hung", "sound")
    with take_turn(project.settings(**empty.settings)):  # The workers import playmill, and then answer quickly.
        pass
    monkeypatch.setattr("playmill.cluster.connection._CHECK_SECONDS", 3)
    empty.processes["hung"].send_signal(signal.SIGSTOP)
    message = refusal(project.settings(**empty.settings))
    assert ("worker hung did not answer" in message, "sound" in message) == (True, False)


def test_shards_go_to_the_workers_that_offer_a_gpu_if_there_is_work_for_one(project, empty):
    empty.add_workers("plain")
    assert "--resources GPU=1" in refusal(project.settings(**empty.settings, device="cuda"), SettingsError)
    empty.add_workers("card", flags=WITH_GPU, **NO_CARD)
    cuda = refusal(project.settings(**empty.settings, device="cuda"), SettingsError)
    assert cuda.startswith("The Dask worker card was started with --resources GPU, but CuPy")

    notes, settings = [], project.settings(**empty.settings, **SMALL_SHARDS, device="auto")
    with empty.counting_tasks() as ran:
        version = run_stages(settings, LoggedProgress(notes.append)).version
    assert (ran["read_recording"], ran["write_shard"]) == ({"plain", "card"}, {"card"})
    assert notes[1] == f"Warning: {cuda} Its CPU does that work."
    assert_same_as_a_local_build(project, version, **SMALL_SHARDS)

    for no_gpu_work, tasks in (
        ({"device": "cpu", "seed": 1, **SMALL_SHARDS}, {"check_sessions", "write_shard"}),
        ({"device": "auto", "storage": "raw", "shard_mb": 1e-4}, {"write_shard"}),  # Its frames are only linked.
    ):
        with empty.counting_tasks() as ran:
            project.build(**empty.settings, **no_gpu_work)
        assert (ran.keys(), ran["write_shard"]) == (tasks, {"plain", "card"})


@pytest.mark.gpu
def test_a_worker_with_a_real_card_writes_the_cpus_bytes(project, empty):
    require_gpu()
    empty.add_workers("plain")
    empty.add_workers("card", flags=WITH_GPU)
    version = project.build(**empty.settings, **SMALL_SHARDS, device="cuda")
    shards = read_manifest(version).shards
    assert (device_of(shards), len(shards) > 1) == ("cuda", True)
    assert contents(version / "shards") == contents(project.build(**ANOTHER_PROJECT, **SMALL_SHARDS) / "shards")
