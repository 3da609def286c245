"""Release 2's examples still run. A page with no scene here is followed in a built store of Doom's steps."""

import re
from pathlib import Path

import numpy as np
import pytest

import playmill
from manual import recordings
from manual.blocks import RELEASE_2, release_2
from manual.reader import Reader
from support.tools import require_package

pytestmark = pytest.mark.examples
PAGES = release_2()


def in_a_store(page, **options):
    last = recordings.doom(**options)
    page.build()
    return last


def readme(page):
    recordings.doom("recordings")
    page.read()
    assert page["batch"]["frames"].shape == (80 - 64, 1, 3, 12, 16)


def adding_a_format(page):
    page.read()
    assert playmill.open_dataset("store").labels.sort_values("index").reward.tolist() == [0, 10, -0.5]


def commands(page):
    recordings.steps("captures/2020-04-03/a.npz")
    page.may_gain_keys = True


def formats(page):
    more = {"depth": np.ones((40, 12, 16), np.float32), "score": np.ones(40), "steering": np.linspace(-1, 1, 40)}
    recordings.steps("captures/maze/ep_000.npz", buttons=np.arange(80).reshape(40, 2) % 3, **more)
    page.read()
    assert playmill.open_dataset("store")[0].keys() >= {"frames", "frames.depth", "obs", "action", "branches"}


def from_tedd(page):
    recordings.driving()
    page.read()
    assert (page["X"].shape, page["y"].dtype) == ((6 * 5, 3, 270, 480), np.int64)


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


def recipes(page):
    recordings.steps("captures/a.npz", count=3, shape=(270, 480), game_variables=None)
    page.read(until="[recipes]")
    assert playmill.open_dataset("store")[0]["frames"].shape == (1, 1, 90, 240)
    page.enter("cameras")
    pictures = {"map": np.ones((40, 8, 8, 3), np.uint8), "depth": np.full((40, 12, 16), 500, np.uint16)}
    recordings.steps("captures/a.npz", **pictures)
    page.configure({"arrays": {"observations": ["screen", "map", "depth", "game_variables"]}})
    page.read(through="[recipes]")
    page.enter("../function")
    recordings.steps("captures/a.npz", game_variables=None)
    page.read()
    assert playmill.open_dataset("store")[0]["frames"].shape == (1, 1, 12, 15)


def recording(page):
    import gymnasium

    seen = {"screen": np.ones((12, 16, 3), np.uint8), "state": np.zeros(3)}
    page.names |= seen | {"playmill": playmill, "gymnasium": gymnasium, "final_observation": seen}
    page.names |= {"action": [0.5, 0.25], "reward": 2}
    page.stand_ins["CarRacing-v3"] = "CartPole-v1"  # CarRacing needs Box2D, which must be compiled.
    page.read()
    page.build()
    assert playmill.open_dataset("store")[0]["action"].tolist() == [0.5, 0.25]


def rejections(page):
    recordings.steps(file := "captures/cut.npz")
    Path(file).write_bytes(Path(file).read_bytes()[:-500])
    page.exit_code = 1


def review(page):
    recordings.steps("captures/2026-12-22/defend_the_center/ep_002.npz", count=1100)
    recordings.steps("captures/2026-12-23/health_gathering/ep_000.npz")
    recordings.steps("captures/2026-12-23/cartpole.npz", done=np.arange(40) % 10 == 9)
    page.configure({"split": {"dev": 0, "test": 0}})
    page.build()
    page.cli("tag", "OLD")
    page.read()
    assert len(playmill.open_dataset("store")) == 1100 + 40 + 40 - (1050 - 342)


def settings(page):
    recordings.doom("recordings")
    page.stand_ins["D:\\"] = ""
    page.read()
    assert playmill.open_dataset("store")[0]["frames"].shape == (4, 3, 6, 8)


def sharing(page):
    page.configure({"storage": "compact"})
    in_a_store(page, time=np.arange(40) / 20, shape=(64, 64))
    page.cli("tag", "paper")
    page.names["playmill"] = playmill
    page.read()
    assert len(page["data"]) == 80


def storage(page):
    recordings.steps("captures/a.npz", count=4, shape=(270, 480))
    page.read()
    assert playmill.open_dataset("store")[0]["frames"].shape == (1, 3, 135, 240)


def training(page):
    require_package("torch")
    page.names["screen"] = recordings.doom()["screen"][0]
    page.names["model"] = lambda frames: np.zeros((len(frames), 8, 4))
    page.read()
    assert (page["attention_mask"].shape, page["controls"].shape, len(page["best"])) == ((8, 16), (4,), 80)
    assert sum(len(batch["action"]) for batch in page["loader"]) == 80


def tutorial(page):
    page.read()
    assert page["score"].accuracy > 0.8 > page["score"].copycat


SCENES = {"README.md": readme} | {
    f"docs/{scene.__name__.replace('_', '-')}.md": scene
    for scene in (
        *(adding_a_format, commands, formats, from_tedd, live, recipes, recording, rejections, review, settings),
        *(sharing, storage, training, tutorial),
    )
}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_of_release_2_runs(page, follow):
    follow(PAGES[page], SCENES.get(page, in_a_store), RELEASE_2 / "examples")


@pytest.fixture
def figures_of(cli, monkeypatch, capfd):
    """Runs one of release 2's programs, and returns the figures that it prints as `name: number`."""
    require_package("torch")

    def run(*command, stand_ins=()):
        reader = Reader([], RELEASE_2 / "examples", cli, monkeypatch)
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
