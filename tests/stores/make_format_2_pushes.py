"""Wrote format-2-pushes/: every version of the stores of formats 1 and 2, as release 2's own `push` sent them.

It needs release 2, and the folder is frozen.

PYTHONPATH=RELEASE_2/pipelines:RELEASE_2/assets:RELEASE_2/cli python tests/stores/make_format_2_pushes.py
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent.absolute()
STORES = {
    "format-1": "format-1/store",
    "format-1-episodes": "format-1-episodes/store",
    "format-2": "format-2/store",
    "format-2-cuts": "format-2-cuts",
}


def versions_of(store: Path) -> list[str]:
    """Returns the names of a store's versions, with the current one last."""
    current = (store / "datasets/LATEST").read_text(encoding="utf-8").strip()
    return sorted((each.parent.name for each in store.glob("datasets/*/manifest.json")), key=current.__eq__)


if __name__ == "__main__":
    for name, store in STORES.items():
        with tempfile.TemporaryDirectory() as temporary:
            for version in versions_of(shutil.copytree(HERE / store, Path(temporary, "store"))):
                place = (HERE / "format-2-pushes" / name).as_uri()
                command = [sys.executable, "-m", "playmill_cli", "push", place, "--version", version]
                subprocess.run(command, cwd=temporary, check=True)
