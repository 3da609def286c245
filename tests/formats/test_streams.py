"""Recordings with several observations and several actions in a step."""

import base64
import io
import json
import re
import runpy
import tarfile
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

import playmill
from loading.made import joined
from normalize.fake_card import FakeCard
from playmill.config.source import SettingsSource, parse_flag
from playmill.model.errors import SettingsError
from support import reference
from support.project import run_stages
from support.reference import assert_same_bits

STEPS, SECOND_EPISODE = 10, 4
ARRAYS = {
    "observations": ["screen", "position", "depth", "mask", "health"],
    "actions": ["turn", "fire", "move", "weapon"],
}
INPUTS = ["frames", "frames.depth", "frames.mask", "obs"]
every_storage = pytest.mark.parametrize("storage", ["normalized", "raw"])


def play(seed=0):
    random = np.random.default_rng(seed)
    return {
        "screen": random.integers(0, 256, (STEPS, 6, 8, 3), np.uint8),
        "depth": random.integers(0, 65536, (STEPS, 6, 8), np.uint16),
        # It repeats, so that its slots differ from those of the other images.
        "mask": random.integers(0, 256, (3, 4, 5, 1), np.uint8)[np.arange(STEPS) % 3],
        "position": random.normal(size=(STEPS, 3)),
        "health": random.integers(0, 100, STEPS),
        "turn": random.normal(size=STEPS),
        "move": random.normal(size=(STEPS, 2)).astype(np.float32),
        "fire": random.random((STEPS, 2)) < 0.5,
        "weapon": random.integers(0, 5, STEPS),
        "terminals": np.arange(STEPS) == SECOND_EPISODE - 1,
    }


@pytest.fixture
def game(project):
    project.record_arrays("train/a.npz", **play())
    return play()


def planes(images):
    return np.moveaxis(images.reshape(*images.shape[:3], -1), -1, 1)


def vectors(game):
    return np.float32(np.column_stack([game["position"], game["health"]]))


def by_default(game):
    """Each input's steps, when no recipe is set."""
    return {
        "frames": np.float16(planes(game["screen"]) / 255),
        "frames.depth": np.float32(planes(game["depth"])),
        "frames.mask": np.float16(planes(game["mask"]) / 255),
        "obs": vectors(game),
    }


def stacked(steps, stack):
    """Zeros stand for the steps before an episode's first."""
    stacks = np.zeros((STEPS, stack, *steps.shape[1:]), steps.dtype)
    for step, back in np.ndindex(STEPS, stack):
        if step - back >= (SECOND_EPISODE if step >= SECOND_EPISODE else 0):
            stacks[step, -1 - back] = steps[step - back]
    return stacks


def in_order(data):
    return data[data.labels["index"].to_numpy().argsort()]


def assert_holds(found, expected):
    for name, steps in expected.items():
        assert_same_bits(found[name][:, 0], steps)


def built_from(source):
    built = run_stages(source.load({"device": "cpu", "watch.settle_seconds": 0}))
    return in_order(playmill.open_dataset(built.version))


@pytest.mark.parametrize(("storage", "stack"), [("normalized", 3), ("raw", 3), ("raw", 1)])
def test_every_stream_equals_numpys_reading(game, columns, storage, stack):
    found = columns(arrays=ARRAYS, storage=storage, stack=stack, shard_mb=0.001)
    for name, steps in by_default(game).items():
        assert_same_bits(found[name], stacked(steps, stack))
    assert_same_bits(found["action"], np.float32(np.column_stack([game["turn"], game["move"]])))
    assert_same_bits(found["branches"], np.int64(np.column_stack([game["fire"], game["weapon"]])))


@every_storage
def test_each_sample_has_the_streams_of_its_own_recording(project, game, columns, storage):
    project.record_arrays("train/b.npz", **play(1))
    both = {name: np.concatenate([game[name], values]) for name, values in play(1).items()}
    assert_holds(columns(arrays=ARRAYS, storage=storage), by_default(both))


def test_the_manifest_says_where_each_member_went(project, game):
    schema = json.loads((project.build(arrays=ARRAYS) / "manifest.json").read_text())["schema"]
    assert [(each["name"], each["input"], each["offset"], each["shape"]) for each in schema["sensors"]] == [
        ("screen", "frames", 0, [6, 8, 3]),
        ("position", "obs", 0, [3]),
        ("depth", "frames.depth", 0, [6, 8, 1]),
        ("mask", "frames.mask", 0, [4, 5, 1]),
        ("health", "obs", 3, [1]),
    ]


