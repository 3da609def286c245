"""The names of the columns that scoring adds to a version's tables."""

SCORE = "score"
IDLE_SHARE = "idle_share"
ACTION_CHANGES = "action_changes"
ACTION_ENTROPY = "action_entropy"
EPISODE_COLUMNS = (SCORE, IDLE_SHARE, ACTION_CHANGES, ACTION_ENTROPY)
