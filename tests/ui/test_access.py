"""Who can reach Dagster's UI and the review page. Every "other site" is a server of the test's own, on 127.0.0.1."""

import http.client
import http.server
import json
import os
import re
import select
import socket
import socketserver
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect

from playmill.storage.store import Store
from playmill_assets.instance import open_instance
from support.servers import free_port, serving, wait_for

pytestmark = pytest.mark.ui

LAUNCH = """mutation { launchRun(executionParams: {selector:
    {repositoryLocationName: "playmill", repositoryName: "__repository__", jobName: "build"}}) { __typename } }"""
TRY_EVERY_WAY = """async ([url, query]) => {
  const byGet = `${url}/graphql?query=${encodeURIComponent(query)}`;
  await new Promise((done) => Object.assign(new Image(), { src: byGet, onload: done, onerror: done }));
  await fetch(byGet, { mode: "no-cors", method: "POST", credentials: "include" }).catch(() => {});
  return new Promise((done) => Object.assign(new WebSocket(`${url.replace("http", "ws")}/graphql`, "graphql-ws"),
    { onopen: () => done("open"), onerror: () => done("refused") }));
}"""


@pytest.fixture(autouse=True)
def _recording(project):
    project.record("2020-04-03/a.npz", seed=0)
    # The sensor waits for the file to settle, and so starts no run of its own.
    (project.folder / "playmill.toml").write_text("watch.settle_seconds = 3600")


def playmill(name, port, *flags):
    return [sys.executable, "-m", "playmill_cli", name, "--port", port, *flags]


@contextmanager
def on_a_thread(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def other_site():
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    return on_a_thread(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank))


