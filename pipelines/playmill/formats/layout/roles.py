"""Decides which members hold the observations, the actions and the rest, from the settings or else from their names."""

from collections.abc import Sequence
from dataclasses import replace

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, Members
from playmill.formats.containers.pictures import holds_pictures, names_pictures
from playmill.formats.layout import names
from playmill.formats.layout.steps import Steps
from playmill.model.errors import DoubtError, RecordingError, listed, suggestion
from playmill.model.messages import Message

_MOST_CONTROLS = 64


def find_roles(members: Members, settings: ArraySettings) -> Steps:
    """Sorts the members by role. If the settings name a member that is missing, no usual name is tried instead."""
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
    """Returns whether a top-level name suggests any role. With `exactly`, a name such as `expert_obs` does not."""
    words = (*names.SEEN, *names.TAKEN, *(word for each in names.OTHER_ROLES.values() for word in each))
    return (
        names.is_under(name, words)
        or (not exactly and names.ends_in(name, words))
        or any(names.is_meant_by(given, name) for each in named_in(settings).values() for given in each)
    )


def has_actions(members: Members, settings: ArraySettings) -> bool:
    if settings.actions:
        return any(names.is_meant_by(name, given) for name in members for given in settings.actions)
    return bool(_likeliest_actions(list(members.values())))


def has_observations(members: Members, settings: ArraySettings) -> bool:
    if settings.observations:
        return any(names.is_meant_by(name, given) for name in members for given in settings.observations)
    return bool(_observations_among(list(members.values())))


def is_image(member: Member) -> bool:
    return len(member.shape) > 2 or names_pictures(member) or holds_pictures(member)


def named_in(settings: ArraySettings) -> dict[str, tuple[str, ...]]:
    """Returns the names of the members that the settings give for each role."""
    given = {role: getattr(settings, role, None) for role in ("observations", "actions", *names.OTHER_ROLES)}
    return {role: (value,) if isinstance(value, str) else value for role, value in given.items() if value}


def _named(members: Members, settings: ArraySettings, role: str) -> list[Member]:
    found: list[Member] = []
    wanted = named_in(settings).get(role, ())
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
    """Returns a member of zeros, for a key that the settings list and that no row of a sparse log mentions."""
    zeros = like.mapped(lambda block: block * like.dtype.type(0), like.shape[1:], like.dtype)
    doubt = Message("control_never_used", f"no row has {name}, which arrays.actions names, so it is 0 throughout.")
    return replace(zeros, name=name, doubt=doubt)


def _other_roles(members: Members, settings: ArraySettings) -> dict[str, Member]:
    given = named_in(settings)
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
    """Picks the observations by name: images and columns of pictures first, then `obs` or else `state`."""
    members = [each for each in members if each.shape]

    def called(words: Sequence[str]) -> list[Member]:
        found = (
            [each for each in members if names.is_under(each.name, words)]
            or [each for each in members if len(each.shape) == 1 and names.starts_with(each.name, words)]
            or [each for each in members if names.ends_in(each.name, words)]
        )
        return [each for each in found if not each.is_text or is_image(each) or each.is_meant_as_numbers()]

    matrices = [each for each in members if len(each.shape) > 1 or each.lengths is not None]
    whole = called(names.OBSERVATIONS) or [
        each for each in matrices if names.is_called(each.name, names.TRAINING_INPUTS)
    ]
    if len({names.top_of(each.name) for each in whole if len(each.shape) > 1}) > 1:
        raise DoubtError(f"the observations could be in any of {listed(whole)}.", {"observations": whole[0].name})
    chosen = {*filter(_is_usual_image, members), *(whole or called(names.STATES))}
    chosen = chosen or {each for each in members if names.is_under(each.name, ["depth"]) and len(each.shape) > 2}
    in_order = [each for each in members if each in chosen]
    return sorted(in_order, key=lambda each: (not is_image(each), "depth" in each.name.lower()))


def _is_usual_image(member: Member) -> bool:
    if member.origin == "file" or member.is_text:
        return is_image(member)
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
    usable = [each for each in free if each not in observations and (each.is_numeric or is_image(each))]
    longest = max((each.rows for each in (*usable, *observations, *actions)), default=0)
    usable = [each for each in usable if each.rows * 2 > longest and not _is_bookkeeping(each)]
    usable.sort(key=lambda each: each.shape[1:])
    widest = [each for each in usable if each.shape == usable[-1].shape]
    if not actions and len(widest) == len(usable):  # Plain columns, of which the last is most often the action.
        widest = widest[:-1]
    seen = observations or list(filter(is_image, usable)) or widest
    rest = [each for each in usable if each not in seen and not is_image(each)]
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
