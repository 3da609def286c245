import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import playmill
from compact.pictures import as_jpeg, filmed, from_jpeg, paletted
from compact.playing import PIXELS, compact, frame_files, in_order, record
from formats.writers import write
from playmill.pipeline.estimate import bytes_of_next_build
from playmill.publishing.conversion import convert
from playmill.versions.manifest import read_manifest
from support.project import Project
from upkeep.tools import flip_a_byte

RAW = PIXELS | {"storage": "raw"}


def test_raw_and_lossless_go_both_ways_with_no_recording_read_and_one_copy_kept(project, reads):
    frames = record(project)
    for settings, file in [(compact(), "frames.pack"), (RAW, "frames.bin"), (compact(), "frames.pack")]:
        assert np.array_equal(in_order(version := project.build(**settings)), frames)
        assert frame_files(project) == {file}
        assert {each.stat().st_nlink for each in version.glob("frames/*")} == {2}
    assert reads.call_count == 2


@pytest.mark.parametrize("loss", [{}, {"quality": 70}, {"quality": 70, "size": [20, 30]}])
@pytest.mark.parametrize("order", ["rgb", "bgr"])
@pytest.mark.slow
def test_converting_gives_the_bytes_of_reading_afresh(project, reads, loss, order):
    record(project)
    project.build(**RAW, channel_order=order)
    converted = read_manifest(project.build(**compact(**loss), channel_order=order))
    assert reads.call_count == 2
    fresh = Project(project.folder / "b").build(captures=str(project.captures), **compact(**loss), channel_order=order)
    assert (converted.version, converted.files) == (fresh.name, read_manifest(fresh).files)


@pytest.mark.parametrize("wanted", [RAW, PIXELS, compact(), compact(quality=99)], ids=str)
def test_after_a_loss_the_recordings_are_read_again_for_anything_else(project, reads, wanted):
    record(project)
    lossy = project.build(**compact(quality=20))
    before = in_order(lossy)
    assert project.work_left(**compact(quality=20)).build == "nothing"
    assert project.work_left(**wanted).days
    found = in_order(project.build(**wanted))
    assert reads.call_count == 4
    assert np.array_equal(
        found, in_order(Project(project.folder / "b").build(captures=str(project.captures), **wanted))
    )
    assert np.array_equal(in_order(lossy), before)


def test_the_only_exact_copy_of_a_recording_outlives_a_lossy_build(project):
    frames = record(project)
    project.build(**RAW, keep_missing=True)
    (project.captures / "0.npz").unlink()
    assert not np.array_equal(in_order(project.build(**compact(quality=20), keep_missing=True))[:6], frames[:6])
    assert frame_files(project) == {"frames.pack", "frames.pack-q20"}
    assert np.array_equal(in_order(project.build(**PIXELS, keep_missing=True)), frames)


def test_a_recording_that_is_left_only_with_a_loss_never_passes_for_exact(project):
    record(project)
    project.build(**compact(quality=20), keep_missing=True)
    (project.captures / "0.npz").unlink()
    with pytest.raises(playmill.PlaymillError, match=r"0\.npz has left the folder.*compact.quality=20"):
        project.build(**RAW, keep_missing=True)
    assert len(in_order(project.build(**compact(quality=20), keep_missing=True))) == 12


def test_an_old_versions_exact_frames_serve_a_recording_that_is_otherwise_left_with_a_loss(project):
    frames = record(project)
    project.build(**RAW, keep_missing=True)
    project.build(**compact(quality=20), keep_missing=True)
    (project.captures / "0.npz").unlink()
    assert np.array_equal(in_order(project.build(**RAW, keep_missing=True, seed=1)), frames)


@pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege on Windows")
def test_an_unplugged_disk_that_is_kept_only_with_a_loss_stops_the_build_and_drops_no_sample(project):
    record(project)
    (disk := project.folder / "disk").mkdir()
    (project.captures / "0.npz").rename(disk / "0.npz")
    (project.captures / "linked").symlink_to(disk)
    project.build(**compact(quality=20))
    disk.rename(project.folder / "away")
    with pytest.raises(playmill.PlaymillError, match=r"linked/0\.npz .*out of reach"):
        project.build(**compact(quality=30))
    assert len(in_order(project.build(**compact(quality=20), seed=1))) == 12


