"""A capture folder and a store, built by the engine without Dagster."""

import playmill
from playmill.config.source import SettingsSource
from playmill.pipeline import Pipeline
from playmill.versions.manifest import read_manifest
from support.recordings import save_arrays, save_rows, tedd_rows

ANOTHER_PROJECT = {"store": "another", "edits": "another/edits.toml"}
"""Settings for a store that does not share the project's splits file."""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.captures = folder / "captures"
        self.store = folder / "store"
        self.captures.mkdir(parents=True, exist_ok=True)

    def record(self, path, seed, count=6, shape=(6, 8, 3)):
        """Save a T.E.D.D. recording, and return its rows."""
        rows = tedd_rows(seed, count, shape)
        save_rows(self.captures / path, rows)
        return rows

    def record_arrays(self, path, **arrays):
        return save_arrays(self.captures / path, **arrays)

    def source(self, **settings):
        """A section is a dict, as in `split={"dev": 0}`."""
        return SettingsSource(self.folder, flags={"device": "cpu", "watch.settle_seconds": 0} | settings)

    def settings(self, **settings):
        return self.source(**settings).load()

    def verdicts(self, **settings):
        with Pipeline.writing(self.settings(**settings)) as pipeline:
            return {verdict.path: verdict for verdict in pipeline.selection.verdicts}

    def build(self, **settings):
        """Publish a version, and return its folder."""
        with Pipeline.writing(self.settings(**settings)) as pipeline:
            return pipeline.publish()

    def samples(self, **settings):
        return read_samples(self.build(**settings))


def read_samples(version):
    """Every sample of every split in stored order: its label row, overlaid with its tensors."""
    samples = []
    for split, count in read_manifest(version).samples.items():
        if count:
            data = playmill.open_dataset(version, split)
            tensors = data[:]
            for position, row in enumerate(data.labels.to_dict("records")):
                samples.append(row | {name: values[position] for name, values in tensors.items()})
    return samples
