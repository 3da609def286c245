"""What one sample holds, for its readers and in its shard."""

from playmill.dataset.manifest import FRAME_FILE, FRAME_NUMBERS, MAP_HIDDEN
from playmill.dataset.tensor_file import in_file_order
from playmill.recipes.resolve import Recipe
from playmill.schema import FRAMES, REWARD, Schema, Tensor
from playmill.settings import Settings


def tensors_of(schema: Schema, recipe: Recipe, settings: Settings, *, with_reward: bool) -> list[Tensor]:
    steps = (schema.window * settings.stack,) if schema.stack_axis else ()
    inputs = [
        Tensor(name=name, shape=(*steps, *transform.shape), dtype=transform.dtype.name)
        for name, transform in recipe.transforms.items()
    ]
    reward = [Tensor(name=REWARD, shape=(), dtype="float32")] if with_reward else []
    return in_file_order([*inputs, *schema.targets, *reward])


def links_frames(tensors: list[Tensor], settings: Settings) -> bool:
    return settings.storage == "raw" and any(tensor.name == FRAMES for tensor in tensors)


def stored_tensors(tensors: list[Tensor], settings: Settings) -> list[Tensor]:
    if not links_frames(tensors, settings):
        return tensors
    steps = next(tensor.shape[0] for tensor in tensors if tensor.name == FRAMES)
    return in_file_order(
        [
            *(tensor for tensor in tensors if tensor.name != FRAMES),
            Tensor(name=FRAME_FILE, shape=(), dtype="int64"),
            Tensor(name=FRAME_NUMBERS, shape=(steps,), dtype="int32"),
            Tensor(name=MAP_HIDDEN, shape=(), dtype="bool"),
        ]
    )
