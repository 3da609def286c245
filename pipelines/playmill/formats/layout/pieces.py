"""Joins the pieces in which a file may keep one array: a group for each episode or step, or a column for each entry."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, Members, in_step, joined, no_value, unreadable
from playmill.formats.containers.pictures import as_bytes, holds_pictures
from playmill.formats.folders import natural_order
from playmill.formats.layout import names
from playmill.formats.layout.roles import has_actions, has_observations, named_in
from playmill.model.errors import RecordingError
from playmill.tables.columns import Array

_NUMBERED_COLUMN = re.compile(r"(.*?[^\W\d_])(?:[_ .]?([0-9]{1,6})|\[([0-9]{1,6})\])")
_OF_ONE_STEP = re.compile(r"(?:frame|step|timestep)_?([0-9]{1,9})[_/](.+)", re.IGNORECASE)
_FIRST_OBSERVATIONS = [
    f"{when}_{what}" for when in ("init", "initial", "first", "start") for what in ("obs", "observation", "state")
]
_DIGITS = re.compile(r"[0-9]+")


def join_members(members: Members, settings: ArraySettings) -> Members:
    members = _with_groups_joined(_in_groups(_with_steps_joined(members)), settings)
    return _with_first_observation(_with_columns_joined(members, settings))


def _with_first_observation(members: Members) -> Members:
    """Joins `init_obs` and `next_obs` into `observations`, in a file that saves only what each action led to."""
    first, after = (
        next((each for each in members.values() if names.is_called(each.name, words)), None)
        for words in (_FIRST_OBSERVATIONS, names.OTHER_ROLES["next_observations"])
    )
    if not (first and after) or first.shape != after.shape[1:] or has_observations(members, ArraySettings()):
        return members
    whole = replace(joined("observations", [_as_one_row(first), after]), lengths=None)
    return {whole.name: whole} | {name: each for name, each in members.items() if each not in (first, after)}


def _with_steps_joined(members: Members) -> Members:
    """Joins members that each hold one step, so `frame_0_x`, `frame_1_x` and so on become the rows of one member, `x`.

    Where numbers are skipped, an episode ends.
    """
    by_step: defaultdict[str, dict[int, Member]] = defaultdict(dict)
    others: Members = {}
    for name, member in members.items():
        if found := _OF_ONE_STEP.fullmatch(name):
            by_step[found[2]][int(found[1])] = member
        else:
            others[name] = member
    numbers = sorted({number for steps in by_step.values() for number in steps})
    if len(numbers) < 2 or has_actions(others, ArraySettings()):
        return members
    runs = np.diff(np.flatnonzero(np.r_[True, np.diff(numbers) > 1, True]))
    groups = [f"step {number}" for number in numbers]
    for name, steps in by_step.items():
        rows = {f"step {number}": _as_one_row(each) for number, each in steps.items()}
        others[name] = replace(_of_every_group(name, rows, groups), lengths=runs if len(runs) > 1 else None)
    return others


def _as_one_row(member: Member) -> Member:
    if not member.shape:  # A scalar already loads as one row.
        return member
    return replace(
        member, shape=(1, *member.shape), load=lambda: [np.concatenate(list(member.load()))[None]], load_flat=None
    )


def _in_groups(members: Members) -> Members:
    """Renames `obs_0`, `actions_0`, `obs_1` and so on to `0/obs`, `0/actions`, `1/obs`, if the numbers are episodes."""
    numbered = {
        name: (found[1], found[2] or found[3]) for name in members if (found := _NUMBERED_COLUMN.fullmatch(name))
    }
    seen = {
        number
        for name, (family, number) in numbered.items()
        if names.is_called(family, names.SEEN) and len(members[name].shape) > 1
    }
    taken = {number for family, number in numbered.values() if names.is_called(family, names.TAKEN)}
    if len(seen) < 2 or seen != taken:
        return members
    renamed = (
        replace(each, name="{1}/{0}".format(*numbered[name])) if name in numbered else each
        for name, each in members.items()
    )
    return {member.name: member for member in renamed}


def _with_groups_joined(members: Members, settings: ArraySettings) -> Members:
    """Joins groups that are episodes end to end, so `demo_0/obs` and `demo_1/obs` become one member, `obs`."""
    inside, outside, groups = _by_group(members, settings)
    if len(inside) < 2:
        return members
    return outside | {name: _of_every_group(name, by_group, groups) for name, by_group in inside.items()}


def episode_groups(members: Members, settings: ArraySettings) -> list[str]:
    """Returns the names of the groups that are episodes, in the order in which `join_members` joins them."""
    return _by_group(_in_groups(members), settings)[2]


def _by_group(members: Members, settings: ArraySettings) -> tuple[dict[str, Members], Members, list[str]]:
    """Finds the groups that are episodes, such as `demo_0`, and sorts the members by them.

    Returns the members inside them (by inner name, then by group), the other members, and the groups' names in order.
    """
    acting = {group for name in members if (group := _group_of_actions(name, settings))}
    if not acting or has_actions(members, settings):
        return {}, members, []
    # A group that is named like the others is an episode too, even if it lacks its actions.
    depths, patterns = sorted({group.count("/") + 1 for group in acting}), {_DIGITS.sub("0", group) for group in acting}
    inside: defaultdict[str, Members] = defaultdict(dict)
    outside: Members = {}
    for name, member in members.items():
        prefixes = ("/".join(name.split("/")[:depth]) for depth in depths if depth <= name.count("/"))
        if group := next((each for each in prefixes if _DIGITS.sub("0", each) in patterns), None):
            inside[name[len(group) + 1 :]][group] = member
        else:
            outside[name] = member
    return inside, outside, sorted({group for by_group in inside.values() for group in by_group}, key=natural_order)


def _group_of_actions(name: str, settings: ArraySettings) -> str | None:
    parts = name.split("/")
    for depth in range(1, len(parts)):
        is_named = any(names.is_meant_by("/".join(parts[depth:]), given) for given in settings.actions)
        if is_named or names.is_under(parts[depth], (*names.ACTIONS, "label", *names.BUTTONS)):
            return "/".join(parts[:depth])
    return None


def _of_every_group(name: str, by_group: Members, groups: list[str]) -> Member:
    first = next(iter(by_group.values()))
    if lacking := [group for group in groups if group not in by_group]:
        fault = RecordingError(
            f"{lacking[0]} has no {name}, as other episodes do. Save each episode whole.", code="incomplete_episode"
        )
        return unreadable(name, (len(by_group),), first.limits, fault)
    if len(groups) == 1:
        return replace(first, name=name)
    episodes = [by_group[group] for group in groups]
    return joined(name, list(map(as_bytes, episodes)) if holds_pictures(first) else episodes)


def _with_columns_joined(members: Members, settings: ArraySettings) -> Members:
    """Joins the columns `obs_0`, `obs_1` and so on into one member, unless the settings name one of them."""
    families: defaultdict[str, dict[int, Member]] = defaultdict(dict)
    for name, member in members.items():
        found = _NUMBERED_COLUMN.fullmatch(name)
        if found and len(member.shape) == 1 and not member.is_sparse and member.is_meant_as_numbers():
            families[found[1]][int(found[2] or found[3])] = member
    if {"x", "y"} <= families.keys():  # These are points, and not the inputs and the answer.
        del families["x"], families["y"]
    given = {name for each in named_in(settings).values() for name in each}
    renamed: Members = {}
    for family, by_number in families.items():
        columns = [by_number[number] for number in sorted(by_number)]
        is_one_table = len({each.rows for each in columns}) == 1 and family not in (*members, "column", "arr")
        if is_one_table and min(by_number) <= 1 and given.isdisjoint(each.name for each in columns):
            renamed |= dict.fromkeys((each.name for each in columns), _side_by_side(family, columns))
    return {member.name: member for member in (renamed.get(name, each) for name, each in members.items())}


def _side_by_side(name: str, columns: list[Member]) -> Member:
    first = columns[0]
    blanks = np.array([np.zeros(each.rows, bool) if each.blank is None else each.blank for each in columns])
    try:
        for column in columns:
            column.require_numbers()
        if (partly := blanks.any(axis=0) & ~blanks.all(axis=0)).any():
            raise no_value(columns[blanks[:, partly.argmax()].argmax()].name, int(partly.argmax()))
    except RecordingError as fault:
        return unreadable(name, (first.rows, len(columns)), first.limits, fault)

    def load() -> Iterator[Array]:
        return (
            np.column_stack(list(block.values())) for block in in_step({each.name: each.blocks() for each in columns})
        )

    dtype = np.result_type(*{each.dtype for each in columns})
    return Member(name, (first.rows, len(columns)), dtype, first.limits, load, None, first.lengths, first.blank)
