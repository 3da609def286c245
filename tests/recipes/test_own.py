"""Recipes written out in the settings."""

import numpy as np
import pytest

from playmill.config.source import SettingsSource, parse_flag
from playmill_cli.commands.init import init
from playmill_cli.output import Output
from recipes.steps import built, pixels, record
from support import reference
from support.reference import assert_same_bits


def masked(x, *boxes):
    x = x.copy()
    for top, bottom, left, right in boxes:
        x[:, top:bottom, left:right] = 0
    return x


@pytest.mark.parametrize(
    ("keys", "formula"),
    [
        ({"crop": [1, 9, 2, 11]}, lambda x: x[:, 1:9, 2:11] / 255),
        ({"stride": 2}, lambda x: x[:, ::2, ::2] / 255),
        ({"stride": [1, 5]}, lambda x: x[:, :, ::5] / 255),
        ({"channels": "bg"}, lambda x: x[..., [2, 1]] / 255),
        ({"channels": [1, 1, 0, 2]}, lambda x: x[..., [1, 1, 0, 2]] / 255),
        ({"channels": "grey"}, lambda x: x.sum(axis=3, keepdims=True) / 3 / 255),
        ({"mask": [0, 3, 4, 9]}, lambda x: masked(x, (0, 3, 4, 9)) / 255),
        ({"scale": 0.1}, lambda x: x * 0.1),
        ({"scale": "2/255", "mean": 1}, lambda x: x * 2.0 / 255 - 1),
        ({"mean": [0.1, 0.2, 0.3]}, lambda x: x / 255 - [0.1, 0.2, 0.3]),
        ({"std": 0.3}, lambda x: x / 255 / 0.3),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_each_key_does_what_it_says(project, keys, formula):
    x = record(project, pixels(2, 11, 13, 3))
    assert_same_bits(built(project, recipe=keys, dtype="float64")[:, 0], formula(x).transpose(0, 3, 1, 2))


@pytest.mark.parametrize(("recorded", "divisor"), [("uint8", 255), ("float32", 1)])
def test_keys_from_the_file_and_from_flags_apply_together_in_order(project, recorded, divisor):
    x = record(project, pixels(2, 11, 13, 3).astype(recorded))
    (project.folder / "playmill.toml").write_text(
        "flip_vertical = true\n[recipe]\nmask = [[0, 3, 4, 9], [7, 8, 0, 13]]\ncrop = [1, 10, 2, 12]\nstride = 5"
    )
    flags = ["recipe.stride=[2,3]", "recipe.channels=br", "recipe.mean=[0.1,0.2]", "recipe.std=0.5"]
    kept = masked(x[:, ::-1], (0, 3, 4, 9), (7, 8, 0, 13))[:, 1:10:2, 2:12:3][..., [2, 0]]
    expected = (np.float64(kept) / divisor - [0.1, 0.2]) / 0.5
    assert_same_bits(built(project, **dict(map(parse_flag, flags)))[:, 0], np.float16(expected).transpose(0, 3, 1, 2))


def test_imagenets_numbers_give_the_bits_of_tedd_on_bgr_frames(project):
    rows = project.record("a.npz", 0)
    found = built(project, recipe={"mean": reference.MEAN, "std": reference.STD}, dtype="float64")
    assert_same_bits(found, [[reference.tedd(frame, "float64") for frame in row[:5]] for row in rows])


def test_vectors_take_a_scale_a_mean_and_a_std(project):
    x = record(project, np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32))
    found = built(project, "obs", recipe={"scale": 3, "mean": [1, 2, 3], "std": 7})
    assert_same_bits(found[:, 0], np.float32((np.float64(x) * 3 - [1, 2, 3]) / 7))


def test_a_change_to_any_key_makes_a_new_version_and_another_spelling_does_not(project):
    record(project, pixels(2, 11, 13, 3))
    box = [0, 2, 0, 2]
    changes = {"mask": box, "crop": box, "stride": 2, "channels": "r", "scale": 2, "mean": 1, "std": 2}
    versions = {key: project.build(recipe={key: value}) for key, value in changes.items()}
    assert len(set(versions.values())) == len(changes)
    assert project.build(recipe={"scale": "2"}) == versions["scale"]
    assert project.build(recipe={"mean": "1.0", "stride": "1"}) == versions["mean"]


@pytest.mark.parametrize(
    "flags",
    [
        ["recipe.mean=train"],
        ["recipe.scale=2/255", "recipe.mask=[[0,1,0,1],[2,3,2,3]]", "recipe.stride=2"],
        ["recipe=pong"],
        ["recipe=mine.py:shrink"],
        ["recipe=game/mine.py:shrink"],
        ["recipe=installed.module:shrink"],
    ],
    ids=" ".join,
)
def test_init_writes_a_file_that_means_what_the_flags_meant(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    chosen = dict(map(parse_flag, flags))
    init(tmp_path / "game", None, chosen, Output(False))
    written = SettingsSource(tmp_path / "game").load()
    assert written.recipe is not None
    assert written.recipe == SettingsSource(tmp_path, flags=chosen).load().recipe
