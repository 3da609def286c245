"""Gives each episode a split. A family, which is the copies and the parts of one play, always shares one.

A family takes, in this order: its pin; the split that the ledger has for it; the split of the episode whose place it
took in a file that changed; the split that is furthest below its share.
"""

import itertools
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playmill.captures.paths import pinned_split
from playmill.config.settings import SplitSettings
from playmill.merge.episodes import binding, families, find_relatives, links_among
from playmill.merge.ledger import Ledger
from playmill.merge.samples import Gathered
from playmill.model.errors import counted
from playmill.model.names import DEV, EPISODE, SOURCE, SPLITS, STEPS, TASK, TEST, TRAIN, UNPLACED
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array, Columns, highest_in, mask_at, starts_of
from playmill.tables.hashing import draw_each

_FEWEST_TO_SPLIT = 3


class Assignment(NamedTuple):
    splits: Array
    """For each episode. `UNPLACED` for one with no sample."""
    warnings: list[str]


class _Families(NamedTuple):
    """Those that have samples, or some of them."""

    splits: Array
    first_splits: Array
    sizes: Array
    ranks: Array
    """Their seeded order."""
    pinned: Array

    def some(self, which: Array) -> "_Families":
        return _Families(*(column[which] for column in self))


def assign_splits(
    selected: Sequence[Selected], gathered: Gathered, ledger: Ledger, settings: SplitSettings, threads: int
) -> Assignment:
    """Also brings `ledger` up to date, in memory."""
    episodes, entries = gathered.episodes, ledger.enrol(gathered.steps)
    deal, sizes, count = ledger.deal(settings), episodes[STEPS], len(ledger.ids)
    replaced = _follow_files(selected, entries, ledger)
    present = mask_at(count, entries[gathered.steps.lengths > 0])
    links = links_among(find_relatives(ledger.steps, threads), deal.splits, present, mask_at(count, ledger.in_latest))
    family = families(count, links[binding(links, deal.splits, present)])

    # These have a number for each entry, which means something only for the lowest of its family.
    pins = np.where(
        present[entries], np.array([pinned_split(each.path) for each in selected])[episodes[SOURCE]], UNPLACED
    )
    pinned, remembered = highest_in(count, family[entries], pins), highest_in(count, family, deal.splits)
    inherited = highest_in(count, family[entries], np.where(replaced >= 0, deal.splits[replaced], UNPLACED))
    splits = np.select([pinned >= 0, remembered >= 0], [pinned, remembered], inherited)
    began = highest_in(count, family, deal.first_splits)

    with_samples = np.flatnonzero(sizes)
    labels, firsts, which = np.unique(family[entries[with_samples]], return_index=True, return_inverse=True)
    seeds = [f"{settings.seed}:{each.session.content}" for each in selected]
    ranks = draw_each(episodes[EPISODE], "split", seeds, episodes[SOURCE])[with_samples[firsts]]
    totals = np.bincount(which, sizes[with_samples]).astype(np.int64)
    dealt = _Families(splits[labels], began[labels], totals, ranks, pinned[labels] >= 0)
    for group in _groups(episodes[TASK][with_samples[firsts]], settings):
        splits[labels[group]] = _deal(dealt.some(group), settings, deal.settings)

    # Episodes that have gone move with their family, unless one play has joined several splits and may be undone.
    is_mixed = mask_at(count, family[(deal.splits >= 0) & (deal.splits != remembered[family])])
    settled = (present | (mask_at(count, family[present]) & ~is_mixed[family])) & (splits[family] >= 0)
    deal.splits, deal.settings = np.where(settled, splits[family], deal.splits), settings
    deal.first_splits = np.where(
        deal.first_splits >= 0, deal.first_splits, np.where(began[family] >= 0, began[family], deal.splits)
    )

    # A family that was too alone to be dealt goes to train for now, and is not held to that.
    now, shown = np.maximum(splits[family], TRAIN), mask_at(count, entries[with_samples])
    warnings = [
        *_move_warnings(ledger, links, shown, now),
        *_copy_warnings(selected, episodes, entries, (pins >= 0) & (pins != pinned[family[entries]])),
    ]
    ledger.published = np.where(shown | (settled & (ledger.published >= 0)), now, ledger.published)
    ledger.in_latest = np.flatnonzero(shown)
    return Assignment(np.where(sizes > 0, now[entries], UNPLACED).astype(np.int8), warnings)


def shares(settings: SplitSettings) -> tuple[float, ...]:
    return 1 - settings.dev - settings.test, settings.dev, settings.test


