"""Copies a version to an object store, which is laid out so:

objects/<checksum>               every file but the manifests, so that versions share what is equal
versions/<name>/manifest.json    beside an object named after its checksum
tags/<tag>, LATEST               each holds a version's name
"""

from collections.abc import Sequence
from pathlib import Path

import xxhash

from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.storage.object_store import ObjectStore
from playmill.storage.store import LATEST
from playmill.versions.manifest import MANIFEST, StoredFile, read_manifest
from playmill.versions.retention import hold_open
from playmill.versions.verify import require_checksum

TRANSFERS_AT_ONCE = 8


def push(version: Path, tags: Sequence[str], remote: ObjectStore, progress: Progress) -> list[StoredFile]:
    """Returns the files that it had to send. Nothing names a file before that is there."""
    _held, manifest = hold_open(version), read_manifest(version)
    there = remote.sizes("objects")
    missing = list({each.xxh3_128: each for each in manifest.files if there.get(each.xxh3_128) != each.bytes}.values())

    def send(file: StoredFile, advance: Advance) -> None:
        require_checksum(version, file, lambda _: advance(0))
        remote.write(object_of(file), version / file.file)
        advance(file.bytes)

    with progress.task("Sending", sum(each.bytes for each in missing)) as advance:
        run_tasks(send, missing, TRANSFERS_AT_ONCE, advance)
    content, name = (version / MANIFEST).read_bytes(), manifest.version.encode()
    remote.write(voucher_of(manifest.version, content), name)
    remote.write(f"versions/{manifest.version}/{MANIFEST}", content)
    for tag in tags:
        if remote.read(f"tags/{tag}") in (None, name):
            remote.write(f"tags/{tag}", name)
        else:
            progress.note(f"The tag {tag} names another version there, and stays so: a tag never moves.")
    remote.write(LATEST, name)
    return missing


def object_of(file: StoredFile) -> str:
    return f"objects/{file.xxh3_128}"


def voucher_of(version: str, manifest: bytes) -> str:
    """The checksum is in its name, so a push of the same version from another store leaves the first one's sound."""
    return f"versions/{version}/{xxhash.xxh3_128_hexdigest(manifest)}.checksum"
