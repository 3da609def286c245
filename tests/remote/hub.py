"""A stand-in for one dataset repository of the Hugging Face Hub. It answers the real client, and opens no socket."""

import base64
import json
import threading
from urllib.parse import parse_qs

import httpx2

REPOSITORY, ENDPOINT = "me/maze", "http://127.0.0.1"


class Hub:
    def __init__(self):
        self.files, self.commits = {".gitattributes": b"", "README.md": b"Mazes"}, 0
        self._lock = threading.Lock()

    def client(self):
        return httpx2.Client(transport=httpx2.MockTransport(self._answer))

    @property
    def _newest(self):
        return f"{self.commits:040x}"

    def _answer(self, request):
        route = request.url.path.removeprefix("/api")
        if not f"{route}/".startswith(f"/datasets/{REPOSITORY}/"):
            return httpx2.Response(404, headers={"X-Error-Code": "RepoNotFound"})
        _, action, _revision, path = [*route.removeprefix(f"/datasets/{REPOSITORY}").split("/", 3), "", "", ""][:4]
        with self._lock:
            match action:
                case "" | "revision":
                    return httpx2.Response(200, json={"id": REPOSITORY, "sha": self._newest})
                case "tree" if found := self._within(path):
                    return httpx2.Response(200, json=found)
                case "paths-info":
                    paths = parse_qs(request.read().decode())["paths"]
                    return httpx2.Response(200, json=[self._entry(each) for each in paths if each in self.files])
                case "resolve" if path in self.files:
                    return httpx2.Response(200, content=self.files[path])
                case "preupload":
                    paths = [each["path"] for each in json.loads(request.read())["files"]]
                    modes = [{"path": each, "uploadMode": "regular", "shouldIgnore": False} for each in paths]
                    return httpx2.Response(200, json={"files": modes})
                case "commit":
                    return self._commit(*map(json.loads, request.read().splitlines()))
        return httpx2.Response(404, headers={"X-Error-Code": "EntryNotFound"})

    def _entry(self, path):
        kind = "file" if path in self.files else "directory"
        return {"type": kind, "path": path, "size": len(self.files.get(path, b"")), "oid": "0" * 40}

    def _within(self, folder):
        prefix = f"{folder}/".lstrip("/")
        names = {each.removeprefix(prefix).partition("/")[0] for each in self.files if each.startswith(prefix)}
        return [self._entry(prefix + name) for name in sorted(names)]

    def _commit(self, header, *operations):
        if header["value"].get("parentCommit", self._newest) != self._newest:
            return httpx2.Response(412, json={"error": "A commit has happened since."})
        for operation in operations:
            if operation["key"] == "deletedFile":
                del self.files[operation["value"]["path"]]
            else:
                self.files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
        self.commits += 1
        url = f"{ENDPOINT}/datasets/{REPOSITORY}/commit/{self._newest}"
        return httpx2.Response(200, json={"commitUrl": url, "commitOid": self._newest})
