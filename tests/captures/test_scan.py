import os
import sys

import pytest

from playmill.model.errors import PlaymillError

needs_links = pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege on Windows")


def test_hidden_files_system_folders_and_unfinished_downloads_are_ignored(project):
    ignored = [".a.npz", "._a.npz", ".trash/a.npz", "__MACOSX/a.npz", "$RECYCLE.BIN/a.npz", "notes.txt"]
    downloads = ["b.npz.part", "b.npz.crdownload", "b.npz.download/b.npz"]
    for path in ["a.npz", *ignored, *downloads]:
        project.record(path, seed=0)
    assert list(project.verdicts()) == ["a.npz"]


def test_odd_names_and_upper_case_extensions_reach_the_labels_unchanged(project):
    paths = ["A.NPZ", "b.Npz", "día 1/赛车 🏁.npz", "[x] 100% {y} it's #1.npz", "-v.npz", "d.npz/e.npz", "²³.npz"]
    for seed, path in enumerate(paths):
        project.record(path, seed)
    assert {sample["recording"] for sample in project.samples()} == set(paths)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8_is_shown_escaped(project):
    project.record(os.fsdecode(b"d\xeda.npz"), seed=0)
    assert {sample["recording"] for sample in project.samples()} == {"d\\xeda.npz"}


def test_recordings_are_listed_in_natural_order(project):
    paths = ["2/z.npz", "10/a.npz", "training_data2.npz", "training_data9.npz", "training_data10.npz"]
    for path in sorted(paths):
        project.record(path, seed=0)
    assert list(project.verdicts()) == paths


@pytest.mark.parametrize(
    ("captures", "message"),
    [
        ("absent", "absent does not exist: name the folder"),
        ("captures/notes.txt", "notes.txt is not a folder: name the folder"),
        ("captures", r"holds no recording, only 1 \.txt file\. playmill looks .*NPZ"),
    ],
)
def test_a_missing_or_empty_folder_gets_one_sentence(project, captures, message):
    (project.captures / "notes.txt").touch()
    with pytest.raises(PlaymillError, match=message):
        project.build(captures=captures)


def test_a_folder_that_cannot_be_listed_stops_the_build_unless_excluded(project, monkeypatch):
    project.record("a.npz", seed=0)
    project.record("locked/b.npz", seed=1)
    scandir = os.scandir

    def refusing(folder):
        if str(folder).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)  # Permissions do not bind the administrator.
    with pytest.raises(PlaymillError, match=r"locked cannot be listed \(Permission denied\)"):
        project.build()
    assert list(project.verdicts(exclude=["locked"])) == ["a.npz"]


@needs_links
def test_links_are_followed_but_not_in_circles(project):
    project.record("../disk/a.npz", seed=0)
    project.record("../b.npz", seed=1)
    (project.captures / "disk").symlink_to(project.folder / "disk")
    (project.captures / "b.npz").symlink_to(project.folder / "b.npz")
    (project.folder / "disk/back").symlink_to(project.captures)
    assert {path: verdict.samples for path, verdict in project.verdicts().items()} == {"b.npz": 6, "disk/a.npz": 6}


@needs_links
@pytest.mark.parametrize(("name", "target"), [("b.npz", "gone.npz"), ("b.npz", "b.npz"), ("2020-04-03", "unplugged")])
def test_a_link_that_leads_nowhere_is_listed_with_a_reason(project, name, target):
    project.record("a.npz", seed=0)
    (project.captures / name).symlink_to(target)
    (project.captures / "notes.txt").symlink_to(target)
    assert len(project.samples()) == 6
    verdicts = {verdict.path: verdict for verdict in project.look().selection.verdicts}
    assert verdicts.keys() == {"a.npz", name}
    assert verdicts[name].status == ("rejected" if name == "b.npz" else "waiting")
    assert verdicts[name].code == ("broken_link" if name == "b.npz" else "out_of_reach")


@needs_links
def test_a_dangling_link_needs_no_run_until_its_file_is_back(project):
    (project.captures / "20200403.npz").symlink_to(project.folder / "b.npz")
    project.read()
    assert project.work_left().days == []
    project.record("../b.npz", seed=0)
    assert project.work_left().days == ["2020-04-03"]
    assert len(project.samples()) == 6


def test_a_build_touches_nothing_in_the_capture_folder(project):
    def snapshot():
        statuses = {path: path.stat() for path in [project.captures, *project.captures.rglob("*")]}
        return {
            path: (status.st_mtime_ns, status.st_ctime_ns, status.st_nlink, path.is_file() and path.read_bytes())
            for path, status in statuses.items()
        }

    project.record("2020-04-03/a.npz", seed=0)
    project.record("copy.npz", seed=0)
    (project.captures / "bad.npz").write_bytes(b"PK\x03\x04")
    before = snapshot()
    assert len(project.samples()) == 6
    assert snapshot() == before
