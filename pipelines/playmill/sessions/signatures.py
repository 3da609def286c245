"""Reads the signature of each of a session's rows, by which its near copies are recognised.

Reading a recording stores the signatures of its pictures. A session from before that gets them from its stored frames,
once. A state's signatures are quick to make, so only the ledger keeps those.
"""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from playmill.model.names import LABEL, NO_CLASS, as_file_name
from playmill.model.schema import Schema, Stream
from playmill.normalize.picks import BLANK
from playmill.sessions.frame_files import frame_files, require_checksum, require_first_of
from playmill.sessions.session import Session, read_checked, read_rows, require_sound
from playmill.steps import signatures
from playmill.steps.signatures import PICTURES, STATES, Kind
from playmill.storage.caches import read_array_cache, write_array_cache
from playmill.storage.forms import EXACT, PLAIN
from playmill.tables.columns import Array, Columns


def signature_file(image: str) -> str:
    """Returns the name of the session's file that has a signature for each slot of an image."""
    return f"signatures-{as_file_name(image)}.bin"


def kind_of(schema: Schema) -> Kind:
    """Says what a dataset's steps are recognised by: their pictures if they have any, and otherwise their state."""
    return PICTURES if schema.images else STATES


def read_signatures(folder: Path, session: Session) -> tuple[Array, float]:
    """Returns a signature for each row, and their slack. They depend on the recording alone, not on its dataset."""
    schema = session.recorded_schema
    as_recorded = session.model_copy(update={"sample_schema": schema, "fit": None, "action_lag": 0})
    rows = read_rows([as_recorded], [folder])
    if not schema.images:
        by_slot, slack = _of_states(folder, as_recorded)
        return _by_row(by_slot, rows[schema.main_input.name]), slack
    # The cameras are averaged, so that their order does not matter.
    cameras = [each for each in schema.images if each.kind == "image"] or schema.images
    seen = sum(_by_row(_of_pictures(folder, session, each), rows[each.name]) for each in cameras) / len(cameras)
    table = signatures.as_stored(np.column_stack([seen, _of_actions(rows, schema)]), PICTURES)
    return table, signatures.FILMED if session.conventions.is_from_events else 0


def _by_row(by_slot: Array, slots: Array) -> Array:
    """Returns the signature of each row's newest observation, or zeros if it has none."""
    by_row = by_slot.take(slots[:, -1], axis=0)
    by_row[slots[:, -1] == BLANK] = 0
    return by_row


def _of_pictures(folder: Path, session: Session, image: Stream) -> Array:
    """Returns the signature of each slot of an image, in the levels of a uint8 pixel."""
    name = signature_file(image.name)
    if name in session.checksums:
        stored = np.frombuffer(read_checked(folder, session, name), PICTURES.dtype)
    elif (kept := read_array_cache(cache := str(folder / f"late-{name}"), np.float16)) is not None:
        stored = kept
    else:
        held = frame_files(folder, image, session.checksums)
        file = require_first_of(held, (*EXACT, *held), folder)
        require_checksum(file.path, file.checksum)
        stored = np.concatenate([signatures.picture_signatures(each) for each in file.form.blocks(file.path, image)])
        with suppress(PermissionError):  # The review page also shows a store that is read-only.
            write_array_cache(cache, stored)
    is_to_one = np.dtype(image.dtype).kind == "f" and image.kind == "image" and not image.to_255
    return stored.reshape(-1, PICTURES.seen).astype(np.float32) * (255 if is_to_one else 1)


def _of_states(folder: Path, session: Session) -> tuple[Array, float]:
    """Returns the signature of each slot of the state, and their slack. Entries count in the order of their names."""
    state, names = session.sample_schema.main_input, session.sample_schema.state_names
    require_sound(folder, session, name := PLAIN.file_name(state.name))
    order = sorted(range(len(names)), key=lambda entry: _in_natural_order(names[entry]))
    parts, slack = [], 0.0
    for block in PLAIN.blocks(folder / name, state):
        vectors = block.reshape(len(block), -1)
        vectors = vectors[:, order] if len(order) == vectors.shape[1] else vectors
        parts.append(signatures.state_signatures(vectors))
        slack = slack or signatures.state_slack(vectors)
    return np.concatenate(parts), slack


def _in_natural_order(name: str) -> str:
    """Returns a sort key by which `obs_2` comes before `obs_10`, so that numbered entries stay in their places."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(9), name)


def _of_actions(rows: Columns, schema: Schema) -> Array:
    """Returns one number for each row's action, whatever the order of the controls or of the classes."""
    total = np.zeros(len(rows[schema.main_input.name]), np.float32)
    for name, controls in schema.controls.items():
        total += signatures.action_signatures(rows[name].reshape(len(total), -1), controls)
    if LABEL in rows:
        labels, which = np.unique(rows[LABEL], return_inverse=True)
        classes = ["" if each == NO_CLASS else schema.class_name(each) for each in labels.tolist()]
        total += signatures.weights_of(classes)[which]
    return total
