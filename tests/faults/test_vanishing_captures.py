"""A capture folder on a drive that is unplugged."""

import pytest

from faults.running import contents, flags, invoke, refusal, run
from playmill.sessions import ingest


def unplug(project, leaves_the_mount_point):
    project.captures.rename(project.folder / "unplugged")
    if leaves_the_mount_point:
        project.captures.mkdir()


def kept(project):
    return [contents(project.store / name) for name in ("datasets", "sessions", "splits")]


@pytest.mark.parametrize("empty", [False, True])
def test_nothing_is_published_or_deleted_by_run_or_gc(recorded, empty):
    recorded.build()
    before = contents(recorded.store)
    unplug(recorded, empty)
    for command in ("run", "gc"):
        line = refusal(invoke(command, *flags(recorded.captures, recorded.store)))
        assert ("holds no recording" if empty else "does not exist") in line
    assert contents(recorded.store) == before


@pytest.mark.parametrize("empty", [False, True])
@pytest.mark.slow
def test_nothing_is_published_or_deleted_when_it_goes_in_the_middle_of_a_run(recorded, monkeypatch, empty):
    recorded.build()
    before, read = kept(recorded), ingest.read
    recorded.record("2020-04-03/0.npz", seed=7)

    def read_unplugged(*arguments):
        unplug(recorded, empty)
        return read(*arguments)

    monkeypatch.setattr(ingest, "read", read_unplugged)
    result = run(recorded)
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("The capture folder")
    assert kept(recorded) == before
