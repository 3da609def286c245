"""Files as people saved them in public bug reports, each read through `init` and a build alone."""

import json
import shutil
import tomllib

import numpy as np
import pytest

import playmill
from playmill.formats.folders import natural_order
from support.project import run_stages, selection_of

CASES = [
    *("autoreset-rows", "csgo-member-a-step", "dino-class-folders", "donkey-steering-key", "droid-video-beside"),
    *("feature-table", "label-in-name", "lerobot-camera-order", "lerobot-joint-order", "lerobot-units"),
    *("minari-short-episode", "minerl-action-camera", "numbered-pictures", "serl-masks", "spaced-log", "video-rotated"),
]


def drawn_number(frame):
    """Reads the eight blocks along the top of a (C, H, W) frame, lowest bit first."""
    centres = frame[:, 2, np.arange(8) * frame.shape[2] // 8 + frame.shape[2] // 16].mean(axis=0)
    return int(sum(1 << bit for bit in np.flatnonzero(centres > 0.5)))


def test_two_episodes_that_claim_one_stretch_of_video_are_both_refused_by_name(project, public_data):
    shutil.copytree(public_data / "misread" / "lerobot-same-window" / "captures", project.captures, dirs_exist_ok=True)
    first, second, third = project.verdicts().values()
    assert (first.code, second.samples, third.code) == ("shared_video", 30, "shared_video")
    assert "episode-2" in first.reason


@pytest.mark.parametrize("case", CASES)
def test_each_gives_its_reading_with_no_settings_but_those_of_init(project, cli, public_data, case):
    expected = json.loads((public_data / "misread" / case / "expected.json").read_text())
    shutil.copytree(public_data / "misread" / case / "captures", project.captures, dirs_exist_ok=True)
    assert cli("init").exit_code == 0
    assert not tomllib.loads((project.folder / "playmill.toml").read_text()).keys() - {"arrays", "storage", "split"}
    built = run_stages(project.settings(split={"dev": 0, "test": 0}))
    selection, data = selection_of(built), playmill.open_dataset(built.version, "train")
    assert {each.status for each in selection.verdicts} == {"valid"}
    places = list(zip(map(natural_order, data.labels["recording"]), data.labels["index"], strict=True))
    order = sorted(range(len(data)), key=places.__getitem__)
    found = {name: column[order] for name, column in data[:].items()}
    assert (len(data), len(data.episodes)) == (expected["samples"], expected["episodes"])

    if isinstance(expected["first_actions"][0], str):
        actions = data.labels["label_name"].to_numpy()[order]
    else:
        actions = (
            found["label"]
            if "label" in found
            else np.hstack([found[each] for each in ("action", "branches") if each in found])
        )
    wanted = expected.get("all_actions", expected["first_actions"])
    assert actions[: len(wanted)].tolist() == wanted
    if "first_frames" in expected:
        assert [drawn_number(each[0]) for each in found["frames"][:5]] == expected["first_frames"]
    if "colour" in expected:
        colours = np.median(found["frames"][:, 0], axis=(2, 3)).astype(float) * 255
        np.testing.assert_allclose(colours, [expected["colour"]] * len(data), atol=4)
    if "obs_width" in expected:
        assert found["obs"].shape[-1] == expected["obs_width"]
    if "returns" in expected:
        assert data.episodes["return"].tolist() == expected["returns"]
    warnings = " ".join(f"{each.path} {warning}" for each in selection.verdicts for warning in each.warnings)
    warnings += " ".join(map(str, selection.warnings))
    assert [name for name in expected.get("warning_names", ()) if name not in warnings] == []
