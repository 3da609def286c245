import json

from playmill.dataset.trace import trace
from playmill.settings import Settings
from playmill.store import Store
from playmill_cli.output import Output


def show_trace(sample_id: int, settings: Settings, output: Output) -> None:
    found = trace(Store(settings.store), sample_id)
    output.answer(found)
    output.say(f"Sample {sample_id} is row {found['index']} of {found['recording']}", "bold")
    output.table((name, value if isinstance(value, str) else json.dumps(value)) for name, value in found.items())
