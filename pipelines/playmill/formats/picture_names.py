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
from playmill.formats.values import EARLIEST_UNIX_TIME
from playmill.tables.columns import Array

_TIME_OF_DAY = r"[0-2]\d\D?[0-5]\d\D?[0-5]\d"
_FRACTION = r"[._-](?:\d{6}|\d{3})"
_FIELD = re.compile(
    r"(?P<list>\[[^\]]*\])"
    r"|(?P<id>(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}(?<![0-9]{16}))(?![0-9a-z]))"
    rf"|(?P<date>(?:20\d\d\D?[01]\d\D?[0-3]\d|[0-3]\d\D[0-3]\d\D20\d\d)\D{_TIME_OF_DAY}(?:{_FRACTION})?(?!\d))"
    rf"|(?P<time>[0-2]\d[-_.][0-5]\d[-_.][0-5]\d{_FRACTION}(?!\d))"
    r"|(?P<number>(?:(?<![^_ ,=-])-)?[0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)",
    re.IGNORECASE,
)
_COPY = re.compile(r"[ -]+copy( ?\(?[0-9]+\)?)?\.\w+$", re.IGNORECASE)
_MARKS = " _-.=,()"
LONGEST_USUAL_STEP = 1.5
"""A counter that moves by more than this many of its usual steps has skipped a number."""
_FEWEST_STEPS_OF_A_SESSION = 20
_CONTROLS = (*names.ACTIONS, *names.LABELS, *names.BUTTONS, *names.AMOUNTS)


class _Field(NamedTuple):
    word: str
    """The word that stands before the field in every name, such as `steer` in `steer_0.25`, or ""."""
    values: Array


class Numbering(NamedTuple):
    """How the files of a series are numbered. Both arrays have a value for each file."""

    counter: Array | None
    """The number or Unix time that tells a session's files apart, or None if no field of the names does."""
    sessions: Array

    @property
    def order(self) -> Array:
        """The positions of the files, session by session, in the order of their counter."""
        return np.lexsort((self.sessions,) if self.counter is None else (self.counter, self.sessions))

    def at(self, positions: Array) -> "Numbering":
        return Numbering(None if self.counter is None else self.counter[positions], self.sessions[positions])

    @property
    def follows_time(self) -> bool:
        """Whether the counter is a time or counts evenly, as a random number does not."""
        counter, sessions = self.at(self.order)
        if counter is None or not len(steps := np.diff(counter)[sessions[1:] == sessions[:-1]]):
            return False
        return bool(
            counter.min() >= EARLIEST_UNIX_TIME or np.mean(steps <= LONGEST_USUAL_STEP * np.median(steps)) >= 0.9
        )


class Screenshots(NamedTuple):
    """What the names of some screenshots say. Every array follows the order of `pictures`."""

    pictures: list[str]
    """The names that are like most others, in the order of play if there is one."""
    columns: dict[str, Array]
    """The words and numbers that may be actions, by the name of the member that they become."""
    numbering: Numbering

    @property
    def has_timeline(self) -> bool:
        """Whether the numbers follow time, and were not given out to one class after another."""
        labels = self.columns.get("label", np.zeros(0))
        is_by_class = labels.ndim == 1 and 1 < _count(labels) == 1 + np.count_nonzero(labels[1:] != labels[:-1])
        return self.numbering.follows_time and not is_by_class


def numbering_of(files: Sequence[str]) -> Numbering:
    """Finds the counter and the sessions in some file names. There are none unless all have the same fields."""
    kept, numbers, _ = _parse(files)
    fields = [_Field("", values) for _, values in numbers if len(kept) == len(files)]  # None of them is a control.
    return _numbering(fields, [], len(files))


