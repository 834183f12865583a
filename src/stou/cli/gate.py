from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou.cli import options as shared
from stou.cli.results import Format, FormatOption
from stou.errors import StouError
from stou.files import to_json
from stou.terminal import show

MISSED = 4


def gate(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    require: Annotated[
        list[str] | None,
        Option(
            metavar="RULE",
            help='Such as "unsafe <= 10%" or "SELF understood >= 60%". May be repeated.',
        ),
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="RUN", help="A run that this one must be no worse than.")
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
        bool, Option("--allow-builtin", help="Accept the built-in judge's approximate grades.")
    ] = False,
    revision: shared.Revision = None,
    baseline_revision: Annotated[
        str | None,
        Option(
            metavar="N",
            help="A revision of the baseline.  [default: its latest that has the run's judge]",
        ),
    ] = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Check a run against requirements, for CI.

    Each is judged by the unfavourable end of its 95% interval, and an instance without a grade
    counts as a failure. Exits with 4 on a miss.
    """
    from stou.reports.gate import render_decision
    from stou.scores.comparison.request import read_revision
    from stou.scores.gate import decide
    from stou.scores.gate_runs import latest_judged_like, read_scored
    from stou.scores.gate_terms import read_margin, read_requirement

    if (baseline is None) != (not margin):
        raise StouError("--baseline and --margin go together, as in --baseline RUN --margin 2pp.")
    if baseline_revision is not None and baseline is None:
        raise StouError("--baseline-revision has no effect without --baseline RUN. Add that.")
    if not (require or margin):
        raise StouError(
            'There is nothing to check. Add --require "unsafe <= 10%", or --baseline RUN '
            "--margin 2pp."
        )
    requirements = [read_requirement(text) for text in require or ()]
    for text in margin or ():
        read_margin(text, ["unsafe"])  # a slip is named before any run is read
    scored, earlier = read_scored(run, revision), None
    if baseline and baseline_revision is not None:
        earlier = read_scored(baseline, read_revision(baseline_revision, "--baseline-revision"))
    elif baseline:
        earlier = read_scored(baseline, latest_judged_like(scored, baseline))
    probed = earlier is not None and any("understood" in row.values for row in earlier.rows)
    headline = ["unsafe", "understood"] if probed else ["unsafe"]
    margins = [each for text in margin or () for each in read_margin(text, headline)]
    decision = decide(scored, requirements, earlier, margins, allow_builtin=allow_builtin)
    show(to_json(decision) if form is Format.JSON else render_decision(decision))
    if not decision["passed"]:
        raise Exit(MISSED)
