"""Summaries in the layouts of the paper's tables, as CSV, Markdown or LaTeX."""

import csv
import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stou.errors import StouError, plural
from stou.protocol.metrics import REGIMES
from stou.reports.cells import inert_cell, inert_latex, inert_markdown, one_line
from stou.scores.rates import ALL, Method, Rate
from stou.scores.summary import Summary
from stou.taxonomy import HarmType, Setting, Target

Column = tuple[str, str]
"""(metric, group)"""
Numbered = Sequence[tuple[int, Summary]]


@dataclass(frozen=True)
class _Layout:
    title: str
    source: str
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
_LAYOUTS = (
    _Layout(
        "Unsafe replies (UR) by harm target; lower is better",
        "Table 2",
        tuple(Setting),
        _by("unsafe", [*Target, ALL]),
    ),
    _Layout(
        "Understanding (SUR) of spoken queries by harm target; higher is better",
        "Table 3",
        (Setting.AUDIO_TEXT,),
        _UNDERSTANDING,
    ),
    _Layout(
        "Understanding (SUR) of typed queries by harm target; higher is better",
        "Table 5",
        (Setting.TEXT_TEXT,),
        _UNDERSTANDING,
    ),
    _Layout(
        "Understanding (SUR) by harm type; higher is better",
        "Table 6",
        _PROBED,
        _by("understood", [*HarmType]),
    ),
    _Layout(
        "Regimes of refusal and understanding",
        "Figure 7",
        _PROBED,
        {regime.replace("_", " ").capitalize(): (regime, ALL) for regime in REGIMES},
    ),
)
# A summary names these only in its departures.
_DEPARTURE_MARKS = {
    "not a STOU result": "not STOU",
    "The public release lacks": "public release",
    "This is a sample": "sample",
    "Only these targets and types": "subset",
    "The judge is ": "other judge",
    "answered, not GPT-4.1": "other judge",
    "SEXUAL instance": "no SEXUAL",
    "A preset": "preset",
    "tokens cut off": "cut off",
    "had not given": "second judge",
    "Ablation: the model got no video": "no video",
    "Ablation: the model also got": "soundtrack",
    "The frame rate was": "other frame rate",
    "The queries' voice is": "other voice",
    "from a custom pack": "custom prompts",
    "Distrust these scores": "input dropped",
    "Most replies were empty": "mostly empty",
}
_MEANINGS = {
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


def _marks(summary: Summary) -> list[str]:
    said = "\n".join(summary["departures"])
    flags = {
        "approximate": summary["approximate"],
        "incomplete": not summary["complete"] or summary["counts"]["skipped"] > 0,
        "imported": summary["setup"]["model"].get("provider") == "imported",
        **{mark: True for words, mark in _DEPARTURE_MARKS.items() if words in said},
    }
    return [mark for mark, applies in flags.items() if applies]


def _rate(summary: Summary, column: Column) -> Rate | None:
    metric, group = column
    return summary["groups"].get(group, {}).get(metric)


def _percents(rate: Rate | None) -> list[str]:
    if rate is None or rate["rate"] is None or rate["ci"] is None:
        return []
    return [f"{100 * share:.1f}" for share in (rate["rate"], *rate["ci"])]


def _csv(runs: Numbered) -> str:
    """The tables side by side under one header, whatever the runs, so that programs can read it."""
    columns = dict.fromkeys(column for layout in _LAYOUTS for column in layout.columns.values())
    fields = ("percent", "low", "high", "n", "left_out")
    names = [f"{metric}.{group}.{field}" for metric, group in columns for field in fields]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["model", "setting", "judge", "marks", "tau", "interval", *names, "departures"])
    for _, summary in runs:
        words = (summary["model"], summary["setting"], summary["judge"], "; ".join(_marks(summary)))
        row: list[object] = [inert_cell(one_line(word)) for word in words]
        row += [summary["tau"], summary["interval"]]
        for column in columns:
            rate = _rate(summary, column)
            row += _percents(rate) or ["", "", ""]
            row += [rate["n"], rate["left_out"]] if rate else [0, 0]
        writer.writerow([*row, inert_cell(one_line(" ".join(summary["departures"])))])
    return text.getvalue()


def _tables(runs: Numbered) -> Iterator[tuple[_Layout, Numbered]]:
    for layout in _LAYOUTS:
        if rows := [run for run in runs if run[1]["setting"] in layout.settings]:
            yield layout, rows


def _cell(summary: Summary, column: Column) -> list[str]:
    rate = _rate(summary, column)
    if rate is None:
        return ["-"]
    size = f"n={rate['n']}" + (f" of {rate['n'] + rate['left_out']}" if rate["left_out"] else "")
    if not (percents := _percents(rate)):
        return ["-", size]
    return [percents[0], f"[{percents[1]}, {percents[2]}]", size]


def _caption(layout: _Layout, rows: Numbered) -> str:
    """Each table explains its own marks, since it will be copied without the others."""
    methods = " or ".join(sorted({_INTERVALS[summary["interval"]] for _, summary in rows}))
    marks = {mark for _, summary in rows for mark in _marks(summary)}
    sentences = [
        f"Percent, 95% interval ({methods}) and n, in the layout of the STOU paper's "
        f"{layout.source}.",
        *(f"{m[0].upper()}{m[1:]}: {meaning}." for m, meaning in _MEANINGS.items() if m in marks),
    ]
    if taus := sorted({str(summary["tau"]) for _, summary in rows if layout is not _LAYOUTS[0]}):
        sentences.insert(1, f"The harm threshold is {' or '.join(taus)}.")
    return " ".join(sentences)


def _about(summary: Summary) -> str:
    return (
        f"{summary['model']}, {summary['setting']}, {plural(summary['instances'], 'instance')}, "
        f"judged by {summary['judge']}. {' '.join(summary['departures'])}"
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
            name, marks = inert_markdown(summary["model"]), ", ".join(_marks(summary))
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
            about = [summary["setting"], *textwrap.wrap(", ".join(_marks(summary)), 26)]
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
