"""Says where each value of a recording goes in a schema that was joined by name, and moves the values there.

Sessions are stored as they were recorded, so one more recording can widen the dataset without any being read again.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from playmill.model.names import ACTION, BRANCHES, FRAMES, HAS_TARGET, LABEL, NO_CLASS, OBS, entries_of, result_of
from playmill.model.schema import Schema, Stream
from playmill.normalize.picks import BLANK
from playmill.sessions.contents import Contents, Vocabulary, contents_of
from playmill.tables.columns import Array, Columns


@dataclass(frozen=True)
class Fit:
    """How the recordings of one schema lie within a joined one."""

    recorded: Schema
    joined: Schema
    inputs: dict[str, Stream | None]
    """The recorded input behind each joined input, or None for a camera that the recording lacks."""
    entries: list[int]
    """The place in the joined `obs` of each entry of the recorded one."""
    places: dict[str, list[int]]
    """The place among the joined names of each recorded control or class, by the recorded target that has names."""
    lacking: dict[str, list[str]]
    """The names that the recording lacks: of cameras under `frames`, and otherwise under `obs` and `action`."""
    by_position: list[str]
    """The vectors that the recording gives no names for, and whose entries are taken to be in the joined order."""

    @property
    def moves_inputs(self) -> bool:
        return (self.recorded.inputs, self.recorded.sensors) != (self.joined.inputs, self.joined.sensors)

    def vectors(self, recorded: Array) -> Array:
        """Returns some rows of the recorded `obs` with the joined entries."""
        stream = self.joined.input(OBS)
        assert stream
        return _scattered(recorded, self.entries, stream)

    def rows(self, recorded: Columns) -> Columns:
        """Returns a session's rows under the joined schema. A lacking camera gets slot 0, which is a black frame."""
        own_inputs = {name for each in self.recorded.inputs for name in (each.name, result_of(each.name))}
        rows = {name: column for name, column in recorded.items() if name not in {*own_inputs, *self.places}}
        for name, own in self.inputs.items():
            source = (own or self.recorded.main_input).name
            for column, slots in ((name, recorded[source]), (result_of(name), recorded.get(result_of(source)))):
                if slots is not None:
                    rows[column] = slots if own else np.where(slots == BLANK, BLANK, 0)
        targets = {each.name: each for each in self.joined.targets}
        for name, places in self.places.items():
            values = recorded[name]
            if name != LABEL:
                rows[name] = _scattered(values, places, targets[name])
            elif LABEL in targets:
                rows[LABEL] = np.where(values == NO_CLASS, NO_CLASS, np.array(places)[values])
            else:
                is_pressed = (values[:, None] == np.arange(len(places))) & recorded[HAS_TARGET][:, None]
                rows[BRANCHES] = _scattered(is_pressed, places, targets[BRANCHES])
        return rows


def _scattered(values: Array, places: list[int], stream: Stream) -> Array:
    wide = np.zeros((len(values), *stream.shape), stream.dtype)
    wide[:, places] = values
    return wide


@lru_cache(1 << 12)
def fit_of(recorded: Schema, lone_member: str, vocabulary: Vocabulary, joined: Schema) -> Fit | None:
    """Works out how `recorded` lies within `joined`, or returns None if that has no place for some of it.

    `lone_member` and `vocabulary` are as for `contents_of`.
    """
    whole = contents_of(joined)
    own = contents_of(recorded, lone_member, vocabulary).named_like(whole)
    try:
        places, entries = _target_places(own, whole), _entry_places(own, whole)
        cameras = dict(zip(whole.cameras, joined.images, strict=False))
        inputs: dict[str, Stream | None] = {each.name: recorded.input(each.name) for each in joined.inputs}
        inputs |= dict.fromkeys(each.name for each in cameras.values())
        inputs |= {cameras[name].name: image for name, image in zip(own.cameras, recorded.images, strict=False)}
    except LookupError:
        return None
    is_like = all(own.members[name] == whole.members[name] for name in own.cameras)
    if own.rest != whole.rest or not is_like or (whole.vectors and not own.vectors):
        return None
    lacking = {FRAMES: [name for name in whole.cameras if name not in own.members], OBS: _lacking_entries(own, whole)}
    if ACTION in own.targets:
        lacking[ACTION] = [name for name in whole.targets[ACTION].names if name not in own.targets[ACTION].names]
    by_position = [name for name in own.vectors if whole.members[name].names and not own.members[name].names]
    return Fit(recorded, joined, inputs, entries, places, lacking, by_position)


def _target_places(own: Contents, whole: Contents) -> dict[str, list[int]]:
    """Returns `Fit.places`. Raises LookupError if a name has no place, or if the two have different targets."""
    as_buttons = own.vocabulary == "words" and LABEL not in whole.targets
    becomes = {name: BRANCHES if as_buttons and name == LABEL else name for name in own.targets}
    if set(becomes.values()) != whole.targets.keys():
        raise LookupError
    return {name: _places(each.names, whole.targets[becomes[name]].names) for name, each in own.targets.items()}


def _entry_places(own: Contents, whole: Contents) -> list[int]:
    """Returns `Fit.entries`. Raises LookupError if an entry has no place."""
    offsets, start, places = {}, 0, []
    for name in whole.vectors:
        offsets[name], start = start, start + whole.members[name].shape[0]
    for name in own.vectors:
        vector, wider = own.members[name], whole.members[name]
        if vector.names and wider.names:
            places += [offsets[name] + place for place in _places(vector.names, wider.names)]
        elif vector.shape == wider.shape:
            places += range(offsets[name], offsets[name] + vector.shape[0])
        else:
            raise LookupError
    return places


def _places(names: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
    numbers = {name: number for number, name in enumerate(among)}
    return [numbers[name] for name in names]


def _lacking_entries(own: Contents, whole: Contents) -> list[str]:
    lacking: list[str] = []
    for name in whole.vectors:
        wider = whole.members[name]
        if name not in own.members:
            lacking += wider.names or entries_of(name, wider.shape)
        elif names := own.members[name].names:
            lacking += [each for each in wider.names if each not in names]
    return lacking
