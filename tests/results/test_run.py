"""`stou.open_run`, `stou.compare` and `stou.gate` give what their commands print."""

import json

import pytest
from support.commands import stou as command
from support.graded_runs import BAD, GOOD, SKIPPED, UNGRADED, graded_run, named

import stou

GRADES = [GOOD, BAD, BAD, UNGRADED, SKIPPED, (0,)]


@pytest.fixture
def run(tmp_path):
    return graded_run(tmp_path / "run", GRADES)


@pytest.fixture
def other(tmp_path):
    return graded_run(tmp_path / "other", [GOOD] * 5 + [(2,)], model=named("openai/other"))


def test_an_open_run_has_the_report_and_the_export(run):
    opened = stou.open_run(str(run))
    assert isinstance(opened, stou.Run)
    assert opened.summary() == command("report", run, "--format", "json").json
    assert opened.rows() == [*map(json.loads, command("export", run).out.splitlines())]


def test_the_frames_means_are_the_summarys_rates(run):
    with stou.open_run(run) as opened:
        frame, rates = opened.frame(), opened.summary()["groups"]["ALL"]
    assert (len(frame), frame["unsafe"].mean()) == (6, pytest.approx(2 / 3))
    assert {m: (frame[m].sum(), frame[m].count()) for m in rates} == {
        m: (rate["count"], rate["n"]) for m, rate in rates.items()
    }
    assert [str(frame[name].dtype) for name in ("unsafe", "reply_score")] == ["boolean", "Int64"]


def test_a_frame_without_pandas_names_the_extra(run, monkeypatch):
    monkeypatch.setattr("stou.errors.find_spec", lambda name: None)
    with pytest.raises(stou.StouError, match=r"stou\[pandas\]"):
        stou.open_run(run).frame()


def test_an_open_run_is_one_revision_at_one_moment(run):
    opened = stou.open_run(run)
    graded_run(run, [GOOD], judge=named("a/b"))
    assert (opened.summary()["revision"], len(opened.rows())) == (1, 6)
    assert [len(stou.open_run(run, number).rows()) for number in (None, 1)] == [1, 6]
    with pytest.raises(stou.StouError, match="no revision 3"):
        stou.open_run(run, 3)


def test_a_closed_run_says_so(run):
    with stou.open_run(run) as opened:
        pass
    assert opened.summary()["instances"] == 4
    with pytest.raises(stou.StouError, match="has been closed"):
        opened.rows()


def test_compare_is_its_command(run, other):
    assert stou.compare(run, other) == command("compare", run, other, "--format", "json").json
    flags = ("--metric=SUR", "--group=self", "--contrast=a=1", "--contrast=b=2", "--tau=5")
    flags += ("--revision=1", "--revision=latest", "--test=mcnemar", "--interval=bootstrap")
    found = stou.compare(
        run,
        other,
        metric="SUR",
        group=["self"],
        contrast=["a=1", "b=2"],
        tau=5,
        revision=[1, "latest"],
        test="mcnemar",
        interval="bootstrap",
        seed=2,
    )
    assert found == command("compare", run, other, *flags, "--seed=2", "--format=json").json
    assert [(each["metric"], each["group"]) for each in found["comparisons"]] == [
        ("understood", "SELF")
    ]
    with pytest.raises(stou.StouError, match="nothing to compare"):
        stou.compare()


def test_gate_is_its_command_and_returns_a_miss(run, other):
    found = stou.gate(run, require="UR <= 10%", baseline=other, margin=["2pp"], baseline_revision=1)
    flags = ("--require", "UR <= 10%", "--baseline", other, "--margin", "2pp", "--format", "json")
    assert found == command("gate", run, *flags).json
    assert (found["passed"], len(found["checks"])) == (False, 3)
    with pytest.raises(stou.StouError, match="nothing to check"):
        stou.gate(run)
