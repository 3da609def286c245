"""Reads the clips of a video version, from its files or from a bucket, and keeps the latest decoded ones in memory."""

import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

import numpy as np

from playmill.loading.files import reading
from playmill.normalize.picks import BLANK, ArrayFrames, Picks, planar_bytes
from playmill.storage.clips import CLIP_FRAMES, Clip, ClipIndex
from playmill.tables.columns import Array
from playmill.versions.manifest import FrameFile
from playmill.versions.remote_clips import RemoteClips

_FEW_CLIPS_BYTES = 64_000_000
Key = tuple[int, int]
"""A file's number, and the number of a clip in it."""


class LocalClips:
    """Reads clips from the files in a version's folder, each checked against its checksum."""

    def __init__(self, paths: Sequence[str], files: Mapping[int, FrameFile]) -> None:
        self._paths, self._files = paths, files
        self._indexes: dict[int, ClipIndex] = {}

    def read(self, keys: Sequence[Key]) -> list[Clip]:
        return [self._clip(*key) for key in keys]

    def _clip(self, number: int, clip: int) -> Clip:
        file = self._files[number]
        assert file.index
        with reading(path := self._paths[number]), open(path, "rb", buffering=0) as opened:  # noqa: PTH123
            if number not in self._indexes:
                opened.seek(file.bytes - file.index.bytes)
                self._indexes[number] = file.index.checked(opened.read(file.index.bytes), path)
            start, stop = self._indexes[number].starts[clip : clip + 2].tolist()
            opened.seek(start)
            return self._indexes[number].clip(clip, opened.read(stop - start))


class _Held:
    """The clips that one process has decoded or is decoding, with their sizes, from the one used longest ago."""

    def __init__(self) -> None:
        self.lock, self.bytes = threading.Lock(), 0
        self.clips: OrderedDict[Key, tuple[Future[Array], int]] = OrderedDict()

    def drop(self, key: Key) -> None:
        self.bytes -= self.clips.pop(key, (None, 0))[1]


class ClipBuffer:
    """Holds decoded clips for any number of threads. When it is full, it drops the one that was used longest ago."""

    def __init__(self, source: LocalClips | RemoteClips) -> None:
        self.most_bytes: float = _FEW_CLIPS_BYTES
        self._source = source
        self._by_process: dict[int, _Held] = {}  # A forked child has none of the threads that were decoding.

    def picks(self, files: Array, slots: Array, shape: tuple[int, ...]) -> Picks:
        """Returns `Picks` of the slot `slots[i]` of the file numbered `files[i]`, for each i. `shape` is a frame's."""
        is_shown = slots != BLANK
        keys = files.astype(np.int64) << 32 | slots // CLIP_FRAMES
        distinct = np.unique(keys[is_shown])
        size = planar_bytes(*shape[:2])
        clips = self._decoded([divmod(key, 1 << 32) for key in distinct.tolist()], CLIP_FRAMES * size)
        stores = [ArrayFrames(each) for each in clips or [np.empty((1, size), np.uint8)]]  # A BLANK slot needs a row.
        which = np.where(is_shown, np.searchsorted(distinct, keys), 0).astype(np.int32)
        rows = np.where(is_shown, slots % CLIP_FRAMES, BLANK).astype(np.int32)
        return Picks(stores.__getitem__, which, rows, are_planar=True)

    def _decoded(self, keys: list[Key], clip_bytes: int) -> list[Array]:
        """Returns the planar frames of each clip. It decodes those that no thread has, and waits for the others."""
        held = self._by_process.setdefault(os.getpid(), _Held())
        with held.lock:
            own = {key: Future[Array]() for key in keys if key not in held.clips}
            held.clips |= {key: (future, clip_bytes) for key, future in own.items()}
            held.bytes += len(own) * clip_bytes
            futures = [held.clips[key][0] for key in keys]
            for key in keys:
                held.clips.move_to_end(key)
            while held.bytes > self.most_bytes:
                held.drop(next(iter(held.clips)))
        try:
            for future, clip in zip(own.values(), self._source.read(list(own)), strict=True):
                future.set_result(clip.decoded())
        except BaseException as error:
            with held.lock:  # The file may be repaired, and must then be read again.
                for key, future in own.items():
                    if not future.done():
                        future.set_exception(error)
                        held.drop(key)
            raise
        return [future.result() for future in futures]
