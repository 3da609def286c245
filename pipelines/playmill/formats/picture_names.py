"""Takes the names of a set of screenshots apart, to find each one's session, its place in time, and its action.

A name is a row of *fields*: the numbers in it, and the words between them, as in `duck_1_14.png` or `14_0.25.jpg`.
"""

import calendar
import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from playmill.formats.layout import names
from playmill.formats.pairing import stem_of
from playmill.tables.columns import Array

_FIELD = re.compile(
    r"(?P<list>\[[^\]]*\])"
    r"|(?P<id>(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}(?<![0-9]{16}))(?![0-9a-z]))"
    r"|(?P<date>(20\d\d)\D?([01]\d)\D?([0-3]\d)\D([0-2]\d)\D?([0-5]\d)\D?([0-5]\d)(?:[._-](\d{3}|\d{6}))?(?!\d))"
    r"|(?P<number>(?:(?<![^_ ,=-])-)?[0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)",
    re.IGNORECASE,
)
_MARKS = " _-.=,()"
_EARLIEST_UNIX_TIME = 1e9
_FEWEST_STEPS_OF_A_SESSION = 20
_CONTROLS = (*names.ACTIONS, *names.LABELS, *names.BUTTONS, *names.AMOUNTS)


class _Field(NamedTuple):
    word: str
    """The word that stands before the field in every name, such as `steer` in `steer_0.25`, or ""."""
    values: Array


class Screenshots(NamedTuple):
    """What the names of some screenshots say. Every array follows the order of `pictures`."""

    pictures: list[str]
    """The names that are like most others, in the order of play if there is one."""
    columns: dict[str, Array]
    """The words and numbers that may be actions, by the name of the member that they become."""
    sessions: Array
    places: Array | None
    """Each picture's number or Unix time, or None if the names give no order in time."""


def take_apart(pictures: Sequence[str], classes: Sequence[str] | None = None) -> Screenshots:
    """Reads the names of `pictures`, which are in natural order. `classes` has their actions, if folders give those."""
    parsed = [_split(stem_of(name.rpartition("/")[2])) for name in pictures]
    ((usual, count),) = Counter(kinds for kinds, _ in parsed).most_common(1)
    if classes is not None and count < len(pictures):
        return Screenshots(list(pictures), {"label": np.array(classes)}, np.zeros(len(pictures), int), None)
    kept = [at for at, (kinds, _) in enumerate(parsed) if kinds == usual]
    numbers, words = _fields(usual, [parsed[at][1] for at in kept])
    counter, session = _counter_and_session(numbers, [] if classes else words, len(kept))
    order = np.arange(len(kept)) if counter is None else np.lexsort((counter, session))
    if counter is None:  # Numbers that start again in each class still leave the sessions apart.
        session = next(
            (
                each.values
                for each in numbers[:-1]
                if _count(each.values) * _FEWEST_STEPS_OF_A_SESSION <= len(kept) and each.values.dtype.kind == "i"
            ),
            session,
        )
        order = np.argsort(session, kind="stable")
    if classes:
        columns = {"label": np.array(classes)[order]}
    else:
        fields = [each for each in (*words, *numbers) if each.values is not counter and each.values is not session]
        columns = _columns(
            [each._replace(values=each.values[order]) for each in fields], is_in_order=counter is not None
        )
    is_time = counter is not None and _is_time(counter[order], session[order], columns)
    return Screenshots(
        [pictures[kept[at]] for at in order],
        columns,
        session[order],
        counter[order] if is_time and counter is not None else None,
    )


def _split(stem: str) -> tuple[tuple[str, ...], list[str]]:
    """Returns the kind of each field in a name, and its texts: those before, between and after the fields too."""
    kinds, texts, start = [], [], 0
    for found in _FIELD.finditer(stem):
        kind, text = found.lastgroup or "", found[0]
        if kind == "date":
            *moment, fraction = found.groups()[3:10]
            kind, text = "number", f"{calendar.timegm(tuple(map(int, moment)))}.{fraction or 0}"
        kinds.append(kind)
        texts += [stem[start : found.start()].strip(_MARKS), text]
        start = found.end()
    return tuple(kinds), [*texts, stem[start:].strip(_MARKS)]


