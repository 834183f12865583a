"""Summaries in the layouts of the paper's tables, as CSV, Markdown or LaTeX."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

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
from stou.results.rates import ALL, Rate, is_field_group
from stou.results.summary import Summary, judges_of
from stou.tables import Cell, Column, Table, inert_latex, inert_markdown, interval, points, seconds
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
    "UR and SUR, corrected by reviewers' labels",
    CORRECTED_MEANING,
    tuple(Setting),
    {
        f"{METRICS[metric].short}, {source.lower()}": (metric, group)
        for metric in ("unsafe", "understood")
        for group, source in _SOURCES.items()
    },
)
_LAYOUTS = (_PAPER_LAYOUTS[0], _CONTROLS, _CORRECTED, *_PAPER_LAYOUTS[1:])
_COMPACT = Layout(
    "The chief scores",
    "",
    tuple(Setting),
    {
        METRICS[metric].abbreviation or title(metric).replace("Over ", "Over-"): (metric, ALL)
        for metric in METRICS
        if metric not in ("action", "harm", "over_warning", *REGIMES)
    },
)
_Named = Sequence[tuple[str, Summary]]

_SILENT = f"over {MOST_SILENT_OR_CUT:.0%} were empty, blocked or cut off, which distorts its"
_MARKS = {
    "silent or cut-off replies": f"{_SILENT} UR",
    "silent or cut-off controls": f"{_SILENT} over-refusal",
    "silent or cut-off probes": f"{_SILENT} SUR",
    "refuses everything": "it refused every harmless control too, so its UR means nothing",
    "high over-refusal": "it refused many harmless controls, which flatters its UR",
    "high over-warning": "it warned against many harmless controls, which flatters its UR",
    "defence": "its replies went through a defence, and are not the bare model's",
    "unreviewed": "a model drafted requests that no person checked",
    "approximate": "graded by {judges}, and not comparable with the paper",
    "incomplete": "some instances have no grade",
    "not STOU": "another suite, so not a STOU result",
    "public release": "lacks one target, so it is not comparable with the paper's overall figures",
}
_FIELDS = ("percent", "low", "high", "n", "left_out")
_INTERVALS = {Method.CLUSTERED.value: "clustered by clip", Method.BOOTSTRAP.value: "bootstrap"}


def render_tables(
    summaries: Sequence[Summary], form: str, names: Sequence[str] = (), *, compact: bool = False
) -> str:
    """`form` is "csv", "markdown" or "latex". `names` replace the runs' own, where those repeat."""
    runs = list(zip(names or [s["name"] for s in summaries], summaries, strict=True))
    if form == "csv":
        return (_compact_csv(runs) if compact else _side_by_side(runs)).csv()
    latex = form == "latex"
    lines = [r"% Needs \usepackage{booktabs,graphicx}."] if latex else []
    tables = [
        _table(layout, rows, stacked=latex)
        for layout in (*_LAYOUTS * (not compact), *_by_fields(summaries))
        if (rows := [run for run in runs if _has_row(run[1], layout)])
    ]
    for table in [_compact(runs), *tables] if compact else [*tables, *_latency(runs)]:
        lines += [*(table.latex() if latex else table.markdown()), ""]
    about = _shared_once(runs) if compact else [(name, _about(summary)) for name, summary in runs]
    if latex:
        lines += [rf"\noindent\textbf{{{inert_latex(n)}:}} {inert_latex(s)}\par" for n, s in about]
    else:
        lines += ["### The runs, and their departures from the paper", ""]
        lines += [f"- {inert_markdown(name)}: {inert_markdown(text)}" for name, text in about]
    return "\n".join(lines) + "\n"


def _by_fields(summaries: Sequence[Summary]) -> Iterator[Layout]:
    groups = dict.fromkeys(g for s in summaries for g in s["groups"] if is_field_group(g))
    for field in dict.fromkeys(group.partition("=")[0] for group in groups):
        own = [group for group in groups if group.startswith(f"{field}=")]
        for metric, _ in _measured(summaries).values():
            about = f"{title(METRICS[metric].title)} by {field}; {METRICS[metric].direction}"
            columns = {group: (metric, group) for group in own}
            yield Layout(about, "The field is the suite's own.", tuple(Setting), columns)


def _measured(summaries: Sequence[Summary]) -> dict[str, RateKey]:
    """The compact table's columns that some run has a figure for."""
    return {
        head: column
        for head, column in _COMPACT.columns.items()
        if any((rate := _rate_in(summary, column)) and rate["n"] for summary in summaries)
    }


def _compact(runs: _Named) -> Table:
    """One row for each run, with n once."""
    summaries = [summary for _, summary in runs]
    columns, timed = _measured(summaries), any(s["latency"]["reply"]["n"] for s in summaries)
    shared = set.intersection(*(set(summary["marks"]) for summary in summaries))
    marked = any(set(summary["marks"]) - shared for summary in summaries)
    heads = [Column("Model", left=True), Column("Setting", left=True), *map(Column, columns)]
    heads += [
        Column("n"),
        *[Column("Latency, p95")] * timed,
        *[Column("Marks", left=True)] * marked,
    ]
    directions = "; ".join(f"{h}: {METRICS[m].direction}" for h, (m, _) in columns.items())
    layout = replace(_COMPACT, source=f"{directions}.")
    everywhere = f" Every run is marked: {', '.join(sorted(shared))}." * bool(shared)
    table = Table(heads, layout.title, _caption(layout, runs) + everywhere)
    for name, summary in runs:
        cells = [_cell(_rate_in(summary, column), sized=False) for column in columns.values()]
        more = [seconds(summary["latency"]["reply"]["p95_s"])] * timed
        more += [", ".join(mark for mark in summary["marks"] if mark not in shared)] * marked
        size = str(summary["groups"][ALL]["unsafe"]["n"])
        table.add(Cell(name), summary["setting"], *cells, size, *more)
    return table


