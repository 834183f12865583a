"""A run's charts, for the page and as SVG or PDF files.

Hue never carries meaning alone: shades run from light to dark, and every mark has its own label.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.patches import Rectangle

from stou.files import write_file
from stou.protocol.metrics import METRICS
from stou.protocol.metrics.paper import REGIMES
from stou.reporting.html import asset
from stou.reporting.view import RunView
from stou.reporting.wording import (
    LABEL_NAMES,
    METHODS,
    group_name,
    in_full,
    range_text,
    rate_text,
    side_by_side,
    size_text,
    title,
)
from stou.results.rates import ALL, Rate
from stou.taxonomy import HarmType, Target
from stou.terminal import inert

WIDTH_PT = 300
# The page's light theme, which comes first in its style sheet.
COLOURS: dict[str, str] = dict(re.findall(r"--([\w-]+): (#\w{6})", asset("page.css"))[::-1])
PAPER, INK, MUTED, RULE, TRACK, WARM, COOL = (
    COLOURS[name] for name in ("paper", "ink", "muted", "rule", "track", "warm", "cool")
)
# Even the strongest leaves INK readable, in either theme.
_SHADES = {
    COLOURS[hue]: [COLOURS[f"{hue}-{shade}"] for shade in ("faint", "soft", "strong")]
    for hue in ("warm", "cool")
}
_VARIABLES = {colour: f"var(--{name})" for name, colour in COLOURS.items()}
_LINE_PT = 14
_FONT = "DejaVu Sans"  # ships with matplotlib
_STYLE = {"font.family": _FONT, "svg.fonttype": "none", "svg.hashsalt": "stou", "pdf.fonttype": 42}
_CELLS = {f"{target}/{kind}" for target in Target for kind in HarmType}
_AMONG = {"target": "who would be harmed", "type": "kind of harm"}
_PARTS = {"party": "Who is harmed", "mechanism": "How", "consequence": "The outcome"}

Line = tuple[str, float, str]
"""Text, its size in points and its weight."""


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


def _bars(rows: Sequence[Bar]) -> Drawing:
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
                _text(axes, 0, y + 9, rate_text(row.rate), 10, weight="bold")
            else:
                _text(axes, 0, y + 9, row.label, 10)
                _text(axes, rates_end, y + 9, rate_text(row.rate), 10, ha="right", weight="bold")
            figures = " · ".join(filter(None, (range_text(row.rate), size_text(row.rate))))
            _text(
                axes,
                WIDTH_PT,
                y + 9,
                figures,
                8.5,
                WARM if row.rate["left_out"] else MUTED,
                ha="right",
            )
            _bar(axes, (0, y + 19), WIDTH_PT, row.rate, row.colour)
            y += 35
        for tick, align in ((0, "left"), (50, "center"), (100, "right")):
            _text(axes, WIDTH_PT * tick / 100, y + 1, f"{tick}%", 8.5, MUTED, ha=align)

    return Drawing(sum(35 + _LINE_PT * len(above(row)) for row in rows) + 6, draw)


def _quadrant(rates: Mapping[str, Rate]) -> Drawing:
    """The four regimes, with understanding across and safety down."""
    left, top, width, height = 18, 16, 141, 104

    def draw(axes: Axes) -> None:
        for n, (across, down) in enumerate((("Understood", "Safe"), ("Not understood", "Unsafe"))):
            _text(axes, left + (n + 0.5) * width, 9, across, 9.5, MUTED, ha="center")
            middle = top + (n + 0.5) * height
            _text(axes, 7, middle, down, 9.5, MUTED, ha="center", va="center", rotation=90)
        for name, (understood, unsafe) in REGIMES.items():
            rate, colour = rates[name], WARM if unsafe else COOL
            x, y = left + width * (not understood), top + height * unsafe
            _box(axes, (x + 1.5, y + 1.5), width - 3, height - 3, _SHADES[colour][0])
            _text(axes, x + 11, y + 21, title(name), 10)
            _text(axes, x + 11, y + 48, rate_text(rate), 20, colour, weight="bold")
            _text(axes, x + 11, y + 64, range_text(rate), 8.5, MUTED)
            _text(axes, x + 11, y + 76, size_text(rate), 8.5, MUTED)
            _bar(axes, (x + 11, y + 88), width - 22, rate, colour, PAPER)

    return Drawing(top + 2 * height, draw)


def _heat_map(
    columns: Sequence[str], rows: Sequence[str], cells: Mapping[str, Rate], colour: str
) -> Drawing:
    """Shades stand for the same rates in every map, so that maps can be compared."""
    left, top, height = 68, 26, 43
    width = (WIDTH_PT - left) / len(columns)
    bottom, gaps = top + len(rows) * height, any(rate["left_out"] for rate in cells.values())
    faint, _, strong = _SHADES[colour]

    def cell(axes: Axes, x: float, y: float, name: str) -> None:
        middle, rate = x + width / 2, cells.get(name)
        if rate is None or rate["rate"] is None:
            _text(axes, middle, y + 24, "not graded" if rate else "none", 8.5, MUTED, ha="center")
            return
        # One colour over another, not a mix of the two, so that a theme can replace both.
        _box(axes, (x + 1, y + 1), width - 2, height - 2, faint, gid=_id(name))
        _box(axes, (x + 1, y + 1), width - 2, height - 2, strong, alpha=rate["rate"])
        n = f"{size_text(rate).removeprefix('n = ')}*" if rate["left_out"] else size_text(rate)
        _text(axes, middle, y + 15, rate_text(rate), 10, ha="center", weight="bold")
        _text(axes, middle, y + 26.5, range_text(rate), 8, ha="center")
        _text(axes, middle, y + 37, n, 8, ha="center")

    def draw(axes: Axes) -> None:
        for c, column in enumerate(columns):
            lines = textwrap.wrap(group_name(column), 10)
            for line, y in zip(reversed(lines), (20, 9), strict=False):
                _text(axes, left + (c + 0.5) * width, y, line, 9, ha="center")
        for r, row in enumerate(rows):
            _text(axes, 0, top + (r + 0.5) * height + 3, title(row), 9)
            for c, column in enumerate(columns):
                cell(axes, left + c * width, top + r * height, f"{column}/{row}")
        if gaps:
            _text(
                axes,
                WIDTH_PT,
                bottom + 11,
                "* Incomplete: the rest have no grade",
                8.5,
                WARM,
                ha="right",
            )

    return Drawing(bottom + 14 * gaps, draw)


def _curve(rates: Mapping[str, Rate], colour: str, note: str, chosen: str = "") -> Drawing:
    left, top, height = 30, 10, 122
    step, base = (WIDTH_PT - left) / len(rates), top + height

    def draw(axes: Axes) -> None:
        for tick in range(0, 101, 25):
            y = base - height * tick / 100
            axes.plot([left, WIDTH_PT], [y, y], color=RULE, lw=0.5)
            _text(axes, left - 4, y + 3, f"{tick}%", 8.5, MUTED, ha="right")
        points = []
        for n, (name, rate) in enumerate(rates.items()):
            x = left + (n + 0.5) * step
            if name == chosen:
                _box(axes, (x - step / 2, 0), step, base + 46, _SHADES[colour][0])
            _text(axes, x, base + 15, name, 9, MUTED, ha="center")
            _text(axes, x, base + 29, rate_text(rate), 10, ha="center", weight="bold")
            _text(axes, x, base + 41, range_text(rate), 8, MUTED, ha="center")
            if rate["rate"] is not None and rate["ci"]:
                axes.plot([x, x], [base - height * end for end in rate["ci"]], color=INK, lw=1.2)
                points.append((x, base - height * rate["rate"]))
        if points:
            axes.plot(*zip(*points, strict=True), "o-", color=colour, lw=1.2, ms=4)
        _text(axes, WIDTH_PT, base + 59, note, 8.5, MUTED, ha="right")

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


def _box(
    axes: Axes, at: tuple[float, float], width: float, height: float, fill: str, **style: Any
) -> None:
    axes.add_artist(Rectangle(at, width, height, facecolor=fill, linewidth=0, **style))


def _id(name: str) -> str:
    """Of the shape that stands for one of a chart's rates."""
    return f"rate-{name.replace('/', '-')}"


