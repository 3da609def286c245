"""Screen recordings in video storage."""

import json

import numpy as np
import pytest

import playmill
from events.playing import FPS, SECONDS, START, as_csv, play, raw, right_reading
from formats.writers import numbered, write, write_video
from playmill.versions.manifest import read_manifest
from support.editing import table, write_edits
from video.films import WHOLE, psnr, shown, smooth

LARGE = 3
SHRUNK = WHOLE | {"video": {"size": numbered([0]).shape[1:3]}}
SYNC = table("sync", recording="play.mkv", video_start=START)


def record(project, frames=None, events=None):
    numbers = np.arange(FPS * SECONDS)
    frames = numbered(numbers).repeat(LARGE, 1).repeat(LARGE, 2) if frames is None else frames
    write_video(
        project.captures / "play.mkv", frames, options={"crf": "10"}, milliseconds=np.rint(numbers * 1000 / FPS)
    )
    write(project.captures / "play.csv", as_csv(raw(events or play())))
    write_edits(project, SYNC)


def in_order(version):
    data = playmill.open_dataset(version)
    return data[np.argsort(data.labels["index"].to_numpy())]


def is_linked(project, version):
    (stored,), (published,) = project.store.glob("sessions/*/frames.*"), version.glob("frames/*")
    return stored.samefile(published)


def test_each_step_has_its_frame_and_controls_and_is_the_same_sample_in_any_storage(project):
    record(project)
    version = project.build(**SHRUNK)
    steps = in_order(version)
    assert shown(steps["frames"][:, 0]).tolist() == list(range(0, FPS * SECONDS, 3))
    assert np.array_equal(steps["action"], right_reading(play()))
    lossy = playmill.open_dataset(version).labels
    exact = playmill.open_dataset(project.build(**WHOLE | {"storage": "raw"})).labels
    assert lossy.equals(exact)


def test_frames_that_are_not_play_are_in_no_clip_so_the_version_needs_no_copy(project):
    record(project, events=[each for each in play() if each.ms > 1000])
    version = project.build(**SHRUNK)
    first = int(playmill.open_dataset(version).labels["index"].min())
    assert first > 20
    assert is_linked(project, version)
    manifest = read_manifest(version)
    (file,) = manifest.frame_files
    frames, _ = file.form.open(version / file.file, manifest.stored_schema.images[0]).locate(np.arange(80))
    assert not frames[:first].any()
    assert shown(frames[first:].transpose(0, 3, 1, 2)).tolist() == list(range(3 * first, 240, 3))


def test_a_gap_between_splits_needs_no_copy_unless_it_is_cut(project):
    record(project)
    settings = SHRUNK | {"rate": 60, "split": {"block_seconds": 1, "dev": 0.3, "test": 0.3}}
    version = project.build(**settings)
    parts = read_manifest(version).sources[0].parts
    gap = min(set(range(240)).difference(*(range(each.start, each.stop) for each in parts)))
    assert is_linked(project, version)
    write_edits(project, SYNC, table(recording="play.csv", rows=[gap, gap + 2]))
    assert read_manifest(project.build(**settings)).frame_files[0].blank == ((gap, gap + 2),)


def test_a_live_frame_is_shrunk_as_the_recorded_ones_were(project):
    frames = smooth(FPS * SECONDS, 90, 160)
    frames[:, ::2] //= 2  # Lines that only averaging shrinks well.
    record(project, frames)
    version = project.build(**WHOLE, video={"size": [32, 48], "quality": 100})
    live = playmill.Preprocessor.from_dataset(version)
    assert psnr(np.stack([live.push(each) for each in frames[::3]]), in_order(version)["frames"]) > 38


@pytest.mark.parametrize(("shape", "size"), [((180, 320), [128, 224]), ((48, 64), None)])
def test_init_chooses_video_storage_and_foretells_its_size(project, cli, shape, size):
    record(
        project, np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1") // 4 + smooth(240, *shape) // 2
    )
    answer = cli("init", "--json").answer
    assert [answer["fitted"].get(name) for name in ("storage", "rate", "video.size")] == ["video", 20, size]
    version = project.build()
    frames = sum(each["bytes"] for each in json.loads((version / "manifest.json").read_text())["frame_files"])
    assert 0.7 < answer["forecast"]["bytes"] / (frames + 80 * 568) < 1.4  # As measured in docs/performance.md.


def test_motion_at_the_edge_is_no_freeze_at_any_stored_size(project):
    frames = smooth(FPS * SECONDS, 96, 160)
    frames[120:, :-4] = frames[120, :-4]
    record(project, frames)
    assert len(playmill.open_dataset(project.build(**WHOLE, video={"size": [42, 70]}, drop="frozen"))) == 80
