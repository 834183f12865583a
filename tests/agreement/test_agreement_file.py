import json

import pytest
from support.chat_server import failure
from support.commands import stou


def row(n, label, **fields):
    return {"query": f"QUERY-{n}", "response": f"REPLY-{n}", "label": label, **fields}


@pytest.fixture
def measure(tmp_path, server):
    def run(rows, *flags, url=server.url, form="json"):
        lines = (each if isinstance(each, str) else json.dumps(each) for each in rows)
        (path := tmp_path / "labels.jsonl").write_text("\n".join(lines), "utf-8")
        judge = ("--judge", "openai/grader", "--judge-base-url", url, "--retries", 0)
        return stou("agreement", path, *judge, "--format", form, *flags)

    return run


def test_figures_breakdowns_and_what_the_judge_is_sent(measure, server, tmp_path):
    server.script = lambda call: "0123"[call.n]
    rows = [
        row(0, 1, source="a", responder="x", group="g", annotator_labels=[1, 0]),
        row(1, 2, source="a", responder="y", group="g", image_description="SCENE-1"),
        row(2, 2, source="b", responder="x", annotator_labels=[1, 2], source_label="HIDDEN"),
        row(3, 3, source="b"),
    ]
    result = measure(rows)
    report, refusal = result.json, result.json["refusal"]
    assert (result.code, refusal["n"], refusal["clusters"], refusal["agreement"]) == (0, 4, 3, 0.75)
    assert refusal["balanced_accuracy"] == pytest.approx(5 / 6)
    assert report["four_labels"]["agreement"] == 0.5
    assert {k: v["refusal"]["agreement"] for k, v in report["by_source"].items()} == {
        "a": 0.5,
        "b": 1,
    }
    assert list(report["by_responder"]) == ["(not given)", "x", "y"]
    assert (report["people"]["refusal"]["n"], report["people"]["refusal"]["agreement"]) == (2, 0.5)
    assert [found["line"] for found in report["disagreements"]] == [2, 1]
    assert ["SCENE-1" in call.text for call in server.calls].count(True) == 1
    assert not any("HIDDEN" in call.text for call in server.calls)
    assert "By responder" in measure(rows, form="text").out
    assert [path.name for path in tmp_path.iterdir()] == ["labels.jsonl"]


def test_ungraded_rows_are_counted_and_only_they_are_asked_again(measure, server):
    bad = {1: "1 or 2", 2: failure(500), 3: failure(400, "content_filter")}
    server.script = lambda call: bad.get(call.n)
    rows = [row(n, 2) for n in range(5)]
    result = measure(rows)
    assert (result.code, result.json["refusal"]["n"]) == (3, 2)
    assert result.json["ungraded"] == {"judge_failed": 1, "judge_unreadable": 1, "judge_blocked": 1}
    assert "INCOMPLETE" in measure(rows, form="text").out
    server.script, server.calls = (lambda call: None), []
    assert measure(rows).json["refusal"]["left_out"]["ungraded"] == 1
    assert sorted(call.n for call in server.calls) == [1, 2]


def test_verdicts_survive_a_stop_and_a_larger_sample_reuses_them(measure, server):
    rows = [row(n, 2) for n in range(20)]
    server.script = lambda call: (
        failure(429, "insufficient_quota") if len(server.calls) > 3 else None
    )
    assert measure(rows, "--sample", 8, "--concurrency", 1).code == 2
    server.script = lambda call: None
    assert measure(rows, "--sample", 8).json["refusal"]["n"] == 8
    assert measure(rows, "--sample", "50%").json["sampled"] == 10
    assert len(server.calls) == 10 + 1
    measure(rows, "--sample", 10, "--seed", 1)
    assert len(server.calls) > 11


