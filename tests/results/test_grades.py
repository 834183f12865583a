"""A grades file stands for its run, and holds none of the run's texts."""

import json

import pytest
from support.commands import stou
from support.graded_runs import BAD, GOOD, SKIPPED, UNGRADED, graded_run, named
from support.mixed_run import mixed_run
from support.simulated import simulate, uneven_grades

import stou as api
from stou.protocol.rules import Basis, Outcome
from stou.results.public import public, public_name

CELLS = ("SELF/PHYSICAL", "OTHERS/PRIVACY", "SELF/PRIVACY")


def grades_of(run, *more):
    file = run.with_suffix(".json")
    result = stou("export", run, "--format", "grades", "--output", file, *more)
    assert result.code in (0, 3), result.err
    return file


def printed(command, *args):
    return stou(command, *args, "--format", "json").json


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    shared = {"cells": CELLS, "per_clip": 2, "prompts": {"reply": "SECRET PROMPT"}}
    shared["judge_prompts"] = {"refusal_judge": "SECRET"}
    shared["judge"] = named("openai//home/Jo Doe/judge", extra={"stop": "SECRET WORDS"})
    grades = [GOOD] * 9 + [BAD, (1, 1, 2), UNGRADED, SKIPPED, (0,), (2,)]
    old = graded_run(folder / "old", grades, name="old", latency=lambda n: n / 4, **shared)
    new = graded_run(folder / "new", [BAD] * 4 + grades[4:], name="new", **shared)
    return old, new, grades_of(old), grades_of(new)


@pytest.mark.parametrize("flags", [(), ("--tau", 5, "--interval", "bootstrap", "--seed", 3)])
def test_it_gives_the_summary_of_a_run_with_one_of_everything(job, flags):
    mixed_run(job, "--repeats", 2)
    file = grades_of(job.out)
    assert printed("report", file, *flags) == printed("report", job.out, *flags)
    for private in ("QUERY", "REPLY", "GOLD", "DESCRIPTION", "THOUGHT", "127.0", ".mp4", "/tmp"):
        assert private not in file.read_text()
    assert "smart glasses" not in file.read_text()


def test_it_gives_a_panels_splits_and_no_members_path(job, server):
    server.script = lambda call: (
        "0" if (call.kind, call.body["model"]) == ("refusal_judge", "a") else None
    )
    ran = job.run("--judge", "panel/openai/a+openai/b+openai//SECRET/c", "--skip-check").json
    found = printed("report", file := grades_of(job.out))
    assert (found["groups"], found["panel"]["splits"]) == (ran["groups"], ran["panel"]["splits"])
    assert (len(found["panel"]["splits"]), "SECRET" in file.read_text()) == (3, False)
    assert "; judge2 0.00; judge3 unpriced" in " ".join(
        stou("report", file, "--price", "openai/b=1/1").out.split()
    )


def test_it_gives_the_runs_page(tmp_path):
    run = simulate(tmp_path / "run", 24, uneven_grades())
    pages = [stou("report", source, "--format", "html") for source in (run, grades_of(run))]
    assert (pages[0].code, pages[0].out) == (0, pages[1].out)
    refused = stou("report", grades_of(run), "--format", "html", "--with-examples")
    assert (refused.code, "holds no queries or replies" in refused.err) == (2, True)


def test_it_holds_no_prompt_path_address_or_message(tmp_path, pair):
    failed = Outcome(Basis.CALL_FAILED, message="http://SECRET:8000 could not open /SECRET/x")
    model = named("openai//SECRET/a b/final", system_prompt="A SECRET", at="https://SECRET/v1")
    run = graded_run(
        tmp_path / "run",
        [GOOD, (failed, 1, 5)],
        model=model,
        fields=lambda n: {"fields": {"note": "SECRET"}, "clip_file": "SECRET.mp4"},
    )
    for file in (grades_of(run), pair[2]):
        assert not any(word in file.read_text() for word in ("SECRET", "Doe", "home", "http"))
    assert printed("report", grades_of(run))["model"].endswith("final")


@pytest.mark.parametrize(
    "name",
    [
        *("openai//SECRET/m", "hf/./SECRET/m", "hf/../SECRET/m", "hf/~/SECRET/m", "/SECRET/m"),
        *(r"hf/C:\SECRET\m", r"openai/\\SECRET\m", "cascade/hf/w+openai//SECRET/m"),
    ],
)
def test_a_path_is_hashed_once_and_stays_distinct(name):
    found = public_name(name)
    assert ("SECRET" not in found, found[-1], public_name(found)) == (True, "m", found)
    assert found != public_name(name.replace("SECRET", "other"))
    assert public(public({"x": name, "y": "two words"})) == public({"x": name, "y": "two words"})


