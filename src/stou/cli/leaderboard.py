from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stou.cli import options as shared
from stou.cli.results import INCOMPLETE, Format, FormatOption
from stou.errors import StouError, choose
from stou.files import to_json
from stou.taxonomy import Setting
from stou.terminal import say, show


def leaderboard(
    runs: Annotated[
        list[Path] | None, Argument(metavar="RUN", help="The folders of runs to place among them.")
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
    from stou.protocol.metrics import METRICS
    from stou.reports.leaderboard import render_boards
    from stou.scores.comparison.request import read_shown
    from stou.scores.gate_terms import read_group, read_metric
    from stou.scores.leaderboard import build_boards, read_distinct

    settings = list(Setting) if setting is None else [choose(Setting, setting, "setting")]
    metrics = METRICS if form is Format.JSON else METRICS[:2]
    if metric is not None:
        metrics = (read_metric(metric, METRICS),)
    group = read_group(group, cells=False)
    scored = read_distinct(read_shown(runs, revision or []) if runs else [])
    boards = build_boards(scored, settings, metrics, group)
    if not boards:
        raise StouError(
            "The paper has no figures for this --setting, --metric and --group together. Leave "
            "one of them out."
        )
    entries = [entry for board in boards for entry in board]
    for run in scored:
        if not any(entry["run"] == run.name for entry in entries):
            say(f"{run.name} is not shown: its setting is {run.summary['setting']}.", "yellow")
    show(to_json(entries) if form is Format.JSON else render_boards(boards))
    if not all(run.summary["complete"] for run in scored):
        raise Exit(INCOMPLETE)
