"""Finds the ledger's episodes that are *near copies*: the same play, though it was altered when it was saved again.

Each episode is compared with the others once, in the first build that has it. The ledger keeps its signatures and what
was found, so a copy is still recognised after its original has gone. `kinship` decides which pairs share a split.
"""

from collections.abc import Iterator

import numpy as np

from playmill.merge.block_ties import BlockTies
from playmill.merge.kinship import Kinship
from playmill.merge.ledger import Ledger, NearPair
from playmill.merge.near_blocks import MOST_DOUBT
from playmill.merge.samples import Gathered
from playmill.merge.signed_rows import SignedRows
from playmill.model.errors import counted
from playmill.model.messages import Message
from playmill.model.names import EPISODE, SOURCE, SPLITS, STEPS
from playmill.steps.near_alignment import overlaps
from playmill.steps.overlap import FEWEST_TELLING, MOST_OF_IT, Overlap
from playmill.tables.columns import Array, mask_at

_TELLING_TO_WARN = 100
_NAMED = 5


def find_near_copies(ledger: Ledger, signed: SignedRows, first_rows: Array, entries: Array, blocks: BlockTies) -> None:
    """Compares the episodes whose signatures `ledger` lacks with all others, and notes the results there, in memory.

    The arrays have a value for each gathered episode. `entries` has its number in the ledger.
    """
    bounds, signed_before = (
        np.column_stack([first_rows, np.append(first_rows[1:], signed.count)]),
        ledger.signed(signed.kind),
    )
    is_new = mask_at(len(entries), np.unique(entries, return_index=True)[1])
    is_new &= (ledger.lengths[entries] >= FEWEST_TELLING) & ~np.isin(entries, signed_before)
    if not is_new.any():
        return
    ledger.sign(entries[is_new], new := signed.read(bounds[is_new]))
    first, entry_of = len(signed_before), ledger.signed(signed.kind).tolist()
    is_block = mask_at(len(ledger.ids), entries[blocks.is_block])
    # A block that was cut to fit another has its split from that. A second source would join two families.
    is_tied = mask_at(len(ledger.ids), blocks.links[:, 0])
    known = ledger.signatures(signed.kind)
    for one, other, overlap in overlaps(known, new, lambda earlier, later: earlier < first + later, signed.threads):
        pair = entry_of[one], entry_of[first + other]
        near = _relation(*pair, overlap, has_block=bool(is_block[list(pair)].any()))
        if near and not (is_tied[near.first] or (is_tied[near.second] and is_block[near.first])):
            ledger.near_pairs.append(near)


def _relation(earlier: int, later: int, overlap: Overlap, *, has_block: bool) -> NearPair | None:
    """Says how two entries are related, if they are. Of two that hold each other, the later lies within the earlier.

    Blocks that overlap in part are not joined, since each would join the next, and so on through a whole session.
    """
    is_doubtful, is_shared = overlap.doubt > 0, overlap.is_copy or overlap.has_long_stretch
    if not is_shared or (has_block and overlap.doubt > MOST_DOUBT):
        return None
    is_inside = (overlap.shares >= MOST_OF_IT).tolist() if has_block else list(overlap.is_whole)
    if any(is_inside):
        return NearPair(*((later, earlier) if is_inside[1] else (earlier, later)), "nested", is_doubtful)
    pair = (earlier, later) if overlap.pieces[0, 0] >= overlap.pieces[0, 2] else (later, earlier)
    if has_block:
        return NearPair(*pair, "alike", is_doubtful) if overlap.telling >= _TELLING_TO_WARN else None
    return NearPair(*pair, "chained" if overlap.is_copy else "stretch", is_doubtful)


def copy_warnings(gathered: Gathered, entries: Array, kin: Kinship) -> Iterator[Message]:
    """Warns of near copies whose originals are in the dataset too. `entries` has each gathered episode's entry."""
    in_version = mask_at(len(kin.family), entries[gathered.episodes[STEPS] > 0])
    if len(pairs := kin.near[in_version[kin.near].all(axis=1)]):
        copies = pairs.max(axis=1)
        copy, original = (_name(gathered, entries, each) for each in (copies[0], pairs[0].min()))
        yield Message(
            "near_copies",
            f"{counted(len(np.unique(copies)), 'episode')} showed the same play as others, in an altered form, such as "
            f"{copy} and {original}. They share their splits, and each adds its samples.",
        )


def leak_warnings(gathered: Gathered, entries: Array, kin: Kinship, published: Array) -> Iterator[Message]:
    """Names the near copies that were in different splits. `published` has each entry's split in its last version."""
    splits = published[kin.near]
    were_apart = (splits >= 0).all(axis=1) & (splits[:, 0] != splits[:, 1])
    if len(pairs := kin.near[kin.present[kin.near].all(axis=1) & were_apart]):
        names = [
            " and ".join(f"{_name(gathered, entries, each)} in {SPLITS[published[each]]}" for each in pair)
            for pair in pairs[:_NAMED].tolist()
        ]
        more = f", and {len(pairs) - _NAMED:,} more" if len(pairs) > _NAMED else ""
        yield Message(
            "near_copies_had_leaked",
            f"Earlier versions had the same play in two splits, which flatters scores: {'; '.join(names)}{more}. "
            "Each such pair now shares one split.",
        )


def _name(gathered: Gathered, entries: Array, entry: int) -> str:
    row, episodes = int((entries == entry).argmax()), gathered.episodes
    return f"episode {episodes[EPISODE][row]} of {gathered.selected[episodes[SOURCE][row]].path}"
