"""Times builds and batches on the GPU and on the CPU. It needs PyTorch too: python -m benchmarks.gpu_datasets"""

import itertools
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import playmill
from benchmarks.frames import WINDOW, filmed
from benchmarks.gpu import tell
from playmill.config.source import SettingsSource
from playmill.normalize.backend import why_no_gpu
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn

_RECORDINGS, _STEPS, _BATCH = 16, 256, 32
_WORKS = {
    "normalized": ({"storage": "normalized"}, None),
    "raw": ({"storage": "raw"}, None),
    "compact": ({"storage": "compact"}, None),
    "video, 16 frames": ({"storage": "video", "video.size": [128, 224], "stack": 1}, {"frames": range(-15, 1)}),
}
"""The settings of each dataset, and the windows with which it is read."""
_SEEDS = itertools.count(1)  # Each gives another order, so that no shard can be used again.


def main(rounds: int = 3) -> None:
    if missing := why_no_gpu():
        sys.exit(f"This needs a GPU, but {missing}.")
    with tempfile.TemporaryDirectory() as name:
        record(folder := Path(name))
        print(f"Epochs in batches of {_BATCH}")
        for work, (settings, windows) in _WORKS.items():
            data = playmill.open_dataset(build(folder, device="cpu", **settings), windows=windows)
            samples = len(data)
            tell({f"{work}, {to}": (samples, partial(epoch, data, to)) for to in ("cuda", "cpu")}, rounds)
        print("Builds of single frames in float16, from recordings that were read before")
        tell({to: (samples, partial(rebuild, folder, to)) for to in ("cuda", "cpu")}, rounds)


def record(folder: Path) -> None:
    """Saves recordings of 270×480 frames, no two of which are the same."""
    frames, random = np.stack(list(filmed(_STEPS))), np.random.default_rng(0)
    (folder / "captures").mkdir()
    for number in range(_RECORDINGS):
        observations, actions = np.roll(frames, 7 * number, axis=2), random.integers(0, 9, _STEPS)
        np.savez(folder / "captures" / f"{number}.npz", observations=observations, actions=actions)


def build(folder: Path, **settings: object) -> Path:
    flags = {"stack": WINDOW, "split.dev": 0, "split.test": 0, "watch.settle_seconds": 0} | settings
    with take_turn(SettingsSource(folder, flags=flags).load()) as turn:
        return stages.build(turn, turn.look()).version


def rebuild(folder: Path, device: str) -> None:
    shutil.rmtree(folder / "store" / "datasets")
    build(folder, device=device, stack=1, seed=next(_SEEDS))


def epoch(data: playmill.Dataset, device: str) -> None:
    """Brings every batch's frames to the card. Those made on the CPU are sent as a training loop would send them."""
    import torch

    for batch in data.batches(_BATCH, epoch=next(_SEEDS), device=device):
        torch.from_dlpack(batch["frames"]).cuda()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
