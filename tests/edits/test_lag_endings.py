"""A lag leaves an episode's last rows without an action, which loses an ending only if the episode had one."""

import numpy as np
import pytest

from support.editing import play, table, write_edits
from support.project import codes


@pytest.mark.parametrize("last_flag", ["terminations", "truncations"])
def test_a_lost_ending_is_reported_only_for_an_episode_that_terminated(project, last_flag):
    flags = {"terminations": np.zeros(60, bool), "truncations": np.zeros(60, bool), last_flag: np.arange(60) == 59}
    project.record_arrays("a.npz", **play(0), **flags)
    write_edits(project, table("sync", recording="a.npz", action_lag=2))
    _, warnings = project.build_and_warn()
    assert ("episode_ending_left_out" in codes(warnings)) == (last_flag == "terminations")
