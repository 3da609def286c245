"""An NPZ with an array of observations and one of actions, as D4RL and world-models write it."""

import numpy as np

from playmill.columns import Array, Columns
from playmill.errors import RecordingError
from playmill.formats import values
from playmill.formats.npz import Member
from playmill.formats.reader import EPISODE, HAS_TARGET, Conventions, Reader, Recording, Sink, Source
from playmill.schema import REWARD, Schema, Tensor
from playmill.settings import Settings


def _recognises(source: Source) -> bool:
    return {"observations", "actions"} <= source.members.keys()


def _read(source: Source, sink: Sink, _: Settings) -> Recording:
    members = source.members
    observations, actions = members["observations"], members["actions"]
    observations.require_numbers()
    steps = observations.rows
    if actions.rows < steps:
        raise _unequal(actions, observations)
    target, choices = values.as_target(actions.read()[:steps], actions.name)
    rows: Columns = {HAS_TARGET: np.ones(steps, bool), target: choices}
    if "rewards" in members:
        rows[REWARD] = values.as_float32(_one_a_step(members["rewards"], observations), "rewards")
    ends = np.zeros(steps, bool)
    for name in members.keys() & {"terminals", "timeouts"}:
        ends |= _one_a_step(members[name], observations).astype(bool)
    rows[EPISODE] = (np.cumsum(ends) - ends).astype(np.int32)

    observation, rows_slots = _store_observations(observations, sink)
    rows[observation.name] = rows_slots[:, None]
    schema = Schema(inputs=(observation,), targets=(values.describe(target, choices),), timeline=True)
    doubt = (
        f"it has {actions.rows} actions for {steps} observations, as world-models rollouts do. Their row t "
        "holds the action that led to frame t: set action_timing=previous, or same to keep this pairing."
    )
    return Recording(schema, rows, Conventions(timing_doubt=doubt if actions.rows > steps else None))


def _store_observations(member: Member, sink: Sink) -> tuple[Tensor, Array]:
    slots, step = [], 0
    for block in member.blocks(sink.scratch):
        name, observations = values.as_observations(block, member.name, step)
        slots.append(sink.add(name, observations))
        step += len(block)
    return values.describe(name, observations), np.concatenate(slots)


def _one_a_step(member: Member, observations: Member) -> Array:
    if member.shape not in ((observations.rows,), (observations.rows, 1)):
        raise _unequal(member, observations)
    return member.read().ravel()


def _unequal(member: Member, observations: Member) -> RecordingError:
    return RecordingError(f"{member} does not match {observations}. Save one entry for each step.")


ARRAYS = Reader("arrays", revision=1, suffixes=(".npz",), recognises=_recognises, read=_read)
