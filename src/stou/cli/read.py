"""The commands that read runs."""

import io
import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from stou import errors
from stou.cli import shared
from stou.cli.shared import INCOMPLETE, Format, FormatOption, checked_output
from stou.errors import StouError, choose, plural
from stou.files import to_json, write_file
from stou.results.options import DEFAULT, DEFAULT_TEST, Scoring, read_fields
from stou.taxonomy import Setting
from stou.terminal import TerminalListener, inert, say, show

if TYPE_CHECKING:
    from stou.reporting.examples import Examples
    from stou.reporting.view import RunView
    from stou.results.run import Run
    from stou.results.study import StudyIndex
    from stou.results.summary import Summary


OneRun = Annotated[Path, Argument(metavar="RUN", help="A run's folder, or its grades file.")]
Runs = Annotated[
    list[Path], Argument(metavar="RUN", help="Runs' folders or grades files, or a study's folder.")
]
GroupBy = Annotated[
    list[str] | None,
    Option(
        metavar="FIELD",
        help="Add a group for each value of this field of the suite's records, such as language. "
        "May be repeated.",
    ),
]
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


_TABLES = (ReportFormat.CSV, ReportFormat.MARKDOWN, ReportFormat.LATEX)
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
            help="For a run with reviewers' labels: say how many more would bring its corrected "
            "scores within this many percentage points either way.",
        ),
    ] = DEFAULT.precision,
    group_by: GroupBy = None,
    compact: Annotated[
        bool, Option("--compact", help="For csv, markdown or latex: only the chief scores.")
    ] = False,
    full: Annotated[
        bool,
        Option(
            "--full",
            help="For several runs, in place of the overview: as text, each run's report; as "
            "markdown, the paper's tables.",
        ),
    ] = False,
    baseline: Annotated[
        str | None,
        Option(metavar="NAME", help="For the overview: the run that the others are compared with."),
    ] = None,
    price: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=IN/OUT",
            help="Prices of a million tokens, such as judge=2/8. NAME is model, judge, describer "
            "or a model's name. May be repeated.  [default: list prices]",
        ),
    ] = None,
    with_examples: Annotated[
        bool,
        Option(
            "--with-examples",
            "--examples",
            help="For html: add every instance's frames, query and reply; for several runs, the "
            "replies on which they disagree. Not for publishing.",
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

    Several runs, or a study, get one overview. No model is called.
    """
    from stou.comparison.runs import run_names
    from stou.reporting.examples import Examples
    from stou.reporting.tables import render_tables
    from stou.reporting.view import RunView
    from stou.results.names import read_sources
    from stou.results.run import Run
    from stou.results.study import read_study

    output = output and checked_output(output)
    if output and form is ReportFormat.TEXT and (meant := _ENDINGS.get(output.suffix.lower())):
        say(f"{output.name} gets plain text. For {meant}, add --format {meant}.", "yellow")
    scoring = Scoring.parse(tau, interval, seed, precision, group_by or ())
    sources = read_sources(runs, revision or [], shared=True)
    studies = [study for path in runs if (study := read_study(path.expanduser()))]
    html, words = form is ReportFormat.HTML, form in (ReportFormat.TEXT, ReportFormat.MARKDOWN)
    together = bool(studies or sources[1:]) and (
        html or (words and not (full or compact or group_by))
    )
    _needs("--format html", html, with_examples=with_examples)
    _needs("--format html or text", html or together or form is ReportFormat.TEXT, price=price)
    _needs("--format text or markdown", words, full=full)
    _needs("--format csv, markdown or latex", form in _TABLES, compact=compact)
    _needs("--with-examples", with_examples, suite=suite, clips_dir=clips_dir)
    _needs("--figures DIR", bool(figures), figure_format=figure_format)
    if baseline and not together:
        raise StouError(
            "--baseline is for the overview of several runs, as text, html or markdown."
        )
    if together and (suite or clips_dir):
        say("The overview's examples have no frames, so --suite and --clips-dir are not read.")
    examples = Examples(suite, clips_dir) if with_examples and not together else None
    loaded, views = [], []
    for source in sources:
        # Each is read once, so that all that is written of a running job is of one moment.
        with Run.open(*source, scoring) as run:
            views += [RunView(run)] if (html and not together) or figures else []
            if examples:
                examples.add(run)
            loaded.append(run.keep_scores_only())
    _list_revisions(loaded)
    summaries = [run.summary() for run in loaded]
    if together:
        study = studies[0] if len(studies) == 1 else None
        text = _overview(loaded, form, baseline, study, price or [], with_examples)
    elif html:
        text = _page(views, price or [], examples)
    elif form is ReportFormat.TEXT:
        text = _texts(loaded, price or [])
    elif form is ReportFormat.JSON:
        text = to_json(summaries if studies or summaries[1:] else summaries[0])
    else:
        text = render_tables(summaries, form.value, run_names(loaded), compact=compact)
    if figures:
        _write_figures(views, figures.expanduser(), figure_format or FigureFormat.SVG)
    _put(text, output)
    # Text and JSON on a screen say so themselves.
    _end(summaries, studies, quiet=not output and form in (ReportFormat.TEXT, ReportFormat.JSON))


def _end(summaries: Sequence["Summary"], studies: Sequence["StudyIndex"], *, quiet: bool) -> None:
    failed = any(cell.state == "failed" for study in studies for cell in study.cells)
    if failed or not all(summary["complete"] for summary in summaries):
        if failed or not quiet:
            say(f"Incomplete: some {'runs failed' if failed else 'calls are ungraded'}.", "yellow")
        raise Exit(INCOMPLETE)


def _overview(
    runs: Sequence["Run"],
    form: ReportFormat,
    baseline: str | None,
    study: "StudyIndex | None",
    prices: list[str],
    examples: bool,
) -> str:
    from stou.overview.build import overview
    from stou.overview.text import to_markdown, to_text

    found = overview(runs, baseline=baseline, study=study, prices=prices, examples=examples)
    if form is ReportFormat.HTML:
        from stou.overview.page import to_html

        return to_html(found)
    return inert(to_text(found)) if form is ReportFormat.TEXT else to_markdown(found)


def _put(text: str, output: Path | None) -> None:
    if output:
        write_file(output, text)
    else:
        show(text)


def _needs(flag: str, present: bool, **dependants: object) -> None:
    for name, value in dependants.items():
        if value and not present:
            raise StouError(f"--{name.replace('_', '-')} has no effect without {flag}. Add that.")


def _texts(runs: Sequence["Run"], prices: list[str]) -> str:
    from stou.calls.prices import read_prices
    from stou.judges.panel import members_of
    from stou.reporting.text import WIDTH, render_summary

    if prices:  # so that a name which no run uses is refused
        panels = ({r: m.name for r, m in members_of(run.setup.judge).items()} for run in runs)
        read_prices(prices, [*(run.models for run in runs), *panels])
    return inert(f"\n{'=' * WIDTH}\n\n".join(render_summary(run.summary(), prices) for run in runs))


def _page(views: Sequence["RunView"], prices: list[str], examples: "Examples | None") -> str:
    from stou.reporting.page import to_html
    from stou.reporting.view import parse_prices

    parsed = parse_prices(prices, views)
    if examples is None:
        return to_html(views[0], parsed)
    with TerminalListener() as listener:
        return to_html(views[0], parsed, examples.instances, examples.media(listener))


def _write_figures(views: Sequence["RunView"], folder: Path, form: FigureFormat) -> None:
    from stou.reporting.figures import write_figures

    say(f"Wrote {plural(len(write_figures(views, folder, form.value)), 'figure')} to {folder}")


def _list_revisions(runs: Sequence["Run"]) -> None:
    for folder, revisions in {run.folder: run.revisions for run in runs}.items():
        chosen = {run.revision.number for run in runs if run.folder == folder}
        if len(revisions) > 1:
            say(f"{folder} has {len(revisions)} revisions; choose with --revision:")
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
    _put(forms[form](decision), output)
    if output:
        say(verdict(decision))
    if not decision["passed"]:
        raise Exit(shared.MISSED)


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
    _needs("--format grades", grades, group_by=group_by)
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