def test_a_sound_file_does_not_go_in_favour_of_a_damaged_one(project):
    record_jpegs(project)
    project.build(**RAW)
    flip_a_byte(next(project.store.glob("sessions/*/frames.pack*")))
    with pytest.raises(playmill.PlaymillError, match="is damaged"):
        project.build(**compact())
    assert frame_files(project) == {"frames.bin", "frames.pack"}


def test_an_only_copys_lossy_pack_is_repaired_from_its_exact_one(project, cli):
    record(project, [0])
    project.build(**RAW, keep_missing=True)
    (project.captures / "0.npz").unlink()
    file = next(project.build(**compact(quality=20), keep_missing=True).glob("frames/*"))
    sound = file.read_bytes()
    flip_a_byte(file)
    assert (cli("verify", "--repair").exit_code, file.read_bytes()) == (0, sound)


def test_repairing_a_table_reads_no_recording_for_its_pixels(project, cli, reads):
    record(project)
    flip_a_byte(project.build(**compact(quality=20)) / "episodes.parquet")
    project.build(**compact(quality=30))
    reads.reset_mock()
    assert (cli("verify", "--repair").exit_code, reads.call_count) == (0, 0)


def test_a_file_that_could_not_be_deleted_goes_with_the_next_build(project, cli, monkeypatch):
    def refuse(path, **options):
        if path.name == "frames.bin":
            raise PermissionError(path)
        unlink(path, **options)

    record(project)
    project.build(**RAW)
    unlink = Path.unlink
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        project.build(**compact())
    assert frame_files(project) == {"frames.bin", "frames.pack"}
    assert cli("verify").exit_code == 0
    project.build(**compact(), seed=1)
    assert (frame_files(project), cli("verify").exit_code) == ({"frames.pack"}, 0)


def test_converting_changes_no_file_of_a_session(project):
    def identities():
        files = project.store.glob("sessions/*/*")
        return {file: (file.stat().st_ino, file.read_bytes()) for file in files if not file.name.startswith("frames.")}

    record(project)
    project.build(**RAW)
    before = identities()
    for settings in (compact(), RAW, compact(quality=50)):
        project.build(**settings)
        assert identities() == before


@pytest.mark.parametrize("step", range(3))
def test_a_conversion_that_stops_at_any_step_keeps_the_exact_frames_of_an_only_copy(project, cli, monkeypatch, step):
    """From plain frames it adds a lossy pack, then a lossless one, and then deletes the plain file."""
    frames, changes = record(project, [0]), []
    shutil.rmtree(project.build(**RAW, keep_missing=True) / "frames")
    (project.captures / "0.npz").unlink()

    def stopping(change):
        def wrapper(path, *more, **options):
            if "sessions" in (target := Path(*more or [path])).parts and target.name.startswith("frames."):
                changes.append(target)
                if len(changes) > step:
                    raise KeyboardInterrupt
            return change(path, *more, **options)

        return wrapper

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stopping(Path.replace))
        patch.setattr(Path, "unlink", stopping(Path.unlink))
        with pytest.raises(KeyboardInterrupt):
            project.build(**compact(quality=20), keep_missing=True)
    assert [each for each in cli("verify", "--json").answer["damaged"] if "sessions" in Path(each).parts] == []
    project.build(**compact(quality=20), keep_missing=True)
    assert frame_files(project) == {"frames.pack", "frames.pack-q20"}
    assert np.array_equal(in_order(project.build(**PIXELS, keep_missing=True)), frames)


@pytest.mark.parametrize("harm", [flip_a_byte, Path.unlink])
def test_a_converted_file_of_an_only_copy_is_verified_and_comes_back_from_a_version(project, cli, harm):
    record(project, [0])
    project.build(**RAW, keep_missing=True)
    (published,) = project.build(**compact(), keep_missing=True).glob("frames/*")
    assert cli("gc", "--all", "--set=storage=compact").exit_code == 0
    (project.captures / "0.npz").unlink()
    (file,) = project.store.glob("sessions/*/frames.*")
    sound = file.read_bytes()
    published.unlink()
    published.write_bytes(sound)  # As on a disk with no hard links.
    harm(file)
    assert [Path(each).parent for each in cli("verify", "--json").answer["damaged"]] == [file.parent]
    assert (cli("verify", "--repair").exit_code, file.read_bytes()) == (0, sound)


