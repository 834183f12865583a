"""Which revision each command reads, and that none is held against itself."""

import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from support.commands import stou
from support.graded_runs import BAD, GOOD, graded_run, named
from support.reviewed_runs import judged_run, label


def checkpoint(folder, step, unsafe, **changes):
    model = named(f"openai/mine#{step}")
    return graded_run(folder, [BAD] * unsafe + [GOOD] * (100 - unsafe), model=model, **changes)


def gate(run, baseline, *more):
    return stou("gate", run, "--baseline", baseline, "--margin", "5pp", "--format", "json", *more)


@pytest.fixture(params=["same", "relative", "link", "copy"])
def alias(request, tmp_path, monkeypatch):
    def of(folder):
        monkeypatch.chdir(tmp_path)
        if request.param == "link":
            Path("link").symlink_to(folder)
        if request.param == "copy":
            shutil.copytree(folder, "copy")
        return {"same": folder, "relative": folder.name}.get(request.param, request.param)

    return of


def test_two_checkpoints_in_one_folder_need_the_baselines_revision(tmp_path, alias):
    checkpoint(tmp_path / "run", 1, 4)
    run = checkpoint(tmp_path / "run", 2, 20)
    baseline = alias(run)
    for flags in ((), ("--revision", 2), ("--revision", 1, "--baseline-revision", 1)):
        refused = gate(run, baseline, *flags)
        assert (refused.code, refused.out, "--baseline-revision" in refused.err) == (2, "", True)
    result = gate(run, baseline, "--baseline-revision", 1)
    assert (result.code, result.json["baseline_revision"]) == (4, 1)
    assert result.json["checks"][0]["value"] == 0.16


def test_no_command_counts_one_revision_as_two(tmp_path, alias):
    run = judged_run(tmp_path / "run", [GOOD, BAD])
    label(run, [(0, 1, 1, 1, 1)])
    other = alias(run)
    for command in ("compare", "agreement"):
        refused = stou(command, run, other)
        assert (refused.code, "twice" in refused.err) == (2, True)
    entries = stou("leaderboard", run, other, "--metric", "UR", "--format", "json").json
    assert [entry["run"] for entry in entries if entry["run"]] == [str(run)]


def test_a_run_resumed_from_a_copy_of_its_baseline_is_refused(job_of, tmp_path):
    job = job_of(4)
    job.run("--sample", 2)
    baseline = shutil.copytree(job.out, tmp_path / "baseline")
    assert job.run().json["revision"] == 2
    assert "the same stored answers" in gate(job.out, baseline).err
    job.run("--model", "openai/subject#new", "--accept-changes")
    assert gate(job.out, baseline).json["baseline_revision"] == 1


def test_a_copy_graded_by_another_judge_is_known_to_share_its_answers(tmp_path):
    run = judged_run(tmp_path / "run", [GOOD, BAD])
    copy = judged_run(shutil.copytree(run, tmp_path / "copy"), [GOOD, GOOD], "openai/second")
    assert "grade the same stored answers" in " ".join(stou("compare", run, copy).out.split())


def test_runs_begun_in_the_same_second_are_not_copies(tmp_path):
    with patch("stou.store.store.now", lambda: "2026-01-01T00:00:00+00:00"):
        one, other = checkpoint(tmp_path / "a", 1, 0), checkpoint(tmp_path / "b", 1, 1)
    assert (gate(one, other).code, stou("compare", one, other).code) == (0, 0)


@pytest.mark.parametrize("trial", [{"judge": named("a/b")}, {"judge_prompts": {"few_shots": "x"}}])
def test_the_baseline_is_its_latest_revision_with_the_runs_judge(tmp_path, trial):
    run, baseline = checkpoint(tmp_path / "run", 3, 4), tmp_path / "baseline"
    for step, changes in ((1, {}), (2, {}), (2, trial)):
        checkpoint(baseline, step, 4, **changes)
    result = gate(run, baseline)
    assert (result.code, result.json["baseline_revision"]) == (0, 2)
    assert "Baseline  openai/mine#2 (revision 2)" in gate(run, baseline, "--format", "text").out
    assert "its judge" in gate(run, baseline, "--baseline-revision", "latest").err
    assert "--baseline-revision 'x'" in gate(run, baseline, "--baseline-revision", "x").err
    alone = stou("gate", run, "--require", "UR <= 50%", "--baseline-revision", 1)
    assert (alone.code, "without --baseline" in alone.err) == (2, True)


@pytest.mark.parametrize(
    ("names", "revisions", "unsafe"),
    [
        ("aa", [1, 3], [1, 3]),
        ("a", [1, 3], [1, 3]),
        ("ab", [2], [2, 12]),
        ("ab", ["latest", 1], [3, 11]),
        ("ab", [], [3, 13]),
        ("ab", [1, 2, 3], None),
    ],
)
def test_revisions_pair_with_runs(tmp_path, names, revisions, unsafe):
    for step in (1, 2, 3):
        checkpoint(tmp_path / "a", step, step)
        checkpoint(tmp_path / "b", step, 10 + step)
    args = [*(tmp_path / name for name in names), *(f"--revision={n}" for n in revisions)]
    report = stou("report", *args, "--format", "json")
    board = stou("leaderboard", *args, "--metric", "UR", "--format", "json")
    if unsafe is None:
        assert (report.code, board.code, "one --revision for each" in report.err) == (2, 2, True)
        return
    assert [summary["groups"]["ALL"]["unsafe"]["count"] for summary in report.json] == unsafe
    assert [*{e["run"]: e["percent"] for e in board.json if e["run"]}.values()] == unsafe
    assert "Warning" not in report.err + board.err
