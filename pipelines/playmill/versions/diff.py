"""Lists what differs between two versions: recordings, episodes, splits, settings, edits and classes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from playmill.config.source import dotted
from playmill.edits.file import without_notes
from playmill.model.names import EPISODE, EPISODE_ID, RECORDING, SPLIT, STEPS
from playmill.versions.manifest import Manifest, Version
from playmill.versions.tables import read_episodes


class _EpisodeRow(NamedTuple):
    recording: str
    episode: int
    split: str
    steps: int
    content: str
    """The hash of its recording's file."""
    id: int | None
    """The hash of its steps, or None if its version has no episode ids."""

    def as_json(self) -> dict[str, Any]:
        return {RECORDING: self.recording, EPISODE: self.episode, SPLIT: self.split, STEPS: self.steps}


def diff(before: Version, after: Version) -> dict[str, Any]:
    """Returns what differs between two versions, as a dict that is ready for JSON. Each pair is [before, after]."""
    one, other = before.manifest, after.manifest
    return {
        "versions": [one.version, other.version],
        "recordings": _recordings(one, other),
        "episodes": _episodes(_episodes_of(before), _episodes_of(after)),
        "splits": _differing(one.samples, other.samples),
        "settings": _differing(_settings(one), _settings(other)),
        "edits": {"added": _edits_only_in(other, one), "removed": _edits_only_in(one, other)},
        "class_shares": _differing(_class_shares(one), _class_shares(other), missing=0.0),
    }


def _differing(one: Mapping[str, Any], other: Mapping[str, Any], missing: object = None) -> dict[str, list[Any]]:
    pairs = {key: [one.get(key, missing), other.get(key, missing)] for key in {**one, **other}}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _recordings(before: Manifest, after: Manifest) -> dict[str, list[Any]]:
    """Lists the recordings that were added, removed, changed (same path, new content) or moved (the reverse).

    A file that was read in another way, as with a new clock or log, counts as changed too, since its labels may differ.
    """
    # An upgrade of the store renames every session.
    sessions = {source.content: source.session for source in before.sources if before.format == after.format}
    reread = [each.path for each in after.sources if sessions.get(each.content, each.session) != each.session]
    old, new = ({source.content: source.path for source in each.sources} for each in (before, after))
    gone = dict.fromkeys(path for content, path in old.items() if content not in new)
    come = dict.fromkeys(path for content, path in new.items() if content not in old)
    return {
        "added": [path for path in come if path not in gone],
        "removed": [path for path in gone if path not in come],
        "changed": [path for path in come if path in gone] + reread,
        "moved": [[old[content], path] for content, path in new.items() if old.get(content, path) != path],
    }


def _episodes(before: list[_EpisodeRow], after: list[_EpisodeRow]) -> dict[str, list[Any]]:
    """Lists the episodes that were added, removed, changed in their steps, or moved to another split.

    Episodes are matched by their number in an unchanged file, then by their steps, and then by path and split. Path and
    number alone are not enough, since trimming a file renumbers its episodes.
    """
    pairs = []
    # An episode that is dealt in blocks has several rows with one number, which its steps or its split tell apart.
    in_same_file = (("content", "episode", "id"), ("content", "episode", "split"), ("content", "episode"))
    for fields in (*in_same_file, ("id",), ("recording", "split", "episode"), ("recording", "split")):
        waiting, unmatched = defaultdict(list), []
        for episode in before:
            waiting[tuple(getattr(episode, name) for name in fields)].append(episode)
        for episode in after:
            key = tuple(getattr(episode, name) for name in fields)
            if None not in key and waiting[key]:
                pairs.append((waiting[key].pop(0), episode))
            else:
                unmatched.append(episode)
        before, after = sorted(each for some in waiting.values() for each in some), unmatched

    def where(differ: Iterable[bool]) -> list[list[dict[str, Any]]]:
        return [[old.as_json(), new.as_json()] for (old, new), wanted in zip(pairs, differ, strict=True) if wanted]

    return {
        "added": [each.as_json() for each in after],
        "removed": [each.as_json() for each in before],
        "changed": where(old.steps != new.steps or _has_other_steps(old, new) for old, new in pairs),
        "moved": where(old.split != new.split for old, new in pairs),
    }


def _has_other_steps(old: _EpisodeRow, new: _EpisodeRow) -> bool:
    return old.content != new.content if None in (old.id, new.id) else old.id != new.id


def _episodes_of(version: Version) -> list[_EpisodeRow]:
    contents = {source.path: source.content for source in version.manifest.sources}
    rows = read_episodes(version).to_pylist()
    return [
        _EpisodeRow(row[RECORDING], row[EPISODE], row[SPLIT], row[STEPS], contents[row[RECORDING]], row.get(EPISODE_ID))
        for row in rows
    ]


def _settings(manifest: Manifest) -> dict[str, Any]:
    """Returns a version's settings by dotted name, with its recipe and schema, which the settings alone do not fix."""
    shards = manifest.shard_settings.model_dump(mode="json")
    merging = manifest.merge_settings.model_dump(mode="json", exclude={"keeps_rows_without_class"})
    in_settings, measured = {"name", "dtype", "action_scale", "action_bins"}, {"statistics", "probe", "bins"}
    recipe = manifest.recipe.model_dump(mode="json", exclude=in_settings | measured)
    return dotted({"action_scale": "none", **manifest.settings, **shards, **merging}) | {
        **{f"recipe.{key.removeprefix('own.')}": value for key, value in dotted(recipe).items()},
        **{f"columns.{each.name}": each.source for each in manifest.columns},
        **{f"action_lag of {each.path}": each.action_lag for each in manifest.sources if each.action_lag},
        "schema": str(manifest.sample_schema),
    }


def _edits_only_in(manifest: Manifest, other: Manifest) -> list[dict[str, Any]]:
    """Returns, as JSON, the edits that `manifest` has and `other` lacks. The user's notes on them are ignored."""
    theirs = {edit.as_written for edit in without_notes(other.edits)}
    written = dict.fromkeys(edit.as_written for edit in without_notes(manifest.edits))
    return [edit.model_dump(mode="json", exclude={"content"}) for edit in written if edit not in theirs]


def _class_shares(manifest: Manifest) -> dict[str, float]:
    """Returns each class's share of the samples of all the splits."""
    counts = sum((Counter(split.classes) for split in manifest.splits.values()), Counter[str]())
    return {name: count / counts.total() for name, count in counts.items()}
