from types import SimpleNamespace

from playmill.runtime import progress


def test_long_work_is_logged_now_and_then_with_the_time_left_at_its_pace_once_under_way(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 5)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 1000, 1015, 1017, 1060]).__next__))
    lines = []
    with progress.LoggedProgress(lines.append).task("Writing shards", 8) as advance:
        for amount in (1, 1, 1, 5):
            advance(amount)
    assert lines == ["Writing shards: 25%, 0:01:30 left"]
