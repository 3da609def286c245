"""Gives each episode a split. A family, which is the copies, near copies and parts of one episode, shares one.

A family takes, in this order: its *pin*, a split that the user has fixed by a folder's name or in the recording; its
split in the project's splits file; the split that the ledger has for it; the split of the episode whose place it took
in a file that changed; the split that is furthest below its share. To *deal* is to give out splits in that last way.

An *entry* is an episode's number in the ledger. Each block of a long episode counts as an episode here. This module
also warns of splits that have changed, or may leak.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from playmill.config.settings import SplitSettings
from playmill.merge.block_ties import BlockTies
from playmill.merge.blocks import Division
from playmill.merge.copies import pairs_of
from playmill.merge.kinship import FileChanges, Kinship, continuations, follow_files, follow_groups, kinship_of
from playmill.merge.ledger import Ledger
from playmill.merge.near_copies import copy_warnings, find_near_copies, leak_warnings
from playmill.merge.samples import Gathered
from playmill.merge.shared_splits import SharedSplits, SplitsUpdate
from playmill.merge.signed_rows import SignedRows
from playmill.merge.splits_file import FILE_NAME, Lines
from playmill.model.errors import counted
from playmill.model.messages import Message
from playmill.model.names import (
    DEV,
    EPISODE,
    FIRST_ROW,
    SOURCE,
    SPLITS,
    STEPS,
    TASK,
    TEST,
    TRAIN,
    UNCUT_STEPS,
    UNPLACED,
)
from playmill.tables.columns import Array, mask_at, starts_of
from playmill.tables.hashing import draw_each

FEWEST_TO_SPLIT = 3


class Assignment(NamedTuple):
    splits: Array
    """The split of each episode. It is ignored for one that has no sample."""
    warnings: list[Message]
    moves: list[Message]
    """Warnings that compare these splits with the last version's."""
    copies: Array
    """A row for each episode that is not the first of its family: its own number, and that of the first."""


class _Families(NamedTuple):
    """Families that are split among themselves: all, or those of one task. Each array has a value for each family."""

    splits: Array
    first_splits: Array
    sizes: Array
    """Each family's number of samples, counting those that are cut."""
    ranks: Array
    """A seeded random number for each family. Families are given splits, or moved, in ascending order of these."""
    pinned: Array
    dealt_with: Array
    """The position, in `SharedSplits.settings`, of the split settings that gave each family its split, or -1."""


