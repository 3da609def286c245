"""Words the rejection of arrays whose names show no roles, and suggests only what the evidence supports."""

from itertools import takewhile

import numpy as np

from playmill.formats.containers.member import Member, Members
from playmill.formats.layout import looks, names
from playmill.model.errors import DoubtError, RecordingError, listed

_MOST_CHOICES = 32


def unknown_layout(
    members: Members, free: list[Member], observations: list[Member], actions: list[Member]
) -> RecordingError:
    """Returns the rejection for a file that lacks `observations` or `actions`. `free` has the members with no role."""
    telling = [*observations, *actions, *(each for each in free if names.is_called(each.name, names.PERHAPS_ACTIONS))]
    steps = max((each.rows for each in telling or free), default=0)
    usable = [each for each in free if steps < 2 * each.rows < 4 * steps and looks.could_be_seen_or_done(each)]
    seen = observations or list(filter(looks.is_image, usable))
    rest = [each for each in usable if not looks.is_image(each)]
    done = actions or _likely_actions(rest, has_observations=bool(seen))
    features = looks.features_among([each for each in rest if each not in done and not looks.counts_rows(each)])
    seen = observations or [*seen, *(each for each in features if len(each.shape) > 1)] or features

    lacking = [role for role, found in {"observations": observations, "actions": actions}.items() if not found]
    held = listed(members.values(), 40) or "there are none"
    cause = f"it is in no known layout: {held}. No name says which hold the {' or the '.join(lacking)}."
    if seen and done:
        guess = {"observations": [each.name for each in seen], "actions": [each.name for each in done]}
        return DoubtError(cause, guess, code="unnamed_roles")
    if not done and len(rest) > (0 if observations else 1):
        remedy = "Name what the player did in arrays.actions, and what they saw in arrays.observations."
    elif done:
        remedy = "It has controls, and nothing that the player saw. Put its video or its numbered pictures beside it."
    else:
        remedy = "A recording needs both observations and actions."
    return RecordingError(f"{cause} {remedy} If this file is no recording, add it to exclude.", code="unknown_layout")


def _likely_actions(members: list[Member], *, has_observations: bool) -> list[Member]:
    """Returns the members that the evidence marks as the actions, or nothing if it favours none."""
    named = [each for each in members if names.is_called(each.name, names.PERHAPS_ACTIONS)]
    if len(named) == 1:
        return named
    narrowest = min((each.shape[1:] for each in members), default=())
    narrow = [each for each in members if each.shape[1:] == narrowest]
    if has_observations or len(narrow) < len(members):
        controls = [each for each in narrow if names.words_in(each.name).isdisjoint(names.STATE_WORDS)]
        # Of several columns, any may say how the game is going, unless all have the range of a control.
        return controls if len(controls) == 1 or all(map(_is_within_one, controls)) else []
    return _at_one_end([each for each in members if not looks.counts_rows(each)]) if narrowest == () else []


def _is_within_one(member: Member) -> bool:
    return member.is_numeric and bool(abs(np.nan_to_num(member.read().astype(np.float64))).max() <= 1)


def _at_one_end(columns: list[Member]) -> list[Member]:
    """Returns the last or the first columns of a table, if they hold choices and stand apart from all the others.

    That is one column of classes beside flags and amounts, or else some flags beside nothing but amounts.
    """
    choices = {each: _count_choices(each) for each in columns}
    classes = [each for each in columns if choices[each] > 2]
    marked = classes if len(classes) == 1 else [] if classes else [each for each in columns if choices[each]]
    for end in (columns[::-1], columns):
        if 0 < len(marked) < len(columns) and len(list(takewhile(marked.__contains__, end))) == len(marked):
            return marked
    return []


def _count_choices(column: Member) -> int:
    """Returns how many words or small whole numbers a column chooses among, or 0 if it holds amounts."""
    if column.is_text:
        return 0 if column.is_meant_as_numbers() else max(3, len(set(column.texts())))
    values = np.unique(column.read()).astype(np.float64)
    are_choices = (values == np.rint(values)).all() and abs(values).max() < _MOST_CHOICES
    return len(values) if are_choices and len(values) * 2 <= column.rows else 0