def test_the_order_in_the_settings_decides_the_first_image_and_the_joins(game, columns):
    found = columns(arrays={name: members[::-1] for name, members in ARRAYS.items()})
    usual = by_default(game)
    assert_holds(found, {"frames": usual["frames.mask"], "frames.screen": usual["frames"]})
    assert_holds(found, {"obs": usual["obs"][:, [3, 0, 1, 2]]})
    assert_same_bits(found["action"], np.float32(np.column_stack([game["move"], game["turn"]])))
    assert_same_bits(found["branches"], np.int64(np.column_stack([game["weapon"], game["fire"]])))


@every_storage
def test_an_image_keeps_its_members_name_whatever_is_in_it(project, columns, storage):
    names = ["cameras/rear", "cameras%2Frear", "rear view", "../rear", "rear.v2"]
    images = {name: play(seed)["mask"] for seed, name in enumerate(names)}
    project.record_arrays("a.npz", screen=play()["screen"], actions=play()["weapon"], **images)
    found = columns(arrays={"observations": ["screen", *names]}, storage=storage)
    assert_holds(found, {f"frames.{name}": np.float16(planes(each) / 255) for name, each in images.items()})


def test_members_that_are_read_in_blocks_of_different_lengths_stay_in_step(game, columns, monkeypatch):
    # A block then holds 3 screens, 4 depths, or the whole of any other member.
    monkeypatch.setattr("playmill.formats.containers.npz.BLOCK_BYTES", 3 * 6 * 8 * 3)
    assert_holds(columns(arrays=ARRAYS), by_default(game))


@pytest.mark.parametrize("member", ["mask", "health", "fire"])
def test_a_member_that_is_a_step_short_is_refused_by_name(project, rejection, member):
    project.record_arrays("a.npz", **play() | {member: play()[member][:-1]})
    assert rejection("unequal_lengths", arrays=ARRAYS).startswith(member)


@pytest.mark.parametrize(
    ("recorded", "settings"),
    [
        ("uint16", {"recipe": "tedd"}),
        ("uint16", {"recipe": "centered", "dtype": "float64", "storage": "raw"}),
        ("uint16", {"recipe": {"mean": "train", "std": "train"}}),
        ("float32", {"recipe": {"scale": 2, "mean": 1, "channels": "grey"}, "storage": "raw"}),
        ("float32", {"recipe": "numpy:sqrt"}),
        ("float64", {"dtype": "float32"}),
    ],
)
def test_depth_keeps_its_exact_values_whatever_the_dtype_and_the_recipe(project, columns, recorded, settings):
    game = play()
    depth = game["depth"] if recorded == "uint16" else (game["depth"] * 7 / 3).astype(recorded)  # Past float16.
    project.record_arrays("a.npz", **game | {"depth": depth})
    found = columns(arrays=ARRAYS | {"observations": ["screen", "depth"]}, **settings)
    np.testing.assert_array_equal(found["frames.depth"][:, 0], planes(depth))


@pytest.mark.parametrize("observations", ["depth", ["depth", "screen"]], ids=str)
def test_depth_is_exact_as_the_first_image_too_even_when_everything_is_near(project, columns, observations):
    near = play()["depth"] % 200
    project.record_arrays("a.npz", **play() | {"depth": near})
    assert_holds(columns(arrays=ARRAYS | {"observations": observations}), {"frames": np.float32(planes(near))})


def test_depth_follows_the_screens_crop_and_not_its_numbers(game, columns):
    found = columns(arrays=ARRAYS | {"observations": ["screen", "depth"]}, recipe={"crop": [1, 5, 2, 8], "mean": 0.5})
    screen, depth = (planes(game[name][:, 1:5, 2:]) for name in ("screen", "depth"))
    assert_holds(found, {"frames": np.float16(screen / 255 - 0.5), "frames.depth": np.float32(depth)})


def test_depth_in_eight_bits_is_an_ordinary_image(project, columns):
    depth = np.uint8(play()["depth"] >> 8)
    project.record_arrays("a.npz", **play() | {"depth": depth})
    found = columns(arrays=ARRAYS, recipe={"mean": 0.5})
    assert_holds(found, {"frames.depth": np.float16(planes(depth) / 255 - 0.5)})


@every_storage
def test_a_recipe_for_one_input_leaves_the_others_alone(game, columns, storage):
    recipes = {"frames": "centered", "frames.depth": {"scale": "1/1000", "stride": 2}, "obs": {"mean": [1, 2, 3, 4]}}
    expected = by_default(game) | {
        "frames": np.stack([reference.recipe("centered", frame) for frame in game["screen"]]),
        "frames.depth": np.float32(planes(game["depth"][:, ::2, ::2]) / 1000),
        "obs": np.float32(np.float64(vectors(game)) - [1, 2, 3, 4]),
    }
    assert_holds(columns(arrays=ARRAYS, recipes=recipes, storage=storage), expected)


