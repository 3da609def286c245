"""Notes are private: the review page shows them, and no version holds them."""

import pytest

from playmill.review.server import Reviewing
from playmill.runtime.progress import SILENT
from playmill.versions.manifest import read_manifest
from support.editing import play, table, write_edits


def write_notes(project, text):
    write_edits(
        project,
        table(recording="a.npz", rows=[5, 9], note=text),
        table("dismiss", recording="a.npz", kind="frozen", note=text),
        table("note", recording="a.npz", rows=[20, 30], note=text),
    )


@pytest.fixture
def noted(project):
    project.record_arrays("a.npz", **play(0))
    write_notes(project, "my password")
    return project.build()


def test_no_file_of_a_version_holds_a_note_and_the_page_shows_them(project, noted):
    assert [file.name for file in noted.rglob("*") if file.is_file() and b"my password" in file.read_bytes()] == []
    assert [edit.decision for edit in read_manifest(noted).edits] == ["cut", "dismiss"]
    shown = Reviewing(project.source(), SILENT).answer("edits", {})
    assert [each["edit"]["note"] for each in shown["edits"]] == ["my password"] * 3
    assert ([each["matches"] for each in shown["edits"]], shown["unbuilt"]) == ([True, False, True], 0)


def test_changing_only_notes_makes_no_new_version(project, noted):
    write_notes(project, "other words")
    assert project.work_left().build == "nothing"
    assert project.build() == noted


def test_a_cut_with_a_note_does_not_stop_an_append(project, noted):
    project.record_arrays("a.npz", **play(0) | {"actions": play(0)["observations"]})
    project.build(action_scale="range")
    project.record_arrays("b.npz", **play(1) | {"actions": play(1)["observations"]})
    manifest = read_manifest(project.build(action_scale="range", mode="append"))
    assert manifest.version != manifest.content


def test_a_version_of_release_2_with_notes_is_repaired(release_2, cli):
    files = {release_2 / each.file: (release_2 / each.file).read_bytes() for each in read_manifest(release_2).files}
    for file in files:
        file.unlink()
    assert cli("verify", "--repair").exit_code == 0
    assert {file: file.read_bytes() for file in files} == files


def test_losing_the_notes_of_release_2_changes_no_edit(project, release_2, cli):
    assert b"my password" not in (project.build() / "manifest.json").read_bytes()
    assert cli("diff", release_2, "--json").answer["edits"] == {"added": [], "removed": []}
