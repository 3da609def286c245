"""Other tests do not wait for the disk. This one checks that a power cut could not leave a torn version."""

import os
import sys

import pytest

from upkeep.tools import contents


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot sync a folder")
def test_what_a_store_must_not_lose_is_on_the_disk_before_latest_names_the_version(project, monkeypatch):
    for seed in range(3):
        project.record(f"{seed}.npz", seed)
    synced_before, synced_after, pointer = set(), set(), project.store / "datasets/LATEST"

    def note(descriptor):
        (synced_after if pointer.exists() else synced_before).add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    version = project.build()
    sessions = contents(project.store / "sessions")
    kept = [version, *version.rglob("*"), *sessions, *project.store.glob("splits/*"), pointer]
    assert len(kept) > 30
    assert [path for path in kept if path.stat().st_ino not in synced_before] == []
    assert pointer.parent.stat().st_ino in synced_after
