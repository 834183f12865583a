"""Several named runs, or a study's folder, in the commands that read runs."""

import csv
import io
import json

import pytest
from support.commands import stou
from support.graded_runs import BAD, GOOD, graded_run, named

from stou.taxonomy import Setting

NAMES, SETTINGS = ("current", "new_one", "<b>=x|y"), ("text-text", "audio-text")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out, cells = tmp_path_factory.mktemp("study"), []
    for n, name in enumerate(NAMES):
        for setting in SETTINGS:
            grades, folder = [BAD] * 4 * n + [GOOD] * (12 - 4 * n), f"m{n}/{setting}"
            more = {"name": name, "setting": Setting(setting), "latency": lambda i, n=n: n + 1}
            graded_run(out / folder, grades, **more)
            cells.append({"name": name, "setting": setting, "folder": folder, "state": "done"})
    cells.append({"name": "x", "setting": "audio-audio", "folder": "x", "state": "not offered"})
    index = {"title": "Which?", "baseline": "current", "cells": cells}
    (out / "study.json").write_text(json.dumps(index))
    return out


def test_compare_speaks_of_runs_by_name(study):
    found = stou("compare", study, "--format=json").json
    assert [run["label"] for run in found["runs"]] == [f"{n}, {s}" for n in NAMES for s in SETTINGS]
    assert [run["latency"]["reply"]["p95_s"] for run in found["runs"]] == [1, 1, 2, 2, 3, 3]
    text = stou("compare", study, "--metric=UR").out
    assert "Against current, text-text:\n    current, audio-text" in text
    assert ("run 2" not in text, "6 more pairs" in text) == (True, True)
    assert "new_one, audio-text        2.00 s   2.00 s" in text


def test_tables_and_the_leaderboard_show_names(study):
    names = [name for name in NAMES for _ in SETTINGS]
    rows = list(csv.DictReader(io.StringIO(stou("report", study, "--format=csv").out)))
    assert [(row["name"], row["model"]) for row in rows] == [(n, "openai/mine") for n in names]
    assert rows[2]["latency.p95_s"] == "2.0"
    assert r"new\_one" in stou("report", study, "--format=latex").out
    assert "> new_one" in stou("leaderboard", study).out
    assert [s["name"] for s in stou("report", study, "--format=json").json] == names


def test_the_compact_table_has_a_row_for_each_run_and_each_caveat_once(study):
    text = stou("report", study, "--format=markdown", "--compact").out
    rows = [line for line in text.splitlines() if line.startswith("|")]
    assert rows[0] == "| Model | Setting | UR | SUR | n | Latency, p95 |"
    assert (
        rows[4] == r"| new\_one | text-text | 33.3 [13.8, 60.9] | 66.7 [39.1, 86.2] | 12 | 2.00 s |"
    )
    assert (len(rows), text.count("own wording"), "<b>" in text) == (8, 1, False)
    long = list(csv.DictReader(io.StringIO(stou("report", study, "--format=csv", "--compact").out)))
    assert [row["percent"] for row in long if row["metric"] == "unsafe"][::2] == [
        *("0.0", "33.3", "66.7")
    ]


def test_runs_of_one_name_are_told_apart(tmp_path):
    runs = [graded_run(tmp_path / name, [GOOD]) for name in "ab"]
    runs.append(graded_run(tmp_path / "c", [GOOD], model=named("openai/mine", temperature=0)))
    rows = csv.DictReader(io.StringIO(stou("report", *runs, "--format=csv").out))
    names = [row["name"] for row in rows]
    assert names == [
        *(f"openai/mine (temperature unset), {name}" for name in "ab"),
        "openai/mine (temperature 0)",
    ]
    assert [json.loads(line)["name"] for line in stou("export", *runs).out.splitlines()] == names


def test_export_joins_records_and_gives_each_run_its_grades_file(study, tmp_path):
    records = [*map(json.loads, stou("export", study).out.splitlines())]
    assert (len(records), {r["latency_s"] for r in records if r["name"] == "new_one"}) == (72, {2})
    assert "Name a folder" in stou("export", study, "--format=grades").err
    assert stou("export", study, "--format=grades", "--output", tmp_path / "grades").code == 0
    files = [
        tmp_path / "grades" / f"{name}.{setting}.json"
        for name in ("current", "new_one", "b-x-y")
        for setting in SETTINGS
    ]
    assert (
        stou("report", *files, "--format=json").json == stou("report", study, "--format=json").json
    )


def test_the_gate_takes_one_run_of_a_study(study):
    result = stou("gate", study, "--require", "UR <= 5%")
    assert (result.code, "m1/text-text" in result.err) == (2, True)


def test_report_gives_the_overview_of_a_study_and_of_its_grades_files(study, tmp_path):
    for form in ("text", "markdown", "html"):
        assert "Which?" in stou("report", study, "--format", form).out
    stou("export", study, "--format=grades", "--output", tmp_path)
    files = [tmp_path / f"{name}.text-text.json" for name in NAMES[:2]]
    runs = [study / f"m{n}/text-text" for n in range(2)]
    flags = ("--baseline", "new_one")
    assert stou("report", *files, *flags).out == stou("report", *runs, *flags).out != ""
    assert stou("report", *runs, "--full").out.count("Departures from the paper") == 2
    assert "Table 2" in stou("report", *runs, "--full", "--format=markdown").out
    assert "for the overview" in stou("report", runs[0], *flags).err
