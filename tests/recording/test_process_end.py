"""What becomes of an episode when its process forks, is stopped or ends. Each game is a real process."""

import os
import signal
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="this needs fork and signals")

START = """
import multiprocessing, os, signal, sys, threading
import numpy as np
import playmill

signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The test runner may have passed it down as ignored.

def play(game, player, steps):
    for step in steps:
        game.add(np.append([player, step], np.random.default_rng([player, step]).random(30)), 0)

def on_a_thread_that_outlives_the_main_one(work):
    threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
"""


def run(project, script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", START + dedent(script)]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=60)


def episodes(project):
    """Each file as (player, steps), once NumPy has checked it and every number in it is the one that was played."""
    found = []
    for file in project.captures.glob("*/*"):
        with np.load(file) as saved:
            rows, actions = saved["observations"], saved["actions"]
        player, first = map(int, rows[0, :2])
        steps = range(first, first + len(actions))
        played = [[player, step, *np.random.default_rng([player, step]).random(30)] for step in steps]
        np.testing.assert_array_equal(rows, played)
        found.append((player, len(steps)))
    return sorted(found)


@posix
@pytest.mark.parametrize("child_ends", ["after the parent's episode", "during it"])
def test_a_forked_child_that_merely_exits_leaves_the_parents_episode_alone(project, child_ends):
    result = run(
        project,
        f"""
        gate, opener = os.pipe()
        def let_the_child_end():
            os.write(opener, b"1")
            assert os.wait()[1] == 0
        with playmill.Recorder("captures") as game:
            play(game, 1, range({1500 if child_ends == "during it" else 10}))
            if not os.fork():
                signal.alarm(20)
                os.read(gate, 1)
                sys.exit()
            if {child_ends == "during it"}:
                let_the_child_end()
            play(game, 1, range({1500 if child_ends == "during it" else 10}, 2500))
        if {child_ends != "during it"}:
            let_the_child_end()
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert episodes(project) == [(1, 2500)]


@posix
@pytest.mark.parametrize(
    "child",
    [
        "play(game, 2, range(1200)), game.end_episode()",
        "play(game, 2, range(1200))",
        "play(game, 2, range(9)), on_a_thread_that_outlives_the_main_one(lambda: play(game, 2, range(9, 1200)))",
    ],
    ids=["ends its episode", "just returns", "plays on in a thread"],
)
def test_a_child_records_its_own_episodes_with_the_recorder_that_it_inherits(project, child):
    result = run(
        project,
        f"""
        with playmill.Recorder("captures") as game:
            play(game, 1, range(1100))
            child = multiprocessing.get_context("fork").Process(target=lambda: (signal.alarm(20), {child}))
            child.start()
            child.join()
            play(game, 1, range(1100, 1300))
        sys.exit(child.exitcode)
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert episodes(project) == [(1, 1300), (2, 1200)]


@pytest.mark.parametrize("made_on", ["the main thread", "its own thread"])
def test_a_game_on_a_thread_may_outlive_the_main_thread(project, made_on):
    result = run(
        project,
        f"""
        early = playmill.Recorder("captures") if {made_on == "the main thread"} else None
        def work():
            game = early or playmill.Recorder("captures")
            play(game, 1, range(2100))
            game.end_episode()
            play(game, 2, range(1100))
        on_a_thread_that_outlives_the_main_one(work)
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert episodes(project) == [(1, 2100), (2, 1100)]


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_stop_saves_every_episode_and_still_ends_the_process(project, name):
    result = run(
        project,
        f"""
        signal.signal(signal.{name}, signal.SIG_DFL)
        with playmill.Recorder("captures") as game, playmill.Recorder("captures") as other:
            has_played = threading.Event()
            threading.Thread(target=lambda: (play(other, 2, range(7)), has_played.set(), signal.pause())).start()
            play(game, 1, range(1100))
            has_played.wait()
            signal.raise_signal(signal.{name})
        """,
    )
    assert (result.returncode, result.stderr) == (-signal.Signals[name], "")
    assert episodes(project) == [(1, 1100), (2, 7)]


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGUSR1"])
def test_no_step_is_lost_at_whichever_line_of_the_recorder_a_signal_arrives(project, name):
    """A child is forked for each line that runs in the second step and in `end_episode`, and is signalled there.

    SIGUSR1 has a handler of the program's own, which closes the recorder and returns.
    """
    result = run(
        project,
        f"""
        import itertools
        signal.signal(signal.SIGINT, signal.default_int_handler)
        playmill.Recorder, np.random.default_rng
        def signalled_at(line):
            lines, was_signalled = itertools.count(), []
            def trace(frame, event, _):
                if event == "line" and frame.f_code.co_filename.endswith(("recorder.py", "episode.py")):
                    if next(lines) == line:
                        was_signalled.append(True)
                        signal.raise_signal(signal.{name})
                return trace
            signal.alarm(20)
            try:
                with playmill.Recorder("captures") as game:
                    signal.signal(signal.SIGUSR1, lambda *_: game.close())
                    play(game, line, [0])
                    sys.settrace(trace)
                    play(game, line, [1])
                    os.write(1, b"%d " % line if not was_signalled else b"")
                    game.end_episode()
                    sys.settrace(None)
            except (KeyboardInterrupt, ValueError):
                pass
            os._exit(len(was_signalled))
        for line in itertools.count():
            status = os.waitstatus_to_exitcode(os.waitpid(os.fork() or signalled_at(line), 0)[1])
            if not status:
                break
            assert status in (1, -signal.SIGTERM), status
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")
    took_both, saved = list(map(int, result.stdout.split())), dict(episodes(project))
    assert list(saved) == list(range(took_both[-1] + 1))
    assert [saved[line] for line in took_both] == [2] * len(took_both)
    assert len(took_both) > 10


@posix
def test_the_programs_own_handler_stays_and_a_closed_recorder_leaves_none(project):
    result = run(
        project,
        """
        playmill.Recorder("captures").close()
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        signal.signal(signal.SIGTERM, lambda *_: print("heard"))
        with playmill.Recorder("captures") as game:
            play(game, 1, range(3))
            signal.raise_signal(signal.SIGTERM)
            play(game, 1, range(3, 5))
        """,
    )
    assert (result.returncode, result.stdout, episodes(project)) == (0, "heard\n", [(1, 5)])


@posix
def test_a_child_that_is_terminated_as_it_starts_does_end(project):
    result = run(
        project,
        """
        with playmill.Recorder("captures") as game:
            play(game, 1, range(3))
            for _ in range(10):
                child = multiprocessing.get_context("fork").Process(target=lambda: (signal.alarm(5), signal.pause()))
                child.start()
                child.terminate()
                child.join()
                assert child.exitcode == -signal.SIGTERM
        """,
    )
    assert (result.returncode, result.stderr, episodes(project)) == (0, "", [(1, 3)])


@pytest.mark.parametrize(("ending", "saved"), [("os._exit(9)", []), ("raise KeyboardInterrupt", [(2, 1500)])])
def test_a_crash_loses_at_most_the_episode_in_progress(project, ending, saved):
    run(
        project,
        f"""
        game = playmill.Recorder("captures")
        play(game, 1, range(1100))
        game.end_episode()
        play(game, 2, range(1500))
        {ending}
        """,
    )
    assert episodes(project) == [(1, 1100), *saved]


@posix
@pytest.mark.parametrize("steps", [500, 3000], ids=["as it ends", "part-way"])
def test_a_disk_that_takes_no_more_costs_the_episode_and_says_so(project, steps):
    result = run(
        project,
        f"""
        import resource
        with playmill.Recorder("captures") as game:
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
            try:
                play(game, 1, range({steps}))
                game.end_episode()
            except playmill.PlaymillError as error:
                print(error)
            play(game, 2, range(5))
        """,
    )
    assert "This episode is lost" in result.stdout
    assert "File too large" in result.stdout
    assert episodes(project) == [(2, 5)]
