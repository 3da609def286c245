"""Copies a file of frames without what must stay private: some whole frames, or some pixels of every frame.

What is left out becomes zeros. Every frame keeps its slot, so the shards that point into the file stay as they are.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from playmill.model.schema import Tensor
from playmill.storage.codecs import JPEG, jpeg_width
from playmill.storage.forms import LOSSLESS, PLAIN, is_pack
from playmill.storage.frames import FrameWriter, Write, in_blocks, map_file, read_frames
from playmill.storage.packing import PackWriter
from playmill.storage.packs import Pack, PackedFrames
from playmill.tables.columns import Array


def write_blanked(
    source: Path, image: Tensor, blank: Sequence[tuple[int, int]], mask: Array | None, write: Write
) -> None:
    """Writes `source` again, with zeros in the `blank` ranges of slots and under the (height, width) `mask`.

    All other pixels keep their exact values, so a JPEG that has to be changed is stored without loss from then on.
    """
    if is_pack(source) and mask is None:
        _copy_kept_entries(Pack(map_file(source), source), image, blank, write)
        return
    writer, first = FrameWriter(write, image, LOSSLESS if is_pack(source) else PLAIN, is_bgr=False), 0
    is_blank = _as_mask(blank)
    for block in in_blocks(source, image):
        block[np.flatnonzero(is_blank[first : first + len(block)])] = 0
        if mask is not None:
            block[:, mask] = 0
        writer.add(block)
        first += len(block)
    writer.finish()


def _copy_kept_entries(pack: Pack, image: Tensor, blank: Sequence[tuple[int, int]], write: Write) -> None:
    """Copies the compressed bytes of the frames that stay, which is far quicker than coding them again."""
    is_blank = _as_mask(blank, len(pack.entries))
    starts, counts = np.unique(pack.entries["start"][~is_blank], return_counts=True)
    kept_tiles = dict(zip(starts.tolist(), counts.tolist(), strict=True))
    frames, zeros = PackedFrames.of(pack, image.shape[2], image.dtype), np.zeros(image.shape, image.dtype)
    writer = PackWriter(write)
    writer.start_with(pack.content[: pack.entries["head"].max(initial=0)].tobytes())
    for slot, (start, size, head, codec, tile) in enumerate(pack.entries.tolist()):
        content = pack.content[start : start + size].tobytes()
        if is_blank[slot]:
            writer.add(zeros)
        elif codec >= JPEG and not head and jpeg_width(content) > kept_tiles[start] * pack.size[1]:
            # This JPEG has several frames side by side, and would bring along one that may not stay.
            writer.add(read_frames(frames, np.array([slot]))[0])
        else:
            writer.add_encoded(content, codec, tile, head, pack.size)
    writer.finish()


def _as_mask(ranges: Sequence[tuple[int, int]], length: int = 0) -> Array:
    mask = np.zeros(max([length, *(stop for _, stop in ranges)]), bool)
    for start, stop in ranges:
        mask[start:stop] = True
    return mask
