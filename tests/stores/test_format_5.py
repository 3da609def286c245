"""Every later release must pass these on the committed store, without making it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import playmill
from stores.make_format_5 import ROWS


@pytest.fixture(autouse=True)
def _copy(project):
    shutil.copytree(Path(__file__).parent / "format-5", project.folder, dirs_exist_ok=True)


def assert_has_its_columns(version):
    data = playmill.open_dataset(version, only=["label", "hp", "place", "who", "task", "score"])
    steps, is_labelled = data[np.argsort(data.labels["index"].to_numpy())], (ROWS >= 2) & (ROWS < 4)
    assert (steps["label"].tolist(), steps["hp"].tolist()) == ((ROWS % 3).tolist(), (ROWS % 7).tolist())
    assert np.array_equal(steps["place"], np.c_[ROWS, ROWS / 2])
    assert steps["who"].tolist() == np.where(is_labelled, "first", "").tolist()
    assert steps["task"].tolist() == np.where(is_labelled, "climb", "").tolist()
    assert np.isfinite(steps["score"]).any()


def test_it_opens_and_verifies(project, cli):
    version = playmill.open_dataset(project.store).path
    assert json.loads((version / "manifest.json").read_bytes())["format"] == 5
    assert_has_its_columns(version)
    assert cli("verify").exit_code == 0


def test_its_archived_recording_builds_again_and_gives_a_member_that_was_not_asked_for_before(project):
    assert_has_its_columns(version := project.build(seed=1, columns={"gold": "gold"}))
    labels = playmill.open_dataset(version).labels
    assert labels.gold.tolist() == (labels["index"] // 9).tolist()
