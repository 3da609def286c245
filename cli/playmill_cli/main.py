"""Declares the commands and their flags. Each imports its work only when it runs, so that `--help` stays quick."""

import gc
import io
import sys
from collections.abc import Callable, Mapping
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playmill.runtime.interpreter import tune_interpreter
from playmill_cli.interrupts import repeat_lost_interrupts
from playmill_cli.output import NO_DATASET, Output

if TYPE_CHECKING:
    from playmill.config.source import SettingsSource

app = typer.Typer(
    help="Turn a folder of gameplay recordings into a training set, and keep it up to date.",
    epilog="Start with `playmill init --captures FOLDER`, and then `playmill run`. If you have no recordings yet, "
    "try `playmill demo`. `playmill COMMAND --help` explains a command.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Typer's boxes show <bool> beside a flag, as if it took a value.
    pretty_exceptions_enable=False,
)

Captures = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Your folder of recordings. Default: as in the settings, else ./captures."),
]
StoreFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the datasets go. Default: as in the settings, else ./store.")
]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The settings file. Default: PLAYMILL_CONFIG, else ./playmill.toml."),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting, as in --set rate=10. Repeat it for more. `playmill settings` lists them.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port of Dagster's UI, on 127.0.0.1.")]
VersionName = Annotated[str | None, typer.Option(metavar="NAME", help="A tag or a version. Default: the current one.")]
Browser = Annotated[bool, typer.Option(help="Open the UI in a browser.")]


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # Typer imports pydantic to parse any flag, which would double the time.
        print(_version())
        return
    tune_interpreter()
    repeat_lost_interrupts()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for what a Windows code page lacks.
    try:
        app(prog_name="playmill")
    finally:
        gc.freeze()  # Collecting garbage among Dagster's objects at exit would take a second.


def _version() -> str:
    from importlib.metadata import version

    return version("playmill")


def _print_version(asked: bool) -> None:
    if asked:
        print(_version())
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print playmill's version number.")
    ] = False,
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
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")] = Path("playmill-demo"),
    ui: Annotated[bool, typer.Option(help="Start `playmill ui` after the build.")] = True,
    port: Port = 3000,
    browser: Browser = True,
    store: StoreFolder = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Make sample recordings, build their dataset, and open the UI."""
    from playmill_cli.commands import demo, run
    from playmill_cli.commands.ui import serve_ui

    with Output(as_json, on_error=NO_DATASET) as output:
        source = _source(None, store, demo.prepare(folder, output), flags)
        run.run(source, output, strict=False)
        demo.suggest_next_steps(folder, output)
        if ui:
            serve_ui(source, port, Output(as_json=False, quiet=as_json), browser=browser)


@app.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where to write playmill.toml. Name your recordings with --captures.")
    ] = Path(),
    captures: Captures = None,
    store: StoreFolder = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write this file in place of DIR/playmill.toml.")
    ] = None,
    flags: Set = None,
    as_json: Json = False,
) -> None:
    """Write a playmill.toml that suits your recordings.

    For example: playmill init --captures ~/recordings

    Any setting that you give with --captures, --store or --set is written into the file too.
    """
    from playmill_cli.commands.init import init

    with Output(as_json) as output:
        init(folder, config, _source(captures, store, None, flags).flags, output)


@app.command()
def settings(
    word: Annotated[str, typer.Argument(metavar="WORD", help="List only the settings that mention it.")] = "",
    as_json: Json = False,
) -> None:
    """List every setting, with its meaning."""
    from playmill_cli.commands.settings import list_settings

    with Output(as_json) as output:
        list_settings(word, output)


def project_command(name: str, on_error: Mapping[str, object] | None = None) -> Callable[[Callable[..., None]], None]:
    """Returns a decorator that registers the command `name`, with the flags that all commands on a project share.

    The decorated function takes a `SettingsSource` and an `Output`, and then its own arguments and flags. `on_error` is
    what `--json` prints, beside the key `error`, if the command fails.
    """

    def register(function: Callable[..., None]) -> None:
        def command(
            *,
            captures: Captures = None,
            store: StoreFolder = None,
            config: Config = None,
            flags: Set = None,
            as_json: Json = False,
            **own_arguments: object,
        ) -> None:
            with Output(as_json, on_error=on_error) as output:
                function(_source(captures, store, config, flags), output, **own_arguments)

        # Typer reads a command's flags from its signature and its annotations.
        own, shared = list(signature(function).parameters.values()), list(signature(command).parameters.values())
        parameters = [*own[2:], *shared[:-1]]
        vars(command)["__signature__"] = Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name, help=function.__doc__)(command)

    return register


@project_command("run", NO_DATASET)
def run(
    source: "SettingsSource",
    output: Output,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Exit with 1 if a recording is rejected, or a cut or label matches nothing."),
    ] = False,
) -> None:
    """Build the dataset, or bring it up to date."""
    from playmill_cli.commands import run

    run.run(source, output, strict=strict)


@project_command("ui")
def ui(source: "SettingsSource", output: Output, port: Port = 3000, browser: Browser = True) -> None:
    """Open Dagster's UI, and build as new recordings arrive."""
    from playmill_cli.commands.ui import serve_ui

    serve_ui(source, port, output, browser=browser)


