"""Exports shuffled samples as the model gets them, for WebDataset and for the alphacats trainer."""

import io
import json
import tarfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from playmill.formats import alphacats
from playmill.loading.dataset import Dataset
from playmill.loading.order import epoch_key
from playmill.model.errors import SettingsError
from playmill.model.names import LABEL, ROW, SAMPLE_ID, SHARD, as_file_name
from playmill.runtime.progress import Advance
from playmill.tables.columns import Columns

_FILE_BYTES = 512 << 20
_READ_BYTES = 32 << 20
_TAR_OVERHEAD = 1024


def write_webdataset(data: Dataset, folder: Path, samples_a_file: int | None, advance: Advance) -> None:
    """Writes the samples, shuffled, into `folder` as WebDataset tar files of `samples_a_file`, or else about 512 MB.

    A sample is an NPY for each tensor of numbers, its row of the label table as JSON, and any class as `.cls`.
    """
    if len({name.lower() for name in data[0]}) < len(data[0]):
        raise SettingsError(f"WebDataset ignores letter case, so it cannot hold {', '.join(data[0])}: leave one out.")
    sample_bytes = sum(np.asarray(values).nbytes + _TAR_OVERHEAD for values in data[0].values())
    size = samples_a_file or max(1, _FILE_BYTES // sample_bytes)
    step = max(1, _READ_BYTES // sample_bytes)
    vectors = [each.name for each in data._manifest.columns if each.shape]  # They are in the tensors, and are large.
    table = pa.Table.from_pandas(data.labels.drop(columns=[SHARD, ROW, *vectors]), preserve_index=False)
    # Shuffle again, since a version that was appended to is shuffled only in parts.
    order = data._shuffled(epoch_key(0, 0))
    for number, first in enumerate(range(0, len(data), size)):
        with tarfile.open(folder / f"{data.split}-{number:06}.tar", "w") as archive:
            for start in range(first, min(first + size, len(data)), step):
                part = order[start : min(start + step, first + size)]
                batch = data[part]
                for position, row in enumerate(table.take(part).to_pylist()):
                    _add_sample(archive, {name: values[position] for name, values in batch.items()}, row)
                advance(len(part))


def _add_sample(archive: tarfile.TarFile, tensors: Columns, row: dict[str, Any]) -> None:
    members = {}
    for name, values in tensors.items():
        if name not in (SAMPLE_ID, LABEL) and not isinstance(values, str):
            members[f"{as_file_name(name).lower()}.npy"] = buffer = io.BytesIO()
            np.save(buffer, values)
    if LABEL in tensors:
        members["cls"] = io.BytesIO(str(row[LABEL]).encode())
    members["json"] = io.BytesIO(json.dumps(row).encode())
    for extension, buffer in members.items():
        member = tarfile.TarInfo(f"{row[SAMPLE_ID]}.{extension}")
        member.size = buffer.getbuffer().nbytes
        buffer.seek(0)
        archive.addfile(member, buffer)


def write_alphacats(data: Dataset, folder: Path, samples_a_file: int | None, advance: Advance) -> None:
    """Writes shuffled batches of `samples_a_file` samples, by default 4,096, as NPZ files for the alphacats trainer.

    Each is an uncompressed zip of flat arrays with no `.npy` suffix. Raises if the dataset lacks that trainer's
    tensors.
    """
    names = [tensor.name for tensor in (*alphacats.SCHEMA.inputs, *alphacats.SCHEMA.targets)]
    if not data[0].keys() >= set(names):
        raise SettingsError(
            f"This dataset has {', '.join(data[0])}, and not the tensors of alphacats batches: export it as webdataset."
        )
    for number, batch in enumerate(data.batches(samples_a_file or 4096)):
        with zipfile.ZipFile(folder / f"batch_{number:08}.npz", "w") as archive:
            for name in names:
                # A bare ZipInfo has a fixed date, so the same dataset gives the same bytes.
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=batch[name].nbytes >= 1 << 30) as member:
                    npy.write_array(member, batch[name].ravel())
        advance(len(batch[name]))
