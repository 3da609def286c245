"""Finds which member of an NPZ holds what, from the names that known writers give them, or the settings."""

from playmill.errors import RecordingError
from playmill.formats.member import Member
from playmill.formats.reader import Source

_KNOWN_NAMES = {
    "observations": ("observations", "obs", "obs_old", "image"),
    "actions": ("actions", "acts", "act", "acs", "action"),
    "rewards": ("rewards", "rews", "rew", "reward"),
    "terminals": ("terminals", "is_terminal", "terminated", "terminations", "discount", "done", "dones"),
    "timeouts": ("timeouts", "truncated", "truncations"),
    "episode_starts": ("episode_starts", "is_first"),
}


def find_roles(source: Source) -> dict[str, Member]:
    """Empty unless there are both observations and actions."""
    named = source.settings.arrays.model_dump()
    roles = {}
    for role, names in _KNOWN_NAMES.items():
        if found := [name for name in (named[role], *names) if name in source.members]:
            roles[role] = source.members[found[0]]
    return roles if {"observations", "actions"} <= roles.keys() else {}


def require_named_roles(source: Source, roles: dict[str, Member]) -> None:
    """A misspelt name would otherwise cost the rewards or the episodes in silence."""
    for role, name in source.settings.arrays.model_dump(exclude_none=True).items():
        if role not in roles:
            raise RecordingError(
                f"it has no member {name}, which arrays.{role} names. Choose from {', '.join(source.members)}."
            )
