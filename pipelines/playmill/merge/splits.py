"""Gives each episode a split. A family, which is the copies and the parts of one play, always shares one.

A family takes, in this order: its pin; its split in the project's splits file; the split that the ledger has for it;
the split of the episode whose place it took in a file that changed; the split that is furthest below its share.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from playmill.config.settings import SplitSettings
from playmill.merge.earlier_splits import EarlierSplits
from playmill.merge.kinship import continuations, follow_files, kinship_of
from playmill.merge.ledger import Ledger
from playmill.merge.samples import Gathered
from playmill.merge.shared_splits import FileUpdate, SharedSplits
from playmill.merge.split_warnings import (
    copy_warnings,
    file_warnings,
    move_warnings,
    near_copy_warnings,
    untraced_warnings,
)
from playmill.merge.splits_file import Lines
from playmill.model.messages import Message
from playmill.model.names import DEV, EPISODE, SOURCE, SPLITS, STEPS, TASK, TEST, TRAIN, UNCUT_STEPS, UNPLACED
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array, Columns, mask_at, take
from playmill.tables.hashing import draw_each

FEWEST_TO_SPLIT = 3


class Assignment(NamedTuple):
    splits: Array
    """The split of each episode, or `UNPLACED` if it has no sample."""
    warnings: list[Message]
    moves: list[Message]
    """Warnings that compare these splits with the last version's."""


class _Families(NamedTuple):
    """A group of families that are dealt among themselves. Each array has a value for each family."""

    splits: Array
    first_splits: Array
    sizes: Array
    """Their numbers of samples."""
    ranks: Array
    """Their seeded order."""
    pinned: Array
    dealt_with: Array
    """The position, in `EarlierSplits.settings`, of the settings that gave each its split."""


def assign_splits(
    selected: Sequence[Selected],
    gathered: Gathered,
    ledger: Ledger,
    lines: Lines,
    settings: SplitSettings,
    threads: int,
) -> tuple[Assignment, FileUpdate]:
    """Splits the gathered episodes, records that in `ledger` in memory, and returns the splits file's update too."""
    # Find each episode's entry in the ledger, and each entry's family.
    episodes, has_steps = gathered.episodes, gathered.steps.lengths > 0
    entries = ledger.enrol(gathered.steps)
    deal = ledger.deal(settings)
    in_store = deal.splits.copy()
    files = follow_files(selected, entries, ledger)
    ledger.carry_over(files.renamed)
    shared = SharedSplits(lines, ledger, settings)
    earlier = EarlierSplits(shared, deal, settings, in_store)
    present = mask_at(len(ledger.ids), entries[has_steps])
    kin = kinship_of(ledger, deal, present, entries[continuations(selected)], threads)

    # Look up the pins, and the splits that families already have.
    relatives = shared.relatives(kin.family, threads)
    earlier.follow_file(kin, relatives)
    pins = np.where(has_steps, [pin for each in selected for pin in each.pins], UNPLACED)
    pinned = kin.highest(pins, entries)
    inherited = kin.highest(np.where(files.replaced >= 0, deal.splits[files.replaced], UNPLACED), entries)
    known, dealt_with = earlier.recall(kin, relatives, inherited)
    splits, first_splits = np.where(pinned >= 0, pinned, known), kin.highest(deal.first_splits)

    # Deal the other families. With fewer than three, all go to train for now, and are dealt once there are more.
    were_resorted = deal.note_tasks(_entries_by_task(gathered, entries) if settings.by else {})
    for dealt, sizes, ranks in _groups(selected, episodes, kin.family[entries], settings):
        group = _Families(splits[dealt], first_splits[dealt], sizes, ranks, pinned[dealt] >= 0, dealt_with[dealt])
        splits[dealt] = _deal(group, settings, earlier.settings, were_resorted=were_resorted)
    splits = splits[kin.family]
    published = np.maximum(splits, TRAIN)
    in_version = mask_at(len(ledger.ids), entries[episodes[STEPS] > 0])

    # Compare with the last version, while the ledger still describes that.
    moves = [
        *move_warnings(ledger, kin, in_version, published, np.where(in_store < 0, earlier.in_file, UNPLACED)),
        *untraced_warnings(ledger, kin, entries, files),
    ]
    if deal.settings == settings:
        moves += file_warnings(in_version & (pinned < 0) & (published == earlier.in_file), ledger.published, published)
    warnings = [
        *near_copy_warnings(selected, episodes, entries, kin, np.where(in_version, published, ledger.published)),
        *copy_warnings(selected, episodes, entries, (pins >= 0) & (pins != pinned[entries])),
    ]

    # Entries that have gone move with their family, unless one play has joined several splits, which may be undone.
    is_mixed = kin.any((deal.splits >= 0) & (deal.splits != kin.highest(deal.splits)))
    follows = present | (kin.any(present) & ~is_mixed)
    ledger.record(
        settings, np.where(follows, splits, UNPLACED), first_splits, np.where(in_version, published, UNPLACED)
    )
    update = shared.update(deal.splits, in_store, np.where(follows, pinned, UNPLACED), relatives, present)
    episode_splits = np.where(episodes[STEPS] > 0, published[entries], UNPLACED).astype(np.int8)
    return Assignment(episode_splits, warnings, moves), update


