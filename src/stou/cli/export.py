import io
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou import extras
from stou.cli import options as shared
from stou.cli.results import INCOMPLETE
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
    """Write every instance as JSONL, CSV or an Inspect log. Publish summary.json instead.",
        "yellow",
    )
    if summary["approximate"]:
        say(APPROXIMATE, "yellow")
    if not summary["complete"]:
        say(f"The run is incomplete: {plural(summary['ungraded']['calls'], 'call')} ungraded.")
        raise Exit(INCOMPLETE)


def _checked(output: Path) -> Path:
    from stou.store.database import belongs_to_a_run

    if belongs_to_a_run(output):
        raise StouError(f"--output {output} is one of a run's own files. Choose another name.")
    if output.exists() and not output.is_file():
        raise StouError(f"--output {output} is a folder or a device. Name a file.")
    return output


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