def test_a_recording_whose_session_has_lost_its_frames_is_read_again(project, reads):
    frames = record(project)
    project.build(**PIXELS)
    next(project.store.glob("sessions/*/frames.*")).unlink()
    assert np.array_equal(in_order(project.build(**PIXELS, seed=1)), frames)
    assert reads.call_count == 3


def test_a_conversion_may_run_twice(project, monkeypatch):
    frames = record(project)
    project.build(**RAW)
    monkeypatch.setattr("playmill.publishing.room.convert", lambda *given: [convert(*given) for _ in range(2)])
    assert np.array_equal(in_order(project.build(**compact())), frames)


@pytest.mark.parametrize(
    ("make", "file", "settings"),
    [
        (paletted, "frames.pack", PIXELS),
        (lambda seed: noise(seed), "frames.bin", PIXELS),
        (lambda seed: noise(seed)[:, 0, 0].astype(np.float32), "obs.bin", {"storage": "raw"}),
        (filmed, "frames.pack", {"storage": "compact", "recipe": {"mean": "train"}}),
    ],
)
def test_no_shard_or_statistic_is_made_from_a_damaged_session(project, cli, make, file, settings):
    record(project, make=make)
    before = project.build(**settings)
    flip_a_byte(next(project.store.glob(f"sessions/*/{file}*")))
    with pytest.raises(playmill.PlaymillError, match="is damaged: run `playmill verify --repair`"):
        project.build(**settings, seed=1)
    assert playmill.open_dataset(project.store).path == before


def test_damage_is_not_converted_into_a_file_with_a_sound_checksum(project, cli):
    frames = record(project)
    project.build(**RAW)
    flip_a_byte(next(project.store.glob("sessions/*/frames.bin")))
    with pytest.raises(playmill.PlaymillError, match="is damaged: run `playmill verify --repair`"):
        project.build(**compact())
    assert cli("verify", "--repair").exit_code == 0
    assert np.array_equal(in_order(project.build(**compact())), frames)


@pytest.mark.parametrize("since", [None, RAW, PIXELS], ids=str)
@pytest.mark.parametrize("loss", [{}, {"quality": 70, "size": [20, 30]}], ids=str)
@pytest.mark.slow
def test_verify_finds_a_damaged_pack_and_repairs_it_whatever_was_built_since(project, cli, loss, since):
    record(project)
    file = min(project.build(**compact(**loss)).glob("frames/*"))
    sound = file.read_bytes()
    if since:
        project.build(**since)
    flip_a_byte(file)
    assert (result := cli("verify")).exit_code == 1
    assert file.name in result.output
    assert cli("verify", "--repair").exit_code == 0
    assert file.read_bytes() == sound


def test_an_old_exact_version_is_repaired_when_its_sessions_have_become_lossy(project, cli):
    record(project)
    files = [min(project.build(**RAW).glob("frames/*")), min(project.build(**PIXELS).glob("shards/*"))]
    sound = [file.read_bytes() for file in files]
    project.build(**compact(quality=20))
    for file in files:
        flip_a_byte(file)
    assert cli("verify", "--repair", "--set=storage=compact", "--set=compact.quality=20").exit_code == 0
    assert [file.read_bytes() for file in files] == sound


def test_an_append_reads_and_writes_only_what_is_new(project, reads):
    record(project)
    base = project.build(**compact(quality=70))
    record(project, [2])
    appended = project.build(**compact(quality=70), mode="append")
    assert reads.call_count == 3
    kept = [*base.glob("frames/*"), *base.glob("shards/*")]
    assert all(file.samefile(appended / file.relative_to(base)) for file in kept)
    assert np.array_equal(in_order(appended), in_order(project.build(**compact(quality=70))))
    changed = read_manifest(project.build(**compact(quality=71), mode="append"))
    assert changed.version == changed.content


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (6, 40, 56, 3), np.uint8)


@pytest.mark.parametrize(("make", "file"), [(paletted, "frames.pack"), (noise, "frames.bin")])
def test_normalized_storage_packs_its_sessions_only_where_that_saves_half(project, make, file):
    frames = record(project, make=make)
    assert np.array_equal(in_order(project.build(**PIXELS, stack=2)), frames)
    assert frame_files(project) == {file}


