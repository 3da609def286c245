"""The merge stage: makes the merged set, which lists every sample of the dataset, split and shuffled."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from playmill.config.settings import Settings
from playmill.config.stages import MergeSettings
from playmill.edits.placed import Edits
from playmill.merge.blocks import divide
from playmill.merge.copies import among_parts
from playmill.merge.leaks import leaking_samples
from playmill.merge.ledger import Ledger, ledger_name
from playmill.merge.parts import gaps_between
from playmill.merge.samples import Gathered, gather
from playmill.merge.shared_splits import SplitsUpdate
from playmill.merge.shuffle import write_shuffled
from playmill.merge.signed_rows import SignedRows
from playmill.merge.splits import Assignment, assign_splits
from playmill.merge.splits_file import FILE_NAME, Line, Lines, write_splits
from playmill.merge.summary import MergeSummary, joined_schemas, session_ids, summarise
from playmill.model.errors import DamagedFileError, SettingsError
from playmill.model.names import (
    DROPPED,
    EPISODE_ID,
    EPISODE_ROW,
    FIRST_ROW,
    FOLLOWS,
    INDEX,
    MOVES_INPUTS,
    SAMPLE_ID,
    SESSION,
    SESSION_ID,
    SOURCE,
    SPLIT,
    SPLITS,
    STEPS,
    TRAIN,
    UNPLACED,
)
from playmill.model.records import content_name
from playmill.model.schema import Schema
from playmill.quality.audit import AUDIT_REVISION, Audit
from playmill.sessions.selection import Selected
from playmill.sessions.session import require_session
from playmill.storage.files import file_hash, put_in_place, read_json
from playmill.storage.seals import seal
from playmill.storage.store import Store
from playmill.tables.columns import Array, mask_at, pieces, starts_of, take
from playmill.tables.npy import ColumnFiles
from playmill.tables.sorting import sort_hashes

_LAYOUT_REVISION = 10
_SUMMARY = "summary.json"
_CHECKSUMS = "checksums.json"
_SPLITS_UPDATE = "splits-update.json"
_SHARED = "splits-shared"


@dataclass(frozen=True)
class MergedSet:
    """Every sample of the dataset, split and shuffled, as a folder of columns. It refers to frames, and holds none."""

    folder: Path
    summary: MergeSummary

    @property
    def samples(self) -> ColumnFiles:
        """The table of samples: train, dev, then test, each shuffled. An input's column has slots, and not pixels."""
        return ColumnFiles(self.folder / "samples")

    @property
    def last_observations(self) -> ColumnFiles:
        """The observation that ends each episode, as a sample without targets, by split and then in recorded order."""
        return ColumnFiles(self.folder / "last_observations")

    @property
    def episodes(self) -> ColumnFiles:
        """The table of all episodes in recorded order, including those that have no sample."""
        return ColumnFiles(self.folder / "episodes")

    @property
    def sources(self) -> ColumnFiles:
        """Each recording's session name, a hash of that, `MOVES_INPUTS`, and its first row among all the rows."""
        return ColumnFiles(self.folder / "sources")

    @property
    def ledger_changes(self) -> Path:
        """The folder with the ledger that the store gets when this set is published."""
        return self.folder / "splits"

    def is_sound(self) -> bool:
        """Reads the set's column and ledger files, and says whether all are there and match their checksums."""
        with suppress(FileNotFoundError, DamagedFileError):
            checksums = read_json(self.folder / _CHECKSUMS, dict[str, str])
            return bool(checksums) and all(file_hash(self.folder / file) == each for file, each in checksums.items())
        return False

    @property
    def is_shared(self) -> bool:
        """Whether the project's splits file has been brought up to date with this set."""
        return (self.folder / _SHARED).exists()

    def positions_of_rows(self) -> Array:
        """Returns the position among the samples of each row of the recordings, end to end, or else -1."""
        first_rows, sources, rows = self.sources[FIRST_ROW], self.samples[SOURCE], self.samples[INDEX]
        positions = np.full(first_rows[-1], -1, np.result_type(np.int32, np.min_scalar_type(-len(rows))))
        for piece in pieces(len(rows)):
            positions[first_rows[sources[piece]] + rows[piece]] = np.arange(piece.start, piece.stop)
        return positions

    def rows_of(self, split: str) -> range:
        start = sum(self.summary.samples[earlier] for earlier in SPLITS[: SPLITS.index(split)])
        return range(start, start + self.summary.samples[split])


