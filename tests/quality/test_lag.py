import json

import numpy as np
import pytest
from typer.testing import CliRunner

from playmill_cli.main import app


def inspected(file):
    return json.loads(CliRunner().invoke(app, ["inspect", str(file), "--json"]).stdout)


def test_expert_cartpole_rolled_by_two_is_flagged_with_that_lag(build, public_data):
    arrays = dict(np.load(public_data / "stable-baselines/expert_cartpole.npz"))
    (finding,) = build({"rolled.npz": arrays | {"actions": np.roll(arrays["actions"], 2)}})[1]
    assert finding.kind == "action_lag"
    assert finding.evidence.startswith("the actions are 2 steps late")


@pytest.mark.parametrize("name", ["expert_cartpole.npz", "cartpole_final.npz", "CartPole-v1_PPO2_300.npz"])
def test_the_untouched_cartpole_files_are_quiet(build, public_data, name):
    (file,) = public_data.glob(f"*/{name}")
    assert build(captures=str(file.parent), include=[name])[1] == []
    assert inspected(file)["action_lag"] == 0


def test_noise_cannot_tell(project):
    rng = np.random.default_rng(0)
    file = project.record_arrays("a.npz", obs=rng.random((500, 8, 8, 3)), actions=rng.integers(3, size=100).repeat(5))
    assert inspected(file)["action_lag"] is None
    assert "cannot tell" in CliRunner().invoke(app, ["inspect", str(file)]).output
