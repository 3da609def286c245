"""An episode that was altered when it was saved again shares its original's split."""

import io
import json
import shutil

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from merge.tools import announced_moves, texts_of
from playmill.merge import near_copies, signed_rows
from playmill.model.errors import PlaymillError
from playmill.sessions import sink
from support.editing import labels_of
from support.project import codes

ROWS, SLOW = 60, pytest.mark.slow
SETTINGS = {"storage": "raw", "workers": 1}


def state(seed, count=ROWS):
    return np.random.default_rng(seed).normal(0, 0.2, (count, 5)).cumsum(axis=0).astype(np.float32)


def view(seed, count=ROWS):
    """The frames of a camera that wanders over a landscape. All plays have the same landscape."""
    land = np.asarray(
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)).resize((320, 320))
    )
    rng = np.random.default_rng(seed)
    places = rng.integers(0, 280, 2) + rng.integers(-2, 3, (count, 2)).repeat(6, axis=0)[:count].cumsum(axis=0)
    return np.stack([land[top : top + 32, left : left + 32] for top, left in abs(places % 560 - 280)])


def altered(frames, size=32, quality=70):
    def as_jpeg(frame):
        Image.fromarray(frame).resize((size, size)).save(content := io.BytesIO(), "jpeg", quality=quality)
        return np.asarray(Image.open(content))

    return np.stack([as_jpeg(each) for each in frames])


def keys(seed, count=ROWS):
    return np.random.default_rng(seed).integers(0, 4, count).repeat(4)[:count]


def save(project, path, seen, seed=0):
    project.record_arrays(path, compress=False, obs=seen, actions=keys(seed, len(seen)))


def build(project, **settings):
    """The split of each recording, by the stem of its name, and the build's warnings."""
    version, warnings = project.build_and_warn(**SETTINGS | settings)
    return {row["recording"].rpartition("/")[2].partition(".")[0]: row["split"] for row in labels_of(version)}, warnings


def held_out(splits):
    return {name for name, split in splits.items() if split == "test"}


@pytest.mark.parametrize("storage", ["raw", pytest.param("video", marks=SLOW)])
def test_altered_pictures_follow_a_test_episode_and_other_play_does_not(project, storage):
    save(project, "test/original.npz", view(1))
    save(project, "train/other.npz", view(2))
    save(project, "jpeg.npz", altered(view(1)))
    save(project, "relabelled.npz", view(1), seed=1)
    save(project, "halved.npz", view(1)[1::2])
    save(project, "cut.npz", np.delete(view(1), range(20, 35), axis=0))
    save(project, "different.npz", altered(view(3)))
    splits, warnings = build(project, storage=storage)
    assert held_out(splits) == {"original", "jpeg", "relabelled", "halved", "cut"}
    assert "near_copies" in codes(warnings)


def test_a_smaller_copy_finds_its_split_after_the_original_and_its_session_have_gone(project):
    save(project, "test/a.npz", view(1))
    save(project, "dev/b.npz", view(2))
    save(project, "train/c.npz", view(3))
    build(project)
    shutil.rmtree(project.captures)
    shutil.rmtree(project.store / "sessions")
    for name, seed in {"x": 3, "y": 1, "z": 2}.items():
        save(project, f"{name}.npz", altered(view(seed), size=24))
    splits, warnings = build(project)
    assert splits == {"x": "train", "y": "test", "z": "dev"}
    assert not {"near_copies", "episodes_moved", "held_out_episodes_replaced"} & set(codes(warnings))


def test_the_order_of_columns_and_of_cameras_does_not_matter(project):
    def table(path, seed, order):
        columns = {f"state.{name}": column for name, column in zip("vwxyz", state(seed).T, strict=True)}
        (file := project.captures / path).parent.mkdir(exist_ok=True)
        pd.DataFrame({f"state.{name}": columns[f"state.{name}"] for name in order} | {"action": keys(0)}).to_csv(
            file, index=False
        )

    table("test/original.csv", 1, "vwxyz")
    table("train/other.csv", 2, "vwxyz")
    table("copy.csv", 1, "zxvyw")
    assert held_out(build(project)[0]) == {"original", "copy"}

    shutil.rmtree(project.captures)
    project.record_arrays("test/filmed.npz", top_image=view(1), wrist_image=view(2), actions=keys(0))
    project.record_arrays("train/others.npz", top_image=view(3), wrist_image=view(4), actions=keys(0))
    project.record_arrays("swapped.npz", wrist_image=view(2), top_image=view(1), actions=keys(1))
    assert held_out(build(project)[0]) == {"filmed", "swapped"}


def test_episodes_that_share_an_opening_or_a_scene_stay_apart(project):
    for seed in range(6):
        seen = np.vstack([state(50, 100), state(seed, 10 + 7 * seed), state(51, 220), state(seed + 10, 10)])
        save(project, f"{'test' if seed == 0 else 'train'}/{seed}.npz", seen, seed)
    splits, warnings = build(project)
    assert (held_out(splits), "near_copies" in codes(warnings)) == ({"0"}, False)


