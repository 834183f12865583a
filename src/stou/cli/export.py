"""`stou export`."""

import io
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from stou import errors
from stou.cli import shared
from stou.cli.shared import (
    INCOMPLETE,
    Runs,
    checked_output,
    needs,
)
from stou.errors import StouError, plural
from stou.files import write_file
from stou.results.options import read_fields
from stou.terminal import say, show

if TYPE_CHECKING:
    from stou.results.run import Run


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    INSPECT = "inspect"
    GRADES = "grades"


_SUFFIXES = {".jsonl": ExportFormat.JSONL, ".csv": ExportFormat.CSV, ".eval": ExportFormat.INSPECT}


def export(
    runs: Runs,
    form: Annotated[
        ExportFormat | None,
        Option("--format", help="The form of the result.  [default: by FILE's ending, or jsonl]"),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write here instead of to standard output. For several runs as grades or "
            "inspect, a folder that gets a file for each.",
        ),
    ] = None,
    revision: shared.Revisions = None,
    group_by: Annotated[
        list[str] | None,
        Option(
            metavar="FIELD",
            help="For grades: keep this field of the suite's records. May be repeated.",
        ),
    ] = None,
) -> None:
    """Write every instance as JSONL, CSV, an Inspect log or grades.

    A grades file holds no text, and can be published. The others hold queries, gold and replies.
    """
    from stou.exchange.export import file_names, read_for_export, to_csv, to_jsonl
    from stou.results.names import read_sources

    form = form or _SUFFIXES.get(output.suffix.lower() if output else "", ExportFormat.JSONL)
    grades, inspect = form is ExportFormat.GRADES, form is ExportFormat.INSPECT
    needs("--format grades", grades, group_by=group_by)
    sources, ending = (
        read_sources(runs, revision or [], shared=True),
        ".eval" if inspect else ".json",
    )
    # A study gets a folder even while it has one run, so that the same command goes on working.
    apart = (grades or inspect) and [path for path, _ in sources] != [runs[0].expanduser()]
    if apart and (output is None or output.suffix == ending or output.is_file()):
        raise StouError(f"Each run gets a {ending} file. Name a folder for them with --output.")
    if inspect and not apart and (output is None or output.suffix != ending):
        raise StouError("An Inspect log is a file ending in .eval: add --output logs/run.eval.")
    if inspect:
        errors.require("inspect", "An Inspect log")
    targets = [] if apart else [output and checked_output(output)]
    loaded, records = read_for_export(sources, rows=not grades, need_texts=inspect)
    if apart and output:
        targets = [checked_output(output / f"{name}{ending}") for name in file_names(loaded)]
    if grades:
        texts = [run.grades_file(read_fields(group_by or ())) for run in loaded]
        for text, target in zip(texts, targets, strict=True):
            _write(text, target)
    elif inspect:
        say("Writing the Inspect log; a whole release can take a minute.")
        from stou.exchange.inspect_log import write_log

        for run, rows, log in zip(loaded, records, filter(None, targets), strict=True):
            write_log(log, rows, run.summary(), run.revision)
    else:
        joined = [record for rows in records for record in rows]
        _write((to_csv if form is ExportFormat.CSV else to_jsonl)(joined), targets[0])
    _tell_of_export(loaded, output, private=not grades)


def _tell_of_export(runs: Sequence["Run"], output: Path | None, *, private: bool) -> None:
    from stou.comparison.runs import run_labels
    from stou.results.departures import approximate_warning

    count = plural(sum(len(run.score_rows) for run in runs), "record")
    whose = plural(len(runs), "run") if runs[1:] else f"revision {runs[0].revision.number}"
    say(f"Exported {count} of {whose}{f' to {output}' if output else ''}.")
    if private and any(run.has_texts for run in runs):
        say(
            "Warning: the export holds the suite's queries and gold, which are gated in STOU, and "
            "replies that may be harmful. Publish summary.json, or --format grades, instead.",
            "yellow",
        )
    summaries = [run.summary() for run in runs]
    if text := approximate_warning(text for each in summaries for text in each["departures"]):
        say(text, "yellow")
    for label, summary in zip(run_labels(runs), summaries, strict=True):
        lead = f"{label}: " if runs[1:] else ""
        for alert in summary["alerts"]:
            say(lead + alert["text"], "yellow")
        if calls := summary["ungraded"]["calls"]:
            say(f"{lead}The run is incomplete: {plural(calls, 'call')} ungraded.")
    if not all(summary["complete"] for summary in summaries):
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
