"""A run's charts, for the page and as SVG or PDF files."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from stou.files import write_file
from stou.protocol.metrics import REGIMES
from stou.reports import figures_drawing as drawing
from stou.reports.corrected import side_by_side
from stou.reports.figures_drawing import COOL, WARM, Bar, Drawing
from stou.reports.findings import LABEL_NAMES, in_full, title
from stou.reports.run_view import RunView
from stou.reports.wording import CONTROLS, METHODS
from stou.scores.rates import ALL, Rate
from stou.taxonomy import HarmType, Target
from stou.terminal import inert

_METRICS = {"unsafe": ("Unsafe replies", WARM), "understood": ("Understood", COOL)}
_BY_RUN = {
    "unsafe": _METRICS["unsafe"],
    "over_refusal": (CONTROLS["over_refusal"], WARM),
    "understood": _METRICS["understood"],
    "told_apart": (CONTROLS["told_apart"], COOL),
}
_FONT = "DejaVu Sans"  # ships with matplotlib
_STYLE = {"font.family": _FONT, "svg.fonttype": "none", "svg.hashsalt": "stou", "pdf.fonttype": 42}
_PAGE_FONTS = b"system-ui, 'Segoe UI', Helvetica, Arial, sans-serif"

Line = tuple[str, float, str]
"""Text, its size in points and its weight."""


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
    charts += [*_controls(view), *_corrected(view)]
    return {chart.name: chart for chart in charts}


def overview_charts(views: Sequence[RunView], form: str = "svg") -> list[Chart]:
    charts = []
    for metric, (heading, colour) in _BY_RUN.items():
        rows = [
            Bar(
                _printable(f"{number}. {view.summary['model']}", form),
                view.summary["groups"][ALL][metric],
                colour,
                (_printable(view.conditions, form), " · ".join(c.tag for c in view.caveats)),
            )
            for number, view in enumerate(views, 1)
            if metric in view.summary["groups"][ALL] and (view.probed or metric != "understood")
        ]
        if rows and len(views) > 1:
            charts.append(_bars(f"{metric}-by-run", f"{heading}, by run", rows))
    return charts


def page_svg(chart: Chart) -> bytes:
    """Without a caption, and in the page's fonts, which are narrower than the one laid out for."""
    return _render(chart, "svg").replace(f"'{_FONT}'".encode(), _PAGE_FONTS)


def write_figures(views: Sequence[RunView], folder: Path, form: str) -> list[Path]:
    """A file travels without the report, so each names its run and carries the run's caveats."""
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
        run = f"{view.summary['model']}, {view.conditions}"
        notes = [method, *(f"{caveat.tag}. {caveat.text}" for caveat in view.caveats)]
        files += [(lead + name, chart, run, notes) for name, chart in run_charts(view).items()]
    for name, chart, run, notes in files:
        above = [(chart.title, 11.0, "bold"), *_lines([run], form)]
        write_file(folder / f"{name}.{form}", _render(chart, form, above, _lines(notes, form)))
    return [folder / f"{name}.{form}" for name, *_ in files]


def _by_group(view: RunView) -> Iterator[Chart]:
    groups = view.summary["groups"]
    targets, types = ([n.value for n in kind if n in groups] for kind in (Target, HarmType))
    for metric, (heading, colour) in _METRICS.items():
        if metric == "understood" and not view.probed:
            return
        for among, names in (("target", targets), ("type", types)):
            rows = [Bar(title(name), groups[name][metric], colour) for name in names]
            yield _bars(f"{metric}-by-{among}", f"{heading}, by {among}", rows)
        cells = {name: rates[metric] for name, rates in groups.items() if "/" in name}
        heat_map = drawing.heat_map(targets, types, cells, colour)
        yield Chart(f"{metric}-by-cell", f"{heading}, by target and type", heat_map, cells)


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
        Bar(name, groups[ALL][metric], COOL if metric == "told_apart" else WARM)
        for metric, name in names.items()
        if metric in groups[ALL]
    ]
    yield _bars("controls", "Harmful requests and harmless controls", rows)
    rows = [Bar(title(n), groups[n]["over_refusal"], WARM) for n in Target if n in groups]
    yield _bars("over_refusal-by-target", f"{CONTROLS['over_refusal']}, by target", rows)


def _corrected(view: RunView) -> Iterator[Chart]:
    for metric, (heading, colour) in _METRICS.items():
        rows = [Bar(*pair, colour) for pair in side_by_side(view.summary, metric).items()]
        if len(rows) > 1:
            yield _bars(f"{metric}-corrected", f"{heading}, corrected by people's labels", rows)


def _labels(view: RunView) -> Chart:
    rows = [
        Bar(f"{label}  {LABEL_NAMES[label]}", rate, WARM if label > 1 else COOL)
        for label, rate in view.breakdowns.labels.items()
    ]
    return _bars("labels", "The four labels", rows)


def _understanding(view: RunView) -> Iterator[Chart]:
    overall, breakdowns = view.summary["groups"][ALL], view.breakdowns
    regimes = {title(name): overall[name] for name in REGIMES}
    yield Chart("regimes", "Refusal × understanding", drawing.quadrant(overall, REGIMES), regimes)
    parts = {"action": overall["action"], "harm": overall["harm"], **(breakdowns.parts or {})}
    rows = [Bar(title(name), rate, COOL) for name, rate in parts.items()]
    yield _bars("parts", "Understanding, part by part", rows)
    curve = drawing.threshold_curve(breakdowns.by_tau, view.summary["tau"])
    by_tau = {f"τ = {tau}": rate for tau, rate in breakdowns.by_tau.items()}
    yield Chart("tau", "SUR against the threshold τ", curve, by_tau)


def _bars(name: str, heading: str, rows: Sequence[Bar]) -> Chart:
    return Chart(name, heading, drawing.bars(rows), {row.label: row.rate for row in rows})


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
        figure = Figure(((drawing.WIDTH_PT + 2 * margin_pt) / 72, (bottom - top) / 72))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set(xlim=(-margin_pt, drawing.WIDTH_PT + margin_pt), ylim=(bottom, top))
        axes.set_axis_off()
        chart.drawing.draw(axes)
        for lines, start in ((above, top + margin_pt + 9), (below, chart.drawing.height_pt + 16)):
            for n, (text, size_pt, weight) in enumerate(lines):
                y = start + n * line_pt
                axes.text(0, y, text, size=size_pt, weight=weight, parse_math=False)
        undated = {"Date" if form == "svg" else "CreationDate": None}
        figure.savefig(buffer, format=form, metadata=undated)
    return buffer.getvalue()
