"""What the layout rules pass to each other: a recording's members by role, and notes on how they were understood."""

from dataclasses import dataclass, field

import numpy as np

from playmill.formats.containers.member import Member
from playmill.formats.layout.names import END_FLAGS
from playmill.model.errors import RecordingError
from playmill.model.messages import Message
from playmill.tables.columns import Array, mask_at
from playmill.tables.hashing import row_hashes

STEPS, EPISODES, ENVS = "steps", "episodes,steps", "steps,envs"
"""The values of the setting `arrays.axes`."""


@dataclass
class Notes:
    """Collects what the user will be told about one recording, while it is being read."""

    evidence: dict[str, str] = field(default_factory=dict)
    """What was decided and why, by topic. The texts hold no counts, so that one recorder's sessions can share them."""
    doubts: list[Message] = field(default_factory=list)
    """Warnings about guesses that may be wrong."""
    damage: list[Message] = field(default_factory=list)
    """Warnings about parts of the recording that are lost."""


@dataclass(frozen=True)
class Steps:
    """A recording's members, sorted by role, with methods that read a member as one value for each step."""

    observations: list[Member]
    actions: list[Member]
    others: dict[str, Member]
    """The members that hold rewards, end flags and the like, by the keys of `names.OTHER_ROLES`."""
    results: list[Member]
    """The members that hold what each action led to, such as `next_obs/image` and `next_obs/speed`."""
    spare: list[Member]
    """The members that have no role, and may become columns of the user's own."""
    unread: list[Member]
    """Those of them that have several rows and may matter, of which the user is told."""
    axes: str = STEPS
    """The leading axes that the file had, before `flatten` made them one."""
    envs: int = 1
    """How many environments are interleaved in the rows, if the file's axes were (steps, envs). Otherwise 1."""
    order: Array | None = None
    """Once the observations are resampled, the row of them that each row of the new table shows."""
    _hashes: dict[tuple[str, str], Array] = field(default_factory=dict, init=False)

    @property
    def shortest(self) -> Member:
        """The first observation or the first action, whichever has fewer rows."""
        return min(self.observations[0], self.actions[0], key=lambda member: member.rows)

    @property
    def count(self) -> int:
        """The number of rows that have both an observation and an action."""
        return self.shortest.rows

    @property
    def has_last_observations(self) -> bool:
        """Whether observations outnumber actions, as when each episode also saves what its last action led to."""
        return self.observations[0].rows > self.count

    @property
    def end_flags(self) -> dict[str, Member]:
        return {role: self.others[role] for role in END_FLAGS if role in self.others}

    def fits(self, member: Member) -> bool:
        """Returns whether the member has exactly one value for each step."""
        return member.shape in ((self.count,), (self.count, 1))

    def column(self, member: Member) -> Array:
        """Reads a member's value at each step, and rejects the recording if the member has another shape."""
        if not self.fits(member):
            raise unequal(member, self.shortest)
        return self.in_order(member.read().ravel())

    def in_order(self, column: Array) -> Array:
        """Reorders a column in which several environments are interleaved, so that each one's steps are together."""
        if self.order is not None:
            return np.asarray(column[self.order])
        if self.envs == 1:
            return column
        return column.reshape(-1, self.envs, *column.shape[1:]).swapaxes(0, 1).reshape(column.shape)

    def hashes(self, member: Member, seen: Member) -> Array:
        """Returns a hash of each row of `member`, to compare it with the observation `seen`. The result is cached.

        The rows are cast to the type of `seen` (at most float32), and reordered by `in_order`.
        """
        dtype = min(seen.dtype, np.dtype(np.float32)) if seen.dtype.kind == "f" else seen.dtype
        if (key := (member.name, dtype.name)) not in self._hashes:
            with np.errstate(all="ignore"):  # The hashes are only compared, so a cast may overflow.
                hashes = [row_hashes(block.astype(dtype.name, copy=False)) for block in member.blocks()]
            self._hashes[key] = self.in_order(np.concatenate(hashes))
        return self._hashes[key]

    def ends_at(self, totals: Array) -> Array:
        """Returns a mask of each episode's last step, given the running totals of the episodes' lengths."""
        return mask_at(self.count, totals[totals > 0] - 1)


def unequal(member: Member, other: Member) -> RecordingError:
    return RecordingError(f"{member} does not match {other}. Save one entry for each step.", code="unequal_lengths")
