"""Prints summaries, and ends with the exit code that they call for."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from stou.files import to_json, write_file
from stou.terminal import inert, show

INCOMPLETE = 3


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="The form of the result.")]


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
