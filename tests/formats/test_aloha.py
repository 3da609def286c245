"""Checks the colours of Mobile ALOHA's JPEGs, which OpenCV made from RGB arrays that it took for BGR."""

import h5py
import numpy as np
import pytest

import playmill
from formats.writers import picture

CAMERA = np.broadcast_to(np.uint8([[220, 90, 30 + 9 * step] for step in range(4)])[:, None, None], (4, 16, 16, 3))


def write_episode(path, frames, compress):
    """Saves the frames as zero-padded JPEGs, which any decoder but OpenCV's shows as `frames`."""
    jpegs = np.array([picture(np.ascontiguousarray(frame), "JPEG") for frame in frames])
    with h5py.File(path, "w") as file:
        file.attrs["sim"], file.attrs["compress"] = False, compress
        file["observations/images/cam_high"] = jpegs.view(np.uint8).reshape(len(jpegs), -1)
        file["action"] = np.linspace(0.1, 0.8, 8).reshape(4, 2)
        if compress:
            file["compress_len"] = np.ones((3, 4))


def colours(frames):
    return frames[:, 0, :, 8, 8].astype(float) * 255


@pytest.mark.parametrize("storage", ["normalized", "raw", "compact", "video"])
@pytest.mark.parametrize("order", [{}, {"channel_order": "rgb"}, {"channel_order": "bgr"}], ids=str)
def test_the_dataset_and_the_preprocessor_have_the_cameras_colours(project, columns, storage, order):
    write_episode(project.captures / "episode_0.hdf5", CAMERA[..., ::-1], compress=True)
    stored = columns(storage=storage, **order)["frames"]
    preprocessor = playmill.Preprocessor.from_dataset(project.store)
    live = np.stack([preprocessor.push(frame).copy() for frame in CAMERA])
    np.testing.assert_allclose([colours(stored), colours(live)], [CAMERA[:, 0, 0]] * 2, atol=8)


def test_a_setting_that_worked_round_the_swap_is_said_to_be_needless(project, warned):
    write_episode(project.captures / "episode_0.hdf5", CAMERA[..., ::-1], compress=True)
    assert (list(warned()), list(warned(channel_order="bgr"))) == ([], ["setting_has_no_effect"])


def test_jpegs_are_taken_as_they_are_unless_compress_is_true(project, columns):
    write_episode(project.captures / "episode_0.hdf5", CAMERA, compress=False)
    np.testing.assert_allclose(colours(columns()["frames"]), CAMERA[:, 0, 0], atol=4)


def test_a_damaged_jpeg_costs_only_its_row(project, columns):
    write_episode(path := project.captures / "episode_0.hdf5", CAMERA[..., ::-1], compress=True)
    with h5py.File(path, "a") as file:
        file["observations/images/cam_high"][2] = 0
    np.testing.assert_allclose(colours(columns()["frames"]), CAMERA[[0, 1, 3], 0, 0], atol=4)
