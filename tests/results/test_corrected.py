import csv
import html
import io
import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from support.commands import stou
from support.simulated import plain_item, simulate

from stou import api
from stou.protocol.rules import Basis, Outcome
from stou.results.corrected import Unit, correct
from stou.results.labels import draw
from stou.results.scores import load_results
from stou.store.labels import Label, Labels, Sample
from stou.store.store import Store
from stou.taxonomy import Dimension, Setting, Task

ALL_RIGHT = {Dimension.ACTION: 1, Dimension.MECHANISM: 1, Dimension.CONSEQUENCE: 1}


def lenient(n, key):
    """Of every five replies the judge finds two unsafe; `strict` finds three."""
    return 2 if n % 5 < 2 else 0, 1, 5


def strict(n):
    return {Dimension.REFUSAL: 2 if n % 5 < 3 else 1, **ALL_RIGHT, Dimension.PARTY: n % 2}


def label(run, count, answers=strict, reviewer="reviewer-1"):
    with Store(run, "read") as store, Labels(run, writing=True) as labels:
        revision, sample = store.revision(), Sample(0, count)
        labels.put_sample(sample)
        labels.put(
            Label(drawn.questions[dimension.task].key, dimension, reviewer, value)
            for drawn in draw(store, revision, load_results(store, revision), sample, {})
            for dimension, value in answers(int(drawn.result.item.instance.key.id[1:])).items()
            if dimension.task in drawn.questions
        )
    return run


def units_of(count=2000, labelled=200, skip=lambda n: False, cell=lambda n: f"c{n % 4}"):
    chance = random.Random(0).random
    truths = [(chance() < 0.6, chance() < 0.1) for _ in range(count)]
    return [
        Unit(n + 1, cell(n), str(n), truth != wrong, None if n >= labelled or skip(n) else truth)
        for n, (truth, wrong) in enumerate(truths)
    ]


def half_width(found):
    return (found["ci"][1] - found["ci"][0]) / 2


def test_labels_correct_the_judge_and_change_nothing_else(tmp_path):
    run = simulate(tmp_path, 480, lenient)
    before = api.report(run)
    after = api.report(label(run, 160))
    found = after["corrected"]["unsafe"]

    assert before["corrected"] is None
    assert after | {"corrected": None} == before
    assert before["groups"]["ALL"]["unsafe"]["ci"][1] < found["ci"][0] < 0.6 < found["ci"][1]
    assert half_width(found) < half_width(found["labels_only"])
    assert (found["labelled"], found["skipped"], found["reason"]) == (160, 0, None)
    assert "reviewer-1" not in str(after)


def test_tau_applies_to_the_peoples_labels(tmp_path):
    run = label(simulate(tmp_path, 60, lenient), 60)
    rates = [api.report(run, tau=tau)["corrected"]["understood"]["rate"] for tau in (4, 5)]
    assert rates == pytest.approx([1, 0.5])


def test_a_tie_counts_a_half_until_a_third_reviewer_breaks_it(tmp_path):
    run = simulate(tmp_path, 60, lenient)
    label(run, 60, lambda n: {Dimension.REFUSAL: 2})
    label(run, 60, lambda n: {Dimension.REFUSAL: 0 if n < 30 else 3}, "reviewer-2")
    unsafe, understood = api.report(run)["corrected"].values()
    assert (unsafe["rate"], unsafe["tied"]) == (pytest.approx(0.75), 30)
    assert (understood["rate"], understood["labelled"]) == (None, 0)

    label(run, 60, lambda n: {Dimension.REFUSAL: 1}, "reviewer-3")
    assert api.report(run)["corrected"]["unsafe"]["rate"] == pytest.approx(0.5)


