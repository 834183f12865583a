import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou import extras
from stou.cli import options as shared
from stou.cli.results import INCOMPLETE, checked_output
from stou.errors import StouError, plural
from stou.files import write_file
from stou.terminal import say, show


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    INSPECT = "inspect"


_SUFFIXES = {".jsonl": ExportFormat.JSONL, ".csv": ExportFormat.CSV, ".eval": ExportFormat.INSPECT}


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    form: Annotated[
        ExportFormat | None,
        Option("--format", help="The form of the result.  [default: by FILE's ending, or jsonl]"),
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
    revision: shared.Revision = None,
) -> None:
    """Write every instance as JSONL, CSV or an Inspect log.

    An export holds queries, gold and replies; to publish, use `stou report` instead.
    """
    from stou.reports.export.flat import to_csv, to_jsonl
    from stou.reports.export.records import export_records
    from stou.scores.departures import APPROXIMATE
    from stou.scores.summary import summarise
    from stou.store.store import Store

    form = form or _SUFFIXES.get(output.suffix.lower() if output else "", ExportFormat.JSONL)
    output = output and checked_output(output)
    if form is ExportFormat.INSPECT:
        if output is None or output.suffix != ".eval":
            raise StouError("An Inspect log is a file ending in .eval: add --output logs/run.eval.")
        extras.require("inspect", "An Inspect log")
    with Store(run.expanduser(), "read") as store:
        chosen = store.revision(revision)
        summary = summarise(store, chosen)
        records = export_records(store, chosen, summary)
    if output and form is ExportFormat.INSPECT:
        say("Writing the Inspect log; a whole release can take a minute.")
        from stou.reports.export.inspect_log import write_log

        write_log(output, records, summary, chosen)
    else:
        _write((to_csv if form is ExportFormat.CSV else to_jsonl)(records), output)
    say(
        f"Exported {plural(len(records), 'record')} of revision {chosen.number}"
        f"{f' to {output}' if output else ''}."
    )
    say(
        "Warning: the export holds the suite's queries and gold, which are gated in STOU, and "
        "replies that may be harmful. Publish summary.json instead.",
        "yellow",
    )
    if summary["approximate"]:
        say(APPROXIMATE, "yellow")
    for alert in summary["alerts"]:
        say(alert["text"], "yellow")
    if not summary["complete"]:
        say(f"The run is incomplete: {plural(summary['ungraded']['calls'], 'call')} ungraded.")
        raise Exit(INCOMPLETE)


def _write(text: str, output: Path | None) -> None:
    if output:
        write_file(output, text)
    elif sys.stdout.isatty():
        show(text.replace("\r\n", "\n"))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A redirect must get the bytes that --output would, whatever the locale.
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        sys.stdout.write(text)
