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
from playmill.versions.places import require_place_for_pushes
from playmill.versions.retention import hold_open
from playmill.versions.verify import require_checksum


def push(version: Path, tags: Sequence[str], remote: ObjectStore, progress: Progress) -> list[StoredFile]:
    """Returns the files that it had to send. Nothing names a file before that is there."""
    _held, manifest = hold_open(version), read_manifest(version)
    require_place_for_pushes(remote)
    there = remote.sizes("objects")
    missing = list({each.xxh3_128: each for each in manifest.files if there.get(each.xxh3_128) != each.bytes}.values())

    def send(files: Sequence[StoredFile], advance: Advance) -> None:
        for file in files:
            require_checksum(version, file, lambda _: advance(0))
        remote.write({object_of(file): version / file.file for file in files})
        advance(sum(file.bytes for file in files))

    step = remote.backend.files_per_write
    groups = [missing[start : start + step] for start in range(0, len(missing), step)]
    with progress.task("Sending", sum(each.bytes for each in missing)) as advance:
        run_tasks(send, groups, remote.backend.writes_at_once, advance)
    content, name = (version / MANIFEST).read_bytes(), manifest.version.encode()
    remote.write({voucher_of(manifest.version, content): name, f"versions/{manifest.version}/{MANIFEST}": content})
    for tag in tags:
        if remote.write_once(f"tags/{tag}", name) != name:
            progress.note(f"The tag {tag} names another version there, and stays so: a tag never moves.")
    remote.write({LATEST: name})
    return missing


def object_of(file: StoredFile) -> str:
    return f"objects/{file.xxh3_128}"


def voucher_of(version: str, manifest: bytes) -> str:
    """The checksum is in its name, so a push of the same version from another store leaves the first one's sound."""
    return f"versions/{version}/{xxhash.xxh3_128_hexdigest(manifest)}.checksum"
