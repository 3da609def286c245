"""Takes a schema apart into what has a name, so that two schemas can be compared and united name by name.

The named things are the cameras, the vectors that `obs` joins and their entries, the controls, and the classes.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

from playmill.formats.layout.names import stream_name
from playmill.model.errors import listed
from playmill.model.names import ACTION, BRANCHES, FRAMES, LABEL, OBS, entries_of, other_image
from playmill.model.schema import Schema, Sensor, Stream
from playmill.timed.controls import in_order

Vocabulary = Literal["fixed", "words", "events"]
"""Where the names of the actions come from. Words and events name only what was used, in no order of their own."""

_NUMBERED = re.compile(r"(.*_|)([0-9]+)")
_NOUNS = {ACTION: "control", BRANCHES: "button", LABEL: "class"}


class Contents(NamedTuple):
    """A schema, divided into the parts that are joined by name and the rest, which must be equal."""

    rest: Schema
    """The schema without its named parts."""
    members: dict[str, Stream]
    """Each camera and vector alone, by the recorder's name. A vector's stream has the names of its entries, if any."""
    targets: dict[str, Stream]
    """The targets that have names. The stream of a label has those of its classes."""
    is_lone: bool
    """Whether the schema leaves its only member unnamed, so that it joins any other lone one."""
    vocabulary: Vocabulary = "fixed"

    @property
    def cameras(self) -> list[str]:
        return [name for name, stream in self.members.items() if stream.is_image]

    @property
    def vectors(self) -> list[str]:
        return [name for name, stream in self.members.items() if not stream.is_image]

    def named_like(self, other: "Contents") -> "Contents":
        """Returns a copy whose member has the name of `other`'s, if both have a lone one. Else returns itself."""
        if not (self.is_lone and other.is_lone):
            return self
        return self._replace(members=dict(zip(other.members, self.members.values(), strict=True)))


@lru_cache(1 << 12)
def contents_of(schema: Schema, lone_member: str = "", vocabulary: Vocabulary = "fixed") -> Contents:
    """Takes a schema apart. `lone_member` is the recorder's name for the observation, if there is only one."""
    members, targets = _members(schema, stream_name(lone_member)), {}
    for stream in () if schema.branch_sizes else schema.targets:
        names = schema.class_names if stream.name == LABEL else stream.names
        if len(set(names)) == len(names) and (names or stream.shape == (0,)):
            targets[stream.name] = stream.model_copy(update={"names": names})
    rest = {"targets": tuple(each for each in schema.targets if each.name not in targets)}
    rest |= {"inputs": (), "sensors": ()} if members else {}
    rest |= {"class_names": ()} if LABEL in targets else {}
    return Contents(schema.model_copy(update=rest), members, targets, bool(members) and not schema.sensors, vocabulary)


def _members(schema: Schema, lone_name: str) -> dict[str, Stream]:
    """Returns each camera and vector as a stream of its own, or nothing if the inputs cannot be taken apart."""
    first = schema.inputs[0]
    sensors = schema.sensors or [Sensor(name=lone_name, input=first.name, offset=0, shape=first.shape)]
    members = {}
    for sensor in sensors:
        stream = schema.input(sensor.input)
        if stream and stream.is_image and sensor.shape == stream.shape:
            members[sensor.name] = stream.model_copy(update={"name": FRAMES})
        elif stream and stream.name == OBS and len(sensor.shape) == len(stream.shape) == 1:
            names = _entry_names(sensor, stream.names[sensor.offset : sensor.offset + sensor.shape[0]])
            members[sensor.name] = stream.model_copy(update={"shape": sensor.shape, "names": names})
    has_all = len(members) == len(sensors) and {each.input for each in sensors} == {e.name for e in schema.inputs}
    # The search for frames that two splits' stacks share needs the main camera to be the recording's own.
    has_stacked_cameras = schema.window > 1 and len(schema.images) > 1
    return members if has_all and not has_stacked_cameras else {}


