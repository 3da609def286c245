"""Runs an export: checks the options and the version, writes into a hidden folder, and renames that into place."""

import errno
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from playmill.config.settings import Settings
from playmill.exports.episodes import SplitEpisodes, require_episodes
from playmill.exports.samples import write_alphacats, write_webdataset
from playmill.loading.dataset import open_with_recipe
from playmill.model.errors import DISK_FULL, PlaymillError, SettingsError
from playmill.runtime.progress import Advance, Progress
from playmill.storage import locks
from playmill.storage.files import put_in_place
from playmill.versions.manifest import read_manifest, require_split
from playmill.versions.retention import hold_open
from playmill.versions.verify import require_sound

_OF_SAMPLES = {"alphacats": write_alphacats, "webdataset": write_webdataset}
_OF_EPISODES = ("lerobot", "minari")
_PREFIX, _FILES = ".playmill-export-", "files"
_SECONDS_TO_START = 60


class Export(NamedTuple):
    """The options of one `playmill export`. Call `prepare`, and then `write`."""

    layout: str
    out: Path
    split: str
    samples_a_file: int | None = None
    fps: int | None = None

    def prepare(self) -> None:
        """Checks the options, deletes the work folders of killed exports, and raises unless `out` is new or empty."""
        if self.layout not in (layouts := sorted([*_OF_SAMPLES, *_OF_EPISODES])):
            raise SettingsError(f"There is no export format {self.layout!r}: choose from {', '.join(layouts)}.")
        if self.fps and self.layout != "lerobot":
            raise SettingsError("Only lerobot has a frame rate: leave out --fps.")
        if self.samples_a_file and self.layout == "minari":
            raise SettingsError("A Minari dataset is one file: leave out --samples-per-file.")
        for folder in (self.out.parent, self.out):
            _clear_abandoned(folder)
        if self.out.exists() and (not self.out.is_dir() or any(self.out.iterdir())):
            raise SettingsError(f"{self.out} is not an empty folder: export to a new or empty one.")

    def write(self, version: Path, settings: Settings, progress: Progress) -> list[str]:
        """Checks the split's checksums, and exports it to `out`, whole or not at all.

        Returns notes for the user on how the export differs from the recordings.
        """
        _held = hold_open(version)
        manifest = read_manifest(version)
        samples = require_split(version, manifest, self.split).samples
        if self.layout in _OF_EPISODES:
            require_episodes(manifest)
        require_sound(version, self.split, settings.worker_count, progress)
        self.out.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _staging_in(self.out.parent) as staged:
                with progress.task("Exporting", samples) as advance:
                    notes = self._fill(staged, version, settings, advance)
                if self.out.exists():
                    self.out.rmdir()
                put_in_place(staged, self.out)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            raise PlaymillError(f"Nothing was exported to {self.out}. {self._lack_of_room(error)}") from None
        return notes

    def _lack_of_room(self, error: OSError) -> str:
        if error.errno != errno.EFBIG:
            return "Its disk is full: free some space, or export to another disk."
        smaller = "" if self.layout == "minari" else ", or give a smaller --samples-per-file"
        return f"A file grew larger than its disk or `ulimit -f` allows: raise the limit, use another disk{smaller}."

    def _fill(self, folder: Path, version: Path, settings: Settings, advance: Advance) -> list[str]:
        """Writes the export into `folder` with the layout's writer, and returns that writer's notes for the user.

        PyAV and h5py are slow to import, so each is imported only for the layout that needs it.
        """
        if self.layout == "lerobot":
            from playmill.exports.lerobot import write_lerobot

            return write_lerobot(SplitEpisodes(version, self.split), folder, self.samples_a_file, self.fps, advance)
        if self.layout == "minari":
            from playmill.exports.minari import write_minari

            return write_minari(SplitEpisodes(version, self.split), folder, self.out.name, advance)
        _OF_SAMPLES[self.layout](open_with_recipe(version, self.split, settings), folder, self.samples_a_file, advance)
        return []


@contextmanager
def _staging_in(parent: Path) -> Iterator[Path]:
    """Yields a new folder inside a hidden work folder, and afterwards removes it unless it was moved away."""
    work = parent / f"{_PREFIX}{uuid.uuid4().hex}"
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, work, ignore_errors=True)
        hold = locks.Hold(work)
        cleanup.callback(hold.release)
        (work / _FILES).mkdir()
        yield work / _FILES


def _clear_abandoned(parent: Path) -> None:
    """Deletes the hidden work folders in `parent` that were left by exports which are no longer running."""
    for work in list(parent.glob(f"{_PREFIX}*/")):
        with suppress(OSError):  # The folder may be another user's.
            # An export locks its work folder just after making it, and before making the folder for its files.
            has_started = (work / _FILES).exists() or time.time() - work.stat().st_mtime > _SECONDS_TO_START
            if has_started and not locks.held_names(work):
                shutil.rmtree(work)
