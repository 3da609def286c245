"""The name of every tensor and column, from a reader's rows to a version's tables."""

import re
from functools import lru_cache
from urllib.parse import quote

# What a step holds.
FRAMES = "frames"
"""The first image of a step. Any further image is named `frames.<name>`."""
OBS = "obs"
LABEL = "label"
ACTION = "action"
BRANCHES = "branches"
REWARD = "reward"
TERMINATED = "terminated"
TIME = "time"
TASK = "task"

RECORDED_BY = "recorded_by"
"""The array that marks a file as written by `playmill.Recorder`."""

# What a session adds to a recording's rows.
EPISODE = "episode"
HAS_TARGET = "has_target"
MISSING = "missing"
"""A row with no observation: padding, or one whose picture was lost. It is a gap in its episode."""
STEP_HASH = "step_hash"
MOTION = "motion"

# The columns of a label table.
SAMPLE_ID = "sample_id"
INDEX = "index"
SPLIT = "split"
TRUNCATED = "truncated"
NEXT_SAMPLE_ID = "next_sample_id"
MAP_HIDDEN = "map_hidden"
SHARD = "shard"
ROW = "row"
DAY = "day"
RECORDING = "recording"
LABEL_NAME = "label_name"
WEIGHT = "weight"

# The columns of the table of episodes, and of the timeline.
EPISODE_ID = "episode_id"
STEPS = "steps"
RETURN = "return"
RECORDED_RETURN = "recorded_return"
DROPPED = "dropped"
LAST_OBSERVATION = "last_observation"
POSITION = "position"
FOLLOWS = "follows"

# Columns that only a merged set has.
SOURCE = "source"
"""A recording's position among those that were merged."""
UNCUT_STEPS = "uncut_steps"
"""The samples that an episode would have without the user's cuts."""
EPISODE_ROW = "episode_row"
"""An episode's position among those of all the recordings."""
FIRST_ROW = "first_row"
"""The row at which a recording or an episode starts, counting through the rows of all the recordings."""
SESSION = "session"
SESSION_ID = "session_id"

# What a shard holds in place of images, under raw storage.
FRAME_FILE = "frame_file"
FRAME_NUMBERS = "frame_numbers"

SPLITS = ("train", "dev", "test")
"""A split's number is its position here. A higher number is more strictly held out."""
TRAIN, DEV, TEST = range(len(SPLITS))
UNPLACED = -1
"""Stands in for the split of an episode that has none."""
SPLIT_NAMES = {"train": TRAIN, "dev": DEV, "val": DEV, "valid": DEV, "validation": DEV, "test": TEST}

NO_CLASS = -1
"""The label of a row whose keys match no class."""
NO_SAMPLE = -1
"""The `next_sample_id` where none follows. A null would make pandas turn the ids into floats and round them."""
LONGEST_FILE_NAME = 200
"""The most bytes of a tensor's name in a file name. File systems allow 255, and the store adds some of its own."""


@lru_cache(1 << 8)
def split_in_name(name: str) -> int:
    """Returns the split that is meant by a name such as `valid`, `expert_train` or `test-unseen`, or `UNPLACED`."""
    meanings = SPLIT_NAMES | {"training": TRAIN, "eval": DEV, "evaluation": DEV, "testing": TEST}
    return max(meanings.get(word, UNPLACED) for word in re.split("[^a-z]+", name.lower()))


def other_image(member: str) -> str:
    return f"{FRAMES}.{member}"


def frame_numbers_of(image: str) -> str:
    return FRAME_NUMBERS + image.removeprefix(FRAMES)


def result_of(input_name: str) -> str:
    """Names the column that holds what an episode's last action led to, if that observation has no row of its own."""
    return f"result of {input_name}"


def is_pad_of(tensor: str) -> str:
    return f"{tensor}_is_pad"


def as_file_name(name: str) -> str:
    """Escapes a tensor's name for use in a file name, since a recorder's names may hold a slash or a colon."""
    return quote(name, safe="")
