"""The commands and their flags."""

import gc
import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playmill.runtime.interpreter import tune_interpreter
from playmill_cli.interrupts import repeat_lost_interrupts
from playmill_cli.output import Output

if TYPE_CHECKING:
    from playmill.config.source import SettingsSource

app = typer.Typer(
    help="Turn a folder of gameplay recordings into a training set, and keep it up to date.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Typer's boxes show <bool> beside a flag, as if it took a value.
    pretty_exceptions_enable=False,
)

Captures = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of recordings.")]
StoreFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="Where the datasets go.")]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The settings file. Default: PLAYMILL_CONFIG, else ./playmill.toml."),
]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting. Repeat for more.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port of the UI, on 127.0.0.1.")]
VersionName = Annotated[str | None, typer.Option(metavar="NAME", help="A tag or a version. Default: the current one.")]
Browser = Annotated[bool, typer.Option(help="Open the UI in a browser.")]


def main() -> None:
    tune_interpreter()
    repeat_lost_interrupts()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for what a Windows code page lacks.
    try:
        app(prog_name="playmill")
    finally:
        gc.freeze()  # Looking through Dagster's objects at the exit would cost a second.


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("playmill"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _source(
    captures: Path | None, store: Path | None, config: Path | None, flags: list[str] | None
) -> "SettingsSource":
    from playmill.config.source import SettingsSource, parse_flag

    folders = {name: str(path) for name, path in {"captures": captures, "store": store}.items() if path}
    return SettingsSource.here(config, dict(map(parse_flag, flags or [])) | folders)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path("playmill-demo"),
    ui: Annotated[bool, typer.Option(help="Start the UI after the build.")] = True,
    port: Port = 3000,
    browser: Browser = True,
    store: StoreFolder = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Make sample recordings, build them, and open the UI on them."""
    from playmill_cli.commands import demo, run
    from playmill_cli.commands.ui import serve_ui

    with Output(as_json, on_error=run.NO_DATASET) as output:
        source = _source(None, store, demo.prepare(folder, output), flags)
        run.run(source, output, strict=False)
        demo.suggest_next_steps(folder, output)
        if ui:
            serve_ui(source, port, Output(as_json=False, quiet=as_json), browser=browser)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    captures: Captures = None,
    store: StoreFolder = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Write this file instead.")] = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Write a playmill.toml that fits the captures. Settings given here are filled in."""
    from playmill_cli.commands.init import init

    with Output(as_json) as output:
        init(folder, config, _source(captures, store, None, flags).flags, output)


@app.command()
def run(
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a rejected file or a lost cut.")] = False,
    as_json: Json = False,
) -> None:
    """Bring the dataset up to date."""
    from playmill_cli.commands import run

    with Output(as_json, on_error=run.NO_DATASET) as output:
        run.run(_source(captures, store, config, flags), output, strict=strict)


@app.command()
def ui(
    port: Port = 3000,
    browser: Browser = True,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Start the Dagster UI, the sensor and the nightly schedule."""
    from playmill_cli.commands.ui import serve_ui

    with Output(as_json) as output:
        serve_ui(_source(captures, store, config, flags), port, output, browser=browser)


@app.command()
def status(
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Show the days, recordings, verdicts, versions and disk used."""
    from playmill_cli.commands.status import status

    with Output(as_json) as output:
        status(_source(captures, store, config, flags).load(), output)


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(metavar="PATH")],
    preview: Annotated[Path | None, typer.Option(metavar="OUT.gif", help="Play a stretch with its keys.")] = None,
    rows: Annotated[str | None, typer.Option(metavar="A:B", help="Default: the worst finding, else the start.")] = None,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Show how a file or a folder is read, and whether it would pass. Exits 1 if it would not."""
    from playmill_cli.commands.inspect import inspect

    with Output(as_json) as output:
        inspect(path, preview, rows, _source(captures, store, config, flags).load(), output)


@app.command()
def trace(
    sample_id: Annotated[int, typer.Argument(metavar="SAMPLE_ID", min=0, max=2**63 - 1)],
    preview: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the sample.")] = None,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Show the file, row, day, shard and settings behind a sample."""
    from playmill_cli.commands.trace import show_trace

    with Output(as_json) as output:
        show_trace(sample_id, preview, _source(captures, store, config, flags).load(), output)


@app.command()
def review(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, metavar="N", help="On 127.0.0.1. Default: 3100, or the next that is free."),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Watch episodes in a browser, and cut their bad parts."""
    from playmill_cli.commands.review import serve_review

    with Output(as_json) as output:
        serve_review(_source(captures, store, config, flags), port, output, browser=browser)


@app.command()
def diff(
    before: Annotated[str, typer.Argument(metavar="A", help="A tag, a version's name, or its folder.")],
    after: Annotated[str, typer.Argument(metavar="B", help="Default: the current version.")] = "LATEST",
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Show what differs between two versions."""
    from playmill_cli.commands.diff import show_diff

    with Output(as_json) as output:
        show_diff(before, after, _source(captures, store, config, flags).load(), output)


@app.command()
def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it.")] = Path("playmill-report.html"),
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Write the findings and episodes as one HTML file, to share."""
    from playmill_cli.commands.review import write_report

    with Output(as_json) as output:
        write_report(out, _source(captures, store, config, flags).load(), output)


@app.command()
def export(
    layout: Annotated[str, typer.Argument(metavar="FORMAT", help="lerobot, minari, webdataset or alphacats.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder.")],
    split: Annotated[str, typer.Option(metavar="NAME", help="train, dev or test.")] = "train",
    samples_per_file: Annotated[int | None, typer.Option(min=1, metavar="N", help="Default: by format.")] = None,
    fps: Annotated[
        int | None, typer.Option(min=1, max=1000, metavar="N", help="For lerobot. Default: as timed.")
    ] = None,
    version: VersionName = None,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Write a split in another tool's layout."""
    from playmill.exports.export import Export
    from playmill_cli.commands.sharing import export_split

    with Output(as_json) as output:
        settings = _source(captures, store, config, flags).load()
        export_split(Export(layout, out, split, samples_per_file, fps), version, settings, output)


@app.command()
def push(
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as s3://bucket/name.")],
    version: VersionName = None,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Copy a version to an object store, for open_dataset(URL)."""
    from playmill_cli.commands.sharing import push_version

    with Output(as_json) as output:
        push_version(url, version, _source(captures, store, config, flags).load(), output)


@app.command()
def verify(
    repair: Annotated[bool, typer.Option("--repair", help="Make damaged files again from the recordings.")] = False,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Check every checksum. Exits 1 with the names of damaged files."""
    from playmill_cli.commands.upkeep import verify_store

    with Output(as_json) as output:
        verify_store(_source(captures, store, config, flags).load(), output, mend=repair)


@app.command()
def tag(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    version: Annotated[str | None, typer.Argument(metavar="VERSION", help="Default: the current one.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Keep a version, under a name that open_dataset takes."""
    from playmill_cli.commands.upkeep import tag_version

    with Output(as_json) as output:
        tag_version(name, version, _source(captures, store, config, flags).load(), output, delete=delete)


@app.command("gc")
def free_space(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Every version that is not current, tagged or open.")] = False,
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Remove old versions, leftovers, and sessions that nothing needs."""
    from playmill_cli.commands.upkeep import collect_garbage

    with Output(as_json) as output:
        collect_garbage(
            _source(captures, store, config, flags).load(), output, dry_run=dry_run, every_old_version=every
        )


@app.command()
def doctor(
    captures: Captures = None,
    store: StoreFolder = None,
    config: Config = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Check this machine: its GPU, disk and extras."""
    from playmill_cli.commands.doctor import doctor

    with Output(as_json) as output:
        doctor(_source(captures, store, config, flags).load(), output)
