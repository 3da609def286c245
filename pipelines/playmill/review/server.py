"""Serves the review page and its JSON API, from an `Overview` that is taken again after a run or on request."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any, TypeVar

import pydantic
import pydantic_core
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from playmill.config.settings import Settings
from playmill.config.source import SettingsSource
from playmill.edits.changing import Change, Position, change_edits, replace_sync
from playmill.edits.file import Sync, edit_of
from playmill.edits.placing import with_anchors
from playmill.model.errors import PlaymillError, SettingsError, sentence
from playmill.model.records import Record
from playmill.review.address import DEFAULT_PORT, path_prefix, url_of
from playmill.review.hosting import hosting, listen
from playmill.review.label_kinds import require_fitting_labels
from playmill.review.overview import Overview
from playmill.review.report import as_json, page
from playmill.review.similar import Similar
from playmill.review.views import Views
from playmill.runtime.progress import Progress

_MOST_STEPS_AT_ONCE, _MOST_CONTROLS_AT_ONCE, _MOST_FOUND = 64, 4096, 1000
_NOT_AS_SHOWN = "Those rows are not in the dataset as it now is: load this page again."
Given = TypeVar("Given", bound=Record)

_PORTS_TRIED = 20
_HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}


class _Question(Record):
    session: str
    start: Annotated[int, pydantic.Field(ge=0)]
    stop: int
    every: Annotated[int, pydantic.Field(ge=1)] = 1
    kind: str = ""
    delay: Annotated[int, pydantic.Field(gt=-(1 << 31), lt=1 << 31)] = 0
    """By how many rows to move the controls later than the session has them, or earlier if it is negative."""
    width: Annotated[int, pydantic.Field(ge=1)] | None = None
    """The screen pixels across which each picture will be played. Without it, pictures are sent exactly."""


class _Search(Record):
    session: str
    row: Annotated[int, pydantic.Field(ge=0)]
    by: str = ""
    """The vector column to compare by. Without one, it is the built-in descriptor."""
    count: Annotated[int, pydantic.Field(ge=1, le=_MOST_FOUND)] = 24


class _Request(Record):
    """What any request to change the edits file may say about the page that sends it."""

    sessions: dict[str, str] = {}
    """The session that the page showed of each recording, by path. It is given for new edits and nudged clocks."""
    project: str | None = None
    """The `Overview.project` that the page was loaded with. A change is refused if another project is served now."""


class _EditsRequest(_Request):
    """The parts of a `Change`, with each edit as a dict of its fields."""

    remove: list[dict[str, Any]] = []
    add: list[dict[str, Any]] = []
    restore: list[tuple[Position, dict[str, Any]]] = []


class _SyncRequest(_Request):
    """A recording's whole clock or lag before and after, not a difference, so that sending it twice shifts it once."""

    recording: str
    old: Sync | None
    new: Sync | None