def assign_splits(
    gathered: Gathered, division: Division, ledger: Ledger, lines: Lines, signed: SignedRows, threads: int
) -> tuple[Assignment, SplitsUpdate]:
    """Gives each gathered episode its split, and returns those with the changes that the splits file needs.

    `gathered` has a row for each block of `division`, and `lines` is the content of that file. It records the splits in
    `ledger` in memory, and writes nothing.
    """
    selected, settings = gathered.selected, gathered.settings.split

    # Find each episode's entry in the ledger, and each entry's family.
    episodes = gathered.episodes
    numbers = np.searchsorted(episodes[FIRST_ROW], list(division.video_frames)).tolist()
    steps = gathered.steps.with_hashes(dict(zip(numbers, division.video_frames.values(), strict=True)))
    entries, has_steps = ledger.enrol(steps), steps.lengths > 0
    deal = ledger.deal(settings)
    in_store = deal.splits.copy()
    blocks = BlockTies.of(division, episodes[FIRST_ROW], entries, steps.ids)
    was_undealt, starts = ledger.undealt(), gathered.first_episodes.tolist()
    files = follow_files(selected, starts, entries, episodes[FIRST_ROW], ledger)
    files = files._replace(replaced=np.where(blocks.is_block, -1, files.replaced))  # Their ties say that better.
    ledger.carry_over(files.renamed)
    shared = SharedSplits(lines, ledger, settings, in_store)

    def entries_of(mask: Array) -> Array:
        return mask_at(len(ledger.ids), entries[mask])

    present = entries_of(has_steps)
    joined = [entries[continuations(selected, starts)], follow_groups(selected, starts, entries, ledger), blocks.links]
    is_from_events = np.array([each.session.conventions.is_from_events for each in selected])[episodes[SOURCE]]
    is_continuous = entries_of(is_from_events | blocks.is_block)
    find_near_copies(ledger, signed, episodes[FIRST_ROW], entries, blocks)
    kin = kinship_of(ledger, deal, present, np.concatenate(joined), is_continuous, threads)

    # Look up the pins, and the splits that families already have.
    shared.follow_file(kin, blocks.lines, threads)
    recorded = starts_of([each.session.episodes for each in selected])[episodes[SOURCE]] + episodes[EPISODE]
    pins = np.where(has_steps, np.array([pin for each in selected for pin in each.pins])[recorded], UNPLACED)
    pinned = kin.highest(pins, entries)
    inherited = kin.highest(np.where(files.replaced >= 0, deal.splits[files.replaced], UNPLACED), entries)
    known, dealt_with = shared.recall(kin, inherited)
    splits, first_splits = np.where(pinned >= 0, pinned, known), kin.highest(deal.first_splits)

    # Deal the other families. With fewer than three, all go to train for now, and are dealt once there are more.
    were_resorted = deal.note_tasks(_entries_by_task(gathered, entries) if settings.by else {})
    was_undealt[kin.links[was_undealt[kin.links].any(axis=1)]] = True
    was_in_train = kin.any(was_undealt & is_continuous) & (splits < 0)
    for dealt, sizes, ranks in _groups(gathered, kin.family[entries]):
        # Continuous capture that was in train for now stays there, if enough is new to fill dev and test.
        if np.count_nonzero((splits[dealt] < 0) & ~was_in_train[dealt]) >= len((DEV, TEST)):
            splits[dealt[was_in_train[dealt]]] = TRAIN
        group = _Families(splits[dealt], first_splits[dealt], sizes, ranks, pinned[dealt] >= 0, dealt_with[dealt])
        splits[dealt] = _deal(group, settings, shared.settings, were_resorted=were_resorted)
    splits = splits[kin.family]
    if (splits[entries] >= 0).any():  # A block without samples needs a split too, so that its place is remembered.
        splits[(splits < 0) & kin.any(entries_of(blocks.is_block & (episodes[UNCUT_STEPS] == 0)))] = TRAIN
    published = np.maximum(splits, TRAIN)
    in_version = entries_of(episodes[STEPS] > 0)

    # Compare with the last version, while the ledger still describes that.
    moves = [
        *_move_warnings(ledger, kin, in_version, published, np.where(in_store < 0, shared.in_file, UNPLACED)),
        *leak_warnings(gathered, entries, kin, ledger.published),
        *_untraced_warnings(ledger, kin, entries, files),
        *division.moves,
    ]
    if deal.settings == settings:
        moves += _file_warnings(in_version & (pinned < 0) & (published == shared.in_file), ledger.published, published)
    warnings = [
        *division.warnings,
        *_shared_step_warnings(gathered, entries, kin, np.where(in_version, published, ledger.published)),
        *_copy_warnings(gathered, entries, (pins >= 0) & (pins != pinned[entries])),
        *copy_warnings(gathered, entries, kin),
    ]

    # Episodes that have gone move with their family, unless it has just joined several splits, which may be undone.
    is_mixed = kin.any((deal.splits >= 0) & (deal.splits != kin.highest(deal.splits)))
    follows = present | (kin.any(present) & ~is_mixed)
    ledger.record(
        settings, np.where(follows, splits, UNPLACED), first_splits, np.where(in_version, published, UNPLACED)
    )
    update = shared.update(np.where(follows, pinned, UNPLACED), present)
    return Assignment(published[entries], warnings, moves, pairs_of(kin.family[entries])), update


def _entries_by_task(gathered: Gathered, entries: Array) -> dict[str, list[int]]:
    by_task = defaultdict(list)
    for task, entry in zip(gathered.episodes[TASK].tolist(), entries.tolist(), strict=True):
        by_task[gathered.tasks[task]].append(entry)
    return dict(by_task)


