"""The programs in examples/ learn, when they are run as their docstrings say."""

import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from examples import practice_game

from playmill.versions.manifest import read_manifest
from support import practice
from support.tools import require_package

pytestmark = pytest.mark.examples


def run(*command, folder):
    """The figures that a command prints as `name: number`."""
    printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    return {name: float(number) for name, number in re.findall(r"^(.+): (\d+\.?\d*)$", printed, re.MULTILINE)}


@pytest.mark.parametrize("bins", [{}, {"mouse_dx": 5}], ids=["continuous", "binned"])
def test_a_player_learns_a_key_and_the_mouse_from_screen_recordings(project, bins):
    practice.record(project.captures, with_mouse=True)
    version = project.build(**practice.SMALL_VIDEO, action_bins=bins)

    scores = practice.train(project, epochs=8)

    # The mouse moves by MOUSE_COUNTS in most steps, so never moving it would be wrong by about that much.
    assert scores["mean error of mouse_dx"].player < 0.4 * practice.MOUSE_COUNTS
    assert scores["mean error of mouse_dy"].player == 0
    assert scores["accuracy of space"].player > max(0.9, scores["accuracy of space"].copycat)
    assert ("accuracy of mouse_dx" in scores) == bool(bins)
    assert (project.folder / "player/manifest.json").read_bytes() == (version / "manifest.json").read_bytes()


@pytest.mark.parametrize("in_order", [True, False], ids=["three games in order", "one folder in no order"])
def test_a_player_learns_the_classes_of_screenshots(project, in_order):
    for seed in range(3 if in_order else 1):
        practice_game.save_screenshots(project.captures / f"game{seed}", seed, seconds=10)
    for folder in () if in_order else project.captures.glob("*/*"):
        for number, picture in enumerate(sorted(folder.iterdir())):
            picture.rename(folder / f"shot{number}.jpg")
    version = project.build(storage="raw", recipe={"resize": [72, 128]})
    assert bool(read_manifest(version).samples["test"]) == in_order

    scores = practice.train(project, epochs=10)["accuracy of class"]

    assert scores.player > scores.commonest + 0.25
    assert (scores.copycat is not None) == in_order


def test_training_on_a_versions_folder_ends_when_its_minutes_are_over(project):
    project.record("a.npz", seed=0)
    assert "accuracy of class" in practice.train(project, epochs=10**9, minutes=0.002, store=project.build())


def test_a_player_learns_choices_that_go_below_zero(project):
    actions = np.random.default_rng(0).integers(-1, 2, (64, 2))
    frames = np.zeros((64, 12, 16, 3), np.uint8)
    frames[..., :2] = 100 * (1 + actions[:, None, None])
    frames[:, 0, 0, 2] = np.arange(64)
    project.record_arrays("a.npz", frames=frames, actions=actions)
    project.build(arrays={"action_names": ["turn", "walk"]})
    scores = practice.train(project, epochs=30)
    # A player that never chose -1 could be right in at most this share of the steps.
    assert np.all([scores[f"accuracy of {name}"].player for name in ("turn", "walk")] > (actions >= 0).mean(axis=0))


def test_a_store_with_no_frames_trains_no_player(project):
    project.record_arrays("a.npz", observations=np.arange(12.0).reshape(4, 3), actions=np.arange(4) % 2)
    project.build()
    with pytest.raises(SystemExit, match="frames"):
        practice.train(project, epochs=1)
    assert not (project.folder / "player").exists()


def test_a_head_on_stored_embeddings_beats_the_commonest_class_of_the_demo(repository, tmp_path):
    """It downloads the model, which takes 88 MB."""
    require_package("torch")
    require_package("transformers")
    run(Path(sysconfig.get_path("scripts"), "playmill"), "demo", "--no-ui", folder=tmp_path)
    figures = run(sys.executable, repository / "examples/embeddings.py", "playmill-demo", folder=tmp_path)
    assert figures["accuracy"] >= figures["commonest class"] + 0.3
    assert figures["nearest moment has the same action"] >= figures["commonest class"] + 0.2


def test_a_cloned_policy_balances_the_pole(repository, public_data, tmp_path):
    require_package("torch")
    require_package("gymnasium")
    recording = public_data / "stable-baselines/expert_cartpole.npz"
    figures = run(sys.executable, repository / "examples/clone_cartpole.py", recording, folder=tmp_path)
    assert figures["mean return"] >= 450


