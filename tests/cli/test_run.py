import shutil
from pathlib import Path

import numpy as np
import pytest

from playmill.normalize.backend import why_no_gpu
from playmill.storage.store import Store
from playmill_assets.instance import open_instance
from support import reference
from support.project import read_samples


def runs(project):
    with open_instance(Store(project.store)) as instance:
        return [run.job_name for run in reversed(instance.get_runs())]


def test_real_rollouts_equal_a_plain_numpy_reading(cli, public_data):
    folder = public_data / "carracing"
    result = cli("run", "--captures", folder, "--set", "action_timing=previous", "--set", "stack=4", "--json")

    samples = read_samples(Path(result.answer["dataset"]))
    assert len({(sample["recording"], sample["index"]) for sample in samples}) == len(samples) == 900
    files = {path.name: dict(np.load(path)) for path in folder.glob("*.npz")}
    for sample in samples:
        arrays, step = files[sample["recording"]], sample["index"]
        frames = [arrays["observations"][max(row, 0)] * (row >= 0) for row in range(step - 3, step + 1)]
        reference.assert_same_bits(sample["frames"], [reference.unit(frame) for frame in frames])
        reference.assert_same_bits(sample["action"], arrays["actions"][step + 1].astype(np.float32))


def test_bad_files_are_named_and_the_rest_built(cli, public_data):
    result = cli("run", "--captures", public_data / "tedd-2020", "--set", "device=cpu", "--json")
    assert result.exit_code == 0
    assert (result.answer["samples"], result.answer["device"]) == ({"train": 9, "dev": 0, "test": 0}, "cpu")
    assert [each["status"] for each in result.answer["recordings"]] == ["valid", "rejected", "rejected"]
    (keyless,) = [each for each in result.answer["recordings"] if each["path"].endswith("training_data1.npz")]
    assert keyless["code"] == "too_few_classes"
    assert f"{keyless['path']}: {keyless['reason']}" in result.stderr
    assert all(part in keyless["reason"] for part in ("6 samples", "administrator"))
    assert cli("run", "--captures", public_data / "tedd-2020", "--strict").exit_code == 1


@pytest.mark.slow
def test_runs_are_recorded_for_the_ui_and_only_new_work_starts_one(cli, project):
    project.record("2020-04-03/a.npz", seed=0)
    first, again = cli("run").stdout, cli("run").stdout
    assert ("Nothing new" in first, "Nothing new" in again) == (False, True)
    assert "http:" not in first  # An address without its token would not open.
    project.record("2020-04-04/b.npz", seed=1)
    cli("run")
    cli("run", "--set", "seed=1")
    assert runs(project) == ["build"] * 3


@pytest.mark.slow
def test_with_no_valid_recording_nothing_is_published(cli, project):
    project.record("a.npz", seed=0)
    before = cli("run", "--json").answer["dataset"]
    (project.captures / "a.npz").write_text("<html>")

    result = cli("run", "--json")

    assert (result.exit_code, result.answer["dataset"]) == (1, None)
    assert "nothing was published" in result.answer["error"]
    assert result.answer["recordings"][0]["code"] == "web_page"
    assert str(Store(project.store).latest()) == before


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--captures", "nowhere"], 1, "does not exist"),
        (["--set", "sed=1"], 2, "Did you mean 'seed'?"),
        (["--set", "dtype=float8"], 2, "dtype cannot be"),
        (["--set", "seed"], 2, "key=value"),
        (["--set", "stack=2"], 2, "needs a timeline"),
        (["--store", "captures/store"], 2, "inside the captures"),
        (["--config", "absent.toml"], 2, "cannot be read"),
    ],
)
def test_a_wrong_call_gets_one_line(cli, project, arguments, code, words):
    project.record("a.npz", seed=0)
    result = cli("run", *arguments, "--json")
    assert (result.exit_code, result.answer["dataset"]) == (code, None)
    assert result.stderr == result.answer["error"] + "\n"
    assert words in result.stderr


def test_an_empty_folder_makes_no_store(cli, project):
    assert "holds no recording" in cli("run").stderr
    assert not project.store.exists()


def test_cuda_without_a_gpu_says_what_is_missing(cli, project):
    if not why_no_gpu():
        pytest.skip("this machine has a GPU")
    project.record("a.npz", seed=0)
    result = cli("run", "--set", "device=cuda")
    assert result.exit_code == 2
    assert "CuPy" in result.stderr


@pytest.mark.slow
def test_file_names_are_not_markup(cli, project):
    project.record("a.npz", seed=0)
    shutil.copy(project.captures / "a.npz", project.captures / "z [red]\x1b[2J.npz")
    assert "z [red]\\x1b[2J.npz: it is a copy of a.npz" in cli("run").stderr