def _entry_names(vector: Sensor, names: Sequence[str]) -> tuple[str, ...]:
    """Returns a vector's own names for its entries, or nothing. `names` is its stretch of the names of `obs`."""
    own = [name.removeprefix(f"{vector.name}/") for name in names]
    return tuple(own) if own != entries_of(vector.name, vector.shape) and len(set(own)) == len(own) else ()


def why_apart(own: Contents, theirs: Contents) -> str | None:
    """Says why recordings with the contents `own` cannot join those with `theirs`, or returns None if they can.

    The text is empty if they differ in more than names, which the two schemas show well enough.
    """
    own = own.named_like(theirs)
    are_words = own.vocabulary == theirs.vocabulary == "words"
    kinds = [{BRANCHES if are_words and name == LABEL else name for name in each.targets} for each in (own, theirs)]
    if own.rest != theirs.rest or kinds[0] != kinds[1]:
        return ""
    return _why_inputs_differ(own, theirs) or _why_targets_differ(own, theirs)


def _why_inputs_differ(own: Contents, theirs: Contents) -> str | None:
    if (own.cameras or theirs.cameras) and set(own.cameras).isdisjoint(theirs.cameras):
        return "They have no camera in common. To build from their state alone, name it in arrays.observations."
    if not (_can_unite(own.vectors, theirs.vectors) and _are_mostly_shared(own.vectors, theirs.vectors)):
        return "They have too little of the state in common, or number its parts differently."
    for name, stream in own.members.items():
        other = theirs.members.get(name, stream)
        if stream.names and other.names:
            if not _can_unite(stream.names, other.names):
                return "They have no entry of the state in common, or number its entries differently."
        elif (stream.tensor, stream.kind, stream.to_255) != (other.tensor, other.kind, other.to_255):
            return f"{name or stream.name} differs in its size or type."
    return None


def _why_targets_differ(own: Contents, theirs: Contents) -> str | None:
    for name in sorted(own.targets.keys() & theirs.targets.keys()):
        stream, other = own.targets[name], theirs.targets[name]
        is_open = own.vocabulary == theirs.vocabulary and _has_only_what_was_used(name, own.vocabulary)
        if stream.dtype != other.dtype or not (is_open or _can_unite(stream.names, other.names)):
            return f"They have no {_NOUNS[name]} in common, or number theirs differently."
    amounts, buttons = (
        {control for each in (own, theirs) if name in each.targets for control in each.targets[name].names}
        for name in (ACTION, BRANCHES)
    )
    if (torn := sorted(amounts & buttons)) and own.targets != theirs.targets:
        return f"{listed(torn)} is continuous in one and a button in the other."
    return None


def _has_only_what_was_used(target: str, vocabulary: Vocabulary) -> bool:
    return vocabulary == "events" or (vocabulary == "words" and target != ACTION)


def _are_mostly_shared(names: Collection[str], others: Collection[str]) -> bool:
    """Says whether most of the shorter list's names are in the other. Different games share a few, such as `x`."""
    return 2 * len(set(names) & set(others)) > min(len(names), len(others)) or not (names or others)


def _can_unite(names: Collection[str], others: Collection[str]) -> bool:
    """Says whether two lists of names are the same but for their order, or else have a real name in common.

    Names that count from 0, such as `action_0`, are only positions. They mean nothing if the counts differ.
    """
    if set(names) == set(others):
        return True
    positions, other_positions = _positions(names), _positions(others)
    counts, other_counts = Counter(positions.values()), Counter(other_positions.values())
    if any(counts[stem] != other_counts[stem] for stem in counts.keys() & other_counts.keys()):
        return False
    return not (set(names) - positions.keys()).isdisjoint(set(others) - other_positions.keys())


def _positions(names: Collection[str]) -> dict[str, str]:
    """Maps each name that is one of a series counted from 0 to the text before its number."""
    matches = filter(None, map(_NUMBERED.fullmatch, names))
    return {match[0]: match[1] for match in matches if f"{match[1]}0" in names}


