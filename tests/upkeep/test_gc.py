import shutil

import pytest

from upkeep.tools import contents, published, session_of

FIRST = "2020-04-03/0.npz"


@pytest.fixture
def old(recorded):
    """A version that is no longer current, and alone needs the session of a file that has gone."""
    version = recorded.build(storage="raw")
    (recorded.captures / FIRST).unlink()
    recorded.build(storage="raw", mode="append")
    return version


def disk_used(folder):
    statuses = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in statuses}.values())


def test_a_dry_run_changes_nothing_and_says_what_gc_then_frees(recorded, cli, old):
    session, shards = session_of(recorded, old, FIRST), recorded.store / ".playmill-shards"
    shards.mkdir()
    (shards / "unfinished.safetensors").write_bytes(bytes(100))
    before, names, used = contents(recorded.store), set(recorded.store.rglob("*")), disk_used(recorded.store)
    said = cli("gc", "--all", "--dry-run", "--json").answer
    assert (contents(recorded.store), set(recorded.store.rglob("*"))) == (before, names)
    assert [said[kind] for kind in ("versions", "sessions", "leftovers")] == [[str(old)], [str(session)], [str(shards)]]
    assert cli("gc", "--all", "--json").answer == said | {"dry_run": False}
    assert used - disk_used(recorded.store) == said["bytes"]
    assert cli("verify").exit_code == 0


def test_a_session_stays_while_a_kept_version_needs_it(recorded, cli, old):
    session = session_of(recorded, old, FIRST)
    assert cli("gc", "--json").answer["bytes"] == 0
    assert cli("gc", "--set", "keep=1", "--json").answer["sessions"] == [str(session)]


def test_no_session_goes_while_a_file_is_unread(recorded, cli, old):
    recorded.record("back.npz", 0)
    answer = cli("gc", "--all", "--json").answer
    assert (answer["versions"], answer["sessions"]) == ([str(old)], [])


def test_the_users_own_files_stay(recorded, cli, old):
    shutil.copytree(old, recorded.store / "datasets/best")
    for name in ("notes.txt", "datasets/notes.txt", "sessions/mine/session.json", f"sessions/{'a' * 20}/notes.txt"):
        (recorded.store / name).parent.mkdir(exist_ok=True)
        (recorded.store / name).write_text("mine")
    (old / "model.pt").write_text("weights")
    before = contents(recorded.store)
    assert "holds your model.pt" in cli("gc", "--all").stderr
    assert contents(recorded.store) == before
    (old / "model.pt").unlink()
    assert cli("gc", "--all", "--json").answer["versions"] == [str(old)]


@pytest.mark.parametrize(("empty", "keep_missing"), [(False, "false"), (True, "false"), (True, "true")])
def test_nothing_goes_when_the_capture_folder_is_missing_or_empty(recorded, cli, old, empty, keep_missing):
    shutil.rmtree(recorded.captures)
    if empty:
        recorded.captures.mkdir()
    before = contents(recorded.store)
    assert cli("gc", "--all", "--set", f"keep_missing={keep_missing}").exit_code == 1
    assert contents(recorded.store) == before


@pytest.mark.slow
@pytest.mark.parametrize("file", ["tags.json", "archive.json", "datasets/LATEST", "datasets/{new}/manifest.json"])
def test_no_version_goes_when_what_protects_one_is_damaged(recorded, cli, old, file):
    (new,) = published(recorded) - {old}
    (recorded.store / file.format(new=new.name)).write_text("{")
    cli("gc", "--all")
    assert old in published(recorded)
