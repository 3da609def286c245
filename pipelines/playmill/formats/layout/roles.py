"""Which members hold the observations, the actions and the rest. The settings say, or the format, or the names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, Members
from playmill.formats.containers.pictures import holds_pictures, names_pictures
from playmill.formats.layout import names
from playmill.model.errors import DoubtError, RecordingError, listed, suggestion

_MOST_CONTROLS = 64


@dataclass(frozen=True)
class Roles:
    observations: list[Member]
    actions: list[Member]
    others: dict[str, Member]
    """By the keys of `names.OTHER_ROLES`."""
    is_released: bool = False
    """See `names.RELEASED_OBSERVATIONS`."""
    unread: list[Member] = field(default_factory=list)

    def changed(self, change: Callable[[Member], Member]) -> "Roles":
        return replace(
            self,
            observations=list(map(change, self.observations)),
            actions=list(map(change, self.actions)),
            others={role: change(member) for role, member in self.others.items()},
        )


def find_roles(members: Members, settings: ArraySettings, *, is_npz: bool = False) -> Roles:
    """A name in the settings is the only one tried: falling back to another would read the wrong data in silence."""
    others = _other_roles(members, settings)
    free = [member for member in members.values() if member not in others.values()]
    released = [
        [members[name] for name in given or usual if name in members][: len(given) or 1] if is_npz else []
        for given, usual in (
            (settings.observations, names.RELEASED_OBSERVATIONS),
            (settings.actions, names.RELEASED_ACTIONS),
        )
    ]
    is_released = all(released) and all(member.is_numeric for each in released for member in each)
    actions = _named(members, settings, "actions") or (released[1] if is_released else _actions_among(free))
    free = [member for member in free if member not in actions]
    observations = _named(members, settings, "observations") or (
        released[0] if is_released else _observations_among(free)
    )
    if not (observations and actions):
        for member in (each for each in free if has_a_role(each.name, settings) and not each.is_text):
            member.require_numbers()  # It has the name, so its own fault is the cause.
        raise _unknown_layout(members, free, observations, actions)
    ignored = (*names.BOOKKEEPING, *names.OTHER_ROLES["next_observations"])
    unread = [each for each in free if each not in observations and not names.is_under(each.name, ignored)]
    return Roles(observations, actions, others, is_released, unread)


def has_a_role(name: str, settings: ArraySettings, *, exactly: bool = False) -> bool:
    """Going by a top-level name alone, to tell whether a member is worth unpickling."""
    given = [each for value in named_in(settings).values() for each in value]
    words = [*names.OBSERVATIONS, *names.TRAINING_INPUTS, *names.IMAGES, *names.STATES, *names.ACTIONS, *names.LABELS]
    words += [*names.BUTTONS, *(word for each in names.OTHER_ROLES.values() for word in each)]
    return (
        names.is_under(name, words)
        or (not exactly and names.has_prefix(name, words))
        or any(names.is_meant_by(each, name) for each in given)
    )


def has_actions(members: Members, settings: ArraySettings) -> bool:
    if settings.actions:
        return any(names.is_meant_by(name, given) for name in members for given in settings.actions)
    return any(_candidates(list(members.values())))


def has_observations(members: Members, settings: ArraySettings) -> bool:
    if settings.observations:
        return any(names.is_meant_by(name, given) for name in members for given in settings.observations)
    return bool(_observations_among(list(members.values())))


def is_image(member: Member) -> bool:
    return len(member.shape) > 2 or names_pictures(member) or holds_pictures(member)


def named_in(settings: ArraySettings) -> dict[str, tuple[str, ...]]:
    given = {role: getattr(settings, role, None) for role in ("observations", "actions", *names.OTHER_ROLES)}
    return {role: (value,) if isinstance(value, str) else value for role, value in given.items() if value}


def _named(members: Members, settings: ArraySettings, role: str) -> list[Member]:
    found: list[Member] = []
    wanted = named_in(settings).get(role, ())
    for given in wanted:
        meant = [members[given]] if given in members else [m for n, m in members.items() if names.is_meant_by(n, given)]
        sparse = next((members[each] for each in wanted if each in members and members[each].is_sparse), None)
        if not meant and sparse and role == "actions":
            meant = [_never_pressed(given, sparse)]
        if not meant:
            raise RecordingError(
                f"it has no member {given}, which arrays.{role} names. "
                f"{suggestion(given, members)}Choose from {listed(members, 40)}."
            )
        found += meant
    return found


def _never_pressed(name: str, like: Member) -> Member:
    zeros = like.mapped(lambda block: block * like.dtype.type(0), like.shape[1:], like.dtype)
    return replace(zeros, name=name, doubt=f"no row has {name}, which arrays.actions names, so it is 0 throughout.")


def _other_roles(members: Members, settings: ArraySettings) -> dict[str, Member]:
    given = named_in(settings)
    if not (len(settings.action_names) == 1 and settings.action_names[0] in members):
        given.pop("action_names", None)  # They are the names themselves.
    taken = {name for each in given.values() for name in each}
    found = {}
    for role, words in names.OTHER_ROLES.items():
        if role in given:
            found[role] = _named(members, settings, role)[0]
        elif not (role in ("dones", "discounts") and settings.terminals):
            free = [member for name, member in members.items() if name not in taken]
            called = [each for word in words for each in free if names.is_called(each.name, [word])]
            if not called and role == "next_observations":
                called = [each for each in free if names.is_under(each.name, words)]
            if not called and role in ("rewards", "dones", "terminals"):
                called = [each for each in free if names.has_prefix(each.name, words) and "episode" not in each.name]
                called = [each for each in called if "ep_" not in each.name] if len(called) == 1 else []
            if called and (role != "masks" or len(called[0].shape) == 2):
                found[role] = called[0]
    return found


def _candidates(members: list[Member]) -> list[list[Member]]:
    """For the actions, likeliest first."""
    members = [each for each in members if each.shape]
    columns = [each for each in members if len(each.shape) == 1 and each.is_numeric]
    is_position = any(names.is_called(each.name, ["x"]) for each in columns)
    has_matrix = any(len(each.shape) > 1 for each in members)
    labels = names.LABELS if has_matrix and not is_position else names.LABELS[:-1]
    amounts = [each for each in columns if names.is_called(each.name, names.AMOUNTS)]
    return [
        [each for each in members if names.is_under(each.name, names.ACTIONS)],
        [each for each in columns if names.has_suffix(each.name, names.ACTIONS)],
        [each for each in members if names.has_prefix(each.name, names.ACTIONS)],
        [each for each in members if names.is_under(each.name, labels) or names.has_prefix(each.name, labels[:1])],
        [each for each in members if names.is_under(each.name, names.BUTTONS)],
        amounts if any(not names.is_called(each.name, ["angle"]) for each in amounts) else [],
    ]


def _actions_among(members: list[Member]) -> list[Member]:
    tiers = _candidates(members)
    found = next((tier for tier in tiers if tier), [])
    tops = list(dict.fromkeys(names.top_of(each.name) for each in found))
    if len(tops) > 1 and found is not tiers[1] and found is not tiers[-1]:
        raise DoubtError(f"the actions could be in any of {listed(found)}.", {"actions": found[0].name})
    return found


def _observations_among(members: list[Member]) -> list[Member]:
    """Every image with a usual name, and every column of pictures, beside the observation or else the state."""

    def called(words: Sequence[str], fits: Callable[[Member], bool] = lambda _: True) -> list[Member]:
        fitting = [each for each in members if each.shape]
        found = [each for each in fitting if names.is_under(each.name, words)]
        found = found or [e for e in fitting if len(e.shape) == 1 and e.is_numeric and names.has_suffix(e.name, words)]
        return list(filter(fits, found or [each for each in fitting if names.has_prefix(each.name, words)]))

    def is_usable(member: Member) -> bool:
        return not member.is_text or is_image(member)

    whole = called(names.OBSERVATIONS, is_usable) or [
        each
        for each in members
        if names.is_called(each.name, names.TRAINING_INPUTS) and (len(each.shape) > 1 or each.lengths is not None)
    ]
    if len({names.top_of(each.name) for each in whole if len(each.shape) > 1}) > 1:
        raise DoubtError(f"the observations could be in any of {listed(whole)}.", {"observations": whole[0].name})
    images = [
        each
        for each in members
        if each.origin == "file"
        or (each.is_text and is_image(each))
        or (
            _has_image_name(each.name) and (len(each.shape) > 1 or not (each.is_numeric or each.is_text)) and each.shape
        )
    ]
    found = list(dict.fromkeys([*images, *(whole or called(names.STATES, is_usable))]))
    found = found or [each for each in members if names.is_under(each.name, ["depth"]) and len(each.shape) > 2]
    in_order = [each for each in members if each in found]
    return sorted(in_order, key=lambda each: "depth" in each.name.lower())


def _has_image_name(name: str) -> bool:
    return names.is_under(name, names.IMAGES) or names.has_prefix(name, names.IMAGES)


def _unknown_layout(
    members: Members, free: list[Member], observations: list[Member], actions: list[Member]
) -> RecordingError:
    """Suggests by shape: images, or else the widest array, are observed, and the narrowest is done."""
    usable = [each for each in free if each not in observations and each.rows and (each.is_numeric or is_image(each))]
    longest = max((each.rows for each in (*usable, *observations, *actions)), default=0)
    usable = sorted((each for each in usable if each.rows * 2 > longest), key=lambda each: each.shape[1:] or (0,))
    seen = observations or [each for each in usable if is_image(each)] or usable[-1:]
    rest = [
        each
        for each in usable
        if each not in seen and not is_image(each) and not names.is_under(each.name, names.BOOKKEEPING)
    ]
    done = actions or [each for each in rest if each.shape == rest[0].shape][:_MOST_CONTROLS]
    lacking = " or the ".join(
        role for role, found in {"observations": observations, "actions": actions}.items() if not found
    )
    held = listed(members.values()) or "there are none"
    cause = f"its arrays are in no known layout: {held}. No name says which hold the {lacking}."
    if not (seen and done):
        return RecordingError(
            f"{cause} A recording needs observations and actions: if this is none, add it to exclude."
        )
    return DoubtError(cause, {"observations": [each.name for each in seen], "actions": [each.name for each in done]})
