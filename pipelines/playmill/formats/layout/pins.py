"""Reads the splits that a file gives its own episodes, as robomimic's `mask/train` and `mask/valid` do."""

from collections import defaultdict

import numpy as np

from playmill.captures.paths import SPLIT_NAMES, split_in_name
from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Member, Members
from playmill.formats.layout.episodes import Episodes, Steps
from playmill.formats.layout.joining import episode_groups
from playmill.formats.layout.notes import Notes
from playmill.model.errors import listed
from playmill.model.names import TRAIN, UNPLACED
from playmill.tables.columns import highest_in

MASKS = "mask"
"""The group whose members each list some episodes by name."""


def is_mask(member: Member) -> bool:
    return member.name.rpartition("/")[0] == MASKS and member.is_text


def read_pins(
    members: Members, settings: ArraySettings, steps: Steps, episodes: Episodes, notes: Notes
) -> tuple[int, ...]:
    """Returns each episode's split or `UNPLACED`. A file that holds no episode out pins none."""
    masks = {name: each.texts() for name, each in members.items() if is_mask(each) and split_in_name(name) != UNPLACED}
    if not any(names and split_in_name(mask) > TRAIN for mask, names in masks.items()):
        return ()
    groups, lengths = episode_groups(members, settings), steps.flat.roles.actions[0].lengths
    if len(groups) != 1 and (lengths is None or len(lengths) != len(groups)):
        notes.doubts.append(f"its episodes are not one group each, so {listed(masks)} cannot pin their splits.")
        return ()
    notes.evidence["splits"] = f"from {listed(masks)}"
    of_groups = _pins_of_groups(masks, groups, notes)
    of_steps = np.repeat(of_groups, steps.count if lengths is None or len(groups) == 1 else lengths)
    return tuple(highest_in(int(episodes.numbers[-1]) + 1, episodes.numbers, of_steps).tolist())


def _pins_of_groups(masks: dict[str, list[str]], groups: list[str], notes: Notes) -> list[int]:
    """The masks of a subset, such as `expert_valid`, count only for a group that no mask of the whole file lists."""
    names = [group.rpartition("/")[2] for group in groups]
    by_whole: defaultdict[str, set[int]] = defaultdict(set)
    by_subsets: defaultdict[str, set[int]] = defaultdict(set)
    for mask, named in masks.items():
        is_whole = mask.rpartition("/")[2].lower() in SPLIT_NAMES
        for name in named:
            (by_whole if is_whole else by_subsets)[name].add(split_in_name(mask))
        if unknown := sorted(set(named).difference(names)):
            notes.doubts.append(f"{mask} lists {listed(unknown, 3)}, but the file has no such episode.")
    if torn := [name for name in names if len(by_whole[name] or by_subsets[name]) > 1]:
        notes.doubts.append(
            f"its masks put {listed(torn, 3)} in several splits. Of train, valid and test the most held out counts, "
            "and masks of subsets that disagree pin nothing."
        )
    agreed = {name: min(splits) for name, splits in by_subsets.items() if len(splits) == 1}
    return [max(by_whole[name], default=agreed.get(name, UNPLACED)) for name in names]
