"""Where episodes end, and which of those ends the game made. Every sign in the recording counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import Member
from playmill.formats.layout.axes import EPISODES, Flattened
from playmill.formats.layout.notes import Notes
from playmill.model.errors import DoubtError, RecordingError
from playmill.tables.columns import Array, mask_at
from playmill.tables.hashing import row_hashes

_GAP_SECONDS, _GAP_STEPS = 1, 5


@dataclass(frozen=True)
class Steps:
    """Reads the members that have one value for each action."""

    flat: Flattened
    count: int
    like: Member

    def fits(self, member: Member) -> bool:
        return member.shape in ((self.count,), (self.count, 1))

    def column(self, member: Member) -> Array:
        if not self.fits(member):
            raise unequal(member, self.like)
        return self.flat.in_order(np.array(member.texts()) if member.is_text else member.read().ravel())


class Episodes(NamedTuple):
    """Each has a value for each step."""

    ends: Array
    terminated: Array
    padding: Array

    @property
    def firsts(self) -> Array:
        return np.append(True, self.ends[:-1])


def unequal(member: Member, other: Member) -> RecordingError:
    return RecordingError(f"{member} does not match {other}. Save one entry for each step.")


def find_episodes(
    steps: Steps, settings: ArraySettings, times: Array | None, is_idle: Array, notes: Notes, *, are_whole: bool
) -> Episodes:
    """`are_whole` where the format says that each entry of the container is one episode, whatever the flags say."""
    others, kept_apart = steps.flat.roles.others, _kept_apart(steps)
    last = mask_at(steps.count, np.array([steps.count - 1]))
    signs = _totals(steps, settings) | _ids(steps, settings) | kept_apart
    if named := settings.episode_ends or settings.episode_ids:
        signs = {why: ends for why, ends in signs.items() if why.endswith(named)} or signs
    bounds = _any(signs, last)
    terminated, flagged = _flags(steps, bounds, notes)
    padding = _padding(steps, bounds, _any(flagged, last & False), is_idle)
    if not (named or are_whole):
        timeouts = flagged.get(f"the flag {others['timeouts'].name}") if "timeouts" in others else None
        has_other_ends = bool(signs) or (timeouts is not None and bool(timeouts.any()))
        flagged = {
            why: _once(ends & ~padding, bounds, has_other_ends) if ends is not timeouts else ends
            for why, ends in flagged.items()
        }
        signs |= flagged | _starts(steps, settings) | _breaks(steps, settings, notes)
        signs |= {} if times is None else {"gaps in time": time_gaps(times)}
    ends = _any({why: each & ~np.append(padding[1:], False) & ~padding for why, each in signs.items()}, last) | bounds
    used = [why for why, each in signs.items() if each[:-1].any() or why != "gaps in time"]
    notes.evidence["episodes"] = (
        f"from {', '.join(used)}" if used else "the whole recording is one, since nothing ends any"
    )
    if padding.any():
        notes.evidence["episodes"] += ", without their padding"
    last_steps = (ends | np.append(padding[1:], False)) & ~padding
    return Episodes(ends, terminated & last_steps, padding)


def time_gaps(times: Array) -> Array:
    """The steps after which the recorder paused, or its clock started again."""
    steps = np.diff(times)
    forward = steps[steps > 0]
    if not len(forward) or (steps < 0).mean() > 0.4:  # It is a duration or a countdown, and no clock.
        return np.zeros(len(times), bool)
    usual = np.quantile(forward, 0.5, method="lower")
    return np.append((steps > max(_GAP_SECONDS, _GAP_STEPS * usual)) | (steps <= -usual * 0.99), False)


def _any(signs: dict[str, Array], start: Array) -> Array:
    return np.asarray(np.logical_or.reduce([start, *signs.values()]))


def _after(totals: Array, count: int) -> Array:
    return mask_at(count, totals[totals > 0] - 1)


def _kept_apart(steps: Steps) -> dict[str, Array]:
    lengths = steps.flat.roles.actions[0].lengths
    if lengths is None:
        return {}
    why = "an entry or a group for each" if steps.flat.axes == "steps" else "the leading axes"
    return {why: _after(np.cumsum(lengths), steps.count)}


def _totals(steps: Steps, settings: ArraySettings) -> dict[str, Array]:
    """Running totals, or lengths, with an entry an episode."""
    others, count, found = steps.flat.roles.others, steps.count, {}
    if member := others.get("episode_ends"):
        totals = member.read().ravel().astype(np.int64)
        if len(totals) == count and totals.max() <= 1:
            return {f"the flag {member.name}": steps.column(member) != 0}
        totals += totals[-1] == count - 1  # They are the last rows, and not the totals.
        if totals[-1] != count or (np.diff(totals, prepend=0) < 0).any():
            raise RecordingError(
                f"{member.name} ends at {totals[-1]:,} and must rise to {count:,}, the rows of {steps.like.name}. "
                "Save it after the last episode."
            )
        found[f"the totals in {member.name}"] = _after(totals, count)
    cuts, done, seen = others.get("cuts"), steps.flat.roles.actions[0], steps.flat.roles.observations[0]
    if cuts and done.name == "acts":  # As imitation saves them.
        totals = np.append(cuts.read().ravel() if cuts.rows else [], count).astype(np.int64)
        if np.diff(totals, prepend=0).min() < 1 or seen.rows != count + len(totals):
            raise RecordingError(
                f"{cuts} does not cut {done} into episodes that each have one more row of {seen}. "
                "Save it again with imitation."
            )
        found[f"the totals in {cuts.name}"] = _after(totals, count)
    lengths = others.get("episode_lengths")
    if lengths and lengths.is_numeric and len(lengths.shape) == 1 and lengths.rows:
        sizes = lengths.read().astype(np.int64)
        if sizes.sum() == count and sizes.min() >= 0:
            found[f"the lengths in {lengths.name}"] = _after(np.cumsum(sizes), count)
    return found


def _ids(steps: Steps, settings: ArraySettings) -> dict[str, Array]:
    member = steps.flat.roles.others.get("episode_ids")
    if not member or not (settings.episode_ids or (steps.fits(member) and (member.is_numeric or member.is_text))):
        return {}
    ids = steps.column(member)
    changes = np.append(ids[1:] != ids[:-1], False)
    if changes.sum() > max(len(ids) / 2, 2 * len(np.unique(ids))):
        raise RecordingError(
            f"the episodes in {member.name} take turns, as those of several environments do. Sort the rows by episode."
        )
    return {f"the ids in {member.name}": changes}


def _flags(steps: Steps, bounds: Array, notes: Notes) -> tuple[Array, dict[str, Array]]:
    """The steps at which the game says that it ended, and by flag those after which an episode may end."""
    flags: dict[str, Array] = {}
    others = steps.flat.roles.others
    for role in ("terminals", "discounts", "dones", "timeouts", "lasts"):
        if (member := others.get(role)) is None or not member.shape:
            continue
        if not steps.fits(member) and member.shape == (bounds.sum(),):  # One for each episode.
            flags[role] = mask_at(steps.count, np.flatnonzero(bounds)[member.read() != 0])
            continue
        member.require_numbers()
        column = np.nan_to_num(steps.column(member), nan=role == "discounts")
        flags[role] = column == 0 if role == "discounts" else column != 0
    none = np.zeros(steps.count, bool)
    if "discounts" in flags:  # Crafter's first row is all zeros.
        was_ended = _any({role: each for role, each in flags.items() if role != "discounts"}, bounds)
        flags["discounts"] &= ~np.append(True, was_ended[:-1])
    # "Done" covers both kinds of end.
    said = next((role for role in ("terminals", "discounts") if role in flags), None)
    terminated = flags[said] if said else flags.get("dones", none) & ~flags.get("timeouts", none)
    return terminated, {f"the flag {others[role].name}": each for role, each in flags.items()}


def _once(flags: Array, bounds: Array, has_other_ends: bool) -> Array:
    """A flag that stays on while a goal is held ends nothing, or failing any other sign ends where it goes off."""
    stays_on = flags & np.append(flags[1:], False) & ~bounds
    if flags.all() or stays_on.sum() * 3 < flags.sum() or not stays_on.any():
        return flags
    return flags & bounds if has_other_ends else flags & ~stays_on


def _starts(steps: Steps, settings: ArraySettings) -> dict[str, Array]:
    others, found = steps.flat.roles.others, {}
    if member := others.get("episode_starts"):
        member.require_numbers()
        rows = member.read().ravel()
        are_rows = not steps.fits(member) and rows.dtype.kind in "iu" and (np.diff(rows, prepend=-1) > 0).all()
        starts = mask_at(steps.count, rows) if are_rows and rows[-1] < steps.count else steps.column(member) != 0
        found[f"the flag {member.name}"] = values.ends_before(starts)
    elif (member := others.get("resets")) and member.is_numeric and steps.fits(member):
        resets = steps.column(member) != 0
        if resets.any() and resets[0] == resets[-1] and not others.keys() & {"terminals", "dones", "timeouts", "lasts"}:
            cause = f"{member.name} could mark each episode's first step, or its last (arrays.timeouts)."
            raise DoubtError(cause, {"episode_starts": member.name})
        if resets[0] != resets[-1]:
            found[f"the flag {member.name}"] = values.ends_before(resets) if resets[0] else resets
    if (member := others.get("counters")) and member.dtype.kind in "iu" and steps.fits(member):
        counts = steps.column(member).astype(np.int64)
        if (np.diff(counts) == 1).mean(dtype=float) > 0.5 if len(counts) > 1 else False:
            found[f"the count in {member.name}"] = np.append((counts[1:] < counts[:-1]) & (counts[1:] <= 1), False)
    return found


def _breaks(steps: Steps, settings: ArraySettings, notes: Notes) -> dict[str, Array]:
    """The steps whose result is not what the next step saw."""
    roles = steps.flat.roles
    if (after := roles.others.get("next_observations")) is None:
        return {}
    is_trusted = bool(settings.next_observations) or after.name == "obs_new"
    alike = [each for each in roles.observations if each.shape == after.shape]
    before = max(alike, key=lambda each: each.name.rpartition("/")[2] in after.name, default=None)
    if before is None or not after.is_numeric or after.rows != steps.count:
        if is_trusted:
            raise unequal(after, roles.observations[0])
        return {}
    seen, results = (_row_hashes(each, before, steps.flat.in_order) for each in (before, after))
    breaks = np.append(results[:-1] != seen[1:], False)
    if breaks.mean() > 0.5 and not is_trusted:
        notes.doubts.append(
            f"{after.name} is seldom what the next row of {before.name} holds, as in shuffled transitions, so it ends "
            f'no episode. If the rows are not in order, set arrays.next_observations="{after.name}".'
        )
        return {}
    return {f"the breaks in {after.name}": breaks}


def _row_hashes(member: Member, like: Member, in_order: Callable[[Array], Array]) -> Array:
    dtype = min(like.dtype, np.dtype(np.float32)) if like.dtype.kind == "f" else like.dtype.newbyteorder("=")
    with np.errstate(all="ignore"):  # A value that does not fit differs, which is all that is asked.
        return in_order(np.concatenate([row_hashes(block.astype(dtype.name, copy=False)) for block in member.blocks()]))


def _padding(steps: Steps, bounds: Array, flags: Array, is_idle: Array) -> Array:
    """What fills up episodes that were saved at one length. `is_idle` are the steps whose action is zero or NaN."""
    others = steps.flat.roles.others
    if steps.flat.axes != EPISODES:
        return np.zeros(steps.count, bool)
    shape = (int(bounds.sum()), -1)
    if (mask := others.get("masks")) and steps.fits(mask):
        return np.asarray(steps.column(mask) == 0)
    width = steps.count // shape[0]
    if (lengths := others.get("episode_lengths")) and lengths.shape == shape[:1]:
        return np.asarray((np.arange(width) >= lengths.read()[:, None]).ravel())
    by_episode = flags.reshape(shape)
    after_the_end = np.cumsum(by_episode, axis=1) - by_episode > 0
    is_filler = (by_episode | is_idle.reshape(shape))[after_the_end].all()
    return np.asarray((after_the_end & is_filler).ravel())
