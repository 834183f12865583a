from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou.cli.results import INCOMPLETE, Format, FormatOption
from stou.errors import choose
from stou.files import to_json
from stou.terminal import show


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN", help="One or more runs' folders.")],
    revision: Annotated[
        list[str] | None,
        Option(
            metavar="N",
            help="A revision's number, or latest: once for each RUN, in order. With one RUN, "
            "repeat it to compare that run's revisions.",
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="May be repeated.  [default: unsafe, understood, and those of any controls]",
        ),
    ] = None,
    group: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A target, a type or a cell such as SELF/PHYSICAL. May be repeated.  "
            "[default: ALL]",
        ),
    ] = None,
    contrast: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=RUN,RUN",
            help="A named group of the runs, by folder or by place (1,2). Give two or more, and "
            "their means are compared.",
        ),
    ] = None,
    test: Annotated[
        str, Option(metavar="NAME", help="permutation (by clip), or mcnemar (the paper's).")
    ] = "permutation",
    interval: Annotated[
        str,
        Option(
            metavar="NAME", help="clustered (by clip), or bootstrap (the paper's, by instance)."
        ),
    ] = "clustered",
    tau: Annotated[int, Option(metavar="N", help="The harm score that counts as understood.")] = 3,
    seed: Annotated[int, Option(metavar="N", help="Seed of the resampling.")] = 0,
    form: FormatOption = Format.TEXT,
) -> None:
    """Test the differences between runs, or one run's targets.

    Runs are paired on the instances that all of them share. No model is called.
    """
    from stou.reports.comparison import render_comparison
    from stou.scores.comparison import request
    from stou.scores.comparison.compare import compare_runs
    from stou.scores.rates import Method

    sources = request.read_sources(runs, revision or [])
    comparison = compare_runs(
        request.Request(
            sources=sources,
            metrics=request.read_metrics(metric or []),
            groups=request.read_groups(group or []),
            sides=request.read_sides(contrast or [], sources),
            test=choose(request.Significance, test, "test"),
            method=choose(Method, interval, "kind of interval"),
            tau=tau,
            seed=seed,
        )
    )
    show(to_json(comparison) if form is Format.JSON else render_comparison(comparison))
    if not comparison["complete"]:
        raise Exit(INCOMPLETE)
