from pathlib import Path

from playmill.config.settings import Settings
from playmill.model.errors import counted
from playmill.pipeline import Pipeline
from playmill.review.report import report_content, report_page
from playmill_cli.destinations import destination
from playmill_cli.output import Output


def write_report(out: Path, settings: Settings, output: Output) -> None:
    """Reads and audits whatever is new, but builds nothing."""
    out, pipeline = destination(out, settings, ".html", ".htm"), Pipeline(settings)
    selection = pipeline.selection_so_far()
    merged = None if selection.has_waiting else pipeline.merged_so_far()
    if merged is None:
        with Pipeline.writing(settings, output, doing="`playmill report`", looked=pipeline) as pipeline:
            merged, selection = pipeline.merged, pipeline.selection
    with output.task("Drawing", len(selection.verdicts)) as advance:
        out.write_bytes(report_page(report_content(pipeline.store, settings, selection, merged, advance)).encode())
    findings = [finding.model_dump() for finding in merged.summary.findings]
    output.answer({"report": str(out), "findings": findings})
    output.say(f"Wrote {out}, with {counted(len(findings), 'finding')}.")
