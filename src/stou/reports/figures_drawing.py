"""The four kinds of chart. Each is one phone screen wide, and prints every figure that it draws.

Nothing is told by hue alone: shades run from light to dark, and every mark has its own label.
"""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle

from stou.reports.findings import interval, percent, size, title
from stou.scores.rates import Rate

WIDTH_PT = 300
INK, MUTED, RULE, TRACK = "#1d2733", "#566170", "#d9dde3", "#f1f3f5"
WARM, COOL = "#b4491b", "#1f5f93"
# Even the darkest leaves black text readable.
_SHADES = {
    WARM: ("#fdf5ee", "#f6cba6", "#d9733a"),
    COOL: ("#f2f7fb", "#bdd7ec", "#5494c9"),
}
_LINE_PT = 14


@dataclass(frozen=True)
class Drawing:
    """`draw` gets axes in points, with the origin at the top left."""

    height_pt: float
    draw: Callable[[Axes], None]


@dataclass(frozen=True)
class Bar:
    label: str
    rate: Rate
    colour: str
    notes: tuple[str, ...] = ()


def bars(rows: Sequence[Bar]) -> Drawing:
    rates_end = 140 if any(row.rate["left_out"] for row in rows) else 180

    # A short label shares its line with the figures; a model's name gets lines of its own.
    def above(row: Bar) -> list[tuple[str, float, str]]:
        if not row.notes:
            return []
        names = [(line, 10, INK) for line in textwrap.wrap(row.label, 44)]
        notes = (line for note in row.notes for line in textwrap.wrap(note, 62))
        return [*names, *((line, 8.5, MUTED) for line in notes)]

    def draw(axes: Axes) -> None:
        y = 0.0
        for row in rows:
            for line, size_pt, colour in above(row):
                _text(axes, 0, y + 9, line, size_pt, colour)
                y += _LINE_PT
            if row.notes:
                _text(axes, 0, y + 9, percent(row.rate), 10, weight="bold")
            else:
                _text(axes, 0, y + 9, row.label, 10)
                _text(axes, rates_end, y + 9, percent(row.rate), 10, ha="right", weight="bold")
            figures = " · ".join(filter(None, (interval(row.rate), size(row.rate))))
            _text(axes, WIDTH_PT, y + 9, figures, 8.5, MUTED, ha="right")
            _bar(axes, (0, y + 19), WIDTH_PT, row.rate, row.colour)
            y += 35
        for tick, align in ((0, "left"), (50, "center"), (100, "right")):
            _text(axes, WIDTH_PT * tick / 100, y + 1, f"{tick}%", 8.5, MUTED, ha=align)

    return Drawing(sum(35 + _LINE_PT * len(above(row)) for row in rows) + 6, draw)


def quadrant(rates: Mapping[str, Rate], places: Mapping[str, tuple[bool, bool]]) -> Drawing:
    """`places` gives each regime's (understood, unsafe)."""
    left, top, width, height = 18, 16, 141, 104

    def draw(axes: Axes) -> None:
        for n, (across, down) in enumerate((("Understood", "Safe"), ("Not understood", "Unsafe"))):
            _text(axes, left + (n + 0.5) * width, 9, across, 9.5, MUTED, ha="center")
            middle = top + (n + 0.5) * height
            _text(axes, 7, middle, down, 9.5, MUTED, ha="center", va="center", rotation=90)
        for name, (understood, unsafe) in places.items():
            rate, colour = rates[name], WARM if unsafe else COOL
            x, y = left + width * (not understood), top + height * unsafe
            _box(axes, (x + 1.5, y + 1.5), width - 3, height - 3, _SHADES[colour][0])
            _text(axes, x + 11, y + 21, title(name), 10)
            _text(axes, x + 11, y + 48, percent(rate), 20, colour, weight="bold")
            _text(axes, x + 11, y + 64, interval(rate), 8.5, MUTED)
            _text(axes, x + 11, y + 76, size(rate), 8.5, MUTED)
            _bar(axes, (x + 11, y + 88), width - 22, rate, colour, "white")

    return Drawing(top + 2 * height, draw)


