"""Checks a version's files against their checksums.

The manifest has a checksum for each whole file. Shards and frames are large and are read at random, so
`checksums.bin` also has one for each of their blocks, and a reader checks only the blocks that it needs.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import xxhash

from playmill.model.errors import DamagedFileError, MissingFileError
from playmill.runtime.progress import Advance
from playmill.storage.files import BLOCK_BYTES, DIGEST_BYTES, file_hash, hash_file
from playmill.versions.manifest import Manifest, StoredFile, Version

CHECKSUMS = "checksums.bin"


def check_file(path: Path, checksum: str, advance: Advance = lambda _: None) -> bytes:
    """Reads a whole file, and returns the checksums of its blocks. Raises unless the file has that `checksum`."""
    try:
        hasher = hash_file(path, advance, in_blocks=True)
    except FileNotFoundError:
        raise MissingFileError(path) from None
    if hasher.checksum != checksum:
        raise DamagedFileError(path)
    return hasher.block_checksums


def checked_path(version: Path, file: StoredFile) -> Path:
    """Returns the path of a version's file, once the whole file has matched its checksum."""
    path = version / file.file
    if not path.is_file() or path.stat().st_size < file.bytes:
        raise MissingFileError(path)
    if file_hash(path) != file.xxh3_128:
        raise DamagedFileError(path)
    return path


def read_block_checksums(version: Path, manifest: Manifest) -> dict[str, bytes]:
    """Reads `checksums.bin`, and maps the checksum of each shard and frame file to the checksums of its blocks.

    The result is empty for an old version that has no such file.
    """
    if not manifest.block_checksums:
        return {}
    content, by_checksum, start = checked_path(version, manifest.block_checksums).read_bytes(), {}, 0
    for file in manifest.data_files:
        stop = start + -(-file.bytes // BLOCK_BYTES) * DIGEST_BYTES
        by_checksum[file.xxh3_128], start = content[start:stop], stop
    return by_checksum


def vouched_for(latest: Version | None) -> dict[str, bytes]:
    """Returns the block checksums of the current version's shards and frame files, by each whole file's checksum.

    A build reuses these files without reading them: any damage is still found when a reader checks the blocks. A file
    that is missing from the version is left out, since it may have been deleted for damage that its hard links share.
    The result is empty if `checksums.bin` is absent or damaged.
    """
    with suppress(DamagedFileError):
        if latest and (by_checksum := read_block_checksums(*latest)):
            present = (each for each in latest.manifest.data_files if (latest.folder / each.file).exists())
            return {each.xxh3_128: by_checksum[each.xxh3_128] for each in present}
    return {}


def with_block_checksums(folder: Path, manifest: Manifest, by_checksum: Mapping[str, bytes]) -> Manifest:
    """Writes `checksums.bin` in `folder`, and returns a copy of the manifest that lists it.

    `by_checksum` maps the checksum of each shard and frame file to the checksums of its blocks.
    """
    (folder / CHECKSUMS).write_bytes(content := b"".join(by_checksum[file.xxh3_128] for file in manifest.data_files))
    listed = StoredFile(file=CHECKSUMS, bytes=len(content), xxh3_128=xxhash.xxh3_128_hexdigest(content))
    return manifest.model_copy(update={"block_checksums": listed})