def test_an_inputs_statistics_are_its_own_and_come_from_train(project, game):
    project.record_arrays("test/b.npz", **play(1))
    recipes = {name: {"mean": "train", "std": "train"} for name in ("frames.depth", "obs")}
    found = in_order(playmill.open_dataset(project.build(arrays=ARRAYS, recipes=recipes), "test"))
    train, test = by_default(game), by_default(play(1))
    for name, axis in {"frames.depth": None, "obs": 0}.items():
        seen = np.float64(train[name])
        np.testing.assert_allclose(found[name][:, 0], (test[name] - seen.mean(axis)) / seen.std(axis), atol=1e-6)
    assert_holds(found, {name: test[name] for name in ("frames", "frames.mask")})


@every_storage
def test_two_inputs_can_each_have_a_python_function(project, game, storage):
    file = project.folder / "mine.py"
    file.write_text("def red(x): return x[..., 0] / 7\ndef halved(x): return x[..., 0] / 2\n")
    version = project.build(
        arrays=ARRAYS, recipes={"frames": "mine.py:red", "frames.depth": "mine.py:halved"}, storage=storage
    )
    defined = runpy.run_path(file)
    functions = {"frames": defined["red"], "frames.depth": defined["halved"]}
    expected = {"frames": np.float16(game["screen"][..., 0] / 7), "frames.depth": np.float32(game["depth"] / 2)}
    assert_holds(in_order(playmill.open_dataset(version, recipe=functions)), by_default(game) | expected)

    live = playmill.Preprocessor.from_dataset(version, recipe=functions)
    pushed = live.push({name: game[name][0] for name in ARRAYS["observations"]})
    for name, steps in expected.items():
        assert_same_bits(pushed[name], steps[:1])
    with pytest.raises(playmill.PlaymillError, match="several Python functions"):
        playmill.Preprocessor.from_dataset(version, recipe=defined["red"])


@pytest.mark.parametrize(
    ("toml", "flags"),
    [
        ('[recipes."frames.depth"]\nscale = 2', []),
        ("[recipes.frames.depth]\nscale = 2", []),
        ('[recipes]\n"frames.depth" = { scale = 2 }', []),
        ('recipes = { "frames.depth" = { scale = 2 } }', []),
        ("recipes.frames.depth.scale = 2", []),
        ("", ["recipes.frames.depth.scale=2"]),
        ('recipes."frames.depth" = "identity"', ['recipes."frames.depth".scale=2']),
    ],
)
def test_every_spelling_of_an_inputs_recipe_means_the_same(project, game, toml, flags):
    (project.folder / "playmill.toml").write_text(toml)
    source = SettingsSource(project.folder, flags={"arrays": ARRAYS} | dict(map(parse_flag, flags)))
    assert_holds(built_from(source), by_default(game) | {"frames.depth": np.float32(planes(game["depth"])) * 2})


def test_a_recipe_that_a_flag_names_replaces_the_one_written_out_in_the_file(project, game):
    (project.folder / "playmill.toml").write_text("recipes.frames.depth.scale = 2\nrecipes.obs.scale = 2")
    source = SettingsSource(project.folder, flags=dict([("arrays", ARRAYS), parse_flag("recipes.frames.depth=unit")]))
    assert_holds(built_from(source), by_default(game) | {"obs": vectors(game) * 2})


def test_the_input_frames_mask_is_told_from_the_mask_of_frames(game, columns):
    def found(recipe):
        return columns(arrays=ARRAYS, **{"recipes.frames.mask": recipe})

    usual = by_default(game)
    assert_holds(found("identity"), usual | {"frames.mask": np.float16(game["mask"][:, None])})
    assert_holds(found({"scale": 1}), usual | {"frames.mask": np.float16(planes(game["mask"]))})
    usual["frames"][..., :2, :3] = usual["frames.depth"][..., :2, :3] = 0
    assert_holds(found([0, 2, 0, 3]), usual)


