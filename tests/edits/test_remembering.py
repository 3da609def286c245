"""A cut keeps all its rows, whatever a build remembered, and takes no others."""

import cProfile
import pstats
import shutil

import numpy as np
import pytest

from playmill.edits.file import Edit
from support.editing import game, joined, part, play, rows_of, table, with_anchor, write_edits

LONG, ABORTED = play(0, (220,)), game(0, 10)


def assert_cut(project, editor, arrays, kept, gone, path="a.npz"):
    """Records the rows `kept` of the arrays, and checks that the version lacks those in `gone` and no others."""
    project.record_arrays(path, **part(arrays, kept))
    assert kept[editor.build().rows[path]].tolist() == [row for row in kept if row not in gone]


@pytest.mark.parametrize("lengths", [(220,), (160, 20, 40)])
@pytest.mark.parametrize("states", [[np.r_[:170]], [np.r_[160:220]], [np.r_[:170], np.r_[:140], np.r_[:190]]])
def test_a_cut_is_whole_again_when_its_file_is_restored(project, editor, lengths, states):
    arrays = play(0, (*lengths, 30))
    project.record_arrays("a.npz", **part(arrays, slice(220)))
    editor.cut("a.npz", rows=(150, 200))
    editor.build()
    for kept in (*states, np.r_[:250], np.r_[:220]):
        assert_cut(project, editor, arrays, kept, range(150, 200))


@pytest.mark.parametrize("lengths", [(220,), (160, 20, 40)])
def test_a_cut_that_is_first_built_while_its_file_is_short_takes_its_other_rows_later(project, page, lengths):
    arrays = play(0, lengths)
    project.record_arrays("a.npz", **arrays)
    page.cut("a.npz", rows=(150, 200))
    on_the_page = (project.folder / "edits.toml").read_text()
    for text in (on_the_page, table(recording="a.npz", rows=[150, 200])):
        shutil.rmtree(project.store)
        write_edits(project, text)
        for stop in (170, 190, 220):
            assert_cut(project, page, arrays, np.r_[:stop], range(150, 200))


def test_a_cut_that_release_2_remembers_shrunken_is_whole_again(project, release_2):
    paths = ("end.npz", "start.npz", "trimmed.npz", "page.npz")
    for seed, path in enumerate(paths):
        project.record_arrays(path, **play(seed, (220,)))
    version = project.build()
    assert [rows_of(version, path) for path in paths] == [[*range(150), *range(200, 220)]] * 4


def test_an_upgrade_keeps_each_cut_where_release_2_had_followed_it(project, page, release_2):
    version = project.build()
    for path in ("end.npz", "start.npz", "trimmed.npz", "page.npz"):
        assert rows_of(version, path) == rows_of(release_2, path)
    assert_cut(project, page, play(1, (220,)), np.r_[:220], range(150, 200), "start.npz")


def test_a_cut_follows_its_steps_into_both_halves_of_a_split_file(project, page):
    project.record_arrays("a.npz", **LONG)
    page.cut("a.npz", rows=(80, 140))
    page.build()
    project.record_arrays("b.npz", **part(LONG, slice(100, None)) | {"episode_starts": np.arange(120) == 0})
    assert_cut(project, page, LONG, np.r_[:100], range(80, 140))
    assert page.build().rows["b.npz"] == list(range(40, 120))


def test_a_cut_follows_a_trim_in_a_game_with_few_states(project, editor):
    steps = np.random.default_rng(0).integers(0, 2, (400, 2))
    arrays = {"obs": np.float32(steps[:, :1]), "actions": steps[:, 1]}
    project.record_arrays("a.npz", **arrays)
    editor.cut("a.npz", rows=(200, 210))
    for kept in (np.r_[100:400], np.r_[205:400], np.r_[50:400]):
        assert_cut(project, editor, arrays, kept, range(200, 210))


