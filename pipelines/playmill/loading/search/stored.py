"""Reads one small tensor of all of a split's samples."""

from functools import partial

import numpy as np

from playmill.loading.files import VersionFiles, reading
from playmill.storage.frames import ByteRanges, map_file
from playmill.tables.columns import Array
from playmill.versions.manifest import Manifest
from playmill.versions.tensor_file import offsets


def read_newest(files: VersionFiles, manifest: Manifest, split: str, name: str, *, is_stack: bool) -> Array:
    """Returns each sample's tensor `name`, or the newest step of its stack. `files` starts with the split's shards.

    Only that tensor's bytes are checked. `ShardReader.read` would also check each sample's frames, which may be most
    of a version.
    """
    tensor, parts = next(each for each in manifest.stored_tensors if each.name == name), []
    content_of = partial(files.open, opener=map_file)
    for number, shard in enumerate(manifest.splits[split].shards):
        start = offsets(manifest.stored_tensors, shard.samples, shard.bytes)[name]
        with reading(files.paths[number]):
            files.require_sound(ByteRanges(*np.array([[number], [start], [shard.samples * tensor.bytes]])), content_of)
            stored = np.ndarray((shard.samples, *tensor.shape), tensor.dtype, content_of(number), start)
        parts.append(np.array(stored[:, -1] if is_stack else stored))  # A view would keep the file open.
    return np.concatenate(parts)
