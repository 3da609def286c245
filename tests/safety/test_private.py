"""What the user cut or masked is in no version's folder and in no push."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import playmill
from compact.pictures import SHAPE, as_jpeg, filmed, from_jpeg, unpacked
from faults.screen import FRAMES_A_STEP, SYNC, record_screen
from formats.writers import numbered, write
from playmill.pipeline.estimate import bytes_of_next_build
from safety.clips import numbers_shown, pictures_in
from support.editing import table, write_edits
from support.project import read_samples, run_stages, selection_of
from support.recordings import save_rows, tedd_rows
from upkeep.tools import contents, flip_a_byte

STORAGES = {
    "raw": {"storage": "raw"},
    "compact": {"storage": "compact"},
    "lossy": {"storage": "compact", "compact": {"quality": 90}},
}
PIXELS = {"dtype": "uint8", "split": {"dev": 0, "test": 0}}
every_storage = pytest.mark.parametrize("storage", STORAGES.values(), ids=STORAGES)
also_video = pytest.mark.parametrize("storage", [*STORAGES.values(), {"storage": "video"}], ids=[*STORAGES, "video"])


def frames_in(file, shape=SHAPE):
    """Reads a file of frames as the manual describes it. A pushed file has no suffix to go by."""
    content = file.read_bytes()
    if content.endswith(b"playmill-pack-1\n"):
        return unpacked(content)
    if content.endswith(b"playmill-clip-1\n"):
        return pictures_in(content)
    return np.frombuffer(content, np.uint8).reshape(-1, *shape, 3)


def held_by(version):
    """The frames in a version's folder that are not all zeros."""
    return {frame.tobytes() for file in version.glob("frames/*") for frame in frames_in(file) if frame.any()}


def pushed_frames(place):
    (manifest,) = place.glob("versions/*/manifest.json")
    listed = json.loads(manifest.read_bytes())["frame_files"]
    return np.concatenate([frames_in(place / "objects" / each["xxh3_128"]) for each in listed])


def served_by(version):
    return {frame.transpose(1, 2, 0).tobytes() for sample in read_samples(version) for frame in sample["frames"]}


@pytest.fixture
def recorded(project, monkeypatch):
    monkeypatch.setenv("PLAYMILL_CACHE", str(project.folder / "cache"))
    for seed in range(3):
        project.record_arrays(f"{seed}.npz", observations=filmed(seed, 12), actions=np.arange(12) % 3)
    write_edits(project, table(recording="0.npz", rows=[4, 8], note="my mail"), table(recording="1.npz"))
    return project


def push(cli, project, *arguments):
    result = cli("push", f"file://{project.folder}/pushed", *arguments)
    assert result.exit_code == 0, result.output
    return playmill.open_dataset(f"file://{project.folder}/pushed").path


@every_storage
@pytest.mark.parametrize("stack", [1, 3])
def test_a_version_and_its_push_hold_exactly_the_frames_that_it_serves(recorded, cli, storage, stack):
    version = recorded.build(stack=stack, **PIXELS, **storage)
    served = served_by(version) - {bytes(filmed(0)[0].size)}
    assert len(served) == 8 + 12
    assert held_by(version) == served
    assert served_by(push(cli, recorded)) == served_by(version)
    assert {frame.tobytes() for frame in pushed_frames(recorded.folder / "pushed") if frame.any()} == served
    assert len(list(version.glob("frames/*"))) == 2


@pytest.mark.parametrize("kind", ["steps", "screen"])
def test_a_cut_frame_is_in_no_clip_of_a_version_or_its_push(project, cli, monkeypatch, kind):
    monkeypatch.setenv("PLAYMILL_CACHE", str(project.folder / "cache"))
    cuts = [0, 1], [30, 66], [99, 100]  # A key frame, a whole clip with parts of its neighbours, and the last frame.
    if kind == "screen":
        record_screen(project, 100)
        write_edits(project, SYNC, *(table(recording="play.csv", rows=rows) for rows in cuts))
    else:
        project.record_arrays(
            "a.npz", observations=numbered(FRAMES_A_STEP * np.arange(100)), actions=np.arange(100) % 3
        )
        write_edits(project, *(table(recording="a.npz", rows=rows) for rows in cuts))
    version = project.build(storage="video", **PIXELS)
    kept = [FRAMES_A_STEP * step for step in (*range(1, 30), *range(66, 99))]
    assert [numbers_shown(frames_in(file)) for file in version.glob("frames/*")] == [kept]
    assert served_by(push(cli, project)) == served_by(version)
    assert numbers_shown(pushed_frames(project.folder / "pushed")) == kept


