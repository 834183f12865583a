"""`stou report`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from stou.cli import shared
from stou.cli.shared import (
    INCOMPLETE,
    GroupBy,
    Interval,
    Output,
    Runs,
    Seed,
    Tau,
    checked_output,
    needs,
    put,
)
from stou.errors import StouError, plural
from stou.files import to_json
from stou.results.options import DEFAULT, Scoring
from stou.terminal import TerminalListener, inert, say

if TYPE_CHECKING:
    from stou.reporting.examples import Examples
    from stou.reporting.view import RunView
    from stou.results.run import Run
    from stou.results.study import StudyIndex
    from stou.results.summary import Summary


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
    needs("--format html", html, with_examples=with_examples)
    needs("--format html or text", html or together or form is ReportFormat.TEXT, price=price)
    needs("--format text or markdown", words, full=full)
    needs("--format csv, markdown or latex", form in _TABLES, compact=compact)
    needs("--with-examples", with_examples, suite=suite, clips_dir=clips_dir)
    needs("--figures DIR", bool(figures), figure_format=figure_format)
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
    put(text, output)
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