def union(every: Sequence[Contents], preferred: Contents | None = None) -> Contents:
    """Unites contents that `why_apart` lets join.

    Names on whose order all agree keep it, and words and events are sorted. Otherwise the names that `preferred` has
    come first, in its order, and the others as they are first met.
    """
    first, is_lone = every[0], all(each.is_lone for each in every)
    every = [each.named_like(first) for each in every] if is_lone else every
    preferred = (preferred.named_like(first) if is_lone else preferred) if preferred else first
    vocabularies = {each.vocabulary for each in every}
    members = {
        name: _united([each.members[name] for each in every if name in each.members], preferred.members.get(name))
        for name in _in_one_order((tuple(each.members) for each in every), preferred.members)
    }
    targets = {name: stream for each in every for name, stream in each.targets.items()}
    as_buttons = LABEL in targets and LABEL not in set.intersection(*(set(each.targets) for each in every))
    for name in targets.keys() - ({LABEL} if as_buttons else set()):
        sources = (name, LABEL) if as_buttons and name == BRANCHES else (name,)
        streams = [each.targets[source] for source in sources for each in every if source in each.targets]
        targets[name] = _united(streams, preferred.targets.get(name))
        if len(vocabularies) == 1 and _has_only_what_was_used(name, first.vocabulary):
            order = in_order if first.vocabulary == "events" else sorted
            targets[name] = targets[name].model_copy(update={"names": tuple(order(targets[name].names))})
    if as_buttons:
        del targets[LABEL]
    return Contents(first.rest, members, targets, is_lone, max(vocabularies, key=lambda each: (each != "fixed", each)))


def _united(streams: Sequence[Stream], preferred: Stream | None) -> Stream:
    """Returns the first of some streams, widened to hold the names of all."""
    names = _in_one_order((each.names for each in streams if each.names), preferred.names if preferred else ())
    if names == streams[0].names:
        return streams[0]
    return streams[0].model_copy(update={"names": names, "shape": (len(names),) if streams[0].shape else ()})


def _in_one_order(lists: Iterable[tuple[str, ...]], preferred: Iterable[str]) -> tuple[str, ...]:
    distinct = dict.fromkeys(lists)
    names = dict.fromkeys(chain(*distinct))
    leading = [name for name in preferred if name in names] if len(distinct) > 1 else []
    return tuple(dict.fromkeys([*leading, *names]))


def schema_of(contents: Contents) -> Schema:
    """Puts a schema together again. The first camera becomes `frames`."""
    rest, label = contents.rest, contents.targets.get(LABEL)
    named = [each.model_copy(update={"names": ()}) if each is label else each for each in contents.targets.values()]
    targets = sorted((*rest.targets, *named), key=lambda each: [LABEL, ACTION, BRANCHES, each.name].index(each.name))
    parts = {"targets": tuple(targets), "class_names": label.names if label else rest.class_names}
    return rest.model_copy(update=parts | (_inputs_of(contents) if contents.members else {}))


def _inputs_of(contents: Contents) -> dict[str, tuple[object, ...]]:
    """Returns a schema's `inputs` and `sensors`, as a reader would have made them from these members."""
    inputs, sensors, entries = {}, [], list[tuple[str, str]]()
    for member, stream in contents.members.items():
        name = OBS if not stream.is_image else other_image(member) if FRAMES in inputs else FRAMES
        sensors.append(
            Sensor(name=member, input=name, offset=0 if stream.is_image else len(entries), shape=stream.shape)
        )
        inputs[name] = stream.model_copy(update={"name": name})
        if not stream.is_image:
            entries += [(member, entry) for entry in stream.names or entries_of(member, stream.shape)]
    if OBS in inputs:
        are_distinct = len({entry for _, entry in entries}) == len(entries)
        names = tuple(entry if are_distinct else f"{member}/{entry}" for member, entry in entries)
        has_names = any(each.names for each in contents.members.values())
        inputs[OBS] = inputs[OBS].model_copy(update={"shape": (len(entries),), "names": names if has_names else ()})
    return {"inputs": tuple(inputs.values()), "sensors": () if contents.is_lone else tuple(sensors)}
