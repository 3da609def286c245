"""An export appears whole, and only where it overwrites nothing."""

import tempfile
from pathlib import Path

from playmill.exports.alphacats import write_alphacats
from playmill.exports.webdataset import write_webdataset
from playmill.loading.dataset import Dataset
from playmill.model.errors import SettingsError
from playmill.runtime.progress import Progress
from playmill.storage.store import put_in_place

_WRITERS = {"alphacats": write_alphacats, "webdataset": write_webdataset}


def require_exportable(layout: str, out: Path) -> None:
    if layout not in _WRITERS:
        raise SettingsError(f"There is no export format {layout!r}: choose from {', '.join(_WRITERS)}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise SettingsError(f"{out} is not an empty folder: give the export a new one.")


def export(data: Dataset, layout: str, out: Path, samples_a_file: int | None, progress: Progress) -> list[Path]:
    require_exportable(layout, out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".playmill-", dir=out.parent) as staging:
        staged = Path(staging) / "export"
        staged.mkdir()
        with progress.task("Exporting", len(data)) as advance:
            _WRITERS[layout](data, staged, samples_a_file, advance)
        if out.exists():
            out.rmdir()
        put_in_place(staged, out)
    return sorted(out.iterdir())
