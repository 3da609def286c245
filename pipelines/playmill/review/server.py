"""Serves the review page and its JSON API, from an `Overview` that is taken again after a run or on request."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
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
from playmill.edits.file import add_edit, edit_of, remove_edit, replace_clock
from playmill.edits.placing import with_anchor
from playmill.model.clock import Clock
from playmill.model.errors import PlaymillError, SettingsError, sentence
from playmill.model.records import Record
from playmill.review.address import DEFAULT_PORT, path_prefix, url_of
from playmill.review.hosting import hosting, listen
from playmill.review.overview import Overview
from playmill.review.report import as_json, page
from playmill.review.views import Views
from playmill.runtime.progress import Progress

_MOST_STEPS_AT_ONCE, _MOST_CONTROLS_AT_ONCE = 64, 4096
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


class _Change(Record):
    edit: dict[str, Any]
    """The fields of an `Edit`, or for "sync" those of a `_ClockChange`."""
    session: str | None = None
    """The session of the recording that the page showed. It is given for a new edit, and for a nudged clock."""
    project: str | None = None
    """The `Overview.project` that the page was loaded with. A change is refused if another project is served now."""


class _ClockChange(Record):
    """A recording's whole clock before and after, and not a difference, so that sending it twice shifts it once."""

    recording: str
    old: Clock | None
    new: Clock | None


class Reviewing:
    def __init__(self, source: SettingsSource, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self._looking = threading.RLock()
        self._look: Views | None = None
        self._turn: str | None = None

    def look_again(self) -> Views:
        with self._looking:
            self._look = Views(Overview.take(self._source.load(), self._progress, "`playmill review`"))
            self._turn = self._look.overview.store.last_turn()
            return self._look

    def answer(self, name: str, given: Mapping[str, Any]) -> object:
        if name in ("overview", "edits"):
            return self._fresh().as_json() if name == "overview" else self._fresh().decisions()
        views, asked = self._current(), _checked(_Question, dict(given))
        session = views.session(asked.session)
        if not (rows := range(asked.start, min(asked.stop, session.rows))):
            raise SettingsError(f"That recording has the rows 0 to {session.rows - 1}.")
        match name:
            case "strip":
                return views.strip(session.name, rows)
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
        """Handles a POST from the page: "add", "remove" and "sync" change the edits file, and "look" looks again.

        The edits file is read afresh, so no page undoes another's change. Returns the JSON for the page.
        """
        if name == "look":
            return self.look_again().overview.as_json()
        overview, asked = self._current().overview, _checked(_Change, given)
        if asked.project not in (None, overview.project):
            raise PlaymillError(
                "This address now serves another project, so nothing was changed: load this page again."
            )
        if name == "sync":
            changed = _change_clock(_checked(_ClockChange, asked.edit), asked.session, overview)
            return self._fresh().decisions() | {"changed": asked.edit if changed else None}
        edit = edit_of(asked.edit, "That edit cannot be made")
        if name == "remove":
            changed = remove_edit(edit, overview.settings)
        elif name == "add":
            if asked.session:
                is_as_shown = _is_as_shown(edit.recording, asked.session, overview)
                anchored = with_anchor(edit, overview.snapshot.hashed_recordings) if is_as_shown else None
                if not anchored:
                    raise PlaymillError("Those rows are not in the dataset as it now is: load this page again.")
                edit = anchored
            changed = add_edit(edit, overview.settings)
        else:
            raise SettingsError(f"There is no change {name!r}.")
        return self._fresh().decisions() | {"changed": edit.model_dump(exclude_none=True) if changed else None}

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
            return (look if look.overview.store.last_turn() in (self._turn, None) else self.look_again()).overview


def _is_as_shown(path: str | None, session: str, overview: Overview) -> bool:
    return any(each.path == path and each.session.name == session for each in overview.selection.recordings)


def _change_clock(asked: _ClockChange, session: str | None, overview: Overview) -> bool:
    if session and not _is_as_shown(asked.recording, session, overview):
        raise PlaymillError("That recording is not in the dataset as the page shows it: load this page again.")
    return replace_clock(overview.clocks.names_of(asked.recording), asked.old, asked.new, overview.settings)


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