def test_a_briefly_trained_clone_shoots_monsters_in_doom(repository, tmp_path):
    require_package("torch")
    require_package("vizdoom")
    brief = ["--record=12", "--epochs=6", "--games=3"]
    figures = run(sys.executable, repository / "examples/play_doom.py", *brief, folder=tmp_path)
    assert figures["scripted return"] >= 18
    assert figures["mean return"] >= 0.5 * figures["scripted return"]


def test_doom_goes_from_a_screen_recording_to_a_clone_that_plays(repository, tmp_path):
    require_package("torch")
    require_package("vizdoom")
    brief = ["--sessions=1", "--episodes=8", "--epochs=10", "--games=4"]
    figures = run(sys.executable, repository / "examples/play_doom_from_screen.py", *brief, folder=tmp_path)
    assert figures["teacher's return"] >= 15
    assert figures["worst error of the clocks, in ms"] < 50
    assert figures["random return"] < 0.25 * figures["teacher's return"]
    assert figures["clone's return"] >= 0.6 * figures["teacher's return"]


def test_the_manuals_offline_rl_learns_the_experts_actions(repository, public_data, project):
    """d3rlpy pins an older Gymnasium, so it gets an environment of its own, on top of this one."""
    require_package("torch")
    venv.create(own := project.folder / "env", with_pip=True)
    ours = f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    (next(own.glob("lib/*/site-packages")) / "ours.pth").write_text(ours, encoding="utf-8")
    subprocess.run([own / "bin/pip", "install", "--quiet", "d3rlpy==2.8.1"], check=True)
    shutil.copy(public_data / "stable-baselines/expert_cartpole.npz", project.captures)
    project.build()
    page = (repository / "docs/training.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(import d3rlpy.*?)```", page, re.DOTALL)
    score = """
dev = playmill.open_dataset("store", "dev")
result = playmill.evaluate(lambda batch: cql.predict(batch["obs"][:, 0]), dev)
print(f"updates: {cql.grad_step}\\naccuracy: {result.accuracy}\\ncommonest: {result.commonest_share}")
"""
    figures = run(own / "bin/python", "-c", example + score, folder=project.folder)
    assert figures["updates"] > 100
    assert figures["accuracy"] >= figures["commonest"] + 0.1


@pytest.mark.parametrize("target", ["action", "branches", "label"])
def test_a_player_uses_a_rare_key_that_is_never_the_likeliest(project, capsys, target):
    """`jump` is pressed in 40% of the bright frames, which are a quarter of all, and in no dark one."""
    for split, steps in {"train": 320, "dev": 600, "test": 1200}.items():
        random = np.random.default_rng(steps + len(split))
        is_bright = random.random(steps) < 0.25
        jump, duck = is_bright & (random.random(steps) < 0.4), random.random(steps) < 0.3
        frames = random.integers(0, 8, (steps, 12, 16, 3), np.uint8) + np.uint8(200) * is_bright[:, None, None, None]
        both = np.stack([jump, duck], axis=1)
        actions = {"action": both.astype(np.float32), "branches": both.astype(int), "label": jump.astype(int)}[target]
        project.record_arrays(f"{split}/a.npz", frames=frames, actions=actions)
    project.build(arrays={"action_names": ["wait", "jump"] if target == "label" else ["jump", "duck"]})

    scores = practice.train(project, epochs=4)

    # Pressing in 40% of the bright frames finds 40% of the presses, and wrongly presses in 0.06 / 0.9 of the rest.
    learnt = scores["accuracy of class" if target == "label" else "accuracy of jump"]
    assert (learnt.balanced, learnt.chance) == (pytest.approx((0.4 + 1 - 0.06 / 0.9) / 2, abs=0.1), 0.5)
    assert re.findall(r"chance at: (.*?)\.", capsys.readouterr().out) == ([] if target == "label" else ["duck"])


def test_an_input_that_the_screen_cannot_give_is_named_before_training(project, capsys):
    frames = np.random.default_rng(0).integers(0, 256, (8, 12, 16, 3), np.uint8)
    project.record_arrays("a.npz", frames=frames, speed=np.arange(16.0).reshape(8, 2), actions=np.arange(8) % 2)
    project.build(arrays={"observations": ["frames", "speed"]})
    practice.train(project, epochs=1)
    assert "play.py" in capsys.readouterr().out.partition("Training on")[0]