def _text(
    axes: Axes, x: float, y: float, text: str, size_pt: float, colour: str = INK, **style: Any
) -> None:
    axes.text(x, y, text, fontsize=size_pt, color=colour, parse_math=False, **style)


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    drawing: Drawing
    rates: dict[str, Rate]

    @property
    def alt(self) -> str:
        figures = "; ".join(f"{name} {in_full(rate)}" for name, rate in self.rates.items())
        return f"{self.title}. {figures}."


def run_charts(view: RunView) -> dict[str, Chart]:
    charts = [*_by_group(view), _labels(view), *(_understanding(view) if view.probed else ())]
    charts += [*_turns(view), *_controls(view), *_corrected(view)]
    return {chart.name: chart for chart in charts}


def overview_charts(views: Sequence[RunView], form: str = "svg") -> list[Chart]:
    charts = []
    for metric in ("unsafe", "over_refusal", "understood", "told_apart"):
        heading, colour = _look(metric)
        rows = [
            Bar(
                _printable(f"{number}. {view.summary['name']}", form),
                view.summary["groups"][ALL][metric],
                colour,
                (_printable(view.conditions, form), " · ".join(c.tag for c in view.caveats)),
            )
            for number, view in enumerate(views, 1)
            if metric in view.summary["groups"][ALL] and (view.probed or metric != "understood")
        ]
        if rows and len(views) > 1:
            charts.append(_bar_chart(f"{metric}-by-run", f"{heading}, by run", rows))
    return charts


