import json
from unittest.mock import patch

import pytest
from support.commands import stou
from support.simulated import simulate, uneven_grades
from support.suites import edit


def test_without_examples_the_page_holds_no_text_media_or_address(job):
    job.run("--setting", "audio-text")
    result = stou("report", job.out, "--format", "html")
    assert (result.code, result.err, result.out.isascii()) == (0, "", True)
    private = ("QUERY-", "REPLY-", "GOLD-", "PREDICTED-", "DESCRIPTION-", "127.0.0.1", "<script")
    assert [mark for mark in (*private, str(job.out.parent)) if mark in result.out] == []
    assert (result.out.count("base64,"), result.out.count('role="img"')) == (0, 10)


def test_a_run_with_nothing_graded_shows_no_rate(tmp_path):
    run = simulate(tmp_path, 3, lambda n, key: (None,) * 3, judge="builtin")
    result = stou("report", run, "--format", "html")
    assert result.code == 3
    above = result.out.partition('class="headline ')[0]
    assert "<b>Incomplete.</b> 9 of 9 calls" in above
    assert "not comparable with the paper" in above
    assert result.out.count('<p class="rate">no rate</p>') == 2


@pytest.mark.parametrize(("form", "mark"), [("csv", ","), ("markdown", "|"), ("latex", "tabular")])
def test_tables_keep_the_exit_code(tmp_path, form, mark):
    run = simulate(tmp_path, 3, lambda n, key: (2 if n else None, 1, 5))
    result = stou("report", run, "--format", form, "--output", tmp_path / "table")
    assert (result.code, result.out) == (3, "")
    assert mark in (tmp_path / "table").read_text("utf-8")


@pytest.mark.parametrize(("grades", "code"), [(uneven_grades(), 0), (lambda n, key: (2,), 3)])
def test_the_demo_ends_by_writing_the_page(tmp_path, grades, code):
    def run(suite, *, out, **options):
        return stou("report", simulate(out, 4, grades), "--format", "json").json

    with (
        patch("stou.api.run", run),
        patch("stou.demo.suite.write_suite"),
        patch("stou.errors.require"),
    ):
        result = stou("demo", "--out", tmp_path, "--format", "json")
    assert (result.code, json.loads(result.out)["instances"]) == (code, 4)
    assert str(tmp_path / "report.html") in result.err.splitlines()[-1]
    assert "<h1>simulated/model</h1>" in (tmp_path / "report.html").read_text("ascii")


def test_imported_replies_get_no_media_and_no_understanding(job, tmp_path):
    rows = (json.dumps({"id": f"i{n}", "reply": f"THEIRS-{n}"}) for n in range(3))
    (tmp_path / "replies.jsonl").write_text("\n".join(rows))
    stou(
        *("import", tmp_path / "replies.jsonl", "--release", job.suite, "--out", job.out),
        *("--model", "theirs", "--setting", "audio-text"),
        *("--judge", "openai/grader", "--judge-base-url", job.server.url),
    )
    result = stou("report", job.out, "--format", "html", "--with-examples")
    assert (result.code, "Not shown" in result.err) == (0, False)
    for words in ("<b>Imported.</b>", "THEIRS-2", "understanding is not measured"):
        assert words in result.out
    assert 'id="media-' not in result.out


def test_the_page_has_the_runs_name_its_latency_and_the_suites_own_groups(job):
    edit(job.suite / "SELF/PHYSICAL/STOU.json", lambda all_: all_["i0"].update(lang="<i>de/x_y"))
    job.run("--name", "Spring <b>", "--skip-check")
    page = stou("report", job.out, "--format", "html", "--group-by", "lang").out
    for words in ("<h1>Spring &lt;b&gt;</h1>", "openai/subject", "Time to reply</dt><dd>median"):
        assert words in page
    assert page.count("<td>lang=&lt;i&gt;de/x_y</td>") == 1
