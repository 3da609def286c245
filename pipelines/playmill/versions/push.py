"""Uploads a version to a folder at a URL, such as an S3 bucket. That folder has this layout:

objects/<checksum>               each shard, frame file and table, stored once however many versions have it
objects/<checksum>.zst           a video version's shard, compressed, since readers fetch those before they start
versions/<name>/manifest.json    a version's manifest, with a small file beside it whose name is its checksum
tags/<tag>, LATEST               text files that each hold a version's name

Loading the upload gives exactly the same tensors as loading the local version. Some things are left out: the
user's notes on edits are removed, and masked pixels and frames that the version does not use are set to zero.
"""

import re
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import xxhash
import zstandard

from playmill.config.settings import usable_cores
from playmill.model.errors import SettingsError
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.storage.object_store import ObjectStore
from playmill.storage.store import CONTENT_NAME, LATEST, Store
from playmill.versions.checksums import CHECKSUMS, check_file, read_block_checksums, with_block_checksums
from playmill.versions.manifest import (
    MANIFEST,
    FrameFile,
    Manifest,
    Shard,
    StoredFile,
    Version,
    manifest_bytes,
    read_manifest,
)
from playmill.versions.masks import masked_pixels
from playmill.versions.retention import hold_open
from playmill.versions.served import write_frame_file
from playmill.versions.shareable import for_sharing

_File = TypeVar("_File", bound=StoredFile)
CHECKSUM = re.compile(r"[0-9a-f]{32}")
COMPRESSED = ".zst"


def push(version: Path, tags: Sequence[str], remote: ObjectStore, progress: Progress) -> list[StoredFile]:
    """Uploads a version, gives it `tags`, and makes it the remote's LATEST. Returns the files that had to be sent.

    The manifest follows its files, so no reader sees half a push. Raises if a push could overwrite other data there.
    """
    _held = hold_open(version)
    stored = read_manifest(version)
    manifest, masks = for_sharing(Version(version, stored)), masked_pixels(stored)
    block_checksums = read_block_checksums(version, stored)
    if obstacle := _obstacle(remote):
        raise SettingsError(f"{remote} is not a place for pushes, since {obstacle}. Give a new or empty folder.")
    there = remote.sizes("objects")
    sent: list[StoredFile] = []
    copies: dict[str, FrameFile] = {}

    def is_there(file: StoredFile) -> bool:
        return (
            file.xxh3_128 + COMPRESSED in there
            if goes_compressed(file, stored)
            else there.get(file.xxh3_128) == file.bytes
        )

    def missing(files: Iterable[StoredFile]) -> list[StoredFile]:
        return list({each.xxh3_128: each for each in files if not is_there(each)}.values())

    def as_object(file: StoredFile, path: Path) -> tuple[str, bytes | Path]:
        if goes_compressed(file, stored):
            return object_of(file) + COMPRESSED, zstandard.ZstdCompressor().compress(path.read_bytes())
        return object_of(file), path

    def send(files: Iterable[StoredFile], folder: Path) -> None:
        if files := missing(files):
            remote.write(dict(as_object(file, folder / file.file) for file in files))
            sent.extend(files)

    def send_stored(files: Sequence[StoredFile], advance: Advance) -> None:
        for file in files:
            check_file(version / file.file, file.xxh3_128, lambda _: advance(0))
        send(files, version)
        advance(sum(file.bytes for file in files))

    def send_copies(files: Sequence[FrameFile], advance: Advance) -> None:
        """Uploads temporary copies of these frame files, with masked pixels and unused frames set to zero."""
        with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
            for file in files:
                check_file(source := version / file.file, file.xxh3_128, advance)
                mask = masks.get(file.tensor)
                copy, blocks = write_frame_file(source, Path(scratch), file, stored.stored_schema, mask, advance)
                copies[file.file], block_checksums[copy.xxh3_128] = copy, blocks
            send([copies[file.file] for file in files], Path(scratch))

    as_stored = set(stored.frame_files)
    to_copy = [file for file in manifest.frame_files if file.tensor in masks or file not in as_stored]
    rewritten = {CHECKSUMS, *(file.file for file in to_copy)}
    unchanged = missing(file for file in manifest.files if file.file not in rewritten)
    step, threads = remote.backend.files_per_write, remote.backend.writes_at_once
    with progress.task("Sending", sum(each.bytes for each in [*unchanged, *to_copy])) as advance:
        run_tasks(send_stored, _in_groups(unchanged, step), threads, advance)
        run_tasks(send_copies, _in_groups(to_copy, step), min(threads, usable_cores()), advance)
    manifest = manifest.model_copy(update={"frame_files": [copies.get(f.file, f) for f in manifest.frame_files]})
    if manifest.block_checksums:
        with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
            manifest = with_block_checksums(Path(scratch), manifest, block_checksums)
            send(filter(None, [manifest.block_checksums]), Path(scratch))
    _announce(manifest, tags, remote, progress)
    return sent


