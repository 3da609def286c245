"""Stands in for T.E.D.D. 1104's `utils` module, so that a training script need only change its import.

X is (n × 5, 3, H, W) with the values of the `tedd-legacy` recipe, and y is int16.

Example:
    ```python
    from playmill.tedd import load_file, nn_batchs

    X, y = load_file("captures/training_data0.npz", fp=32)
    for frames, labels in nn_batchs(X, y, 64):
        print(frames.shape, labels.shape)
    ```
"""
# ruff: noqa: N802, N803  The names are those that the scripts use.

import datetime
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from playmill.config.settings import Settings, usable_cores
from playmill.config.stages import DeviceSettings, ReadSettings
from playmill.formats.folders import natural_order
from playmill.formats.reader import Files, Source
from playmill.formats.registry import explain, reader_for
from playmill.formats.tedd import CONVENTIONS, TEDD, WINDOW
from playmill.formats.tedd_classes import labels_of_keys
from playmill.model.errors import PlaymillError, RecordingError
from playmill.model.names import FRAMES, LABEL, NO_CLASS
from playmill.model.schema import Stream
from playmill.normalize.backend import why_no_gpu
from playmill.normalize.picks import ArrayFrames, Picks
from playmill.normalize.program import Program
from playmill.publishing.devices import ChosenBackend
from playmill.recipes.builtin import RECIPES
from playmill.recipes.minimap import TEDD_MINIMAP
from playmill.recipes.transforms import StoredFrames, image_transform
from playmill.runtime.threads import run_tasks
from playmill.sessions.motion import motion
from playmill.sessions.sink import MemorySink
from playmill.tables.columns import Array

__all__ = [
    "batch",
    "check_valid_y",
    "evaluate",
    "load_and_shuffle_datasets",
    "load_dataset",
    "load_file",
    "mse",
    "mse_cupy",
    "mse_numpy",
    "nn_batchs",
    "printTrace",
    "reshape_x",
    "reshape_x_cupy",
    "reshape_x_numpy",
    "reshape_y",
]

FilePath = str | os.PathLike[str]

_log = logging.getLogger("playmill.tedd")
_PIECE_FRAMES = 250


class _File(NamedTuple):
    frames: Array
    slots: Array
    labels: Array


def load_file(path: FilePath, fp: int = 16, hide_map_prob: float = 0.0, *, device: str = "auto") -> tuple[Array, Array]:
    """Returns one T.E.D.D. recording's normalised frames X, as floats of `fp` bits, and its labels y.

    A broken file, or one with fewer than three classes, logs a warning and gives two empty arrays. `hide_map_prob` is
    the chance that a sample's minimap is set to zero.
    """
    return _load([path], fp, hide_map_prob, np.arange, device)


def load_dataset(path: FilePath, fp: int = 16, *, device: str = "auto") -> tuple[Array, Array]:
    """Returns the frames X and labels y of the folder's NPZ files, joined with `data10` after `data9`.

    Invalid files are skipped with a warning, and it raises a ValueError if none is valid. Subfolders are not searched.
    """
    files = [file for file in Path(path).glob("*.[nN][pP][zZ]") if not file.name.startswith(".")]
    frames, labels = _load(sorted(files, key=lambda file: natural_order(file.name)), fp, 0, np.arange, device)
    if not len(labels):
        raise ValueError(f"{path} is no folder with a valid T.E.D.D. recording in it. Subfolders are not searched.")
    return frames, labels


def load_and_shuffle_datasets(
    paths: Iterable[FilePath], hide_map_prob: float, fp: int = 16, *, device: str = "auto"
) -> tuple[Array, Array]:
    """Returns the frames X and labels y of all the files, as `load_file` does, shuffled together by `np.random`."""
    if isinstance(paths, str | os.PathLike):
        raise TypeError(f"paths is a list of files, not {paths!r}.")
    return _load(list(paths), fp, hide_map_prob, np.random.permutation, device)


def reshape_y(data: Array) -> Array:
    """Returns the label of each row of a recording's array `data`. Keys that are in no class give 0."""
    return np.maximum(_labels(data), 0).astype(np.int16)


