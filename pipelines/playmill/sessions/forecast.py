"""Estimates the room and the time that reading recordings will take, from a small sample of a few."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from playmill.config.stages import Encoding
from playmill.formats.containers.video import videos_among
from playmill.formats.containers.video_sizes import bytes_of_steps, scattered_runs, shape_of
from playmill.formats.reader import Source
from playmill.formats.registry import reader_for
from playmill.model.names import FRAMES
from playmill.model.schema import Tensor
from playmill.sessions.reading import read_with_its_reader
from playmill.sessions.sink import TrialSink
from playmill.sessions.thumbnails import thumbnails
from playmill.storage.forms import Clipped, forms_for

_RECORDINGS_TO_TRY = 3
_RUNS_TO_TRY = 4
_BYTES_BESIDE_A_STEP = 550
"""About what a store keeps of a step of video besides its frame: its row, hashes, labels, sketch and split."""


class Cost(NamedTuple):
    """What it takes to store one byte of recorded observations."""

    bytes: float
    cpu_seconds: float


def cost_of(
    sources: Sequence[Source],
    encoding: Encoding,
    guard: Callable[[Source], AbstractContextManager[None]] = lambda _: nullcontext(),
) -> Cost:
    """Estimates the cost of these recordings under `encoding`. Each that is sampled is opened inside its `guard`."""
    plain = written = seconds = 0.0
    for source in sources[:: 1 + len(sources) // _RECORDINGS_TO_TRY]:
        with suppress(Exception), guard(source):  # Reading it will say what is wrong.
            videos = videos_of(source)
            own = _try_video(videos[0], source, encoding) if videos else _try_recording(source, encoding)
            plain, written, seconds = plain + own[0], written + own[1], seconds + own[2]
    return Cost(written / plain, seconds / plain) if plain else Cost(1, 0)


def _try_recording(source: Source, encoding: Encoding) -> tuple[float, float, float]:
    """Reads the start of a recording, and returns its recorded bytes, its stored bytes and the seconds it took."""
    sink, started = TrialSink(source.limits, encoding), time.process_time()
    with suppress(EOFError):  # The sink has had enough.
        read_with_its_reader(source, sink)
    sink.finish()
    return sink.plain_bytes, sink.written_bytes, time.process_time() - started


def _try_video(path: Path, source: Source, encoding: Encoding) -> tuple[float, float, float]:
    """Does the same for places all over a video, which often starts black, or in a menu."""
    image = Tensor(name=FRAMES, shape=shape_of(path, source.limits), dtype="uint8")
    form = forms_for(image, encoding)[0 if encoding.storage == "raw" else -1]
    is_video = isinstance(form, Clipped)
    runs = scattered_runs(path, source.limits, _rate_of(source), form.coded_together, form.size if is_video else None)
    steps, written, costs = 0, 0.0, []
    started = time.process_time()
    for run in islice(runs, _RUNS_TO_TRY):
        written += form.estimate(image, run.view) * run.nbytes + (0 if is_video else thumbnails(run).nbytes)
        steps += len(run)
        costs.append((time.process_time() - started) / len(run))
        started = time.process_time()
    # The first run also loads the kernels.
    return steps * image.bytes, written + steps * _BYTES_BESIDE_A_STEP, steps * statistics.median(costs[-3:])


def videos_of(source: Source) -> list[Path]:
    return [] if source.files.part else videos_among(file for _, file in source.files.beside)


def plain_bytes(source: Source) -> int:
    """Estimates the size of a recording's session with no compression, from its headers. It is 0 for a bad file."""
    with suppress(Exception):  # Reading it will say what is wrong.
        if (part := source.files.part) and part.session_bytes:
            return part.session_bytes
        if not (reader := reader_for(source)):
            return 0
        if videos := videos_of(source):
            rate, salvage = _rate_of(source), source.settings.salvage
            return sum(bytes_of_steps(each, source.limits, rate, salvage=salvage) for each in videos)
        inflated = 0 if source.is_cut else sum(member.size for member in source.members.values())
        return int((inflated or source.size) * reader.kept_share)
    return 0


def _rate_of(source: Source) -> float | None:
    reader = reader_for(source)
    return source.settings.rate or (reader.default_rate if reader else None)
