"""Times LeRobot, lerobot-lancedb and plain torchcodec on the screen work. This runs in LeRobot's own environment.

`peer_screen.py build EPISODES OUT` writes OUT/lerobot and OUT/lancedb, and reports their sizes and the PSNR.
EPISODES is a folder of NPZ files, each with `screen` (uint8 RGB, 20 steps a second) and `action` (float32).
`peer_screen.py read OUT` reports each peer's samples a second at the best of several settings.
Both print one JSON object as the last line of their output.
"""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import numpy as np
import pyarrow.parquet as pq
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot_lancedb import LanceDBDataset
from lerobot_lancedb.convert import convert
from torch.utils.data import DataLoader, Dataset, RandomSampler, get_worker_info
from torchcodec.decoders import VideoDecoder

FPS, BATCH = 20, 32
SCREEN = "observation.images.screen"
WORKLOADS = {"sequences": 16, "frames": 1}  # Steps in a sample.
WARM_SECONDS, TIMED_SECONDS = 1, 3
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

# The settings that may win. These lost in trials: LeRobot's PyAV back end, and several FFmpeg threads to a decoder.
# Without workers, LeRobot decodes on one core, and lerobot-lancedb on one core for each video file.
SETTINGS = {
    "lerobot": [{"workers": workers, "video_backend": "torchcodec"} for workers in (CORES, CORES + 1)],
    "lancedb": [{"workers": workers} for workers in (0, CORES, CORES + 1)],
    "torchcodec": [
        {"workers": CORES, "seek_mode": "exact"},
        {"threads": CORES, "seek_mode": "exact"},
        {"threads": CORES, "seek_mode": "approximate"},
    ],
}


def build(episodes: Path, out: Path) -> dict[str, Any]:
    """Writes both datasets. The times leave out the imports and the PSNR."""
    paths = sorted(episodes.glob("*.npz"))
    if not paths:
        sys.exit(f"{episodes} holds no .npz episodes.")
    started = time.perf_counter()
    frames = _write_lerobot(paths, out / "lerobot")
    written = time.perf_counter()
    convert(out / "lancedb", root=out / "lerobot")
    converted = time.perf_counter()
    return {
        "frames": frames,
        "lerobot_bytes": _bytes(out / "lerobot"),
        "lancedb_bytes": _bytes(out / "lancedb"),
        "video_bytes": _bytes(out / "lerobot" / "videos"),
        "lerobot_seconds": written - started,
        "lancedb_seconds": converted - written,  # The conversion alone. It copies LeRobot's videos as they are.
        "psnr": _psnr(paths, out / "lerobot"),
    }


def _write_lerobot(paths: list[Path], root: Path) -> int:
    """Writes the episodes with LeRobot's default video settings, and returns the number of frames."""
    data = None
    for path in paths:
        with np.load(path) as episode:
            screens, actions = episode["screen"], episode["action"]
        if data is None:
            features = {
                SCREEN: {"dtype": "video", "shape": screens.shape[1:], "names": ["height", "width", "channels"]},
                "action": {"dtype": "float32", "shape": actions.shape[1:], "names": None},
            }
            # LeRobot drops frames when the encoder's queue is full. A size of 0 means no limit.
            data = LeRobotDataset.create(
                "local/screen", FPS, features, root=root, streaming_encoding=True, encoder_queue_maxsize=0
            )
        for screen, action in zip(screens, actions, strict=True):
            data.add_frame({SCREEN: screen, "action": action, "task": "play"})
        data.save_episode()
    data.finalize()
    return data.meta.total_frames


def _bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _psnr(paths: list[Path], root: Path) -> float:
    """Compares every input frame with what torchcodec, LeRobot's default back end, decodes."""
    recorded = (screen for path in paths for screen in np.load(path)["screen"])
    decoded = (frame for video in sorted(root.rglob("*.mp4")) for frame in VideoDecoder(video, dimension_order="NHWC"))
    errors = [
        np.square(frame.numpy() - screen.astype(np.float32)).mean(dtype=np.float64)
        for frame, screen in zip(decoded, recorded, strict=True)
    ]
    return float(10 * np.log10(255**2 / np.mean(errors)))


def read(out: Path) -> dict[str, Any]:
    """Tries every setting, and returns the best rate and its setting by workload and peer."""
    if not (out / "lerobot").is_dir() or not (out / "lancedb").is_dir():
        sys.exit(f"{out} holds no datasets. Run `build` first.")
    results = {workload: {} for workload in WORKLOADS}
    for workload, steps in WORKLOADS.items():
        for peer, settings in SETTINGS.items():
            trials = []
            for setting in settings:
                # Decoders and LanceDB connections do not survive a fork, so this process must never open one.
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                    rate = process.submit(_trial, peer, out, steps, **setting).result()
                print(f"{workload}, {peer}, {setting}: {rate:.0f} samples/s", flush=True)
                trials.append({"samples_per_second": rate, "setting": setting})
            results[workload][peer] = max(trials, key=lambda trial: trial["samples_per_second"])
    return results


