"""For each page, what its examples take for granted, and a check of what it says that they give.

A scene gets a `Reader` in an empty project. The examples that it does not run itself are run after it. A page with no
scene of its own gets `in_a_store`.
"""

import json
from pathlib import Path

import av
import numpy as np

import playmill
from formats.writers import write_video
from manual import recordings
from recipes.steps import pixels
from support.reference import assert_same_bits
from support.tools import require_package

SCENES = {}
NOTHING_HELD_OUT = {"split": {"dev": 0, "test": 0}}


def scene(page, scenes=SCENES):
    return lambda function: scenes.setdefault(page, function)


def in_a_store(page, **options):
    """Builds four episodes of Doom's steps, and returns the arrays of the last."""
    last = recordings.doom(**options)
    page.build()
    return last


def in_order(name, store="store"):
    """Returns one tensor of the train split, in the order of recording."""
    data = playmill.open_dataset(store)
    return data[data.labels.sort_values(["recording", "index"]).index.to_numpy()][name]


def frames_in(video):
    with av.open(str(video)) as file:
        return sum(1 for _ in file.decode(video=0))


@scene("README.md")
def readme(page):
    recordings.screen("recordings", sessions=1)
    page.read()
    assert (page["batch"]["frames"].shape[1:], page["batch"]["action"].shape[1:]) == ((1, 3, 128, 224), (6 + 6,))


@scene("docs/adding-a-format.md")
def adding_a_format(page):
    """tests/formats/test_plugins.py goes on to vary this example."""
    page.read()
    assert (in_order("label").tolist(), in_order("reward").tolist()) == ([0, 1, 1], [0, 10, -0.5])


@scene("docs/audits.md")
def audits(page):
    late = recordings.steps("captures/2020-04-03/run7.npz")
    recordings.steps("captures/2020-04-03/training_data7.npz")
    page.read()
    np.testing.assert_allclose(in_order("action"), late["action"][2:], rtol=1e-6)


@scene("docs/columns.md")
def columns(page):
    ann = recordings.steps("captures/2026-01-05/evening.npz", health=np.arange(40))
    recordings.steps("captures/2026-01-05/night.npz", health=np.arange(40))
    Path("players.csv").write_text("recording,player\n2026-01-05/evening.npz,ann\n")
    page.configure(NOTHING_HELD_OUT)
    page.read()
    assert (page["batch"]["light"].shape, page["batch"]["player"].tolist()) == ((32, 4), ["ann"] * 32)
    assert "frames" not in page["batch"]
    labels = page["anns"].labels.sort_values("index")
    np.testing.assert_allclose(labels.light, ann["screen"].mean(axis=(1, 2, 3)), rtol=1e-6)
    assert (labels.hp.tolist(), labels.return_to_go.tolist()) == ([*range(40)], [*range(40, 0, -1)])


@scene("docs/commands.md")
def commands(page):
    recordings.steps("captures/2020-04-03/a.npz")


@scene("docs/dagster.md")
def dagster(page):
    in_a_store(page)
    page.read()
    assert in_order("frames").dtype == np.float32


@scene("docs/dataset.md")
def dataset(page):
    in_a_store(page)
    page.read()
    assert_same_bits(page["frames"], playmill.open_dataset("store")[0]["frames"])


@scene("docs/formats.md")
def formats(page):
    more = {"depth": np.ones((40, 12, 16), np.float32), "score": np.full(40, 7), "steering": np.linspace(-1, 1, 40)}
    recordings.steps("captures/maze/ep_000.npz", buttons=np.arange(80).reshape(40, 2) % 3, **more)
    page.read()
    sample = playmill.open_dataset("store")[0]
    assert sample.keys() >= {"frames", "frames.depth", "obs", "action", "branches"}
    assert sample["reward"] == 7


@scene("docs/from-tedd.md")
def from_tedd(page):
    recordings.driving()
    page.read()
    assert (page["X"].shape, page["y"].dtype) == ((6 * 5, 3, 270, 480), np.int64)


@scene("docs/joining.md")
def joining(page):
    recordings.steps("captures/train/with.npz", count=20)
    recordings.steps("captures/train/without.npz", count=10, reward=None)
    page.build()
    page.read()
    assert (page["known"].sum(), len(page["known"])) == (20, 30)


