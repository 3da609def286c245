"""The Doom work in LeRobot, with its default codec. This runs in LeRobot's own environment.

peer_lerobot.py build CAPTURES OUT; psnr CAPTURES OUT; or read BACKEND,WORKERS OUT, which prints samples a second.
"""

import os
import sys
import time
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import av
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

FPS, BATCH, BATCHES = 20, 32, 40
SCREEN = "observation.images.screen"


def build(captures: str, out: Path) -> float:
    """Seconds, without the imports."""
    started, paths = time.perf_counter(), sorted(Path(captures).rglob("*.npz"))
    first = np.load(paths[0])
    features = {
        SCREEN: {"dtype": "video", "shape": first["screen"].shape[1:], "names": ["height", "width", "channels"]},
        "observation.state": {"dtype": "float32", "shape": first["game_variables"].shape[1:], "names": None},
        "action": {"dtype": "float32", "shape": first["action"].shape[1:], "names": None},
    }
    data = LeRobotDataset.create(
        "local/play", FPS, features, root=out, streaming_encoding=True, encoder_queue_maxsize=10_000
    )
    for path in paths:
        episode = np.load(path)
        for screen, state, action in zip(episode["screen"], episode["game_variables"], episode["action"], strict=True):
            data.add_frame({SCREEN: screen, "observation.state": state, "action": action, "task": path.parent.name})
        data.save_episode()
    data.finalize()
    return time.perf_counter() - started


def read(how: str, out: Path) -> float:
    """From the second batch on, so that the start of workers is not counted."""
    backend, workers = how.split(",")
    windows = {SCREEN: [step / FPS for step in (-6, -4, -2, 0)], "action": [step / FPS for step in range(8)]}
    data = LeRobotDataset("local/play", root=out, delta_timestamps=windows, video_backend=backend, return_uint8=True)
    batches = iter(DataLoader(data, batch_size=BATCH, shuffle=True, num_workers=int(workers)))
    next(batches)
    started = time.perf_counter()
    for _ in range(BATCHES):
        next(batches)
    return BATCHES * BATCH / (time.perf_counter() - started)


def psnr(captures: str, out: Path) -> float:
    """Over every step."""
    recorded = (screen for path in sorted(Path(captures).rglob("*.npz")) for screen in np.load(path)["screen"])
    decoded = (frame for video in sorted(out.rglob("*.mp4")) for frame in av.open(str(video)).decode(video=0))
    errors = [
        np.mean((frame.to_ndarray(format="rgb24") - screen.astype(np.float32)) ** 2)
        for frame, screen in zip(decoded, recorded, strict=True)
    ]
    return 10 * np.log10(255**2 / np.mean(errors))


if __name__ == "__main__":
    print({"build": build, "read": read, "psnr": psnr}[sys.argv[1]](sys.argv[2], Path(sys.argv[3])))
