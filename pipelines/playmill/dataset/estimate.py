"""How much a build would write, from the verdicts alone."""

from playmill.dataset.manifest import Manifest
from playmill.dataset.plan import can_append_to
from playmill.dataset.tensor_file import sample_bytes
from playmill.dataset.tensors import stored_tensors, tensors_of
from playmill.merge.selection import Selection
from playmill.recipes.choose import choose_recipe, fit_recipe
from playmill.settings import Settings


def bytes_to_write(selection: Selection, latest: Manifest | None, settings: Settings) -> int:
    if (schema := selection.schema) is None:
        return 0
    chosen = choose_recipe(schema, settings)
    tensors = tensors_of(schema, fit_recipe(chosen, schema, settings), settings, with_reward=False)
    samples = {session.name: verdict.samples for verdict, session in selection.valid()}
    count = sum(samples.values())
    if settings.mode == "append" and latest and can_append_to(latest, schema, chosen, settings):
        kept = sum(source.samples for source in latest.sources if source.session in samples)
        shard_samples = [shard.samples for shard in latest.shards]
        # At worst, every sample that has gone was in a shard of its own, and that is written again.
        rewritten = sum(sorted(shard_samples, reverse=True)[: sum(shard_samples) - kept])
        count -= max(0, kept - rewritten)
    return count * sample_bytes(stored_tensors(tensors, settings))