def _groups(gathered: Gathered, family: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yields each group of families that is split on its own, as family ids, sample counts and seeded sort keys.

    There is one group, or one for each task with `split.by`. A group of fewer than three families is skipped. `family`
    has each episode's family. Cut samples count, so that a cut changes no split, even before the first build.
    """
    episodes, settings = gathered.episodes, gathered.settings.split
    rows = np.flatnonzero(episodes[UNCUT_STEPS])
    found, firsts, which = np.unique(family[rows], return_index=True, return_inverse=True)
    sizes = np.bincount(which, episodes[UNCUT_STEPS][rows]).astype(np.int64)
    sources = episodes[SOURCE][rows[firsts]]
    seeds = [f"{settings.seed}:{each.session.content}" for each in gathered.selected]
    ranks = draw_each(rows[firsts] - gathered.first_episodes[sources], "split", seeds, sources)
    tasks = episodes[TASK][rows[firsts]] if settings.by else np.zeros(len(found), int)
    order = np.argsort(tasks, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(tasks[order])) + 1):
        if len(group) >= FEWEST_TO_SPLIT:
            yield found[group], sizes[group], ranks[group]


def shares(settings: SplitSettings) -> tuple[float, ...]:
    return 1 - settings.dev - settings.test, settings.dev, settings.test


def _deal(group: _Families, settings: SplitSettings, earlier: Sequence[SplitSettings], *, were_resorted: bool) -> Array:
    """Gives the group's new families a split, and moves others if the settings have changed. Returns `group.splits`.

    It changes that array in place. `earlier` has the settings that `group.dealt_with` points to. `were_resorted` says
    that known episodes have changed task.
    """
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
    """Moves families between train and dev or test, in `group.splits`, to bring a changed share near its target.

    For each split, `due` has the target in samples, and `change` the change of its share. With `regrouped`, dev and
    test are rebalanced even if their shares are unchanged. Only families in the mask `may_move` move, and those not in
    `was_placed`, which are new, are preferred.
    """
    splits = group.splits

    def move(source: int, target: int, samples: float, *first: Array, at_least_one: bool = False) -> None:
        """Moves whole families from the split `source` to `target`, each only if that gets closer to `samples` moved.

        With `at_least_one`, the first moves whatever its size. Families in the masks `first` are tried first, those
        in the earliest mask before the others, and the rest in seeded order.
        """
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
    """Fills in `group.splits` for the families that have none, in seeded order.

    Each gets the split that is furthest below `due`, the number of samples that each split should hold. The last
    families go to splits that would otherwise stay empty.
    """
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


def _move_warnings(ledger: Ledger, kin: Kinship, in_version: Array, now: Array, elsewhere: Array) -> Iterator[Message]:
    """Yields a warning for each pair of splits between which episodes have moved since an earlier version.

    An episode also counts if it replaces a relative that was in another split. For each episode of the ledger,
    `in_version` says whether the new version has it, `now` has its new split, and `elsewhere` has the split that
    another store gave it if it is new to this store.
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


def _file_warnings(follows_file: Array, before: Array, now: Array) -> Iterator[Message]:
    """Warns of episodes in the mask `follows_file` whose split has changed, and names the splits file as the cause."""
    if moved := int((follows_file & (before >= 0) & (before != now)).sum()):
        text = f"{counted(moved, 'episode')} moved to agree with {FILE_NAME}, which another store has written."
        yield Message("moved_by_splits_file", text)


def _untraced_warnings(ledger: Ledger, kin: Kinship, entries: Array, files: FileChanges) -> Iterator[Message]:
    """Warns if dev or test episodes vanish in a build that has unrelated new ones, which may be altered copies."""
    related = mask_at(len(kin.present), np.concatenate([files.renamed, kin.links]))
    is_edit_in_place = (files.replaced >= 0) & (ledger.lengths[files.replaced] == ledger.lengths[entries])
    traced = kin.present | related | mask_at(len(related), np.append(files.replaced[is_edit_in_place], files.cut_anew))
    gone = int((~traced & (ledger.published > TRAIN))[ledger.in_latest].sum())
    if gone and (kin.present & ~related & (ledger.published < 0)).any():
        yield Message(
            "held_out_episodes_replaced",
            f"{counted(gone, 'episode')} of dev and test disappeared, and new episodes appeared in the same build. If "
            "those are the same play, altered or read with other arrays.*, they may now be in train: pin them, or "
            "change one thing at a time.",
        )


def _shared_step_warnings(gathered: Gathered, entries: Array, kin: Kinship, splits: Array) -> Iterator[Message]:
    """Warns of train episodes that share rare steps with a dev or test episode of another family.

    `entries` has each gathered episode's number in the ledger, and `splits` the latest split for each such number.
    """
    own, other = np.concatenate([kin.alike, kin.alike[:, ::-1]]).T
    leaks = (splits[own] == TRAIN) & (splits[other] > TRAIN) & (kin.family[own] != kin.family[other])
    if (mask := mask_at(len(splits), own[leaks])[entries] & (gathered.episodes[STEPS] > 0)).any():
        count, example = gathered.describe(mask)
        yield Message(
            "held_out_steps_in_train",
            f"Steps of dev or test are also in {count} of train, such as {example}. "
            "If that is an edited copy, pin it or exclude it.",
        )


def _copy_warnings(gathered: Gathered, entries: Array, overruled: Array) -> Iterator[Message]:
    """Warns of exact copies among the episodes, and of copies that the user has fixed to different splits.

    `entries` has each episode's number in the ledger. `overruled` is true where an episode lost the split fixed for it.
    """
    is_copy = gathered.episodes[STEPS] > 0
    is_copy[np.flatnonzero(is_copy)[np.unique(entries[is_copy], return_index=True)[1]]] = False
    if is_copy.any():
        count, example = gathered.describe(is_copy)
        text = f"Copies were found of {count}, such as {example}. They share their splits, and each adds its samples."
        yield Message("copied_episodes", text)
    if overruled.any():
        count, example = gathered.describe(overruled)
        yield Message(
            "conflicting_pins",
            "Copies are pinned to different splits, and test beats dev, which beats train: "
            f"{count} overruled, such as {example}.",
        )
