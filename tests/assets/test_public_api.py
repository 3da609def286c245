"""Only internals.py may use Dagster's private API, so that an upgrade of Dagster has one file to check."""

import ast
import inspect
from importlib import resources

import dagster as dg
from dagster._annotations import is_public


def private_uses(file):
    """Lists the imports of anything but `dagster` itself, and the instance's members that are not marked public."""
    uses = set()
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
            uses |= {module for module in modules if module.startswith(("dagster.", "dagster_"))}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith(("instance", "DagsterInstance")):
            member = inspect.getattr_static(dg.DagsterInstance, node.attr, None)
            if not (member and is_public(member)):
                uses.add(node.attr)
    return uses


def test_only_one_module_uses_dagsters_private_api():
    files = [file for file in resources.files("playmill_assets").iterdir() if file.name.endswith(".py")]
    uses = {file.name: found for file in files if (found := private_uses(file))}
    assert {"dagster._core.launcher", "event_log_storage"} < uses.pop("internals.py")
    assert uses == {}
