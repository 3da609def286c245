"""Checks a store's files against their checksums, and a version's shards against its label tables."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors

from playmill.merge.ledger import LEDGER, Ledger
from playmill.model.errors import DamagedFileError, PlaymillError
from playmill.model.names import ACTION, ROW, SHARD, as_file_name
from playmill.recipes.actions import scaled
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.sessions.archive import Archive, Archived
from playmill.sessions.frame_files import first_of, frame_files
from playmill.sessions.session import SUMMARY, Session, find_session
from playmill.storage.files import hash_file, read_json
from playmill.storage.forms import EXACT, LOSSLESS
from playmill.storage.store import Store, named_folders
from playmill.tables.columns import to_numpy
from playmill.versions.checksums import check_file
from playmill.versions.manifest import MANIFEST, Manifest, Shard, Split, last_published, read_manifest, versions
from playmill.versions.tags import read_tags
from playmill.versions.tensor_file import TYPE_CODES


class Verified(NamedTuple):
    checksums: dict[Path, str]
    damaged: list[Path]


def verify(store: Store, workers: int, progress: Progress) -> Verified:
    expected, damaged = _checksums(store)
    statuses = {path: path.stat() for path in expected if path.is_file()}
    distinct = {status.st_ino or path: path for path, status in statuses.items()}  # A hard link is read once.
    with progress.task("Checking", sum(statuses[path].st_size for path in distinct.values())) as advance:
        found = dict(zip(distinct, run_tasks(_checksum, list(distinct.values()), workers, advance), strict=True))
    damaged += [
        path
        for path, wanted in expected.items()
        if path not in statuses or found[statuses[path].st_ino or path] != wanted
    ]
    if damaged:  # A build or `gc` may have removed them meanwhile.
        still_expected, still_unreadable = _checksums(store)
        damaged = [path for path in damaged if path in still_expected or path in still_unreadable]
    return Verified(expected, sorted(damaged))


def require_sound(version: Path, split: str, workers: int, progress: Progress) -> None:
    """Raises unless every file that a split needs matches its checksum. Exports call it, as they have no checksums."""
    files = read_manifest(version).files_of(split)
    with progress.task("Checking", sum(file.bytes for file in files)) as advance:
        run_tasks(lambda file, report: check_file(version / file.file, file.xxh3_128, report), files, workers, advance)


def _checksums(store: Store) -> tuple[dict[Path, str], list[Path]]:
    """Returns the checksum that each file should have, and the manifests and other lists that cannot be read."""
    if records := [file for file in [*store.records, *store.splits.glob("*.json")] if not _is_sound_json(file)]:
        with suppress(DamagedFileError):  # The rest can be listed unless the damaged file is needed for that.
            expected, unreadable = _listed_files(store)
            return expected, list({*records, *unreadable})
        return {}, records
    return _listed_files(store)


def _is_sound_json(file: Path) -> bool:
    try:
        read_json(file, dict[str, object])
    except DamagedFileError:
        return False
    return True


def _listed_files(store: Store) -> tuple[dict[Path, str], list[Path]]:
    published, latest = dict(versions(store)), store.latest()
    expected = {folder / file.file: file.xxh3_128 for folder, manifest in published.items() for file in manifest.files}
    promised = {latest, *named_folders(store.datasets), *(store.datasets / name for name in read_tags(store).values())}
    unreadable = [folder / MANIFEST for folder in promised - published.keys() if folder]
    if latest and not latest.exists() and (last := last_published(store)) and last != latest and last in published:
        unreadable[unreadable.index(latest / MANIFEST)] = store.latest_pointer
    for folder in named_folders(store.sessions):
        try:
            session = find_session(store, folder.name)
        except PlaymillError:
            session = None
        if session is None:
            unreadable.append(folder / SUMMARY)
        elif isinstance(session, Session):
            expected |= session_checksums(folder, session)
    try:
        expected |= {
            store.splits / name: checksum for name, checksum in read_json(store.splits / LEDGER, Ledger).files.items()
        }
    except PlaymillError:
        unreadable.append(store.splits / LEDGER)
    lost = {path for each in Archive.load(store).by_content.values() for path in lost_files(store, each)}
    return expected, unreadable + sorted(lost - expected.keys() - set(unreadable))


def lost_files(store: Store, archived: Archived) -> list[Path]:
    """Lists the files that an archived recording's session should have and lacks. It reads only the summary."""
    folder, session = store.sessions / archived.session, archived.outcome(store)
    if not isinstance(session, Session):
        return [folder / SUMMARY]
    lost = [path for path in session_checksums(folder, session) if not path.exists()]
    for image in session.sample_schema.images if archived.is_exact else ():
        held = frame_files(folder, image, session.checksums)
        if held and not first_of(held, EXACT):
            lost.append(folder / LOSSLESS.file_name(image.name))
    return lost