def find_merged(
    store: Store, selected: Sequence[Selected], settings: MergeSettings, edits: Edits, lines: Lines
) -> MergedSet | None:
    """Returns the store's merged set if it was made from these recordings, edits and settings, and otherwise None.

    It also returns None if the set's summary is damaged, or if the ledger or `lines`, the content of the splits file,
    has since changed in a way that could give other splits. The columns are not checked.
    """
    folder = _folder(store, selected, settings, edits)
    try:
        merged = MergedSet(folder, read_json(folder / _SUMMARY, MergeSummary))
        update = read_json(folder / _SPLITS_UPDATE, SplitsUpdate)
    except (FileNotFoundError, DamagedFileError):  # It is made again.
        return None
    fits_ledger = ledger_name(store.splits) in (update.ledger_before, ledger_name(merged.ledger_changes))
    return merged if fits_ledger and update.fits(lines, was_written=merged.is_shared) else None


def share_splits(merged: MergedSet, settings: Settings, tell: Callable[[str], None]) -> None:
    """Writes a published merged set's new splits to the splits file, once. If that fails, it warns through `tell`."""
    if merged.is_shared:
        return
    update = read_json(merged.folder / _SPLITS_UPDATE, SplitsUpdate)
    try:
        write_splits(settings, [(Line.parse(line), replaced) for line, replaced in update.changes])
    except OSError as error:
        tell(
            f"Warning: {settings.edits.parent / FILE_NAME} cannot be written ({error.strerror}), so another store "
            "may train on what this one holds out. Set edits to a file in a folder that playmill may write to."
        )
    else:
        (merged.folder / _SHARED).touch()


def merge(
    store: Store,
    selected: Sequence[Selected],
    audit: Audit,
    settings: MergeSettings,
    edits: Edits,
    lines: Lines,
    threads: int,
) -> MergedSet:
    """Makes the merged set in the store, and deletes the previous one. `lines` is the content of the splits file.

    The ledger and the splits file are left alone. They change only when the set is published.
    """
    _require_timeline(selected[0].session.sample_schema, settings)
    ledger, destination = Ledger.load(store), _folder(store, selected, settings, edits)
    with store.staging() as scratch, store.staging() as staged:
        precedence, signed = _repeat_precedence(selected, ledger), SignedRows(store, selected, threads)
        division = divide(store, selected, settings.split, ledger, lines, signed, threads)
        gather_with = partial(gather, store, selected, audit, settings, edits, precedence, scratch, threads)
        gathered = gather_with(division.breaks[:, None].repeat(2, axis=1))
        assignment, update = assign_splits(gathered, division, ledger, lines, signed, threads)
        if division.blocks:  # Only the splits show which blocks are one part, so the samples are made again.
            first_rows, splits = gathered.episodes[FIRST_ROW], assignment.splits
            gathered = gather_with(gaps_between(division, first_rows, splits))
            assignment = assignment._replace(
                splits=splits[np.searchsorted(first_rows, gathered.episodes[FIRST_ROW])],
                copies=among_parts(assignment.copies, first_rows, gathered.episodes[FIRST_ROW]),
            )
        ledger.write_changes(staged / "splits")
        summary = write_merged(staged, store, gathered, assignment, threads).summary
        update = update.model_copy(update={"ledger_before": ledger_name(store.splits)})
        (staged / _SPLITS_UPDATE).write_bytes(seal(update.model_dump_json()))
        files = [file.relative_to(staged).as_posix() for file in staged.glob("*/*")]
        (staged / _CHECKSUMS).write_bytes(seal(json.dumps({file: file_hash(staged / file) for file in files})))
        if store.merged.exists():  # Quick to make again, so only the latest is kept.
            store.discard(store.merged)
        put_in_place(staged, destination, sync=False)  # Every file is sealed, or listed in the checksums.
    return MergedSet(destination, summary)


