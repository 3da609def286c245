"""Train a small network to play from the frames of any store, score it, and save it for play.py. Needs PyTorch.

python examples/train_player.py store --minutes 10
"""

import argparse
import collections
import copy
import itertools
import json
import math
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import playmill

BATCH_SIZE, LEARNING_RATE = 64, 2e-3
CHECKS, CHECKED_BATCHES = 10, 20  # How often training is checked on the dev split, and on how much of it.
PIXELS, SHIFT = 72 * 128, 4  # The network sees about this many pixels, and training shifts them by up to SHIFT.
MARGIN = 0.05  # A balanced accuracy that is less than this far above chance may be luck.
Batch = dict[str, Any]


class Player(nn.Module):
    """A convolutional network with outputs for each target that a dataset can have: `action`, `branches` and `label`.

    Args:
        channels: The number of frames in a sample, times the channels of each.
        is_button: Whether each control in `action` is a button. The others are continuous.
        choices: The consecutive values that each control in `branches` can take, such as the bins of the mouse.
        classes: The number of classes of `label`, or 0.
    """

    def __init__(self, channels: int, is_button: list[bool], choices: list[list[int]], classes: int) -> None:
        super().__init__()
        self.choices, self.sizes = choices, [len(is_button), classes, *map(len, choices)]
        self.layers = nn.Sequential(
            *(nn.Conv2d(channels, 24, 4, stride=4), nn.BatchNorm2d(24), nn.ReLU()),
            *(
                nn.Sequential(nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU())
                for before, after in itertools.pairwise([24, 48, 48, 64, 96])
            ),
            # The maximum over the picture finds a small sprite wherever it is, and fits a picture of any shape.
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(96, sum(self.sizes))),
        )
        self.register_buffer("offsets", torch.zeros(sum(self.sizes)))  # See `match_shares`.
        self.register_buffer("is_button", torch.tensor(is_button, dtype=torch.bool))
        # Continuous controls are learnt in standard deviations, or else the mouse's large numbers would drown the keys.
        self.register_buffer("mean", torch.zeros(len(is_button)))
        self.register_buffer("std", torch.ones(len(is_button)))

    def forward(self, frames: np.ndarray) -> tuple[torch.Tensor, ...]:
        """Takes frames as (batch, time, channels, H, W). Returns the outputs for `action`, `label` and each branch."""
        scale = math.sqrt(PIXELS / math.prod(frames.shape[-2:]))
        size = [math.ceil(side * scale) for side in frames.shape[-2:]]
        small = functional.adaptive_avg_pool2d(self.on_device(frames).flatten(1, 2).half(), size)
        # A shift makes frames harder to learn by heart. It pads and never crops, since a sprite may live on the edge.
        x, y = torch.randint(-SHIFT, SHIFT + 1, (2,)).tolist() if self.training else (0, 0)
        shifted = functional.pad(small.float(), (SHIFT + x, SHIFT - x, SHIFT + y, SHIFT - y))
        return self.layers(shifted.contiguous(memory_format=torch.channels_last)).split(self.sizes, dim=1)

    def on_device(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, device=self.mean.device)

    def loss(self, batch: Batch) -> torch.Tensor:
        action, label, *branches = self(batch["frames"])
        losses = [
            functional.cross_entropy(scores, self.on_device(batch["branches"][:, number] - self.choices[number][0]))
            for number, scores in enumerate(branches)
        ]
        if "label" in batch:
            losses.append(functional.cross_entropy(label, self.on_device(batch["label"])))
        if "action" in batch:
            truth = self.on_device(batch["action"])
            of_buttons = functional.binary_cross_entropy_with_logits(action, truth, reduction="none")
            of_amounts = functional.huber_loss(action, (truth - self.mean) / self.std.clamp(1e-6), reduction="none")
            losses.append(torch.where(self.is_button, of_buttons, of_amounts).sum(1).mean())
        return sum(losses)

    @torch.no_grad()
    def predict(self, frames: np.ndarray, at_random: bool = False) -> dict[str, torch.Tensor]:
        """Returns the chosen targets as a batch holds them, or with `at_random` draws them by their chances."""

        def choose(scores: torch.Tensor) -> torch.Tensor:
            return scores.softmax(1).multinomial(1)[:, 0] if at_random else scores.argmax(1)

        outputs = zip(self(frames), self.offsets.split(self.sizes), strict=True)
        action, label, *branches = (scores if at_random else scores + offsets for scores, offsets in outputs)
        targets = {}
        if action.numel():
            is_down = action.sigmoid().bernoulli() if at_random else (action > 0).float()
            targets["action"] = torch.where(self.is_button, is_down, action * self.std + self.mean)
        if label.numel():
            targets["label"] = choose(label)
        if branches:
            chosen = [values[0] + choose(scores) for values, scores in zip(self.choices, branches, strict=True)]
            targets["branches"] = torch.stack(chosen, dim=1)
        return targets