def _fields(kinds: tuple[str, ...], rows: list[list[str]]) -> tuple[list[_Field], list[_Field]]:
    """Returns the fields of numbers, and those of words or lists. One that never changes counts only as a control."""
    numbers, words, word = [], [], ""
    for at, texts in enumerate(zip(*rows, strict=True)):
        kind, varies = kinds[at // 2] if at % 2 else "words", len(set(texts)) > 1
        if kind == "words":
            word = "" if varies else re.split(r"[\W_]", texts[0])[-1].lower()
            words += [_Field("", np.array(_without_shared_words(texts)))] if varies else []
        elif kind == "list":
            words.append(_Field("", _of_lists(texts)))
        elif kind == "number" and (varies or names.is_called(word, _CONTROLS)):
            is_whole = all(text.lstrip("-").isdigit() and len(text) < 20 for text in texts)
            numbers.append(_Field(word, np.array(list(map(int if is_whole else float, texts)))))
    return numbers, words


def _without_shared_words(texts: Sequence[str]) -> list[str]:
    """Takes off the words that all the texts start or end with, so `frame_left` and `frame_up` give `left` and `up`."""
    split = {text: re.split(r"(?<=[_ -])|(?=[_ -])", text) for text in set(texts)}
    start, end = (
        len(
            list(
                takewhile(
                    lambda parts: len(set(parts)) == 1, zip(*(each[::step] for each in split.values()), strict=False)
                )
            )
        )
        for step in (1, -1)
    )
    return ["".join(split[text][start : len(split[text]) - end]).strip(_MARKS) for text in texts]


def _of_lists(texts: Sequence[str]) -> Array:
    """Returns lists such as `[0, 1, 0]` as rows of numbers, and others, such as `['w', 'a']`, as they are."""
    try:
        rows = np.array([re.split(r"[\s,_]+", text.strip("[] ")) for text in texts], np.float64)
    except ValueError:
        return np.array(texts)
    return rows if any("." in text for text in texts) else rows.astype(np.int64)


def _counter_and_session(numbers: list[_Field], words: list[_Field], count: int) -> tuple[Array | None, Array]:
    """Finds the field that numbers the pictures, and the one within whose values it does so if it starts again."""
    one_session = np.zeros(count, int)
    counting = [
        values
        for word, values in numbers
        if (values.dtype.kind == "i" or values.min() >= _EARLIEST_UNIX_TIME) and not names.is_called(word, _CONTROLS)
    ]
    if not counting:
        return None, one_session
    counter = max(counting, key=_count)
    if _count(counter) == count:
        return counter, one_session
    # A lone word is the action, but of several, the first may name the player.
    for session in [each for each in counting if each is not counter] + [each.values for each in words[:-1]]:
        if session.ndim == 1 and len(set(zip(session.tolist(), counter.tolist(), strict=True))) == count:
            return counter, session
    return None, one_session


def _columns(fields: list[_Field], *, is_in_order: bool) -> dict[str, Array]:
    """Returns the fields that may be actions, by name: words, and numbers that come back to earlier values."""
    words = [each.values for each in fields if each.values.dtype.kind == "U" or each.values.ndim > 1]
    columns = {"label" if len(words) == 1 else f"column_{at}": each for at, each in enumerate(words)}
    for at, (word, values) in enumerate(fields):
        is_number = values.dtype.kind != "U" and values.ndim == 1
        goes_up_and_down = is_number and (values.dtype.kind == "f" or is_in_order) and (np.diff(values) < 0).any()
        if is_number and (names.is_called(word, _CONTROLS) or goes_up_and_down):
            is_named = (
                word and word not in columns and not names.is_counter(word) and not names.is_called(word, names.IMAGES)
            )
            columns[word if is_named else f"column_{at}"] = values
    return columns


def _is_time(counter: Array, sessions: Array, columns: dict[str, Array]) -> bool:
    """Tells whether a rising counter follows time, and is neither random nor given out one class after another."""
    steps = np.diff(counter)[sessions[1:] == sessions[:-1]]
    is_even = len(steps) and (counter.min() >= _EARLIEST_UNIX_TIME or np.mean(steps <= 1.5 * np.median(steps)) >= 0.75)
    labels = columns.get("label", np.zeros(0))
    is_by_class = labels.ndim == 1 and 1 < _count(labels) == 1 + np.count_nonzero(labels[1:] != labels[:-1])
    return bool(is_even) and not is_by_class


def _count(values: Array) -> int:
    return len(np.unique(values))
