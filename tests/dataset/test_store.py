import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from playmill.storage.files import put_in_place
from playmill.storage.store import Store


def test_a_second_writer_says_that_it_waits_and_goes_on_after_the_first(tmp_path):
    waiting, events = threading.Event(), []

    def write_second():
        with Store(tmp_path).writing(on_wait=lambda _: waiting.set()):
            events.append("second")

    with ThreadPoolExecutor() as pool, Store(tmp_path).writing(on_wait=pytest.fail):
        pool.submit(write_second)
        assert waiting.wait(30)
        events.append("first")
    assert events == ["first", "second"]


def test_the_next_writer_clears_what_a_dead_run_left_staged(tmp_path):
    store = Store(tmp_path)
    with store.staging() as folder:
        (folder / "half").touch()
        with store.writing(on_wait=pytest.fail):
            assert not folder.exists()


def test_a_build_that_fails_at_the_last_step_shows_nothing_and_leaves_latest(recorded, monkeypatch):
    def fail(*_, **__):
        raise OSError("The disk is full.")

    version = recorded.build()
    monkeypatch.setattr("playmill.publishing.tables.write_in_pieces", fail)
    with pytest.raises(OSError, match="full"):
        recorded.build(dtype="float32")
    assert {path.name for path in version.parent.iterdir()} == {"LATEST", version.name}
    assert Store(recorded.store).latest() == version


def test_a_task_that_outlives_its_run_cannot_put_a_half_deleted_folder_in_place(tmp_path, monkeypatch):
    store, real_unlink = Store(tmp_path), os.unlink
    with store.staging() as straggler:
        for name in "ab":
            (straggler / name).touch()

        def unlink_and_let_it_finish(*arguments, **options):
            real_unlink(*arguments, **options)
            with suppress(FileNotFoundError):
                put_in_place(straggler, tmp_path / "session")

        monkeypatch.setattr(os, "unlink", unlink_and_let_it_finish)
        with store.writing(None):
            assert not (tmp_path / "session").exists()