def record_jpegs(project):
    jpegs = [as_jpeg(frame) for frame in filmed(0)]
    rows = [0, 1, 1, 2, 3, 4, 5]
    for row, number in enumerate(rows):
        write(project.captures / f"drive/{row}.jpg", jpegs[number])
    write(project.captures / "drive/log.csv", "image,action\n" + "".join(f"{at}.jpg,{at % 3}\n" for at in range(7)))
    return jpegs, np.stack([from_jpeg(jpegs[number]) for number in rows])


@pytest.mark.parametrize("first", [compact(), RAW, PIXELS], ids=str)
def test_jpeg_files_keep_their_bytes_whichever_storage_came_first(project, reads, first):
    jpegs, frames = record_jpegs(project)
    assert np.array_equal(in_order(project.build(**first)), frames)
    assert np.array_equal(in_order(project.build(**RAW)), frames)
    version = project.build(**compact())
    assert next(version.glob("frames/*")).read_bytes().startswith(b"".join(jpegs))
    assert np.array_equal(in_order(version), frames)
    assert (reads.call_count, frame_files(project)) == (1, {"frames.pack"})


def test_jpeg_inside_an_array_keeps_its_bytes_without_the_padding(project):
    jpegs = [as_jpeg(frame) for frame in filmed(0)]
    padded = np.array([np.frombuffer(each.ljust(3000, b"\0"), np.uint8) for each in jpegs])
    project.record_arrays("a.npz", observations=padded, actions=np.arange(6))
    version = project.build(**compact(), channel_order="bgr")
    assert next(version.glob("frames/*")).read_bytes().startswith(b"".join(jpegs))
    assert np.array_equal(in_order(version), np.stack(list(map(from_jpeg, jpegs)))[..., ::-1])


def test_a_strip_of_five_frames_is_kept_once(project):
    strips = [as_jpeg(np.hstack(filmed(seed, 5))) for seed in range(3)]
    for number, strip in enumerate(strips):
        write(project.captures / f"drive/{number}_{number}.jpeg", strip)
    version = project.build(**compact())
    assert len(next(version.glob("frames/*")).read_bytes()) == sum(map(len, strips)) + 15 * 16 + 32
    data = playmill.open_dataset(version)
    for sample, row in zip(data[:]["frames"], data.labels["index"], strict=True):
        assert np.array_equal(np.hstack(sample.transpose(0, 2, 3, 1)), from_jpeg(strips[row]))


def leave_free(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


def large(seed):
    return filmed(seed, 6, (300, 400))


def offered(error, setting):
    number, unit = str(error.value).partition(f"{setting} needs ")[2].removeprefix("about ").split()[:2]
    return float(number) * {"kB": 1e3, "MB": 1e6}[unit.rstrip(";")]


def test_recordings_that_fit_only_when_compact_are_refused_with_that_size_and_then_taken(project, monkeypatch):
    frames = record(project, make=large)
    leave_free(monkeypatch, frames.nbytes * 0.7)
    with pytest.raises(playmill.PlaymillError, match=r"needs about 4\.3 MB") as error:
        project.build(**RAW)
    size = sum(each.bytes for each in read_manifest(project.build(**compact())).frame_files)
    assert offered(error, "storage=compact") == pytest.approx(size, rel=0.1)
    assert offered(error, "compact.quality=90") < size / 2


def test_unpacking_that_will_not_fit_is_refused_before_it_starts(project, monkeypatch):
    frames = record(project, make=large)
    project.build(**compact())
    assert bytes_of_next_build(project.look(**RAW)) > frames.nbytes
    leave_free(monkeypatch, frames.nbytes)
    with pytest.raises(playmill.PlaymillError, match=r"The build needs 5\.4 MB.* storage=compact needs 1\.0 MB"):
        project.build(**RAW, workers=2, recipe={"mean": "train"})
    assert frame_files(project) == {"frames.pack"}


def test_the_manifest_and_the_card_tell_of_a_loss_and_only_of_one_that_applies(project):
    record(project)
    for storage, told in [("compact", {"quality": 70, "size": [20, 30]}), ("raw", {"quality": None, "size": None})]:
        version = project.build(**compact(quality=70, size=[20, 30]) | {"storage": storage})
        assert json.loads((version / "manifest.json").read_text())["settings"]["compact"] == told
        card = (version / "README.md").read_text()
        assert ("compact.quality=70 and compact.size=[20, 30]" in card) == (storage == "compact")