def _follow_files(selected: Sequence[Selected], entries: Array, ledger: Ledger) -> Array:
    """Notes where each episode lies, and gives the entry whose place it took, or -1."""
    replaced, in_latest = np.full(len(entries), -1), mask_at(len(ledger.ids), ledger.in_latest)
    starts, listed = starts_of([each.session.episodes for each in selected]).tolist(), entries.tolist()
    for (path, _, session), (start, stop) in zip(selected, pairwise(starts), strict=True):
        own, as_read_before = listed[start:stop], ledger.by_content.get(session.content)
        before = as_read_before or ledger.by_path.get(path, [])
        if before and before != own:
            # An episode that has only shifted within the file, as in a rolling buffer, has left no place to take.
            old = np.array(before[: len(own)])
            replaced[start : start + len(old)] = np.where(np.isin(old, own), -1, old)
            if as_read_before and len(before) == len(own):  # The same episodes, seen through other streams.
                new = np.array(own)
                for column in (ledger.published, *(deal.splits for deal in ledger.deals.values())):
                    is_carried = (column[old] >= 0) & ~in_latest[new]
                    column[new[is_carried]] = column[old[is_carried]]
        # A file that has shrunk keeps the places of the episodes that it lost, in case they come back.
        ledger.by_content[session.content], ledger.by_path[path] = own, own + ledger.by_path.get(path, [])[len(own) :]
    return replaced


def _groups(tasks: Array, settings: SplitSettings) -> list[Array]:
    """The families that are dealt among themselves."""
    order = np.argsort(tasks, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(tasks[order])) + 1) if settings.by else [np.arange(len(tasks))]
    return [group for group in groups if len(group) >= _FEWEST_TO_SPLIT]


def _deal(group: _Families, settings: SplitSettings, before: SplitSettings) -> Array:
    splits, due = group.splits, [share * int(group.sizes.sum()) for share in shares(settings)]
    was_placed = splits >= 0
    _place_new(group, due)
    regrouped = bool(settings.by) and not before.by
    change = np.subtract(shares(settings), shares(before))

    def move(source: int, target: int, samples: float, *first: Array, at_least_one: bool = False) -> None:
        """As few as come nearest to that many samples: those of the first masks first, and then in seeded order."""
        order = np.lexsort((group.ranks, *(~mask for mask in reversed(first))))
        spare = np.count_nonzero(splits == source) - bool(due[source])  # A split with a share is never emptied.
        for family in order[((splits == source) & ~group.pinned)[order]].tolist():
            if spare and (group.sizes[family] < 2 * samples or at_least_one):
                splits[family], samples, spare, at_least_one = target, samples - group.sizes[family], spare - 1, False

    were_held_out = splits > TRAIN
    for split in (each for each in (DEV, TEST) if change[each] < 0 or regrouped):
        move(split, TRAIN, group.sizes[splits == split].sum() - due[split], ~was_placed, group.first_splits != split)
    for split in (each for each in (TEST, DEV) if change[each] > 0 or regrouped):
        short, is_empty = due[split] - group.sizes[splits == split].sum(), bool(due[split]) and split not in splits
        move(TRAIN, split, short, group.first_splits == split, were_held_out, ~was_placed, at_least_one=is_empty)
    return splits


def _place_new(group: _Families, due: list[float]) -> None:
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


def _move_warnings(ledger: Ledger, links: Array, shown: Array, now: Array) -> Iterator[str]:
    """For episodes that an earlier version had, themselves or as a relative that has gone, in another split."""
    own, other = np.concatenate([links, links[:, ::-1]]).T
    takes_over = shown[own] & ~shown[other] & (mask_at(len(now), ledger.in_latest)[other] | (ledger.published[own] < 0))
    entries = np.append(np.flatnonzero(shown), own[takes_over])
    before = np.append(ledger.published[shown], ledger.published[other[takes_over]])
    for source, target in itertools.permutations((TEST, DEV, TRAIN), 2):
        if moved := len(np.unique(entries[(before == source) & (now[entries] == target)])):
            effect = (
                f"Scores on {SPLITS[target]} will flatter a model that was trained on an earlier version."
                if source == TRAIN
                else f"Scores on {SPLITS[source]} no longer compare with those of earlier versions."
            )
            yield f"{counted(moved, 'episode')} left {SPLITS[source]} for {SPLITS[target]}. {effect}"


def _copy_warnings(selected: Sequence[Selected], episodes: Columns, entries: Array, overruled: Array) -> Iterator[str]:
    is_copy = episodes[STEPS] > 0
    is_copy[np.flatnonzero(is_copy)[np.unique(entries[is_copy], return_index=True)[1]]] = False
    for mask, what in (
        (
            is_copy,
            "Copies were found of {}, such as {}. They share their splits, and each adds its samples.",
        ),
        (
            overruled,
            "Copies are pinned to different splits, and test beats dev, which beats train: {} overruled, such as {}.",
        ),
    ):
        if mask.any():
            yield what.format(counted(int(mask.sum()), "episode"), name_episode(selected, episodes, int(mask.argmax())))


def name_episode(selected: Sequence[Selected], episodes: Columns, row: int) -> str:
    return f"episode {episodes[EPISODE][row]} of {selected[episodes[SOURCE][row]].path}"