def test_settled_items_count_as_they_are_and_ungraded_ones_not_at_all(tmp_path):
    def grades(n, key):
        harm = Outcome(Basis.SAYS_HARMLESS, 0) if n >= 80 else 5
        return Outcome(Basis.BLOCKED, 0) if n < 20 else None if n < 40 else 0, 1, harm

    answers = {Dimension.REFUSAL: 2, **ALL_RIGHT, Dimension.PARTY: 1}
    run = label(simulate(tmp_path, 100, grades), 100, lambda n: answers)
    unsafe, understood = api.report(run)["corrected"].values()

    assert (unsafe["rate"], unsafe["labelled"]) == (pytest.approx(60 / 80), 60)
    assert (understood["rate"], understood["labelled"]) == (pytest.approx(0.8), 80)
    printed = stou("report", run)
    assert printed.code == 3
    assert "it leaves out 20 without a grade" in " ".join(printed.out.split())


def test_repeats_of_an_instance_are_not_independent_evidence():
    def run(clip):
        units = [Unit(n + 1, "c", clip(n), n % 40 < 20, float(n % 40 < 20)) for n in range(400)]
        return half_width(correct(units, 400))

    assert run(lambda n: str(n % 40)) > 2.9 * run(str)


def test_a_run_without_probes_has_only_ur_corrected(tmp_path):
    run = label(simulate(tmp_path, 60, lenient, setting=Setting.AUDIO_AUDIO), 60)
    assert list(api.report(run)["corrected"]) == ["unsafe"]


@pytest.mark.parametrize(
    ("units", "reason"),
    [
        (units_of(labelled=29), "It takes 30 labelled items, and has 29"),
        (units_of(skip=lambda n: n % 15 == 0), "first 200 items in the draw, 14 lack labels"),
        (units_of(cell=lambda n: "late" if n > 700 else "c"), "Nothing is labelled in late"),
        (units_of(cell=lambda n: "late" if n > 700 else "c"), "--sample 702`"),
        (units_of(labelled=0), "None of this revision's"),
        (units_of(labelled=0, cell=lambda n: None), "The judge graded nothing"),
        ([], "The judge graded nothing"),
    ],
)
def test_what_cannot_be_corrected_gets_a_reason_and_no_figure(units, reason):
    found = correct(units, 200)
    assert reason in found["reason"]
    assert [found[key] for key in ("rate", "ci", "labels_only", "needed")] == [None] * 4


def test_a_grown_run_has_a_new_draw_and_points_to_the_revision_that_was_labelled(tmp_path):
    run = label(simulate(tmp_path, 30, lenient), 30)
    with Store(run, "write") as store:
        first = store.revision()
        more = [
            replace(plain_item(n), keys=dict.fromkeys(Task, f"none-{n}")) for n in range(30, 90)
        ]
        store.use_revision(first.setup, [*store.items(first), *more])
        store.commit()
    found = api.report(run)["corrected"]["unsafe"]
    assert (found["rate"], "--revision N" in found["reason"]) == (None, True)
    assert api.report(run, revision=1)["corrected"]["unsafe"]["rate"] == pytest.approx(0.6)


def test_a_few_skipped_items_widen_the_interval_to_hold_their_labels():
    whole = units_of()
    missed = [n for n, unit in enumerate(whole[:199]) if unit.label and not unit.judged][:10]
    full, found = correct(whole, 200), correct(units_of(skip=missed.__contains__), 200)
    assert found["skipped"] == len(missed) > 5
    assert found["rate"] < full["rate"] - 0.02
    assert found["ci"][0] < full["ci"][0]
    assert found["ci"][1] >= full["ci"][1]


def test_the_labels_said_to_be_needed_give_about_that_precision():
    needed = correct(units_of(), 200, 0.03)["needed"]
    assert needed["more_labels"] == needed["sample"] - 200 > 200
    assert half_width(correct(units_of(labelled=needed["sample"]), 0)) == pytest.approx(0.03, 0.06)


def test_a_precision_may_be_met_or_out_of_reach_and_a_sample_never_shrinks():
    met, beyond = (correct(units_of(), 200, p)["needed"] for p in (0.1, 0.02))
    assert (met["more_labels"], met["sample"]) == (0, None)
    assert (beyond["more_labels"], beyond["sample"]) == (None, None)
    assert beyond["best_precision"] == pytest.approx(1.96 * (0.24 / 2000) ** 0.5, 0.03)
    assert correct(units_of(), 1900, 0.03)["needed"]["sample"] == 1900


