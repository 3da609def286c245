"""Recordings that are out of reach but not deleted, and globs that reach nothing."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from playmill.formats.registry import readers
from sessions import conftest as reading
from support.project import read_samples
from support.recordings import save_rows, tedd_rows
from upkeep.tools import published

before_reading, reads = reading.before_reading, reading.reads

needs_links = pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege on Windows")


@pytest.fixture(autouse=True)
def _one_local_recording(project):
    """All in train, since otherwise a third recording would move the others to fill dev and test."""
    settings = 'device = "cpu"\nwatch.settle_seconds = 0\nsplit = { dev = 0, test = 0 }'
    (project.folder / "playmill.toml").write_text(settings)
    project.record("a.npz", 0)


class Disk:
    """Holds one recording, which the captures link to."""

    def __init__(self, project, link, *, leaves_folder=False):
        self.folder, self.link = project.folder / "disk", project.captures / link
        self._away, self._leaves_folder = project.folder / "away", leaves_folder
        file = save_rows(self.folder / "day/b.npz", tedd_rows(1))
        self.link.symlink_to(file if link.endswith(".npz") else self.folder)
        self.recording = link if link.endswith(".npz") else f"{link}/day/b.npz"

    def unplug(self):
        self.folder.rename(self._away)
        if self._leaves_folder:  # As a mount point does.
            self.folder.mkdir()

    def plug_in(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self._away.rename(self.folder)


@pytest.fixture
def disk(request, project):
    link = getattr(request, "param", "usb")
    return Disk(project, link, leaves_folder=link == "mount point")


def statuses(project, **settings):
    return {path: verdict.status for path, verdict in project.verdicts(**settings).items()}


def places(version):
    return {each["sample_id"]: (each["recording"], each["split"], each["day"]) for each in read_samples(version)}


@needs_links
@pytest.mark.parametrize("disk", ["usb", "2024.01.02", "takes.old", "b.npz", "mount point"], indirect=True)
def test_an_unplugged_recording_waits_and_comes_back_without_being_read(project, disk, reads):
    version = project.build()
    reads.clear()
    disk.unplug()
    verdict = project.verdicts()[disk.recording]
    assert (verdict.status, verdict.samples) == ("waiting", 6)
    assert (verdict.code, str(disk.link) in verdict.reason) == ("out_of_reach", True)
    assert project.build() == version

    disk.plug_in()
    assert statuses(project) == {"a.npz": "valid", disk.recording: "valid"}
    assert project.build() == version
    assert reads == []


@needs_links
@pytest.mark.parametrize("disk", ["2024.01.02", "b.npz", "mount point"], indirect=True)
def test_a_build_meanwhile_keeps_its_samples_and_prunes_nothing_until_it_is_back(project, disk):
    first = project.build(keep=1)
    disk.unplug()
    project.record("c.npz", 2)
    second = project.build(keep=1)
    assert published(project) == {first, second}
    assert places(second).items() > places(first).items()

    disk.plug_in()
    assert project.build(keep=1) == second
    assert published(project) == {second}


@needs_links
def test_gc_keeps_its_session_even_if_no_version_has_it(project, disk, cli, reads):
    project.verdicts()
    reads.clear()
    disk.unplug()
    project.build(exclude=[disk.link.name])
    assert cli("gc", "--all").exit_code == 0
    assert len(list(project.store.glob("sessions/*"))) == 2
    disk.plug_in()
    assert statuses(project)[disk.recording] == "valid"
    assert reads == []


@needs_links
def test_deleting_the_link_lets_its_recordings_go(project, disk, cli):
    project.build(keep=1)
    disk.unplug()
    project.build(keep=1)
    disk.link.unlink()
    assert statuses(project) == {"a.npz": "valid"}
    version = project.build(keep=1)
    assert published(project) == {version}
    assert {recording for recording, *_ in places(version).values()} == {"a.npz"}
    cli("gc")
    assert len(list(project.store.glob("sessions/*"))) == 1


@needs_links
def test_a_file_that_was_deleted_from_a_disk_that_is_there_goes(project, disk):
    project.build()
    (project.captures / disk.recording).unlink()
    assert statuses(project) == {"a.npz": "valid"}


@needs_links
def test_status_says_that_it_waits_and_that_the_version_is_current(project, disk, cli):
    version = project.build()
    disk.unplug()
    answer = cli("status", "--json").answer
    assert (answer["dataset"], answer["current"]) == (str(version), True)
    assert [each["path"] for each in answer["recordings"] if each["status"] == "waiting"] == [disk.recording]


@needs_links
@pytest.mark.parametrize(("link", "status"), [("usb", "waiting"), ("2024.01.02", "waiting"), ("b.npz", "rejected")])
def test_a_dangling_link_that_was_never_read_is_mentioned(project, link, status):
    disk = Disk(project, link)
    disk.unplug()
    verdict = project.verdicts()[link]
    assert (verdict.status, verdict.samples) == (status, 0)
    assert verdict.code == {"waiting": "out_of_reach", "rejected": "broken_link"}[status]
    disk.plug_in()
    assert statuses(project) == {"a.npz": "valid", disk.recording: "valid"}


def unmatched(cli, command, *flags):
    answer = cli(command, "--json", *(part for flag in flags for part in ("--set", flag))).answer
    return [each.partition(", which")[0] for each in answer["warnings"] if "matches no recording" in each]


@pytest.mark.slow
def test_a_glob_that_matches_nothing_warns_in_every_run_and_in_status(cli):
    flags = ['include=["a.npz", "2020-*"]', "exclude=A.npz"]
    for command in ("status", "run", "run", "status"):  # The second run has nothing to do.
        assert unmatched(cli, command, *flags) == ['include has "2020-*"', 'exclude has "A.npz"']


def test_globs_that_match_a_folder_a_picture_or_an_archived_path_do_not_warn(project, cli):
    project.record("old/deep/b.npz", 1)
    project.record("gone/c.npz", 2)
    (project.captures / "drive").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 6, 40, 3), np.uint8)):
        Image.fromarray(pixels).save(project.captures / f"drive/{number}_{number}.jpeg")
    project.build(keep_missing=True)
    shutil.rmtree(project.captures / "gone")
    flags = ["keep_missing=true", 'exclude=["old", "old/deep/", "drive/3_3.jpeg", "gone/c.npz", "slip"]']
    flags += ['include=["*.npz", "./drive", "gone/**"]']
    assert unmatched(cli, "status", *flags) == ['exclude has "slip"']


@needs_links
def test_keep_missing_keeps_what_was_in_a_linked_folder_that_is_emptied_and_filled_again(project, cli):
    disk = Disk(project, "disk", leaves_folder=True)
    project.build(keep_missing=True)
    disk.unplug()
    assert len(project.samples(keep_missing=True)) == 12
    save_rows(disk.folder / "day/b.npz", tedd_rows(2))
    project.build(keep_missing=True)
    assert cli("gc", "--all", "--json").answer["sessions"] == []
    assert len(project.samples(keep_missing=True, seed=1)) == 18


def test_a_mount_point_with_nothing_mounted_is_not_a_folder_that_was_emptied(project):
    (point := project.captures / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "tmpfs", point]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this needs the right to mount a tmpfs")
    try:
        project.record("disk/b.npz", 1)
        project.build()
        known = json.loads((project.store / "fingerprints.json").read_bytes())
        del known["#checksum"]
        # As format 1 wrote it, with no word of the disk.
        (project.store / "fingerprints.json").write_text(json.dumps({path: each[:3] for path, each in known.items()}))
        project.build()
    finally:
        subprocess.run(["umount", point], check=True)
    verdict = project.verdicts()["disk/b.npz"]
    assert (verdict.status, verdict.samples) == ("waiting", 6)
    point.rmdir()
    assert list(project.verdicts()) == ["a.npz"]


@needs_links
def test_its_samples_stay_when_a_new_revision_of_the_reader_comes_meanwhile(project, disk, monkeypatch):
    before = places(project.build())
    disk.unplug()
    monkeypatch.setitem(readers(), "tedd", replace(readers()["tedd"], revision=readers()["tedd"].revision + 2))
    assert places(project.build()) == before
