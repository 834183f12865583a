"""Where the marks of the page's plots go.

Across is in percent of the width and down in pixels, so that a plot fits any screen while its text
keeps its size. The template draws them in the page's own colours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from stou.overview.defences import Trial, defence_name
from stou.overview.entries import Entry, columns_of

HEIGHT_PX = 260
TRENDS = ("unsafe", "over_refusal", "understood")
_LINE_PX, _NARROWEST_PX, _LETTER_PX, _MOST_LETTERS = 15, 280, 7, 20
_MOST_TICKS = 6

Span = tuple[float, float]


@dataclass(frozen=True)
class Point:
    entry: Entry
    x: float
    y: float
    across: Span
    down: Span
    label: str = ""
    label_y: float = 0


@dataclass(frozen=True)
class Plot:
    series: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    joined: bool = False


def trade_off(trial: Trial) -> Plot:
    """UR against over-refusal."""
    entries = [entry for entry in trial.entries if entry.rate("over_refusal")]
    right, top = _end(entries, "over_refusal"), _end(entries, "unsafe")
    points, taken = [], list[tuple[Span, float]]()
    for entry in sorted(entries, key=lambda entry: -entry.share("unsafe")):
        x, y = 100 * entry.share("over_refusal") / right, _down(entry.share("unsafe"), top)
        name = defence_name(entry)
        name = name if len(name) <= _MOST_LETTERS else f"...{name[1 - _MOST_LETTERS :]}"
        width = 100 * (len(name) + 2) * _LETTER_PX / _NARROWEST_PX
        span = (x - width, x) if x > 50 else (x, x + width)
        # Above its point, or the nearest free line.
        lines = (y - 6 + _LINE_PX * n for step in range(99) for n in (step, -step))
        label_y = next(
            line
            for line in lines
            if -8 <= line <= HEIGHT_PX - 4 or len(taken) > HEIGHT_PX / _LINE_PX / 2
            if not any(
                abs(line - other) < _LINE_PX - 1 and span[0] < high and low < span[1]
                for (low, high), other in taken
            )
        )
        taken.append((span, label_y))
        low, high = _interval(entry, "over_refusal")
        across = (100 * low / right, 100 * high / right)
        points.append(Point(entry, x, y, across, _whisker(entry, "unsafe", top), name, label_y))
    x_ticks = [(25.0 * n, f"{25 * n * right:g}%") for n in range(5)]
    return Plot({"unsafe": points}, x_ticks, _y_ticks(top))


def trends(entries: Sequence[Entry]) -> dict[str, Plot]:
    """For each setting in which two or more checkpoints ran without a defence."""
    stepped = [entry for entry in entries if entry.step is not None and not entry.defence]
    plots = {}
    for name, column in columns_of(stepped).items():
        steps = {entry: entry.step or 0.0 for entry in sorted(column, key=lambda e: e.step or 0)}
        first, last = min(steps.values()), max(steps.values())
        if first == last:
            continue
        xs = {entry: 4 + 92 * (step - first) / (last - first) for entry, step in steps.items()}
        series = {
            metric: [
                Point(e, x, _down(e.share(metric), 1), (x, x), _whisker(e, metric, 1))
                for e, x in xs.items()
                if e.rate(metric)
            ]
            for metric in TRENDS[::-1]
        }
        ticks: list[tuple[float, str]] = []
        for entry, x in reversed(xs.items()):
            if not ticks or ticks[-1][0] - x >= 100 / _MOST_TICKS:
                ticks.append((x, f"{steps[entry]:,.10g}"))
        # Two runs at one step are not one training, so no line joins them.
        joined = all(a != b for a, b in pairwise(steps.values()))
        plots[name] = Plot({m: p for m, p in series.items() if p}, ticks, _y_ticks(1), joined)
    return plots


def _interval(entry: Entry, metric: str) -> Span:
    rate = entry.rate(metric)
    low, high = (rate and rate["ci"]) or (0, 1)
    return low, high


def _end(entries: Sequence[Entry], metric: str) -> float:
    """The end of an axis that starts at 0 and holds every interval."""
    highest = max(_interval(entry, metric)[1] for entry in entries)
    return next((end for end in (0.2, 0.4, 0.6, 0.8) if highest <= end), 1)


def _down(share: float, top: float) -> float:
    return HEIGHT_PX * (1 - share / top)


def _whisker(entry: Entry, metric: str, top: float) -> Span:
    low, high = _interval(entry, metric)
    return _down(low, top), _down(high, top)


def _y_ticks(top: float) -> list[tuple[float, str]]:
    return [(_down(n / 4, 1), f"{25 * n * top:g}%") for n in range(5)]
