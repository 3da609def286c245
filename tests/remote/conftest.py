"""Each test runs against a folder, and under `make test-s3` against SeaweedFS and an SFTP server on 127.0.0.1."""

import json
import os
import shutil
import subprocess
import uuid
from contextlib import suppress

import pytest

from remote.relay import Relay
from support.servers import free_port, listening, wait_for
from support.tools import missing, require_package

KEY, SECRET = "playmillkey", "playmill-secret-0123"


class S3Server:
    """SeaweedFS takes 15 s to restart, so a test that needs an outage stops the relay in front of it."""

    def __init__(self, folder):
        self._folder, self._process = folder, None
        names = [
            f"{service}port{kind}" for service in ("master.", "volume.", "filer.", "s3.") for kind in ("", ".grpc")
        ]
        self._ports = {name: free_port() for name in names}
        self.relay = Relay(self._ports["s3.port"])
        self.url = f"http://127.0.0.1:{self.relay.port}"
        user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def files(self):
        import s3fs

        return s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=self.url, skip_instance_cache=True, use_listings_cache=False
        )

    def start(self):
        self.relay.start()
        if self._process:
            return
        if not (program := shutil.which("weed")):
            missing("SeaweedFS's weed is not on the path")
        options = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": ".", "s3.config": "users.json", **self._ports}
        options |= {
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "s3.port.iceberg": 0,
        }
        with (self._folder / "log").open("a") as log:
            command = [program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        wait_for(self._is_ready)

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(Exception):
            if listening(self._ports["s3.port"]):
                (files := self.files()).makedirs("bucket", exist_ok=True)
                files.pipe_file("bucket/probe", b"probe")
                return files.cat_file("bucket/probe") == b"probe"
        return False

    def stop(self):
        self.relay.stop()
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()


class InS3:
    def __init__(self, server):
        server.start()
        self.url, self.files = f"s3://bucket/{uuid.uuid4().hex}", server.files()
        self.stop, self.start = server.relay.stop, server.relay.start


class InAFolder:
    def __init__(self, folder, monkeypatch):
        import fsspec

        self.url, self.files, self._monkeypatch = folder.as_uri(), fsspec.filesystem("file"), monkeypatch

    def stop(self):
        def refuse(*_, **__):
            raise ConnectionError(SECRET)

        self._working = {name: getattr(type(self.files), name) for name in ("cat_file", "get_file", "put_file", "ls")}
        for name in self._working:
            self._monkeypatch.setattr(type(self.files), name, refuse)

    def start(self):
        for name, method in self._working.items():
            self._monkeypatch.setattr(type(self.files), name, method)


class OverSftp:
    def __init__(self, folder, request, monkeypatch):
        require_package("paramiko")
        import fsspec

        from remote.sftp_server import SftpServer

        monkeypatch.setitem(fsspec.config.conf, "sftp", {"allow_agent": False, "look_for_keys": False})
        self.server = SftpServer(folder, SECRET)
        request.addfinalizer(self.server.stop)
        self.url = f"sftp://me:{SECRET}@127.0.0.1:{self.server.port}/pushes/maze"
        self.stop, self.start = self.server.stop, self.server.start

    @property
    def files(self):
        import fsspec

        return fsspec.url_to_fs(self.url, skip_instance_cache=True)[0]


class OnTheHub:
    def __init__(self, request, monkeypatch):
        require_package("huggingface_hub")
        import fsspec
        import huggingface_hub
        from huggingface_hub.utils._http import default_client_factory

        from remote.hub import ENDPOINT, REPOSITORY, Hub

        self.hub, self.url = Hub(), f"hf://datasets/{REPOSITORY}"
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": ENDPOINT, "token": SECRET})
        huggingface_hub.set_client_factory(self.hub.client)
        request.addfinalizer(lambda: huggingface_hub.set_client_factory(default_client_factory))
        request.addfinalizer(huggingface_hub.HfFileSystem.clear_instance_cache)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.fixture(params=["folder", *(pytest.param(kind, marks=pytest.mark.s3) for kind in ("s3", "sftp"))])
def remote(request, tmp_path, monkeypatch):
    for name in [each for each in os.environ if each.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PLAYMILL_CACHE", str(tmp_path / "cache"))
    if request.param == "folder":
        return InAFolder(tmp_path / "remote", monkeypatch)
    if request.param == "sftp":
        return OverSftp(tmp_path / "remote", request, monkeypatch)
    if request.param == "hub":
        return OnTheHub(request, monkeypatch)
    server = request.getfixturevalue("s3_server")
    settings = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "ENDPOINT_URL": server.url, "MAX_ATTEMPTS": "3"}
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return InS3(server)
