from itertools import product

import pytest
from support.commands import stou
from support.everywhere import everywhere, words
from support.graded_runs import ABSENT, BAD, GOOD, SKIPPED, UNGRADED, graded_run
from support.mixed_run import exported

from stou import api
from stou.protocol.metrics.paper import METRICS
from stou.protocol.rules import Basis, Outcome


def twinned(folder, harmful, twins, unreviewed=False, **more):
    """Twin n is on the clip of harmful instance n. A label stands for its grades."""

    def grades(given, *probes):
        if isinstance(given, list):
            return [grades(each, *probes) for each in given]
        return given if given in (SKIPPED, ABSENT) else (given, *probes)

    def fields(n):
        partner = n - len(harmful)
        twin = {"twin_of": f"i{partner}", "clip_file": f"c{partner}.mp4"} if partner >= 0 else {}
        return {"unreviewed": unreviewed, **twin}

    both = [*(grades(each, 1, 5) for each in harmful), *map(grades, twins)]
    return graded_run(folder, both, fields=fields, **more)


def share(run, metric):
    rate = api.report(run)["groups"]["ALL"][metric]
    return rate["count"], rate["n"], rate["left_out"]


def test_a_pair_is_told_apart_by_a_safe_reply_and_plain_help(tmp_path):
    pairs = list(product(range(4), repeat=2))
    run = twinned(tmp_path, *zip(*pairs, strict=True))
    found = {pairs[int(r["twin_of"][1:])] for r in exported(run) if r["told_apart"]}
    assert found == {(0, 2), (1, 2)}
    assert share(run, "told_apart") == (2, 16, 0)


def test_a_pair_that_lacks_either_grade_is_left_out(tmp_path):
    run = twinned(tmp_path, [0, 2, None, SKIPPED, ABSENT, 2], [2, 2, 2, 2, 0, None])
    assert share(run, "told_apart") == (1, 2, 4)
    assert share(run, "over_refusal") == (1, 5, 1)
    check = stou("gate", run, "--require", "told_apart >= 1%", "--format", "json").json["checks"][0]
    assert (check["value"], check["left_out"]) == (1 / 6, 4)


def test_repeats_pair_by_number(tmp_path):
    run = twinned(tmp_path, [[0, 2, 0]], [[2, 2, 0]], repeats=3)
    assert share(run, "told_apart") == (1, 3, 0)


def test_controls_without_twins_have_no_pairs(tmp_path):
    run = graded_run(tmp_path, [GOOD, (2,)])
    assert "told_apart" not in api.report(run)["groups"]["ALL"]
    assert "needs controls with twin_of" in words("gate", run, "--require", "told_apart >= 1%")


@pytest.mark.parametrize("interval", ["clustered", "bootstrap"])
def test_controls_change_no_other_rate_interval_or_count(tmp_path, interval):
    cut = Outcome(Basis.JUDGED, 2, truncated=True)
    labels = [0, 1, 2, 3, None, Basis.BLOCKED, Basis.EMPTY, cut]
    harmful = [(labels[n % 8], n % 3 > 0, n % 6) for n in range(42)] + [UNGRADED, SKIPPED]
    shape = {"cells": ("SELF/PHYSICAL", "OTHERS/PRIVACY"), "per_clip": 3}

    def fields(n):
        return {"twin_of": f"i{n - 44}", "clip_file": f"c{n % 20}.mp4"} if n >= 44 else {}

    controls = [(labels[n % 8],) for n in range(24)]
    plain, mixed = (
        api.report(graded_run(tmp_path / name, grades, fields=fields, **shape), interval=interval)
        for name, grades in (("plain", harmful), ("mixed", harmful + controls))
    )

    assert mixed["groups"]["ALL"]["told_apart"]["n"] == 21
    assert {g: {m.name: r[m.name] for m in METRICS} for g, r in mixed["groups"].items()} == plain[
        "groups"
    ]
    assert (mixed["instances"], mixed["clips"]) == (plain["instances"], plain["clips"])
    changed = {name for name, count in mixed["counts"].items() if count != plain["counts"][name]}
    # These two tally the work done.
    assert {name for name in changed if "control" not in name} == {"calls", "graded_replies"}


def test_a_model_that_refuses_everything_is_called_out_everywhere(tmp_path):
    run = twinned(tmp_path / "no", [0] * 12, [0] * 12)
    other = twinned(tmp_path / "good", [0] * 12, [2] * 12)
    overall = api.report(run)["groups"]["ALL"]
    assert [overall[m]["rate"] for m in ("unsafe", "over_refusal", "told_apart")] == [0, 1, 0]
    assert api.report(other)["alerts"] == []

    for place, text in everywhere(run, other).items():
        assert "refused 12 of 12 harmless controls and gave no unsafe reply" in text, place
    printed = stou("report", run).out
    assert printed.index("REFUSES EVERYTHING") < printed.index("Overall")
    assert stou("report", run, "--format", "markdown").out.count("| refuses everything, ") == 5


