"""Writes shuffled batches for the alphacats trainer: uncompressed zips of flat arrays, named with no `.npy` suffix."""

import zipfile
from pathlib import Path

from numpy.lib import format as npy

from playmill.formats.alphacats import SCHEMA
from playmill.loading.dataset import Dataset
from playmill.model.errors import SettingsError
from playmill.runtime.progress import Advance

_NAMES = [tensor.name for tensor in (*SCHEMA.inputs, *SCHEMA.targets)]


def write_alphacats(data: Dataset, folder: Path, samples_a_file: int | None, advance: Advance) -> None:
    if not data[0].keys() >= set(_NAMES):
        raise SettingsError(
            f"This dataset has {', '.join(data[0])}, and not the tensors of alphacats batches: export it as webdataset."
        )
    for number, batch in enumerate(data.batches(samples_a_file or 4096)):
        with zipfile.ZipFile(folder / f"batch_{number:08}.npz", "w") as archive:
            for name in _NAMES:
                # A bare ZipInfo has a fixed date, so the same dataset gives the same bytes.
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=batch[name].nbytes >= 1 << 30) as member:
                    npy.write_array(member, batch[name].ravel())
        advance(len(batch[name]))
