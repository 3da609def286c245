import re

import typer

from playmill.config.settings import setting_fields
from playmill_cli.main import app


def test_the_settings_page_has_a_row_for_every_setting_and_no_other(repository):
    settings, rejections = ((repository / f"docs/{name}.md").read_text("utf-8") for name in ("settings", "rejections"))
    rows = re.findall(r"(?m)^\| (`.*?) \|", settings + rejections.partition("## Limits")[2])
    assert set(re.findall(r"`(.+?)`", " ".join(rows))) == {*setting_fields(), "limits.*"}


def test_the_commands_page_names_every_command_and_flag(repository):
    page = (repository / "docs/commands.md").read_text(encoding="utf-8")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`playmill {name}" in page
        for spellings in ([*each.opts, *each.secondary_opts] for each in command.params):
            assert not spellings[0].startswith("--") or any(flag in page for flag in spellings), spellings


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]


def test_every_link_leads_to_a_file_and_a_heading(repository):
    broken = []
    for page in [*repository.glob("*.md"), *repository.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)(.+?)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            file = page.parent / name if name else page
            if not file.exists() or (anchor and anchor not in anchors_of(file)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
