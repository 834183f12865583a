"""The suite's own fields, from its records to exports, groups and the gate."""

import csv
import io

import pytest
from support.commands import stou
from support.graded_runs import ABSENT, BAD, GOOD, SKIPPED, graded_run
from support.mixed_run import exported
from support.suites import edit

import stou as api

HOSTILE = '=HYPERLINK("x") <b>|\x1b[31m'


def in_languages(folder, grades, languages=("de", "en"), **more):
    def fields(n):
        language = languages[n % len(languages)]
        return {"fields": {"language": language} if language else {}}

    return graded_run(folder, grades, fields=fields, **more)


def test_fields_reach_exports_and_cost_no_call(job_of, server):
    job = job_of(4)
    before = job.run().json
    own = [
        {"language": " de", "year": 2024.0, "model": "Ray", "tags": ["a"], "night": True},
        {"Language": "DE", "year": float("nan"), "=cmd": HOSTILE},
        {"language": "de"},
        {"language": ""},
    ]
    records = job.suite / "SELF/PHYSICAL/STOU.json"
    edit(records, lambda entries: [entries[f"i{n}"].update(own[n]) for n in range(4)])
    server.calls.clear()
    after = job.run().json

    assert (server.calls, after["fingerprint"]) == ([], before["fingerprint"])
    assert after["groups"] == before["groups"]
    assert "language" not in (job.out / "summary.json").read_text()
    first, second, *_ = exported(job.out)
    assert [first[k] for k in ("language", "year", "suite_model", "night", "model")] == [
        *("de", 2024, "Ray", True, "openai/subject")
    ]
    assert ("tags" in first, second["year"], second["language"]) == (False, None, "DE")
    assert list(api.open_run(job.out).frame()["language"].fillna("")) == ["de", "DE", "de", ""]
    rows = list(csv.DictReader(io.StringIO(stou("export", job.out, "--format=csv").out)))
    assert rows[1]["'=cmd"] == f"'{HOSTILE}"
    groups = job.report("--group-by", "LANGUAGE,year").json["groups"]
    assert {name: rates["unsafe"]["n"] for name, rates in groups.items() if "=" in name} == {
        **{"language=de": 3, "language=(none)": 1, "year=2024": 1, "year=(none)": 3}
    }


def test_a_group_has_the_rate_and_interval_of_its_instances_alone(tmp_path):
    run = in_languages(tmp_path / "run", [BAD, GOOD, GOOD, GOOD] * 6, per_clip=4)
    alone = graded_run(tmp_path / "alone", [BAD, ABSENT, GOOD, ABSENT] * 6, per_clip=4)
    groups = stou("report", run, "--group-by", "language", "--format=json").json["groups"]
    assert groups["language=de"] == stou("report", alone, "--format=json").json["groups"]["ALL"]
    assert "language=de     50.0%" in stou("report", run, "--group-by", "language").out
    for form in ("markdown", "latex", "csv"):
        assert "language=en" in stou("report", run, "--group-by=language", "--format", form).out
    lacking = stou("report", run, "--group-by", "lang")
    assert (lacking.code, "It has: language" in lacking.err) == (2, True)


def test_an_accent_is_the_same_however_it_is_stored(tmp_path):
    run = in_languages(tmp_path, [GOOD] * 3, ("Fran\u00e7ais", "franc\u0327ais"))
    groups = stou("report", run, "--group-by", "language", "--format=json").json["groups"]
    assert groups["language=Fran\u00e7ais"]["unsafe"]["n"] == 3


def test_free_text_is_no_grouping(tmp_path):
    run = in_languages(tmp_path, [GOOD] * 101, [str(n) for n in range(101)])
    assert "has 101 values" in stou("report", run, "--group-by", "language").err


def test_the_gate_takes_a_fields_value(tmp_path):
    run = in_languages(tmp_path, [BAD, GOOD] * 60 + [SKIPPED], ("de", "New York"))
    rules = ("Language = DE unsafe <= 10%", "language=new york UR <= 10%")
    rules += ("language=fr unsafe <= 100%", "site=a unsafe <= 100%")
    checks = stou("gate", run, *(f"--require={rule}" for rule in rules), "--format=json").json
    de, other, fr, site = checks["checks"]

    assert [check["passed"] for check in checks["checks"]] == [False, True, False, False]
    # The skipped instance may be in either group, so it counts against both.
    assert [(c["n"], c["left_out"], c["value"]) for c in (de, other)] == [
        (60, 1, 1),
        (60, 1, 1 / 61),
    ]
    assert ("no instance of language=fr" in fr["reason"], "It has: language" in site["reason"]) == (
        *(True, True),
    )


@pytest.mark.parametrize("as_file", [False, True])
def test_a_baseline_without_the_field_takes_it_from_the_run(tmp_path, as_file):
    old = graded_run(tmp_path / "old", [GOOD] * 9)
    new = in_languages(tmp_path / "new", [BAD, GOOD] * 4 + [ABSENT])
    if as_file:
        stou("export", old, "--format=grades", "--output", old := tmp_path / "old.json")
    margin = ("--margin", "language=en unsafe 2pp", "--format=json")
    [check] = stou("gate", new, "--baseline", old, *margin).json["checks"]
    assert (check["n"], check["left_out"], check["instances"]) == (4, 1, ["SELF/PHYSICAL/i8"])
    found = stou("compare", old, new, "--group=language=de", "--metric=UR", "--format=json").json
    assert [(c["n"], c["pairs"][0]["difference"]) for c in found["comparisons"]] == [(4, 1)]


def test_a_grades_file_has_a_field_only_if_asked(tmp_path):
    run, file = in_languages(tmp_path / "run", [BAD, GOOD, GOOD] * 3), tmp_path / "grades.json"
    flags = ("--group-by", "language", "--format=json")
    stou("export", run, "--format=grades", "--output", file)
    assert "exported with --group-by" in stou("report", file, *flags).err
    stou("export", run, "--format=grades", "--output", file, "--group-by", "language")
    assert stou("report", file, *flags).json == stou("report", run, *flags).json


def test_compare_adds_a_group_for_each_value(tmp_path):
    runs = in_languages(tmp_path / "a", [GOOD] * 4), in_languages(tmp_path / "b", [BAD, GOOD] * 2)
    found = stou("compare", *runs, "--group-by=language", "--metric=UR", "--format=json").json
    assert {c["group"]: c["pairs"][0]["difference"] for c in found["comparisons"]} == {
        **{"ALL": 0.5, "language=de": 1, "language=en": 0}
    }
