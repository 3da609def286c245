"""Copies count once, and a dataset has one schema."""

import shutil

import numpy as np
import pytest

from playmill.model.errors import SettingsError
from support.editing import labels_of

SMALL, LARGE = (6, 8, 3), (7, 9, 3)


def record(project, **shapes):
    for name, shape in shapes.items():
        project.record(f"{name}.npz", ord(name), shape=shape)


def used(project, **settings):
    return {sample["recording"].removesuffix(".npz") for sample in labels_of(project.build(**settings))}


def warnings(project, **settings):
    return project.look(**settings).selection.warnings


@pytest.mark.parametrize(
    ("paths", "winner", "split"),
    [
        (["a.npz", "dev/a.npz", "train/a.npz", "z/test/a.npz"], "z/test/a.npz", "test"),
        (["a.npz", "train/a.npz", "val/a.npz"], "val/a.npz", "dev"),
        (["a.npz", "train/a.npz"], "train/a.npz", "train"),
        (["b.npz", "a.npz"], "a.npz", "train"),
    ],
)
def test_of_copies_the_one_in_test_wins_then_dev_then_train_then_the_first(project, paths, winner, split):
    project.record(paths[0], 0)
    for path in paths[1:]:
        (project.captures / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project.captures / paths[0], project.captures / path)
    assert [(sample["recording"], sample["split"]) for sample in project.samples()] == [(winner, split)] * 6
    verdicts = project.verdicts()
    for path in set(paths) - {winner}:
        assert (verdicts[path].status, verdicts[path].samples) == ("duplicate", 0)
        assert winner in verdicts[path].reason


def test_a_copy_takes_over_from_an_original_that_is_excluded(project):
    record(project, a=SMALL)
    shutil.copy(project.captures / "a.npz", project.captures / "b.npz")
    assert used(project, exclude="a.npz") == {"b"}


def test_the_commonest_schema_wins_and_the_others_are_rejected_with_both_shapes(project):
    record(project, a=LARGE, b=SMALL, c=SMALL)
    for copy in "de":  # Copies have no vote.
        shutil.copy(project.captures / "a.npz", project.captures / f"{copy}.npz")
    assert used(project) == {"b", "c"}
    verdict = project.verdicts()["a.npz"]
    assert verdict.status == "rejected"
    assert "7×9×3" in verdict.reason
    assert "6×8×3" in verdict.reason
    assert warnings(project) == []


@pytest.mark.parametrize("actions", [np.zeros(3, int), np.zeros((3, 2), int), np.zeros((3, 3))])
def test_another_kind_or_size_of_target_is_another_schema(project, actions):
    for seed, (name, target) in enumerate({"a": actions, "b": np.zeros((3, 2)), "c": np.zeros((3, 2))}.items()):
        project.record_arrays(f"{name}.npz", observations=np.full((3, 4), seed), actions=target)
    assert used(project) == {"b", "c"}


def test_a_schema_stays_while_any_recording_has_it_with_a_warning_once_it_is_outnumbered(project):
    record(project, z=SMALL)
    project.build()
    record(project, a=LARGE)
    assert (used(project), warnings(project)) == ({"z"}, [])

    record(project, b=LARGE)
    assert used(project) == {"z"}
    (warning,) = warnings(project)
    assert warning.code == "minority_schema"
    assert all(named in warning.text for named in ("2 of 3", "a.npz", "schema_from"))

    (project.captures / "z.npz").unlink()
    assert used(project) == {"a", "b"}


@pytest.mark.parametrize("spelling", ["new/c.npz", "new\\c.npz", "./new/c.npz"])
def test_schema_from_beats_the_majority_and_the_last_version(project, spelling):
    record(project, a=SMALL, b=SMALL)
    project.record("new/c.npz", 0, shape=LARGE)
    project.build()
    assert used(project, schema_from=spelling) == {"new/c"}
    assert warnings(project, schema_from=spelling) == []


@pytest.mark.parametrize("path", ["absent.npz", "broken.npz"])
def test_schema_from_must_name_a_valid_recording(project, path):
    record(project, a=SMALL)
    (project.captures / "broken.npz").write_bytes(b"not a recording")
    with pytest.raises(SettingsError, match=f"schema_from .*{path}"):
        project.build(schema_from=path)