def _in_groups(files: Sequence[_File], size: int) -> list[Sequence[_File]]:
    return [files[start : start + size] for start in range(0, len(files), size)]


def _announce(manifest: Manifest, tags: Sequence[str], remote: ObjectStore, progress: Progress) -> None:
    """Uploads the manifest, the tags and LATEST, in that order. A tag that names another version there is not moved."""
    content, name = manifest_bytes(manifest), manifest.version.encode()
    remote.write({voucher_of(manifest.version, content): name, f"versions/{manifest.version}/{MANIFEST}": content})
    for tag in tags:
        if remote.write_once(f"tags/{tag}", name) != name:
            progress.note(f"The tag {tag} names another version there, and was left as it is: a tag never moves.")
    remote.write({LATEST: name})
    if any(edit.decision == "cut" for edit in manifest.edits) and remote.sizes("versions").keys() - {manifest.version}:
        progress.note(f"{remote} still has earlier versions, which hold any rows that you cut after building them.")


def object_of(file: StoredFile) -> str:
    return f"objects/{file.xxh3_128}"


def goes_compressed(file: StoredFile, manifest: Manifest) -> bool:
    """Tells whether a file is sent as zstd. A video version's shards are, since training waits for them."""
    return isinstance(file, Shard) and manifest.has_clips


def voucher_of(version: str, manifest: bytes) -> str:
    """Returns the remote path of the small file that is named after the checksum of a version's `manifest` bytes.

    If that file exists, the manifest is undamaged. The checksum is in the name and not in the content, since two
    stores can push one version with different manifests.
    """
    return f"versions/{version}/{xxhash.xxh3_128_hexdigest(manifest)}.checksum"


def _obstacle(remote: ObjectStore) -> str | None:
    """Returns the reason why a push might replace a file that no push wrote, or None if the folder may take one.

    Other files may lie beside a push's, as a README does in a Hugging Face repository.
    """
    names = remote.sizes("")
    if any(map(CONTENT_NAME.fullmatch, names)) or _is_among_a_stores_versions(remote.folder):
        return "a store keeps its own data there"
    # Read in the reverse of a push's order, so that another push in progress is never seen without its objects.
    latest = remote.read(LATEST)
    held = {folder: remote.sizes(folder) for folder in ("tags", "versions", "objects")}
    has_pushes = any(CHECKSUM.fullmatch(name.removesuffix(COMPRESSED)) for name in held["objects"])
    if latest is not None and not (has_pushes and CONTENT_NAME.fullmatch(latest.decode(errors="replace").strip())):
        return f"its {LATEST} was not written by a push, or is damaged and has to be deleted"
    if has_pushes:
        return None
    if _is_a_store(names) or MANIFEST in names:
        return "it is a store or a version"
    return next((f"its {folder} holds something else" for folder, files in held.items() if files), None)


def _is_a_store(names: Collection[str]) -> bool:
    store = Store(Path())
    return store.fingerprints.name in names or (store.sessions.name in names and store.datasets.name in names)


def _is_among_a_stores_versions(folder: Path | None) -> bool:
    """Returns whether a local folder is a store's `datasets`, even an empty one, or lies inside it."""
    if folder is None:
        return False
    folder = folder.resolve()
    stores = map(Store, folder.parents)
    return any(folder.is_relative_to(each.datasets) and each.fingerprints.exists() for each in stores)