def check_valid_y(data: Array) -> bool:
    """Tells whether the rows of a recording's array `data` have at least three classes."""
    return _has_enough_classes(_labels(data))


def reshape_x(data: Array, fp: int = 16, hide_map_prob: float = 0.0, *, device: str = "auto") -> Array:
    """Returns the normalised frames X of a recording's array `data`. `load_file` explains the other arguments."""
    return _reshape(data, _dtype(fp), hide_map_prob, device)


def reshape_x_numpy(data: Array, dtype: DTypeLike = np.float16, hide_map_prob: float = 0.0) -> Array:
    """Does `reshape_x` on the CPU, with results of type `dtype`."""
    return _reshape(data, np.dtype(dtype), hide_map_prob, "cpu")


def reshape_x_cupy(data: Array, dtype: DTypeLike = np.float16, hide_map_prob: float = 0.0) -> Array:
    """Does `reshape_x` on the GPU, with results of type `dtype`. Raises a `PlaymillError` if there is no GPU."""
    if missing := why_no_gpu():
        raise PlaymillError(f"reshape_x_cupy needs a GPU, but {missing}, or call reshape_x.")
    return _reshape(data, np.dtype(dtype), hide_map_prob, "cuda")


def batch(iterable: Any, n: int = 1) -> Iterator[Any]:
    """Yields consecutive slices of `iterable`, with `n` items in each but perhaps the last."""
    return (iterable[start : start + n] for start in range(0, len(iterable), n))


def nn_batchs(X: Any, y: Any, n: int = 1, sequence_size: int = 5) -> Iterator[tuple[Any, Any]]:
    """Yields X and y in batches of `n` samples, where each sample has `sequence_size` rows of X."""
    _require(len(X) == len(y) * sequence_size, f"X has {len(X)} rows, but {len(y)} labels need {sequence_size} each.")
    return zip(batch(X, n * sequence_size), batch(y, n), strict=True)


def evaluate(model: Any, X: Any, golds: Any, device: Any, batch_size: int) -> float:
    """Puts the model in eval mode, and returns the accuracy of `model.predict` against the labels `golds`.

    X is a torch tensor with five frames for each label.
    """
    import torch

    model.eval()
    with torch.no_grad():
        right = [
            np.equal(model.predict(frames.to(device)).tolist(), labels.tolist() if torch.is_tensor(labels) else labels)
            for frames, labels in nn_batchs(X, golds, batch_size)
        ]
    return float(np.concatenate(right).mean())


def mse(image1: Any, image2: Any) -> float:
    """Returns the sum of two images' squared differences, divided by H × W, as `playmill.motion` does.

    Unlike T.E.D.D.'s own function, it does not wrap around on uint8.
    """
    return motion(image1, image2)


mse_numpy = mse_cupy = mse


def printTrace(message: str) -> None:
    """Prints the message after the date and time."""
    print(f"<{datetime.datetime.now()}> {message}")


def _dtype(fp: int) -> np.dtype[Any]:
    if fp not in (16, 32, 64):
        raise ValueError(f"fp must be 16, 32 or 64, not {fp!r}.")
    return np.dtype(f"float{int(fp)}")


def _labels(data: Array) -> Array:
    return labels_of_keys(np.array([row[WINDOW] for row in data]).reshape(len(data), 4))


def _has_enough_classes(labels: Array) -> bool:
    return len(set(labels.tolist()) - {NO_CLASS}) >= CONVENTIONS.min_classes


def _checked(hide_map_prob: float, device: str) -> DeviceSettings:
    """Checks the two options before any work is done, and returns the settings for that device."""
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f'device must be "auto", "cpu" or "cuda", not {device!r}.')
    _require(0 <= hide_map_prob <= 1, f"hide_map_prob must be from 0 to 1, not {hide_map_prob}.")
    return DeviceSettings.of(Settings()).model_copy(update={"device": device})


