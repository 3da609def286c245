"""The pictures that the assets show in Dagster."""

from collections.abc import Mapping, Sequence

from playmill.dataset.plan import Plan
from playmill.merge.samples import INDEX, SOURCE
from playmill.pictures import drawing
from playmill.pictures.drawing import Picture
from playmill.pictures.footage import Footage
from playmill.recipes.normalizer import Normalizer
from playmill.schema import FRAMES
from playmill.sessions.session import Session, find_session
from playmill.sessions.verdict import Verdict
from playmill.settings import Settings
from playmill.store import Store

_MOST_RECORDINGS, _FRAMES_EACH, _TILE_WIDTH = 6, 5, 144
_MOST_CLASSES = 20


def contact_sheet(verdicts: Sequence[Verdict], store: Store, settings: Settings) -> Picture | None:
    """A row for each of a few recordings, spread over the day."""
    readable = [(verdict.path, verdict.session) for verdict in verdicts if verdict.session]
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


def before_and_after(plan: Plan) -> Picture | None:
    """The first sample's newest frame."""
    samples, width = plan.merged.samples, 2 * _TILE_WIDTH
    session = find_session(plan.store, plan.merged.summary.sources[samples[SOURCE][0]].session)
    if FRAMES not in samples or not isinstance(session, Session):
        return None
    footage, row = Footage(session, plan.store.sessions / session.name, plan.settings), int(samples[INDEX][0])
    result = Normalizer(footage.tensor, plan.recipe.transforms[FRAMES]).one(footage.observation(row))
    after = f"after: {'x'.join(map(str, result.shape))}, from {result.min():.3g} to {result.max():.3g}"
    return drawing.grid(
        [
            [
                drawing.captioned(footage.frame(row, width), "before"),
                drawing.captioned(drawing.of_tensor(result, width), after),
            ]
        ]
    )