@scene("docs/live.md")
def live(page):
    """The page uses the tutorial's dataset."""
    page.run_program("practice_game.py", "--record", "captures", "--games", 1)
    page.configure({"storage": "video", "video": {"size": [128, 224]}})
    page.build()
    page.read()
    assert page["x"].shape == (2, 3, 128, 224)
    assert [key for key, value in page["controls"].items() if value > 0.5] == ["left"]
    assert_same_bits(page["batch"], np.stack([page["x"]] * 3))
    assert page["is_stuck"]


@scene("docs/notebooks.md")
def notebooks(page):
    recordings.screen(seconds=8, size=(72, 128))
    page.read()
    assert (page["frames"].shape, len(page["everything"])) == ((40, 1, 3, 72, 128), 3 * 8 * 20)
    assert len(page["held_out"]) == page["version"].samples["dev"] + page["version"].samples["test"] > 0
    assert Path("samples.png").read_bytes().startswith(b"\x89PNG")
    assert page["data"].labels.light.between(50, 200).all()


@scene("docs/recipes.md")
def recipes(page):
    alone = {"game_variables": None, "count": 3}
    screen = recordings.steps("captures/a.npz", screen=pixels(3, 270, 480, 3), **alone)["screen"]
    page.read(until="[recipes]")
    screen[:, 215:, :80] = 0
    grey = screen[:, 90::2, ::2].mean(axis=3)[:, None, None]
    np.testing.assert_allclose(in_order("frames"), (grey - grey.mean()) / grey.std(), atol=2e-3)

    page.enter("cameras")
    pictures = {"map": np.full((40, 8, 8, 3), 9, np.uint8), "depth": np.full((40, 12, 16), 500, np.uint16)}
    recordings.steps("captures/a.npz", **pictures)
    page.configure({"arrays": {"observations": ["screen", "map", "depth", "game_variables"]}})
    page.read(through="[recipes]")
    assert [np.unique(in_order(name)).tolist() for name in ("frames.map", "frames.depth")] == [[9], [0.5]]
    np.testing.assert_allclose(in_order("obs").std(axis=0), 1, atol=1e-3)

    page.enter("../function")
    grey = recordings.steps("captures/a.npz", **alone)["screen"].mean(axis=3) / 255
    page.read()
    assert_same_bits(in_order("frames")[:, 0, 0], np.float16(abs(grey[..., 1:] - grey[..., :-1])))


@scene("docs/recording.md")
def recording(page):
    page.read()
    assert len(playmill.open_dataset("store", "all")) == 3 * 100
    page.enter("cartpole")
    assert set(playmill.open_dataset(page.build()).labels.task) == {"CartPole-v1"}


@scene("docs/rejections.md")
def rejections(page):
    recordings.steps(file := "captures/cut.npz")
    Path(file).write_bytes(Path(file).read_bytes()[:-500])
    page.exit_code = 1
    page.read()
    assert page.cli("inspect", file, "--json").answer["code"] == "cut_short"


def record_what_the_edits_name(page):
    recordings.steps("captures/2026-12-22/defend_the_center/ep_001.npz")
    recordings.steps("captures/2026-12-22/defend_the_center/ep_002.npz", count=1100)
    recordings.steps("captures/2026-12-23/health_gathering/ep_000.npz")
    recordings.steps("captures/2026-12-23/cartpole.npz", done=np.arange(40) % 10 == 9)
    page.configure(NOTHING_HELD_OUT)
    return 40 + 1100 + 40 + 40


@scene("docs/review.md")
def review(page):
    Path("captures/2026-12-22").mkdir()
    recordings.session(*(f"captures/2026-12-22/session1.{end}" for end in ("mkv", "jsonl")), 1798003600, 21, (32, 56))
    page.build()
    page.read(until="action_lag")
    labels = playmill.open_dataset("store", "all").labels
    assert sorted(labels[labels.player == "Zoë"]["index"]) == [*range(400)]

    page.enter("steps")
    rows = record_what_the_edits_name(page)
    page.read()
    assert len(playmill.open_dataset("store")) == rows - 3 - (1050 - 342)


@scene("docs/scores.md")
def scores(page):
    for number in range(4):
        recordings.steps(f"captures/train/{number}.npz", count=100)
    page.build()
    page.read()
    assert len(page["better_half"]) == 2 * 100


@scene("docs/screen-logs.md")
def screen_logs(page):
    recordings.screen(sessions=1, size=(32, 56))
    page.read()
    assert list(playmill.open_dataset("store").branch_sizes) == [11, 11]


