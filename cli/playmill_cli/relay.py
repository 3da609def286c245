"""The process that `playmill.build` starts. It runs `playmill run`, and sends the output to its caller as events.

`playmill.building.process` is the other side, and describes the pipes.
"""

import gc
import itertools
import json
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from playmill.building.process import EVENT_MARK
from playmill.model.errors import PlaymillError, SettingsError, printable, sentence
from playmill.runtime.interpreter import tune_interpreter
from playmill.runtime.interrupt import interrupt_main_thread
from playmill.runtime.progress import Advance
from playmill_cli.interrupts import repeat_lost_interrupts
from playmill_cli.output import Output

_SECONDS_BETWEEN_ADVANCES = 0.05


class _Relay(Output):
    """An `Output` that prints nothing, and writes an event to a pipe for each call."""

    def __init__(self, pipe: IO[str]) -> None:
        super().__init__(as_json=True)
        self._pipe, self._sending, self._numbers = pipe, threading.RLock(), itertools.count()

    def send(self, *event: object) -> None:
        with self._sending, suppress(OSError):  # If the caller has died, the build is being stopped already.
            self._pipe.write(f"{EVENT_MARK}{json.dumps(event)}\n")
            self._pipe.flush()

    def answer(self, result: Mapping[str, Any]) -> None:
        self.send("answer", result)

    def say(self, line: str = "", style: str = "") -> None:
        self.send("say", line)

    def table(self, rows: Iterable[Sequence[object]]) -> None:
        self.send("table", [[str(cell) for cell in row] for row in rows])

    def note(self, message: str, style: str = "") -> None:
        self.send("note", printable(message))

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Advance]:
        number, unsent, sent_at = next(self._numbers), 0, 0.0

        def advance(amount: int) -> None:
            nonlocal unsent, sent_at
            with self._sending:
                unsent += int(amount)
                if time.monotonic() - sent_at >= _SECONDS_BETWEEN_ADVANCES:
                    self.send("advance", number, unsent)
                    unsent, sent_at = 0, time.monotonic()

        self.send("start", number, description, int(total))
        yield advance
        self.send("advance", number, unsent)
        self.send("finish", number)


def main() -> None:
    tune_interpreter()
    repeat_lost_interrupts()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A caller that ignores Ctrl-C passes that on.
    # The pipes move to descriptors of their own, out of the way of a user's function that prints or reads.
    from_caller, relay = os.fdopen(os.dup(0), "rb", buffering=0), _Relay(os.fdopen(os.dup(1), "w", encoding="utf-8"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        request = json.loads(from_caller.readline())
        threading.Thread(target=_stop_when_asked, args=(from_caller,), daemon=True).start()
        _run(request, relay)
    except KeyboardInterrupt:
        relay.send("error", "The build was stopped. The next build goes on from here.", False, None)
    except (PlaymillError, OSError) as error:
        # An error's cause is the exception that a user's own function raised.
        cause = error.__cause__ and "".join(traceback.format_exception(error.__cause__))
        relay.send("error", printable(sentence(error)), isinstance(error, SettingsError), cause)
    except Exception as error:
        relay.send("error", f"playmill met a fault of its own ({error!r}).", False, traceback.format_exc())
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()  # Collecting garbage among Dagster's objects at exit would take a second.


def _run(request: Mapping[str, Any], output: Output) -> None:
    from playmill.config.source import SettingsSource
    from playmill_cli.commands.run import run

    source = SettingsSource(Path(request["folder"]), request["file"] and Path(request["file"]), request["flags"])
    run(source, output, strict=request["strict"])


def _stop_when_asked(from_caller: IO[bytes]) -> None:
    from_caller.read(1)
    interrupt_main_thread()


if __name__ == "__main__":
    main()
