"""An added format whose recordings are several files: `a.flight` holds the controls, and `a.npz` the sensors."""

import errno
import gzip
import importlib
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import playmill
from playmill.formats.registry import readers
from support.reference import assert_same_bits

STEPS = 6
MAGIC = b"FLIGHT\n"


def sensors(seed):
    random = np.random.default_rng(seed)
    return {
        "camera": random.integers(0, 256, (STEPS, 6, 8, 3), np.uint8),
        "speed": random.normal(size=(STEPS, 2)),
        "depth": random.integers(0, 65536, (STEPS, 6, 8), np.uint16),
        "height": random.normal(size=STEPS),
    }


def save(project, stem, seed):
    log = [{"stick": seed + step / 4, "gear": step % 2, "at": 1e9 + step / 30} for step in range(STEPS)]
    (project.captures / f"{stem}.flight").write_bytes(MAGIC + gzip.compress(json.dumps(log).encode(), mtime=0))
    return project.record_arrays(f"{stem}.npz", **sensors(seed))


def read_flight(path):
    log = json.loads(gzip.decompress(path.read_bytes().removeprefix(MAGIC)))
    with np.load(path.with_suffix(".npz")) as file:
        seen = dict(file)
    for block in (slice(0, 4), slice(4, STEPS)):
        yield {
            "observations": {name: values[block] for name, values in seen.items()},
            "actions": {name: [row[name] for row in log[block]] for name in ("stick", "gear")},
            "time": [row["at"] for row in log[block]],
            "task": ["climb" if block.start == 0 else "land"] * len(log[block]),
            "terminated": np.arange(STEPS)[block] == 3,
        }


@pytest.fixture
def install(monkeypatch):
    """Returns the names of the files that the format goes on to read. `before` is called with each."""

    def install(before=lambda path: None, beside=lambda path: [path.with_suffix(".npz")]):
        names = []

        def read(path):
            names.append(path.name)
            before(path)
            return read_flight(path)

        flight = playmill.Format(
            name="flight",
            suffixes=(".flight",),
            recognises=lambda head: head.startswith(MAGIC),
            read=read,
            beside=beside,
        )
        entry = SimpleNamespace(load=lambda: flight, value="flights:FLIGHT")
        monkeypatch.setattr("playmill.formats.registry.entry_points", lambda group: [entry])
        readers.cache_clear()
        return names

    yield install
    readers.cache_clear()


@pytest.fixture
def flights(project):
    return [save(project, stem, seed) for seed, stem in enumerate("ab")]


def statuses(project):
    return {path: verdict.status for path, verdict in project.verdicts().items()}


@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_dicts_of_observations_and_actions_become_streams_with_their_time_and_task(project, install, columns, storage):
    install()
    save(project, "a", 0)
    found, seen, steps = columns(storage=storage), sensors(0), np.arange(STEPS)
    assert_same_bits(found["frames"][:, 0], np.float16(seen["camera"] / 255).transpose(0, 3, 1, 2))
    assert_same_bits(found["frames.depth"][:, 0, 0], np.float32(seen["depth"]))
    assert_same_bits(found["obs"][:, 0], np.float32(np.column_stack([seen["speed"], seen["height"]])))
    assert_same_bits(found["action"][:, 0], np.float32(steps / 4))
    assert_same_bits(found["branches"][:, 0], steps % 2)
    assert_same_bits(found["time"], 1e9 + steps / 30)
    assert found["task"].tolist() == ["climb"] * 4 + ["land"] * 2


@pytest.mark.usefixtures("flights")
def test_a_side_file_with_a_wanted_suffix_is_no_recording_of_its_own(project, install):
    install()
    assert statuses(project) == {"a.flight": "valid", "b.flight": "valid"}
    (project.captures / "b.flight").unlink()
    assert statuses(project) == {"a.flight": "valid", "b.npz": "rejected"}


@pytest.mark.usefixtures("flights")
def test_editing_a_side_file_reads_its_recording_again_and_no_other(project, install, columns):
    read = install()
    columns()
    read.clear()
    project.record_arrays("b.npz", **sensors(7))
    depth = np.concatenate([sensors(0)["depth"], sensors(7)["depth"]])
    assert_same_bits(columns()["frames.depth"][:, 0, 0], np.float32(depth))
    assert read == ["b.flight"]


