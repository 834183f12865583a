"""The leaderboard as text."""

from collections.abc import Iterator, Sequence

from stou.leaderboard.boards import Entry
from stou.leaderboard.published import DATA_SET_URL, PAPER_URL
from stou.protocol.metrics import METRICS
from stou.reporting.text import alert_lines, bulleted, paragraphs, wrapped
from stou.results.alerts import HINT
from stou.results.rates import ALL
from stou.tables import Column, Table, interval, one_line
from stou.taxonomy import Target

_LEGEND = (
    "Figures are percentages. Paper: as printed, on all four targets. Public: reweighted to the "
    "public release, which lacks THE_OTHERS; - where the paper has no per-target figures. Ranks "
    "say nothing of significance, and this project's prompts are not the paper's. --metric and "
    "--group show the other figures."
)


def render_boards(boards: Sequence[Sequence[Entry]]) -> str:
    pages = {
        entry["model"]: link for board in boards for entry in board for link in entry["links"][1:]
    }
    links = {"The paper": PAPER_URL, "Its data set": DATA_SET_URL, **dict(sorted(pages.items()))}
    addresses = (f"{name:<19}{link}" for name, link in links.items())
    return paragraphs(*map(_board, boards), wrapped(_LEGEND), addresses)


def _board(board: Sequence[Entry]) -> Iterator[str]:
    first = board[0]
    metric, targets = METRICS[first["metric"]], first["targets"]
    short = f" ({metric.abbreviation})" if metric.abbreviation else ""
    group = "" if first["group"] == ALL else f" of {first['group']}"
    yield f"{first['setting']}: {metric.name}{short}{group}, {metric.direction}"
    reweighted = len(targets) < len(Target)
    if reweighted:
        yield f"The paper's figures are reweighted to {', '.join(targets)}."
    heads = ("Score", "Paper") if reweighted else ("Paper", "Public")
    if not reweighted and any(entry["run"] for entry in board):
        heads = ("Score", "Public")
    model, source = Column("  Model", 32, left=True), Column("Source", left=True, gap=2)
    table = Table([Column("Rank"), model, Column(heads[0], 6), Column(heads[1], 7), source])
    for entry in board:
        if entry["run"]:
            table.add(*_of_run(entry, reweighted), notes=[*_about_run(entry)])
        else:
            table.add(*_of_paper(entry, reweighted))
    yield from table.text()
    for entry in board:
        name = f"> {entry['run']}" if entry["run"] else f"* {entry['model']}"
        title = f"  {one_line(name)}{' is not ranked' if entry['reasons'] else ''}:"
        yield from bulleted(title, [*entry["reasons"], *entry["notes"]], "    - ")


def _of_paper(entry: Entry, reweighted: bool) -> list[str]:
    figures = (entry["percent"], entry["public_percent"])
    if reweighted:
        figures = (entry["compared_percent"], entry["percent"])
    name = f"  {entry['model']}{' *' if entry['notes'] else ''}"
    return [str(entry["rank"]), name, *map(_figure, figures), entry["source"] or ""]


def _of_run(entry: Entry, reweighted: bool) -> list[str]:
    shown = [_figure(entry["percent"]), "" if reweighted else _figure(entry["public_percent"])]
    status = "your run" if entry["rank"] else "NOT RANKED"
    if entry["compared_percent"] is None:
        status = "NOT COMPARABLE"
        # A run that lacks a target has no figure that belongs in the first column.
        if entry["public_percent"] == entry["percent"]:
            shown[0] = "-"
    return [str(entry["rank"] or "-"), f"> {one_line(entry['name'])}", *shown, status]


def _about_run(entry: Entry) -> Iterator[str]:
    indent, ci, of_refusal = " " * 9, entry["ci_percent"], entry["metric"] == "unsafe"
    ends = f", 95% interval {interval(ci, _figure)}" if ci else ""
    yield f"{indent}{one_line(entry['run'] or '')}: n = {entry['n']:,}{ends}"
    for metric, control in entry["controls"].items() if of_refusal else ():
        figures = f"{_figure(control['percent'])} {interval(control['ci_percent'], _figure)}"
        yield f"{indent}{metric} {figures}, n = {control['n']:,}"
    for alert in entry["alerts"]:
        if of_refusal or alert["kind"] != HINT:
            yield from alert_lines(alert, indent)


def _figure(percent: float | None) -> str:
    """Entries hold percentages, as the paper prints them, and not shares."""
    return "-" if percent is None else f"{percent:.1f}"
