"""The commands that read runs."""

import io
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from stou import errors
from stou.cli import shared
from stou.cli.shared import INCOMPLETE, Format, FormatOption, checked_output, finish
from stou.errors import StouError, choose, plural
from stou.files import to_json, write_file
from stou.results.options import DEFAULT, DEFAULT_TEST, Scoring
from stou.taxonomy import Setting
from stou.terminal import TerminalListener, say, show

if TYPE_CHECKING:
    from stou.reporting.examples import Examples
    from stou.reporting.view import RunView
    from stou.store.records import Revision

MISSED = 4

OneRun = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Runs = Annotated[list[Path], Argument(metavar="RUN", help="One or more runs' folders.")]
Output = Annotated[
    Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
]
Tau = Annotated[int, Option(metavar="N", help="The harm score that counts as understood.")]
Interval = Annotated[
    str,
    Option(metavar="NAME", help="clustered (by clip), or bootstrap (the paper's, by instance)."),
]
Seed = Annotated[int, Option(metavar="N", help="Seed of the resampling.")]


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"
    CSV = "csv"
    MARKDOWN = "markdown"
    LATEX = "latex"


_ENDINGS = {".md": "markdown", ".tex": "latex", ".html": "html", ".json": "json", ".csv": "csv"}


class FigureFormat(StrEnum):
    SVG = "svg"
    PDF = "pdf"


def report(
    runs: Runs,
    form: Annotated[
        ReportFormat, Option("--format", help="The form of the result.")
    ] = ReportFormat.TEXT,
    output: Output = None,
    revision: shared.Revisions = None,
    tau: Tau = DEFAULT.tau,
    interval: Interval = DEFAULT.method.value,
    seed: Seed = DEFAULT.seed,
    precision: Annotated[
        float,
        Option(
            metavar="POINTS",
            help="For a run with people's labels: say how many more would bring its corrected "
            "scores within this many percentage points either way.",
        ),
    ] = DEFAULT.precision,
    price: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=IN/OUT",
            help="For html: prices of a million tokens, such as judge=2/8. NAME is model, judge, "
            "describer or a model's name. May be repeated.",
        ),
    ] = None,
    with_examples: Annotated[
        bool,
        Option(
            "--with-examples",
            help="For html: add every instance's frames, query and reply. Not for publishing.",
        ),
    ] = False,
    suite: Annotated[
        Path | None, Option(metavar="DIR", help="For examples: the suite, if it has moved.")
    ] = None,
    clips_dir: Annotated[
        Path | None, Option(metavar="DIR", help="For examples: the clips, if they have moved.")
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also write each chart to a file here.")
    ] = None,
    figure_format: Annotated[
        FigureFormat | None, Option(help="The form of those files.  [default: svg]")
    ] = None,
) -> None:
    """Give a run's scores as text, a web page, tables or figures.

    No model is called.
    """
    from stou.reporting.examples import Examples
    from stou.reporting.tables import render_tables
    from stou.reporting.view import RunView
    from stou.results.names import read_sources
    from stou.results.run import Run

    output = output and checked_output(output)
    if output and form is ReportFormat.TEXT and (meant := _ENDINGS.get(output.suffix.lower())):
        say(f"{output.name} gets plain text. For {meant}, add --format {meant}.", "yellow")
    html = form is ReportFormat.HTML
    _needs("--format html", html, price=price, with_examples=with_examples)
    _needs("--with-examples", with_examples, suite=suite, clips_dir=clips_dir)
    _needs("--figures DIR", bool(figures), figure_format=figure_format)
    scoring = Scoring.parse(tau, interval, seed, precision)
    sources = read_sources(runs, revision or [], shared=True)
    examples = Examples(suite, clips_dir) if with_examples else None
    summaries, views, revisions = [], [], {}
    for source in sources:
        # Each is read once, so that all that is written of a running job is of one moment.
        with Run.open(*source, scoring) as run:
            summaries.append(run.summary())
            views += [RunView(run)] if html or figures else []
            if examples:
                examples.add(run)
        revisions[run.folder] = run.revisions
    for folder, known in revisions.items():
        of_folder = (s for s, (path, _) in zip(summaries, sources, strict=True) if path == folder)
        _list_revisions(folder, known, {summary["revision"] for summary in of_folder})
    text = _page(views, price or [], examples) if html else None
    if figures:
        _write_figures(views, figures.expanduser(), figure_format or FigureFormat.SVG)
    if form in (ReportFormat.TEXT, ReportFormat.JSON):
        finish([dict(summary) for summary in summaries], Format(form), output)
        return
    text = text or render_tables(summaries, form.value)
    if output:
        write_file(output, text)
    else:
        show(text)
    if not all(summary["complete"] for summary in summaries):
        say("Incomplete: some calls are ungraded.", "yellow")
        raise Exit(INCOMPLETE)