@pytest.mark.parametrize("has_other_play", [False, True])
@pytest.mark.parametrize("scope", [{}, {"episode": 0}, {"rows": (0, 10)}])
def test_the_cut_of_an_aborted_episode_does_not_pass_to_the_next_good_one(project, editor, scope, has_other_play):
    project.record_arrays("other.npz", **(game(1, 90) if has_other_play else play(1)))
    project.record_arrays("aborted.npz", **ABORTED)
    editor.cut("aborted.npz", **scope)
    (project.captures / "aborted.npz").unlink()
    project.record_arrays("good.npz", **game(2, 100))
    assert editor.build().rows["good.npz"] == list(range(100))
    project.record_arrays("aborted.npz", **game(3, 80))
    assert editor.build().rows["aborted.npz"] == list(range(80))


@pytest.mark.parametrize("first", [ABORTED, game(0, 100)], ids=["aborted", "played on"])
def test_a_cut_in_an_opening_does_not_pass_to_the_episode_that_takes_its_place(project, editor, first):
    project.record_arrays("a.npz", **joined(game(1, 90), first))
    editor.cut("a.npz", rows=(90, 95))
    project.record_arrays("a.npz", **joined(game(1, 90), game(2, 100)))
    assert editor.build().rows["a.npz"] == list(range(190))


@pytest.mark.parametrize("copied", [slice(60), slice(40), slice(10, 50)])
def test_the_cut_of_a_deleted_copy_never_takes_its_original(project, editor, copied):
    project.record_arrays("a.npz", **joined(play(0), play(1)))
    project.record_arrays("copy.npz", **part(play(0), copied))
    editor.cut("copy.npz")
    (project.captures / "copy.npz").unlink()
    assert len(editor.build().rows["a.npz"]) == 120
    (project.captures / "a.npz").unlink()
    project.record_arrays("b.npz", **joined(play(0), play(1), play(2)))
    assert len(editor.build().rows["b.npz"]) == 180


def test_a_cut_does_not_pass_to_an_equal_episode_of_its_own_file(project, page):
    project.record_arrays("a.npz", **joined(play(0), play(1), play(0)))
    page.cut("a.npz", episode=0)
    page.build()
    project.record_arrays("a.npz", **joined(play(1), play(0)))
    assert len(page.build().rows["a.npz"]) == 120


def work_of_status(project, cuts, trimmed):
    """Counts the function calls, and the reads of a session's rows, for cuts that alternate between two files."""
    shutil.rmtree(project.store, ignore_errors=True)
    plays = {f"{seed}.npz": play(seed, (10 * cuts,)) for seed in range(2)}
    for path, arrays in plays.items():
        project.record_arrays(path, **arrays)
    write_edits(project, *(table(recording=f"{n % 2}.npz", rows=[10 * n, 10 * n + 3]) for n in range(cuts)))
    project.build()
    if trimmed:
        project.record_arrays("0.npz", **part(plays["0.npz"], slice(15, None)))
        project.verdicts()
    with cProfile.Profile() as profile:
        _ = project.look().merged
    stats = pstats.Stats(profile)
    return stats.total_calls, sum(calls for (*_, name), (calls, *_) in stats.stats.items() if name == "read_rows")


@pytest.mark.parametrize("trimmed", [False, True])
def test_placing_reads_no_file_again_for_each_cut_and_its_work_is_linear(project, trimmed):
    (few_calls, few_reads), (calls, reads) = (work_of_status(project, cuts, trimmed) for cuts in (50, 200))
    assert 0 < reads == few_reads
    assert calls < 4.5 * few_calls


def work_of_lost_page_cuts(project, count):
    """Counts the function calls that a new store makes to look for cuts whose episodes all open alike, and are gone."""
    shutil.rmtree(project.store, ignore_errors=True)
    project.record_arrays("kept.npz", **joined(*(game(n, 50) for n in range(count))))
    project.record_arrays("gone.npz", **joined(*(game(count + n, 50 + n) for n in range(count))))
    recordings = project.read().hashed_recordings
    cuts = [with_anchor(Edit(decision="cut", recording="gone.npz", episode=n), recordings) for n in range(count)]
    write_edits(project, *(table(**each.model_dump(exclude_none=True)) for each in cuts))
    (project.captures / "gone.npz").unlink()
    with cProfile.Profile() as profile:
        _ = project.look().merged
    return pstats.Stats(profile).total_calls


def test_looking_for_lost_cuts_is_linear_in_a_game_with_a_fixed_opening(project):
    few, many = (work_of_lost_page_cuts(project, count) for count in (50, 200))
    assert many < 4.5 * few
