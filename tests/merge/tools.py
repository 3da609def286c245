import re
import shutil

import playmill
from playmill.versions.manifest import read_manifest


def announced_moves(warnings):
    """Returns the number of episodes that the warnings say have moved, by their old split and their new one."""
    moves = {}
    for text in texts_of(warnings, "episodes_moved"):
        source, target, *_ = re.findall(r"\b(train|dev|test)\b", text)
        moves[source, target] = int(text.split()[0])
    return moves


def copy_project(source, destination):
    """Gives a test its own copy of a project that was built once for a whole file."""
    shutil.copytree(source.folder, destination.folder, dirs_exist_ok=True)


def steps_by_split(version):
    """Returns the observations of each split, which must be pairs of a play and a step."""
    return {
        split: playmill.open_dataset(version, split)[:]["obs"].reshape(-1, 2).astype(int).tolist()
        for split, count in read_manifest(version).samples.items()
        if count
    }


def texts_of(warnings, code):
    return [each.text for each in warnings if each.code == code]
