"""A capture folder and a store, built by the engine without Dagster."""

import playmill
from playmill.config.source import SettingsSource
from playmill.pipeline import stages
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import work_left
from playmill.pipeline.turn import take_turn
from playmill.pipeline.warnings import with_warnings
from playmill.runtime.progress import SILENT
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

    def look(self, **settings):
        return Snapshot.take(self.settings(**settings))

    def read(self, **settings):
        """Read the new recordings, and return the snapshot that has them."""
        with take_turn(self.settings(**settings)) as turn:
            return stages.read_recordings(turn, turn.look())

    def verdicts(self, **settings):
        return {verdict.path: verdict for verdict in self.read(**settings).selection.verdicts}

    def merge(self, **settings):
        """Return the merged set and the findings, and publish nothing."""
        with take_turn(self.settings(**settings)) as turn:
            return stages.merge_and_audit(turn, stages.read_recordings(turn, turn.look()))

    def write_shards(self, **settings):
        """Run every stage but publishing."""
        with take_turn(self.settings(**settings)) as turn:
            snapshot = stages.read_recordings(turn, turn.look())
            merged, _ = stages.merge_and_audit(turn, snapshot)
            return stages.write_shards(turn, stages.plan_version(turn, snapshot, merged))

    def build(self, **settings):
        """Publish a version, and return its folder."""
        return run_stages(self.settings(**settings)).version

    def build_and_warn(self, **settings):
        """Publish a version, and return its folder and the dataset's warnings."""
        built = run_stages(self.settings(**settings))
        return built.version, selection_of(built).warnings

    def work_left(self, **settings):
        return work_left(self.look(**settings))

    def samples(self, **settings):
        return read_samples(self.build(**settings))


def run_stages(settings, progress=SILENT):
    with take_turn(settings, progress) as turn:
        return stages.build(turn, turn.look())


def selection_of(built):
    """The verdicts and warnings that a run reports."""
    return with_warnings(built.snapshot, built.merged, built.findings)


def codes(messages):
    return [each.code for each in messages]


def texts(messages):
    return [each.text for each in messages]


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
