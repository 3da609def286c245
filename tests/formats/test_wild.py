"""Recordings as people published them, and cases made after public bug reports. Their readings are independent."""

import json

import numpy as np
import pytest
from PIL import Image

import playmill
from playmill.model.errors import EmptyFolderError

# Samples, episodes, the first input's shape and mean, the target and its sum.
WILD = {
    "mario": (144, 1, (4, 84, 84), 138.76, "label", 3186),
    "autorccar": (12, 1, (38_400,), 93.91, "label", 15),
    "xy-pair": (21_099, 1, (4,), -0.0025, "label", 10_558),
    "robosuite": (1384, 3, (32,), 0.501, "action", -955.10),
    "d3rlpy-hdf5": (99_500, 500, (3,), 0.2409, "action", 23_933.77),
    "pusht-zarr": (836, 5, (3, 96, 96), (248.55, 250.48, 250.07), "action", 532_994),
    "udacity": (50, 1, (3, 160, 320), (132.25, 136.18, 124.17), "action", 8.183),
    "donkeycar": (200, 1, (3, 120, 160), (102.76, 103.52, 71.56), "action", 163.181),
    "tensorkart": (40, 1, (3, 480, 640), (124.84, 135.16, 138.58), "action", 23.449),
    "lerobot-v2": (221, 1, (3, 480, 640), (114.62, 118.73, 117.52), "action", 1850.946),
    "lerobot-v3": (227, 4, (3, 120, 160), (51.73, 52.78, 45.75), "action", 470.107),
    "minari-hdf5": (60, 3, (3, 120, 160), 55.54, "action", 119.285),
    "minari-arrow": (85, 5, (4,), None, "label", 49),
}
TERMINATED = {"d3rlpy-hdf5": [], "minari-hdf5": [1], "minari-arrow": [0, 1, 2, 3, 4]}


@pytest.mark.slow
@pytest.mark.parametrize("name", WILD)
def test_a_published_recording_gives_its_reading_with_no_setting(project, public_data, name):
    samples, episodes, shape, mean, target, total = WILD[name]
    data = playmill.open_dataset(
        project.build(captures=public_data / "wild" / name, split={"dev": 0, "test": 0}, storage="raw")
    )
    assert (len(data), data.labels.episode_id.nunique()) == (samples, episodes)
    sums, found = 0, 0
    for batch in data.batches(16 if "frames" in data[0] else 4096):
        first = batch["frames" if "frames" in batch else "obs"][:, 0]
        sums += (
            first.sum(axis=(0, 2, 3), dtype=np.float32) * 255 / np.prod(shape[1:])
            if len(shape) > 1
            else first.mean(1).sum()
        )
        found += batch[target].sum(dtype=float)
    assert (first.shape[1:], found) == (shape, pytest.approx(total, abs=0.006))
    if mean is not None:
        by_channel = sums / samples if np.ndim(mean) else np.mean(sums) / samples
        np.testing.assert_allclose(by_channel, mean, atol=0.006 if len(shape) == 1 else 0.6)
    if name in TERMINATED:
        assert sorted(data.labels.episode[data.labels.terminated]) == TERMINATED[name]


def test_lerobot_gives_its_cameras_tasks_and_named_controls(project, public_data, columns):
    found = columns(captures=public_data / "wild/lerobot-v3", storage="raw")
    assert found["frames.depth"].shape == (227, 1, 3, 120, 160)
    assert np.unique(found["recording"], return_counts=True)[1].tolist() == [60, 45, 70, 52]
    assert len(set(found["task"])) == 2
    manifest = json.loads(next(project.store.glob("datasets/*/manifest.json")).read_text())
    assert manifest["controls"] == {"action": ["attack", "forward", "left", "right", "turn"]}


def test_flat_frames_take_their_shape_from_the_settings(public_data, columns):
    folder = public_data / "wild/autorccar"
    flat = np.load(next(folder.rglob("*.npz")))["train"]
    found = columns(captures=folder, arrays={"image_shape": [120, 320]}, dtype="float64")
    np.testing.assert_array_equal(found["frames"].reshape(12, -1), flat / 255)


