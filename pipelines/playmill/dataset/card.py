"""The dataset card, whose header lets Hugging Face `datasets` load a version's label tables."""

from playmill.dataset.manifest import Manifest

_CARD = """\
---
tags: [imitation-learning, playmill]
configs:
- config_name: default
  data_files:
{data_files}
---

# Gameplay dataset {version}

Made by playmill from {recordings:,} recordings: {samples} samples.

| Tensor | One sample | Type |
| --- | --- | --- |
{tensors}

`playmill.open_dataset(folder, split)` reads the samples. `datasets.load_dataset(folder)` reads the label tables,
whose `shard` and `row` say where each sample is. {storage}

`manifest.json` has the settings, the recipe, the sources and the checksums.
"""
_NORMALIZED = "The shards are safetensors files."
_RAW = "The shards hold frame numbers, which playmill turns into normalised frames as it reads."


def dataset_card(manifest: Manifest) -> str:
    filled = {name: split for name, split in manifest.splits.items() if split.samples}
    return _CARD.format(
        data_files="\n".join(f"  - split: {name}\n    path: {split.labels.file}" for name, split in filled.items()),
        version=manifest.version,
        recordings=len(manifest.sources),
        samples=", ".join(f"{split.samples:,} {name}" for name, split in filled.items()),
        tensors="\n".join(f"| `{each.name}` | {list(each.shape)} | {each.dtype} |" for each in manifest.tensors),
        storage=_RAW if manifest.frame_files else _NORMALIZED,
    )