def session_checksums(folder: Path, session: Session) -> dict[Path, str]:
    """Maps the path of each file that the session in `folder` should have to its checksum.

    An image is expected in the forms that the folder has now, since a conversion may have replaced the first one. If it
    has none, the file that reading wrote is expected, and so shows as missing.
    """
    listed = session.checksums
    found: dict[Path, str] = {}
    for image in session.sample_schema.images:
        if held := frame_files(folder, image, session.checksums):
            found |= {Path(file.path): file.checksum for file in held.values() if file.checksum}
            listed = {name: each for name, each in listed.items() if Path(name).stem != as_file_name(image.name)}
    return {folder / name: checksum for name, checksum in listed.items()} | found


def _checksum(path: Path, advance: Advance) -> str | None:
    try:
        return hash_file(path, advance).checksum
    except OSError:  # A bad sector is damage too.
        return None


def mismatches(version: Path) -> list[str]:
    """Returns a message for each way in which a version's shards disagree with its label tables, or cannot be read."""
    manifest, found = read_manifest(version), []
    for split in manifest.splits.values():
        try:
            with pq.ParquetFile(version / split.labels.file) as labels:
                if labels.metadata.num_rows != sum(shard.samples for shard in split.shards):
                    found.append(f"{split.labels.file} does not have a row for each sample in the shards")
                    continue
                for shard, rows in zip(split.shards, _rows_by_shard(labels, split, manifest), strict=True):
                    found += [f"{shard.file}: {problem}" for problem in _problems(version, manifest, shard, rows)]
        except (OSError, ValueError) as error:
            found.append(f"{split.labels.file}: it cannot be read ({error})")
    return found


def _rows_by_shard(labels: pq.ParquetFile, split: Split, manifest: Manifest) -> Iterator[pa.Table]:
    """Yields each shard's rows of the label table, with only the columns that can be compared with the shard."""
    stored = {each.name for each in manifest.stored_tensors}
    names = [SHARD, ROW, *(name for name in labels.schema_arrow.names if name in stored)]
    groups = (labels.read_row_group(number, names) for number in range(labels.num_row_groups))
    held = labels.schema_arrow.empty_table().select(names)
    for shard in split.shards:
        while len(held) < shard.samples:
            held = pa.concat_tables([held, next(groups)])
        yield held.slice(0, shard.samples)
        held = held.slice(shard.samples)


def _problems(version: Path, manifest: Manifest, shard: Shard, labels: pa.Table) -> Iterator[str]:
    rows = {name: to_numpy(labels[name]) for name in labels.column_names if name != SHARD}
    rows |= {ACTION: scaled(rows[ACTION], manifest.recipe)} if ACTION in rows else {}
    if labels[SHARD].unique().to_pylist() != [shard.file] or (rows[ROW] != np.arange(shard.samples)).any():
        yield "its label rows are out of order"
    try:
        with safetensors.safe_open(version / shard.file, "numpy") as file:
            for tensor in manifest.stored_tensors:
                stored = file.get_slice(tensor.name)
                if tuple(stored.get_shape()) != (shard.samples, *tensor.shape):
                    yield f"{tensor.name} has the wrong shape"
                elif stored.get_dtype() != TYPE_CODES[tensor.dtype]:
                    yield f"{tensor.name} has the wrong type"
                elif tensor.name in rows and not np.array_equal(
                    file.get_tensor(tensor.name), rows[tensor.name], equal_nan=True
                ):
                    yield f"{tensor.name} differs from the label table"
    except (OSError, safetensors.SafetensorError) as error:
        yield f"it cannot be read ({error})"