def _entries_by_task(gathered: Gathered, entries: Array) -> dict[str, list[int]]:
    by_task = defaultdict(list)
    for task, entry in zip(gathered.episodes[TASK].tolist(), entries.tolist(), strict=True):
        by_task[gathered.tasks[task]].append(entry)
    return dict(by_task)


def _groups(
    selected: Sequence[Selected], episodes: Columns, family: Array, settings: SplitSettings
) -> Iterator[tuple[Array, Array, Array]]:
    """Yields each group of families that is dealt among itself, with their numbers of samples and their ranks.

    `family` has each episode's family. Cut samples count, so that a cut changes no episode's split, even before the
    first build.
    """
    rows = np.flatnonzero(episodes[UNCUT_STEPS])
    found, firsts, which = np.unique(family[rows], return_index=True, return_inverse=True)
    sizes = np.bincount(which, episodes[UNCUT_STEPS][rows]).astype(np.int64)
    first = take(episodes, rows[firsts])
    seeds = [f"{settings.seed}:{each.session.content}" for each in selected]
    ranks = draw_each(first[EPISODE], "split", seeds, first[SOURCE])
    tasks = first[TASK] if settings.by else np.zeros(len(found), int)
    order = np.argsort(tasks, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(tasks[order])) + 1):
        if len(group) >= FEWEST_TO_SPLIT:
            yield found[group], sizes[group], ranks[group]


def shares(settings: SplitSettings) -> tuple[float, ...]:
    return 1 - settings.dev - settings.test, settings.dev, settings.test


def _deal(group: _Families, settings: SplitSettings, earlier: Sequence[SplitSettings], *, were_resorted: bool) -> Array:
    """Places the new families, and moves some of those that were dealt with other settings, which `earlier` lists."""
    splits, due = group.splits, [share * int(group.sizes.sum()) for share in shares(settings)]
    was_placed = splits >= 0
    _place_new(group, due)
    # Files that were sorted into tasks after they were dealt can leave a task without a split.
    lacks_a_split = were_resorted and any(samples and split not in splits for split, samples in enumerate(due))
    for number in np.unique(group.dealt_with[was_placed & ~group.pinned]).tolist():
        before, may_move = earlier[number], ~group.pinned & ((group.dealt_with == number) | ~was_placed)
        change = np.subtract(shares(settings), shares(before))
        regrouped = bool(settings.by) and (not before.by or lacks_a_split)
        _follow_shares(group, due, change, was_placed, may_move, regrouped=regrouped)
    return splits


def _follow_shares(
    group: _Families, due: list[float], change: Array, was_placed: Array, may_move: Array, *, regrouped: bool
) -> None:
    """Moves families to or from train, for each held-out split whose share has changed. `due` is in samples."""
    splits = group.splits

    def move(source: int, target: int, samples: float, *first: Array, at_least_one: bool = False) -> None:
        """Moves about that many samples. Families in the `first` masks go first, and the rest in seeded order."""
        order = np.lexsort((group.ranks, *(~mask for mask in reversed(first))))
        spare = np.count_nonzero(splits == source) - bool(due[source])  # A split with a share is never emptied.
        for family in order[((splits == source) & may_move)[order]].tolist():
            if spare and (group.sizes[family] < 2 * samples or at_least_one):
                splits[family] = target
                samples -= group.sizes[family]
                spare -= 1
                at_least_one = False

    were_held_out = splits > TRAIN
    for split in (each for each in (DEV, TEST) if change[each] < 0 or regrouped):
        move(split, TRAIN, group.sizes[splits == split].sum() - due[split], ~was_placed, group.first_splits != split)
    for split in (each for each in (TEST, DEV) if change[each] > 0 or regrouped):
        short = due[split] - group.sizes[splits == split].sum()
        is_empty = bool(due[split]) and split not in splits
        move(TRAIN, split, short, group.first_splits == split, were_held_out, ~was_placed, at_least_one=is_empty)


def _place_new(group: _Families, due: list[float]) -> None:
    """Gives each family that has no split, in seeded order, the one that is furthest below the samples it is due."""
    splits, sizes = group.splits, group.sizes.tolist()
    held = [int(group.sizes[splits == split].sum()) for split in range(len(SPLITS))]
    wanted = [split for split, samples in enumerate(due) if samples]
    new = np.flatnonzero(splits == UNPLACED)
    for position, family in enumerate(new[np.argsort(group.ranks[new], kind="stable")].tolist()):
        empty = [split for split in wanted if not held[split]]
        # The last families are kept for the splits that would otherwise stay empty.
        candidates = empty if len(new) - position <= len(empty) else wanted
        splits[family] = chosen = max(candidates, key=lambda split: due[split] - held[split])
        held[chosen] += sizes[family]
