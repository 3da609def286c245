import random

import pytest

from playmill.edits.changing import Change, change_edits
from playmill.edits.file import Edit, read_edits
from playmill.model.errors import SettingsError
from support.editing import add_edit, remove_edit

BY_HAND = """\
# Ours.
[[cut]]
recording = "a.npz"   # the first
rows = [1, 2]

# About the dark one.
[[dismiss]]
recording = 'b.npz'
kind = "darker"
note = '''
[[cut]]'''
"""
NEW = Edit(decision="note", recording='"  é\\\x7f.npz', episode=0, note="two\nlines\n[[cut]]")


@pytest.fixture
def settings(project):
    return project.settings()


@pytest.mark.parametrize("text", [BY_HAND, BY_HAND.replace("\n", "\r\n"), ""])
def test_adding_and_removing_leaves_the_file_as_it_was(settings, text):
    settings.edits.write_bytes(text.encode())
    before = read_edits(settings.edits)
    assert [add_edit(NEW, settings) for _ in range(2)] == [True, False]
    assert read_edits(settings.edits) == [*before, NEW]
    assert [remove_edit(NEW, settings) for _ in range(2)] == [True, False]
    assert settings.edits.read_bytes() == text.encode()


def test_removing_an_edit_keeps_the_comments_around_it(settings):
    settings.edits.write_text(BY_HAND)
    remove_edit(read_edits(settings.edits)[0], settings)
    assert settings.edits.read_text() == "# Ours.\n" + BY_HAND[BY_HAND.index("# About") :]


def test_a_file_that_cannot_be_changed_by_its_lines_is_left_alone(settings):
    settings.edits.write_text(text := 'note = [{recording = "a.npz"}]')
    with pytest.raises(SettingsError, match="by hand"):
        add_edit(NEW, settings)
    assert settings.edits.read_text() == text


def test_nothing_is_written_into_the_captures(project):
    with pytest.raises(SettingsError, match="inside the captures"):
        add_edit(NEW, project.settings(edits="captures/edits.toml"))
    assert not list(project.captures.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[cut]\nrecording = "a"', r"must start with \[\[cut\]\]"),
        ('[[cuts]]\nrecording = "a"', "has 'cuts'"),
        ('[[cut]]\nrecording = "a"\nrow = [1, 2]', "number 1: there is no key 'row'. Did you mean rows"),
        ('[[cut]]\nrecording = "a"\nrows = [5, 5]', r"rows cannot be \[5, 5\]"),
        ('[[cut]]\nrecording = "a"\nrows = [5, -1]', "start below stop"),
        ('[[cut]]\nrecording = "a"\nrows = [1.5, 4]', "whole numbers"),
        ('[[cut]]\nrecording = "a"\nrows = [1, 4]\nepisode = 0', "both rows and episode"),
        ('[[cut]]\nrecording = "a"\nkind = "frozen"', "only a dismiss has a kind"),
        ("[[cut]]\nrows = [1, 4]", "needs a recording"),
        ('[[dismiss]]\nrecording = "a"', "needs the kind"),
        ('[[cut]]\nrecording = "day\\new.npz"', "backslash"),
        ("<<<<<<< HEAD", "not valid TOML"),
    ],
)
def test_a_wrong_edit_is_named(settings, text, message):
    settings.edits.write_text(text)
    with pytest.raises(SettingsError, match=message):
        read_edits(settings.edits)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_change_of_many_edits_does_what_lists_would_and_its_undo_restores_their_order(settings, newline):
    chance = random.Random(0)
    pool = [Edit(decision="cut", recording="a.npz", episode=number) for number in range(4)]
    pool += [Edit(decision="label", recording="a.npz", columns={"qualité": number, "task": "#"}) for number in range(5)]
    settings.edits.write_bytes(BY_HAND.replace("\n", newline).encode())

    def in_file():
        return sorted(read_edits(settings.edits), key=lambda edit: edit.decision)

    for _ in range(40):
        before, remove, add = in_file(), chance.sample(pool, chance.randrange(4)), chance.sample(pool, 2)
        kept = [each for each in before if each not in remove and not (each in add and each.columns)]
        expected = sorted(kept + [each for each in add if each not in kept], key=lambda edit: edit.decision)
        undo = change_edits(Change(remove, add), settings)
        assert (in_file(), undo is None) == (expected, expected == before)
        if undo and chance.random() < 0.5:
            change_edits(undo, settings)
            assert in_file() == before
    text = settings.edits.read_bytes().decode()
    assert f"# About the dark one.{newline}[[dismiss]]" in text
    assert text.count("\n") == text.count(newline)


def test_a_label_of_another_kind_than_its_column_is_not_written(settings):
    add_edit(Edit(decision="label", recording="a.npz", columns={"level": 1}), settings)
    text = settings.edits.read_text()
    for recording, value in ("b.npz", "one"), ("a.npz", True):
        with pytest.raises(SettingsError):
            add_edit(Edit(decision="label", recording=recording, columns={"level": value}), settings)
    assert settings.edits.read_text() == text
