"""Shows rows of a recording as the model gets them. They come from the current version, through `open_dataset`."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from playmill.config.settings import Settings
from playmill.loading.dataset import Dataset
from playmill.loading.opening import open_with_recipe
from playmill.loading.shard_reader import read_table
from playmill.merge.samples import sample_ids
from playmill.model.errors import listed
from playmill.model.names import LABEL, SAMPLE_ID
from playmill.model.schema import Stream
from playmill.review import drawing
from playmill.review.pictures import MOST_STEPS
from playmill.review.views import camera
from playmill.tables.columns import Array
from playmill.versions.manifest import read_manifest

_MOST_NUMBERS = 32


class ModelView:
    def __init__(self, version: Path, settings: Settings) -> None:
        self.version, self._manifest = version, read_manifest(version)
        filled = [name for name, count in self._manifest.samples.items() if count]
        self._splits = [_Split(open_with_recipe(version, name, settings)) for name in filled]

    def steps(self, content: str, rows: range) -> list[dict[str, Any]]:
        """Returns pictures and remarks for some rows of the recording that has this content hash."""
        return list(map(self._step, sample_ids([content], np.zeros(len(rows), int), np.array(rows)).tolist()))

    def _step(self, sample_id: int) -> dict[str, Any]:
        for split in self._splits:
            if sample := split.sample(sample_id):
                inputs = [_described(each, sample[each.name]) for each in self._manifest.sample_schema.inputs]
                remarks = [f"In {split.data.split}: {self._targets(sample)}", *inputs]
                return {"pictures": list(self._pictures(sample)), "remarks": remarks}
        return {"pictures": [], "remarks": ["The current version has no sample of this row."]}

    def _pictures(self, sample: dict[str, Any]) -> Iterator[dict[str, str]]:
        schema = self._manifest.sample_schema
        for name in (each.name for each in schema.images):
            steps = list(enumerate(sample[name] if schema.stack_axis else [sample[name]]))
            yield from (camera(drawing.of_tensor(step, name), f"{name}[{at}]") for at, step in steps[-MOST_STEPS:])

    def _targets(self, sample: dict[str, Any]) -> str:
        schema = self._manifest.sample_schema
        if LABEL in sample:
            named = f" ({schema.class_name(int(sample[LABEL]))})" if schema.class_names else ""
            return f"label {sample[LABEL]}{named}"
        if not schema.controls:
            return "; ".join(_described(each, sample[each.name]) for each in schema.targets)
        pairs = (zip(names, sample[target].ravel(), strict=True) for target, names in schema.controls.items())
        return listed((f"{name}={value:.3g}" for each in pairs for name, value in each), _MOST_NUMBERS)


def _described(stream: Stream, values: Array) -> str:
    tensor = f"{stream.name} {'×'.join(map(str, values.shape))} {values.dtype}"
    if stream.is_image or values.size > _MOST_NUMBERS:
        return f"{tensor}, from {values.min():.3g} to {values.max():.3g}"
    return f"{tensor}: {', '.join(f'{each:.3g}' for each in values.flat)}"


class _Split:
    def __init__(self, data: Dataset) -> None:
        self.data = data

    def sample(self, sample_id: int) -> dict[str, Any] | None:
        ids, order = self._sorted_ids
        at = int(np.searchsorted(ids, sample_id))
        return self.data[int(order[at])] if at < len(ids) and ids[at] == sample_id else None

    @cached_property
    def _sorted_ids(self) -> tuple[Array, Array]:
        labels = read_manifest(self.data.path).splits[self.data.split].labels
        ids = read_table(self.data.path, labels, [SAMPLE_ID])[SAMPLE_ID]
        order = np.argsort(ids)
        return ids[order], order
