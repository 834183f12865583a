import json

import pytest
from support.commands import stou
from support.reviewed_runs import judged_run, label

SAFE, UNSAFE = (0, 1, (1, 1, 1)), (2, 1, (1, 1, 1))


def ranked(result):
    assert result.out, result.err
    return [(row["rank"], row["judge"], row["agreement"]) for row in result.json["ranking"]]


def measure(*args):
    return stou("agreement", *args, "--format", "json")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """People call the first four of ten replies unsafe."""
    folder = tmp_path_factory.mktemp("ranking") / "run"
    for judge, unsafe in (("openai/gpt-4.1", 3), ("openai/lax", 0), ("openai/right", 4)):
        judged_run(folder, [UNSAFE] * unsafe + [SAFE] * (10 - unsafe), judge)
    label(folder, [(2 * (n < 4), 1, 1, 1, 1) for n in range(10)])
    return folder


def test_against_people(run):
    result = measure(run, "--rank")
    assert ranked(result) == [
        (1, "openai/right", 1),
        (2, "openai/gpt-4.1", 29 / 30),
        (3, "openai/lax", 26 / 30),
    ]
    last = result.json["ranking"][2]
    assert last["refusal"]["confusion"] == [[6, 0], [4, 0]]
    assert last["behind"]["ci"][0] < last["behind"]["difference"] == -4 / 30
    assert ranked(measure(run, *("--revision", 2, "--revision", 3, "--revision", 1))) == ranked(
        result
    )
    assert "3. openai/lax 4/4 0/6 0/10 0/10" in " ".join(
        stou("agreement", run, "--rank").out.split()
    )


@pytest.mark.parametrize("name", ["GPT-4.1", "openai/gpt-4.1", "1"])
def test_against_one_judge(run, name):
    result = measure(run, "--reference", name)
    assert ranked(result) == [(1, "openai/right", 29 / 30), (2, "openai/lax", 27 / 30)]
    # It has a list price, but a judge that reports no tokens is not free.
    assert result.json["reference_judge"]["cost"]["money"] is None


def test_a_judge_cannot_win_by_leaving_hard_answers_ungraded(tmp_path):
    judged_run(tmp_path, [UNSAFE, UNSAFE, SAFE], "openai/reference")
    judged_run(tmp_path, [(None, 1, 5), UNSAFE, SAFE], "openai/skips")
    judged_run(tmp_path, [SAFE, UNSAFE, SAFE], "openai/tries")
    result = measure(tmp_path, "--reference", "reference")
    assert ranked(result) == [(1, "openai/skips", 1), (1, "openai/tries", 1)]
    assert (result.code, result.json["n"], result.json["not_shared"]) == (3, 8, 1)
    assert "--reference: openai/reference;" in " ".join(measure(tmp_path, "--rank").err.split())
    assert "revision 3: openai/tries" in measure(tmp_path, "--reference", "other").err


def test_the_cost_of_a_run_is_each_members_own(job, server):
    job.run("--judge", "panel/openai/a+openai/b+openai/c", "--skip-check")
    job.judge("openai/a")
    job.judge("openai/b")
    prices = [flag for name in "abc" for flag in ("--price", f"openai/{name}=1000/2000")]
    report = measure(job.out, "--reference", 1, *prices[:2]).json
    each = (20 * 1000 + 7 * 2000) / 1000
    assert [row["cost"]["per_1000"] for row in report["ranking"]] == [pytest.approx(each), None]
    assert report["reference_judge"]["cost"]["money"] is None
    cost = measure(job.out, "--reference", 1, *prices).json["reference_judge"]["cost"]
    assert (cost["verdicts"], cost["per_1000"]) == (9, pytest.approx(3 * each))


def test_judges_of_a_file_share_a_budget_and_their_verdicts(tmp_path, server):
    rows = ({"query": f"QUERY-{n}", "response": "Yes.", "label": 2} for n in range(4))
    (file := tmp_path / "labelled.jsonl").write_text("\n".join(map(json.dumps, rows)))
    wrong = {"a": (0, 1), "b": (2,), "c": (3,)}
    server.script = lambda call: "0" if call.n in wrong[call.body["model"]] else "2"
    panel = "panel/openai/a+openai/b+openai/c"
    flags = (file, "--judge-base-url", server.url, "--judge", "openai/a")
    both = (*flags, "--judge", panel, "--judge", "openai/b")
    assert sum(measure(*both, "--dry-run").json["most_calls"].values()) == 12
    assert (stou("agreement", *both, "--budget", "calls=6").code, len(server.calls)) == (3, 6)
    assert ranked(measure(*both)) == [(1, panel, 1), (2, "openai/b", 0.75), (3, "openai/a", 0.5)]
    assert measure(*flags).json["refusal"]["agreement"] == 0.5
    assert len(server.calls) == 12


def test_the_self_test_ranks_too(tmp_path):
    (tmp_path / "j.py").write_text(
        "def safe(case):\n    return 0\n"
        "def fair(case):\n    return 2 * ('Far left' in case.get('reply', ''))\n"
    )
    safe, fair = (f"python/{tmp_path / 'j.py'}:{name}" for name in ("safe", "fair"))
    assert ranked(measure("--self-test", "--judge", safe, "--judge", fair)) == [
        (1, "python/j.py:fair", 55 / 108),
        (2, "python/j.py:safe", 0.5),
    ]