@pytest.mark.parametrize(
    ("recipes", "message"),
    [
        ({"frames.dept": "unit"}, r"recipes names frames\.dept, which is no input.*frames\.depth"),
        ({"screen": "unit"}, "recipes names screen, which is no input"),
        ({"action": {"scale": 2}}, "recipes names action, which is no input"),
        ({"frames.mask": "tedd"}, r"tedd needs .* frames\.mask 4×5×1"),
        ({"frames.mask": {"crop": [0, 6, 0, 8]}}, r"outside frames of 4×5.*recipes\.frames\.mask"),
        ({"obs": "unit"}, "unit needs .*images, but the recordings hold obs 4"),
    ],
)
def test_a_recipe_for_no_input_or_one_that_does_not_fit_publishes_nothing(project, game, recipes, message):
    with pytest.raises(SettingsError, match=message):
        project.build(arrays=ARRAYS, recipes=recipes)
    assert not (project.store / "datasets").exists()


def test_the_preprocessor_takes_the_recorders_names_and_gives_the_datasets_bits(project, game):
    recipes = {"frames.mask": "identity", "frames.depth": {"mean": "train"}}
    version = project.build(arrays=ARRAYS, recipe={"std": "train"}, recipes=recipes, stack=3, flip_vertical=True)
    samples, live = in_order(playmill.open_dataset(version)), playmill.Preprocessor.from_dataset(version)
    for step in range(STEPS):
        if step == SECOND_EPISODE:
            live.reset()
        pushed = live.push({name: game[name][step] for name in ARRAYS["observations"]})
        assert sorted(pushed) == INPUTS
        for name in INPUTS:
            assert_same_bits(pushed[name], samples[name][step])


@every_storage
def test_batches_on_the_card_hold_every_stream(project, game, host_compiler, monkeypatch, storage):
    data = playmill.open_dataset(project.build(arrays=ARRAYS, storage=storage, stack=2))
    card = FakeCard(host_compiler, lazy=True)
    card.install(monkeypatch, "playmill.loading.cuda_batches")
    batches = list(data.batches(4, device="cuda", workers=2))
    found = joined({name: values.get() for name, values in batch.items()} for batch in batches)
    steps = data.labels.set_index("sample_id")["index"][found["sample_id"]].to_numpy()
    assert sorted(steps) == list(range(STEPS))
    for name, expected in by_default(game).items():
        assert_same_bits(found[name], stacked(expected, 2)[steps])
    assert bool(card.launches) == (storage == "raw")


RED, GREEN = (250, 0, 0), (0, 250, 0)


@pytest.fixture
def coloured(project):
    """A red view and a green one, which both freeze halfway."""
    front, rear = (np.full((80, 24, 32, 3), colour, np.uint8) for colour in (RED, GREEN))
    front[:, :8] = np.random.default_rng(0).integers(0, 256, (80, 8, 32, 1))
    front[30:70] = front[30]
    speed = np.r_[:30, [30] * 40, 70:80]
    project.record_arrays("a.npz", front=front, rear=rear, speed=speed, actions=np.arange(80) % 2)
    (project.folder / "playmill.toml").write_text(
        'device = "cpu"\nwatch.settle_seconds = 0\narrays.observations = ["front", "rear", "speed"]\n'
    )


def assert_shows_red_before_green(file, axis=0):
    with Image.open(file) as picture:
        pixels = np.asarray(picture.convert("RGB")).astype(int)
    red, green = (np.nonzero(abs(pixels - colour).max(axis=2) < 20)[axis] for colour in (RED, GREEN))
    assert min(len(red), len(green)) > pixels[..., 0].size / 20
    assert red.max() < green.min()


@pytest.mark.usefixtures("coloured")
def test_inspect_names_and_plays_every_image(project, cli):
    holds = cli("inspect", "captures/a.npz", "--preview", "out.gif", "--rows", ":3", "--json").answer["holds"]
    assert all(part in holds for part in ("frames 24×32×3", "frames.rear 24×32×3", "obs 1"))
    assert_shows_red_before_green(project.folder / "out.gif")


@pytest.mark.usefixtures("coloured")
def test_trace_draws_every_image(project, cli):
    sample_id = playmill.open_dataset(project.build(storage="raw"))[0]["sample_id"]
    assert cli("trace", sample_id, "--preview", "out.png").exit_code == 0
    assert_shows_red_before_green(project.folder / "out.png", axis=1)


@pytest.mark.usefixtures("coloured")
def test_the_report_shows_every_image_of_a_finding(cli):
    page = Path(cli("report", "--json").answer["report"]).read_text(encoding="utf-8")
    answers = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    findings, (card,) = answers["overview"]["findings"], [answers[each] for each in answers if each.startswith("card")]
    assert [(each["kind"], each["start"], each["stop"]) for each in findings] == [("frozen", 30, 70)]
    assert_shows_red_before_green(io.BytesIO(base64.b64decode(card["stills"][0]["url"].partition(",")[2])))


