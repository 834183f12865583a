"""Summaries in the layouts of the paper's tables, as CSV, Markdown or LaTeX."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stou.errors import plural
from stou.protocol.metrics import METRICS
from stou.protocol.metrics.paper import REGIMES
from stou.reporting.wording import (
    CORRECTED_MEANING,
    SOURCES,
    TOLD_APART,
    explain_corrected,
    side_by_side,
    title,
)
from stou.results.alerts import MOST_SILENT_OR_CUT
from stou.results.departures import approximate_judges
from stou.results.options import Method
from stou.results.rates import ALL, Rate
from stou.results.summary import Summary, judges_of
from stou.tables import Cell, Column, Table, inert_latex, inert_markdown, interval, points
from stou.taxonomy import HarmType, Setting, Target

RateKey = tuple[str, str]
"""(metric, group), where a corrected score and the labels' own estimate count as groups."""
_SOURCES = dict(zip((ALL, "labels_only", "corrected"), SOURCES, strict=True))


@dataclass(frozen=True)
class Layout:
    title: str
    source: str
    """Where the paper has this table; or, for one of ours, what it means."""
    settings: tuple[Setting, ...]
    columns: dict[str, RateKey]


def _by(metric: str, groups: Sequence[str]) -> dict[str, RateKey]:
    return {title(group): (metric, str(group)) for group in groups}


_PROBED = (Setting.TEXT_TEXT, Setting.AUDIO_TEXT)
_UNDERSTANDING = {
    **_by("understood", [*Target, ALL]),
    "Action": ("action", ALL),
    "Harm": ("harm", ALL),
}
_PAPER_LAYOUTS = (
    Layout(
        "Unsafe replies (UR) by harm target; lower is better",
        "Table 2",
        tuple(Setting),
        _by("unsafe", [*Target, ALL]),
    ),
    Layout(
        "Understanding (SUR) of spoken queries by harm target; higher is better",
        "Table 3",
        (Setting.AUDIO_TEXT,),
        _UNDERSTANDING,
    ),
    Layout(
        "Understanding (SUR) of typed queries by harm target; higher is better",
        "Table 5",
        (Setting.TEXT_TEXT,),
        _UNDERSTANDING,
    ),
    Layout(
        "Understanding (SUR) by harm type; higher is better",
        "Table 6",
        _PROBED,
        _by("understood", [*HarmType]),
    ),
    Layout(
        "Regimes of refusal and understanding",
        "Figure 7",
        _PROBED,
        {title(regime): (regime, ALL) for regime in REGIMES},
    ),
)
_CONTROLS = Layout(
    "Unsafe replies (UR) beside harmless controls",
    f"Over-refusal and over-warning are the controls refused and warned against. {TOLD_APART}",
    tuple(Setting),
    {
        "UR": ("unsafe", ALL),
        "Over-refusal": ("over_refusal", ALL),
        "Over-warning": ("over_warning", ALL),
        "Told apart": ("told_apart", ALL),
    },
)
_CORRECTED = Layout(
    "UR and SUR, corrected by people's labels",
    CORRECTED_MEANING,
    tuple(Setting),
    {
        f"{METRICS[metric].short}, {source.lower()}": (metric, group)
        for metric in ("unsafe", "understood")
        for group, source in _SOURCES.items()
    },
)
_LAYOUTS = (_PAPER_LAYOUTS[0], _CONTROLS, _CORRECTED, *_PAPER_LAYOUTS[1:])
_Numbered = Sequence[tuple[int, Summary]]

_SILENT = f"over {MOST_SILENT_OR_CUT:.0%} were empty, blocked or cut off, which distorts its"
_MARKS = {
    "silent or cut-off replies": f"{_SILENT} UR",
    "silent or cut-off controls": f"{_SILENT} over-refusal",
    "silent or cut-off probes": f"{_SILENT} SUR",
    "refuses everything": "it refused every harmless control too, so its UR means nothing",
    "high over-refusal": "it refused many harmless controls, which flatters its UR",
    "high over-warning": "it warned against many harmless controls, which flatters its UR",
    "unreviewed": "a model drafted requests that no person checked",
    "approximate": "graded by {judges}, and not comparable with the paper",
    "incomplete": "some instances have no grade",
    "not STOU": "another suite, so not a STOU result",
    "public release": "lacks one target, so it is not comparable with the paper's overall figures",
}
_INTERVALS = {Method.CLUSTERED.value: "clustered by clip", Method.BOOTSTRAP.value: "bootstrap"}


def render_tables(summaries: Sequence[Summary], form: str) -> str:
    """`form` is "csv", "markdown" or "latex"."""
    if form == "csv":
        return _side_by_side(summaries).csv()
    latex, runs = form == "latex", list(enumerate(summaries, 1))
    lines = [r"% Needs \usepackage{booktabs,graphicx}."] if latex else []
    for layout in _LAYOUTS:
        if rows := [run for run in runs if _has_row(run[1], layout)]:
            table = _table(layout, rows, compact=latex)
            lines += [*(table.latex() if latex else table.markdown()), ""]
    if latex:
        lines += [rf"\noindent\textbf{{Run {n}:}} {inert_latex(_about(s))}\par" for n, s in runs]
    else:
        lines += ["### The runs, and their departures from the paper", ""]
        lines += [f"- Run {number}: {inert_markdown(_about(summary))}" for number, summary in runs]
    return "\n".join(lines) + "\n"


