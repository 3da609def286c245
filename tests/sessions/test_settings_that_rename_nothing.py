"""`salvage` and the limits decide which files are let in, and change nothing in the others."""

import pytest

from playmill.config.settings import LimitSettings
from support.recordings import save_rows, tedd_rows

HIGHER = {name: value * 2 for name, value in LimitSettings()}
LOWER = {name: value // 2 for name, value in LimitSettings()}
# Each lets in 6 rows of 6×8 frames, and refuses 60 rows of 12×16.
TIGHT = {"rows": 20, "frame_mb": 3e-4, "file_gb": 5e-5}


@pytest.fixture(autouse=True)
def _two_whole_files(project):
    """All in train, since otherwise a third recording would move these to fill dev and test."""
    (project.folder / "playmill.toml").write_text("split = { dev = 0, test = 0 }")
    for seed, name in enumerate("ab"):
        project.record(f"{name}.npz", seed)


def cut_short(project):
    path = save_rows(project.captures / "cut.npz", tedd_rows(9, 20), compress=False)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def shards(version):
    """A file that was written again would have another inode."""
    return {file.stat().st_ino for file in version.glob("shards/*")}


def statuses(project, **settings):
    return {path: verdict.status for path, verdict in project.verdicts(**settings).items()}


@pytest.mark.parametrize("mode", ["full", "append"])
def test_settings_that_affect_no_file_read_nothing_and_keep_the_version(project, reads, mode):
    version = project.build()
    before = shards(version), set(project.store.glob("sessions/*"))
    reads.clear()
    for settings in ({"salvage": True}, {"limits": HIGHER}, {"limits": LOWER}, {"salvage": True, "limits": TIGHT}, {}):
        assert project.build(mode=mode, **settings) == version, settings
    assert reads == []
    assert (shards(version), set(project.store.glob("sessions/*"))) == before


def test_files_that_were_first_read_under_such_settings_are_not_read_again_without_them(project, reads):
    version = project.build(salvage=True, limits=HIGHER)
    reads.clear()
    assert project.build() == version
    assert reads == []


def test_salvage_reads_only_the_cut_file_and_an_append_keeps_every_shard(project, reads):
    cut_short(project)
    before = shards(project.build())
    reads.clear()
    assert shards(project.build(salvage=True, mode="append")) > before
    assert reads == ["cut.npz"]


def test_turning_salvage_off_rejects_the_cut_file_again_and_neither_change_reads_it(project, reads):
    cut_short(project)
    without, salvaged = project.build(), project.build(salvage=True)
    assert statuses(project, salvage=True)["cut.npz"] == "valid"
    reads.clear()
    assert statuses(project) == {"a.npz": "valid", "b.npz": "valid", "cut.npz": "rejected"}
    assert (project.build(), project.build(salvage=True)) == (without, salvaged)
    assert reads == []


def test_a_file_that_was_first_read_with_salvage_is_rejected_without_it(project, reads):
    cut_short(project)
    assert statuses(project, salvage=True)["cut.npz"] == "valid"
    reads.clear()
    assert statuses(project) == {"a.npz": "valid", "b.npz": "valid", "cut.npz": "rejected"}
    assert set(reads) <= {"cut.npz"}


@pytest.mark.parametrize("limit", ["rows", "file_gb"])
def test_raising_a_limit_reads_only_the_file_that_it_refused_and_an_append_keeps_every_shard(project, reads, limit):
    project.record("long.npz", 2, count=100)
    low = {"limits": {limit: TIGHT[limit]}}
    before = shards(project.build(**low))
    assert statuses(project, **low)["long.npz"] == "rejected"
    reads.clear()
    assert shards(project.build(mode="append")) > before
    assert reads == ["long.npz"]


def test_raising_another_limit_or_salvage_does_not_read_a_refused_file_again(project, reads):
    project.record("long.npz", 2, count=60)
    project.verdicts(limits={"rows": 20})
    reads.clear()
    assert statuses(project, limits=HIGHER | {"rows": 20}, salvage=True)["long.npz"] == "rejected"
    assert reads == []


@pytest.mark.parametrize("limit", TIGHT)
def test_lowering_a_limit_rejects_without_reading_and_raising_it_undoes_that(project, reads, limit):
    project.record("large.npz", 2, count=60, shape=(12, 16, 3))
    project.verdicts()
    reads.clear()
    verdicts = project.verdicts(limits={limit: TIGHT[limit]})
    assert [verdict.status for verdict in verdicts.values()] == ["valid", "valid", "rejected"]
    assert verdicts["large.npz"].code == "past_limit"
    assert f"limits.{limit}" in verdicts["large.npz"].reason
    assert statuses(project, schema_from="large.npz")["large.npz"] == "valid"
    assert reads == []


@pytest.mark.parametrize(
    "limits", [{"column_mb": 1e-5}, {"pickle_depth": 1}, {"pickle_length": 10}, {"rows": 5}, {"rows": 6}], ids=str
)
def test_a_lowered_limit_gives_the_verdicts_that_a_new_store_gives(project, reads, limits):
    expected = "valid" if limits == {"rows": 6} else "rejected"
    assert statuses(project, limits=limits, store="new") == {"a.npz": expected, "b.npz": expected}
    project.verdicts()
    reads.clear()
    assert statuses(project, limits=limits) == {"a.npz": expected, "b.npz": expected}
    assert reads == []
