"""A flipped bit in any stored file gives the right data or a clear error, and never other data."""

import json
import os
import random
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import playmill
from faults.screen import record_screen
from support.editing import table, write_edits
from support.project import Project
from support.streams import STREAMS

STORAGES = {
    "normalized": "",
    "raw": 'storage = "raw"\n',
    "compact": 'storage = "compact"\n',
    "lossy": 'storage = "compact"\ncompact.quality = 80\n',
    "video": 'storage = "video"\n',
}
SETTINGS = 'device = "cpu"\nwatch.settle_seconds = 0\nkeep_missing = true\nrecipe = {mean = "train", std = "train"}\n'
SPLITS = ("train", "dev", "test")


def play(seed, steps=12, size=(24, 32)):
    random = np.random.default_rng(seed)
    ramp = np.add.outer(np.arange(size[0]), np.arange(size[1]))[..., None]
    frames = ramp + random.integers(0, 150, (steps + 1, 1, 1, 3)) + random.integers(0, 9, (steps + 1, *size, 3))
    return {"observations": frames.astype(np.uint8), "actions": random.integers(0, 3, steps)}


def flip(path, bit):
    """In place, so that every hard link suffers, and with the file's time kept, as a failing disk would."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(bit // 8)
        byte = file.read(1)[0]
        file.seek(bit // 8)
        file.write(bytes([byte ^ 1 << bit % 8]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip_digit_after(path, text):
    """A flip that leaves the file valid JSON."""
    content = path.read_bytes()
    flip(path, 8 * re.compile(rb"\d").search(content, content.index(text)).start())


def trained_on(place, splits=SPLITS, **options):
    """Everything that a reader gets, in a form that compares with ==."""
    found = []
    for split in splits:
        data = playmill.open_dataset(place, split, **options)
        found += [{name: values.tobytes() for name, values in batch.items()} for batch in data.batches(16)]
        found += [data.labels.to_json(), data.episodes.to_json(), data.class_names]
    return found


def trained_with_windows(place):
    return trained_on(place, windows={"frames": [-1, 0, 1]})


def kind_of(path, store):
    """The same for two files that differ only in which version, session, split or shard they belong to."""
    return re.sub(r"[0-9a-f]{8,}|train|dev|test|\d+", "*", path.relative_to(store).as_posix())


@pytest.fixture
def built(project, request):
    """A store with a cut, a tag and an archived recording."""
    (project.folder / "playmill.toml").write_text(SETTINGS + STORAGES[getattr(request, "param", "normalized")])
    for seed in range(5):
        project.record_arrays(f"{seed}.npz", **play(seed))
    write_edits(project, table(recording="1.npz", rows=[3, 6]))
    project.build()
    (project.captures / "4.npz").unlink()
    project.build()
    return project


@pytest.mark.slow
@pytest.mark.parametrize("built", ["normalized", "raw", "lossy", "video"], indirect=True)
def test_a_flip_in_any_kind_of_file_gives_the_right_data_or_a_clear_error(built, cli, tmp_path_factory, monkeypatch):
    scratch, store = tmp_path_factory.mktemp("scratch"), built.store
    assert cli("tag", "paper").exit_code == 0
    shutil.copytree(built.folder, scratch / "sound")

    def command(*arguments):
        if (result := cli(*arguments)).exit_code:
            raise playmill.PlaymillError(" ".join(result.stderr.split()))

    def export():
        command("export", "webdataset", scratch / "out", "--version", "paper")
        return [file.read_bytes() for file in sorted((scratch / "out").iterdir())]

    def push():
        command("push", f"file://{scratch}/pushed")
        return trained_on(f"file://{scratch}/pushed", ["train"])

    def build_from_the_cached_merge():
        return trained_with_windows(built.build(dtype="float32"))

    def build_with_one_more():
        built.record_arrays("2020-01-01/new.npz", **play(9))
        return trained_on(built.build(mode="append", drop=["frozen"]))

    def outcomes():
        for use in (
            lambda: trained_with_windows(store),
            export,
            push,
            build_from_the_cached_merge,
            build_with_one_more,
        ):
            try:
                yield use()
            except playmill.PlaymillError as error:
                yield error

    def restore():
        for name in ("out", "pushed", "cache"):
            shutil.rmtree(scratch / name, ignore_errors=True)
        for each in built.folder.iterdir():
            shutil.rmtree(each) if each.is_dir() else each.unlink()
        shutil.copytree(scratch / "sound", built.folder, dirs_exist_ok=True)

    monkeypatch.setenv("PLAYMILL_CACHE", str(scratch / "cache"))
    # An archived recording with a damaged summary is rejected as `archive_lost`, and the build goes on without it.
    (archived,) = json.loads((store / "archive.json").read_text())["by_content"].values()
    files = sorted(path for path in store.rglob("*") if path.is_file() and path.stat().st_size)
    files.remove(store / "sessions" / archived["session"] / "session.json")
    chance, right, refused = random.Random(0), list(outcomes()), set()
    assert not any(isinstance(each, Exception) for each in right)
    chance.shuffle(files)
    for kind, file in {kind_of(path, store): path for path in files}.items():
        restore()
        flip(file, chance.randrange(8 * file.stat().st_size))
        for found, expected in zip(outcomes(), right, strict=True):
            if isinstance(found, Exception):
                refused.add(kind)
                assert re.search("damaged|holds no dataset", str(found)), (file, found)
            else:
                assert found == expected, file
    assert {"datasets/*/manifest.json", "splits/ledger.json", "tags.json", "sessions/*/session.json"} <= refused


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["steps", "screen"])
def test_a_flip_in_any_file_of_a_session_with_clips_is_found_and_never_published(project, cli, kind):
    """With no merged set and no profiles, a build reads all that the audits need."""
    (project.folder / "playmill.toml").write_text(SETTINGS + STORAGES["video"])
    record_screen(project) if kind == "screen" else project.record_arrays("a.npz", **play(0, 70))

    def build():
        version = project.build()
        return trained_on(version, ["train"]), (version / "findings.parquet").read_bytes()

    right, chance, sound = build(), random.Random(0), project.folder / "sound"
    for each in [project.store / "datasets", *project.store.glob(".playmill-merged")]:
        shutil.rmtree(each)
    for each in project.store.glob("sessions/*/profile-*"):
        each.unlink()
    shutil.copytree(project.store, sound)
    files = sorted(project.store.glob("sessions/*/*"))
    assert {"changes.bin", "frames.clips-q50"} <= {each.name for each in files}
    for file in files:
        for bit in (chance.randrange(8 * file.stat().st_size), 8 * file.stat().st_size - 8 * 30):
            shutil.rmtree(project.store)
            shutil.copytree(sound, project.store)
            flip(file, bit)
            assert str(file) in cli("verify", "--json").answer["damaged"]
            try:
                found = build()
            except playmill.PlaymillError as error:
                found = "damaged" in str(error) and right
            assert found == right, file


def assert_each_flip_is_named(version, files, train, scratch):
    """Each flip gets a copy of the version, since a dataset that is still open would go on serving the sound bytes."""
    chance = random.Random(1)
    assert files
    for number, file in enumerate(sorted(files)):
        copy = shutil.copytree(version, scratch / f"{version.name}-{number}")
        flip(copy / file.relative_to(version), chance.randrange(8 * file.stat().st_size))
        with pytest.raises(playmill.PlaymillError, match=rf"{re.escape(file.name)} .*verify --repair"):
            train(copy)


@pytest.mark.parametrize("built", STORAGES, indirect=True)
def test_training_serves_no_flipped_bit(built):
    version = playmill.open_dataset(built.store).path
    files = [*version.glob("*/*"), version / "checksums.bin", version / "episodes.parquet"]
    assert_each_flip_is_named(version, files, trained_with_windows, built.folder)


@pytest.mark.parametrize("folder", ["format-1/store/datasets", "format-2/store/datasets", "format-2-packs"])
def test_training_on_an_old_version_serves_no_flipped_bit(folder, tmp_path):
    for manifest in sorted((Path(__file__).parent.parent / "stores" / folder).glob("*/manifest.json")):
        splits = [name for name, split in json.loads(manifest.read_bytes())["splits"].items() if split["samples"]]
        version = manifest.parent
        files = [*version.glob("shards/*"), *version.glob("frames/*"), version / "labels/train.parquet"]
        assert_each_flip_is_named(version, files, partial(trained_on, splits=splits), tmp_path)


@pytest.fixture(scope="module", params=["normalized", "raw", "compact"])
def large(request, tmp_path_factory):
    """A version whose one file of pixels has many blocks, and that file."""
    project, random = Project(tmp_path_factory.mktemp("large")), np.random.default_rng(0)
    frames = random.integers(0, 256, (24, 200, 200, 3), np.uint8)
    project.record_arrays("a.npz", observations=frames, actions=np.arange(24) % 2)
    version = project.build(storage=request.param, dtype="uint8")
    return version, max((file for file in version.glob("*/*")), key=lambda file: file.stat().st_size), frames


def test_only_the_samples_near_the_damage_are_refused_so_nothing_else_was_read(large):
    version, file, frames = large
    for bit in random.Random(3).sample(range(8 * file.stat().st_size // 10, 8 * file.stat().st_size * 8 // 10), 6):
        flip(file, bit)
        data, refused = playmill.open_dataset(version), 0
        for position, row in enumerate(data.labels["index"]):
            try:
                assert np.array_equal(data[position]["frames"][0].transpose(1, 2, 0), frames[row])
            except playmill.PlaymillError:
                refused += 1
        flip(file, bit)
        assert 1 <= refused <= 4


def test_a_file_that_is_overwritten_between_epochs_is_checked_again_and_can_be_put_back(large):
    version, file, _ = large
    data, sound = playmill.open_dataset(version), file.read_bytes()
    right = [batch["frames"].tobytes() for batch in data.batches(8)]
    flip(file, 4 * len(sound))
    os.utime(file, (1, 1))
    with pytest.raises(playmill.PlaymillError, match=re.escape(file.name)):
        list(data.batches(8))
    file.unlink()
    file.write_bytes(sound)
    assert [batch["frames"].tobytes() for batch in data.batches(8)] == right


def test_a_flipped_label_in_the_merge_cache_is_not_published(built):
    right = playmill.open_dataset(built.store).labels.label.tolist()
    (labels,) = built.store.glob(".playmill-merged/*/samples/label.npy")
    flip(labels, 8 * 128)  # The first label, after NumPy's header.
    assert playmill.open_dataset(built.build(dtype="float32")).labels.label.tolist() == right


@pytest.mark.parametrize(
    ("name", "after"),
    [
        ("splits/ledger.json", b'"splits":'),
        ("days.json", b"-"),
        ("history.json", b'": '),
        ("edited-steps.json", b'"start"'),
        ("archive.json", b'"day"'),
        ("fingerprints.json", b".npz"),
    ],
)
def test_verify_names_a_record_that_is_still_valid_json(built, cli, name, after):
    flip_digit_after(built.store / name, after)
    found = cli("verify", "--json")
    assert (found.exit_code, found.answer["damaged"]) == (1, [str(built.store / name)])
    with pytest.raises(playmill.PlaymillError, match=re.escape(Path(name).name)):
        built.build(seed=1)


@pytest.mark.parametrize("rewrite", [bytes, lambda content: json.dumps(json.loads(content), indent=2).encode()])
def test_a_changed_mean_in_a_manifest_is_neither_exported_nor_pushed(built, cli, rewrite):
    manifest = playmill.open_dataset(built.store).path / "manifest.json"
    flip_digit_after(manifest, b'"statistics"')
    manifest.write_bytes(rewrite(manifest.read_bytes()))
    for command in (["export", "webdataset", "out"], ["push", f"file://{built.folder}/out"], ["verify"]):
        result = cli(*command)
        assert (result.exit_code, "manifest.json" in result.output) == (1, True)
    assert not (built.folder / "out").exists()


@pytest.mark.parametrize(
    "name", ["tags.json", "datasets/2005a4561371a8d9422c/manifest.json", "sessions/*/session.json"]
)
def test_the_first_build_on_an_old_store_protects_its_records_too(project, cli, name):
    shutil.copytree(Path(__file__).parent.parent / "stores/format-2", project.folder, dirs_exist_ok=True)
    (file,) = project.store.glob(name)
    project.build(keep_missing=True, **STREAMS)
    assert cli("verify").exit_code == 0
    flip_digit_after(file, b'"first"' if name == "tags.json" else b'"content"')
    assert str(file) in cli("verify", "--json").answer["damaged"]


@pytest.mark.parametrize("bit", [0, 7, 8 * 20 + 6])
def test_a_flipped_pointer_to_the_current_version_is_named_and_repaired(built, cli, bit):
    pointer, version = built.store / "datasets/LATEST", playmill.open_dataset(built.store).path
    flip(pointer, bit)
    assert cli("verify", "--json").answer["damaged"] == [str(pointer)]
    assert cli("verify", "--repair").exit_code == 0
    assert playmill.open_dataset(built.store).path == version


def test_a_damaged_shard_of_an_older_version_is_written_again_when_a_build_returns_to_it(built):
    still_open = playmill.open_dataset(built.store)  # It keeps the damaged file mapped after that has been replaced.
    version, right = still_open.path, trained_on(built.store)
    built.build(seed=1)
    flip(version / "shards/train-00000.safetensors", 8 * 1000)
    assert built.build() == version
    assert trained_on(version) == right
