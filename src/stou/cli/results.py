"""Prints summaries, and ends with the exit code that they call for."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from stou.errors import StouError
from stou.files import to_json, write_file
from stou.terminal import inert, show

INCOMPLETE = 3


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="The form of the result.")]


def checked_output(output: Path) -> Path:
    from stou.store.database import belongs_to_a_run

    output = output.expanduser()
    if belongs_to_a_run(output):
        raise StouError(f"--output {output} is one of a run's own files. Choose another name.")
    if output.exists() and not output.is_file():
        raise StouError(f"--output {output} is a folder or a device. Name a file.")
    return output.resolve() if output.is_symlink() else output


def results_only() -> AbstractContextManager[object]:
    """What a user's function or a library prints must not end up in a script's JSON."""
    return redirect_stdout(sys.stderr)


def finish(summaries: Sequence[dict[str, Any]], form: Format, output: Path | None = None) -> None:
    from stou.reports.text import WIDTH, render_summary
    from stou.scores.summary import Summary

    if form is Format.JSON:
        text = to_json(summaries[0] if len(summaries) == 1 else summaries)
    else:
        pages = (render_summary(cast(Summary, summary)) for summary in summaries)
        text = inert(f"\n{'=' * WIDTH}\n\n".join(pages))
    if output:
        write_file(output, text)
    else:
        show(text)
    if not all(summary["complete"] for summary in summaries):
        raise typer.Exit(INCOMPLETE)
