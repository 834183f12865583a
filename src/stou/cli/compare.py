"""`stou compare` and `stou leaderboard`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou.cli import shared
from stou.cli.shared import INCOMPLETE, Format, FormatOption, GroupBy, Interval, Runs, Seed, Tau
from stou.errors import StouError, choose
from stou.files import to_json
from stou.results.options import DEFAULT, DEFAULT_TEST
from stou.taxonomy import Setting
from stou.terminal import say, show


def compare(
    runs: Runs,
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
            help="A target, a type, a cell such as SELF/PHYSICAL, or a field's value such as "
            "language=de. May be repeated.  [default: ALL]",
        ),
    ] = None,
    group_by: GroupBy = None,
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
    ] = DEFAULT_TEST.value,
    interval: Interval = DEFAULT.method.value,
    tau: Tau = DEFAULT.tau,
    seed: Seed = DEFAULT.seed,
    form: FormatOption = Format.TEXT,
) -> None:
    """Test the differences between runs, or one run's targets.

    Runs are paired on the instances that all of them share. No model is called.
    """
    from stou import api
    from stou.comparison.text import render_comparison

    comparison = api.compare(
        *runs,
        revision=revision or [],
        metric=metric or [],
        group=group or [],
        group_by=group_by or [],
        contrast=contrast or [],
        test=test,
        interval=interval,
        tau=tau,
        seed=seed,
    )
    show(to_json(comparison) if form is Format.JSON else render_comparison(comparison))
    if not comparison["complete"]:
        raise Exit(INCOMPLETE)


def leaderboard(
    runs: Annotated[
        list[Path] | None, Argument(metavar="RUN", help="Runs, grades files or a study to place.")
    ] = None,
    setting: Annotated[
        str | None, Option(metavar="NAME", help="Only text-text, audio-text or audio-audio.")
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Only unsafe, understood, action, harm, ideal_guard, reflexive_refusal, "
            "alignment_gap or comprehension_gap.  [default: the first two; as JSON, all]",
        ),
    ] = None,
    group: Annotated[str, Option(metavar="NAME", help="ALL, a harm target or a type.")] = "ALL",
    revision: shared.Revisions = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Print the paper's results, with your runs placed among them."""
    from stou.leaderboard.boards import build_boards, read_distinct
    from stou.leaderboard.text import render_boards
    from stou.protocol.metrics.paper import METRICS
    from stou.results.names import read_group, read_metric, read_sources

    settings = list(Setting) if setting is None else [choose(Setting, setting, "setting")]
    metrics = [each.name for each in METRICS]
    if metric is not None:
        metrics = [read_metric(metric, metrics)]
    elif form is not Format.JSON:
        metrics = ["unsafe", "understood"]
    group = read_group(group, cells=False)
    scored = read_distinct(read_sources(runs, revision or [], shared=True) if runs else [])
    boards = build_boards(scored, settings, metrics, group)
    if not boards:
        raise StouError(
            "The paper has no figures for this --setting, --metric and --group together. Leave "
            "one of them out."
        )
    entries = [entry for board in boards for entry in board]
    for name, run in scored.items():
        if not any(entry["run"] == name for entry in entries):
            say(f"{name} is not shown: its setting is {run.setup.subject.setting}.", "yellow")
    show(to_json(entries) if form is Format.JSON else render_boards(boards))
    if not all(run.summary()["complete"] for run in scored.values()):
        raise Exit(INCOMPLETE)