def forwarding_to(port, *, as_proxy):
    """Passes bytes on, as `ssh -L` does. A proxy also puts its target in the Host header, as nginx does by default."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as target:
                peers = {self.request: target, target: self.request}
                while data := (sender := select.select(list(peers), [], [])[0][0]).recv(1 << 16):
                    if as_proxy and sender is self.request:
                        data = re.sub(rb"\r\nHost: \S+", b"\r\nHost: 127.0.0.1:%d" % port, data)
                    peers[sender].sendall(data)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward)
    server.daemon_threads = True
    return on_a_thread(server)


def status_of(port, path, headers=(), body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json", **dict(headers)})
    with connection.getresponse() as response:
        return response.status


def test_only_dagsters_own_page_launches_a_run(project, any_page):
    page, port = any_page, free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        serving(playmill("ui", port, "--no-browser"), port, cwd=project.folder) as ui,
        open_instance(Store(project.store)) as instance,
        other_site() as site,
    ):

        def builds():
            return instance.get_runs_count(dg.RunsFilter(job_name="build"))

        page.goto(site)
        websocket = page.evaluate(TRY_EVERY_WAY, [url, LAUNCH])
        page.evaluate("link => setTimeout(() => location = link)", f"{url}/graphql?query={quote(LAUNCH)}")
        page.wait_for_url(re.compile("query="))
        assert (websocket, builds()) == ("refused", 0)

        token = {"Authorization": f"Bearer {ui.links[0].partition('token=')[2]}"}
        for headers in ({}, token | {"Host": "other.invalid"}, token | {"Origin": "http://other.invalid"}):
            assert status_of(port, "/graphql", headers, json.dumps({"query": LAUNCH})) == 403
        assert builds() == 0

        page.goto(f"{url}/runs")
        assert (page.evaluate(TRY_EVERY_WAY, [url, LAUNCH]), builds()) == ("open", 1)  # Only its POST counts.
        assert status_of(port, "/graphql", token, json.dumps({"query": LAUNCH})) == 200
        assert builds() == 2


def test_another_user_finds_no_open_port_and_no_token(project, page, tmp_path_factory):
    home, port = tmp_path_factory.mktemp("home"), free_port()
    (home / "browser").write_text(f'#!/bin/sh\necho "$@" > {home}/part && mv {home}/part {home}/arguments')
    (home / "browser").chmod(0o700)
    desktop = os.environ | {"HOME": str(home), "BROWSER": str(home / "browser"), "WAYLAND_DISPLAY": "none"}
    with serving(playmill("ui", port, "--json"), port, signing_in=False, cwd=project.folder, env=desktop) as ui:
        for link in ui.links:
            assert page.goto(link.partition("?")[0]).status == 403
            expect(page.get_by_text("Open the link")).to_be_visible()

        wait_for((home / "arguments").exists)
        opened = (home / "arguments").read_text().strip()
        page.goto(opened)
        page.get_by_text("label_tables").first.wait_for()
        token = ui.links[0].partition("token=")[2]
        assert token not in opened + page.url + page.evaluate("document.cookie")
        assert Path(url2pathname(urlsplit(opened).path)).parent.stat().st_mode & 0o077 == 0

        page.goto(f"http://127.0.0.1:{port}/assets/label_tables")
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="Confirm").click()
        wait_for(Store(project.store).latest)
        ports = set()
        for process in (ui, *ui.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                assert token not in " ".join(process.cmdline())
                assert [each.laddr for each in process.net_connections("unix") if each.laddr] == []
                ports |= {tuple(each.laddr) for each in process.net_connections() if each.status == "LISTEN"}
        assert ports == {("127.0.0.1", urlsplit(link).port) for link in ui.links}
    assert [file for file in project.folder.rglob("*") if file.is_file() and token.encode() in file.read_bytes()] == []
    assert list(home.rglob("*.html")) == []


def test_one_projects_cookie_neither_opens_nor_closes_anothers_page(project, our_page):
    page, ports = our_page, (free_port(), free_port())
    with (
        serving(playmill("review", ports[0], "--no-browser"), ports[0], cwd=project.folder),
        serving(
            playmill("review", ports[1], "--no-browser", "--store", "other"),
            ports[1],
            signing_in=False,
            cwd=project.folder,
        ) as other,
    ):
        assert page.goto(f"http://127.0.0.1:{ports[1]}/").status == 403
        for link in (other.links[0], f"http://127.0.0.1:{ports[0]}/"):
            page.goto(f"{link}#findings")
            expect(page.locator("[aria-current=page]")).to_contain_text("Findings")


def test_a_restart_needs_no_new_link(project, our_page):
    port = free_port()
    for is_first in (True, False):
        with serving(playmill("review", port, "--no-browser"), port, signing_in=is_first, cwd=project.folder):
            our_page.goto(f"http://127.0.0.1:{port}/")
            expect(our_page.get_by_role("link", name="a.npz").first).to_be_visible()


def test_both_pages_work_behind_a_proxy_and_link_to_each_other(project, page):
    port, review_port = free_port(), free_port()
    with forwarding_to(port, as_proxy=True) as proxy, forwarding_to(review_port, as_proxy=True) as review_proxy:
        with (project.folder / "playmill.toml").open("a") as settings:
            settings.write(f'\nui = {{ url = "{proxy}/games/playmill", review_url = "{review_proxy}/review" }}')
        with (
            serving(playmill("ui", port, "--no-browser"), port, cwd=project.folder) as ui,
            serving(playmill("review", review_port, "--no-browser"), review_port, signing_in=False, cwd=project.folder),
        ):
            assert ui.links[0].startswith(f"{proxy}/games/playmill/")
            page.goto(f"{proxy}/games/playmill/assets/label_tables")
            page.get_by_role("button", name="Materialize").first.click()
            page.get_by_role("button", name="Confirm").click()
            wait_for(Store(project.store).latest)
            page.goto(f"{proxy}/games/playmill/assets/merged_set")
            with page.context.expect_page() as opened:
                page.get_by_role("row", name="review page").get_by_role("link", name=review_proxy).click()
            opened.value.get_by_role("link", name="a.npz").first.click()
            opened.value.get_by_role("button", name="Cut episode").click()
            wait_for((project.folder / "edits.toml").exists)

            token = {"Authorization": f"Bearer {ui.links[0].partition('token=')[2]}"}
            assert status_of(port, f"/games/playmill/graphql?query={quote(LAUNCH)}", token) == 200
            with open_instance(Store(project.store)) as instance:
                assert [run for run in instance.get_runs() if run.job_name == "build" and run.remote_job_origin] == []


def test_dagster_works_through_a_tunnel_to_another_port(project, page):
    port = free_port()
    with (
        serving(playmill("ui", port, "--no-browser"), port, signing_in=False, cwd=project.folder) as ui,
        forwarding_to(port, as_proxy=False) as tunnel,
    ):
        with page.expect_websocket() as websocket:
            page.goto(ui.links[0].replace(f"http://127.0.0.1:{port}", tunnel))
        websocket.value.wait_for_event("framereceived")
        page.get_by_text("label_tables").first.wait_for()
        assert page.url == f"{tunnel}/asset-groups"