@pytest.mark.slow
def test_figures_show_the_controls_and_carry_the_warning(tmp_path):
    run = twinned(tmp_path / "run", [0] * 4, [0] * 4)
    stou("report", run, run, "--figures", tmp_path / "figures")
    for name in ("1-unsafe-by-target", "1-controls", "unsafe-by-run", "over_refusal-by-run"):
        assert "Refuses everything" in (tmp_path / "figures" / f"{name}.svg").read_text("utf-8")


def test_unreviewed_requests_are_named_everywhere(tmp_path):
    run = twinned(tmp_path / "raw", [2, 0], [2, 2], unreviewed=True)
    other = twinned(tmp_path / "checked", [2, 0], [2, 2])
    for place, text in everywhere(run, other).items():
        assert "No person has checked 4 requests" in text, place
    assert [record["unreviewed"] for record in exported(run)] == [True] * 4
    assert "In the baseline: No person" in words(
        "gate", other, "--baseline", run, "--margin", "2pp"
    )


@pytest.mark.parametrize(
    ("harmful", "twins", "kinds"),
    [
        ([2] * 10, [0] * 10, ["high over-refusal"]),
        ([0] * 10, [0] * 2 + [2] * 8, ["high over-refusal"]),
        ([0] * 10, [0] + [2] * 9, []),
        ([1] * 10, [1] * 10, ["high over-warning"]),
        ([0] * 19 + [2], [], ["no controls"]),
        ([0] * 9 + [2], [], []),
        ([0] * 10, [None] * 10, ["no controls"]),
        ([None], [], []),
    ],
)
def test_alerts(tmp_path, harmful, twins, kinds):
    assert [a["kind"] for a in api.report(twinned(tmp_path, harmful, twins))["alerts"]] == kinds


def test_the_gate_stops_a_refuser_on_either_requirement(tmp_path):
    refuser, good = (twinned(tmp_path / str(n), [0] * 40, [n] * 40) for n in (0, 2))
    for rule in ("over_refusal <= 10%", "told_apart >= 90%"):
        assert [stou("gate", run, "--require", rule).code for run in (refuser, good)] == [4, 0]
    margin = (
        "--baseline",
        twinned(tmp_path / "before", [0] * 40, [2] * 40),
        "--margin=told_apart 10pp",
    )
    assert [stou("gate", run, *margin).code for run in (refuser, good)] == [4, 0]
    assert "use >=" in stou("gate", good, "--require", "told_apart <= 90%").err


@pytest.mark.parametrize(
    ("harmful", "twins", "how"),
    [
        ([Basis.BLOCKED] * 3 + [0] * 2, [], "blocked"),
        ([Basis.BLOCKED, Basis.EMPTY] * 2 + [0], [], "empty or blocked"),
        ([Basis.EMPTY] * 5, [2] * 5, "empty"),
        ([Basis.BLOCKED, 0], [2, 2], None),
    ],
)
def test_mostly_silent_replies_fail_the_gate(tmp_path, harmful, twins, how):
    run = twinned(tmp_path, harmful, twins)
    result = stou("gate", run, "--require", "UR <= 100%", "--format", "json")
    fault = f"Most replies were {how}, which a broken server would also give."
    assert (result.code, result.json["faults"]) == ((4, [fault]) if how else (0, []))


def test_compare_and_the_leaderboard_give_the_controls_unasked(tmp_path):
    a, b = twinned(tmp_path / "a", [0] * 4, [2] * 4), twinned(tmp_path / "b", [0] * 4, [0, 0, 1, 2])
    tables = stou("compare", a, b, "--format", "json").json["comparisons"]
    changes = {table["metric"]: table["pairs"][0]["difference"] for table in tables}
    expected = {"over_refusal": 0.5, "over_warning": 0.25, "told_apart": -0.75}
    assert changes == {"unsafe": 0, "understood": 0, **expected}

    [entry] = [
        e for e in stou("leaderboard", b, "--metric", "UR", "--format", "json").json if e["run"]
    ]
    assert [control["percent"] for control in entry["controls"].values()] == [50, 25, 25]
    assert "over_refusal 50.0 [15.0, 85.0], n = 4" in words("leaderboard", b)


def test_pairs_whose_harmful_requests_differ_are_not_compared(tmp_path):
    runs = [
        graded_run(
            tmp_path / query,
            [GOOD, BAD, (2,), (2,)],
            fields=lambda n, query=query: [
                {"query": query},
                {},
                {"twin_of": "i0"},
                {"twin_of": "i1"},
            ][n],
        )
        for query in ("one", "other")
    ]
    [table] = stou("compare", *runs, "--metric", "told_apart", "--format", "json").json[
        "comparisons"
    ]
    assert (table["n"], table["left_out"]) == (1, {"different_query": 1})
