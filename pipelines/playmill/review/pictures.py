"""The pictures that the assets show in Dagster, and the previews of the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from playmill.build.plan import Plan
from playmill.config.settings import Settings
from playmill.model.names import INDEX, SOURCE
from playmill.model.schema import Stream
from playmill.recipes.transforms import Normalizer
from playmill.review import drawing
from playmill.review.drawing import Picture
from playmill.review.footage import Footage
from playmill.sessions.selection import Verdict
from playmill.sessions.session import LAYOUT, Session, find_session
from playmill.storage.store import Store
from playmill.tables.columns import Array

_MOST_RECORDINGS, _FRAMES_EACH, _TILE_WIDTH = 6, 5, 144
_MOST_CLASSES = 20
MOST_FRAMES = 300
_GIF_WIDTH, _STEP_WIDTH = 480, 240
_FRAME_MILLISECONDS = 100
_MOST_STEPS = 8


def contact_sheet(verdicts: Sequence[Verdict], store: Store, settings: Settings) -> Picture | None:
    """A row for each of a few recordings, spread over the day."""
    readable = [
        (verdict.path, verdict.session) for verdict in verdicts if verdict.session and verdict.session.layout == LAYOUT
    ]
    rows = []
    for path, session in readable[:: -(-len(readable) // _MOST_RECORDINGS) or 1]:
        strip = Footage(session, store.sessions / session.name, settings).strip(
            0, session.rows, _FRAMES_EACH, _TILE_WIDTH
        )
        rows += [[drawing.heading(path, _FRAMES_EACH * _TILE_WIDTH)], strip]
    return drawing.grid(rows) if rows else None


def class_chart(classes: Mapping[str, Mapping[str, int]]) -> Picture | None:
    """Percentages of each split, for the commonest classes."""
    if not classes:
        return None
    commonest = sorted(classes["train"], key=lambda name: -classes["train"][name])[:_MOST_CLASSES]
    return drawing.bars(
        {
            split: {name: count / sum(counts.values()) for name, count in counts.items() if name in commonest}
            for split, counts in classes.items()
            if any(counts.values())
        }
    )


def before_and_after(plan: Plan, settings: Settings) -> Picture | None:
    """The first sample's newest frame, for each image."""
    samples, width = plan.merged.samples, 2 * _TILE_WIDTH
    session = find_session(plan.store, plan.merged.summary.sources[samples[SOURCE][0]].session)
    if not plan.schema.images or not isinstance(session, Session):
        return None
    footage, row = Footage(session, plan.store.sessions / session.name, settings), int(samples[INDEX][0])
    rows = []
    for image in plan.schema.images:
        (stored,) = footage.observations(image, slice(row, row + 1))
        result = Normalizer(image, plan.recipe.transforms[image.name]).one(stored)
        after = f"after: {'x'.join(map(str, result.shape))}, from {result.min():.3g} to {result.max():.3g}"
        before = drawing.captioned(footage.image(image, row, width), f"{image.name}, before")
        rows.append([before, drawing.captioned(drawing.of_tensor(result, width), after)])
    return drawing.grid(rows)


def save_stretch(footage: Footage, rows: range, file: Path) -> None:
    """A long stretch is played faster."""

    def shown(row: int) -> drawing.Picture:
        if footage.has_frames:
            return footage.with_keys(row, _GIF_WIDTH)
        return drawing.captioned(
            footage.plot(rows.start, rows.stop, _GIF_WIDTH, (row, row + 1)), f"{row}: {footage.action(row)}"
        )

    first, *rest = map(shown, rows[:: -(-len(rows) // MOST_FRAMES)])
    first.save(file, "gif", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)


def save_sample(inputs: Mapping[Stream, Array], title: str, file: Path) -> None:
    """Each input as the model gets it, oldest step first."""
    rows = [[drawing.heading(title, 3 * _STEP_WIDTH)]]
    for stream, values in inputs.items():
        name = stream.name
        if stream.is_image:
            steps = list(enumerate(values))[-_MOST_STEPS:]
            rows.append(
                [drawing.captioned(drawing.of_tensor(step, _STEP_WIDTH), f"{name}[{at}]") for at, step in steps]
            )
        else:
            rows.append([drawing.captioned(drawing.plot(values.reshape(-1, 1), 3 * _STEP_WIDTH, height=120), name)])
    drawing.grid(rows).save(file, "png")