@also_video
def test_a_cut_changes_no_other_frame_and_can_be_undone(recorded, storage):
    def frames(version):
        return {(each["recording"], each["index"]): each["frames"].tobytes() for each in read_samples(version)}

    with_cuts = frames(recorded.build(**PIXELS, **storage))
    write_edits(recorded)
    recorded.build(**PIXELS)  # The session then has to get its frames back, and must not take the cut version's.
    whole = frames(recorded.build(**PIXELS, **storage))
    assert with_cuts.items() < whole.items()
    assert all(any(frame) for frame in whole.values())


def test_a_cut_after_the_first_build_reaches_an_appended_version(recorded):
    recorded.build(storage="raw", **PIXELS)
    write_edits(recorded, table(recording="2.npz", rows=[0, 5]))
    version = recorded.build(storage="raw", mode="append", **PIXELS)
    assert held_by(version) == {each.tobytes() for each in [*filmed(0, 12), *filmed(1, 12), *filmed(2, 12)[5:]]}


def test_versions_share_their_frames_whether_cut_or_not(recorded):
    old, new = (recorded.build(storage="compact", seed=seed, **PIXELS) for seed in (0, 1))
    assert [file.samefile(old / "frames" / file.name) for file in new.glob("frames/*")] == [True, True]


def test_the_frames_that_tedds_files_have_in_common_cost_no_copy(project):
    rows = tedd_rows(0, 30)
    for name, start in (("dev", 0), ("train", 10), ("test", 20)):
        save_rows(project.captures / name / "a.npz", rows[start : start + 10])
    version = project.build(storage="raw")
    assert json.loads((version / "manifest.json").read_bytes())["dropped"]["shared_frame"]
    assert [file.stat().st_nlink for file in version.glob("frames/*")] == [2, 2, 2]


def test_a_jpeg_of_several_frames_brings_along_none_that_is_cut(project):
    """Each file has five frames side by side. The second row repeats two frames of the first, which is cut."""
    frames = filmed(0, 8, (16, 32))
    strips = [as_jpeg(np.hstack(frames[start : start + 5]), subsampling=0) for start in (0, 3)]
    for number, strip in enumerate(strips):
        write(project.captures / f"drive/{number}_{number}.jpeg", strip)
    write_edits(project, table(recording="drive", rows=[0, 1]))
    version = project.build(storage="compact", min_classes=1, **PIXELS)
    (sample,), (pack,) = read_samples(version), version.glob("frames/*")
    assert np.array_equal(np.hstack(sample["frames"].transpose(0, 2, 3, 1)), from_jpeg(strips[1]))
    assert strips[0] not in pack.read_bytes()


@also_video
@pytest.mark.parametrize("flip_vertical", [False, True])
def test_a_push_has_no_masked_pixel_and_serves_the_same_bits(recorded, cli, storage, flip_vertical):
    version = recorded.build(recipe={"mask": [[0, 10, 5, 30]]}, flip_vertical=flip_vertical, **PIXELS, **storage)
    before = contents(recorded.store / "datasets")
    assert served_by(push(cli, recorded)) == served_by(version)
    frames = pushed_frames(recorded.folder / "pushed")[:, :: -1 if flip_vertical else 1]
    if storage["storage"] == "video":  # Column 5 has no brightness, and the hue that it shares with column 4.
        assert not frames[:, :10, 5].min(axis=-1).any()
        frames[:, :10, 5] = 0
    assert not frames[:, :10, 5:30].any()
    assert frames[:, 10:].any()
    assert contents(recorded.store / "datasets") == before
    assert cli("push", f"file://{recorded.folder}/pushed", "--json").answer["sent"] == 0


@also_video
def test_the_frames_of_a_cut_recording_can_be_repaired(recorded, cli, storage):
    version = recorded.build(**PIXELS, **storage)
    recorded.build(**PIXELS)
    before = contents(version)
    for file in [*version.glob("frames/*"), version / "checksums.bin"]:
        flip_a_byte(file)
    assert cli("verify", "--repair").exit_code == 0
    assert contents(version) == before


@pytest.mark.parametrize("name", STORAGES)
def test_a_push_of_a_release_2_version_has_no_cut_frame_and_no_note(project, cli, monkeypatch, name):
    monkeypatch.setenv("PLAYMILL_CACHE", str(project.folder / "cache"))
    shutil.copytree(Path(__file__).parent.parent / "stores/format-2-cuts", project.store)
    old = playmill.open_dataset(project.store, version=name).path
    assert len(held_by(old)) > len(served_by(old))
    assert b"my mail" in (old / "manifest.json").read_bytes()

    assert served_by(push(cli, project, "--version", name)) == served_by(old)
    assert {frame.tobytes() for frame in pushed_frames(project.folder / "pushed") if frame.any()} == served_by(old)
    (manifest,) = (project.folder / "pushed").glob("versions/*/manifest.json")
    assert b"my mail" not in manifest.read_bytes()
    assert len(list((project.folder / "pushed/objects").iterdir())) < len(list(old.rglob("*.*"))) - 2


