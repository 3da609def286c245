"""Reads the clips of a pushed video version by ranged requests, through a cache of bounded size on the disk."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import xxhash

from playmill.model.errors import DamagedFileError, PlaymillError, SettingsError
from playmill.storage.clips import Clip, ClipIndex
from playmill.storage.object_store import ObjectStore
from playmill.versions.cache import cache_folder
from playmill.versions.manifest import FrameFile
from playmill.versions.push import object_of

_USUAL_CACHE_GB = 10
_SHARE_TO_FREE = 1 / 8
_BLOCK_BYTES = 4096
_CLIPS_TO_START_WITH = 512
_CLIPS_A_REQUEST = 16
"""A request costs more than a clip's bytes do. So once training has started, a clip's neighbours come with it."""


class RemoteClips:
    """Reads clips from the objects at `url`, each checked against its checksum. Any thread may call it."""

    def __init__(self, url: str, files: Mapping[int, FrameFile]) -> None:
        self._url, self._files, self._cache = url, files, _PieceCache()
        self._indexes: dict[int, ClipIndex] = {}
        self._remotes: dict[int, ObjectStore] = {}
        # Neighbours that left the cache before their turn would be fetched for nothing.
        self._all_fit = sum(each.bytes for each in files.values()) <= self._cache.most_bytes * (1 - _SHARE_TO_FREE)
        self._clips_read = 0

    def read(self, keys: Sequence[tuple[int, int]]) -> list[Clip]:
        """Returns the clip for each pair of a file's number and a clip's number in it."""
        try:
            self._read_indexes({file for file, _ in keys} - self._indexes.keys())
            found = {key: self._cache.get(self._indexes[key[0]].checksum(key[1])) for key in keys}
            found |= self._fetch_clips([key for key in keys if found[key] is None])
            self._clips_read += len(keys)
            return [self._indexes[file].clip(clip, found[file, clip] or b"") for file, clip in keys]
        except DamagedFileError as error:
            raise PlaymillError(f"{error.args[0]} is damaged: delete it there, and push the version again.") from None

    def _read_indexes(self, numbers: set[int]) -> None:
        tails = {number: tail for number in numbers if (tail := self._files[number].index)}
        found = {number: self._cache.get(tail.xxh3_128) for number, tail in tails.items()}
        lacking = [(number, self._files[number].bytes) for number in tails if found[number] is None]
        fetched = self._ranges([(number, size - tails[number].bytes, size) for number, size in lacking])
        for (number, _), content in zip(lacking, fetched, strict=True):
            self._cache.put(content)
            found[number] = content
        for number, tail in tails.items():
            name = f"{self._remote}/{object_of(self._files[number])}, which is {self._files[number].file},"
            self._indexes[number] = tail.checked(found[number] or b"", name)

    def _fetch_clips(self, keys: Sequence[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        step = _CLIPS_A_REQUEST if self._all_fit and self._clips_read >= _CLIPS_TO_START_WITH else 1
        firsts = sorted({(file, clip - clip % step) for file, clip in keys})
        edges = [self._indexes[file].starts[first : first + step + 1].tolist() for file, first in firsts]
        contents = self._ranges([(file, own[0], own[-1]) for (file, _), own in zip(firsts, edges, strict=True)])
        fetched = {}
        for (file, first), own, content in zip(firsts, edges, contents, strict=True):
            for clip, (start, stop) in enumerate(pairwise(own), first):
                fetched[file, clip] = content[start - own[0] : stop - own[0]]
                self._cache.put(fetched[file, clip])
        return fetched

    def _ranges(self, ranges: Sequence[tuple[int, int, int]]) -> list[bytes]:
        named = [(object_of(self._files[file]), start, stop) for file, start, stop in ranges]
        return self._remote.read_ranges(named) if named else []

    @property
    def _remote(self) -> ObjectStore:
        return self._remotes.setdefault(os.getpid(), ObjectStore(self._url))  # A connection does not survive a fork.


class _PieceCache:
    """Keeps bytes in files that are named by their checksums. All of a user's processes share it, with no lock.

    When it nears its size, the pieces that were fetched longest ago go. To know when that is, every process
    appends a byte to one tally file for each block that it adds.
    """

    def __init__(self) -> None:
        self._folder = cache_folder() / "clips"
        try:
            self.most_bytes = float(os.environ.get("PLAYMILL_CACHE_GB") or _USUAL_CACHE_GB) * 1e9
        except ValueError:
            raise SettingsError("PLAYMILL_CACHE_GB must be a number of gigabytes, such as 10.") from None
        self._has_trimmed = False
        """Whether it has looked at the folder, which may have been filled under a greater size."""

    def get(self, checksum: str) -> bytes | None:
        """Returns the piece with this checksum, or None if the cache lacks it or has it damaged."""
        with suppress(OSError):
            if xxhash.xxh3_128_hexdigest(content := self._path_of(checksum).read_bytes()) == checksum:
                return content
        return None

    def put(self, content: bytes) -> None:
        if len(content) > self.most_bytes * _SHARE_TO_FREE:
            return
        with suppress(OSError):  # Training goes on without a cache that is full or read-only.
            (path := self._path_of(xxhash.xxh3_128_hexdigest(content))).parent.mkdir(parents=True, exist_ok=True)
            self._make_room(len(content))
            path.write_bytes(content)  # A reader that meets it half written finds a wrong checksum.

    def _make_room(self, size: int) -> None:
        tally, marks = self._folder / "added", bytes(-(-size // _BLOCK_BYTES))
        with tally.open("ab", buffering=0) as file:
            file.write(marks)
            added = file.tell() * _BLOCK_BYTES
        if added > self.most_bytes * _SHARE_TO_FREE or not self._has_trimmed:
            self._has_trimmed = True
            tally.write_bytes(marks)
            self._trim()

    def _trim(self) -> None:
        pieces = []
        for path in self._folder.glob("*/*"):
            with suppress(FileNotFoundError):
                pieces.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        excess = sum(size for _, size, _ in pieces) - self.most_bytes * (1 - _SHARE_TO_FREE)
        for _, size, path in sorted(pieces):
            if excess <= 0:
                return
            path.unlink(missing_ok=True)
            excess -= size

    def _path_of(self, checksum: str) -> Path:
        return self._folder / checksum[:2] / checksum
