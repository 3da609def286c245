"""WebDataset's tar files: for each sample an NPY of each tensor, its label row as JSON, and `.cls` for a label."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from playmill.loading.dataset import Dataset
from playmill.loading.epoch import Epoch
from playmill.model.errors import SettingsError
from playmill.model.names import LABEL, ROW, SAMPLE_ID, SHARD, as_file_name
from playmill.runtime.progress import Advance

_FILE_BYTES = 512 << 20
_READ_BYTES = 32 << 20
_TAR_OVERHEAD = 1024


def write_webdataset(data: Dataset, folder: Path, samples_a_file: int | None, advance: Advance) -> None:
    if len({name.lower() for name in data[0]}) < len(data[0]):
        raise SettingsError(f"WebDataset ignores letter case, so it cannot hold {', '.join(data[0])}: leave one out.")
    sample_bytes = sum(values.nbytes + _TAR_OVERHEAD for values in data[0].values())
    size, step = samples_a_file or max(1, _FILE_BYTES // sample_bytes), max(1, _READ_BYTES // sample_bytes)
    table = pa.Table.from_pandas(data.labels.drop(columns=[SHARD, ROW]), preserve_index=False)
    order = Epoch().order(data.labels[SAMPLE_ID].to_numpy(), None)  # An appended version is shuffled only in parts.
    for number, first in enumerate(range(0, len(data), size)):
        with tarfile.open(folder / f"{data.split}-{number:06}.tar", "w") as archive:
            for start in range(first, min(first + size, len(data)), step):
                part = order[start : min(start + step, first + size)]
                batch = data[part]
                for position, row in enumerate(table.take(part).to_pylist()):
                    members = {
                        f"{as_file_name(name).lower()}.npy": _npy(values[position]) for name, values in batch.items()
                    }
                    del members[f"{SAMPLE_ID}.npy"]
                    if members.pop(f"{LABEL}.npy", None):
                        members["cls"] = str(row[LABEL]).encode()
                    for extension, content in (members | {"json": json.dumps(row).encode()}).items():
                        _add(archive, f"{row[SAMPLE_ID]}.{extension}", content)
                advance(len(batch[SAMPLE_ID]))


def _npy(values: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))
