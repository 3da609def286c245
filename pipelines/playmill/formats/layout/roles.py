"""Decides which members hold the observations, the actions and the rest, from the settings or else from their names.

`join_members` comes first, since a file may keep one array in pieces: a group for each episode, or a column for each
element of a vector.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, Members, in_step, joined, no_value, unreadable
from playmill.formats.containers.pictures import as_bytes, holds_pictures, names_pictures
from playmill.formats.folders import natural_order
from playmill.formats.layout import names
from playmill.formats.layout.steps import Steps
from playmill.model.errors import DoubtError, RecordingError, listed, suggestion
from playmill.model.messages import Message
from playmill.tables.columns import Array

_NUMBERED_COLUMN = re.compile(r"(.*?[^\W\d_])(?:[_ .]?([0-9]{1,6})|\[([0-9]{1,6})\])")
_DIGITS = re.compile(r"[0-9]+")
_MOST_CONTROLS = 64


def join_members(members: Members, settings: ArraySettings) -> Members:
    return _with_columns_joined(_with_groups_joined(_in_groups(members), settings), settings)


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
    given = {name for each in _named_in(settings).values() for name in each}
    renamed: Members = {}
    for family, by_number in families.items():
        columns = [by_number[number] for number in sorted(by_number)]
        is_one_table = len({each.rows for each in columns}) == 1 and family not in (*members, "column")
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


def find_roles(members: Members, settings: ArraySettings) -> Steps:
    """Picks the members that hold the observations, the actions and each other role, by the settings or by name.

    It raises `RecordingError` if it finds no observations or no actions, or if the settings name a missing member.
    """
    others = _other_roles(members, settings)
    actions, observations = _named(members, settings, "actions"), _named(members, settings, "observations")
    free = [member for member in members.values() if member not in others.values()]
    actions = actions or _actions_among(free)
    free = [member for member in free if member not in actions]
    observations = observations or _observations_among(free)
    if not (observations and actions):
        for member in (each for each in free if has_a_role(each.name, settings) and not each.is_text):
            member.require_numbers()  # If a member has the right name but is unusable, report that.
        raise _unknown_layout(members, free, observations, actions)
    unread = [each for each in free if each not in observations and each.rows > 1 and not _is_bookkeeping(each)]
    after = others.get("next_observations")
    results = [each for each in members.values() if after and names.top_of(each.name) == names.top_of(after.name)]
    return Steps(observations, actions, others, [each for each in results if each not in observations], unread)


def has_a_role(name: str, settings: ArraySettings, *, exactly: bool = False) -> bool:
    """Returns whether an array's name is a usual one for some role, such as `obs` or `reward`, or is in the settings.

    With `exactly`, a name with a prefix, such as `expert_obs`, does not count as a usual one.
    """
    words = (*names.SEEN, *names.TAKEN, *(word for each in names.OTHER_ROLES.values() for word in each))
    return (
        names.is_under(name, words)
        or (not exactly and names.ends_in(name, words))
        or any(names.is_meant_by(given, name) for each in _named_in(settings).values() for given in each)
    )


def has_actions(members: Members, settings: ArraySettings) -> bool:
    if settings.actions:
        return any(names.is_meant_by(name, given) for name in members for given in settings.actions)
    return bool(_likeliest_actions(list(members.values())))


def has_observations(members: Members, settings: ArraySettings) -> bool:
    if settings.observations:
        return any(names.is_meant_by(name, given) for name in members for given in settings.observations)
    return bool(_observations_among(list(members.values())))


def _is_image(member: Member) -> bool:
    return len(member.shape) > 2 or names_pictures(member) or holds_pictures(member)


def _named_in(settings: ArraySettings) -> dict[str, tuple[str, ...]]:
    """Returns the names of the members that the settings give for each role."""
    given = {role: getattr(settings, role, None) for role in ("observations", "actions", *names.OTHER_ROLES)}
    return {role: (value,) if isinstance(value, str) else value for role, value in given.items() if value}


def _named(members: Members, settings: ArraySettings, role: str) -> list[Member]:
    found: list[Member] = []
    wanted = _named_in(settings).get(role, ())
    sparse = [members[name] for name in wanted if role == "actions" and name in members and members[name].is_sparse]
    for given in wanted:
        inside = (each for each in members.values() if names.is_meant_by(each.name, given))
        meant = [members[given]] if given in members else list(inside)
        if not (meant or sparse):
            raise RecordingError(
                f"it has no member {given}, which arrays.{role} names. "
                f"{suggestion(given, members)}Choose from {listed(members, 40)}.",
                code="missing_member",
            )
        found += meant or [_never_pressed(given, sparse[0])]
    return found


def _never_pressed(name: str, like: Member) -> Member:
    """Returns a member of zeros shaped as `like`, for a button that the settings list and the log never mentions."""
    zeros = like.mapped(lambda block: block * like.dtype.type(0), like.shape[1:], like.dtype)
    doubt = Message("control_never_used", f"no row has {name}, which arrays.actions names, so it is 0 throughout.")
    return replace(zeros, name=name, doubt=doubt)


def _other_roles(members: Members, settings: ArraySettings) -> dict[str, Member]:
    given = _named_in(settings)
    if not (len(settings.action_names) == 1 and settings.action_names[0] in members):
        given.pop("action_names", None)  # The setting lists the controls' names, and not a member.
    taken = {name for each in given.values() for name in each}
    free, found = [member for name, member in members.items() if name not in taken], {}
    for role, words in names.OTHER_ROLES.items():
        matches = names.is_under if role == "next_observations" else names.is_called
        called = [each for word in words for each in free if matches(each.name, [word])]
        if role in given:
            found[role] = _named(members, settings, role)[0]
        elif role in ("dones", "discounts") and settings.terminals:
            continue
        elif called and (role != "masks" or len(called[0].shape) == 2):
            found[role] = called[0]
    return found


def _actions_among(members: list[Member]) -> list[Member]:
    found = _likeliest_actions(members)
    are_columns = all(
        names.starts_with(each.name, names.ACTIONS) or names.is_called(each.name, names.AMOUNTS) for each in found
    )
    if len({names.top_of(each.name) for each in found}) > 1 and not are_columns:
        raise DoubtError(f"the actions could be in any of {listed(found)}.", {"actions": found[0].name})
    return found


def _likeliest_actions(members: list[Member]) -> list[Member]:
    members = [each for each in members if each.shape]
    columns = [each for each in members if len(each.shape) == 1 and each.is_meant_as_numbers()]
    is_position = any(names.is_called(each.name, ["x"]) for each in columns)
    may_be_y = any(len(each.shape) > 1 for each in members) and not is_position
    labels = (*names.LABELS, "y") if may_be_y else names.LABELS
    amounts = [each for word in names.AMOUNTS for each in columns if names.is_called(each.name, [word])]
    is_driving = any(not names.is_called(each.name, ["angle"]) for each in amounts)
    return (
        [each for each in members if names.is_under(each.name, names.ACTIONS)]
        or [each for each in columns if names.starts_with(each.name, names.ACTIONS)]
        or [each for each in members if names.ends_in(each.name, names.ACTIONS)]
        or [each for each in members if names.is_under(each.name, labels) or names.ends_in(each.name, ["label"])]
        or [each for each in members if names.is_under(each.name, names.BUTTONS)]
        or (amounts if is_driving else [])
    )


def _observations_among(members: list[Member]) -> list[Member]:
    """Picks the observations by name: any images, and `obs` or `X`, or failing those `state`. Images come first."""
    members = [each for each in members if each.shape]

    def called(words: Sequence[str]) -> list[Member]:
        found = (
            [each for each in members if names.is_under(each.name, words)]
            or [each for each in members if len(each.shape) == 1 and names.starts_with(each.name, words)]
            or [each for each in members if names.ends_in(each.name, words)]
        )
        return [each for each in found if not each.is_text or _is_image(each) or each.is_meant_as_numbers()]

    matrices = [each for each in members if len(each.shape) > 1 or each.lengths is not None]
    whole = called(names.OBSERVATIONS) or [
        each for each in matrices if names.is_called(each.name, names.TRAINING_INPUTS)
    ]
    if len({names.top_of(each.name) for each in whole if len(each.shape) > 1}) > 1:
        raise DoubtError(f"the observations could be in any of {listed(whole)}.", {"observations": whole[0].name})
    chosen = {*filter(_is_usual_image, members), *(whole or called(names.STATES))}
    chosen = chosen or {each for each in members if names.is_under(each.name, ["depth"]) and len(each.shape) > 2}
    in_order = [each for each in members if each in chosen]
    return sorted(in_order, key=lambda each: (not _is_image(each), "depth" in each.name.lower()))


def _is_usual_image(member: Member) -> bool:
    if member.origin == "file" or member.is_text:
        return _is_image(member)
    is_a_count = member.is_numeric and len(member.shape) == 1  # A column named `frame` holds frame numbers.
    return not is_a_count and (names.is_under(member.name, names.IMAGES) or names.ends_in(member.name, names.IMAGES))


def _is_bookkeeping(member: Member) -> bool:
    is_frame_number = len(member.shape) == 1 and names.is_called(member.name, ["frame"])
    return is_frame_number or names.is_under(member.name, (*names.BOOKKEEPING, *names.OTHER_ROLES["next_observations"]))


def _unknown_layout(
    members: Members, free: list[Member], observations: list[Member], actions: list[Member]
) -> RecordingError:
    """Returns the rejection for arrays whose names show no roles, with a guess at the settings from their shapes.

    Images, or else the widest arrays, are suggested as observations, and the narrowest arrays as actions.
    """
    usable = [each for each in free if each not in observations and (each.is_numeric or _is_image(each))]
    longest = max((each.rows for each in (*usable, *observations, *actions)), default=0)
    usable = [each for each in usable if each.rows * 2 > longest and not _is_bookkeeping(each)]
    usable.sort(key=lambda each: each.shape[1:])
    widest = [each for each in usable if each.shape == usable[-1].shape]
    if not actions and len(widest) == len(usable):  # Plain columns, of which the last is most often the action.
        widest = widest[:-1]
    seen = observations or list(filter(_is_image, usable)) or widest
    rest = [each for each in usable if each not in seen and not _is_image(each)]
    done = actions or [each for each in rest if each.shape == rest[0].shape][:_MOST_CONTROLS]
    lacking = [role for role, found in {"observations": observations, "actions": actions}.items() if not found]
    held = listed(members.values()) or "there are none"
    cause = f"its arrays are in no known layout: {held}. No name says which hold the {' or the '.join(lacking)}."
    if not (seen and done):
        return RecordingError(
            f"{cause} A recording needs both observations and actions: if this file is not one, add it to exclude.",
            code="unknown_layout",
        )
    guess = {"observations": [each.name for each in seen], "actions": [each.name for each in done]}
    return DoubtError(cause, guess, code="unnamed_roles")