class Reviewing:
    def __init__(self, source: SettingsSource, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self._looking = threading.RLock()
        self._look: Views | None = None
        self._similar = Similar(progress)

    def look_again(self) -> Views:
        with self._looking:
            self._look = Views(Overview.take(self._source.load(), self._progress, "`playmill review`"))
            self._similar.release_unless(self._look.overview.store.latest())
            return self._look

    def answer(self, name: str, given: Mapping[str, Any]) -> object:
        """Handles a GET from the page, and returns the JSON for it."""
        match name:
            case "overview":
                return self._fresh().as_json()
            case "edits":
                return self._fresh().decisions()
            case "stamp":
                return self._fresh().stamp()
            case "columns":
                return self._similar.columns(self._current().overview)
            case "similar":
                views, search = self._current(), _checked(_Search, dict(given))
                session = views.session(search.session)
                return self._similar.find(views.overview, session, search.row, search.count, search.by or None)
        views, asked = self._current(), _checked(_Question, dict(given))
        session = views.session(asked.session)
        if not (rows := range(asked.start, min(asked.stop, session.rows))):
            raise SettingsError(f"That recording has the rows 0 to {session.rows - 1}.")
        match name:
            case "strip":
                return views.strip(session.name, rows)
            case "moment":
                return views.moment(session.name, rows.start)
            case "card":
                return views.card(session.name, rows, asked.kind)
            case "tracks":
                return views.tracks(session.name, rows, asked.delay)
            case "controls":
                return views.controls(session.name, rows[:_MOST_CONTROLS_AT_ONCE])
            case "steps":
                return views.steps(session.name, rows[:: asked.every][:_MOST_STEPS_AT_ONCE], asked.width)
            case "samples":
                return views.samples(session.name, rows[:: asked.every][:_MOST_STEPS_AT_ONCE], asked.width)
        raise SettingsError(f"There is no question {name!r}.")

    def change(self, name: str, given: Mapping[str, Any]) -> object:
        """Handles a POST from the page: "change" and "sync" change the edits file, and "look" looks again.

        The edits file is read afresh, so no page undoes another's change. Returns the JSON for the page, whose `undo`
        is the body of the opposite request, or None if nothing changed.
        """
        if name == "look":
            return self.look_again().overview.as_json()
        if name not in ("change", "sync"):
            raise SettingsError(f"There is no change {name!r}.")
        overview = self._current().overview
        _require_as_shown(_checked(_Request, given), overview)
        if name == "change":
            undo = _change_edits(_checked(_EditsRequest, given), overview)
        else:
            undo = _change_sync(_checked(_SyncRequest, given), overview)
        return self._fresh().decisions() | {"undo": undo}

    def _current(self) -> Views:
        if self._look:
            return self._look
        with self._looking:
            return self._look or self.look_again()

    def _fresh(self) -> Overview:
        """Returns the kept overview, or a new one if a run has finished since it was taken.

        Taking one may read and merge recordings. While a run is going, it returns the kept one and does not wait.
        """
        with self._looking:
            look = self._current()
            return (
                look if look.overview.store.last_turn() in (look.overview.turn, None) else self.look_again()
            ).overview


def _require_as_shown(asked: _Request, overview: Overview) -> None:
    """Raises unless the project and the recordings are those that the page showed."""
    if asked.project not in (None, overview.project):
        raise PlaymillError("This address now serves another project, so nothing was changed: load this page again.")
    sessions = {each.path: each.session.name for each in overview.selection.recordings}
    if not asked.sessions.items() <= sessions.items():
        raise PlaymillError(_NOT_AS_SHOWN)


def _change_edits(asked: _EditsRequest, overview: Overview) -> dict[str, Any] | None:
    """Changes the edits file, anchoring each new edit of a shown recording. Returns the request to undo that."""
    parse = partial(edit_of, place="That edit cannot be made")
    added = list(map(parse, asked.add))
    shown = [each for each in added if each.recording in asked.sessions]
    if (anchored := with_anchors(shown, overview.snapshot.hashed_recordings)) is None:
        raise PlaymillError(_NOT_AS_SHOWN)
    with_anchor = dict(zip(shown, anchored, strict=True))
    change = Change(
        remove=list(map(parse, asked.remove)),
        add=[with_anchor.get(each, each) for each in added],
        restore=[(position, parse(each)) for position, each in asked.restore],
    )
    require_fitting_labels([*change.add, *(each for _, each in change.restore)], overview.snapshot)
    if not (undo := change_edits(change, overview.settings)):
        return None
    return {
        "remove": [each.model_dump(exclude_none=True) for each in undo.remove],
        "restore": [(position, each.model_dump(exclude_none=True)) for position, each in undo.restore],
    }


def _change_sync(asked: _SyncRequest, overview: Overview) -> dict[str, Any] | None:
    """Changes a recording's clock or lag in the edits file, and returns the request to undo that."""
    if not replace_sync(overview.clocks.names_of(asked.recording), asked.old, asked.new, overview.settings):
        return None
    return {"recording": asked.recording, "old": asked.new, "new": asked.old}


def _checked(shape: type[Given], given: object) -> Given:
    try:
        return shape.model_validate(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise SettingsError(
            f"The request's {'.'.join(map(str, first['loc'])) or 'body'} is wrong: {first['msg']}."
        ) from None


def review_app(reviewing: Reviewing, prefix: str) -> Starlette:
    async def show_page(_: Request) -> Response:
        return HTMLResponse(page(), headers=_HEADERS)

    async def answer(request: Request) -> Response:
        name, body = request.path_params["name"], await request.body()
        handle = reviewing.change if request.method == "POST" else reviewing.answer
        try:
            given = pydantic_core.from_json(body) if request.method == "POST" else request.query_params
        except ValueError:
            return _json({"error": "The request is not JSON."}, 400)
        return await run_in_threadpool(_answered, handle, name, given)

    routes = [Route("/", show_page), Route("/api/{name}", answer, methods=["GET", "POST"])]
    return Starlette(routes=[Mount(prefix, routes=routes)])


def _answered(handle: Callable[[str, Mapping[str, Any]], object], name: str, given: Mapping[str, Any]) -> Response:
    try:
        return _json(handle(name, given))
    except (PlaymillError, OSError) as error:
        return _json({"error": sentence(error)}, 400 if isinstance(error, SettingsError) else 409)


def _json(answer: object, status: int = 200) -> Response:
    return Response(as_json(answer), status, _HEADERS, "application/json")


def listen_on_usual_port(avoid: int | None = None) -> socket.socket:
    """Returns a socket that listens on the first free port from 3100 on, other than `avoid`.

    So a restart usually keeps the review page's links. If 20 ports are taken, the system chooses one.
    """
    for port in range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TRIED):
        if port != avoid:
            with suppress(SettingsError):
                return listen(port)
    return listen(0)


@contextmanager
def serving(reviewing: Reviewing, listener: socket.socket, settings: Settings) -> Iterator[str]:
    """Serves the review page on a thread until the block ends, and yields the page's address."""
    url = settings.ui.review_url or url_of(listener.getsockname()[1])
    with hosting(review_app(reviewing, path_prefix(url)), listener, url, settings.store):
        yield url