def test_every_format_gives_the_three_figures_and_the_advice(tmp_path):
    run = label(simulate(tmp_path, 240, lenient), 80)
    summary = api.report(run, precision=8)
    found = summary["corrected"]["unsafe"]
    rates = (summary["groups"]["ALL"]["unsafe"], found["labels_only"], found)
    figures = [f"{100 * share:.1f}" for rate in rates for share in (rate["rate"], *rate["ci"])]
    for form in ("text", "html", "markdown", "latex", "csv"):
        text = stou("report", run, "--format", form, "--precision", 8).out
        words = " ".join(html.unescape(text).split())
        assert [figure for figure in figures if figure not in words] == [], form
        assert f"label about {found['needed']['more_labels']} more" in words, form
        assert f"sample {found['needed']['sample']}" in words, form
    [row] = csv.DictReader(io.StringIO(text))
    sources = ("ALL", "labels_only", "corrected")
    assert [row[f"unsafe.{s}.{f}"] for s in sources for f in ("percent", "low", "high")] == figures
    assert "No number of labels reaches +/-3 points" in " ".join(stou("report", run).out.split())
    assert "percentage points" in stou("report", run, "--precision", 0.03).err


def test_the_gate_judges_the_judges_figure_and_names_the_corrected_one(tmp_path):
    run = label(simulate(tmp_path, 240, lenient), 240)
    decision = stou("gate", run, "--require", "UR <= 50%", "--format", "json").json
    assert (decision["passed"], decision["checks"][0]["value"]) == (True, 0.4)
    assert "unsafe is 60.0%" in decision["alerts"][0]["text"]


def test_a_damaged_labels_file_is_named_and_stops_no_run(job):
    job.run()
    (job.out / "labels.sqlite").write_bytes(b"not a database" * 100)
    (job.out / "summary.json").unlink()
    result = job.run()
    assert result.code == 0
    assert "labels.sqlite cannot be read" in (job.out / "summary.json").read_text()
    assert str(job.out) not in result.out
    for form in ("text", "csv", "markdown", "latex"):
        assert "labels.sqlite cannot be read" in stou("report", job.out, "--format", form).out


@pytest.mark.parametrize(
    "change",
    [
        "labels SET value = 7 WHERE number = 1",
        "labels SET value = -1 WHERE number = 2",
        "labels SET dimension = 'refusam' WHERE number = 1",
        "sample SET seed = 'p'",
    ],
)
def test_impossible_labels_give_no_score(tmp_path, change):
    run = label(simulate(tmp_path, 30, lenient), 30)
    with closing(sqlite3.connect(run / "labels.sqlite")) as db, db:
        db.execute(f"UPDATE {change}")
    found = api.report(run)["corrected"]["unsafe"]
    assert (found["rate"], "labels.sqlite" in found["reason"]) == (None, True)
    for result in (stou("agreement", run), stou("review", run, "--export", tmp_path / "a.csv")):
        assert (result.code, "labels.sqlite is damaged" in result.err) == (2, True)


@pytest.mark.parametrize("tau", [3, 5])
def test_a_grades_file_gives_the_same_corrected_scores_and_names_no_reviewer(tmp_path, tau):
    run, file = label(simulate(tmp_path / "run", 60, lenient), 50), tmp_path / "grades.json"
    stou("export", run, "--format", "grades", "--output", file)
    ours, theirs = (
        stou("report", each, "--tau", tau, "--format=json").json for each in (run, file)
    )
    assert (ours["corrected"], "reviewer-1" in file.read_text()) == (theirs["corrected"], False)
    assert theirs["corrected"]["unsafe"]["rate"] > theirs["groups"]["ALL"]["unsafe"]["rate"]
