"""Release 2's examples still run. A page has a scene here if today's scene for it does not fit."""

import re

import numpy as np
import pytest

import playmill
from manual import recordings
from manual.blocks import RELEASE_2, release_2, with_something_to_run
from manual.reader import Reader
from manual.scenes import (
    SCENES,
    in_a_store,
    in_a_store_with_pixels,
    record_two_tasks,
    record_what_the_edits_name,
    scene,
)
from support.tools import require_package

pytestmark = pytest.mark.examples
PAGES, OWN = release_2(), {"docs/store.md": in_a_store}


@scene("README.md", OWN)
def readme(page):
    recordings.doom("recordings")
    page.read()
    assert page["batch"]["frames"].shape == (80 - 64, 1, 3, 12, 16)


@scene("docs/live.md", OWN)
def live(page):
    last = in_a_store(page, game_variables=None)
    frames = last["screen"][:3]
    page.names |= {"frame": frames[0], "screen": frames[0], "frames": frames, "earlier_frame": frames[2]}
    page.names |= {"variables": np.zeros(5), "model": lambda x: np.ones((1, 4))}
    page.read(until="game_variables")
    one_input = page["live"]
    page.enter("two")
    in_a_store(page)
    page.names["live"] = playmill.Preprocessor.from_dataset("store")
    page.read(through="game_variables")
    page.enter("..")
    page.names["live"] = one_input
    page.read()
    np.testing.assert_allclose(page["batch"][:, 0], frames.transpose(0, 3, 1, 2) / 255, atol=1e-3)


@scene("docs/recording.md", OWN)
def recording(page):
    import gymnasium

    seen = {"screen": np.ones((12, 16, 3), np.uint8), "state": np.zeros(3)}
    page.names |= seen | {"playmill": playmill, "gymnasium": gymnasium, "final_observation": seen}
    page.names |= {"action": [0.5, 0.25], "reward": 2}
    page.stand_ins["CarRacing-v3"] = "CartPole-v1"  # CarRacing needs Box2D, which must be compiled.
    page.read()
    page.build()
    assert playmill.open_dataset("store")[0]["action"].tolist() == [0.5, 0.25]


@scene("docs/training.md", OWN)
def training(page):
    require_package("torch")
    page.names["screen"] = recordings.doom()["screen"][0]
    page.names["model"] = lambda frames: np.zeros((len(frames), 8, 4))
    page.read()
    assert (page["attention_mask"].shape, page["controls"].shape, len(page["best"])) == ((8, 16), (4,), 80)
    assert sum(len(batch["action"]) for batch in page["loader"]) == 80


@scene("docs/tutorial.md", OWN)
def tutorial(page):
    page.read()
    assert page["score"].accuracy > 0.8 > page["score"].copycat


@scene("docs/commands.md", OWN)
def commands(page):
    SCENES["docs/commands.md"](page)
    page.may_gain_keys = True


@scene("docs/audits.md", OWN)
def audits(page):
    for name in ("training_data6", "training_data7"):
        recordings.steps(f"captures/2020-04-03/{name}.npz")
    page.read()
    assert set(playmill.open_dataset("store", "all").labels.recording) == {"2020-04-03/training_data6.npz"}


@scene("docs/review.md", OWN)
def review(page):
    rows = record_what_the_edits_name(page)
    page.build()
    page.cli("tag", "OLD")
    page.read()
    assert len(playmill.open_dataset("store")) == rows - (1050 - 342)


@scene("docs/sharing.md", OWN)
def sharing(page):
    page.names["playmill"] = playmill
    in_a_store_with_pixels(page)
    page.cli("tag", "paper")
    page.read()
    assert len(page["data"]) == 80


@scene("docs/splits.md", OWN)
def splits(page):
    record_two_tasks()
    page.read()
    assert playmill.open_dataset("store", "test").labels.task.value_counts().tolist() == [10, 10]


@pytest.mark.parametrize("page", with_something_to_run(PAGES))
def test_a_page_of_release_2_runs(page, follow):
    follow(PAGES[page], (SCENES | OWN).get(page, in_a_store), RELEASE_2 / "examples")


@pytest.fixture
def figures_of(cli, capfd):
    """Runs one of release 2's programs, and returns the figures that it prints as `name: number`."""
    require_package("torch")

    def run(*command, stand_ins=()):
        reader = Reader([], RELEASE_2 / "examples", cli)
        reader.stand_ins.update(stand_ins)
        reader.run_program(*command)
        return {name: float(value) for name, value in re.findall(r"(?m)^(.+): (-?[\d.]+)$", capfd.readouterr().out)}

    return run


def test_its_driver_learns_from_the_demo(cli, figures_of):
    assert cli("demo", "--no-ui").exit_code == 0
    figures = figures_of("train_driver.py", "playmill-demo/store", stand_ins={"EPOCHS = 20": "EPOCHS = 5"})
    assert figures["accuracy"] >= figures["commonest class"] + 0.2


def test_its_clone_balances_the_pole(public_data, figures_of):
    assert figures_of("clone_cartpole.py", public_data / "stable-baselines/expert_cartpole.npz")["mean return"] >= 450


def test_its_clone_plays_doom(figures_of):
    """One epoch shows that every call works. tests/test_examples.py trains the same network until it plays well."""
    require_package("vizdoom")
    assert figures_of("play_doom.py", "--record=3", "--epochs=1", "--games=1")["scripted return"] >= 15
