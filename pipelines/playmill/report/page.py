"""Joins the page, its script and its content into one file."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib import resources
from string import Template
from typing import Any


def report_page(content: Mapping[str, Any]) -> str:
    """The content reaches the page only as JSON, which the script shows as text."""
    page, style, script = (
        resources.files("playmill.report").joinpath(f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    return Template(page).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        content=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
    )