def write_merged(folder: Path, store: Store, gathered: Gathered, assignment: Assignment, threads: int) -> MergedSet:
    """Writes a merged set into `folder`: the gathered samples, shuffled within the splits that `assignment` gives.

    Held-out samples that share a frame with another split are dropped, if the recordings' rows are stacks of frames. It
    uses up `gathered`: the sample files are deleted, and the table of episodes is changed.
    """
    episodes, selected = gathered.episodes, gathered.selected
    episodes[EPISODE_ID] = gathered.steps.ids
    episodes[SPLIT] = np.where(episodes[STEPS] > 0, assignment.splits, UNPLACED).astype(np.int8)
    sample_splits = _without_shared_frames(store, gathered, threads)
    merged = MergedSet(folder, summarise(gathered, sample_splits, assignment))
    gathered.samples.file(FOLLOWS).unlink()  # It compares neighbours, so it means nothing after the shuffle.
    write_shuffled(gathered.samples, sample_splits, merged.samples, gathered.settings.seed, threads)

    last_splits = episodes[SPLIT][gathered.last_observations[EPISODE_ROW]]
    last_observations = gathered.last_observations | {SPLIT: last_splits}
    merged.last_observations.write([take(last_observations, np.argsort(last_splits, kind="stable"))])
    merged.episodes.write([episodes])
    names = [each.session.name for each in selected]
    first_rows = starts_of([each.session.rows for each in selected])
    moves_inputs = np.array([bool(each.session.fit and each.session.fit.moves_inputs) for each in selected])
    merged.sources.write(
        [{SESSION: np.array(names), SESSION_ID: session_ids(names), MOVES_INPUTS: moves_inputs, FIRST_ROW: first_rows}]
    )
    (folder / _SUMMARY).write_bytes(seal(merged.summary.model_dump_json()))
    return merged


def _repeat_precedence(selected: Sequence[Selected], ledger: Ledger) -> list[int]:
    """Returns a number for each recording. Of rows that repeat, `drop` keeps those in the recording with the highest.

    Recordings that the user has fixed to test rank highest, then those fixed to dev, and after that the oldest.
    Otherwise `drop` could take held-out rows for the sake of a copy that is then trained on.
    """
    ages = {content: age for age, content in enumerate(reversed(ledger.by_content), 1)}
    return [max(TRAIN, *each.pins) * (len(ages) + 1) + ages.get(each.session.content, 0) for each in selected]


def overlaps(store: Store, merged: MergedSet, threads: int) -> dict[str, int]:
    """Counts a merged set's repeated sample ids and its episodes in two splits. All the counts should be zero.

    If the recordings' rows are stacks of frames, it also counts held-out samples that share a frame with another split.
    """
    samples, ids = merged.samples, merged.episodes[EPISODE_ID]
    splits = samples[SPLIT]
    held = [set(ids[mask_at(len(ids), samples[EPISODE_ROW][splits == split])].tolist()) for split in range(len(SPLITS))]
    found = {
        "repeated samples": len(sort_hashes(samples[SAMPLE_ID].view(np.uint64), threads).copies),
        "episodes in two splits": sum(map(len, held)) - len(set().union(*held)),
    }
    if merged.summary.sample_schema.window > 1:
        sessions = [require_session(store, source.session) for source in merged.summary.sources]
        found["samples that share a frame"] = int(leaking_samples(samples, splits, store, sessions, threads).sum())
    return found


def _without_shared_frames(store: Store, gathered: Gathered, threads: int) -> Array:
    """Returns each sample's split, with `UNPLACED` for a held-out sample that shares a frame with another split.

    Those samples are also counted as dropped in `gathered.episodes`. Only rows recorded as stacks are checked.
    """
    episodes, sessions = gathered.episodes, [each.session for each in gathered.selected]
    splits = episodes[SPLIT].repeat(episodes[STEPS])
    if sessions[0].sample_schema.window > 1:
        leaking = leaking_samples(gathered.samples, splits, store, sessions, threads)
        splits[leaking] = UNPLACED
        lost = np.bincount(gathered.samples[EPISODE_ROW][leaking], minlength=len(episodes[STEPS]))
        episodes[STEPS] -= lost
        episodes[DROPPED] += lost
    return splits


def _folder(store: Store, selected: Sequence[Selected], settings: MergeSettings, edits: Edits) -> Path:
    sources = [(path, day, session.name, session.action_lag, *session.pins) for path, day, session in selected]
    joined = joined_schemas(selected)
    return store.merged / content_name(_LAYOUT_REVISION, AUDIT_REVISION, sources, settings, edits.placed, *joined)


def _require_timeline(schema: Schema, settings: MergeSettings) -> None:
    if not schema.timeline and (settings.stack > 1 or settings.action_timing == "previous"):
        setting = f"stack={settings.stack}" if settings.stack > 1 else "action_timing=previous"
        raise SettingsError(
            f"{setting} needs a timeline of single steps, and these recordings ({schema}) have none: "
            "remove the setting."
        )
    if schema.window > 1 and settings.stack > 1:
        raise SettingsError(f"Each row of these recordings is a stack of {schema.window} frames already: remove stack.")