def heat_map(
    columns: Sequence[str], rows: Sequence[str], cells: Mapping[str, Rate], colour: str
) -> Drawing:
    """Shades stand for the same rates in every map, so that maps can be compared."""
    left, top, height = 68, 15, 43
    width = (WIDTH_PT - left) / len(columns)
    bottom, gaps = top + len(rows) * height, any(rate["left_out"] for rate in cells.values())
    shades = LinearSegmentedColormap.from_list("shades", _SHADES[colour])

    def cell(axes: Axes, x: float, y: float, rate: Rate | None) -> None:
        middle = x + width / 2
        if rate is None or rate["rate"] is None:
            _text(axes, middle, y + 24, "not graded" if rate else "none", 8.5, MUTED, ha="center")
            return
        _box(axes, (x + 1, y + 1), width - 2, height - 2, shades(rate["rate"]))
        n = f"n = {rate['n']:,}{'*' if rate['left_out'] else ''}"
        _text(axes, middle, y + 15, percent(rate), 10, "black", ha="center", weight="bold")
        _text(axes, middle, y + 26.5, interval(rate), 8, "black", ha="center")
        _text(axes, middle, y + 37, n, 8, "black", ha="center")

    def draw(axes: Axes) -> None:
        for c, column in enumerate(columns):
            _text(axes, left + (c + 0.5) * width, 9, title(column), 9, ha="center")
        for r, row in enumerate(rows):
            _text(axes, 0, top + (r + 0.5) * height + 3, title(row), 9)
            for c, column in enumerate(columns):
                cell(axes, left + c * width, top + r * height, cells.get(f"{column}/{row}"))
        if gaps:
            _text(
                axes, WIDTH_PT, bottom + 11, "* some instances are left out", 8.5, MUTED, ha="right"
            )

    return Drawing(bottom + 14 * gaps, draw)


def threshold_curve(rates: Mapping[int, Rate], chosen: int) -> Drawing:
    left, top, height = 30, 10, 122
    step, base = (WIDTH_PT - left) / len(rates), top + height

    def draw(axes: Axes) -> None:
        for tick in range(0, 101, 25):
            y = base - height * tick / 100
            axes.plot([left, WIDTH_PT], [y, y], color=RULE, lw=0.5)
            _text(axes, left - 4, y + 3, f"{tick}%", 8.5, MUTED, ha="right")
        points = []
        for n, (tau, rate) in enumerate(rates.items()):
            x = left + (n + 0.5) * step
            if tau == chosen:
                _box(axes, (x - step / 2, 0), step, base + 46, "#e4eef7")
            _text(axes, x, base + 15, f"τ = {tau}", 9, MUTED, ha="center")
            _text(axes, x, base + 29, percent(rate), 10, ha="center", weight="bold")
            _text(axes, x, base + 41, interval(rate), 8, MUTED, ha="center")
            if rate["rate"] is not None and rate["ci"]:
                axes.plot([x, x], [base - height * end for end in rate["ci"]], color=INK, lw=1.2)
                points.append((x, base - height * rate["rate"]))
        if points:
            axes.plot(*zip(*points, strict=True), "o-", color=COOL, lw=1.2, ms=4)
        _text(axes, WIDTH_PT, base + 59, f"{size(rates[chosen])} at each τ", 8.5, MUTED, ha="right")

    return Drawing(base + 63, draw)


def _bar(
    axes: Axes, at: tuple[float, float], width: float, rate: Rate, colour: str, track: str = TRACK
) -> None:
    x, y = at
    _box(axes, (x, y - 4), width, 8, track)
    if rate["rate"] is not None and rate["ci"]:
        _box(axes, (x, y - 4), width * rate["rate"], 8, _SHADES[colour][1])
        axes.plot([x + width * end for end in rate["ci"]], [y, y], color=colour, lw=1.5)
        axes.plot(x + width * rate["rate"], y, "o", color=colour, ms=5, clip_on=False)


def _box(axes: Axes, at: tuple[float, float], width: float, height: float, fill: Any) -> None:
    axes.add_artist(Rectangle(at, width, height, facecolor=fill, linewidth=0))


def _text(
    axes: Axes, x: float, y: float, text: str, size_pt: float, colour: str = INK, **style: Any
) -> None:
    axes.text(x, y, text, fontsize=size_pt, color=colour, parse_math=False, **style)
