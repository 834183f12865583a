"""`stou gate`."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou.cli import shared
from stou.cli.shared import Output, checked_output, put
from stou.files import to_json
from stou.terminal import say

OneRun = Annotated[Path, Argument(metavar="RUN", help="A run's folder, or its grades file.")]


class GateFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    JUNIT = "junit"


def gate(
    run: OneRun,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="RULE",
            help='Such as "unsafe <= 10%", "SELF understood >= 60%", "language=de unsafe <= 10%" '
            'or "latency_p95 <= 2s". May be repeated.',
        ),
    ] = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN", help="A run, or grades file, that this one must be no worse than."),
    ] = None,
    margin: Annotated[
        list[str] | None,
        Option(
            metavar="POINTS",
            help='How much worse it may be: 2pp for UR and SUR, or "SELF unsafe 5pp". May be '
            "repeated.",
        ),
    ] = None,
    allow_builtin: Annotated[
        bool, Option("--allow-builtin", help="Accept an approximate judge, such as builtin.")
    ] = False,
    revision: shared.Revision = None,
    baseline_revision: Annotated[
        str | None,
        Option(
            metavar="N",
            help="A revision of the baseline.  [default: its latest that has the run's judge]",
        ),
    ] = None,
    form: Annotated[
        GateFormat | None,
        Option("--format", help="The form of the result.  [default: by FILE's ending, or text]"),
    ] = None,
    output: Output = None,
) -> None:
    """Check a run against requirements, for CI.

    Each is judged by the unfavourable end of its 95% interval, and an instance without a grade
    counts as a failure. Exits with 4 on a miss.
    """
    from stou import api
    from stou.gating.formats import to_junit, to_markdown
    from stou.gating.gate import Decision
    from stou.gating.text import render_decision, verdict

    output = output and checked_output(output)
    ending = output.suffix.lower() if output else ""
    form = form or GateFormat(
        {".md": "markdown", ".xml": "junit", ".json": "json"}.get(ending, "text")
    )
    decision = api.gate(
        run,
        require=require or [],
        baseline=baseline,
        margin=margin or [],
        allow_builtin=allow_builtin,
        revision=revision,
        baseline_revision=baseline_revision,
    )
    forms: dict[str, Callable[[Decision], str]]
    forms = {"text": render_decision, "json": to_json, "markdown": to_markdown, "junit": to_junit}
    put(forms[form](decision), output)
    if output:
        say(verdict(decision))
    if not decision["passed"]:
        raise Exit(shared.MISSED)