@torch.no_grad()
def mean_loss(player: Player, data: playmill.Dataset) -> float:
    batches = itertools.islice(data.batches(BATCH_SIZE), CHECKED_BATCHES)
    return float(np.mean([player.eval().loss(batch).item() for batch in batches]))


def train(player: Player, data: playmill.Dataset, dev: playmill.Dataset, minutes: float, epochs: int) -> None:
    """Trains until the minutes or the epochs are over, and keeps the weights that did best on `dev`."""
    optimizer = torch.optim.AdamW(player.parameters(), weight_decay=0.05)
    batches = (batch for epoch in range(epochs) for batch in data.batches(BATCH_SIZE, epoch=epoch))
    updates, started = epochs * math.ceil(len(data) / BATCH_SIZE), time.monotonic()
    checks, best_loss, best = 0, math.inf, player.state_dict()
    for update, batch in enumerate(batches, 1):
        progress = min(1, max(update / updates, (time.monotonic() - started) / 60 / minutes))
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(update / 10, 1 - progress)
        optimizer.zero_grad()
        player.train().loss(batch).backward()
        optimizer.step()
        if (due := int(progress * CHECKS)) > checks:
            paused = time.monotonic()
            checks, loss = due, mean_loss(player, dev)
            started += time.monotonic() - paused
            print(f"{progress:4.0%} done after {update:,} batches, with a {dev.split} loss of {loss:.3f}", flush=True)
            if loss < best_loss:
                best_loss, best = loss, copy.deepcopy(player.state_dict())
        if progress == 1:
            break
    player.load_state_dict(best)


def offsets_for(scores: torch.Tensor, truth: np.ndarray) -> torch.Tensor:
    """Returns what to add to each column of `scores`, so that it wins about as often as its number is in `truth`."""
    offsets = scores.new_zeros(scores.shape[1])
    for column in 5 * list(
        range(len(offsets))
    ):  # Moving one column changes the others' wins, so it takes a few rounds.
        if 0 < (share := float(np.mean(truth == column))) < 1:
            others = scores + offsets
            others[:, column] = -math.inf
            offsets[column] = (others.amax(1) - scores[:, column]).quantile(share)
    return offsets


@torch.no_grad()
def match_shares(player: Player, dev: playmill.Dataset) -> None:
    """Makes the player use each key, class and choice about as often as you did, even if it is never the likeliest."""
    outputs, truths = [], []
    for batch in dev.batches(BATCH_SIZE):
        outputs.append(player.eval()(batch.pop("frames")))
        truths.append(batch)
    action, label, *branches = map(torch.cat, zip(*outputs, strict=True))
    truth = {name: np.concatenate([batch[name] for batch in truths]) for name in truths[0]}
    of_action, of_label, *of_branches = player.offsets.split(player.sizes)
    for number in player.is_button.nonzero()[:, 0].tolist():
        up, down = offsets_for(functional.pad(action[:, [number]], (1, 0)), truth["action"][:, number])
        of_action[number] = down - up
    if "label" in truth:
        of_label[:] = offsets_for(label, truth["label"])
    for number, scores in enumerate(branches):
        of_branches[number][:] = offsets_for(scores, truth["branches"][:, number] - player.choices[number][0])


def score(player: Player, data: playmill.Dataset) -> tuple[playmill.Evaluation, dict[str, list[float]]]:
    """Returns playmill's scores, and the balanced accuracy and its chance level for each control that varies."""
    answers = collections.defaultdict(list)

    def predict(batch: Batch) -> dict[str, torch.Tensor]:
        guesses = player.eval().predict(batch["frames"])
        for target, guess in guesses.items():
            pairs = np.stack([batch[target], guess.cpu()], axis=-1).reshape(len(guess), -1, 2)
            for number, (name, kind) in enumerate(data.controls.get(target, {"class": "choice"}).items()):
                if target != "action" or kind == "button":
                    answers[name].append(pairs[:, number])
        return guesses

    result, balanced = playmill.evaluate(predict, data), {}
    for name, pairs in answers.items():
        truth, guess = np.concatenate(pairs).T
        if len(recalls := [np.mean(guess[truth == value] == value) for value in np.unique(truth)]) > 1:
            balanced[name] = [np.mean(recalls), 1 / len(recalls)]
    return result, balanced