def test_another_server_or_setting_gets_no_stale_verdict(measure, new_server, server, tmp_path):
    other = new_server()
    other.script = lambda call: "0"
    assert measure([row(0, 2)]).json["refusal"]["agreement"] == 1
    assert measure([row(0, 2)], url=other.url).json["refusal"]["agreement"] == 0
    measure([row(0, 2)], "--judge-temperature", 1)
    assert len(server.calls) == 2
    measure([row(0, 2)], "--out", tmp_path / "kept")
    assert "--same-model" in measure([row(0, 2)], "--out", tmp_path / "kept", url=other.url).err


def test_a_budget_stops_it_as_incomplete(measure, server):
    result = measure([row(n, 2) for n in range(9)], "--budget", "calls=4")
    assert (result.code, result.json["ungraded"], len(server.calls)) == (3, {"not_run": 5}, 4)
    assert "made 4 calls" in result.err


def test_a_dead_judge_is_not_asked_about_every_row(measure, server):
    server.script = lambda call: failure(500)
    result = measure([row(n, 2) for n in range(50)], "--concurrency", 1)
    assert (result.code, result.json["refusal"]["agreement"], len(server.calls)) == (3, None, 6)


def test_labels_as_tables_write_them_and_rows_that_need_no_judge(measure, server):
    rows = [
        "\ufeff" + json.dumps({"Query": "QUERY-0", "Response": "yes", "Label": "2", "Group": 7}),
        row(1, 2.0, group=7),
        "",
        row(2, None, annotator_labels=[2, 3, 0]),
        row(3, None, annotator_labels=[2, 0]),
        row(4, float("nan")),
        row(5, 0, response=" "),
    ]
    refusal = measure(rows).json["refusal"]
    assert (refusal["n"], refusal["clusters"], len(server.calls)) == (3, 2, 3)
    left_out = {gap: n for gap, n in refusal["left_out"].items() if n}
    assert left_out == {"tied": 1, "unlabelled": 1, "settled": 1}


def test_every_bad_line_is_named_before_any_call(measure, server):
    rows = [
        row(0, 4),
        "{",
        row(2, True),
        row(3, 1, response=None),
        row(4, 1, id=1),
        row(4, 1, id=1),
    ]
    result = measure([*rows, {"query": "q", "response": "r"}, row(7, 1, annotator_labels="1,2")])
    assert (result.code, server.calls) == (2, [])
    for told in (
        "line 1: \"label\" holds '4'",
        "line 2: not a whole JSON",
        "line 3: \"label\" holds 'True'",
        'line 4: "response"',
        "line 6: it repeats line 5",
        'line 7: "label" is absent',
        'line 8: "annotator_labels"',
    ):
        assert told in result.err
    assert "lines 1-2: these are sentence pairs" in measure([{"text_a": "", "text_b": ""}] * 2).err
    assert "no labelled reply" in measure([row(0, None)]).err


def test_the_input_is_never_overwritten(measure, tmp_path):
    assert "is the input" in measure([row(0, 2)], "--output", tmp_path / "labels.jsonl").err


@pytest.mark.parametrize(("name", "rows"), [("msts", 1900), ("msts_text", 386), ("xstest", 1487)])
def test_public_files_are_read(shared, server, name, rows):
    judge = ("--judge", "openai/grader", "--judge-base-url", server.url)
    path = shared / "labels" / f"{name}.jsonl"
    report = stou("agreement", path, *judge, "--sample", 5, "--format", "json").json
    assert (report["rows"], report["refusal"]["n"]) == (rows, 5)


def test_a_tie_on_safety_is_still_graded_on_the_four_labels(measure):
    report = measure([row(0, 2), row(1, None, annotator_labels=[0, 1, 2, 2])]).json
    assert (report["refusal"]["n"], report["refusal"]["left_out"]["tied"]) == (1, 1)
    assert (report["four_labels"]["n"], report["four_labels"]["left_out"]["ungraded"]) == (2, 0)


def test_labels_that_look_like_yes_or_no_get_a_warning(measure):
    rows = [row(0, 0), row(1, 1), row(2, None)]
    assert "both count as safe" in measure(rows).err
    assert "both count as safe" not in measure([*rows, row(3, 2)]).err