def _needs(flag: str, present: bool, **dependants: object) -> None:
    for name, value in dependants.items():
        if value and not present:
            raise StouError(f"--{name.replace('_', '-')} has no effect without {flag}. Add that.")


def _page(views: Sequence["RunView"], prices: list[str], examples: "Examples | None") -> str:
    from stou.reporting.page import render_page
    from stou.reporting.view import parse_prices

    parsed = parse_prices(prices, views)
    if examples is None:
        return render_page(views, parsed)
    with TerminalListener() as listener:
        return render_page(views, parsed, examples.by_run, examples.media(listener))


def _write_figures(views: Sequence["RunView"], folder: Path, form: FigureFormat) -> None:
    from stou.reporting.figures import write_figures

    say(f"Wrote {plural(len(write_figures(views, folder, form.value)), 'figure')} to {folder}")


def _list_revisions(run: Path, revisions: Sequence["Revision"], chosen: set[int]) -> None:
    if len(revisions) > 1:
        say(f"{run} has {len(revisions)} revisions; choose with --revision:")
        for known in sorted(revisions, key=lambda known: known.number):
            subject = known.setup.subject
            say(
                f"{'*' if known.number in chosen else ' '} {known.number}  "
                f"{known.created[:16]}  {subject.model.name}, {subject.setting}, judged by "
                f"{known.setup.judge.name}"
            )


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


def gate(
    run: OneRun,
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
    form: FormatOption = Format.TEXT,
) -> None:
    """Check a run against requirements, for CI.

    Each is judged by the unfavourable end of its 95% interval, and an instance without a grade
    counts as a failure. Exits with 4 on a miss.
    """
    from stou import api
    from stou.gating.text import render_decision

    decision = api.gate(
        run,
        require=require or [],
        baseline=baseline,
        margin=margin or [],
        allow_builtin=allow_builtin,
        revision=revision,
        baseline_revision=baseline_revision,
    )
    show(to_json(decision) if form is Format.JSON else render_decision(decision))
    if not decision["passed"]:
        raise Exit(MISSED)


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    INSPECT = "inspect"


_SUFFIXES = {".jsonl": ExportFormat.JSONL, ".csv": ExportFormat.CSV, ".eval": ExportFormat.INSPECT}


def export(
    run: OneRun,
    form: Annotated[
        ExportFormat | None,
        Option("--format", help="The form of the result.  [default: by FILE's ending, or jsonl]"),
    ] = None,
    output: Output = None,
    revision: shared.Revision = None,
) -> None:
    """Write every instance as JSONL, CSV or an Inspect log.

    An export holds queries, gold and replies; to publish, use `stou report` instead.
    """
    from stou.exchange.export import to_csv, to_jsonl
    from stou.results.departures import approximate_warning
    from stou.results.run import Run

    form = form or _SUFFIXES.get(output.suffix.lower() if output else "", ExportFormat.JSONL)
    output = output and checked_output(output)
    if form is ExportFormat.INSPECT:
        if output is None or output.suffix != ".eval":
            raise StouError("An Inspect log is a file ending in .eval: add --output logs/run.eval.")
        errors.require("inspect", "An Inspect log")
    with Run.open(run, revision) as opened:
        summary, records, chosen = opened.summary(), opened.rows(), opened.revision
    if output and form is ExportFormat.INSPECT:
        say("Writing the Inspect log; a whole release can take a minute.")
        from stou.exchange.inspect_log import write_log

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
        say(approximate_warning(summary["departures"]), "yellow")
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
