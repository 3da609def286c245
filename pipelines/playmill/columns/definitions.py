"""Turns the `columns.*` settings into definitions, each with a hash that changes whenever its values may."""

import ast
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from playmill.config.settings import function_in, is_table
from playmill.config.source import FILE_NAME
from playmill.config.stages import ColumnSettings
from playmill.model.errors import SettingsError
from playmill.model.records import Record, content_name
from playmill.recipes.function import source_file
from playmill.storage.files import file_hash

RETURN_TO_GO = "return_to_go"
Kind = Literal["function", "table", "built-in", "recorded", "none"]
"""Where a column comes from. An empty setting gives "none", which leaves out that key of a recorder's `info`."""
_LOOKUPS_BY_TEXT = {"globals", "vars", "locals", "eval", "exec", "__name__"}
_WEIGHTS = {".bin", ".ckpt", ".gguf", ".h5", ".joblib", ".keras", ".onnx", ".pkl", ".pt", ".pth", ".safetensors"}
_DATA = _WEIGHTS | {".csv", ".json", ".npy", ".npz", ".parquet", ".yaml", ".yml"}
_MOST_NAMED_FOLDERS = 4  # In one path. A link to a folder above would otherwise be followed for ever.
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Definition(Record):
    """How one column is made. Its serialised fields go into the version's hash, so the path is left out."""

    name: str
    kind: Kind
    content: str
    """A hash of the function's code or of the table's bytes, or else the name of the built-in or the member."""
    reference: str = Field(exclude=True)
    """The setting's value."""

    @property
    def source(self) -> str:
        """Where the values come from, in words."""
        if self.kind in ("function", "table"):
            return f"the {self.kind} {Path(self.reference).name} ({self.content[:8]})"
        return f"the {'recorded member' if self.kind == 'recorded' else self.kind} {self.reference}"


def define_columns(settings: ColumnSettings) -> list[Definition]:
    """Returns the definitions in the order of their names. It runs none of the user's code, which may load a model."""
    return [_define(name, reference) for name, reference in sorted(settings.columns.items())]


def _define(name: str, reference: str) -> Definition:
    if function_in(reference):
        return Definition(name=name, kind="function", content=code_hash(name, reference), reference=reference)
    if is_table(reference):
        if not Path(reference).is_file():
            raise SettingsError(f"columns.{name} names the table {reference}, which was not found: mend the path.")
        return Definition(name=name, kind="table", content=file_hash(Path(reference)), reference=reference)
    kind: Kind = "none" if not reference else "built-in" if reference == RETURN_TO_GO else "recorded"
    return Definition(name=name, kind=kind, content=reference, reference=reference)


def code_hash(name: str, reference: str) -> str:
    """Returns a hash of a function's file, the files beside it that it imports, and the weights or data that they name.

    Comments do not count, and nor do the file's other functions unless this one can reach them. So editing a cheap
    column does not run an expensive one again.
    """
    file, function = source_file(reference, f"columns.{name}"), reference.rpartition(":")[2]
    kept = _without_unused(_parse(file), function)
    helpers: dict[Path, ast.Module] = {}
    waiting = list(_imported_files(kept, file.parent))
    while waiting:
        if (helper := waiting.pop()) not in helpers:
            helpers[helper] = _parse(helper)
            waiting += _imported_files(helpers[helper], file.parent)
    data = sorted(_named_data([kept, *helpers.values()], file.parent))
    data_hashes = (_hash_as_of(each, each.stat().st_ctime_ns, each.stat().st_mtime_ns) for each in data)
    return content_name(function, ast.unparse(kept), sorted(map(ast.unparse, helpers.values())), *data_hashes)


def _named_data(modules: Sequence[ast.Module], folder: Path) -> set[Path]:
    """Returns the files of weights or data that the modules' strings name, and the weights in the folders they name.

    A path counts from `folder`, from the project's folder around it, or from a folder that other strings name, as in
    `Path("runs") / "first" / "best.pt"`. The current folder is left out, so that every process gets the same hash.
    """
    constants = (each.value for module in modules for each in ast.walk(module) if isinstance(each, ast.Constant))
    texts = {os.path.expanduser(each) for each in constants if isinstance(each, str) and each.strip("./\\")}  # noqa: PTH111
    project = next((each for each in (folder, *folder.parents) if (each / FILE_NAME).is_file()), folder)
    folders, deepest = set[Path](), {folder, project}
    for _ in range(_MOST_NAMED_FOLDERS):
        # Unlike Path's methods, these functions accept a string that is too long to be a path.
        deepest = {place / each for place in deepest for each in texts if os.path.isdir(place / each)}  # noqa: PTH112
        folders |= deepest
    names = [each for each in texts if Path(each).suffix.lower() in _DATA]
    named = {place / each for place in (folder, project, *folders) for each in names}
    inside = {each for place in folders for each in place.glob("*") if each.suffix.lower() in _WEIGHTS}
    return set(filter(os.path.isfile, named | inside))


@lru_cache(64)
def _hash_as_of(file: Path, *times: int) -> str:
    """Hashes a file once for each set of its `times`, since weights may take gigabytes."""
    return file_hash(file)


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise SettingsError(f"{file} is not valid Python ({error}): mend it.") from None


def _without_unused(module: ast.Module, function: str) -> ast.Module:
    """Returns the module without the functions and classes that neither `function` nor its other statements name."""
    unused = [each for each in module.body if isinstance(each, _Definition) and not each.decorator_list]
    while True:
        kept = ast.Module([each for each in module.body if each not in unused], [])
        named = {function, *(each.id for each in ast.walk(kept) if isinstance(each, ast.Name))}
        if named & _LOOKUPS_BY_TEXT:
            return module
        if not any(each.name in named for each in unused):
            return kept
        unused = [each for each in unused if each.name not in named]


def _imported_files(module: ast.Module, folder: Path) -> Iterator[Path]:
    """Yields the Python files of the modules and packages that the module imports from `folder`, or from around it."""
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            named = [node.module] if isinstance(node, ast.ImportFrom) and node.module else [a.name for a in node.names]
            for top in (each.partition(".")[0] for each in named):
                around = [each for each in (folder, *folder.parents) if (each / "__init__.py").exists()]
                package = next((each for each in around if each.name == top), folder / top)
                yield from (each for each in (folder / f"{top}.py", *package.rglob("*.py")) if each.is_file())
