"""Decides which members hold the observations, the actions and the rest, from the settings or else from their names."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, Members
from playmill.formats.layout import looks, names
from playmill.formats.layout.steps import Steps
from playmill.formats.layout.suggestions import unknown_layout
from playmill.model.errors import DoubtError, RecordingError, listed, suggestion
from playmill.model.messages import Message

_FEWEST_PIXELS = 16


def find_roles(members: Members, settings: ArraySettings) -> Steps:
    """Picks the members that hold the observations, the actions and each other role, by the settings or by name.

    It raises `RecordingError` if it finds no observations or no actions, or if the settings name a missing member.
    """
    others = _other_roles(members, settings)
    actions, observations = _named(members, settings, "actions"), _named(members, settings, "observations")
    free = [member for member in members.values() if member not in others.values()]
    actions = actions or _actions_among([each for each in free if each not in observations])
    free = [member for member in free if member not in actions]
    observations = observations or _observations_among(free)
    if not (observations or actions) and list(members) == ["arr_0", "arr_1"] and _is_wider(*members.values()):
        observations, actions = [members["arr_0"]], [members["arr_1"]]  # As `np.savez(file, X, y)` saves them.
    free = [member for member in free if member not in observations]
    if actions and not observations:
        observations = _without_the_answer(_features_among(free, actions[0].rows), actions)
        if not settings.actions:
            _require_every_key(observations, actions, list(members.values()))
    elif observations and not actions:
        actions = _lone_column_among(free, observations)
    if not (observations and actions):
        for member in (each for each in free if has_a_role(each.name, settings) and not each.is_text):
            member.require_numbers()  # If a member has the right name but is unusable, report that.
        raise unknown_layout(members, free, observations, actions)
    spare = [each for each in free if each not in (*observations, *actions)]
    after = others.get("next_observations")
    results = [each for each in members.values() if after and names.top_of(each.name) == names.top_of(after.name)]
    results = [each for each in results if each not in observations]
    unread = [each for each in spare if each.rows > 1 and not looks.is_bookkeeping(each)]
    return Steps(observations, actions, others, results, [each for each in spare if each not in results], unread)


def _is_wider(one: Member, other: Member) -> bool:
    return one.rows == other.rows and len(other.shape) <= 2 and sum(one.shape[1:]) > max(1, sum(other.shape[1:]))


def has_a_role(name: str, settings: ArraySettings, *, exactly: bool = False) -> bool:
    """Returns whether an array's name is a usual one for some role, such as `obs` or `reward`, or is in the settings.

    With `exactly`, a name with a prefix, such as `expert_obs`, does not count as a usual one.
    """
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


def has_features(members: Members, settings: ArraySettings) -> bool:
    """Tells whether there are actions, and plain columns beside them that could be the observations."""
    others = _other_roles(members, settings).values()
    free = [each for each in members.values() if each not in others]
    actions = _named(members, settings, "actions") or _likeliest_actions(free)
    return bool(actions and _features_among([each for each in free if each not in actions], actions[0].rows))


def named_in(settings: ArraySettings) -> dict[str, tuple[str, ...]]:
    """Returns the names of the members that the settings give for each role."""
    given = {role: getattr(settings, role, None) for role in ("observations", "actions", *names.OTHER_ROLES)}
    return {role: (value,) if isinstance(value, str) else value for role, value in given.items() if value}


def _named(members: Members, settings: ArraySettings, role: str) -> list[Member]:
    found: list[Member] = []
    wanted = named_in(settings).get(role, ())
    sparse = [members[name] for name in wanted if role == "actions" and name in members and members[name].is_sparse]
    for given in wanted:
        inside = [each for each in members.values() if names.is_meant_by(each.name, given)]
        meant = (
            [members[given]] if given in members else [each for each in inside if not looks.is_clock(each)] or inside
        )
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
        elif called and ((role == "action_names" and settings.actions) or _may_have_role(called[0], role, free)):
            found[role] = called[0]
    return found


def _may_have_role(member: Member, role: str, members: list[Member]) -> bool:
    """Tells whether a member with a usual name for a role also has a shape that suits it."""
    has_every_step = member.rows == max(each.rows for each in members)
    if role == "episode_lengths":  # A snake has a `length` at every step.
        return not (has_every_step and all(len(each.shape) <= 1 for each in members))
    if role == "action_names":  # With no other actions, a name for each step is the action.
        return not has_every_step or bool(_likeliest_actions([each for each in members if each is not member]))
    if member.name.lower() == "r":  # It is the reward only in (s, a, r), and may otherwise be a key.
        return any(each.name.lower() == "s" and len(each.shape) > 1 for each in members)
    return role != "masks" or len(member.shape) == 2


def _actions_among(members: list[Member]) -> list[Member]:
    found = _likeliest_actions(members)
    wholes = [each for each in found if not names.is_one_control(each.name)]
    if len({names.top_of(each.name) for each in wholes}) > 1:
        raise DoubtError(f"the actions could be in any of {listed(wholes)}.", {"actions": wholes[0].name})
    return found


def _likeliest_actions(members: list[Member]) -> list[Member]:
    """Returns the members with the most telling names for actions: `action`, or else `label`, or else controls."""
    members = [each for each in members if each.shape]
    is_position = any(names.is_called(each.name, ["x"]) and len(each.shape) == 1 for each in members)
    matrices = [each.name for each in members if len(each.shape) > 1 and not is_position]
    answers = (
        word
        for word, inputs in names.ANSWERS.items()
        for name in matrices
        if not inputs or names.is_called(name, inputs)
    )
    labels = (*names.LABELS, *answers)
    if whole := [each for each in members if names.is_under(each.name, names.ACTIONS)]:
        return whole + [
            each for each in members if names.is_part_of_an_action(each.name) and each.rows == whole[0].rows
        ]
    parts = [each for each in members if names.starts_as_an_action(each.name) or names.is_part_of_an_action(each.name)]
    return (
        [each for each in parts if each.is_meant_as_numbers()]
        or [each for each in members if names.ends_in(each.name, names.ACTIONS)]
        or [each for each in parts if each.is_text]
        or [each for each in members if names.is_under(each.name, labels) or names.ends_in(each.name, ["label"])]
        or _controls_among(members)
    )


def _controls_among(members: list[Member]) -> list[Member]:
    """Returns every member that is named after a control: a car's, a key, a button, the mouse or a stick."""
    columns = [each for each in members if len(each.shape) == 1 and each.is_meant_as_numbers()]
    amounts = [each for word in names.AMOUNTS for each in columns if names.is_called(each.name, [word])]
    amounts = amounts if any(not names.is_called(each.name, ["angle"]) for each in amounts) else []
    sure = [each for each in members if names.is_under(each.name, names.BUTTONS) or looks.is_of_a_device(each)]
    # Columns such as `left` and `up` may instead say what lies there, and a column such as `move` then has the action.
    has_rival = any(names.is_called(each.name, names.PERHAPS_ACTIONS) for each in members)
    keys = [each for each in columns if looks.is_a_key(each) and (amounts or sure or not has_rival)]
    if not (amounts or sure or any(len(each.name) > 1 for each in keys) or len(keys) > 1):
        return []
    return amounts + [each for each in members if each in (*sure, *keys) and each not in amounts]


