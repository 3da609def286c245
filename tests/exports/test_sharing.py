"""What WebDataset and Hugging Face `datasets` make of our files."""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from formats.writers import numbered
from playmill_cli.main import app
from safety.clips import numbers_shown
from support import reference
from support.tools import require_package

LOAD_TABLES = """
import json, sys, datasets
print(json.dumps({name: split.to_dict() for name, split in datasets.load_dataset(sys.argv[1]).items()}))
"""


@pytest.fixture
def export(project, monkeypatch):
    require_package("webdataset")
    import webdataset

    def run(*options):
        assert CliRunner().invoke(app, ["export", "webdataset", "out", *options], catch_exceptions=False).exit_code == 0
        files = sorted(f"out/{file.name}" for file in (project.folder / "out").iterdir())
        return files, list(webdataset.WebDataset(files, shardshuffle=False).decode())

    monkeypatch.chdir(project.folder)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_webdataset_reads_every_sample_once_and_shuffled(project, export, storage):
    rows = project.record("a.npz", 0, count=11)
    project.build(storage=storage)
    files, samples = export("--samples-per-file", "4")
    assert files == ["out/train-000000.tar", "out/train-000001.tar", "out/train-000002.tar"]
    order = [sample["json"]["index"] for sample in samples]
    assert order != sorted(order) == list(range(11))
    for index, sample in zip(order, samples, strict=True):
        reference.assert_same_bits(sample["frames.npy"], [reference.tedd(frame) for frame in rows[index][:5]])
        assert (sample["cls"], int(sample["__key__"])) == (reference.label(rows[index]), sample["json"]["sample_id"])


def test_webdataset_gets_each_step_of_a_video_version_with_its_own_frame(project, export):
    project.record_arrays("train/a.npz", observations=numbered(range(70)), actions=np.arange(70) % 3)
    project.build(storage="video", dtype="uint8")
    samples = export()[1]
    order = [sample["json"]["index"] for sample in samples]
    assert order != sorted(order) == list(range(70))
    assert numbers_shown(np.concatenate([each["frames.npy"] for each in samples]).transpose(0, 2, 3, 1)) == order


def test_continuous_actions_and_rewards_are_arrays_and_have_no_class(project, export):
    values = np.float32([[1, 2], [3, 4], [5, 6]])
    project.record_arrays("test/a.npz", observations=values, actions=values / 2, rewards=values[:, 0])
    project.build()
    files, samples = export("--split", "test")
    assert (files, len(samples)) == (["out/test-000000.tar"], 3)
    for sample in samples:
        row = values[sample["json"]["index"]]
        assert {name: value.tolist() for name, value in sample.items() if name.endswith((".npy", "cls"))} == {
            "obs.npy": [row.tolist()],
            "action.npy": (row / 2).tolist(),
            "reward.npy": row[0],
        }


def test_hugging_face_loads_the_label_table_of_each_split_that_has_samples(project):
    require_package("datasets")
    project.record("train/a.npz", 0)
    project.record("dev/a.npz", 1, count=4)
    version = project.build()
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "USE_TORCH": "0"}
    caches = {name: str(project.folder / name) for name in ("HF_HOME", "HF_DATASETS_CACHE")}
    output = subprocess.check_output([sys.executable, "-c", LOAD_TABLES, version], env=os.environ | offline | caches)
    assert json.loads(output) == {
        split: pq.read_table(version / f"labels/{split}.parquet").to_pydict() for split in ("train", "dev")
    }
