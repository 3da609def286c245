"""Turn gameplay recordings into a training set.

The names in `__all__`, here and in `playmill.gymnasium`, `.torch` and `.tedd`, are the public Python API.
"What is public" in docs/commands.md says how much of each is promised. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from playmill.model.errors import PlaymillError, RecordingError

if TYPE_CHECKING:
    from playmill.building.build import build
    from playmill.building.result import Build
    from playmill.formats.plugin import Format
    from playmill.loading.augment import Augment
    from playmill.loading.dataset import Dataset, open_dataset
    from playmill.loading.evaluation import Evaluation, evaluate
    from playmill.loading.mixing.mix import Mix, mix
    from playmill.loading.preprocessor import Preprocessor
    from playmill.recording.recorder import Recorder
    from playmill.sessions.motion import motion

__all__ = [
    "Augment",
    "Build",
    "Dataset",
    "Evaluation",
    "Format",
    "Mix",
    "PlaymillError",
    "Preprocessor",
    "Recorder",
    "RecordingError",
    "build",
    "evaluate",
    "mix",
    "motion",
    "open_dataset",
]

# Imported on first use, so that `playmill --help` and the kernels' tests need none of the dependencies.
_HOMES = {
    "Augment": "loading.augment",
    "Build": "building.result",
    "Dataset": "loading.dataset",
    "Evaluation": "loading.evaluation",
    "Format": "formats.plugin",
    "Mix": "loading.mixing.mix",
    "Preprocessor": "loading.preprocessor",
    "Recorder": "recording.recorder",
    "build": "building.build",
    "evaluate": "loading.evaluation",
    "mix": "loading.mixing.mix",
    "motion": "sessions.motion",
    "open_dataset": "loading.dataset",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'playmill' has no attribute {name!r}.{_advice(name)}")
    return getattr(import_module(f"playmill.{_HOMES[name]}"), name)


def _advice(name: str) -> str:
    if name in ("gymnasium", "tedd", "torch"):
        return f" Import it first: import playmill.{name}"
    if name.startswith(("load", "open", "read")):
        return " To read a dataset, call playmill.open_dataset."
    if name in ("init", "run"):
        return " To build a dataset, call playmill.build."
    return "" if name.startswith("_") else f" It has {', '.join(__all__)}."


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
