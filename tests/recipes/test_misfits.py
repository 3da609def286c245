"""A setting that does not suit the recordings is refused, and nothing is published."""

import numpy as np
import pytest

from playmill.model.errors import SettingsError
from support.project import codes

VECTORS = np.zeros((3, 4))
COLOUR = np.zeros((3, 6, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("observations", "settings", "message"),
    [
        (VECTORS, {"recipe": "unit"}, "unit needs H×W×C images, but the recordings hold obs 4 float32"),
        (VECTORS, {"recipe": "pendulum"}, "pendulum needs a vector of 3 floats, but the recordings hold obs 4 float32"),
        (COLOUR, {"recipe": "pendulum"}, "needs a vector of 3 floats, but the recordings hold frames 6×8×3 uint8"),
        (COLOUR, {"recipe": "pong"}, "pong needs 210×160×3 uint8 images, but the recordings hold frames 6×8×3"),
        (np.zeros((3, 210, 160), np.uint8), {"recipe": "breakout"}, "needs 210×160×3 uint8 .* frames 210×160×1"),
        (COLOUR.astype(np.float32), {"recipe": "snake"}, "needs H×W×3 uint8 images, .* frames 6×8×3 float32"),
        (COLOUR[..., 0], {"recipe": "grey-centered"}, "needs H×W×3 images, .* frames 6×8×1"),
        (COLOUR[..., 0], {"recipe": "unity-grey"}, "needs H×W×3 or 4 uint8 images, .* frames 6×8×1"),
        (COLOUR, {"recipe.crop": [0, 7, 0, 8]}, r"recipe.crop=\[0, 7, 0, 8\] reaches outside frames of 6×8"),
        (COLOUR, {"recipe.mask": [0, 6, 0, 9]}, r"recipe.mask=\[0, 6, 0, 9\] reaches outside frames of 6×8"),
        (COLOUR, {"recipe.channels": [3]}, "needs H×W×4 images, but the recordings hold frames 6×8×3"),
        (COLOUR, {"recipe.mean": [1, 2]}, "recipe.mean has 2 numbers, but the recipe makes 3 from frames 6×8×3"),
        (VECTORS, {"recipe.std": [1, 2]}, "recipe.std has 2 numbers, but the recipe makes 4 from obs 4"),
        (VECTORS, {"recipe.stride": 2}, "Your recipe needs images .* hold obs 4 float32"),
        (COLOUR, {"recipe.scale": 1000}, "too large for float16: set dtype=float32"),
        (VECTORS, {"flip_vertical": True}, "flip_vertical needs images"),
        (VECTORS, {"hide_map_prob": 0.5}, "hide_map_prob needs images"),
        (COLOUR[..., 0], {"recipe": "tedd"}, "tedd needs H×W×3 uint8 images, but the recordings hold frames 6×8×1"),
        (COLOUR.astype(np.float32), {"recipe": "tedd-legacy"}, "needs H×W×3 uint8 images"),
        (COLOUR, {"hide_map_prob": 0.5}, "these are 6×8: set hide_map_box"),
        (COLOUR, {"hide_map_prob": 0.5, "hide_map_box": [0, 7, 0, 8]}, "outside frames of 6×8"),
        (COLOUR, {"hide_map_prob": 0.5, "hide_map_box": [0, 6, 0, 9]}, "outside frames of 6×8"),
        (COLOUR + np.float32(70_000), {}, "too large for float16: set dtype=float32"),
    ],
)
def test_a_recipe_or_mask_that_does_not_fit_is_refused(project, observations, settings, message):
    project.record_arrays("a.npz", observations=observations, actions=np.arange(3))
    with pytest.raises(SettingsError, match=message):
        project.build(**settings)
    assert not (project.store / "datasets").exists()
    assert not list(project.store.rglob("*.safetensors"))


@pytest.mark.parametrize(("height", "recipe", "hinted"), [(210, None, True), (210, "unit", False), (200, None, False)])
def test_atari_frames_under_the_default_recipe_get_a_hint(project, height, recipe, hinted):
    project.record_arrays("a.npz", observations=np.zeros((3, height, 160, 3), np.uint8), actions=np.arange(3))
    assert ("atari_frames" in codes(project.build_and_warn(recipe=recipe)[1])) == hinted


@pytest.mark.parametrize(("key", "value"), [("stack", 2), ("action_timing", "previous")])
def test_a_setting_that_needs_a_timeline_is_refused_for_tedd_even_after_a_build(project, key, value):
    project.record("a.npz", 0)
    version = project.build()
    with pytest.raises(SettingsError, match=f"{key}={value} needs a timeline"):
        project.build(**{key: value})
    assert (project.store / "datasets/LATEST").read_text().strip() == version.name