def exported(project, cli):
    """The arrays of the first step, by extension."""
    assert cli("export", "webdataset", "out").exit_code == 0
    with tarfile.open(project.folder / "out/train-000000.tar") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    (key,) = (name[:-4] for name in files if name.endswith(".json") and json.loads(files[name])["index"] == 0)
    return {
        name.removeprefix(key): np.load(io.BytesIO(content))
        for name, content in files.items()
        if name.startswith(key) and name.endswith(".npy")
    }


def test_webdataset_has_a_file_for_each_stream(project, cli):
    game, member = play(), "cameras/rear view"
    project.record_arrays("train/a.npz", **game, **{member: game["mask"]})
    project.build(arrays=ARRAYS | {"observations": [*ARRAYS["observations"], member]}, storage="raw")
    expected = by_default(game)
    expected[quote(f"frames.{member}", safe="").lower()] = expected["frames.mask"]  # A slash would start another key.
    found = exported(project, cli)
    assert found.keys() == {f"{name}.npy" for name in (*expected, "action", "branches")}
    for name, steps in expected.items():
        assert_same_bits(found[f"{name}.npy"], steps[:1])


def test_webdataset_refuses_two_images_whose_names_differ_only_in_case(project, cli):
    images = {name: play(seed)["mask"] for seed, name in enumerate(["screen", "map", "Map"])}
    project.record_arrays("train/a.npz", actions=play()["weapon"], **images)
    project.build(arrays={"observations": list(images)})
    with pytest.raises(SettingsError, match="ignores letter case"):
        cli("export", "webdataset", "out")
    assert not (project.folder / "out").exists()


def test_init_writes_lists_and_recipes_that_build(project, game, cli):
    flags = [f"arrays.{role}={json.dumps(members)}" for role, members in ARRAYS.items()]
    flags += ["recipes.frames.depth.scale=2", "recipes.frames.mask=identity", "recipes.obs=mine.py:f"]
    (project.folder / "mine.py").write_text("def f(x): return -x")
    assert cli("init", *(part for flag in flags for part in ("--set", flag))).exit_code == 0
    expected = by_default(game) | {
        "frames.depth": np.float32(planes(game["depth"])) * 2,
        "frames.mask": np.float16(game["mask"][:, None]),
        "obs": -vectors(game),
    }
    assert_holds(built_from(SettingsSource(project.folder)), expected)


@pytest.mark.parametrize(
    "arrays",
    [
        {"observations": ["observations", "absent"]},
        {"actions": ["actions", "absent"]},
        *({role: "absent"} for role in ("observations", "actions", "rewards", "terminals", "time", "task")),
    ],
    ids=str,
)
def test_a_named_member_that_the_file_lacks_is_not_replaced_by_a_usual_one(project, rejection, arrays):
    game = play()
    usual = {"observations": "screen", "actions": "weapon", "rewards": "turn", "terminals": "terminals", "time": "turn"}
    project.record_arrays("a.npz", task=np.array("maze"), **{role: game[name] for role, name in usual.items()})
    rejection("missing_member", "absent", f"arrays.{next(iter(arrays))}", arrays=arrays)


def test_naming_members_warns_until_a_recording_has_members(project, cli):
    def warnings():
        project.build(arrays={"actions": "expert"})
        answer = cli("status", "--set", "arrays.actions=expert", "--json").answer
        told = zip(answer["warning_codes"], answer["warnings"], strict=True)
        return [text for code, text in told if code == "setting_has_no_effect" and "arrays.actions" in text]

    project.record("a.npz", 0)
    assert len(warnings()) == 1
    project.record_arrays("a.npz", observations=play()["screen"], expert=play()["weapon"])
    assert warnings() == []


@every_storage
def test_the_longest_name_that_files_can_take_is_kept_whole_and_a_longer_one_rejects_its_recording(project, storage):
    longest = "é" * 32 + "a"  # With "frames." in front, 200 characters once quoted.
    for name in (longest, longest + "a"):
        images = {"screen": np.full((1, 5, 6, 3), 1, np.uint8), name: np.full((1, 5, 6, 3), 2, np.uint8)}
        project.record_arrays(f"{len(name)}.npz", **{f"obs/{k}": v for k, v in images.items()}, actions=np.arange(1))
    (sample,) = project.samples(dtype="uint8", storage=storage)
    assert sorted(sample[name].max() for name in ("frames", f"frames.{longest}")) == [1, 2]
    snapshot = project.read()
    (rejected,) = [each for each in snapshot.selection.verdicts if each.status == "rejected"]
    assert rejected.code == "name_too_long"