@scene("docs/screen.md")
def screen(page):
    recordings.screen("Videos/doom", sessions=1)
    page.read(until="ffmpeg")
    assert page["batch"]["frames"].shape[1:] == (16, 3, 128, 224)
    assert playmill.open_dataset("store")[0]["branches"].shape == (2,)

    write_video(Path("2026-12-22 20-15-03.mkv"), pixels(100 * 20, 16, 16, 3), options={"preset": "ultrafast"})
    page.read()
    assert [frames_in(part) for part in sorted(Path().glob("* part ?.mkv"))] == [951 * 2, (1000 - 953) * 2]


@scene("docs/search.md")
def search(page):
    """It downloads the model, as tests/test_examples.py does."""
    require_package("torch")
    require_package("transformers")
    for name in "ab":
        recordings.steps(f"captures/train/{name}.npz", count=4)
    page.build()
    page.read()
    first = page["data"].labels.recording[0]
    assert len(page["found"])
    assert first not in set(page["found"].recording)
    assert page["data"][0]["embedding"].shape == (384,)


@scene("docs/settings.md")
def settings(page):
    recordings.doom("recordings")
    recordings.steps("recordings/old/train/e.npz")
    page.stand_ins["D:\\"] = ""
    page.read()
    assert in_order("frames").shape == (80, 4, 3, 6, 8)


def in_a_store_with_pixels(page):
    page.configure({"storage": "compact"})
    in_a_store(page, shape=(64, 64))


@scene("docs/sharing.md")
def sharing(page):
    in_a_store_with_pixels(page)
    page.read()
    assert json.loads(Path("out/meta/info.json").read_bytes())["total_frames"] == 80
    assert_same_bits(page["data"][:]["frames"], playmill.open_dataset("store")[:]["frames"])


def record_two_tasks():
    for number in range(20):
        recordings.steps(f"captures/task{number % 2}/{number}.npz", count=10)


@scene("docs/splits.md")
def splits(page):
    record_two_tasks()
    write_video(Path("a.mp4"), pixels(120, 16, 16, 3))
    page.read()
    assert (len(page["train"]), page["test"].labels.task.value_counts().tolist()) == (160, [10, 10])


@scene("docs/storage.md")
def storage(page):
    recordings.steps("captures/a.npz", count=4, shape=(270, 480))
    page.read()
    assert in_order("frames").shape == (4, 1, 3, 135, 240)


@scene("docs/store.md")
def store(page):
    in_a_store(page)
    page.read(through="keep_missing")
    Path("captures/defend_the_center/train/a.npz").unlink()
    assert len(playmill.open_dataset(page.build())) == len(page["data"]) == 80


@scene("docs/training.md")
def training(page):
    require_package("torch")
    page.names["screen"] = recordings.doom()["screen"][0]
    page.names["model"] = lambda frames: np.zeros((len(frames), 8, 4))
    page.read(until="action_bins")
    assert {name: page[name].shape for name in ("frames", "attention_mask", "next_state", "controls")} == {
        "frames": (80 - 64, 1, 3, 84, 84),
        "attention_mask": (8, 16),
        "next_state": (64, 3, 84, 84),
        "controls": (4,),
    }
    assert len(page["best"]) == 80
    assert sum(len(batch["action"]) for batch in page["loader"]) == 80

    page.enter("mouse")
    recordings.screen(sessions=1, size=(32, 56))
    page.read(through="action_bins")
    assert list(playmill.open_dataset("store").branch_sizes) == [11, 7]

    for game, buttons in (("doom", recordings.BUTTONS), ("quake", ["ATTACK", "JUMP", "CROUCH", "LOOK"])):
        page.enter(f"../{game}")
        in_a_store(page, button_names=buttons)
    page.enter("..")
    page.names["model"] = lambda frames, dataset: np.zeros((len(frames), 7))
    page.read()
    assert page["batch"]["action_mask"].sum(axis=1).tolist() == [4] * (160 - 2 * 64)


@scene("docs/tutorial.md")
def tutorial(page):
    """The practice games are shorter than the page's. tests/test_examples.py checks how well such players learn."""
    require_package("torch")
    page.stand_ins |= {"practice_game.py --": "practice_game.py --games 3 --seconds 8 --", "--epochs 4": "--epochs 1"}
    page.read()
    for project in (Path(), Path("shots")):
        trained_on = playmill.open_dataset(project / "store", "all")
        assert len(trained_on) == 3 * 8 * 20
        assert (project / "player/manifest.json").read_bytes() == (trained_on.path / "manifest.json").read_bytes()
    assert page["score"].accuracy > 0.8 > page["score"].copycat