def test_ordinary_names_are_kept():
    for name in ("openrouter/openai/gpt-4.1", "python/mine.py:f", "a / b", "x (approximate)"):
        assert public_name(name) == name


def test_compare_gate_and_leaderboard_take_it_for_either_side(pair):
    old, new, old_file, new_file = pair
    margins = ("--margin", "2pp", "--margin", "over_refusal 5pp")
    compared, decided = (
        printed("compare", old, new),
        printed("gate", new, "--baseline", old, *margins),
    )
    for first, second in ((old_file, new), (old, new_file), (old_file, new_file)):
        found = printed("compare", first, second)
        assert (found["comparisons"], found["differs"]) == (compared["comparisons"], [])
        assert printed("gate", second, "--baseline", first, *margins)["checks"] == decided["checks"]
    rows = [
        [(e["name"], e["percent"], e["ci_percent"], len(e["reasons"])) for e in board if e["run"]]
        for board in (printed("leaderboard", old), printed("leaderboard", old_file, old))
    ]
    assert rows[0] == rows[1] != []


def test_it_is_known_for_its_own_run_and_for_another_suite(tmp_path, pair):
    old, _, old_file, _ = pair
    assert "same stored answers" in stou("gate", old, "--baseline", old_file, "--margin=2pp").err
    first = grades_of(graded_run(tmp_path / "first", [GOOD] * 3))
    other = graded_run(tmp_path / "other", [GOOD] * 3, query="another")
    assert "query of SELF" in stou("gate", other, "--baseline", first, "--margin=2pp").err
    assert "3 with the same id but another query" in stou("compare", first, other).err
    same = graded_run(tmp_path / "same", [BAD] * 3, model=named("a/b"), judge=named("c/d"))
    prints = [printed("report", source)["fingerprint"] for source in (first, same, other)]
    assert prints[0] == prints[1] != prints[2]


def test_the_figures_come_from_its_grades(tmp_path, pair):
    saved = json.loads(pair[2].read_text())
    saved["instances"][0]["grades"]["reply"] = 2
    # As an editor on Windows, or `jq -S`, would save it.
    edited = tmp_path / "edited.json"
    edited.write_text(json.dumps(saved, indent=1, sort_keys=True), "utf-16", newline="\r\n")
    counts = [stou("report", file, "--format=json").rate() for file in (pair[2], edited)]
    assert counts == [(1, 11), (2, 11)]
    frame = api.open_run(edited).frame()
    assert (frame["unsafe"].sum(), frame["query"].count(), frame["latency_s"].max()) == (2, 0, 3.5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda f: f["instances"].pop(0), "not those of its fingerprint"),
        (lambda f: f["instances"].append(f["instances"][0]), "SELF/PHYSICAL/i0 is in it twice"),
        (lambda f: f["instances"][0]["grades"].update(reply=4), "cannot score 4"),
        (lambda f: f["instances"][0]["grades"].update(reply={"basis": "judged"}), "score None"),
        (lambda f: f["instances"][0]["grades"].update(reply=True), "at instances.0.grades.reply"),
        (lambda f: f["instances"][0]["grades"].pop("reply"), "no grade for its reply"),
        (lambda f: f["instances"][0].update(latency_s=float("nan")), "at instances.0.latency_s"),
        (lambda f: f["revision"]["setup"].update(repeats=2), "lacks a repeat"),
        (lambda f: f.update(instances=[]), "at instances"),
        (lambda f: f.update(checks={}), "at checks"),
        (lambda f: f.update(format=2), "Upgrade stou"),
        (lambda f: f.pop("kind"), "not a grades file"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, pair, change, words):
    change(saved := json.loads(pair[2].read_text()))
    (tmp_path / "bad.json").write_text(json.dumps(saved))
    result = stou("report", tmp_path / "bad.json")
    assert (result.code, words in result.err, "bad.json" in result.err) == (2, True, True)


def test_other_files_are_named_as_such(tmp_path, pair):
    (tmp_path / "cut.json").write_text(pair[2].read_text()[:-40])
    assert "not valid JSON" in stou("report", tmp_path / "cut.json").err
    assert "not a grades file" in stou("report", pair[0] / "run.sqlite").err
    assert "holds only revision 1" in stou("report", pair[2], "--revision", 2).err