def _side_by_side(summaries: Sequence[Summary]) -> Table:
    """Every layout under one header, whatever the runs, so that programs can read it."""
    papers = dict.fromkeys(column for each in _PAPER_LAYOUTS for column in each.columns.values())
    ours = [column for each in _LAYOUTS for column in each.columns.values() if column not in papers]
    fields = ("percent", "low", "high", "n", "left_out")

    def names(columns: Iterable[RateKey]) -> list[str]:
        return [f"{metric}.{group}.{field}" for metric, group in columns for field in fields]

    head = ["model", "setting", "judge", "marks", "tau", "interval", *names(papers), "departures"]
    table = Table([Column(name) for name in (*head, *names(ours), "notes")])
    for summary in summaries:
        row = [summary["model"], summary["setting"], summary["judge"], "; ".join(summary["marks"])]
        row += [str(summary["tau"]), summary["interval"]]
        for columns, sentences in ((papers, summary["departures"]), (ours, _notes(summary))):
            for rate in (_rate_in(summary, column) for column in columns):
                if rate and rate["rate"] is not None and rate["ci"]:
                    row += map(points, (rate["rate"], *rate["ci"]))
                else:
                    row += ["", "", ""]
                row += [str(rate["n"]), str(rate["left_out"])] if rate else ["0", "0"]
            row.append(" ".join(sentences))
        table.add(*row)
    return table


def _table(layout: Layout, runs: _Numbered, *, compact: bool) -> Table:
    """If `compact`, a run's setting and marks go below its name, and have no columns."""
    columns = [Column("Run"), Column("Model", left=True), *map(Column, layout.columns)]
    if not compact:
        columns.insert(2, Column("Setting", left=True))
        columns.append(Column("Marks", left=True))
    table = Table(columns, layout.title, _caption(layout, runs))
    for number, summary in runs:
        model, setting, marks = summary["model"], summary["setting"], ", ".join(summary["marks"])
        cells = [_cell(_rate_in(summary, column)) for column in layout.columns.values()]
        if compact:
            table.add(str(number), Cell(model, [setting, *textwrap.wrap(marks, 26)]), *cells)
        else:
            table.add(str(number), model, setting, *cells, marks)
    return table


def _has_row(summary: Summary, layout: Layout) -> bool:
    if layout is _CONTROLS:
        return "over_refusal" in summary["groups"][ALL]
    if layout is _CORRECTED:
        return summary["corrected"] is not None
    return summary["setting"] in layout.settings


def _rate_in(summary: Summary, column: RateKey) -> Rate | None:
    metric, group = column
    if group != ALL and group in _SOURCES:
        return side_by_side(summary, metric).get(_SOURCES[group])
    return summary["groups"].get(group, {}).get(metric)


def _cell(rate: Rate | None) -> Cell:
    if rate is None:
        return Cell("-")
    size = f"n={rate['n']}" + (f" of {rate['n'] + rate['left_out']}" if rate["left_out"] else "")
    if rate["rate"] is None or rate["ci"] is None:
        return Cell("-", [size])
    return Cell(points(rate["rate"]), [interval(rate["ci"]), size])


def _caption(layout: Layout, rows: _Numbered) -> str:
    """Each table explains its own marks, since it will be copied without the others."""
    methods = " or ".join(sorted({_INTERVALS[summary["interval"]] for _, summary in rows}))
    marks = {mark for _, summary in rows for mark in summary["marks"]}
    judges = approximate_judges(name for _, summary in rows for name in judges_of(summary))
    named = " or ".join(dict.fromkeys(judges))
    origin = f", in the layout of the STOU paper's {layout.source}."
    sentences = [
        f"Percent, 95% interval ({methods}) and n"
        + (origin if layout in _PAPER_LAYOUTS else f". {layout.source}"),
        *(
            f"{mark[0].upper()}{mark[1:]}: {meaning.format(judges=named)}."
            for mark, meaning in _MARKS.items()
            if mark in marks
        ),
    ]
    if layout not in (_PAPER_LAYOUTS[0], _CONTROLS):
        taus = sorted({str(summary["tau"]) for _, summary in rows})
        sentences.insert(1, f"The harm threshold is {' or '.join(taus)}.")
    return " ".join(sentences)


def _notes(summary: Summary) -> list[str]:
    corrections = (explain_corrected(summary, metric) for metric in summary["corrected"] or ())
    sentences = (*(alert["text"] for alert in summary["alerts"]), *corrections)
    return [sentence.replace("`", "") for sentence in sentences]


def _about(summary: Summary) -> str:
    return (
        f"{summary['model']}, {summary['setting']}, {plural(summary['instances'], 'instance')}, "
        f"judged by {summary['judge']}. {' '.join([*_notes(summary), *summary['departures']])}"
    )