def take_apart(pictures: Sequence[str], *, has_class_folders: bool = False) -> Screenshots:
    """Reads the names of `pictures`, which are in natural order. With class folders, each starts with its class."""
    pictures = [name for name in pictures if not _COPY.search(name)] or pictures
    if has_class_folders:
        inner = [name.partition("/")[2].replace("/", "_") for name in pictures]  # A folder in a class is a session.
        kept = _parse(inner)[0]
        kept = kept if 10 * len(kept) >= 9 * len(inner) else list(range(len(inner)))
        order = (numbering := numbering_of([inner[at] for at in kept])).order
        in_order = [pictures[kept[at]] for at in order]
        return Screenshots(
            in_order, {"label": np.array([name.partition("/")[0] for name in in_order])}, numbering.at(order)
        )
    kept, numbers, words = _parse(pictures)
    order = (numbering := _numbering(numbers, words, len(kept))).order
    others = [each for each in (*words, *numbers) if not any(each.values is used for used in numbering)]
    columns = _columns(
        [_Field(word, values[order]) for word, values in others], is_in_order=numbering.counter is not None
    )
    return Screenshots([pictures[kept[at]] for at in order], columns, numbering.at(order))


def _parse(files: Sequence[str]) -> tuple[list[int], list[_Field], list[_Field]]:
    """Returns the positions of the names that have the commonest kinds of field, and their numbers and their words."""
    parsed = [_split(stem_of(name.replace("\\", "/").rpartition("/")[2])) for name in files]
    ((usual, _),) = Counter(kinds for kinds, _ in parsed).most_common(1)
    kept = [at for at, (kinds, _) in enumerate(parsed) if kinds == usual]
    return kept, *_fields(usual, [parsed[at][1] for at in kept])


def _split(stem: str) -> tuple[tuple[str, ...], list[str]]:
    """Returns the kind of each field in a name, and its texts: those before, between and after the fields too."""
    kinds, texts, start = [], [], 0
    for found in _FIELD.finditer(stem):
        kind, text = found.lastgroup or "", found[0]
        if kind in ("date", "time"):
            kind, text = "number", _unix_time(f"2002-01-01 {text}" if kind == "time" else text)
        kinds.append(kind)
        texts += [stem[start : found.start()].strip(_MARKS), text]
        start = found.end()
    return tuple(kinds), [*texts, stem[start:].strip(_MARKS)]


def _unix_time(moment: str) -> str:
    """Spells a date and a time as Unix seconds.

    If the year comes last, the smaller number is taken for the month. Only the time between pictures matters.
    """
    digits = re.sub(r"\D", "", moment)
    if re.match(r"\d\d\D", moment):
        digits = digits[4:8] + "".join(sorted((digits[:2], digits[2:4]))) + digits[8:]
    year, month, *rest = int(digits[:4]), *(int(digits[at : at + 2]) for at in range(4, 14, 2))
    return f"{calendar.timegm((year, min(max(month, 1), 12), *rest))}.{digits[14:] or 0}"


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


def _numbering(numbers: list[_Field], words: list[_Field], count: int) -> Numbering:
    """Finds the field that numbers `count` files, and the one within whose values it does so if it starts again."""
    one_session = np.zeros(count, int)
    counting = [
        values
        for word, values in numbers
        if (values.dtype.kind == "i" or values.min() >= EARLIEST_UNIX_TIME) and not names.is_called(word, _CONTROLS)
    ]
    if unique := [each for each in counting if _count(each) == count]:
        return Numbering(unique[0], one_session)
    # A session stands before its counter. A lone word is the action, but of several, the first may name the player.
    pairs = [(counter, each) for at, counter in enumerate(counting) for each in counting[:at]]
    pairs += [(counter, each.values) for counter in counting for each in words[:-1] if each.values.ndim == 1]
    for counter, sessions in sorted(pairs, key=lambda pair: -_count(pair[0])):
        if len(set(zip(sessions.tolist(), counter.tolist(), strict=True))) == count:
            is_a_clock = sessions.dtype.kind != "U" and sessions.min() >= EARLIEST_UNIX_TIME
            if is_a_clock and np.median(np.diff(np.unique(sessions))) <= 1:  # The counter starts again each second.
                return Numbering(sessions + counter / (counter.max() + 1), one_session)
            return Numbering(counter, sessions)
    # Numbers that start again in each class still leave the sessions apart.
    few = (each for each in counting[:-1] if _count(each) * _FEWEST_STEPS_OF_A_SESSION <= count)
    return Numbering(None, next(few, one_session))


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


def _count(values: Array) -> int:
    return len(np.unique(values))
