"""Clone a policy from an expert's recording, and let it play CartPole. Needs `pip install gymnasium`.

The recording is `expert_cartpole.npz`, from the repository github.com/hill-a/stable-baselines.

python examples/clone_cartpole.py path/to/expert_cartpole.npz
"""

import argparse
import shutil
import statistics
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import gymnasium
import torch
from torch import nn

import playmill

PLAYMILL = Path(sysconfig.get_path("scripts"), "playmill")
EPOCHS = 5
EPISODES = 20


def build(recording: Path, folder: Path) -> Path:
    """Make a store whose observations are standardised by the train split's statistics."""
    (folder / "captures").mkdir()
    shutil.copy(recording, folder / "captures")
    subprocess.run([PLAYMILL, "run", "--set", "recipe.mean=train", "--set", "recipe.std=train"], cwd=folder, check=True)
    return folder / "store"


def train(data: playmill.Dataset, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    policy = nn.Sequential(nn.Flatten(), nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, len(data.class_names)))
    optimizer = torch.optim.Adam(policy.parameters(), lr=3e-3)
    for epoch in range(EPOCHS):
        for batch in data.batches(256, seed=seed, epoch=epoch):
            loss = nn.functional.cross_entropy(policy(torch.from_numpy(batch["obs"])), torch.from_numpy(batch["label"]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return policy.eval()


@torch.no_grad()
def play(policy: nn.Module, preprocessor: playmill.Preprocessor, seed: int) -> float:
    """One episode's return. The preprocessor applies the statistics that the policy was trained with."""
    with gymnasium.make("CartPole-v1") as game:
        observation, _ = game.reset(seed=seed)
        preprocessor.reset()
        total, terminated, truncated = 0.0, False, False
        while not (terminated or truncated):
            scores = policy(torch.from_numpy(preprocessor.push(observation))[None])
            observation, reward, terminated, truncated, _ = game.step(int(scores.argmax()))
            total += float(reward)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description="Clone a policy from a recording, and let it play CartPole.")
    parser.add_argument("recording", type=Path, help="expert_cartpole.npz")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        store = build(args.recording, Path(folder))
        policy = train(playmill.open_dataset(store, "train"), args.seed)
        preprocessor = playmill.Preprocessor.from_dataset(store)
    returns = [play(policy, preprocessor, args.seed + episode) for episode in range(EPISODES)]
    print(f"mean return: {statistics.mean(returns):.1f}")


if __name__ == "__main__":
    main()
