"""Scores a folder of players' episodes as a build does, and measures how well that ranks the skilled first."""

from pathlib import Path

import numpy as np
import pandas as pd

from playmill.config.settings import Settings
from playmill.model.names import SOURCE, SPLIT, SPLITS
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.scores.scoring import scores_of


def scored_episodes(folder: Path) -> pd.DataFrame:
    """Returns the `recording`, `player`, `split` and scores of each episode in the folder's captures."""
    settings = Settings(
        captures=folder / "captures", store=folder / "store", edits=folder / "edits.toml", storage="raw"
    )
    with take_turn(settings) as turn:
        snapshot = stages.read_recordings(turn, turn.look())
        merged, _ = stages.merge_and_audit(turn, snapshot)
        table = pd.DataFrame(scores_of(snapshot.store, merged, 1).episodes)
    table["recording"] = [merged.summary.sources[source].path for source in merged.episodes[SOURCE]]
    table["split"] = np.array(SPLITS)[merged.episodes[SPLIT]]
    return table.assign(player=table.recording.str.split("-").str[0])


def auc(episodes: pd.DataFrame, *others: str) -> float:
    """Returns the chance that a skilled episode scores higher than one by these other players. Ties count half."""
    skilled = episodes.score[episodes.player == "skilled"].to_numpy()[:, None]
    rest = episodes.score[episodes.player.isin(others)].to_numpy()
    return float(np.mean(np.nan_to_num(np.sign(skilled - rest)) + 1) / 2)
