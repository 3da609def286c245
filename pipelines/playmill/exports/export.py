"""An export appears whole, and only where it overwrites nothing."""

import tempfile
from pathlib import Path

from playmill.errors import SettingsError
from playmill.exports.alphacats import write_alphacats
from playmill.exports.webdataset import write_webdataset
from playmill.loading.dataset import Dataset
from playmill.progress import Progress
from playmill.store import put_in_place

WRITERS = {"alphacats": write_alphacats, "webdataset": write_webdataset}


def export(data: Dataset, layout: str, out: Path, samples_a_file: int | None, progress: Progress) -> list[Path]:
    if layout not in WRITERS:
        raise SettingsError(f"There is no export format {layout!r}: choose from {', '.join(WRITERS)}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise SettingsError(f"{out} is not an empty folder: give the export a new one.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".playmill-", dir=out.parent) as staging:
        staged = Path(staging) / "export"
        staged.mkdir()
        with progress.task("Exporting", len(data)) as advance:
            WRITERS[layout](data, staged, samples_a_file, advance)
        if out.exists():
            out.rmdir()
        put_in_place(staged, out)
    return sorted(out.iterdir())
