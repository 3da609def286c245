"""Reads a video's frames and their times. Their number and times come from the packets, since headers can be wrong."""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from playmill.formats.containers import video_packets
from playmill.formats.containers.member import BLOCK_BYTES, Member
from playmill.formats.containers.video_ends import find_cut
from playmill.formats.containers.video_hashes import disposable_test, video_frames
from playmill.formats.containers.video_packets import require_size
from playmill.formats.containers.video_pictures import Pictures
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, CutShortError
from playmill.model.messages import Message
from playmill.runtime.threads import read_ahead
from playmill.tables.columns import Array, mask_at

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv")


class _FirstFrame(NamedTuple):
    frame: Any
    """The decoded frame, with the number of its packet as its `pts`."""
    held_back: int
    """How many frames the decoder holds back to put them in order."""


class VideoSpan:
    """The frames of a video that are shown from `start` up to `stop`, in seconds, or else all of them.

    A whole video that was cut short raises `CutShortError`, unless `salvage` is set. A video that is past the limits
    raises before any frame is decoded. `is_hashed` and `hashed_frames` need `hashes_frames`.
    """

    def __init__(
        self,
        path: Path,
        limits: Limits,
        start: float | None = None,
        stop: float | None = None,
        salvage: bool = False,
        *,
        hashes_frames: bool = False,
        threads: int = 0,
    ) -> None:
        self._threads = threads
        self._path, self._limits, self._start, self._hashes_frames = path, limits, start, hashes_frames
        self.notes: list[Message] = []
        """Warnings for the caller to pass on. The list is complete once the member has been read."""
        self._file_bytes = path.stat().st_size
        limits.require("file_gb", self._file_bytes, "its video takes {}")
        is_whole_file = start is None and stop is None
        self._cut = find_cut(path) if is_whole_file or salvage else None
        with video_packets.opened(path, self._cut) as (container, stream):
            if self._cut is not None and not salvage:
                raise CutShortError(
                    f"{path.name} is cut short, as when its recorder crashes", "set salvage=true to keep its start"
                )
            self.created = _unix_seconds(container.metadata.get("creation_time", ""))
            """When the file says that it was begun, in Unix seconds, or None."""
            tick, self._is_avi = Fraction(stream.time_base), container.format.name == "avi"
            self._first = -np.inf if start is None else float(start / tick)
            self._end = np.inf if stop is None else float(stop / tick)
            held_back, usual_step = stream.codec_context.reorder_depth, 1 / (stream.guessed_rate or math.inf)
            packets = np.fromiter(self._listed(container, stream), video_packets.PACKET)
        self._first_key = int(packets["is_key"].argmax()) if len(packets) else 0
        self._is_shown, ticks = packets["is_shown"].copy(), packets["tick"]
        self._is_shown[: self._first_key] = False
        if start is None:
            held_back = self._first_frame.held_back
            ticks = video_packets.delayed(ticks, held_back) if self._is_avi else ticks
            first = self._first_frame.frame.pts
            self._is_shown &= ~video_packets.lost_at_the_start(ticks, first, is_reordered=held_back > 0)
        self._is_shown &= (self._first <= ticks) & (ticks < self._end)
        shown = np.flatnonzero(self._is_shown)
        self._packet_of = shown[np.argsort(ticks[shown], kind="stable")]
        """The number of each frame's packet, if `_has_own_times`."""
        # Where frames are reordered and the packets' times are not, the times belong to the frames only by order.
        is_reordered = bool((np.diff(ticks[shown]) < 0).any())
        self._has_own_times = bool(np.diff(ticks[self._packet_of]).all()) if is_reordered else not held_back
        ticks = ticks[self._packet_of]
        if self._cut is not None and held_back:
            sure = max(1, len(ticks) - video_packets.MOST_REORDERED)
            ticks = ticks[: video_packets.count_before_a_hole(ticks) if self._has_own_times else sure]
        self.times: Array = ticks * float(tick)
        """The time of each frame in seconds, in the order shown."""
        last_step = np.median(np.diff(self.times)) if len(ticks) > 1 else usual_step
        self.duration = float(self.times[-1] - self.times[0] + last_step) if len(ticks) else 0.0
        """The seconds from the first frame's time to the end of the last frame."""
        self.digest = f"{_digest(packets[packets['is_shown']], self._first, self._end)} {len(ticks)}"
        """A hash of the span's packets, which stays the same when they are copied into a longer video."""
        self._is_disposable, self._is_key = packets["is_disposable"].copy(), packets["is_key"].copy()
        if self._cut is not None:
            text = f"{path.name} is cut short, and its first {self.duration:,.1f} s are kept."
            self.notes.append(Message("salvaged", text))

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and depth of the frames as they are shown."""
        return self.pictures().shape

    @property
    def first_frame(self) -> Any:
        """The first frame as PyAV decoded it, which shows how the video stores its pixels."""
        return self._first_frame.frame

    @property
    def is_salvaged(self) -> bool:
        return any(note.code == "salvaged" for note in self.notes)

    def member(self, name: str, chosen: Array | None = None, pictures: Pictures | None = None) -> Member:
        """Returns the frames as a member of images, which are decoded as it is read.

        `chosen` gives each row's frame number, in rising order and perhaps with repeats. By default each frame is a
        row. `pictures` converts the frames, by default to RGB.
        """
        pictures = pictures or self.pictures()
        repeats = np.ones(len(self.times), int) if chosen is None else np.bincount(chosen, minlength=len(self.times))
        shape = (int(repeats.sum()), *pictures.shape)
        self._require_steps(shape[0])

        def load() -> Iterator[Array]:
            self.announce(name, shape[0])
            return read_ahead(self._blocks(repeats, pictures))

        return Member(name, shape, pictures.dtype, self._limits, load, origin="file")

    def announce(self, name: str, count: int) -> None:
        """Tells the limits that `count` frames are about to be read as `name`. Raises if those are too many."""
        self._limits.expect_video((self._path, name), self._require_steps(count), self._file_bytes)

    def pictures(self, size: tuple[int, int] | None = None, *, by_points: bool = False) -> Pictures:
        """Returns a converter of this video's frames to RGB, at this height and width if given."""
        return Pictures(self._first_frame.frame, size, by_points=by_points)

    def as_seen(self, number: int, frame: Any, pictures: Pictures) -> Array:
        """Returns the picture that the player saw in the frame with this number. A format may add to it."""
        return pictures.of(frame)

    def note_resizing(self, number: int) -> None:
        """Warns, once, that the frame with this number has another size than the first."""
        if all(each.code != "video_resized" for each in self.notes):
            text = (
                f"{self._path.name} changes size after {self.times[number] - self.times[0]:,.1f} s, so frames are "
                f"scaled to fit its first size, {self.shape[1]}×{self.shape[0]}."
            )
            self.notes.append(Message("video_resized", text))

    @property
    def may_be_hashed(self) -> Array | bool:
        """A mask of the frames that must be decoded to find all for which `is_hashed` is true."""
        # Without their own times, only decoding tells which packet a frame is from.
        return ~self._is_disposable[self._packet_of[: len(self.times)]] if self._has_own_times else True

    def is_hashed(self, frame: Any) -> bool:
        """Tells whether a decoded frame is known by its own pixels: see `video_hashes.py`."""
        return not self._is_disposable[frame.pts]

    def hashed_frames(self, hashes: Array, times: Array) -> Array | None:
        """Returns the `VIDEO_FRAME` records, given each frame's time, and its hash or else `NOT_HASHED`."""
        return video_frames(hashes, times, self._first_frame.held_back)

    def _require_steps(self, count: int) -> int:
        self._limits.require(
            "video_gb", size := count * math.prod(self.shape), "its steps' frames take {} once decoded"
        )
        return size

    def _listed(self, container: Any, stream: Any) -> Iterator[tuple[int, bool, bool, bool, int]]:
        codec = stream.codec_context
        name, frame_bytes = codec.codec.canonical_name, require_size(self._limits, codec.height, codec.width)
        is_disposable = disposable_test(codec) if self._hashes_frames else lambda _: False
        for count, packet in enumerate(self._packets(container, stream), 1):
            self._limits.require("rows", count, "its video has {} frames or more")
            self._limits.require("video_gb", count * frame_bytes, "its video takes {} or more once decoded")
            known = (packet.dts,) if self._is_avi else (packet.pts, packet.dts)
            tick = next((each for each in known if each is not None), None)
            # Matroska gives no time to a frame from before the video's start, which a trim has left behind.
            is_shown = tick is not None and video_packets.is_shown(packet, name)
            yield tick or 0, packet.is_keyframe, is_shown, is_disposable(packet), xxhash.xxh3_64_intdigest(packet)

    def _packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """Yields the packets that the span needs, which are the same each time."""
        if self._start is not None:
            video_packets.seek(container, stream, self._first)
        for count, packet in enumerate(container.demux(stream)):
            if packet.is_corrupt and self._cut is None:
                raise BrokenFileError(f"{self._path.name} is cut short or damaged, after {count:,} frames")
            if packet.is_corrupt or (packet.dts is not None and packet.dts >= self._end):
                return  # Later packets are all lost, or shown after the end.
            if packet.size:
                yield packet

    @cached_property
    def _first_frame(self) -> _FirstFrame:
        with video_packets.opened(self._path, self._cut) as (container, stream):
            for frame in self._decoded(container, stream):
                return _FirstFrame(frame, stream.codec_context.reorder_depth)
        raise BrokenFileError(f"no frame of {self._path.name} can be decoded")

    def _decoded(self, container: Any, stream: Any, is_needed: Array | None = None, first: int = 0) -> Iterator[Any]:
        """Yields frames in the order shown, each with the number of its packet as its `pts`.

        A packet that `is_needed` does not mark may be skipped, if no other frame depends on it. Decoding starts
        at the packet `first`, if that is past the first key frame.
        """
        codec, decoded_bytes = stream.codec_context, 0
        packets = islice(enumerate(self._packets(container, stream)), max(first, self._first_key), len(self._is_shown))
        for number, packet in chain(packets, [(0, None)]):  # The last makes the decoder give up what it holds back.
            if packet is not None:
                packet.pts, packet.dts = number, None
                if is_needed is not None:
                    codec.skip_frame = "DEFAULT" if is_needed[number] else "NONREF"
            for frame in codec.decode(packet):
                decoded_bytes += require_size(
                    self._limits, frame.height, frame.width
                )  # Frames may outgrow the header's size.
                self._limits.require("video_gb", decoded_bytes, "its video takes {} or more once decoded")
                if frame.is_corrupt:
                    raise BrokenFileError(f"{self._path.name} is damaged, near frame {frame.pts:,}")
                if self._is_shown[frame.pts]:
                    yield frame

    def frames(self, wanted: Array, *, skips_start: bool = False) -> Iterator[tuple[int, Any]]:
        """Yields the number and the decoded frame of each frame that is `wanted`. Raises if the decoder loses one.

        With `skips_start`, it trusts the file's key frames, and begins at the last but one before any that is wanted.
        """
        numbers, name = np.flatnonzero(wanted), self._path.name
        with video_packets.opened(self._path, self._cut) as (container, stream):
            stream.thread_type, stream.thread_count = "AUTO", self._threads
            if self._has_own_times:
                is_needed = mask_at(len(self._is_shown), self._packet_of[numbers])
                # In other codecs, a frame that is marked as no reference may still be one for a higher layer.
                skipping = is_needed if stream.codec_context.name == "h264" else None
                before = self._packet_of[: numbers[0] + 1 if skips_start else 0]
                # After a key frame that only begins to refresh the picture, it is whole by the next.
                decoded = self._decoded(container, stream, skipping, [0, 0, *before[self._is_key[before]]][-2])
                needed = (frame for frame in decoded if is_needed[frame.pts])
                for number in map(int, numbers):
                    if (frame := next(needed, None)) is None or frame.pts != self._packet_of[number]:
                        raise BrokenFileError(f"frame {number:,} of {name} cannot be decoded")
                    yield number, frame
                return
            count = 0
            for count, frame in enumerate(self._decoded(container, stream), 1):
                if count <= len(wanted) and wanted[count - 1]:
                    yield count - 1, frame
            if count != len(self._packet_of):  # Only the count shows that no frame took another's place.
                raise BrokenFileError(f"{count:,} frames of {name} can be decoded, and it has {len(self._packet_of):,}")

    def _blocks(self, repeats: Array, pictures: Pictures) -> Iterator[Array]:
        pixels = self._pixels(repeats, pictures)
        while block := list(islice(pixels, max(1, BLOCK_BYTES // math.prod(self.shape)))):
            yield block[0][None] if len(block) == 1 else np.stack(block)

    def _pixels(self, repeats: Array, pictures: Pictures) -> Iterator[Array]:
        for number, frame in self.frames(repeats > 0):
            if pictures.is_resized(frame):
                self.note_resizing(number)
            yield from repeat(pictures.of(frame), repeats[number])


def videos_among(files: Iterable[str]) -> list[Path]:
    return [Path(each) for each in files if each.lower().endswith(VIDEO_SUFFIXES)]


def _digest(packets: Array, first: float, end: float) -> str:
    needed = packets[np.flatnonzero(packets["is_key"] & (packets["tick"] <= first)).max(initial=0) :]
    return xxhash.xxh3_128_hexdigest(needed["digest"][needed["tick"] < end].tobytes())


def _unix_seconds(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
