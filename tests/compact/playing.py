import numpy as np

import playmill
from compact.pictures import filmed

PIXELS = {"dtype": "uint8", "split": {"dev": 0, "test": 0}}


def compact(**loss):
    return PIXELS | {"storage": "compact", "compact": loss}


def record(project, seeds=(0, 1), make=filmed, **more):
    for seed in seeds:
        project.record_arrays(f"{seed}.npz", observations=make(seed), actions=np.arange(6) % 3, **more)
    return np.concatenate([make(seed) for seed in seeds])


def in_order(version, tensor="frames"):
    """Each sample's newest frame, as (H, W, C), in the order of recording."""
    data = playmill.open_dataset(version)
    return data[data.labels.sort_values(["recording", "index"]).index][tensor][:, -1].transpose(0, 2, 3, 1)


def frame_files(project):
    """The names of the sessions' frame files, without the checksum that a converted one has."""
    return {path.name.partition("@")[0] for path in project.store.glob("sessions/*/frames*")}
