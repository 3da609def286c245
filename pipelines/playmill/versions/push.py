"""Copies a version to an object store, which has this layout:

objects/<checksum>               every file but the manifests, so that versions share equal files
versions/<name>/manifest.json    and beside it a small file that is named after the manifest's checksum
tags/<tag>, LATEST               each holds a version's name
"""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import xxhash

from playmill.config.settings import usable_cores
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.storage.object_store import ObjectStore
from playmill.storage.store import LATEST
from playmill.versions.checksums import check_file
from playmill.versions.manifest import MANIFEST, FrameFile, Manifest, StoredFile, Version, manifest_bytes, read_manifest
from playmill.versions.places import require_place_for_pushes
from playmill.versions.retention import hold_open
from playmill.versions.shareable import Shareable

_File = TypeVar("_File", bound=StoredFile)


def push(version: Path, tags: Sequence[str], remote: ObjectStore, progress: Progress) -> list[StoredFile]:
    """Sends the files that the store lacks, and returns them. The manifest goes last, so no reader sees half a push."""
    _held = hold_open(version)
    shared = Shareable(Version(version, read_manifest(version)))
    require_place_for_pushes(remote)
    there = remote.sizes("objects")
    sent: list[StoredFile] = []

    def missing(files: Iterable[StoredFile]) -> list[StoredFile]:
        return list({each.xxh3_128: each for each in files if there.get(each.xxh3_128) != each.bytes}.values())

    def send(files: Iterable[StoredFile], folder: Path) -> None:
        if files := missing(files):
            remote.write({object_of(file): folder / file.file for file in files})
            sent.extend(files)

    def send_stored(files: Sequence[StoredFile], advance: Advance) -> None:
        for file in files:
            check_file(version / file.file, file.xxh3_128, lambda _: advance(0))
        send(files, version)
        advance(sum(file.bytes for file in files))

    def send_copies(files: Sequence[FrameFile], advance: Advance) -> None:
        with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
            send([shared.copy(file, Path(scratch), advance) for file in files], Path(scratch))

    stored = missing(shared.as_stored)
    step, threads = remote.backend.files_per_write, remote.backend.writes_at_once
    with progress.task("Sending", sum(each.bytes for each in [*stored, *shared.to_copy])) as advance:
        run_tasks(send_stored, _in_groups(stored, step), threads, advance)
        run_tasks(send_copies, _in_groups(shared.to_copy, step), min(threads, usable_cores()), advance)
    with tempfile.TemporaryDirectory(prefix="playmill-") as scratch:
        manifest = shared.manifest(Path(scratch))
        send(filter(None, [manifest.block_checksums]), Path(scratch))
    _announce(manifest, tags, remote, progress)
    return sent


def _in_groups(files: Sequence[_File], size: int) -> list[Sequence[_File]]:
    return [files[start : start + size] for start in range(0, len(files), size)]


def _announce(manifest: Manifest, tags: Sequence[str], remote: ObjectStore, progress: Progress) -> None:
    """Writes the manifest, the tags and LATEST, in that order."""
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


def voucher_of(version: str, manifest: bytes) -> str:
    """Names the object whose presence shows that a manifest is undamaged.

    The checksum is in the name and not in the content, since two stores can push one version with different manifests.
    """
    return f"versions/{version}/{xxhash.xxh3_128_hexdigest(manifest)}.checksum"