def _lone_column_among(members: list[Member], observations: list[Member]) -> list[Member]:
    """Returns the only column beside some pictures, which is their action unless its name says something else."""
    columns = [each for each in members if looks.could_be_seen_or_done(each)]
    if (
        len(columns) != 1
        or len(columns[0].shape) > 2
        or all(each.origin == "array" and each.is_numeric for each in observations)
    ):
        return []
    name = columns[0].name
    return columns if names.is_positional(name) or names.is_called(name, (*names.PERHAPS_ACTIONS, "angle")) else []


def _observations_among(members: list[Member]) -> list[Member]:
    """Picks the observations by name: any images, and `obs` or `X`, or failing those `state`. Images come first."""
    members = [each for each in members if each.shape and not names.mentions_an_action(each.name)]

    def called(words: Sequence[str]) -> list[Member]:
        found = (
            [each for each in members if names.is_under(each.name, words)]
            or [each for each in members if len(each.shape) == 1 and names.starts_with(each.name, words)]
            or [each for each in members if names.ends_in(each.name, words)]
        )
        found = [each for each in found if not each.is_text or looks.is_image(each) or each.is_meant_as_numbers()]
        return [each for each in looks.before_the_action(found) if not looks.is_clock(each)]

    matrices = [each for each in members if len(each.shape) > 1 or each.lengths is not None]
    whole = called(names.OBSERVATIONS) or [
        each for each in matrices if names.is_called(each.name, names.TRAINING_INPUTS)
    ]
    if len({names.top_of(each.name) for each in whole if len(each.shape) > 1}) > 1:
        raise DoubtError(f"the observations could be in any of {listed(whole)}.", {"observations": whole[0].name})
    parts = [each for each in matrices if names.starts_with(each.name, ["x"])]  # As in `X_board` and `X_piece`.
    chosen = {*filter(_is_usual_image, members), *(whole or called(names.STATES))}
    chosen = chosen or {each for each in parts if names.words_in(each.name).isdisjoint(("test", "val", "valid"))}
    chosen = chosen or {each for each in members if names.is_under(each.name, ["depth"]) and len(each.shape) > 2}
    in_order = [each for each in members if each in chosen]
    return sorted(in_order, key=lambda each: (not looks.is_image(each), "depth" in each.name.lower()))


