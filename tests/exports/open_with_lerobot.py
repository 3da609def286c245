"""Runs in LeRobot's environment: python open_with_lerobot.py EXPORT OUT.npz WINDOWS EVERY"""

import json
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.dataset_tools import delete_episodes
from lerobot.datasets.lerobot_dataset import LeRobotDataset

root, out, windows, every = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]), int(sys.argv[4])
plain = LeRobotDataset("local/export", root=root)
times = {key: [offset / plain.fps for offset in offsets] for key, offsets in windows.items()}
data = LeRobotDataset("local/export", root=root, delta_timestamps=times, return_uint8=True)
ends = [row for each in plain.meta.episodes for row in (each["dataset_from_index"], each["dataset_to_index"] - 1)]
items = [data[row] for row in sorted({*range(0, len(data), every), *ends})]
np.savez(
    out,
    **{key: np.array([np.asarray(item[key]) for item in items]) for key in items[0]},
    **{f"all {key}": np.array(plain.hf_dataset.with_format("numpy")[key]) for key in ("action", "episode_index")},
    action_mean=plain.meta.stats["action"]["mean"],
    action_names=plain.features["action"]["names"],
    steps_without_the_first=len(delete_episodes(plain, [0], output_dir=out.parent / "fewer")),
)
