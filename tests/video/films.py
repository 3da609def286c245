"""Frames that say which they are, and recordings of them."""

import numpy as np

from formats.writers import BAR, BITS, numbered

WHOLE = {"storage": "video", "dtype": "uint8", "split": {"dev": 0, "test": 0}}


def record(project, lengths, name="play"):
    """Saves an episode for each length. Step n of them all shows the number n, and has n as its action."""
    steps = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    for number, own in enumerate(steps):
        project.record_arrays(f"{name}{number:03}.npz", observations=numbered(own), actions=own[:, None] + 0.5)


def shown(frames):
    """The numbers in uint8 frames of shape (..., 3, H, W)."""
    return ((frames[..., 1, frames.shape[-2] // 2, BAR // 2 :: BAR] > 127) << np.arange(BITS)).sum(axis=-1)


def smooth(count, height=33, width=47):
    """Coloured waves that drift, as (n, H, W, 3) bytes."""
    step, y, x, channel = np.ogrid[:count, :height, :width, :3]
    return (127 + 100 * np.sin((x + step) / 15 + (channel + 1) * y / 25 + channel)).astype(np.uint8)


def psnr(found, expected):
    return 10 * np.log10(255**2 / np.mean((found.astype(float) - expected) ** 2))
