"""Codes a long video's frames as clips on several threads, and saves each, so that a killed run can go on."""

import io
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

import numpy as np
import xxhash

from playmill.config.settings import usable_cores
from playmill.formats.reader import HASHES, ReadVideo, VideoRequest
from playmill.model.errors import BrokenFileError
from playmill.model.names import FRAMES
from playmill.runtime.threads import made_ahead
from playmill.storage.clips import CLIP_FRAMES
from playmill.storage.files import put_in_place
from playmill.storage.forms import Clipped
from playmill.tables.columns import Columns

CODED, SIGNATURES = "coded", "signatures"
_CHECKSUM_BYTES = 16


def coded_blocks(read: ReadVideo, form: Clipped, saved_in: Path | None) -> Iterator[Columns]:
    """Yields a video's blocks, each with the bytes of a clip, as `CODED`, in place of its frames.

    Blocks that an earlier run left in the folder `saved_in` are taken from there, and new ones are added to it.
    """

    def coded(block: Columns) -> Columns:
        clip = form.clip_of(block.pop(FRAMES))
        return block | {CODED: np.frombuffer(clip.content, np.uint8)}

    done, last = 0, None
    for done, last in enumerate(_saved_blocks(saved_in), 1):  # noqa: B007  `done` is used after the loop.
        yield last
    request = VideoRequest(form.size, CLIP_FRAMES)
    blocks = _after(read, request, done, last) if last else read(request)
    for number, block in enumerate(made_ahead(coded, blocks, usable_cores()), done):
        if saved_in:
            _save(block, saved_in / str(number))
        yield block


def _after(read: ReadVideo, request: VideoRequest, done: int, last: Columns) -> Iterator[Columns]:
    """Returns the blocks after the first `done`, of which `last` is the last.

    A file may mark frames as key frames that are none, and decoding from there gives wrong pictures. So `last` is
    decoded again, and if it differs the video is decoded from its start.
    """
    with suppress(BrokenFileError):
        blocks = read(request._replace(first_block=done - 1))
        if np.array_equal(next(blocks)[HASHES], last[HASHES]):
            return blocks
    return islice(read(request), done, None)


def _saved_blocks(folder: Path | None) -> Iterator[Columns]:
    """Yields the saved blocks in order, up to the first that is missing or fails its checksum."""
    for number in count() if folder else ():
        try:
            content = Path(f"{folder}/{number}").read_bytes()
        except OSError:
            return
        checksum, zipped = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if xxhash.xxh3_128_digest(zipped) != checksum:
            return
        with np.load(io.BytesIO(zipped)) as saved:
            if SIGNATURES not in saved:  # An earlier release saved it.
                return
            yield dict(saved)


def _save(block: Columns, path: Path) -> None:
    """Writes a checksum and then an npz file, whose own checksums leave out its list of arrays."""
    np.savez(zipped := io.BytesIO(), **block)  # type: ignore[arg-type]
    staged = path.with_stem(uuid.uuid4().hex)  # A cluster may run a task twice at once.
    with suppress(FileNotFoundError):  # The other has then finished, and cleared the folder.
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(xxhash.xxh3_128_digest(zipped.getvalue()) + zipped.getvalue())
        put_in_place(staged, path, sync=False)