def print_scores(result: playmill.Evaluation, balanced: dict[str, list[float]], data: playmill.Dataset) -> None:
    """Prints the player's scores for each control, beside those of baselines that never look at the screen."""
    accuracies = {"class": [result.accuracy, result.commonest_share, result.copycat]} if data.class_names else {}
    errors = {}
    for name, scores in (result.controls or {}).items():
        if name in data.bins or "accuracy" not in scores:
            errors[name] = [scores["mae"], None, scores["copycat_mae"]]
        if "accuracy" in scores:
            accuracies[name] = [scores["accuracy"], scores["commonest_share"], scores["copycat"]]
    print(f"\nScores on the {result.samples:,} samples of the {data.split} split:")
    columns = ["player", "commonest", "copycat", "balanced", "chance"]  # The copycat repeats the step before.
    print(f"{'':30}" + "".join(f"{column:>10}" for column in columns))
    accuracies = {name: row + balanced.get(name, [None, None]) for name, row in accuracies.items()}
    for measure, rows in (("accuracy", accuracies), ("mean error", errors)):
        for name, row in rows.items():
            cells = ("-" if score is None else f"{score:.3f}" for score in row)
            print(f"{f'{measure} of {name}':30}" + "".join(f"{cell:>10}" for cell in cells))
    if unlearnt := [name for name, (accuracy, chance) in balanced.items() if accuracy < chance + MARGIN]:
        print(
            f"The player is hardly better than chance at: {', '.join(unlearnt)}. Raise --epochs and --minutes. If that "
            "does not help, record more play, and check in `playmill review` that the keys fit the picture."
        )
    if data.split != "test":
        print(f"These scores flatter the player, since training used the {data.split} split. Record more play.")


def rate_of(data: playmill.Dataset) -> float | None:
    """Returns the steps a second of the recordings, or None if they have no times."""
    if "time" not in data.labels:
        return None
    seconds = data.labels.sort_values("index").groupby(["recording", "episode"])["time"].diff().median()
    return round(1 / float(seconds), 3) if seconds > 0 else None


def main(store: str, out: Path, minutes: float, epochs: int) -> None:
    manifest_file = playmill.open_dataset(store).path / "manifest.json"
    manifest = json.loads(manifest_file.read_bytes())
    shapes = {each["name"]: each["shape"] for each in manifest["tensors"]}
    if len(shapes.get("frames", ())) != 4 or shapes["frames"][1] > 4:
        sys.exit(f"This script needs frames of shape (time, channels, height, width), and {store} has {shapes}.")
    if extra := [each["name"] for each in manifest["schema"]["inputs"] if each["name"] != "frames"]:
        print(f"Warning: play.py will refuse this player, since the screen cannot give the dataset's inputs {extra}.")
    # Two frames show what is moving. Pictures that are in no order have no earlier frame to give.
    windows = {"frames": [-2, 0]} if manifest["schema"]["timeline"] else None
    targets = [name for name in ("action", "branches", "label") if name in shapes]
    # Naming the version keeps the splits together, even if a build ends meanwhile. A version's folder needs no name.
    version = None if Path(store, "manifest.json").exists() else manifest["version"]
    splits = {
        name: playmill.open_dataset(store, name, version=version, windows=windows, only=["frames", *targets])
        for name, split in manifest["splits"].items()
        if split["samples"]
    }
    data = splits["train"]
    dev = splits.get("dev", data)  # A few minutes of play may leave dev or test empty.
    test = splits.get("test", dev)

    torch.manual_seed(0)
    answers = playmill.open_dataset(store, "all", version=version, only=targets)[:]
    lowest = answers["branches"].min(axis=0, initial=0).tolist() if "branches" in targets else []  # It may be -1.
    layout = {
        "channels": len(data[0]["frames"]) * shapes["frames"][1],
        "is_button": [kind == "button" for kind in data.controls.get("action", {}).values()],
        "choices": [list(range(first, stop)) for first, stop in zip(lowest, data.branch_sizes, strict=True)],
        "classes": len(data.class_names),
    }
    player = Player(**layout)
    if "action" in targets:
        actions = playmill.open_dataset(store, version=version, only=["action"])[:]["action"]
        player.std, player.mean = torch.std_mean(torch.from_numpy(actions), dim=0, correction=0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Training on {len(data):,} samples, on {device}, for {epochs} epochs or {minutes:g} minutes.", flush=True)
    train(player.to(device), data, dev, minutes, epochs)
    match_shares(player, dev)

    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(manifest_file, out / "manifest.json")  # From it, a Preprocessor makes live frames match these.
    about = {"windows": windows, "rate": rate_of(data), "class_names": data.class_names, "controls": data.controls}
    torch.save({"layout": layout, "weights": player.state_dict(), **about}, out / "player.pt")
    print_scores(*score(player, test), test)
    print(f"Saved the player in {out}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", help="a store, a version's folder, or the URL of a push")
    parser.add_argument("--out", type=Path, default="player", help="the folder to save the player in (default: player)")
    parser.add_argument("--minutes", type=float, default=10, help="stop after this much training (default: 10)")
    parser.add_argument("--epochs", type=int, default=20, help="or after this many passes, if sooner (default: 20)")
    options = parser.parse_args()
    if options.minutes <= 0 or options.epochs <= 0:
        parser.error("--minutes and --epochs must be above 0")
    try:
        main(**vars(options))
    except playmill.PlaymillError as error:
        sys.exit(str(error))
