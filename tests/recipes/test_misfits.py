"""A setting that does not suit the recordings is refused, and nothing is published."""

import numpy as np
import pytest

from playmill.errors import SettingsError

VECTORS = np.zeros((3, 4))
COLOUR = np.zeros((3, 6, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("observations", "settings", "message"),
    [
        (VECTORS, {"recipe": "unit"}, "unit needs H×W×C images, but the recordings hold obs 4 float32"),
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


@pytest.mark.parametrize(("key", "value"), [("stack", 2), ("action_timing", "previous")])
def test_a_setting_that_needs_a_timeline_is_refused_for_tedd_even_after_a_build(project, key, value):
    project.record("a.npz", 0)
    version = project.build()
    with pytest.raises(SettingsError, match=f"{key}={value} needs a timeline"):
        project.build(**{key: value})
    assert (project.store / "datasets/LATEST").read_text().strip() == version.name