@project_command("status")
def status(source: "SettingsSource", output: Output) -> None:
    """List the recordings, the dataset's versions and the disk used."""
    from playmill_cli.commands.status import status

    status(source.load(), output)


@project_command("inspect")
def inspect(
    source: "SettingsSource",
    output: Output,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A recording, or a folder of them.")],
    preview: Annotated[
        Path | None, typer.Option(metavar="OUT.gif", help="Save 100 rows as an animation, with their controls.")
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(metavar="A:B", help="The rows for --preview. Default: at the worst finding, else the start."),
    ] = None,
) -> None:
    """Show how a recording is read, and whether it is valid.

    It needs no store, and exits with 1 if a recording would be rejected.
    """
    from playmill_cli.commands.inspect import inspect

    inspect(path, preview, rows, source.load(), output)


@project_command("trace")
def trace(
    source: "SettingsSource",
    output: Output,
    sample_id: Annotated[
        int,
        typer.Argument(
            metavar="SAMPLE_ID", min=0, max=2**63 - 1, help="A sample_id from a batch or from Dataset.labels."
        ),
    ],
    preview: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Save a picture of the sample, as the model gets it.")
    ] = None,
) -> None:
    """Show which recording and row a sample came from."""
    from playmill_cli.commands.trace import show_trace

    show_trace(sample_id, preview, source.load(), output)


@project_command("review")
def review(
    source: "SettingsSource",
    output: Output,
    port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, metavar="N", help="The page's port, on 127.0.0.1. Default: 3100, or the next free one."
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Watch your recordings in a browser, and cut or label them."""
    from playmill_cli.commands.review import serve_review

    serve_review(source, port, output, browser=browser)


@project_command("diff")
def diff(
    source: "SettingsSource",
    output: Output,
    before: Annotated[str, typer.Argument(metavar="A", help="The older version: its tag, name or folder.")],
    after: Annotated[
        str, typer.Argument(metavar="B", help="The newer version. Default: the current one.", show_default=False)
    ] = "LATEST",
) -> None:
    """Show what differs between two versions of the dataset."""
    from playmill_cli.commands.diff import show_diff

    show_diff(before, after, source.load(), output)


@project_command("report")
def report(
    source: "SettingsSource",
    output: Output,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it.")] = Path("playmill-report.html"),
) -> None:
    """Save the review page as one HTML file, to share."""
    from playmill_cli.commands.review import write_report

    write_report(out, source.load(), output)


@project_command("export")
def export(
    source: "SettingsSource",
    output: Output,
    layout: Annotated[str, typer.Argument(metavar="FORMAT", help="lerobot, minari, webdataset or alphacats.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder.")],
    split: Annotated[str, typer.Option(metavar="NAME", help="train, dev or test.")] = "train",
    samples_per_file: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many samples go in one file. Default: set by the format."),
    ] = None,
    fps: Annotated[
        int | None,
        typer.Option(min=1, max=1000, metavar="N", help="Steps a second, for lerobot. Default: as recorded."),
    ] = None,
    version: VersionName = None,
) -> None:
    """Write a split as LeRobot, Minari, WebDataset or alphacats files."""
    from playmill.exports.export import Export
    from playmill_cli.commands.sharing import export_split

    export_split(Export(layout, out, split, samples_per_file, fps), version, source.load(), output)


@project_command("push")
def push(
    source: "SettingsSource",
    output: Output,
    url: Annotated[str, typer.Argument(metavar="URL", help="Such as s3://bucket/name.")],
    version: VersionName = None,
) -> None:
    """Upload the dataset to S3 or the like, for open_dataset(URL)."""
    from playmill_cli.commands.sharing import push_version

    push_version(url, version, source.load(), output)


@project_command("verify")
def verify(
    source: "SettingsSource",
    output: Output,
    repair: Annotated[bool, typer.Option("--repair", help="Make damaged files again from the recordings.")] = False,
) -> None:
    """Check the store's files against their checksums.

    If any are damaged, it lists them and exits with 1.
    """
    from playmill_cli.commands.upkeep import verify_store

    verify_store(source.load(), output, mend=repair)


@project_command("tag")
def tag(
    source: "SettingsSource",
    output: Output,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The tag, such as baseline.")],
    version: Annotated[str | None, typer.Argument(metavar="VERSION", help="Default: the current one.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
) -> None:
    """Name a version of the dataset, and keep it from being removed."""
    from playmill_cli.commands.upkeep import tag_version

    tag_version(name, version, source.load(), output, delete=delete)


@project_command("gc")
def free_space(
    source: "SettingsSource",
    output: Output,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    every: Annotated[
        bool, typer.Option("--all", help="Remove every version that is not current, tagged or open.")
    ] = False,
) -> None:
    """Free disk space: remove old versions and unused files."""
    from playmill_cli.commands.upkeep import collect_garbage

    collect_garbage(source.load(), output, dry_run=dry_run, every_old_version=every)


@project_command("doctor")
def doctor(source: "SettingsSource", output: Output) -> None:
    """Check this machine's GPU, disk and optional packages."""
    from playmill_cli.commands.doctor import doctor

    doctor(source.load(), output)