@pytest.mark.usefixtures("flights")
def test_main_files_that_are_alike_are_copies_only_if_their_side_files_are_too(project, install):
    install()
    save(project, "c", 0)
    save(project, "d", 0)
    project.record_arrays("d.npz", **sensors(7))
    assert statuses(project) == {"a.flight": "valid", "b.flight": "valid", "c.flight": "duplicate", "d.flight": "valid"}


def test_renaming_both_files_keeps_the_sample_ids_and_reads_nothing(project, install, columns):
    read = install()
    save(project, "old", 0)
    before = columns()
    for file in list(project.captures.iterdir()):
        file.rename(file.with_stem("new"))
    after = columns()
    assert set(after["recording"]) == {"new.flight"}
    assert after["sample_id"].tolist() == before["sample_id"].tolist()
    assert read == ["old.flight"]


@pytest.mark.usefixtures("flights")
def test_a_file_that_is_added_to_a_folder_beside_is_a_change(project, install):
    read = install(beside=lambda path: [f"{path.stem}.npz", f"{path.stem}_notes"])
    project.verdicts()
    read.clear()
    project.record_arrays("b_notes/more/late.npz", anything=[1])
    assert statuses(project) == {"a.flight": "valid", "b.flight": "valid"}
    assert read == ["b.flight"]


@pytest.mark.parametrize("options", [{}, {"beside": None}], ids=["declared", "undeclared"])
def test_a_missing_side_file_rejects_its_recording_alone_until_it_appears(project, install, flights, options):
    read = install(**options)
    away = flights[1].rename(project.folder / "away")
    assert {sample["recording"] for sample in project.samples()} == {"a.flight"}
    verdict = project.verdicts()["b.flight"]
    assert verdict.status == "rejected"
    assert str(flights[1]) in verdict.reason
    assert sorted(read) == ["a.flight", "b.flight"]

    away.rename(flights[1])
    assert {sample["recording"] for sample in project.samples()} == {"a.flight", "b.flight"}
    assert sorted(read) == ["a.flight", "b.flight", "b.flight"]


def test_a_side_file_that_is_deleted_later_rejects_its_recording(project, install, flights):
    install()
    project.build()
    flights[1].unlink()
    assert statuses(project) == {"a.flight": "valid", "b.flight": "rejected"}


@pytest.mark.usefixtures("flights")
def test_an_os_error_from_corrupt_bytes_rejects_the_file_once(project, install, monkeypatch):
    monkeypatch.delenv("PLAYMILL_DEBUG")  # It would let the reader's error through.
    read = install()
    (project.captures / "b.flight").write_bytes(MAGIC + b"not gzip")
    assert statuses(project) == {"a.flight": "valid", "b.flight": "rejected"}
    assert "BadGzipFile" in project.verdicts()["b.flight"].reason
    assert read.count("b.flight") == 1


@pytest.mark.usefixtures("flights")
@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EACCES], ids=errno.errorcode.get)
def test_an_error_of_the_disk_leaves_the_file_waiting_for_the_next_run(project, install, monkeypatch, number):
    def fail(path):
        if path.stem == "b":
            raise OSError(number, "The disk failed")

    monkeypatch.delenv("PLAYMILL_DEBUG")
    install(fail)
    assert statuses(project) == {"a.flight": "valid", "b.flight": "waiting"}
    read = install()
    assert statuses(project) == {"a.flight": "valid", "b.flight": "valid"}
    assert read == ["b.flight"]


@pytest.mark.parametrize("needed_by", ["read", "beside"])
def test_a_missing_package_leaves_the_file_waiting_until_it_is_installed(project, install, monkeypatch, needed_by):
    def with_the_package(path):
        importlib.import_module("flight_codec")
        return [path.with_suffix(".npz")]

    monkeypatch.delenv("PLAYMILL_DEBUG")
    install(**{"before" if needed_by == "read" else "beside": with_the_package})
    save(project, "a", 0)
    verdict = project.verdicts()["a.flight"]
    assert verdict.status == "waiting"
    assert "flight_codec" in verdict.reason
    monkeypatch.setitem(sys.modules, "flight_codec", SimpleNamespace())
    assert statuses(project) == {"a.flight": "valid"}


def test_a_missing_side_file_is_not_held_against_the_recording_under_another_name(project, install, flights):
    install(beside=None)
    away = flights[1].rename(project.folder / "away")
    assert statuses(project)["b.flight"] == "rejected"
    (project.captures / "b.flight").rename(project.captures / "c.flight")
    away.rename(flights[1].with_stem("c"))
    assert statuses(project)["c.flight"] == "valid"
