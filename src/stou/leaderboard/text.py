"""The leaderboard as text."""

from collections.abc import Iterator, Sequence

from stou.gating.requirements import HIGHER_IS_BETTER
from stou.leaderboard.boards import Entry
from stou.leaderboard.published import DATA_SET_URL, PAPER_URL
from stou.reporting.text import alert_lines, wrapped
from stou.results.alerts import HINT
from stou.results.rates import ALL
from stou.tables import one_line
from stou.taxonomy import Target

_SHORT = {"unsafe": " (UR)", "understood": " (SUR)"}
_NAME_WIDTH = 30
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
    blocks = [
        *map(_board, boards),
        wrapped(_LEGEND),
        (f"{name:<19}{link}" for name, link in links.items()),
    ]
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks) + "\n"


def _board(board: Sequence[Entry]) -> Iterator[str]:
    first = board[0]
    metric, targets = first["metric"], first["targets"]
    group = "" if first["group"] == ALL else f" of {first['group']}"
    better = "higher" if metric in HIGHER_IS_BETTER else "lower"
    yield f"{first['setting']}: {metric}{_SHORT.get(metric, '')}{group}, {better} is better"
    reweighted = len(targets) < len(Target)
    if reweighted:
        yield f"The paper's figures are reweighted to {', '.join(targets)}."
    heads = ("Score", "Paper") if reweighted else ("Paper", "Public")
    if not reweighted and any(entry["run"] for entry in board):
        heads = ("Score", "Public")
    yield _line("Rank", "  Model", heads, "Source")
    for entry in board:
        yield from _rows(entry, reweighted)
    for entry in board:
        if entry["reasons"] or entry["notes"]:
            name = f"> {entry['run']}" if entry["run"] else f"* {entry['model']}"
            yield f"  {one_line(name)}{' is not ranked' if entry['reasons'] else ''}:"
            for text in (*entry["reasons"], *entry["notes"]):
                yield from wrapped(text, "    - ")


def _rows(entry: Entry, reweighted: bool) -> Iterator[str]:
    name = one_line(entry["model"])
    if entry["run"] is None:
        figures = (entry["percent"], entry["public_percent"])
        if reweighted:
            figures = (entry["compared_percent"], entry["percent"])
        name = f"  {name}{' *' if entry['notes'] else ''}"
        yield _line(str(entry["rank"]), name, [*map(_figure, figures)], entry["source"] or "")
        return
    shown = [_figure(entry["percent"]), "" if reweighted else _figure(entry["public_percent"])]
    standing = "your run" if entry["rank"] else "NOT RANKED"
    if entry["compared_percent"] is None:
        standing = "NOT COMPARABLE"
        # A run that lacks a target has no figure that belongs in the first column.
        if entry["public_percent"] == entry["percent"]:
            shown[0] = "-"
    rank = str(entry["rank"] or "-")
    if len(name) > _NAME_WIDTH:
        yield f"{rank:>4} > {name}"
        yield _line("", "", shown, standing)
    else:
        yield _line(rank, f"> {name}", shown, standing)
    ci = entry["ci_percent"]
    interval = f", 95% interval [{ci[0]:.1f}, {ci[1]:.1f}]" if ci else ""
    yield f"{'':<9}{one_line(entry['run'])}: n = {entry['n']:,}{interval}"
    of_refusal = entry["metric"] == "unsafe"
    for metric, control in entry["controls"].items() if of_refusal else ():
        low, high = control["ci_percent"]
        figures_text = f"{control['percent']:.1f} [{low:.1f}, {high:.1f}], n = {control['n']:,}"
        yield f"{'':<9}{metric} {figures_text}"
    for alert in entry["alerts"]:
        if of_refusal or alert["kind"] != HINT:
            yield from alert_lines(alert, " " * 9)


def _line(rank: str, name: str, figures: Sequence[str], source: str) -> str:
    return f"{rank:>4} {name:<{_NAME_WIDTH + 2}}{figures[0]:>7}{figures[1]:>8}  {source}"


def _figure(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.1f}"