def test_a_long_stretch_joins_two_episodes(project):
    save(project, "test/original.npz", state(1, 300))
    save(project, "train/spliced.npz", np.vstack([state(2), state(1, 300)[20:250], state(3)]))
    assert held_out(build(project)[0]) == {"original", "spliced"}


def test_noisy_runs_that_differ_only_in_a_small_sprite_stay_apart(project):
    for seed in range(5):
        frames = view(1) // 4
        frames[range(ROWS), 3 + 7 * keys(seed), 16] += 25
        save(project, f"{'test' if seed == 0 else 'train'}/{seed}.npz", frames, seed)
    assert held_out(build(project)[0]) == {"0"}


def test_an_old_store_keeps_its_splits_but_for_a_leak_which_is_named_once(project, monkeypatch):
    for seed in range(4):
        save(project, f"{seed}.npz", view(seed))
    with monkeypatch.context() as earlier:  # As a release without signatures built.
        earlier.setattr(sink, "signature_file", lambda _: "unused.bin")
        earlier.setattr("playmill.merge.splits.find_near_copies", lambda *_: None)
        (original,) = held_out(build(project)[0])
        save(project, "train/copy.npz", altered(view(int(original))))
        build(project)
        (project.captures / "train/copy.npz").rename(project.captures / "copy.npz")
        before, _ = build(project)
    assert before["copy"] == "train"
    after, warnings = build(project, seed=1)
    assert (after, announced_moves(warnings)) == (before | {"copy": "test"}, {("train", "test"): 1})
    (text,) = texts_of(warnings, "near_copies_had_leaked")
    assert ("copy.npz" in text, f"{original}.npz" in text) == (True, True)
    assert "near_copies_had_leaked" not in codes(build(project, seed=2)[1])


def test_each_recording_is_compared_once_and_damaged_signatures_are_named(project, monkeypatch):
    for seed in range(3):
        save(project, f"{seed}.npz", state(seed))
    build(project)
    read, compared = [], []
    reading, comparing = signed_rows.read_signatures, near_copies.overlaps
    monkeypatch.setattr(signed_rows, "read_signatures", lambda *given: read.append(given[1].rows) or reading(*given))
    monkeypatch.setattr(near_copies, "overlaps", lambda *given: compared.append(len(given[1])) or comparing(*given))
    build(project, seed=1)
    save(project, "new.npz", state(3, 70))
    build(project)
    assert (read, compared) == ([70], [1])

    file = min((project.store / "splits").glob("states-*.bin"))
    file.write_bytes(file.read_bytes()[::-1])
    save(project, "newer.npz", state(4))
    with pytest.raises(PlaymillError, match=file.name):
        build(project)


FILMED = 480


def film(project, name, frames, shown, crf):
    """Saves a screen recording at 20 frames a second, of the frames with the numbers `shown`."""
    with av.open(project.captures / f"{name}.mp4", "w") as file:
        stream = file.add_stream("libx264", 20, {"crf": str(crf), "preset": "veryfast"}, width=32, height=32)
        for frame in frames[shown]:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        file.mux(stream.encode())
    events = [
        {"time": 1_800_000_000 + (row + end) / 20, "type": kind, "key": "wasd"[key]}
        for row, key in enumerate(keys(0, FILMED)[shown])
        for end, kind in ((0.2, "key_press"), (0.8, "key_release"))
    ]
    (project.captures / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in events))
    with (project.folder / "edits.toml").open("a") as edits:
        edits.write(f'[[sync]]\nrecording = "{name}.jsonl"\nvideo_start = 1_800_000_000\n')


@pytest.mark.parametrize(
    "arrives", [pytest.param("with it", marks=SLOW), "after it", pytest.param("in its place", marks=SLOW)]
)
def test_a_screen_recording_that_was_cut_and_encoded_again_is_divided_as_its_original(project, arrives):
    def splits_of_frames():
        version = project.build(storage="video", workers=1, split={"block_seconds": 4, "dev": 0.3, "test": 0.3})
        found = {name: {} for name in shown}
        for row in labels_of(version):
            name = row["recording"].partition(".")[0]
            found[name][int(shown[name][row["index"]])] = row["split"]
        return found

    frames, shown = view(1, FILMED), {"original": np.arange(FILMED), "copy": np.r_[37:200, 290:FILMED]}
    film(project, "original", frames, shown["original"], crf=15)
    if arrives != "with it":
        before = splits_of_frames()["original"]
    if arrives == "in its place":
        for file in [*project.captures.iterdir(), project.folder / "edits.toml"]:
            file.unlink()
    film(project, "copy", frames, shown["copy"], crf=22)
    original, copy = splits_of_frames().values()
    before = original if arrives == "with it" else before
    assert original in (before, {})
    common = copy.keys() & before.keys()
    assert {frame: copy[frame] for frame in common} == {frame: before[frame] for frame in common}
    assert (len(common) > 200, set(copy.values())) == (True, {"train", "dev", "test"})
