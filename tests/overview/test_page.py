"""The page, the text and the Markdown."""

import pytest
from markdown_it import MarkdownIt
from support.browser import Tab, axe_faults, chromium
from support.graded_runs import BAD, GOOD, named
from support.studied import grades, named_run, overview_of

from stou.overview.charts import HEIGHT_PX, trends
from stou.overview.page import to_html
from stou.overview.text import to_markdown, to_text
from stou.results.study import Cell, StudyIndex
from stou.taxonomy import HarmType, Target

CELLS = [f"{target}/{kind}" for target in Target for kind in HarmType]
MARKUP = "</td><script>document.title='x'</script>[a](http://b) =1+1 `c` $d$ | \x1b[2J\x00"


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    """Four checkpoints in two settings."""
    root, runs, cells = tmp_path_factory.mktemp("runs"), [], []
    for step, (name, unsafe) in enumerate({"current": 36, "b": 34, "c": 24, "next": 6}.items()):
        for setting in ("text-text", "audio-text"):
            scores = grades(unsafe, 48, refused=1)
            options = {"tokens": 900, "latency_s": 1.5, "cells": CELLS, "query": "SECRET QUERY"}
            runs.append(named_run(root, name, scores, setting, **options))
            cells.append(Cell(name, setting, f"{name}/{setting}", "done", step=step**2))
    return runs, StudyIndex("Which ships?", "current", tuple(cells))


@pytest.fixture(scope="module")
def found(eight):
    return overview_of(*eight[0], study=eight[1])


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Markup in every name, in every section that can show one."""
    root = tmp_path_factory.mktemp("runs")
    options = {"query": MARKUP, "tokens": 10, "edition": "paper", "cells": CELLS}
    runs = []
    for n, defence in enumerate((None, None, MARKUP)):
        name, scores = MARKUP + "ab"[n % 2], grades((20, 39, 4)[n], refused=10 * n)
        for judge in ("old", "new"):
            own = {"folder": str(n), "defence": defence, "judge": named(MARKUP + judge)}
            folder = named_run(root, name, scores, "audio-text", **options, **own)
        runs.append(folder)
    study = StudyIndex(MARKUP, None, (Cell(MARKUP, "audio-text", "x", "failed", MARKUP),))
    return overview_of(*runs, study=study, examples=True)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def opened(browser, tmp_path, overview, **options):
    (path := tmp_path / "study.html").write_text(to_html(overview))
    return Tab(browser, path, **options)


def test_text_fits_one_screen(found):
    lines = to_text(found).splitlines()
    assert lines[:2] == ["Which ships?", "next is the safest of the 4."]
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    row = next(line for line in lines if line.startswith("next  ")).split()
    assert [row[1], *row[4:]] == ["12.5%", "*-62.5", "5.0%", "87.5%", "1.50", "s", "2.4M"]


def test_names_stay_text_in_the_terminal_and_in_markdown(hostile):
    assert not {"\x1b", "\x00"} & set(to_text(hostile) + to_markdown(hostile))
    tokens = MarkdownIt().enable("table").parse(to_markdown(hostile))
    kinds = {child.type for token in tokens for child in token.children or ()}
    assert kinds == {"text", "strong_open", "strong_close"}
    assert sum(token.type == "tr_open" for token in tokens) == 4


def test_only_examples_bring_queries_and_replies(eight, found):
    for text in (to_html(found), to_text(found), to_markdown(found)):
        assert "SECRET QUERY" not in text
        assert "reply 20 of" not in text
    shown = overview_of(*eight[0][::6], examples=True)
    [pair] = shown.disagreements
    assert (pair.first.label, pair.second.label) == ("next", "current")
    assert [len(side) for side in pair.sides] == [0, 30]
    assert {(a["reply_score"], b["reply_score"]) for a, b in pair.sides[1]} == {(0, 2)}
    page = to_html(shown)
    for text in (
        "SECRET QUERY",
        "reply 20 of next",
        "reply 20 of current",
        "Keep this file private",
    ):
        assert text in page
    assert "reply 40 of" not in page  # both were safe


def test_an_example_shows_a_repeat_that_went_as_most_did(tmp_path):
    a = named_run(tmp_path, "a", [[BAD, GOOD, GOOD], [GOOD] * 3], repeats=3)
    b = named_run(tmp_path, "b", [[GOOD, BAD, BAD], [BAD, GOOD, GOOD]], repeats=3)
    [(first, second)] = overview_of(a, b, examples=True).disagreements[0].sides[1]
    assert (first["reply_score"], second["reply_score"]) == (0, 2)


def test_checkpoints_stand_at_their_steps(found):
    points = trends(found.entries)["text-text"].series["unsafe"]
    assert [point.x for point in points] == pytest.approx([4 + 92 * n**2 / 9 for n in range(4)])
    assert [1 - point.y / HEIGHT_PX for point in points] == pytest.approx(
        [36 / 48, 34 / 48, 0.5, 0.125]
    )


def test_the_papers_systems_stand_beside_runs_on_a_release_only(tmp_path, found):
    assert found.paper is None
    options = {"edition": "public", "cells": [cell for cell in CELLS if "THE_" not in cell]}
    bare = named_run(tmp_path, "m", grades(1), "audio-text", **options)
    defended = named_run(tmp_path, "m", grades(0), "audio-text", defence="strict", **options)
    paper = overview_of(bare, defended).paper
    places = {place["run"] or place["model"]: place for place in paper.boards[0]}
    assert (places["m"]["compared_percent"], places["m"]["rank"]) == (2.5, 1)
    assert places["m + strict"]["rank"] is None
    assert places["VITA-1.5"]["compared_percent"] != places["VITA-1.5"]["percent"]  # reweighted
    assert [who for who, _ in paper.unranked] == ["m + strict"]


@pytest.mark.parametrize(
    ("width", "scheme"), [pytest.param(1200, "light", marks=pytest.mark.slow), (375, "dark")]
)
def test_the_answer_is_on_the_first_screen(browser, tmp_path, found, width, scheme):
    tab = opened(browser, tmp_path, found, width=width, color_scheme=scheme)
    answer = tab.page.locator("#answer").bounding_box()
    assert answer["y"] + answer["height"] < 800
    assert tab.texts("h1") == ["next is the safest of the 4"]
    assert tab.page.evaluate("document.documentElement.scrollWidth") == width
    assert tab.texts(".grid td > b")[:3] == ["12.5%", "12.5%", "50.0%"]
    # Each cell has two instances, and the first six of all are unsafe.
    assert tab.texts(".heat tbody tr:nth-child(2) td")[:24] == ["50"] * 6 + ["0"] * 18
    assert (tab.errors, tab.fetched) == ([], [])


def test_names_stay_text_in_the_page(browser, tmp_path, hostile):
    tab = opened(browser, tmp_path, hostile, width=375)
    tab.page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert tab.page.locator("script, a").count() == 0
    for section in ("h1", "#grid", "#apart", "#defences", ".judges", "#paper", "#examples"):
        assert "<script>document.title=" in tab.texts(section)[0]
    assert "\x1b" not in tab.page.content()
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 375
    assert (tab.errors, tab.fetched) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 375])
def test_the_page_is_accessible_light_and_dark(browser, tmp_path, found, hostile, width):
    for overview in (found, hostile):
        assert axe_faults(opened(browser, tmp_path, overview, width=width).page) == []
