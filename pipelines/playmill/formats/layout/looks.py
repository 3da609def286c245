"""Tells what one member looks like, by its name and its values: an image, a clock, a key, a feature and so on."""

import re

import numpy as np

from playmill.formats.containers.member import Member, as_text
from playmill.formats.containers.pictures import holds_pictures, names_pictures
from playmill.formats.layout import names
from playmill.formats.values import EARLIEST_UNIX_TIME
from playmill.tables.columns import Array

MOST_CLASSES = 256
_DATE_OR_TIME = re.compile(r"[0-9]{1,4}([-/:])[0-9]{1,2}\1[0-9]")
_FEWEST_ROWS_TO_COMPARE = 20


def is_image(member: Member) -> bool:
    return len(member.shape) > 2 or names_pictures(member) or holds_pictures(member)


def is_column(member: Member) -> bool:
    return member.is_numeric and len(member.shape) == 1 and member.rows > 0


def is_clock(member: Member) -> bool:
    """Tells whether a member holds times: by its name, or since it has dates, or numbers that count up from 1970."""
    if names.is_timestamp(member.name) and len(member.shape) <= 2:
        return True
    if member.shape[1:] not in ((), (1,)) or not member.rows:
        return False
    if member.is_text:
        return names.is_clock(member.name) or bool(_DATE_OR_TIME.match(as_text(next(member.entries()))))
    may_be_unix = member.is_numeric and member.dtype.itemsize == 8 and member.read()[0].item() >= EARLIEST_UNIX_TIME
    return (may_be_unix or names.is_clock(member.name)) and rises(member)


def rises(member: Member) -> bool:
    """Tells whether a column of numbers seldom falls, as a clock does only when it starts again."""
    return member.is_numeric and 10 * int(np.count_nonzero(np.diff(member.with_gaps()) < 0)) <= member.rows


def counts_rows(member: Member) -> bool:
    """Tells whether a column only numbers the rows or times them, since it rises at every step, and about evenly."""
    if not is_column(member) or member.rows < 3:
        return False
    steps = np.diff(member.read().astype(np.float64))
    usual = np.median(steps)
    return bool(usual > 0 and np.mean(abs(steps - usual) < usual / 2) > 0.9)


def is_shuffled(member: Member) -> bool:
    """Tells whether a column numbers the steps, and jumps back and forth, as in a table that was shuffled."""
    words, is_index = names.words_in(member.name), member.name == "column_0"
    is_named = names.is_counter(member.name) and not words.isdisjoint(("frame", "step", "tick", "unnamed"))
    if not ((is_named or is_index) and is_column(member) and member.dtype.kind in "iu"):
        return False
    numbers = member.with_gaps()
    count = len(np.unique(numbers))
    is_dense = count >= _FEWEST_ROWS_TO_COMPARE and np.ptp(numbers) < 2 * count and (is_named or count == member.rows)
    return bool(is_dense and 3 * np.count_nonzero(np.diff(numbers) < 0) > member.rows)


def is_bookkeeping(member: Member) -> bool:
    """Tells whether a member says only which row this is, or holds other things that nobody trains on."""
    if names.is_positional(member.name) and (counts_rows(member) or is_shuffled(member)):
        return True
    is_whole = is_column(member) and member.dtype.kind in "iu" and member.rows >= _FEWEST_ROWS_TO_COMPARE
    if is_whole and (np.diff(member.with_gaps()) == 1).all():
        return True
    is_counter = len(member.shape) == 1 and names.is_counter(member.name)
    return (
        is_counter
        or names.is_under(member.name, (*names.BOOKKEEPING, *names.OTHER_ROLES["next_observations"]))
        or is_clock(member)
    )


def is_a_key(member: Member) -> bool:
    """Tells whether a column is named after a key or what one does, such as `w` or `jump`, and holds only 0 and 1."""
    return is_column(member) and names.is_key(member.name) and is_binary(member)


def is_binary(member: Member) -> bool:
    return bool(np.isin(np.nan_to_num(member.read()), (0, 1)).all())


def is_of_a_device(member: Member) -> bool:
    """Tells whether a member's name says that it comes from a keyboard, a mouse or a gamepad, as `key_w` does."""
    if len(member.shape) > 2 or not names.names_a_device(member.name):
        return False
    # `key_x` and `button_distance` may say where a thing in the game is.
    return member.is_numeric and (names.is_axis(member.name) or (member.rows > 0 and is_binary(member)))


def holds_words(member: Member) -> bool:
    """Tells whether a column of text repeats a few words, as classes do and as notes and dates do not."""
    if not member.is_text or len(member.shape) != 1 or is_image(member):
        return False
    return len(set(member.texts())) <= min(MOST_CLASSES, max(2, member.rows // 2))


def could_be_seen_or_done(member: Member) -> bool:
    """Tells whether a member could be an observation or an action."""
    is_usable = member.is_numeric or is_image(member) or holds_words(member) or member.is_meant_as_numbers()
    return member.rows > 1 and is_usable and not is_bookkeeping(member)


def features_among(members: list[Member]) -> list[Member]:
    """Returns the members with numbers that the player could have known before acting: no controls or outcomes."""
    return [
        each
        for each in before_the_action(members)
        if each.is_meant_as_numbers()
        and not (is_bookkeeping(each) or is_a_key(each) or is_of_a_device(each))
        and not names.gives_the_answer_away(each.name)
    ]


def before_the_action(members: list[Member]) -> list[Member]:
    """Leaves out each member such as `next_x` or `x_after` that lies beside `x`."""
    every_name = {each.name.lower() for each in members}
    return [each for each in members if names.before_the_action(each.name) not in every_name]


def is_relabelling_of(one: Member, other: Member) -> bool:
    """Tells whether two columns are the same but for their spelling, as `left`, `up`, `left` and 3, 1, 3 are."""
    if one.shape != other.shape or len(one.shape) != 1 or one.rows < _FEWEST_ROWS_TO_COMPARE:
        return False
    first, second = map(_first_rows_with_its_values, (one, other))
    if np.array_equal(first, np.arange(one.rows)):  # Any two columns with no repeated value would match.
        return one.is_numeric and other.is_numeric and np.array_equal(one.read(), other.read())
    # A value that shows on only a few rows, as a jump does, may truly follow from one feature.
    return np.array_equal(first, second) and 1 < int(np.count_nonzero(first)) < one.rows - 1


def _first_rows_with_its_values(member: Member) -> Array:
    """Returns, for each row, the first row that has the same value."""
    values = np.array(member.texts()) if member.is_text else member.read()
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(firsts[which])
