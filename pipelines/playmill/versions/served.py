"""Finds which frames a raw or compact version serves, and writes frame files that hold no others."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors

from playmill.model.names import FRAME_FILE, frame_numbers_of
from playmill.model.schema import Tensor
from playmill.normalize.picks import BLANK
from playmill.quality.runs import runs_of
from playmill.runtime.progress import Advance
from playmill.storage.hasher import Hasher
from playmill.tables.columns import Array, starts_of
from playmill.versions.checksums import check_file
from playmill.versions.manifest import FrameFile, Shard


def served_frames(
    shards: Iterable[tuple[Shard, Path]], files: Sequence[FrameFile], frame_counts: Sequence[int]
) -> list[Array]:
    """Returns a mask for each frame file, which is true for the frames that a row of those shards shows.

    Each shard comes with the path at which to read it.
    """
    starts = starts_of(frame_counts)
    is_served, by_image = np.zeros(starts[-1], bool), _numbers_by_image(files)
    for shard, path in shards:
        check_file(path, shard.xxh3_128)
        with safetensors.safe_open(path, "numpy") as tensors:
            ids = tensors.get_tensor(FRAME_FILE)
            for image, (sorted_ids, numbers) in by_image.items():
                slots = tensors.get_tensor(frame_numbers_of(image))
                places = starts[numbers[np.searchsorted(sorted_ids, ids)], None] + slots
                is_served[places[slots != BLANK]] = True
    return np.split(is_served, starts[1:-1])


def _numbers_by_image(files: Sequence[FrameFile]) -> Mapping[str, tuple[Array, Array]]:
    """Returns, for each image, the ids of its files in ascending order, and the position of each in `files`."""
    ids, images = np.array([file.id for file in files], np.int64), np.array([file.tensor for file in files])
    order = np.argsort(ids)
    numbers = {image: order[images[order] == image] for image in dict.fromkeys(images.tolist())}
    return {image: (ids[own], own) for image, own in numbers.items()}


def unserved_ranges(is_served: Array) -> tuple[tuple[int, int], ...]:
    """Returns the start and stop of each run of frames that are not served."""
    if is_served.all():
        return ()
    starts, stops = runs_of(~is_served)
    return tuple(zip(starts.tolist(), stops.tolist(), strict=True))


def write_frame_file(
    source: Path, folder: Path, file: FrameFile, image: Tensor, mask: Array | None, advance: Advance
) -> tuple[FrameFile, bytes]:
    """Copies `source` to `file` in `folder`, with zeros for the file's `blank` frames and under `mask`.

    The caller has checked `source`. Returns the file with its new size and checksum, and its block checksums.
    """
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
    return file.model_copy(update={"bytes": hasher.size, "xxh3_128": hasher.checksum}), hasher.block_checksums
