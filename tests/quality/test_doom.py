"""Two scenarios of real Doom. The only true faults are where the scripted player fires on with no ammunition."""

import numpy as np
import pytest

from support.project import Project

pytestmark = pytest.mark.slow

ARRAYS = {"observations": ["screen", "game_variables"], "actions": ["action"], "action_kind": "continuous"}
STUCK = ["2026-12-22/defend_the_center/ep_002.npz", "2026-12-23/defend_the_center/ep_001.npz"]
REPEATING = ["2026-12-21/defend_the_center/ep_000.npz", *STUCK]
NEGATED = ["2026-12-21/defend_the_center/ep_003.npz", "2026-12-23/health_gathering/ep_002.npz"]


def findings_of(project):
    return project.merge(arrays=ARRAYS)[1].open


def with_the_turn_negated(file):
    arrays = dict(np.load(file))
    arrays["action"][:, -1] *= -1
    return arrays


def test_only_true_faults_are_told_in_folders_or_flat_and_a_negated_turn_is_named(tmp_path, doom_work):
    played = doom_work
    for layout, separator in (("folders", "/"), ("flat", " ")):
        project = Project(tmp_path / layout)
        for file in played.rglob("*.npz"):
            link = project.captures / separator.join(file.relative_to(played).parts)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(file)
        true = findings_of(project)
        assert sorted((each.kind, each.recording.replace(separator, "/")) for each in true) == [
            *(("repeats", path) for path in REPEATING),
            *(("stuck_key", path) for path in STUCK),
        ]

        for path in NEGATED:
            (project.captures / path.replace("/", separator)).unlink()
            project.record_arrays(path.replace("/", separator), **with_the_turn_negated(played / path))
        new = [each for each in findings_of(project) if each not in true]
        assert sorted((each.recording.replace(separator, "/"), each.evidence) for each in new) == [
            (path, "TURN_LEFT_RIGHT_DELTA does here the opposite of what it does elsewhere.") for path in NEGATED
        ]