def test_a_video_with_no_actions_is_no_recording(project, public_data):
    with pytest.raises(EmptyFolderError, match=r"1 \.mp4 file.*solidWhiteRight\.mp4"):
        project.build(captures=public_data / "wild/dashcam")


def planes(images):
    return np.moveaxis(images, -1, -3) / 255


def pictures(saved, folder):
    return planes(np.array([Image.open(folder / name) for name in saved["obs"]]))


# The first input of each sample, from the file as NumPy loads it.
CASES = {
    "dreamerv3-chunk": lambda saved, _: planes(saved["image"][~saved["is_last"]]),
    "image-action-same": lambda saved, _: planes(saved["image"]),
    "exorl-dummy-first": lambda saved, _: saved["observation"][:-1],
    "episodes-first-axis": lambda saved, _: saved["observations"].reshape(60, 7),
    "sb3-buffer-one-env": lambda saved, _: saved["observations"][:, 0],
    "sb3-buffer-four-envs": lambda saved, _: saved["observations"].swapaxes(0, 1).reshape(60, 5),
    "episode-ends": lambda saved, _: saved["obs"],
    "terminal-runs": lambda saved, _: saved["observations"],
    "baselines-ragged": lambda saved, _: np.concatenate(saved["obs"]),
    "one-more-observation": lambda saved, _: saved["observations"][:-1],
    "dict-observations": lambda saved, _: planes(np.array([each["image"] for each in saved["obs"]])),
    "sb-image-paths": pictures,
    "stacked-colour": lambda saved, _: planes(saved["observations"]),
    "float-pixels-255": lambda saved, _: planes(saved["obs"].astype(float)),
    "depth-uint16": lambda saved, _: saved["observations"][:, None],
    "depth-as-floats": lambda saved, _: saved["observations"][:, None],
    "one-hot-floats": lambda saved, _: saved["train"],
}


@pytest.mark.parametrize("name", CASES)
def test_a_reported_case_gives_its_reading(public_data, columns, name):
    folder = public_data / "cases" / name / "captures"
    found = columns(captures=folder, arrays={"axes": "steps,envs"} if "four-envs" in name else {})
    found["target"] = found["label" if "label" in found else "action"]
    for column, expected in json.loads((folder.parent / "expected.json").read_text()).items():
        np.testing.assert_allclose(found[column], expected, rtol=1e-6, err_msg=column)
    first = found["frames" if "frames" in found else "obs"]
    expected = CASES[name](np.load(next(folder.glob("*.npz")), allow_pickle=True), folder)
    np.testing.assert_array_equal(first if "stacked" in name else first[:, 0], expected.astype(first.dtype))
    assert first.dtype == (np.float32 if "depth" in name or "frames" not in found else np.float16)


def test_two_leading_axes_with_no_sign_of_time_get_a_warning(public_data, warned):
    warnings = warned(captures=public_data / "cases/sb3-buffer-four-envs/captures")
    assert 'arrays.axes="steps,envs"' in warnings["guessed_time_axis"]


@pytest.mark.parametrize("seed", range(3))
def test_an_episode_in_three_chunks_has_one_split(project, public_data, seed):
    samples = project.samples(captures=public_data / "cases/episode-over-chunks/captures", split={"seed": seed})
    assert (len(samples), len({sample["split"] for sample in samples})) == (57, 1)


def test_a_misspelt_member_is_refused_by_its_right_name(public_data, rejection):
    captures = public_data / "cases/misspelt-member/captures"
    rejection("missing_member", "state?", captures=captures, arrays={"observations": "states"})


def test_advice_on_one_late_recording_leaves_the_others_as_they_are(project, public_data):
    import pandas as pd

    findings = pd.read_parquet(project.build(captures=public_data / "cases/lag-advice/captures") / "findings.parquet")
    assert findings[["kind", "recording", "setting"]].to_numpy().tolist() == [
        ["action_lag", "e2.npz", 'exclude = ["./e2.npz"]']
    ]
