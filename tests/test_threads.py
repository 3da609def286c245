import threading
import time
from concurrent.futures import CancelledError

import pytest

from playmill.runtime.threads import made_ahead, run_tasks


def test_tasks_run_side_by_side_and_results_keep_the_order_of_the_items():
    finished, reports = [threading.Event() for _ in range(3)], []

    def finish_after_the_next(item, advance):
        assert all(later.wait(30) for later in finished[item + 1 :])
        advance(item)
        finished[item].set()
        return item * 10

    assert run_tasks(finish_after_the_next, range(3), 3, reports.append) == [0, 10, 20]
    assert reports == [2, 1, 0]


def test_no_more_threads_work_than_were_asked_for():
    pair = threading.Barrier(2, timeout=30)

    def name_the_thread(*_):
        pair.wait()
        return threading.get_ident()

    assert len(set(run_tasks(name_the_thread, range(10), 2, print))) == 2


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_the_running_tasks_before_it_is_raised(error):
    running, started, stopped = threading.Event(), [], []

    def task(item, advance):
        if item == 0:
            assert running.wait(30)
            raise error
        started.append(item)
        running.set()
        try:
            for _ in range(1000):
                advance(1)
                time.sleep(0.01)
        except CancelledError:
            stopped.append(item)

    with pytest.raises(error):
        run_tasks(task, range(4), 2, lambda _: None)
    assert 1 in started
    assert sorted(stopped) == sorted(started)


def test_results_made_ahead_keep_their_order_and_only_a_few_are_held():
    asked = []
    results = made_ahead(lambda item: item * 10, (asked.append(item) or item for item in range(20)), threads=2)
    assert (next(results), asked) == (0, [0, 1, 2])
    assert list(results) == list(range(10, 200, 10))
