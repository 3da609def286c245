"""Finds which frames a version *serves*, meaning that its shards point at them, and zeroes the rest."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import safetensors

from playmill.model.names import FRAME_FILE, frame_numbers_of
from playmill.model.schema import Schema
from playmill.normalize.picks import BLANK
from playmill.runtime.progress import Advance
from playmill.storage.files import Hasher
from playmill.tables.columns import Array, runs_of, starts_of
from playmill.versions.checksums import check_file
from playmill.versions.manifest import FrameFile, Shard


def served_frames(
    shards: Iterable[tuple[Shard, Path]], files: Sequence[FrameFile], frame_counts: Sequence[int]
) -> list[Array]:
    """Returns a bool array for each of `files`, true for the slots that some row of the shards points at.

    `frame_counts` has each file's number of slots, and each shard comes with its path. Raises if a shard is damaged.
    """
    starts = starts_of(frame_counts)
    is_served = np.zeros(starts[-1], bool)
    ids, images = np.array([file.id for file in files], np.int64), np.array([file.tensor for file in files])
    by_id = np.argsort(ids)
    files_of = {image: by_id[images[by_id] == image] for image in set(images.tolist())}
    for shard, path in shards:
        check_file(path, shard.xxh3_128)
        with safetensors.safe_open(path, "numpy") as tensors:
            for image, own in files_of.items():
                numbers = own[np.searchsorted(ids[own], tensors.get_tensor(FRAME_FILE))]
                slots = tensors.get_tensor(frame_numbers_of(image))
                is_served[(starts[numbers, None] + slots)[slots != BLANK]] = True
    return np.split(is_served, starts[1:-1])


def unserved_ranges(is_served: Array) -> tuple[tuple[int, int], ...]:
    """Returns the (start, stop) of each run of false values, which are the slots that no shard points at."""
    if is_served.all():
        return ()
    starts, stops = runs_of(~is_served)
    return tuple(zip(starts.tolist(), stops.tolist(), strict=True))


def write_frame_file(
    source: Path, folder: Path, file: FrameFile, schema: Schema, mask: Array | None, advance: Advance
) -> tuple[FrameFile, bytes]:
    """Copies the frame file `source` to `folder / file.file`, with the slots in `file.blank` set to zero.

    Pixels under the (height, width) `mask` are zeroed too. `schema` has the images at their stored size, and `source`
    is not checked here. Returns `file` with the copy's size and checksum, and the copy's block checksums.
    """
    image = next(each for each in schema.images if each.name == file.tensor)
    is_blank = np.zeros(len(file.form.open(source, image)), bool)
    for start, stop in file.blank:
        is_blank[start:stop] = True
    (folder / file.file).parent.mkdir(exist_ok=True)
    with (folder / file.file).open("wb") as opened:
        hasher = Hasher(opened, in_blocks=True)

        def write(piece: bytes | memoryview) -> None:
            advance(0)  # This is how a task hears that it should stop.
            hasher.write(piece)

        file.form.blank(source, image, is_blank, mask, write)
    copy = file.model_copy(update={"bytes": hasher.size, "xxh3_128": hasher.checksum})
    return copy.with_index(folder / file.file), hasher.block_checksums