def _is_usual_image(member: Member) -> bool:
    if member.origin == "file" or member.is_text:
        return looks.is_image(member)
    # A column named `frame` holds frame numbers, and a pair named `camera` says where that points.
    is_too_small = member.is_numeric and len(member.shape) <= 2 and sum(member.shape[1:]) < _FEWEST_PIXELS
    return not is_too_small and (names.is_under(member.name, names.IMAGES) or names.ends_in(member.name, names.IMAGES))


def _features_among(members: list[Member], rows: int) -> list[Member]:
    """Returns the features of a table, such as `head_x`, or nothing if it has images or no plain column."""
    features = looks.features_among([each for each in members if each.rows == rows])
    has_columns = any(len(each.shape) == 1 and not looks.counts_rows(each) for each in features)
    return features if has_columns and not any(map(looks.is_image, features)) else []


def _require_every_key(features: list[Member], actions: list[Member], members: list[Member]) -> None:
    """Raises `DoubtError` if columns such as `left` and `jump` are followed by flags that may be further keys."""
    if not all(map(looks.is_a_key, actions)):
        return
    after = members[members.index(actions[-1]) + 1 :]
    if flags := list(
        takewhile(lambda each: each in features and looks.is_column(each) and looks.is_binary(each), after)
    ):
        if not (seen := [each.name for each in features if each not in flags]):
            raise unknown_layout({each.name: each for each in members}, [], [], [*actions, *flags])
        cause = f"{listed(each.name for each in flags)} may be further keys, or else observations."
        raise DoubtError(cause, {"observations": seen, "actions": [each.name for each in (*actions, *flags)]})


def _without_the_answer(features: list[Member], actions: list[Member]) -> list[Member]:
    """Returns the features, or raises `DoubtError` if one of them only repeats an action under another name."""
    if not (copies := [each for each in features if any(looks.is_relabelling_of(each, other) for other in actions)]):
        return features
    cause = f"{listed(each.name for each in copies)} always changes with the action, so it may give the answer away."
    if len(copies) == len(features):
        raise RecordingError(f"{cause} It has no other observation: add it to exclude.", code="unknown_layout")
    others = [each.name for each in features if each not in copies]
    raise DoubtError(f"{cause} The other columns can be the observations.", {"observations": others})
