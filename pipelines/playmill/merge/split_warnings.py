"""Warns of whatever a new assignment of splits changes, or leaves in doubt."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from playmill.merge.kinship import FileChanges, Kinship
from playmill.merge.ledger import Ledger
from playmill.merge.splits_file import FILE_NAME
from playmill.model.errors import counted
from playmill.model.messages import Message
from playmill.model.names import DEV, EPISODE, SOURCE, SPLITS, STEPS, TEST, TRAIN
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array, Columns, mask_at


def move_warnings(ledger: Ledger, kin: Kinship, in_version: Array, now: Array, elsewhere: Array) -> Iterator[Message]:
    """Counts the entries that an earlier version had in another split, themselves or as a relative that has gone.

    `elsewhere` has the split that another store gave each entry that is new to this one.
    """
    own, other = np.concatenate([kin.links, kin.links[:, ::-1]]).T
    is_unreported = mask_at(len(now), ledger.in_latest)[other] | (ledger.published[own] < 0)
    takes_over = in_version[own] & ~in_version[other] & is_unreported
    entries = np.append(np.flatnonzero(in_version), own[takes_over])
    last = np.where(ledger.published >= 0, ledger.published, elsewhere)
    before = np.append(last[in_version], ledger.published[other[takes_over]])
    for source, target in itertools.permutations((TEST, DEV, TRAIN), 2):
        if moved := len(np.unique(entries[(before == source) & (now[entries] == target)])):
            effect = (
                f"Scores on {SPLITS[target]} will flatter a model that was trained on an earlier version."
                if source == TRAIN
                else f"Scores on {SPLITS[source]} no longer compare with those of earlier versions."
            )
            text = f"{counted(moved, 'episode')} left {SPLITS[source]} for {SPLITS[target]}. {effect}"
            yield Message("episodes_moved", text)


def file_warnings(follows_file: Array, before: Array, now: Array) -> Iterator[Message]:
    """Names the splits file as the cause of moves that nothing in the captures or the settings explains."""
    if moved := int((follows_file & (before >= 0) & (before != now)).sum()):
        text = f"{counted(moved, 'episode')} moved to agree with {FILE_NAME}, which another store has written."
        yield Message("moved_by_splits_file", text)


def untraced_warnings(ledger: Ledger, kin: Kinship, entries: Array, files: FileChanges) -> Iterator[Message]:
    """Warns if held-out episodes go just as new ones come, since altered steps cannot be told from new ones."""
    related = mask_at(len(kin.present), np.concatenate([files.renamed, kin.links]))
    is_edit_in_place = (files.replaced >= 0) & (ledger.lengths[files.replaced] == ledger.lengths[entries])
    traced = kin.present | related | mask_at(len(related), files.replaced[is_edit_in_place])
    gone = int((~traced & (ledger.published > TRAIN))[ledger.in_latest].sum())
    if gone and (kin.present & ~related & (ledger.published < 0)).any():
        yield Message(
            "held_out_episodes_replaced",
            f"{counted(gone, 'episode')} of dev and test disappeared, and new episodes appeared in the same build. If "
            "those are the same play, altered or read with other arrays.*, they may now be in train: pin them, or "
            "change one thing at a time.",
        )


def near_copy_warnings(
    selected: Sequence[Selected], episodes: Columns, entries: Array, kin: Kinship, splits: Array
) -> Iterator[Message]:
    """Warns of train episodes that share rare steps with held-out ones. `splits` has each entry's latest split."""
    own, other = np.concatenate([kin.alike, kin.alike[:, ::-1]]).T
    leaks = (splits[own] == TRAIN) & (splits[other] > TRAIN) & (kin.family[own] != kin.family[other])
    if (mask := mask_at(len(splits), own[leaks])[entries] & (episodes[STEPS] > 0)).any():
        count, example = count_and_example(selected, episodes, mask)
        yield Message(
            "held_out_steps_in_train",
            f"Steps of dev or test are also in {count} of train, such as {example}. "
            "If that is an edited copy, pin it or exclude it.",
        )


def copy_warnings(
    selected: Sequence[Selected], episodes: Columns, entries: Array, overruled: Array
) -> Iterator[Message]:
    """Warns of equal episodes, and of the episodes in the mask `overruled`, whose pin has lost to a copy's."""
    is_copy = episodes[STEPS] > 0
    is_copy[np.flatnonzero(is_copy)[np.unique(entries[is_copy], return_index=True)[1]]] = False
    if is_copy.any():
        count, example = count_and_example(selected, episodes, is_copy)
        text = f"Copies were found of {count}, such as {example}. They share their splits, and each adds its samples."
        yield Message("copied_episodes", text)
    if overruled.any():
        count, example = count_and_example(selected, episodes, overruled)
        yield Message(
            "conflicting_pins",
            "Copies are pinned to different splits, and test beats dev, which beats train: "
            f"{count} overruled, such as {example}.",
        )


def count_and_example(selected: Sequence[Selected], episodes: Columns, mask: Array) -> tuple[str, str]:
    """Says in words how many episodes a mask has, and which is the first."""
    row = mask.argmax()
    example = f"episode {episodes[EPISODE][row]} of {selected[episodes[SOURCE][row]].path}"
    return counted(int(mask.sum()), "episode"), example