def _load(
    paths: Sequence[FilePath], fp: int, hide_map_prob: float, order: Callable[[int], Array], device: str
) -> tuple[Array, Array]:
    dtype, where = _dtype(fp), _checked(hide_map_prob, device)
    files = [file for file in run_tasks(lambda path, _: _read(path), paths, usable_cores(), lambda _: None) if file]
    if not files:
        return np.array([], dtype), np.array([], np.int16)
    shapes = {file.frames.shape[1:] for file in files}
    _require(len(shapes) == 1, f"The files have frames of different shapes: {sorted(shapes)}.")
    labels = np.concatenate([file.labels for file in files])
    rows = order(len(labels))
    recordings = np.arange(len(files), dtype=np.int32).repeat([len(file.labels) for file in files])
    slots = np.concatenate([file.slots for file in files])
    picks = Picks(lambda file: ArrayFrames(files[file].frames), recordings[rows].repeat(WINDOW), slots[rows].ravel())
    frames = _normalized(picks, shapes.pop(), dtype, hide_map_prob, where)
    return frames, np.maximum(labels[rows], 0).astype(np.int16)


def _read(path: FilePath) -> _File | None:
    source, sink = Source(Files(Path(path)), ReadSettings.of(Settings())), MemorySink()
    try:
        if reader_for(source) is None:
            raise explain(source)
        if not TEDD.recognises(source):
            raise RecordingError("it is a recording of another format, which `playmill run` takes.")
        recording = TEDD.read(source, sink)
        if not _has_enough_classes(recording.rows[LABEL]):
            raise RecordingError(f"it has fewer than {CONVENTIONS.min_classes} classes.")
    except (RecordingError, OSError) as error:
        _log.warning("Skipped %s: %s", path, error)
        return None
    return _File(sink.stored(recording.schema.inputs[0]), recording.rows[FRAMES], recording.rows[LABEL])


def _reshape(data: Array, dtype: np.dtype[Any], hide_map_prob: float, device: str) -> Array:
    where = _checked(hide_map_prob, device)
    if dtype not in (np.float16, np.float32, np.float64):
        raise ValueError(f"dtype must be float16, float32 or float64, not {dtype}.")
    frames = [_pixels(np.asarray(frame))[None] for row in data for frame in row[:WINDOW]]
    if not frames:
        return np.array([], dtype)
    shapes = {frame.shape[1:] for frame in frames}
    _require(len(shapes) == 1 and frames[0].shape[3:] == (3,), f"Frames must have one shape, (H, W, 3): {shapes}.")
    each_alone = np.arange(len(frames), dtype=np.int32)
    picks = Picks(lambda frame: ArrayFrames(frames[frame]), each_alone, np.zeros_like(each_alone))
    return _normalized(picks, shapes.pop(), dtype, hide_map_prob, where)


def _pixels(frame: Array) -> Array:
    with np.errstate(invalid="ignore"):
        pixels = np.ascontiguousarray(frame, np.uint8)
    if frame.dtype != np.uint8 and not np.array_equal(pixels, frame):
        raise ValueError(f"Frames must hold whole numbers from 0 to 255, not {frame.min()} to {frame.max()}.")
    return pixels


def _normalized(
    picks: Picks, shape: tuple[int, ...], dtype: np.dtype[Any], hide_map_prob: float, where: DeviceSettings
) -> Array:
    if hide_map_prob:
        picks = replace(picks, hidden=(np.random.random(len(picks) // WINDOW) < hide_map_prob).repeat(WINDOW))
    minimap = TEDD_MINIMAP._replace(bottom=shape[0])  # The original uses this box in frames of any size.
    frames = StoredFrames(Stream(name=FRAMES, kind="image", shape=shape, dtype="uint8"), True, False, minimap)
    program = image_transform(RECIPES["tedd-legacy"], frames, dtype).how
    assert isinstance(program, Program)
    out, backend = np.empty((len(picks), *program.shape), dtype), ChosenBackend(program, where, usable_cores())
    pieces = [slice(start, start + _PIECE_FRAMES) for start in range(0, len(picks), _PIECE_FRAMES)]
    run_tasks(lambda piece, _: backend.fill(picks.part(piece), out[piece]), pieces, usable_cores(), lambda _: None)
    if backend.warning:
        _log.warning(backend.warning)
    return out


def _require(condition: bool, message: str) -> None:
    """Raises an AssertionError, as T.E.D.D.'s scripts expect, if `condition` is false, even under `python -O`."""
    if not condition:
        raise AssertionError(message)
