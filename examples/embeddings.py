"""Store DINOv2's embedding of each frame as a column, search by it, and train a small head without reading frames.

Needs `pip install torch transformers`. The model is downloaded on first use, and runs once for each recording.

playmill demo --no-ui
python examples/embeddings.py playmill-demo

To keep the column in a project of your own, copy this file beside its playmill.toml, and add there:
columns.embedding = "embeddings.py:embed"
"""

import argparse
import subprocess
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import playmill

MODEL = "facebook/dinov2-small"
"""A name on the model hub, or a folder. It is set here, since playmill makes a column again when its file changes."""
PATCH, PATCHES_HIGH = 14, 6
"""Frames are shrunk to 84 pixels in height, which suits a CPU. On a GPU, 16 patches see more."""
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PLAYMILL = Path(sysconfig.get_path("scripts"), "playmill")
EPOCHS = 100


@cache
def encoder() -> nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(MODEL).to(DEVICE).eval()


@torch.inference_mode()
def embed(batch: dict[str, Any]) -> np.ndarray:
    """The column: 384 numbers for each of the (n, H, W, 3) frames. With a length of 1, distance goes by the cosine."""
    frames = torch.tensor(batch["frames"]).permute(0, 3, 1, 2) / 255
    patches_wide = max(1, round(PATCHES_HIGH * frames.shape[3] / frames.shape[2]))
    small = nn.functional.interpolate(frames, (PATCH * PATCHES_HIGH, PATCH * patches_wide), mode="area")
    embeddings = encoder()(((small - MEAN) / STD).to(DEVICE)).pooler_output
    return nn.functional.normalize(embeddings).cpu().numpy()


def search(train: playmill.Dataset, dev: playmill.Dataset) -> float:
    """Show the moments in train that are like one of dev, and return how often the nearest has the same action."""
    found = train.similar(dev.labels.sample_id[0], count=5, by="embedding")
    print(found[["recording", "index", "label", "distance"]])
    queries = dev.labels[:200]
    nearest = [train.similar(each, count=1, by="embedding").label.item() for each in queries.sample_id]
    return float(np.mean(queries.label == nearest))


def train_head(data: playmill.Dataset, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    width = len(data[0]["embedding"])
    head = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, len(data.class_names)))
    optimizer = torch.optim.AdamW(head.parameters(), lr=3e-3)
    for epoch in range(EPOCHS):
        for batch in data.batches(64, seed=seed, epoch=epoch):
            if len(batch["label"]) == 1:  # Batch normalisation needs two.
                continue
            scores = head(torch.from_numpy(batch["embedding"]))
            loss = nn.functional.cross_entropy(scores, torch.from_numpy(batch["label"]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return head.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed a project's frames, search by them, and train on them.")
    parser.add_argument("project", type=Path, help="a folder with captures whose actions are classes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    column = f"columns.embedding={Path(__file__).resolve()}:embed"
    subprocess.run([PLAYMILL, "run", "--set", column], cwd=args.project, check=True)
    train, dev = (
        playmill.open_dataset(args.project / "store", split, only=["embedding", "label"]) for split in ("train", "dev")
    )
    print(f"nearest moment has the same action: {search(train, dev):.3f}")
    head = train_head(train, args.seed)
    with torch.no_grad():
        score = playmill.evaluate(lambda batch: head(torch.from_numpy(batch["embedding"])), dev)
    print(f"accuracy: {score.accuracy:.3f}")
    print(f"commonest class: {score.commonest_share:.3f}")


if __name__ == "__main__":
    main()
