"""One recording, to look at."""

from pathlib import Path

import numpy as np

from playmill.config.settings import Settings
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.tedd_classes import CLASS_NAMES, KEYS
from playmill.model.names import HAS_TARGET, LABEL, NO_CLASS
from playmill.model.schema import Stream
from playmill.review import drawing
from playmill.review.drawing import Picture
from playmill.sessions.session import Session, read_rows
from playmill.storage.forms import EXACT, forms_for, is_file_of
from playmill.storage.frames import open_frames, read_frames
from playmill.tables.columns import Array

_MOST_PLOTTED_ROWS = 2000
_MOST_NUMBERS_SHOWN = 3


class Footage:
    def __init__(self, session: Session, folder: Path, settings: Settings) -> None:
        self.schema, self.rows = session.sample_schema, session.rows
        self.has_frames = bool(self.schema.images)
        self._index = read_rows([session], [folder])
        shown = self.schema.images or [self.schema.main_input]
        encoding = ReadSettings.of(settings)
        self._stores = {each.name: open_frames(_best_file(session, folder, each, encoding), each) for each in shown}
        self._upside_down = settings.flip_vertical
        self._action_ahead = int(session.timing(settings.action_timing) == "previous")

    def observations(self, stream: Stream, rows: slice) -> Array:
        """Each row's newest, as it is stored."""
        return read_frames(self._stores[stream.name], self._index[stream.name][rows, -1])

    def image(self, stream: Stream, row: int, width: int) -> Picture:
        pixels = self.observations(stream, slice(row, row + 1))[0, :: -1 if self._upside_down else 1]
        return drawing.of_pixels(pixels[..., ::-1] if self.schema.channel_order == "bgr" else pixels, width)

    def frame(self, row: int, width: int) -> Picture:
        """Every image of the row, the first on top."""
        return drawing.grid([[self.image(stream, row, width)] for stream in self.schema.images])

    def labelled(self, row: int, width: int, prefix: str = "") -> Picture:
        return drawing.captioned(self.frame(row, width), f"{prefix}{row}: {self.action(row)}")

    def with_keys(self, row: int, width: int) -> Picture:
        picture = self.labelled(row, width)
        if self.schema.class_names != CLASS_NAMES or (name := self.action(row)) not in CLASS_NAMES:
            return picture
        return drawing.with_keys(picture, {key: key in name for key in KEYS})

    def plot(self, start: int, stop: int, width: int, marked: tuple[int, int] | None = None) -> Picture:
        """The first numbers of the observations, from `start` to `stop`."""
        step = -(-(stop - start) // _MOST_PLOTTED_ROWS)
        series = self.observations(self.schema.main_input, slice(start, stop, step))
        shaded = ((marked[0] - start) // step, (marked[1] - start) // step) if marked else None
        return drawing.plot(series.reshape(len(series), -1), width, shaded, width // 5)

    def action(self, row: int) -> str:
        """What was done on seeing the row."""
        acted = row + self._action_ahead
        if acted >= self.rows or not self._index[HAS_TARGET][acted]:
            return "no action"
        if LABEL in self._index:
            label = int(self._index[LABEL][acted])
            return "no class" if label == NO_CLASS else self.schema.class_name(label)
        numbers = np.concatenate([self._index[each.name][acted].ravel() for each in self.schema.targets])
        return " ".join(f"{number:.2g}" for number in numbers[:_MOST_NUMBERS_SHOWN])

    def strip(self, start: int, stop: int, count: int, width: int) -> list[Picture]:
        """Frames spread evenly over the rows, or one plot as wide as they would be."""
        if not self.has_frames:
            return [drawing.captioned(self.plot(start, stop, count * width), f"rows {start} to {stop - 1}")]
        return [
            self.labelled(row, width) for row in np.unique(np.linspace(start, stop - 1, count).astype(int)).tolist()
        ]


def _best_file(session: Session, folder: Path, stream: Stream, encoding: Encoding) -> Path:
    """What a build would take, or else what there is. A build may have converted the session since it was listed."""
    forms = (*forms_for(stream, encoding), *EXACT) if stream.is_image else EXACT
    names = [form.file_name(stream.name) for form in forms] + [
        n for n in session.checksums if is_file_of(n, stream.name)
    ]
    return next((folder / name for name in names if (folder / name).exists()), folder / names[-1])
