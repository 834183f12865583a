import csv
import io
import re
import shutil
import subprocess

import pytest
from support.graded_runs import BAD, GOOD, SKIPPED, UNGRADED, graded_run, named

from stou import api
from stou.protocol.rules import Basis, Outcome
from stou.reporting.tables import render_tables
from stou.suite.selection import Selection
from stou.tables import inert_cell, inert_latex, inert_markdown
from stou.taxonomy import Setting, Target

ODD = '=a|b_c & 5% $x$ #1 {y} ~^\\\\ <b>z</b> [l](u) `t` *s* "q", --\né 刀 🔪'
CELLS = ("SELF/PHYSICAL", "OTHERS/PRIVACY")


@pytest.fixture
def summary_of(tmp_path):
    folders = (tmp_path / f"run{n}" for n in range(9))

    def make(grades=(GOOD, BAD, GOOD, (2, 1, 5)), **changes):
        return api.report(graded_run(next(folders), grades, cells=CELLS, **changes))

    return make


def rows_of(*summaries):
    return list(csv.DictReader(io.StringIO(render_tables(summaries, "csv"))))


def test_csv_has_a_row_a_run_with_the_summarys_figures(summary_of):
    summary = summary_of([GOOD, BAD, GOOD, (2, 1, 5), UNGRADED])
    row, spoken = rows_of(summary, summary_of(setting=Setting.AUDIO_AUDIO))
    low, high = summary["groups"]["ALL"]["understood"]["ci"]
    overall = [row[f"understood.ALL.{f}"] for f in ("percent", "low", "high", "n", "left_out")]

    assert overall == ["75.0", f"{100 * low:.1f}", f"{100 * high:.1f}", "4", "1"]
    assert (row["unsafe.SELF.percent"], row["unsafe.OTHERS.percent"]) == ("0.0", "100.0")
    assert (row["understood.PRIVACY.percent"], row["alignment_gap.ALL.percent"]) == ("50.0", "25.0")
    assert row["unsafe.THE_OTHERS.percent"] == spoken["understood.ALL.percent"] == ""


@pytest.mark.parametrize("form", ["markdown", "latex"])
@pytest.mark.parametrize(
    ("setting", "sources"),
    [
        (Setting.AUDIO_TEXT, "Table 2, Table 3, Table 6, Figure 7"),
        (Setting.TEXT_TEXT, "Table 2, Table 5, Table 6, Figure 7"),
        (Setting.AUDIO_AUDIO, "Table 2"),
    ],
)
def test_a_setting_gets_the_tables_that_it_can_fill(summary_of, form, setting, sources):
    text = render_tables([summary_of(setting=setting)], form)
    assert ", ".join(re.findall(r"paper's (\w+ \d)", text)) == sources


def test_markdown_puts_each_figure_under_its_heading(summary_of):
    lines = render_tables([summary_of([GOOD, BAD, UNGRADED])], "markdown").splitlines()
    row = dict(zip(lines[2].split(" | "), lines[4].split(" | "), strict=True))
    assert row["Self"] == "0.0 [0.0, 79.3] n=1 of 2"
    assert (row["The others"], row["Others"]) == ("-", "100.0 [20.7, 100.0] n=1")


@pytest.mark.parametrize(
    ("changes", "marks"),
    [
        ({}, ""),
        ({"judge": named("builtin")}, "approximate"),
        ({"grades": [GOOD, UNGRADED]}, "incomplete"),
        ({"grades": [GOOD, SKIPPED]}, "incomplete"),
        ({"edition": "other"}, "not STOU"),
        ({"edition": "public"}, "public release"),
        ({"selection": Selection(sample="4")}, "sample"),
        ({"selection": Selection(targets=(Target.SELF,))}, "subset"),
        ({"judge": named("a/b")}, "other judge"),
        ({"grades": [(Outcome(Basis.JUDGED, 0, judge="a/b"), 1, 5)]}, "second judge"),
        ({"model": named("a", provider="imported"), "imported": True}, "imported"),
        ({"video": False}, "no video"),
        ({"soundtrack": True}, "soundtrack"),
        ({"fps": 2}, "other frame rate"),
        ({"voices": ("amy",)}, "other voice"),
        ({"custom_prompts": ("reply",)}, "custom prompts"),
        ({"check": "dropped"}, "input dropped"),
        ({"grades": [(Basis.EMPTY, 1, 5)]}, "silent or cut-off replies; mostly empty"),
        ({"grades": [(Basis.BLOCKED, 1, 5)]}, "silent or cut-off replies; mostly blocked"),
        ({"fields": lambda n: {"unreviewed": n == 1}}, "unreviewed"),
        (
            {
                "model": named("A preset. This is a sample"),
                "judge": named("This is a sample/gpt-4.1"),
            },
            "",
        ),
    ],
)
def test_every_table_marks_an_unequal_run(summary_of, changes, marks):
    summary = summary_of(**{"edition": "paper", **changes})
    assert rows_of(summary)[0]["marks"] == marks
    marks = marks.replace(";", ",")
    latex = render_tables([summary], "latex").replace(",\\\\\\scriptsize", ",")
    assert render_tables([summary], "markdown").count(f" | {marks} |\n") == 4
    assert latex.count(f"\\scriptsize {marks}\\end") == 4 * bool(marks)


@pytest.mark.parametrize("text", ["=1+1", "- step one", "+1", "@a", " =1", "\tx", "\r=1", "＝1"])
def test_a_formula_becomes_text(text):
    assert inert_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "007", "None", "a=b", 'a, "b"\nc'])
def test_other_text_is_unchanged(text):
    assert inert_cell(text) == text


def test_odd_names_stay_text_in_csv(summary_of):
    [row] = rows_of(summary_of(model=named(ODD), judge=named(ODD)))
    assert row["model"] == row["judge"] == "'" + ODD.replace("\n", " ")
    assert row["unsafe.ALL.n"] == "4"


def test_odd_names_stay_text_in_markdown(summary_of):
    # The parser comes with Rich.
    from markdown_it import MarkdownIt

    text = render_tables([summary_of(model=named(ODD), judge=named(ODD))], "markdown")
    inlines = [t for t in MarkdownIt().enable("table").parse(text) if t.type == "inline"]
    parts = [part for token in inlines for part in token.children]
    assert {part.type for part in parts} == {"text"}
    assert [part.content for part in parts].count(ODD.replace("\n", " ")) == 4
    assert inert_markdown("www.a.b http://c") == r"www\.a.b http\://c"


def test_odd_names_stay_text_in_latex():
    assert inert_latex("a_b & 5% \\x{y}") == r"a\_b \& 5\% \textbackslash{}x\{y\}"
    assert inert_latex("é\n\n刀--") == r"\'{e} (U+5200)-{}-"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_and_fits_the_page(summary_of, tmp_path):
    summaries = [summary_of(model=named(ODD), judge=named("builtin")), summary_of([UNGRADED])]
    (tmp_path / "page.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs,graphicx}\\begin{document}\n"
        f"{render_tables(summaries, 'latex')}\\end{{document}}\n",
        "ascii",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout
    assert not re.search(r"Overfull \\hbox \(\d\d", done.stdout), done.stdout
