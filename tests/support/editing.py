"""Recordings whose every step differs, edits to them, and what a version keeps."""

import json
import urllib.error
import urllib.parse
import urllib.request

import numpy as np
import pyarrow.parquet as pq

from playmill.edits.changing import Change, change_edits
from playmill.edits.placing import with_anchors
from playmill.versions.manifest import read_manifest


def play(seed, lengths=(60,)):
    random, count = np.random.default_rng(seed), sum(lengths)
    return {
        "observations": random.normal(size=(count, 3)).astype(np.float32),
        "actions": random.permutation(count) % 2,
        "rewards": np.ones(count),
        "episode_starts": np.isin(np.arange(count), np.cumsum([0, *lengths])),
    }


def game(seed, length, opening=40):
    """One episode of a game whose first steps are always the same, actions too."""
    own, fixed = play(1000 + seed, (length + opening,)), play(999, (opening,))
    return part(joined(fixed, part(own, slice(opening, None))), slice(length))


def joined(*plays):
    return {name: np.concatenate([each[name] for each in plays]) for name in plays[0]}


def part(arrays, rows):
    return {name: column[rows] for name, column in arrays.items()}


def altered(arrays, rows):
    """The same recording with other actions in these rows."""
    actions = arrays["actions"].copy()
    actions[rows] = 1 - actions[rows]
    return arrays | {"actions": actions}


def table(decision="cut", **fields):
    return f"[[{decision}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def write_edits(project, *tables):
    (project.folder / "edits.toml").write_text("\n".join(tables), encoding="utf-8")


def add_edit(edit, settings):
    return bool(change_edits(Change(add=[edit]), settings))


def remove_edit(edit, settings):
    return bool(change_edits(Change(remove=[edit]), settings))


def with_anchor(edit, recordings):
    return (with_anchors([edit], recordings) or [None])[0]


def labels_of(version):
    files = [version / split.labels.file for split in read_manifest(version).splits.values()]
    return [row for file in files for row in pq.read_table(file).to_pylist()]


def rows_of(version, recording):
    return sorted(row["index"] for row in labels_of(version) if row["recording"] == recording)


class Client:
    """Asks a review server on 127.0.0.1 what the page would."""

    def __init__(self, link):
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        self.link, self.url, self._opener = link, link.partition("?")[0], urllib.request.build_opener(*handlers)
        self._opener.open(link).close()

    def request(self, path, body=None, headers=None, method=None):
        sent = headers or {}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(urllib.request.Request(self.url + path, data, sent, method=method)) as response:
                return response.status, response.headers, response.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.status, error.headers, error.read()

    def ask(self, name, body=None, **query):
        return json.loads(self.request(f"api/{name}?{urllib.parse.urlencode(query)}", body)[2])

    def session(self, path):
        return next(each["session"] for each in self.ask("overview")["recordings"] if each["path"] == path)

    def add(self, recording, decision="cut", **fields):
        edit = {"decision": decision, "recording": recording, **fields}
        return self.ask("change", {"add": [edit], "sessions": {recording: self.session(recording)}})
