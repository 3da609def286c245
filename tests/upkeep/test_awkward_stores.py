import shutil

import pytest

import playmill
from playmill.formats.reader import Files
from playmill.pipeline.snapshot import Snapshot
from playmill.runtime.progress import SILENT
from playmill.sessions import ingest
from playmill.sessions.ingest import Postponed
from playmill.storage.store import Store
from playmill.versions import verify
from playmill.versions.tags import set_tag
from upkeep.tools import flip_a_byte

SHARD = "shards/train-00000.safetensors"


@pytest.fixture
def version(project):
    project.record("train/a.npz", seed=0)
    project.record("test/b.npz", seed=1)
    return project.build()


def test_a_session_that_lost_its_summary_is_read_again(project, version):
    for summary in project.store.glob("sessions/*/session.json"):
        summary.unlink()
    assert project.build() == version


def test_no_version_goes_while_a_file_is_only_locked(project, version, monkeypatch):
    (project.captures / "test/b.npz").touch()
    monkeypatch.setattr(ingest, "ingest", lambda *_: Postponed("cannot_open", "it is locked."))
    assert project.build(keep=1) != version
    assert version.exists()


def test_moved_files_need_no_room(project, version, monkeypatch):
    (project.captures / "train/a.npz").rename(project.captures / "train/c.npz")
    usage = shutil.disk_usage(project.store)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    assert project.verdicts()["train/c.npz"].status == "valid"


def test_a_deleted_shard_is_not_replaced_by_its_damaged_link(project, version):
    sound = (version / SHARD).read_bytes()
    project.record("test/c.npz", seed=2)
    newer = project.build()
    flip_a_byte(newer / SHARD)
    (newer / SHARD).unlink()
    assert (project.build() / SHARD).read_bytes() == sound


def test_a_copy_beside_a_tagged_version_does_not_hide_it(project, version):
    set_tag(Store(project.store), "paper", version)
    shutil.copytree(version, f"{version} - Copy")
    assert playmill.open_dataset(project.store, version="paper").path == version


def test_a_users_own_readme_keeps_its_version(project, version):
    (version / "checkpoint").mkdir()
    (version / "checkpoint/README.md").write_text("mine")
    project.record("train/c.npz", seed=2)
    project.build(keep=1)
    assert (version / "checkpoint/README.md").exists()


def test_a_version_that_goes_during_verify_is_not_damage(project, version, monkeypatch):
    project.build(seed=1)
    checksum = verify._checksum

    def removing_first(*arguments):
        shutil.rmtree(version, ignore_errors=True)
        return checksum(*arguments)

    monkeypatch.setattr(verify, "_checksum", removing_first)
    assert verify.verify(Store(project.store), 1, SILENT).damaged == []


@pytest.mark.usefixtures("version")
def test_a_folder_of_many_files_can_be_tried_in_a_process_of_its_own(project):
    settings = project.settings()
    names = tuple(f"{number}_3.jpeg" for number in range(20_000))
    gone = (
        Snapshot.take(settings).inventory.captures[0]._replace(files=Files(project.captures / "gone", pictures=names))
    )
    assert "cannot be opened" in ingest._in_a_process(Store(project.store), settings, gone, lambda _: None).reason


def test_a_damaged_version_is_not_exported(project, version, cli):
    flip_a_byte(version / SHARD)
    result = cli("export", "webdataset", "out")
    assert (result.exit_code, (project.folder / "out").exists()) == (1, False)
    assert "verify --repair" in result.stderr
