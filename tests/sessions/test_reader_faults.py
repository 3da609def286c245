"""What happens when a reader meets something that it did not foresee."""

import errno
from concurrent.futures import CancelledError
from dataclasses import replace

import pytest

from playmill.formats.registry import readers
from playmill.sessions.survey import look_at, recordings_at


@pytest.fixture(params=["recognises", "read"])
def fail_with(request, project, monkeypatch):
    """Make one step of the T.E.D.D. reader raise an error on odd.npz, beside a good file."""
    project.record("good.npz", seed=0)
    project.record("odd.npz", seed=1)
    reader = readers()["tedd"]

    def install(error):
        def step(source, *arguments):
            if error and source.path.name == "odd.npz":
                raise error
            return getattr(reader, request.param)(source, *arguments)

        monkeypatch.setitem(readers(), "tedd", replace(reader, **{request.param: step}))

    return install


def test_an_unforeseen_error_rejects_that_file_alone(project, fail_with):
    fail_with(ZeroDivisionError("division by zero"))
    assert {sample["recording"] for sample in project.samples()} == {"good.npz"}
    verdict = project.verdicts()["odd.npz"]
    assert verdict.status == "rejected"
    assert verdict.code == "reader_failed"
    assert "ZeroDivisionError: division by zero" in verdict.reason


def test_playmill_debug_lets_the_error_through(project, fail_with, monkeypatch):
    fail_with(ZeroDivisionError())
    monkeypatch.setenv("PLAYMILL_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        project.build()
    (capture,) = recordings_at(project.captures / "odd.npz", project.settings())
    with pytest.raises(ZeroDivisionError):
        look_at(capture, project.settings(), lambda _: None)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), CancelledError()], ids=repr)
def test_a_fault_of_the_machine_stops_the_run_and_is_not_held_against_the_file(project, fail_with, error):
    fail_with(error)
    with pytest.raises(type(error)):
        project.build()
    fail_with(None)
    assert project.verdicts()["odd.npz"].status == "valid"
