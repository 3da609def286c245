"""Stores a recording's observations as its reader yields them.

A repeated frame is kept once, unless it is tiny, or is another frame of a screen recording's video.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import xxhash

from playmill.config.settings import LimitSettings
from playmill.config.stages import Encoding
from playmill.formats.limits import Limits
from playmill.formats.reader import HASHES, SMALL, ReadVideo, VideoRequest, small_size
from playmill.model.names import FRAMES
from playmill.model.schema import ChannelOrder, Stream, Tensor
from playmill.runtime.threads import read_ahead
from playmill.sessions.coding import CODED, SIGNATURES, coded_blocks
from playmill.sessions.session import THUMBNAILS
from playmill.sessions.signatures import signature_file
from playmill.sessions.thumbnails import thumbnails
from playmill.steps.signatures import picture_signatures
from playmill.storage.clips import Clip, ClipWriter
from playmill.storage.codecs import Original
from playmill.storage.files import Hasher
from playmill.storage.forms import EXACT, LOSSLESS, PLAIN, Clipped, forms_for
from playmill.storage.frames import Form, FrameWriter, Write
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes
from playmill.timed.controls import Controls

_SMALL_FRAME_BYTES = 2048
_WORTH_PACKING_SHARE = 0.5
_FRAMES_TO_JUDGE_BY = 8
_BYTES_TO_TRY = 32 << 20
_BLOCK_BYTES = 1 << 20


class SessionSink(ExitStack):
    """Takes observations from a reader, gives each a slot, and writes the frame files and thumbnails into `folder`.

    With no `folder` it writes nothing, and with no `encoding` it writes no frames of images. Hashes and thumbnails are
    of the pixels as recorded, even if the stored frames are lossy. `saves_in` is where the clips of a long video are
    saved as they are made.
    """

    def __init__(
        self,
        folder: Path | None,
        on_share: Callable[[float], None],
        limits: Limits,
        encoding: Encoding | None,
        saves_in: Path | None = None,
    ) -> None:
        super().__init__()
        self.scratch, self._saves_in = folder, saves_in
        self.kept: Counter[str] = Counter()
        self.expected_bytes = 1
        self.from_jpeg: list[str] = []
        """The names of the images that are stored as the recorder's own JPEGs, in a lossless pack."""
        self._forms: dict[str, list[Form]] = {}
        """The forms that each input is written in. The first is the one that the settings want."""
        self._seen_bytes = 0
        self._on_share, self._limits, self._encoding = on_share, limits, encoding
        self._is_bgr = self._has_windows = False
        self._files: dict[str, Hasher] = {}
        self._writers: dict[str, list[FrameWriter]] = {}
        self._hashes: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._slots_by_digest: defaultdict[str, dict[bytes, int]] = defaultdict(dict)

    def expect_screen(self, controls: Controls, frame_shape: tuple[int, ...]) -> None:
        pass  # The recording's schema will have them too.

    def expect_images(self, order: ChannelOrder, window: int = 1) -> None:
        self._is_bgr, self._has_windows = order == "bgr", window > 1

    def add(
        self, name: str, block: Array, *, is_image: bool = False, originals: Iterable[Original] | None = None
    ) -> Array:
        block, wanted = self._counted(block), list(originals) if originals and self._encoding else []
        # Looking up small observations one by one would cost more than keeping their repeats.
        if is_image and block[0].nbytes >= _SMALL_FRAME_BYTES:
            return self._add_distinct(name, block, wanted)
        self._keep(name, block, wanted, is_image=is_image)
        return np.arange(self.kept[name] - len(block), self.kept[name], dtype=np.int32)

    def add_frame(self, frame: Array, original: Original | None = None) -> int:
        return int(self._add_distinct(FRAMES, self._counted(frame[None]), [original] if original else [])[0])

    def add_video(self, image: Tensor, count: int, read: ReadVideo) -> Iterator[Columns]:
        self.expected_bytes = count * image.bytes
        form = forms_for(image, self._encoding)[0] if self._encoding else None

        def with_thumbnails(request: VideoRequest) -> Iterator[Columns]:
            for block in read(request):
                yield block | {SMALL: thumbnails(block[SMALL]), SIGNATURES: picture_signatures(block[SMALL])}

        if isinstance(form, Clipped):
            blocks = self._clips_of(image, form, with_thumbnails)
        else:
            blocks = self._frames_of(image, form, with_thumbnails)
        for block in blocks:
            self._count(len(block[HASHES]) * image.bytes)
            self.kept[FRAMES] += len(block[HASHES])
            self._hashes[FRAMES] += block[HASHES].data
            self._writing_to(THUMBNAILS)(block[SMALL].data)
            self._writing_to(signature_file(FRAMES))(block[SIGNATURES].tobytes())
            yield block

    def _frames_of(self, image: Tensor, form: Form | None, read: ReadVideo) -> Iterator[Columns]:
        """Writes a video's frames as recorded, and yields its blocks. With no `form`, the frames are not wanted."""
        request = VideoRequest(None if form else small_size(image.shape), max(1, _BLOCK_BYTES // image.bytes))
        for block in read_ahead(read(request)):
            self._write(FRAMES, block[FRAMES], (), is_image=True)
            yield block

    def _clips_of(self, image: Tensor, form: Clipped, read: ReadVideo) -> Iterator[Columns]:
        """Writes a video's frames as clips, and yields its blocks."""
        name, size = form.file_name(FRAMES), form.size or (image.shape[0], image.shape[1])
        writer = ClipWriter(self._writing_to(name))
        for block in coded_blocks(read, form, self._saves_in and self._saves_in / name):
            writer.add(Clip(block[CODED].tobytes(), size, len(block[HASHES])))
            yield block
        writer.finish()

    def finish(self) -> None:
        for writer in (writer for writers in self._writers.values() for writer in writers):
            writer.finish()

    def drop_exact_spare(self) -> None:
        """Deletes the main image's lossless pack, if it was written beside lossy frames only to measure motion."""
        if self.scratch and not self._forms[FRAMES][0].is_exact:
            del self._files[name := LOSSLESS.file_name(FRAMES)]
            (self.scratch / name).unlink()

    def hashes(self) -> Columns:
        """Maps each input's name to the hash of the observation in each of its slots."""
        return {name: np.frombuffer(hashes, np.uint64) for name, hashes in self._hashes.items()}

    def checksums(self) -> dict[str, str]:
        return {name: file.checksum for name, file in self._files.items()}

    def _counted(self, block: Array) -> Array:
        self._count(block.nbytes)
        return np.ascontiguousarray(block)

    def _count(self, recorded_bytes: int) -> None:
        self._seen_bytes += recorded_bytes
        self._limits.require_observations(self._seen_bytes, sum(file.size for file in self._files.values()))
        self._on_share(self._seen_bytes / self.expected_bytes)

    def _add_distinct(self, name: str, block: Array, originals: Sequence[Original]) -> Array:
        known, first = self._slots_by_digest[name], self.kept[name]
        slots = np.array([known.setdefault(xxhash.xxh3_128_digest(each.data), len(known)) for each in block], np.int32)
        if len(known) - first == len(block):
            self._keep(name, block, originals, is_image=True)
        elif len(known) > first:
            distinct, positions = np.unique(slots, return_index=True)
            new = positions[distinct >= first]
            self._keep(name, block[new], originals and [originals[at] for at in new], is_image=True)
        return slots

    def _keep(self, name: str, block: Array, originals: Sequence[Original], *, is_image: bool) -> None:
        self.kept[name] += len(block)
        self._hashes[name] += row_hashes(block).data
        if self.scratch and name == FRAMES:
            self._writing_to(THUMBNAILS)(np.ascontiguousarray(thumbnails(block)).data)
        if self.scratch and is_image:
            self._writing_to(signature_file(name))(picture_signatures(block).tobytes())
        self._write(name, block, originals, is_image=is_image)

    def _write(self, name: str, block: Array, originals: Sequence[Original], *, is_image: bool) -> None:
        if name not in self._writers:
            stream = Tensor(name=name, shape=block.shape[1:], dtype=block.dtype.name)
            self._forms[name] = self._forms_of(stream, block, is_jpeg=bool(originals)) if is_image else [PLAIN]
            self._writers[name] = [
                form.write(self._writing_to(form.file_name(name)), stream, is_bgr=self._is_bgr)
                for form in self._forms[name]
            ]
        for writer in self._writers[name]:
            writer.add(block, originals)

    def _forms_of(self, image: Tensor, first_block: Array, *, is_jpeg: bool) -> list[Form]:
        if self._encoding is None:
            return []
        forms = forms_for(image, self._encoding)
        prefers_pack = forms == EXACT and (is_jpeg or _is_worth_packing(image, first_block))
        form = LOSSLESS if prefers_pack else forms[0]
        if is_jpeg and form.is_exact:
            self.from_jpeg.append(image.name)
        # A lossless pack keeps the recorder's JPEGs beside plain frames, and lets motion be measured beside lossy ones.
        needs_spare = is_jpeg if form.is_exact else self._has_windows and image.name == FRAMES
        return [form, LOSSLESS] if needs_spare and form != LOSSLESS else [form]

    def _writing_to(self, name: str) -> Write:
        if self.scratch is None:
            return lambda _: None
        if name not in self._files:
            self._files[name] = Hasher(self.enter_context((self.scratch / name).open("wb")))
        return self._files[name].write


def _is_worth_packing(image: Tensor, block: Array) -> bool:
    if image.bytes < _SMALL_FRAME_BYTES:
        return False
    return LOSSLESS.estimate(image, lambda: block[:_FRAMES_TO_JUDGE_BY]) <= _WORTH_PACKING_SHARE


class TrialSink(SessionSink):
    """A sink that writes nothing, and counts the bytes that it would. It raises EOFError after 32 MiB of input."""

    def __init__(self, limits: Limits, encoding: Encoding) -> None:
        super().__init__(None, lambda _: None, limits, encoding)
        self.plain_bytes = self.written_bytes = 0

    def expect_images(self, order: ChannelOrder, window: int = 1) -> None:
        super().expect_images(order)  # What is written only to measure motion does not stay.

    def _keep(self, name: str, block: Array, originals: Sequence[Original], *, is_image: bool) -> None:
        super()._keep(name, block, originals, is_image=is_image)
        self.plain_bytes += block.nbytes
        if name == FRAMES and not isinstance(self._forms[name][0], Clipped):  # Thumbnails are no small part.
            self.written_bytes += thumbnails(block).nbytes
        if self.plain_bytes >= _BYTES_TO_TRY and self.kept[name] >= max(
            each.coded_together for each in self._forms[name]
        ):
            raise EOFError

    def _writing_to(self, name: str) -> Write:
        def count(content: bytes | memoryview) -> None:
            self.written_bytes += memoryview(content).nbytes

        return count


class MemorySink(SessionSink):
    """A sink that keeps a recording's observations in memory, and writes no file. `stored` returns them by slot."""

    def __init__(self) -> None:
        super().__init__(None, lambda _: None, Limits(LimitSettings()), None)
        self._bytes: defaultdict[str, bytearray] = defaultdict(bytearray)

    def stored(self, stream: Stream) -> Array:
        return np.frombuffer(self._bytes[stream.name], stream.dtype).reshape(-1, *stream.shape)

    def _keep(self, name: str, block: Array, originals: Sequence[Original], *, is_image: bool) -> None:
        self.kept[name] += len(block)
        self._bytes[name] += block.data
