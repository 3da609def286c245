from concurrent.futures import ThreadPoolExecutor

import pytest

from playmill.edits.file import read_edits
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from support.editing import play, rows_of, table, write_edits
from support.servers import free_port

CUT = {"add": [{"decision": "cut", "recording": "a.npz"}]}


@pytest.fixture(autouse=True)
def _recording(project):
    project.record_arrays("a.npz", **play(0))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "other.invalid"},
        {"Host": "127.0.0.1.other.invalid:3100", "Origin": "http://127.0.0.1.other.invalid:3100"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Cookie": ""},
        {"Cookie": "", "Authorization": "Bearer "},
        {"Cookie": "", "Authorization": "Bearer é"},
    ],
    ids=str,
)
def test_another_site_or_user_can_neither_read_nor_change(project, review, headers):
    page = review()
    for path, body in (("", None), ("?token=wrong", None), ("api/overview", None), ("api/change", CUT)):
        status, answered, _ = page.request(path, body, headers)
        assert (status, answered["Access-Control-Allow-Origin"], answered["Set-Cookie"]) == (403, None, None)
    assert not (project.folder / "edits.toml").exists()


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "localhost:8000", "[::1]:8000"])
def test_a_tunnel_to_another_local_port_needs_no_setting(review, host):
    page = review()
    token = {"Cookie": "", "Authorization": f"Bearer {page.link.partition('token=')[2]}"}
    assert page.request("api/change", CUT, token | {"Host": host, "Origin": f"http://{host}"})[0] == 200
    assert page.request("")[1]["Content-Security-Policy"] == "frame-ancestors 'none'"


def test_a_token_opens_one_project_until_the_users_secret_is_deleted(project, review, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(project.folder / "state"))

    def token(**settings):
        return review(**settings).link.partition("token=")[2]

    first, secret = token(), project.folder / "state/playmill/secret"
    assert first == token() != token(store=str(project.folder / "other"))
    assert secret.stat().st_mode & 0o077 == secret.parent.stat().st_mode & 0o077 == 0
    secret.unlink()
    second = token()
    secret.write_bytes(b"")
    assert len({first, second, token()}) == 3


def test_a_home_that_cannot_keep_the_secret_gets_a_remedy(project, cli, monkeypatch):
    (project.folder / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(project.folder / "file"))
    assert "set XDG_STATE_HOME" in cli("review", "--no-browser", "--port", free_port()).stderr


def test_edits_made_at_once_through_two_servers_are_all_kept(project, review):
    project.read()
    pages = review(), review()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda row: pages[row % 2].add("a.npz", rows=[row, row + 1]), range(12)))
    assert [each["error"] for each in answers if "error" in each] == []
    assert sorted(edit.rows[0] for edit in read_edits(project.folder / "edits.toml")) == list(range(12))


def test_it_opens_and_cuts_while_a_build_has_the_store(project, review):
    with take_turn(project.settings()) as turn:
        building = stages.read_recordings(turn, turn.look())
        assert building.selection.recordings
        assert building.edits == []
        page = review()
        assert [each["samples"] for each in page.ask("overview")["episodes"]] == [60]
        assert page.add("a.npz", rows=[0, 10])["unbuilt"] == 1
        assert not building.store.merged.exists()
        assert len(rows_of(stages.build(turn, building).version, "a.npz")) == 60
    assert rows_of(project.build(), "a.npz") == list(range(10, 60))
    assert page.ask("edits")["unbuilt"] == 0


def test_a_cut_is_of_the_steps_that_the_page_showed(project, review):
    page = review()
    old = page.session("a.npz")
    project.record_arrays("a.npz", **play(1))
    page.ask("look", {})
    assert "load this page again" in page.ask("change", CUT | {"sessions": {"a.npz": old}})["error"]


def test_a_project_with_every_sample_cut_can_still_be_opened_to_undo_it(review):
    undo = review().add("a.npz")["undo"]
    page = review()
    assert page.ask("overview")["problem"] == "The cuts take out every sample."
    assert page.ask("change", undo)["edits"] == []
    assert page.ask("look", {})["problem"] is None


@pytest.mark.parametrize(
    ("name", "body", "query"),
    [
        ("steps", None, {"start": 60, "stop": 70}),
        ("steps", None, {"start": "x", "stop": 7}),
        ("steps", None, {"start": 0, "stop": 7, "width": 0}),
        ("other", None, {"start": 0, "stop": 7}),
        ("samples", None, {"start": 0, "stop": 7}),
        ("similar", None, {"row": 0}),
        ("similar", None, {"row": 0, "count": 0}),
        ("change", {"add": [{"decision": "cut", "recording": "a.npz", "rows": [3, 1]}]}, {}),
        ("change", {"add": [{"decision": "label", "recording": "a.npz", "columns": {"reward": 1}}]}, {}),
        ("change", [], {}),
    ],
)
def test_a_wrong_request_gets_a_sentence(review, name, body, query):
    page = review()
    assert page.ask(name, body, session=page.session("a.npz"), **query)["error"].endswith(".")


def test_it_catches_up_after_a_run(project, review):
    page = review()
    page.ask("overview")
    project.record_arrays("b.npz", **play(1))
    write_edits(project, table(recording="b.npz", rows=[1, 5]))
    project.build()
    assert page.ask("edits")["warnings"] == []
    assert [each["samples"] for each in page.ask("overview")["episodes"]] == [60, 56]
