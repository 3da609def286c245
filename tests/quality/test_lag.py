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


def steered(seed, late=0, noise=0.1):
    """A point that its keys push. With much noise, a recording cannot tell its own timing."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=300)
    speeds = np.roll(2.0 * actions - 1, 1) + rng.normal(0, noise, 300)
    return {"obs": np.cumsum(speeds - speeds.mean())[:, None], "actions": np.roll(actions, late)}


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.1, 1.6, 30])
def test_one_late_recording_among_eight_is_excluded_whether_or_not_the_rest_can_tell(project, build, noise):
    recordings = {f"{seed}.npz": steered(seed, noise=noise) for seed in range(7)} | {"7.npz": steered(7, late=1)}
    (finding,) = build(recordings)[1]
    assert (finding.kind, finding.recording, finding.setting) == ("action_lag", "7.npz", 'exclude = ["./7.npz"]')
    (project.folder / "playmill.toml").write_text(finding.setting, encoding="utf-8")
    assert build()[1] == []


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.1, 1.6])
def test_the_timing_is_not_advised_where_it_would_put_one_recording_wrong(build, noise):
    recordings = {f"{seed}.npz": steered(seed, late=1) for seed in range(7)} | {"7.npz": steered(7, noise=noise)}
    assert [each.setting for each in build(recordings)[1]] == [f'exclude = ["./{seed}.npz"]' for seed in range(7)]


@pytest.mark.slow
def test_the_timing_is_advised_where_those_that_cannot_tell_are_late_too(project, build):
    recordings = {f"{seed}.npz": steered(seed, late=1, noise=0.1 if seed < 5 else 1.6) for seed in range(8)}
    (setting,) = {each.setting for each in build(recordings)[1]}
    assert setting == 'action_timing = "previous"'
    (project.folder / "playmill.toml").write_text(setting, encoding="utf-8")
    assert build()[1] == []