@pytest.mark.parametrize("command", [("push", "file://{}"), ("export", "webdataset", "{}")])
@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        ("edits.toml", table(recording="2.npz", rows=[0, 5]), "2.npz"),
        ("playmill.toml", 'exclude = ["2.npz"]', "2.npz"),
        ("playmill.toml", "recipe.mask = [0, 9, 0, 7]", "mask of frames"),
    ],
)
def test_a_cut_or_mask_that_has_not_been_built_yet_stops_the_sharing(recorded, cli, command, file, text, named):
    recorded.record_arrays("train/3.npz", observations=filmed(3), actions=np.arange(6) % 3)
    version, out = recorded.build(), recorded.folder / "out"
    (recorded.folder / file).write_text(text)
    refused = cli(*(each.format(out) for each in command))
    assert (refused.exit_code, named in refused.stderr, out.exists()) == (1, True, False)
    by_name = cli(*(each.format(out) for each in command), "--version", version.name)
    assert (by_name.exit_code, named in by_name.stderr) == (0, True)
    recorded.build()
    assert cli(*(each.format(f"{out}-again") for each in command)).exit_code == 0


@pytest.mark.parametrize("new_path", ["elsewhere/2.npz", "renamed.npz"])
def test_a_cut_that_missed_its_recording_stops_a_push(recorded, cli, new_path):
    write_edits(recorded, table(recording="2.npz", rows=[0, 5]))
    (recorded.captures / "elsewhere").mkdir()
    (recorded.captures / "2.npz").rename(recorded.captures / new_path)
    recorded.build()
    assert cli("push", f"file://{recorded.folder}/pushed").exit_code == 1
    assert ("Did you mean elsewhere/2.npz?" in cli("status").output) == (new_path == "elsewhere/2.npz")


def test_the_cut_of_a_recording_that_was_then_deleted_stops_no_push(recorded, cli):
    recorded.build(**PIXELS)
    (recorded.captures / "0.npz").unlink()
    recorded.build(**PIXELS)
    assert cli("push", f"file://{recorded.folder}/pushed").exit_code == 0


def test_a_build_says_which_cuts_the_edits_file_has_lost(recorded):
    recorded.build(**PIXELS)
    write_edits(recorded, table(recording="1.npz"))
    built = run_stages(recorded.settings(**PIXELS))
    (warning,) = (each for each in selection_of(built).warnings if each.code == "cuts_removed")
    assert "[4, 8]" in warning.text


def test_each_camera_is_held_to_its_own_mask(project, cli):
    cameras = {"observations/left": filmed(0), "observations/right": filmed(1)}
    project.record_arrays("a.npz", actions=np.arange(6) % 3, **cameras)
    settings, first = project.folder / "playmill.toml", 'storage = "raw"\nrecipe.mask = [0, 9, 0, 7]\n'
    settings.write_text(first + "recipes.frames.right.scale = 1\n")
    data = playmill.open_dataset(project.build())
    with pytest.raises(ValueError, match="mask"):
        data.batches(2, augment=playmill.Augment(flip=1, swap=[("frames", "frames.right")]))
    assert cli("push", f"file://{project.folder}/pushed").exit_code == 0
    settings.write_text(first + "recipes.frames.right.mask = [0, 9, 0, 7]\n")
    refused = cli("push", f"file://{project.folder}/pushed")
    assert (refused.exit_code, "mask of frames.right" in refused.stderr) == (1, True)


def test_the_size_of_the_next_build_counts_the_copies_that_a_cut_needs(recorded):
    recorded.build(storage="raw", **PIXELS)
    before = bytes_of_next_build(recorded.look(storage="raw", **PIXELS))
    with (recorded.folder / "edits.toml").open("a") as edits:
        edits.write(table(recording="2.npz", rows=[0, 1]))
    assert bytes_of_next_build(recorded.look(storage="raw", **PIXELS)) - before == filmed(2, 12).nbytes


def test_a_push_says_that_an_earlier_one_still_has_the_cut_rows(recorded, cli):
    told = []
    for rows in ([0, 5], [0, 9]):
        write_edits(recorded, table(recording="2.npz", rows=rows))
        recorded.build(**PIXELS)
        told.append("earlier versions" in cli("push", f"file://{recorded.folder}/pushed").stderr)
    assert told == [False, True]