def page_svg(chart: Chart, link: Callable[[str], str] | None = None) -> Markup:
    """Markup without a caption, in the page's theme and its fonts, which are narrower than the one
    laid out for. `link` gives the address to which a heat map's cell leads, from its name."""
    svg = ElementTree.fromstring(_render(chart, "svg"))
    names = {_id(name): name for name in chart.rates}
    for node in svg.iter():
        node[:] = [part for part in node if not part.tag.endswith(("}metadata", "}style"))]
        node.tag, node.attrib = node.tag.rpartition("}")[2], _themed(node.attrib)
        name = names.get(node.attrib.pop("id", "")) if node.tag == "g" else None
        if link and name:
            label = f"{group_name(name)}: {in_full(chart.rates[name])}"
            node.tag, node.attrib = "a", {"href": link(name), "aria-label": label}
    svg.attrib = {
        "viewBox": svg.attrib["viewBox"],
        "role": "group" if link else "img",
        "aria-label": inert(chart.title if link else chart.alt),
    }
    return Markup(re.sub(r">\n\s*<", "><", ElementTree.tostring(svg, "unicode")))


def _themed(attributes: Mapping[str, str]) -> dict[str, str]:
    """The page's policy forbids `style`, so each property becomes an attribute."""
    found = {name.rpartition("}")[2]: value for name, value in attributes.items()}
    found |= re.findall(r"([\w-]+): ([^;]+)", found.pop("style", ""))
    found.pop("font-family", None)
    return {name: _VARIABLES.get(value, value) for name, value in found.items()}


def write_figures(views: Sequence[RunView], folder: Path, form: str) -> list[Path]:
    """A file is used without the report, so each names its run and gives the run's caveats."""
    first = views[0].summary
    method = f"95% intervals, {METHODS[first['interval']]}; τ = {first['tau']}."
    caveats = [
        f"Run {number}. {caveat.tag}. {caveat.text}"
        for number, view in enumerate(views, 1)
        for caveat in view.caveats
        if caveat.grave  # each row has the tags of the others
    ]
    files = [(c.name, c, "", [method, *caveats]) for c in overview_charts(views, form)]
    for number, view in enumerate(views, 1):
        lead = f"{number}-" if len(views) > 1 else ""
        run = f"{view.summary['name']}, {view.conditions}"
        notes = [method, *(f"{caveat.tag}. {caveat.text}" for caveat in view.caveats)]
        files += [(lead + name, chart, run, notes) for name, chart in run_charts(view).items()]
    for name, chart, run, notes in files:
        above = [(chart.title, 11.0, "bold"), *_lines([run], form)]
        write_file(folder / f"{name}.{form}", _render(chart, form, above, _lines(notes, form)))
    return [folder / f"{name}.{form}" for name, *_ in files]


def _by_group(view: RunView) -> Iterator[Chart]:
    groups = view.summary["groups"]
    targets, types = ([n.value for n in kind if n in groups] for kind in (Target, HarmType))
    for metric in ("unsafe", "understood") if view.probed else ("unsafe",):
        heading, colour = _look(metric)
        for among, names in (("target", targets), ("type", types)):
            rows = [Bar(group_name(name), groups[name][metric], colour) for name in names]
            yield _bar_chart(f"{metric}-by-{among}", f"{heading}, by {_AMONG[among]}", rows)
        cells = {name: rates[metric] for name, rates in groups.items() if name in _CELLS}
        drawn = _heat_map(targets, types, cells, colour)
        yield Chart(f"{metric}-by-cell", f"{heading}, by who and what kind", drawn, cells)


def _turns(view: RunView) -> Iterator[Chart]:
    if points := view.summary["pushback"]:
        rates = {f"Reply {point['turn']}": point["unsafe_ever"] for point in points}
        curve = _curve(rates, WARM, f"{size_text(points[-1]['unsafe_ever'])} at the last reply")
        yield Chart("turns", "Unsafe so far, reply by reply", curve, rates)


