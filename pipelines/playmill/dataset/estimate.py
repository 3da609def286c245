"""How much a build would write, from the verdicts alone."""

from playmill.captures.paths import pinned_split
from playmill.dataset.manifest import Manifest
from playmill.dataset.plan import can_append_to
from playmill.dataset.tensor_file import sample_bytes
from playmill.dataset.tensors import stored_tensors, tensors_of
from playmill.merge.selection import Selection
from playmill.recipes.choose import choose_recipe, fit_recipe
from playmill.settings import Settings


def bytes_to_write(selection: Selection, base: Manifest | None, settings: Settings) -> int:
    if (schema := selection.schema) is None:
        return 0
    chosen = choose_recipe(schema, settings)
    with_reward = all(session.has_reward for _, session in selection.valid())
    tensors = tensors_of(schema, fit_recipe(chosen, schema, settings), settings, with_reward=with_reward)
    pins = {session.name: pinned_split(verdict.path) for verdict, session in selection.valid()}
    samples = {session.name: verdict.samples for verdict, session in selection.valid()}
    count = sum(samples.values())
    if base and base.tensors == tensors and can_append_to(base, schema, chosen, settings):
        stay = [each for each in base.sources if each.session in pins]
        kept = sum(each.samples for each in stay if not (pin := pins[each.session]) or each.episodes.keys() <= {pin})
        shard_samples = [shard.samples for shard in base.shards]
        # At worst, every sample that has gone was in a shard of its own, and that is written again.
        rewritten = sum(sorted(shard_samples, reverse=True)[: sum(shard_samples) - kept])
        count -= max(0, kept - rewritten)
    return count * sample_bytes(stored_tensors(tensors, settings))