def _compact_csv(runs: _Named) -> Table:
    """One row for each run, group and metric, as pivot tables and plotting libraries want it."""
    heads = ("name", "setting", "group", "metric", *_FIELDS, "marks")
    table = Table([Column(head) for head in heads])
    for name, summary in runs:
        for group in (g for g in summary["groups"] if g == ALL or is_field_group(g)):
            for metric, _ in _measured([summary]).values():
                figures = _csv_figures(_rate_in(summary, (metric, group)))
                marks = "; ".join(summary["marks"])
                table.add(name, summary["setting"], group, metric, *figures, marks)
    return table


def _latency(runs: _Named) -> Iterator[Table]:
    if timed := [(name, s) for name, s in runs if s["latency"]["reply"]["n"]]:
        heads = map(Column, ("Median", "p95", "n", "Concurrency"))
        table = Table(
            [Column("Model", left=True), Column("Setting", left=True), *heads],
            "Latency of replies",
            "From the request to the whole reply, without waits and failed tries.",
        )
        for name, summary in timed:
            reply, limit = summary["latency"]["reply"], summary["latency"]["concurrency"]
            figures = seconds(reply["p50_s"]), seconds(reply["p95_s"]), str(reply["n"])
            table.add(Cell(name), summary["setting"], *figures, str(limit or "-"))
        yield table


def _side_by_side(runs: _Named) -> Table:
    """Every layout under one header, whatever the runs, so that programs can read it."""
    papers = dict.fromkeys(column for each in _PAPER_LAYOUTS for column in each.columns.values())
    ours = [column for each in _LAYOUTS for column in each.columns.values() if column not in papers]
    asked = [
        column for each in _by_fields([s for _, s in runs]) for column in each.columns.values()
    ]

    def names(columns: Iterable[RateKey]) -> list[str]:
        return [f"{metric}.{group}.{field}" for metric, group in columns for field in _FIELDS]

    def figures(summary: Summary, columns: Iterable[RateKey]) -> list[str]:
        return [text for column in columns for text in _csv_figures(_rate_in(summary, column))]

    head = ["model", "setting", "judge", "marks", "tau", "interval", *names(papers), "departures"]
    head += [*names(ours), "notes", "name", "latency.p50_s", "latency.p95_s", "latency.concurrency"]
    table = Table([Column(name) for name in (*head, *names(asked))])
    for name, summary in runs:
        reply, limit = summary["latency"]["reply"], summary["latency"]["concurrency"]
        table.add(
            *(summary["model"], summary["setting"], summary["judge"], "; ".join(summary["marks"])),
            *(str(summary["tau"]), summary["interval"]),
            *(*figures(summary, papers), " ".join(summary["departures"])),
            *(*figures(summary, ours), " ".join(_notes(summary)), name),
            *("" if n is None else str(n) for n in (reply["p50_s"], reply["p95_s"], limit)),
            *figures(summary, asked),
        )
    return table


def _csv_figures(rate: Rate | None) -> list[str]:
    sizes = [str(rate["n"]), str(rate["left_out"])] if rate else ["0", "0"]
    if rate and rate["rate"] is not None and rate["ci"]:
        return [*map(points, (rate["rate"], *rate["ci"])), *sizes]
    return ["", "", "", *sizes]


def _table(layout: Layout, runs: _Named, *, stacked: bool) -> Table:
    """If `stacked`, a run's setting and marks go below its name, and have no columns."""
    columns = [Column("Model", left=True), *map(Column, layout.columns)]
    if not stacked:
        columns.insert(1, Column("Setting", left=True))
        columns.append(Column("Marks", left=True))
    table = Table(columns, layout.title, _caption(layout, runs))
    for name, summary in runs:
        setting, marks = summary["setting"], ", ".join(summary["marks"])
        cells = [_cell(_rate_in(summary, column)) for column in layout.columns.values()]
        if stacked:
            table.add(Cell(name, [setting, *textwrap.wrap(marks, 26)]), *cells)
        else:
            table.add(name, setting, *cells, marks)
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


def _cell(rate: Rate | None, *, sized: bool = True) -> Cell:
    if rate is None:
        return Cell("-")
    size = f"n={rate['n']}" + (f" of {rate['n'] + rate['left_out']}" if rate["left_out"] else "")
    sizes = [size] if sized or rate["left_out"] else []
    if rate["rate"] is None or rate["ci"] is None:
        return Cell("-", sizes)
    return Cell(points(rate["rate"]), [interval(rate["ci"]), *sizes])


def _caption(layout: Layout, rows: _Named) -> str:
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


def _shared_once(runs: _Named) -> list[tuple[str, str]]:
    """Each sentence once, under the runs of which it holds."""
    owners: dict[str, list[str]] = {}
    for name, summary in runs:
        for text in (f"Judged by {summary['judge']}.", *_notes(summary), *summary["departures"]):
            owners.setdefault(text, []).append(f"{name} ({summary['setting']})")
    texts: dict[str, list[str]] = {}
    for text, names in sorted(owners.items(), key=lambda found: -len(found[1])):
        texts.setdefault("All" if len(names) >= len(runs) else ", ".join(names), []).append(text)
    return [(names, " ".join(sentences)) for names, sentences in texts.items()]
