"""Findings speak of what the recording holds, by its own names."""

import numpy as np
import pytest


def test_a_vector_that_stands_still_is_no_picture(build):
    obs = np.random.default_rng(0).normal(size=(200, 3))
    obs[50:90] = obs[50]
    (finding,) = build({"a.npz": {"obs": obs, "actions": np.arange(200) % 2}})[1]
    assert str(finding) == (
        "rows 50 to 89: the observation stays the same for 40 rows, though the controls are used. "
        'Cut these rows in `playmill review`, or leave out all such rows with the setting `drop = ["frozen"]`.'
    )


@pytest.mark.parametrize(
    ("kind", "named"), [("continuous", "jump"), ("buttons", "jump"), ("label", "class jump")], ids=lambda each: each
)
def test_a_stuck_control_is_named_and_its_rows_can_be_cut(build, kind, named):
    jumps = np.arange(200) % 2
    jumps[51:110] = 1
    actions = np.stack([1 - jumps, jumps], axis=1).astype(np.float32)
    settings = {"action_kind": kind, "action_names": ["walk", "jump"]}
    recording = {"obs": np.random.default_rng(0).normal(size=(200, 3)), "actions": actions}
    (finding,) = build({"a.npz": recording}, arrays=settings)[1]
    assert (finding.kind, finding.start, finding.stop) == ("stuck_key", 51, 110)
    assert finding.evidence.startswith(f"{named} is held for 59 rows")
    assert finding.remedy.startswith("Cut these rows in `playmill review`")
