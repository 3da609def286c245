"""Every later release must pass these on the committed store, without making it again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash

from compact.playing import in_order
from stores.make_format_3_forms import EXACT, LOSSY, STEPS, frames
from upkeep.tools import flip_a_byte


@pytest.fixture(autouse=True)
def _copy(project):
    shutil.copytree(Path(__file__).parent / "format-3-forms", project.folder, dirs_exist_ok=True)


def test_each_converted_file_is_named_after_its_checksum_and_is_held_to_it(project, cli):
    files = sorted(project.store.glob("sessions/*/frames.*"))
    forms = ["frames.pack-q80-8x12", "frames.pack"]
    assert [each.name for each in files] == [
        f"{form}@{xxhash.xxh3_128_hexdigest(each.read_bytes())}" for form, each in zip(forms, files, strict=True)
    ]
    assert cli("verify").exit_code == 0
    for file in files:
        flip_a_byte(file)
    assert cli("verify", "--json").answer["damaged"] == list(map(str, files))


def test_its_lossy_frames_open_and_build_again(project):
    halved = frames().reshape(STEPS, 8, 2, 12, 2, 3).mean(axis=(2, 4))
    published = in_order(project.store)
    assert np.abs(published - halved).mean() < 5
    assert np.array_equal(in_order(project.build(**LOSSY, seed=1)), published)


@pytest.mark.parametrize("storage", ["normalized", "raw", "compact"])
def test_its_archived_session_still_has_the_exact_frames(project, storage):
    assert np.array_equal(in_order(project.build(storage=storage, **EXACT)), frames())