def _trial(peer: str, out: Path, steps: int, workers: int = 0, threads: int = 1, **options: str) -> float:
    """Returns samples a second after a warm-up, summed over threads that each have their own loader."""
    torch.set_num_threads(1)  # PyTorch's own threads would only compete with the decoders.
    loaders = [_batches(_open(peer, out, steps, options), workers) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda batches: _rate(batches, WARM_SECONDS, workers), loaders))
        return sum(pool.map(lambda batches: _rate(batches, TIMED_SECONDS, workers), loaders))


def _open(peer: str, out: Path, steps: int, options: dict[str, str]) -> Dataset:
    if peer == "torchcodec":
        return TorchcodecDataset(out / "lerobot", steps, **options)
    times = [step / FPS for step in range(steps)]
    windows = {SCREEN: times, "action": times} if steps > 1 else None
    # The default decoder caches hold 100 and 16 video files of 200 MB each, which is more than we build.
    dataset = {"lerobot": LeRobotDataset, "lancedb": LanceDBDataset}[peer]
    return dataset("local/screen", root=out / peer, delta_timestamps=windows, return_uint8=True, **options)


def _batches(data: Dataset, workers: int) -> Iterator[dict[str, Any]]:
    """Starts a loader that shuffles epoch after epoch, and waits for the first batch of each worker."""
    if not workers:
        _fill_lance_cache(data)
    loader = DataLoader(
        data,
        BATCH,
        sampler=RandomSampler(data, num_samples=10**9),
        num_workers=workers,
        worker_init_fn=lambda _: _fill_lance_cache(get_worker_info().dataset),
        multiprocessing_context="fork" if workers else None,
        timeout=120 if workers else 0,
    )
    batches = iter(loader)
    for _ in range(max(workers, 1)):
        next(batches)
    return batches


def _fill_lance_cache(data: Dataset) -> None:
    """Reads frames all through the videos, so that lerobot-lancedb holds their bytes as it does late in a run."""
    if isinstance(data, LanceDBDataset):
        windows, data.delta_indices = data.delta_indices, None  # Single frames fill the cache with less decoding.
        data.__getitems__([*range(0, len(data), 32), len(data) - 1])
        data.delta_indices = windows


def _rate(batches: Iterator[dict[str, Any]], seconds: float, workers: int) -> float:
    """Returns samples a second. Workers finish their batches together, so the clock stops only after a whole round."""
    samples, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        samples += sum(len(next(batches)[SCREEN]) for _ in range(max(workers, 1)))
    return samples / elapsed


class TorchcodecDataset(Dataset):
    """Reads LeRobot's video files with one open decoder for each, and keeps the actions in memory.

    It knows nothing of episodes, so a sequence may span two that share a file.
    """

    def __init__(self, root: Path, steps: int, seek_mode: str) -> None:
        self.steps, self.seek_mode = steps, seek_mode
        self.videos = sorted(root.rglob("*.mp4"))
        self.decoders: list[VideoDecoder] = []
        tables = [pq.read_table(path, columns=["action"]) for path in sorted(root.glob("data/*/*.parquet"))]
        actions = np.concatenate([np.stack(table["action"].to_numpy()) for table in tables])
        lengths = [len(VideoDecoder(video, seek_mode="approximate")) for video in self.videos]
        self.actions = torch.from_numpy(actions).split(lengths)
        self.starts = [(video, start) for video, length in enumerate(lengths) for start in range(length - steps + 1)]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitems__(self, indices: list[int]) -> list[dict[str, torch.Tensor]]:
        if not self.decoders:  # Each worker opens its own, since a decoder does not survive a fork.
            self.decoders = [
                VideoDecoder(video, seek_mode=self.seek_mode, dimension_order="NHWC") for video in self.videos
            ]
        samples = []
        for video, group in groupby(sorted(self.starts[index] for index in indices), key=lambda start: start[0]):
            decoder, starts = self.decoders[video], [start for _, start in group]
            if self.steps == 1:
                screens = decoder.get_frames_at(starts).data[:, None]
            else:
                screens = [decoder.get_frames_in_range(start, start + self.steps).data for start in starts]
            for start, screen in zip(starts, screens, strict=True):
                samples.append({SCREEN: screen, "action": self.actions[video][start : start + self.steps]})
        return samples


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["build", episodes, out]:
            print(json.dumps(build(Path(episodes), Path(out))))
        case ["read", out]:
            print(json.dumps(read(Path(out))))
        case _:
            sys.exit(__doc__)
