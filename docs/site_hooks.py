"""Lays the manual's site out like the repository, so that the same relative links work in both.

MkDocs then checks every link itself, including those that lead out of docs/. See mkdocs.yml.
"""

import json
import posixpath
import re
from pathlib import Path

from jinja2 import Environment
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parent.parent
ROOT_PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
SOURCE_FOLDERS = ["pipelines", "assets", "cli", "examples", "benchmarks"]
SOURCE_SUFFIXES = {".py", ".js", ".html", ".toml", ".ipynb"}
LINK = re.compile(r"\]\(([\w./-]+)[#)]")
POINTER = re.compile(r"\b(docs/[\w-]+\.md)(?:#([\w-]+))?")

log = get_plugin_logger("manual")


class Listing(File):
    """A page that shows a file or a folder of the repository, such as an example that the manual links to."""

    def __init__(self, path: str, config: MkDocsConfig) -> None:
        super().__init__(path, None, config.site_dir, False, dest_uri=f"{path}.html")
        self.inclusion = InclusionLevel.NOT_IN_NAV
        self.content_string = f"---\nsearch: {{exclude: true}}\n---\n# `{path}`\n\n{as_markdown(ROOT / path)}"

    def is_documentation_page(self) -> bool:
        return True


def as_markdown(path: Path) -> str:
    """Returns a folder as a list of links, a notebook as its cells, and any other file as a block of code."""
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
        return "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(f"````python\n{source}\n````" if kind == "code" else source for kind, source in cells)
    return text if path.suffix == ".md" else f"````{path.suffix[1:]}\n{text}\n````"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Puts the manual under docs/, and adds the root's pages and every other file that a page links to."""
    manual = [file for file in files if file.src_dir == config.docs_dir]
    for file in manual:
        files.remove(file)
    for path in ROOT_PAGES + [f"docs/{file.src_uri}" for file in manual if file.inclusion.is_included()]:
        files.append(File(path, str(ROOT), config.site_dir, False, inclusion=InclusionLevel.INCLUDED))

    unread = list(files.documentation_pages())
    while unread:
        page = unread.pop()
        for link in LINK.findall(page.content_string):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(page.src_uri), link))
            if path not in files.src_uris and not path.startswith(("..", "/")) and (ROOT / path).exists():
                unread.append(Listing(path, config))
                files.append(unread[-1])
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Adapts a page that is written for GitHub."""
    # Python-Markdown nests a list only if it is indented by four spaces. The first group passes over blocks of code.
    markdown = re.sub(r"(?ms)(^```.*?^```)|^ {2,3}(?=- )", lambda found: found[1] or "    ", markdown)
    # docs/api.md keeps mkdocstrings' `:::` lines in comments, so that GitHub does not show them.
    return re.sub(r"(?ms)^<!-- (::: .+?) -->$", r"\1", markdown)


def on_env(env: Environment, files: Files, **_: object) -> None:
    """Warns of each `docs/page.md#anchor` in the source's messages and docstrings that leads nowhere."""
    anchors = {file.src_uri: file.page.present_anchor_ids for file in files.documentation_pages()}
    sources = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    for source in (path for path in sources if path.suffix in SOURCE_SUFFIXES):
        for pointer in POINTER.finditer(source.read_text(encoding="utf-8")):
            page, anchor = pointer.groups()
            if page not in anchors or (anchor and anchor not in anchors[page]):
                log.warning("%s points to %s, which does not exist.", source.relative_to(ROOT), pointer[0])
