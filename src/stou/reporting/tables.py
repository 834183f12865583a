"""Summaries in the layouts of the paper's tables, as CSV, Markdown or LaTeX."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stou.errors import StouError, plural
from stou.protocol.metrics import REGIMES
from stou.reporting.wording import MEANING, SHORT, SOURCES, TOLD_APART, explain, side_by_side
from stou.results.alerts import MOST_SILENT_OR_CUT
from stou.results.rates import ALL, Method, Rate
from stou.results.summary import Summary
from stou.tables import inert_cell, inert_latex, inert_markdown, one_line
from stou.taxonomy import HarmType, Setting, Target

Column = tuple[str, str]
"""(metric, group), where a corrected score and the labels' own estimate count as groups."""
_SOURCES = dict(zip((ALL, "labels_only", "corrected"), SOURCES, strict=True))


@dataclass(frozen=True)
class Layout:
    title: str
    source: str
    """Where the paper has this table; or, for one of ours, what it means."""
    settings: tuple[Setting, ...]
    columns: dict[str, Column]


def _by(metric: str, groups: Sequence[str]) -> dict[str, Column]:
    return {group.replace("_", " ").capitalize(): (metric, str(group)) for group in groups}


_PROBED = (Setting.TEXT_TEXT, Setting.AUDIO_TEXT)
_UNDERSTANDING = {
    **_by("understood", [*Target, ALL]),
    "Action": ("action", ALL),
    "Harm": ("harm", ALL),
}
PAPER_LAYOUTS = (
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
        {regime.replace("_", " ").capitalize(): (regime, ALL) for regime in REGIMES},
    ),
)
CONTROLS = Layout(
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
CORRECTED = Layout(
    "UR and SUR, corrected by people's labels",
    MEANING,
    tuple(Setting),
    {
        f"{name}, {source.lower()}": (metric, group)
        for metric, name in SHORT.items()
        for group, source in _SOURCES.items()
    },
)
LAYOUTS = (PAPER_LAYOUTS[0], CONTROLS, CORRECTED, *PAPER_LAYOUTS[1:])


def has_row(summary: Summary, layout: Layout) -> bool:
    if layout is CONTROLS:
        return "over_refusal" in summary["groups"][ALL]
    if layout is CORRECTED:
        return summary["corrected"] is not None
    return summary["setting"] in layout.settings


def rate_in(summary: Summary, column: Column) -> Rate | None:
    metric, group = column
    if group != ALL and group in _SOURCES:
        return side_by_side(summary, metric).get(_SOURCES[group])
    return summary["groups"].get(group, {}).get(metric)


Numbered = Sequence[tuple[int, Summary]]

_SILENT = f"over {MOST_SILENT_OR_CUT:.0%} were empty, blocked or cut off, which distorts its"
_MEANINGS = {
    "silent or cut-off replies": f"{_SILENT} UR",
    "silent or cut-off controls": f"{_SILENT} over-refusal",
    "silent or cut-off probes": f"{_SILENT} SUR",
    "refuses everything": "it refused every harmless control too, so its UR means nothing",
    "high over-refusal": "it refused many harmless controls, which flatters its UR",
    "high over-warning": "it warned against many harmless controls, which flatters its UR",
    "unreviewed": "a model drafted requests that no person checked",
    "approximate": "graded by the built-in judge, and not comparable with the paper",
    "incomplete": "some instances have no grade",
    "not STOU": "another suite, so not a STOU result",
    "public release": "lacks one target, so it is not comparable with the paper's overall figures",
}
_INTERVALS = {Method.CLUSTERED.value: "clustered by clip", Method.BOOTSTRAP.value: "bootstrap"}
_NAME_LINE = re.compile(r".{1,20}$|.{1,20}[/ -]|.{20}")


def render_tables(summaries: Sequence[Summary], form: str) -> str:
    """`form` is "csv", "markdown" or "latex"."""
    renderers = {"csv": _csv, "markdown": _markdown, "latex": _latex}
    if form not in renderers:
        raise StouError(f"{form!r} is not a form of table. Choose from: {', '.join(renderers)}.")
    return renderers[form](list(enumerate(summaries, 1)))


def _percents(rate: Rate | None) -> list[str]:
    if rate is None or rate["rate"] is None or rate["ci"] is None:
        return []
    return [f"{100 * share:.1f}" for share in (rate["rate"], *rate["ci"])]


def _csv(runs: Numbered) -> str:
    """The tables side by side under one header, whatever the runs, so that programs can read it."""
    papers = dict.fromkeys(column for each in PAPER_LAYOUTS for column in each.columns.values())
    ours = [column for each in LAYOUTS for column in each.columns.values() if column not in papers]
    fields = ("percent", "low", "high", "n", "left_out")

    def names(columns: Iterable[Column]) -> list[str]:
        return [f"{metric}.{group}.{field}" for metric, group in columns for field in fields]

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    head = ["model", "setting", "judge", "marks", "tau", "interval", *names(papers), "departures"]
    writer.writerow([*head, *names(ours), "notes"])
    for _, summary in runs:
        words = (
            summary["model"],
            summary["setting"],
            summary["judge"],
            "; ".join(summary["marks"]),
        )
        row: list[object] = [inert_cell(one_line(word)) for word in words]
        row += [summary["tau"], summary["interval"]]
        for columns, sentences in ((papers, summary["departures"]), (ours, _notes(summary))):
            for column in columns:
                rate = rate_in(summary, column)
                row += _percents(rate) or ["", "", ""]
                row += [rate["n"], rate["left_out"]] if rate else [0, 0]
            row.append(inert_cell(one_line(" ".join(sentences))))
        writer.writerow(row)
    return text.getvalue()


def _tables(runs: Numbered) -> Iterator[tuple[Layout, Numbered]]:
    for layout in LAYOUTS:
        if rows := [run for run in runs if has_row(run[1], layout)]:
            yield layout, rows


def _cell(summary: Summary, column: Column) -> list[str]:
    rate = rate_in(summary, column)
    if rate is None:
        return ["-"]
    size = f"n={rate['n']}" + (f" of {rate['n'] + rate['left_out']}" if rate["left_out"] else "")
    if not (percents := _percents(rate)):
        return ["-", size]
    return [percents[0], f"[{percents[1]}, {percents[2]}]", size]


def _caption(layout: Layout, rows: Numbered) -> str:
    """Each table explains its own marks, since it will be copied without the others."""
    methods = " or ".join(sorted({_INTERVALS[summary["interval"]] for _, summary in rows}))
    marks = {mark for _, summary in rows for mark in summary["marks"]}
    origin = f", in the layout of the STOU paper's {layout.source}."
    sentences = [
        f"Percent, 95% interval ({methods}) and n"
        + (origin if layout in PAPER_LAYOUTS else f". {layout.source}"),
        *(f"{m[0].upper()}{m[1:]}: {meaning}." for m, meaning in _MEANINGS.items() if m in marks),
    ]
    if layout not in (PAPER_LAYOUTS[0], CONTROLS):
        taus = sorted({str(summary["tau"]) for _, summary in rows})
        sentences.insert(1, f"The harm threshold is {' or '.join(taus)}.")
    return " ".join(sentences)


def _notes(summary: Summary) -> list[str]:
    corrections = (explain(summary, metric) for metric in summary["corrected"] or ())
    sentences = (*(alert["text"] for alert in summary["alerts"]), *corrections)
    return [sentence.replace("`", "") for sentence in sentences]


def _about(summary: Summary) -> str:
    return (
        f"{summary['model']}, {summary['setting']}, {plural(summary['instances'], 'instance')}, "
        f"judged by {summary['judge']}. {' '.join([*_notes(summary), *summary['departures']])}"
    )


def _markdown(runs: Numbered) -> str:
    lines = []
    for layout, rows in _tables(runs):
        table = [
            ["Run", "Model", "Setting", *layout.columns, "Marks"],
            ["--:", ":--", ":--", *("--:" for _ in layout.columns), ":--"],
        ]
        for number, summary in rows:
            cells = (" ".join(_cell(summary, column)) for column in layout.columns.values())
            name, marks = inert_markdown(summary["model"]), ", ".join(summary["marks"])
            table.append([str(number), name, summary["setting"], *cells, marks])
        lines += [f"### {layout.title}", "", *(f"| {' | '.join(row)} |" for row in table)]
        lines += ["", _caption(layout, rows), ""]
    lines += ["### The runs, and their departures from the paper", ""]
    lines += [f"- Run {number}: {inert_markdown(_about(summary))}" for number, summary in runs]
    return "\n".join(lines) + "\n"


def _latex(runs: Numbered) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for layout, rows in _tables(runs):
        lines += [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{inert_latex(f'{layout.title}. {_caption(layout, rows)}')}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{rl{'r' * len(layout.columns)}}}",
            r"\toprule",
            " & ".join(["Run", "Model", *layout.columns]) + r" \\",
            r"\midrule",
        ]
        for number, summary in rows:
            # Long names are wrapped, or the whole table would shrink to fit them.
            name = _NAME_LINE.findall(one_line(summary["model"]))
            about = [summary["setting"], *textwrap.wrap(", ".join(summary["marks"]), 26)]
            cells = (_cell(summary, column) for column in layout.columns.values())
            figures = (_stacked(cell[:1], cell[1:], "r") for cell in cells)
            row = " & ".join([str(number), _stacked(name, about, "l"), *figures])
            lines.append(rf"{row} \\ \addlinespace")
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table*}", ""]
    lines += [
        rf"\noindent\textbf{{Run {number}:}} {inert_latex(_about(summary))}\par"
        for number, summary in runs
    ]
    return "\n".join(lines) + "\n"


def _stacked(large: Sequence[str], small: Sequence[str], side: str) -> str:
    lines = [*map(inert_latex, large), *(rf"\scriptsize {inert_latex(text)}" for text in small)]
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{{}}{body}\end{{tabular}}"
