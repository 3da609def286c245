"""Every later release must pass these on the committed stores, without making them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash

import playmill
from faults.screen import FRAMES_A_STEP
from safety.clips import numbers_shown, pictures_in
from stores.make_format_4 import CUT, SETTINGS, STEPS, WITH_DEPTH, recorded
from support.editing import write_edits

SERVED = [row for row in range(STEPS) if row not in CUT]
PIXELS = {"steps": "6c421e9027d612304f0b762ef4ea7da0", "screen": "f7ad5a2b7bd085217a3aa45659253cc7"}
"""The checksums of the frames in order of recording, as (n, 3, H, W) bytes."""


def copy_of(name, project):
    shutil.copytree(Path(__file__).parent / "format-4" / name, project.folder, dirs_exist_ok=True)
    return project


def in_order(place):
    data = playmill.open_dataset(place)
    return data[np.argsort(data.labels["index"].to_numpy())]


def pictures_of(steps):
    return np.uint8(steps["frames"][:, 0].transpose(0, 2, 3, 1))


def assert_holds(steps, rows):
    assert numbers_shown(pictures_of(steps)) == rows
    assert np.abs(pictures_of(steps).astype(int) - recorded()["screen"][rows]).mean() < 3
    assert np.array_equal(steps["frames.depth"][:, 0, 0], recorded()["depth"][rows])
    assert steps["label"].tolist() == [row % 3 for row in rows]


@pytest.mark.parametrize("name", PIXELS)
def test_its_clips_decode_to_the_same_bits_as_ever_and_as_in_another_reader(project, name):
    version = playmill.open_dataset(copy_of(name, project).store).path
    assert json.loads((version / "manifest.json").read_bytes())["format"] == 4
    (file,) = version.glob("frames/*.clips-q50")
    theirs = pictures_in(file.read_bytes())
    assert xxhash.xxh3_128_hexdigest(theirs.transpose(0, 3, 1, 2).tobytes()) == PIXELS[name]
    assert np.array_equal(pictures_of(in_order(version)), theirs)


@pytest.mark.parametrize("name", PIXELS)
def test_it_verifies(project, cli, name):
    copy_of(name, project)
    assert cli("verify").exit_code == 0


def test_its_archived_steps_open_build_again_and_get_their_cut_frames_back(project):
    assert_holds(published := in_order(copy_of("steps", project).store), SERVED)
    assert np.array_equal(in_order(project.build(seed=1, **WITH_DEPTH))["frames"], published["frames"])
    write_edits(project)
    assert_holds(in_order(project.build(**WITH_DEPTH)), list(range(STEPS)))


def test_its_screen_recording_opens_and_builds_again_with_the_same_samples(project):
    published = in_order(copy_of("screen", project).store)
    assert numbers_shown(pictures_of(published)) == [FRAMES_A_STEP * step for step in range(STEPS)]
    is_held = np.arange(50 * STEPS) % 740 < 370
    assert published["action"][:, 0].tolist() == is_held.reshape(STEPS, 50).max(axis=1).tolist()
    again = in_order(project.build(seed=1, **SETTINGS))
    assert np.array_equal(again["sample_id"], published["sample_id"])
    assert numbers_shown(pictures_of(again)) == numbers_shown(pictures_of(published))