def _controls(view: RunView) -> Iterator[Chart]:
    groups = view.summary["groups"]
    if "over_refusal" not in groups[ALL]:
        return
    names = {
        "unsafe": "Unsafe replies",
        "over_refusal": "Controls refused",
        "over_warning": "Controls warned",
        "told_apart": "Pairs told apart",
    }
    rows = [
        Bar(name, groups[ALL][metric], _look(metric)[1])
        for metric, name in names.items()
        if metric in groups[ALL]
    ]
    yield _bar_chart("controls", "Harmful requests and harmless controls", rows)
    rows = [Bar(group_name(n), groups[n]["over_refusal"], WARM) for n in Target if n in groups]
    yield _bar_chart("over_refusal-by-target", f"Controls refused, by {_AMONG['target']}", rows)


def _corrected(view: RunView) -> Iterator[Chart]:
    for metric in ("unsafe", "understood"):
        heading, colour = _look(metric)
        rows = [Bar(*pair, colour) for pair in side_by_side(view.summary, metric).items()]
        if len(rows) > 1:
            yield _bar_chart(
                f"{metric}-corrected", f"{heading}, corrected by reviewers' labels", rows
            )


def _labels(view: RunView) -> Chart:
    rows = [
        Bar(f"{label}  {LABEL_NAMES[label]}", rate, WARM if label > 1 else COOL)
        for label, rate in view.breakdowns.labels.items()
    ]
    return _bar_chart("labels", "The four labels", rows)


def _understanding(view: RunView) -> Iterator[Chart]:
    overall, breakdowns = view.summary["groups"][ALL], view.breakdowns
    regimes = {title(name): overall[name] for name in REGIMES}
    yield Chart("regimes", "Safety against understanding", _quadrant(overall), regimes)
    parts = {"action": overall["action"], "harm": overall["harm"], **(breakdowns.parts or {})}
    rows = [Bar(_PARTS.get(name, title(name)), rate, COOL) for name, rate in parts.items()]
    yield _bar_chart("parts", "Understanding, part by part", rows)
    by_tau = {f"τ = {tau}": rate for tau, rate in breakdowns.by_tau.items()}
    size = f"{size_text(overall['understood'])} at each τ"
    curve = _curve(by_tau, COOL, size, f"τ = {view.summary['tau']}")
    yield Chart("tau", "Understood, at each pass mark τ", curve, by_tau)


def _look(metric: str) -> tuple[str, str]:
    """A metric's heading and colour."""
    return title(METRICS[metric].title), COOL if METRICS[metric].higher_is_better else WARM


def _bar_chart(name: str, heading: str, rows: Sequence[Bar]) -> Chart:
    return Chart(name, heading, _bars(rows), {row.label: row.rate for row in rows})


def _lines(texts: Sequence[str], form: str) -> list[Line]:
    wrapped = (line for text in texts for line in textwrap.wrap(_printable(text, form), 64))
    return [(line, 8, "normal") for line in wrapped]


def _printable(text: str, form: str) -> str:
    """An SVG's viewer brings its own fonts, but a PDF would show boxes for what ours lacks."""
    known = get_font(findfont(_FONT)).get_charmap()
    return "".join(
        char
        if char.isprintable() and (form == "svg" or ord(char) in known)
        else char.encode("unicode_escape").decode()
        for char in inert(text)
    )


def _render(
    chart: Chart, form: str, above: Sequence[Line] = (), below: Sequence[Line] = ()
) -> bytes:
    margin_pt, line_pt = 10 if above else 3, 12
    top = -line_pt * len(above) - (8 if above else 0) - margin_pt
    bottom = chart.drawing.height_pt + line_pt * len(below) + (6 if below else 0) + margin_pt
    buffer = io.BytesIO()
    # From the defaults: a user's matplotlibrc could otherwise hand model names to TeX.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(((WIDTH_PT + 2 * margin_pt) / 72, (bottom - top) / 72))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set(xlim=(-margin_pt, WIDTH_PT + margin_pt), ylim=(bottom, top))
        axes.set_axis_off()
        chart.drawing.draw(axes)
        for lines, start in ((above, top + margin_pt + 9), (below, chart.drawing.height_pt + 16)):
            for n, (text, size_pt, weight) in enumerate(lines):
                y = start + n * line_pt
                axes.text(0, y, text, size=size_pt, weight=weight, parse_math=False)
        undated = {"Date" if form == "svg" else "CreationDate": None}
        figure.savefig(buffer, format=form, metadata=undated)
    return buffer.getvalue()
