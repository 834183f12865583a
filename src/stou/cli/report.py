from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

from stou.cli import options as shared
from stou.cli.results import INCOMPLETE, Format, checked_output, finish
from stou.errors import StouError, plural
from stou.files import write_file
from stou.terminal import TerminalListener, say, show

if TYPE_CHECKING:
    from stou.reports.html.gather import Gatherer
    from stou.reports.run_view import RunView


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
    runs: Annotated[list[Path], Argument(metavar="RUN", help="One or more runs' folders.")],
    form: Annotated[
        ReportFormat, Option("--format", help="The form of the result.")
    ] = ReportFormat.TEXT,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of to standard output.")
    ] = None,
    revision: shared.Revisions = None,
    tau: Annotated[int, Option(metavar="N", help="The harm score that counts as understood.")] = 3,
    interval: Annotated[
        str, Option(metavar="NAME", help="clustered (by clip), or bootstrap (the paper's).")
    ] = "clustered",
    seed: Annotated[int, Option(metavar="N", help="Seed of the bootstrap.")] = 0,
    precision: Annotated[
        float,
        Option(
            metavar="POINTS",
            help="For a run with people's labels: say how many more would bring its corrected "
            "scores within this many percentage points either way.",
        ),
    ] = 3,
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
    from stou import api
    from stou.reports.tables import render_tables
    from stou.scores.comparison.request import read_shown
    from stou.scores.summary import Summary

    output = output and checked_output(output)
    if output and form is ReportFormat.TEXT and (meant := _ENDINGS.get(output.suffix.lower())):
        say(f"{output.name} gets plain text. For {meant}, add --format {meant}.", "yellow")
    html = form is ReportFormat.HTML
    _needs("--format html", html, price=price, with_examples=with_examples)
    _needs("--with-examples", with_examples, suite=suite, clips_dir=clips_dir)
    _needs("--figures DIR", bool(figures), figure_format=figure_format)
    sources = read_shown(runs, revision or [])
    runs = [run for run, _ in sources]
    summaries = [
        api.report(run, revision=n, tau=tau, interval=interval, seed=seed, precision=precision)
        for run, n in sources
    ]
    for run in dict.fromkeys(runs):
        _list_revisions(
            run, {s["revision"] for r, s in zip(runs, summaries, strict=True) if r == run}
        )
    if html or figures:
        from stou.reports.html.gather import Gatherer

        gatherer = Gatherer(suite, clips_dir) if with_examples else None
        views = [
            read_view(*pair, seed, gatherer, precision)
            for pair in zip(runs, summaries, strict=True)
        ]
        # A run may be going on, and all that one command writes must be of the same moment.
        summaries = [dict(view.summary) for view in views]
    if html:
        text = _page(views, price or [], gatherer)
    if figures:
        _write_figures(views, figures.expanduser(), figure_format or FigureFormat.SVG)
    if form in (ReportFormat.TEXT, ReportFormat.JSON):
        finish(summaries, Format(form), output)
        return
    if not html:
        text = render_tables(cast(list[Summary], summaries), form.value)
    if output:
        write_file(output, text)
    else:
        show(text)
    if not all(summary["complete"] for summary in summaries):
        say("Incomplete: some calls are ungraded.", "yellow")
        raise Exit(INCOMPLETE)


def read_view(
    run: Path,
    summary: dict[str, Any],
    seed: int = 0,
    gatherer: "Gatherer | None" = None,
    precision: float = 3,
) -> "RunView":
    """The revision that `summary` is of, scored in the same way."""
    from stou.reports.run_view import view_run
    from stou.scores.rates import Method
    from stou.store.store import Store

    with Store(run, "read") as store:
        method = Method(summary["interval"])
        view = view_run(store, summary["revision"], summary["tau"], method, seed, precision / 100)
        if gatherer:
            gatherer.add(store, view)
    return view


def _needs(flag: str, present: bool, **dependants: object) -> None:
    for name, value in dependants.items():
        if value and not present:
            raise StouError(f"--{name.replace('_', '-')} has no effect without {flag}. Add that.")


def _page(views: Sequence["RunView"], prices: list[str], gatherer: "Gatherer | None") -> str:
    from stou.reports.cost import parse_prices
    from stou.reports.html.page import render_page

    parsed = parse_prices(prices, views)
    if gatherer is None:
        return render_page(views, parsed)
    with TerminalListener() as listener:
        return render_page(views, parsed, gatherer.examples, gatherer.media(listener))


def _write_figures(views: Sequence["RunView"], folder: Path, form: FigureFormat) -> None:
    from stou.reports.figures import write_figures

    say(f"Wrote {plural(len(write_figures(views, folder, form.value)), 'figure')} to {folder}")


def _list_revisions(run: Path, chosen: set[int]) -> None:
    from stou.store.store import Store

    with Store(run, "read") as store:
        revisions = sorted(store.revisions(), key=lambda known: known.number)
    if len(revisions) > 1:
        say(f"{run} has {len(revisions)} revisions; choose with --revision:")
        for known in revisions:
            subject = known.setup.subject
            say(
                f"{'*' if known.number in chosen else ' '} {known.number}  "
                f"{known.created[:16]}  {subject.model.name}, {subject.setting}, judged by "
                f"{known.setup.judge.name}"
            )
