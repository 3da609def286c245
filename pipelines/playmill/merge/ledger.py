"""The ledger: the store's memory of every episode that it has published, and of their splits.

It keeps a hash and a signature of each step, so that a part or a near copy of an episode is recognised long after the
recording has gone. An *entry* is a distinct episode's number in the ledger. To *deal* is to give episodes their splits.
Each block of a long episode counts as an episode here, and each frame of a screen recording's video has a hash.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import pydantic
import xxhash

from playmill.config.settings import SplitSettings
from playmill.model.errors import PlaymillError
from playmill.model.names import UNPLACED
from playmill.steps.index import StepIndex
from playmill.steps.signatures import Kind, Signatures
from playmill.storage.files import file_hash, link_or_copy, put_in_place, read_json
from playmill.storage.frames import map_file
from playmill.storage.seals import seal
from playmill.storage.store import Store
from playmill.tables.columns import Array, mask_at, starts_of

LEDGER = "ledger.json"
_Numbers = Annotated[
    Array,
    pydantic.PlainValidator(lambda values: np.array(values, np.int64)),
    pydantic.PlainSerializer(np.ndarray.tolist),
]


class EpisodeSteps(NamedTuple):
    """The step hashes, lengths and ids of some episodes, which is all that the ledger needs to recognise them."""

    hashes: Array
    """The hash of each step that has an action, episode after episode."""
    lengths: Array
    ids: Array
    """A hash of all of each episode's steps. It is published as `episode_id`, unless `with_hashes` has changed it."""

    @classmethod
    def of(cls, hashes: Array, has_action: Array, episode_starts: Array) -> "EpisodeSteps":
        """Groups the rows' `hashes` into episodes, without the rows that have no action, and computes each one's id.

        `episode_starts` has the first row of each episode, and then the number of rows.
        """
        without_action = np.flatnonzero(~has_action)
        starts = episode_starts - np.searchsorted(without_action, episode_starts)
        hashes = hashes[has_action] if len(without_action) else hashes
        ids = [xxhash.xxh3_64_intdigest(hashes[start:stop].data) >> 1 for start, stop in pairwise(starts.tolist())]
        return cls(hashes, np.diff(starts), np.array(ids, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["EpisodeSteps"]) -> "EpisodeSteps":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def with_hashes(self, others: Mapping[int, Array]) -> "EpisodeSteps":
        """Returns a copy in which some episodes are known by other hashes. `others` has those, by episode number."""
        if not others:
            return self
        own = np.split(self.hashes, np.cumsum(self.lengths)[:-1])
        index = StepIndex.of([others.get(number, hashes) for number, hashes in enumerate(own)])
        return self.of(index.keys, np.ones(len(index.keys), bool), index.starts)

    def chosen(self, mask: Array) -> "EpisodeSteps":
        if mask.all():
            return self
        return EpisodeSteps(self.hashes[mask.repeat(self.lengths)], self.lengths[mask], self.ids[mask])


class Deal(pydantic.BaseModel):
    """The split of each episode in the ledger under one `split.seed`. An episode that has none yet has -1."""

    settings: SplitSettings
    """The split settings of the last build with this seed, from which a change of shares or of `by` is measured."""
    splits: _Numbers
    first_splits: _Numbers
    """The first split that each episode got. It goes back there when a share is changed and then changed back."""
    tasks: dict[str, list[int]] = {}
    """The ledger entries of each task's episodes in the last build. Empty unless that build split by task."""
    has_blocks: bool = False
    """Whether `split.block_seconds` has divided episodes, which then keep their blocks even when it is unset."""

    def note_tasks(self, tasks: dict[str, list[int]]) -> bool:
        """Stores `tasks`, the ledger entries of each task, and returns whether a known entry is now in a new task."""
        before, self.tasks = self.tasks, tasks
        known = {entry for entries in before.values() for entry in entries}
        return any(known.intersection(entries).difference(before.get(task, ())) for task, entries in tasks.items())


class Signed(pydantic.BaseModel):
    """Lists the entries whose signatures of one kind the ledger has, in the order in which its files hold them."""

    entries: _Numbers = np.zeros(0, np.int64)
    rows: _Numbers = np.zeros(0, np.int64)
    slack: list[float] = []
    files: dict[str, str] = {}
    """The checksum of each file of signatures, by its name."""


class NearPair(NamedTuple):
    """Two entries that seem to show the same play."""

    first: int
    second: int
    relation: Literal["nested", "chained", "stretch", "alike"]
    """The first lies within the second, or leads into it, or they share a long stretch and otherwise differ. Blocks
    that overlap only in part are `alike`."""
    is_doubtful: bool
    """Whether noise in the pictures could be hiding that they are different runs of the game."""


class Ledger(pydantic.BaseModel):
    """Every distinct episode that the store has seen in a published build, with its steps and its splits.

    An *entry* is an episode's position in the arrays. Exact copies share one, and entries are never removed.
    """

    ids: _Numbers = np.zeros(0, np.int64)
    lengths: _Numbers = np.zeros(0, np.int64)
    step_files: dict[str, str] = {}
    """The checksum of each file of step hashes, by its name. In order, the files hold every entry's steps."""
    published: _Numbers = np.zeros(0, np.int64)
    """Each episode's split in the last version that had it, or -1. It follows its family's later moves."""
    in_latest: _Numbers = np.zeros(0, np.int64)
    """The entry numbers of the episodes that the last published version has."""
    deals: dict[int, Deal] = {}
    """The episodes' splits under each `split.seed` that has been used, by that seed."""
    by_content: dict[str, list[int]] = {}
    """The entries of each recording's episodes as last read, by the recording's content hash, oldest first."""
    by_path: dict[str, list[int]] = {}
    """The entry of the episode that was last seen at each position of each recording, by the recording's path."""
    by_group: dict[str, int] = {}
    """An entry of each group of recordings that must share a split, by the group's name."""
    seconds_by_path: dict[str, list[float]] = {}
    """How long each entry in `by_path` lasts, for screen recordings. A video may return with another frame rate."""
    signed_by_kind: dict[str, Signed] = {}
    """The entries that have been compared by their signatures, by the name of the signatures' kind."""
    near_pairs: list[NearPair] = []
    _steps: list[Array] = pydantic.PrivateAttr(default_factory=list)
    _folder: Path = pydantic.PrivateAttr(default_factory=Path)
    _new_signatures: dict[str, Array] = pydantic.PrivateAttr(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _require_a_value_for_each_entry(self) -> Self:
        of_deals = [column for deal in self.deals.values() for column in (deal.splits, deal.first_splits)]
        if any(len(column) != len(self.ids) for column in (self.lengths, self.published, *of_deals)):
            raise ValueError("its columns differ in length")
        return self

    @classmethod
    def load(cls, store: Store) -> "Ledger":
        ledger = read_json(store.splits / LEDGER, cls)
        ledger._folder = store.splits
        ledger._steps = [
            _read_file(store.splits / name, each).view(np.uint64) for name, each in ledger.step_files.items()
        ]
        return ledger

    @property
    def files(self) -> dict[str, str]:
        """The checksum of each file that belongs to the ledger, by its name."""
        return self.step_files | {
            name: each for own in self.signed_by_kind.values() for name, each in own.files.items()
        }

    def signed(self, kind: Kind) -> Array:
        """Returns the entries that `signatures` has, in its order."""
        return self.signed_by_kind.get(kind.name, Signed()).entries

    def signatures(self, kind: Kind) -> Signatures:
        """Reads all the signatures of one kind."""
        own = self.signed_by_kind.get(kind.name, Signed())
        parts = [kind.rows_in(_read_file(self._folder / name, checksum)) for name, checksum in own.files.items()]
        parts += [self._new_signatures[kind.name]] if kind.name in self._new_signatures else []
        rows = parts[0] if len(parts) == 1 else np.concatenate([kind.rows_in(b""), *parts])
        return Signatures(kind, rows, starts_of(own.rows), np.array(own.slack))

    def sign(self, entries: Array, new: Signatures) -> None:
        """Adds the signatures of these entries in memory. A build may call this once."""
        own = self.signed_by_kind.setdefault(new.kind.name, Signed())
        own.entries, own.rows = np.append(own.entries, entries), np.append(own.rows, np.diff(new.starts))
        own.slack = [*own.slack, *new.slack.tolist()]
        self._new_signatures[new.kind.name] = new.rows

    def index(self, threads: int) -> StepIndex:
        """Returns an index of all the ledger's step hashes, in which sequence n is the episode of entry n."""
        hashes = self._steps[0] if len(self._steps) == 1 else np.concatenate([np.zeros(0, np.uint64), *self._steps])
        return StepIndex(hashes, starts_of(self.lengths), threads)

    def deal(self, settings: SplitSettings) -> Deal:
        if settings.seed not in self.deals:
            unplaced = np.full(len(self.ids), UNPLACED)
            self.deals[settings.seed] = Deal(settings=settings, splits=unplaced, first_splits=unplaced)
        return self.deals[settings.seed]

    def undealt(self) -> Array:
        """Returns a mask of the entries that the last version had in train only because they were too few to deal."""
        has_split = np.any([deal.splits >= 0 for deal in self.deals.values()], axis=0)
        return np.asarray(mask_at(len(self.ids), self.in_latest) & ~has_split)

    def enrol(self, episodes: EpisodeSteps) -> Array:
        """Adds the unknown episodes to the ledger in memory, with no split, and returns each episode's entry."""
        known = len(self.ids)
        _, firsts, which = np.unique(np.append(self.ids, episodes.ids), return_index=True, return_inverse=True)
        is_new = np.zeros(len(episodes.ids), bool)
        is_new[firsts[firsts >= known] - known] = True
        new = episodes.chosen(is_new)
        self.ids, self.lengths = np.append(self.ids, new.ids), np.append(self.lengths, new.lengths)
        if len(new.hashes):
            self._steps.append(new.hashes)
        unplaced = np.full(len(new.ids), UNPLACED)
        self.published = np.append(self.published, unplaced)
        for deal in self.deals.values():
            deal.splits, deal.first_splits = np.append(deal.splits, unplaced), np.append(deal.first_splits, unplaced)
        entry_at = np.append(np.arange(known), known + np.cumsum(is_new) - 1)
        return np.asarray(entry_at[firsts[which[known:]]])

    def carry_over(self, renamed: Array) -> None:
        """Copies splits from the old to the new entry of each pair, unless the last version already had the new one.

        Each row of `renamed` has the two entries of one episode whose unchanged file now reads as other steps.
        """
        old, new = renamed[~np.isin(renamed[:, 1], self.in_latest)].T
        for column in (self.published, *(deal.splits for deal in self.deals.values())):
            column[new] = np.where(column[old] >= 0, column[old], column[new])

    def record(self, settings: SplitSettings, splits: Array, first_splits: Array, published: Array) -> None:
        """Records a build's splits in memory. Each array has a value for each entry, or `UNPLACED` to keep the old one.

        `splits` are remembered for this seed, and `first_splits` only for entries that had none. `published` has the
        splits in the new version, and so also says which entries that version has.
        """
        deal = self.deal(settings)
        deal.settings, deal.splits = settings, np.where(splits >= 0, splits, deal.splits)
        deal.first_splits = np.select(
            [deal.first_splits >= 0, first_splits >= 0], [deal.first_splits, first_splits], deal.splits
        )
        # An entry that has gone counts as moved with its family, so that its return is not announced as a move.
        has_followed = (splits >= 0) & (self.published >= 0)
        self.published = np.select([published >= 0, has_followed], [published, splits], self.published)
        self.in_latest = np.flatnonzero(published >= 0)

    def write_changes(self, folder: Path) -> None:
        """Creates `folder`, and writes the ledger and its new files there, for `commit_ledger` to install."""
        folder.mkdir()
        for hashes in self._steps[len(self.step_files) :]:
            _add_file(folder, "steps", hashes, self.step_files)
        for kind, rows in self._new_signatures.items():
            _add_file(folder, kind, rows, self.signed_by_kind[kind].files)
        (folder / LEDGER).write_bytes(seal(self.model_dump_json()))


def _add_file(folder: Path, stem: str, content: Array, files: dict[str, str]) -> None:
    """Writes the next of a numbered series of files, and adds its checksum to `files`."""
    checksum = xxhash.xxh3_128_hexdigest(content.data)
    name = f"{stem}-{len(files):05}-{checksum[:8]}.bin"
    (folder / name).write_bytes(content.data)
    files[name] = checksum


def _read_file(file: Path, checksum: str) -> Array:
    """Returns the bytes of one of the ledger's files, or raises if it is missing or damaged."""
    with suppress(FileNotFoundError):
        if xxhash.xxh3_128_hexdigest((content := map_file(file)).data) == checksum:
            return content
    raise PlaymillError(
        f"{file} is missing or damaged: bring back a copy, or delete {file.parent} to deal every episode afresh."
    )


def ledger_name(folder: Path) -> str:
    """Returns a hash of the ledger in a folder, or "" if there is none."""
    return file_hash(folder / LEDGER) if (folder / LEDGER).exists() else ""


def commit_ledger(store: Store, changes: Path) -> None:
    """Replaces the store's ledger with the one that `Ledger.write_changes` wrote to the folder `changes`.

    The other files go first, so that the ledger never names a file that is not there.
    """
    if ledger_name(store.splits) == ledger_name(changes):
        return
    with store.staging() as staged:
        for file in [*changes.glob("*.bin"), changes / LEDGER]:
            link_or_copy(file, staged / file.name)
            put_in_place(staged / file.name, store.splits / file.name)
