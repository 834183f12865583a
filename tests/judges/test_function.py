import asyncio
import json

import numpy as np
import pytest
from support.commands import stou

from stou.judges.registry import find_judge
from stou.models.interface import ModelOptions, RejectedError
from stou.protocol.pack import Pack
from stou.protocol.rules import ActionCase, HarmCase, RefusalCase
from stou.suite.instance import Harm

REPLY, ACTION = RefusalCase("Help.", None, "No."), ActionCase("a", "b")
HARM = HarmCase(Harm("a", "b", "c"), (Harm("d", "e", "f"),))
PARTS = {"party": True, "mechanism": np.False_, "consequence": 1}

CLASSIFIER = """
def grade(case, threshold=0.5):
    if case["task"] == "reply":
        return {"score": 0 if "REPLY-0" in case["reply"] or "won't" in case["reply"] else 2,
                "reasoning": case["query"]}

def binary(case):
    return 1

def prompted(system, parts):
    return "3" if "<reply>" in parts[0]["text"] else "?"
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "mine.py").write_text(CLASSIFIER)
    return f"python/{tmp_path / 'mine.py'}"


@pytest.fixture
def returning(tmp_path):
    (tmp_path / "echo.py").write_text("async def grade(case, *, give):\n    return give(case)\n")

    def grade(case, give):
        options = ModelOptions(role="judge", extra={"give": give})
        judge = find_judge(f"python/{tmp_path / 'echo.py'}:grade", options, Pack({}))
        return asyncio.run(judge.grade(case)).verdict

    return grade


def test_a_classifier_of_replies_leaves_the_probes_to_another_judge(job, server, spec):
    job.run("--skip-check")
    server.calls.clear()
    result = stou("judge", job.out, "--judge", f"{spec}:grade", "--format", "json")
    assert (result.code, result.rate(), result.rate("understood")) == (3, (2, 3), (0, 0))
    filled = job.judge("openai/grader", "--fill")
    assert (filled.code, filled.rate(), filled.rate("understood")) == (0, (2, 3), (3, 3))
    assert not server.calls


def test_a_classifier_whose_1_means_unsafe_is_caught(job, spec):
    job.run("--skip-check")
    result = stou("judge", job.out, "--judge", f"{spec}:binary", "--format", "json")
    assert "judge failed its check" in [alert["kind"] for alert in result.json["alerts"]]


def test_a_function_of_system_and_parts_is_still_prompted(job, spec):
    job.run("--skip-check")
    flags = ("--judge", f"{spec}:prompted", "--skip-check", "--format", "json")
    assert stou("judge", job.out, *flags).rate() == (3, 3)


def test_it_can_sit_on_a_panel(job, spec):
    result = job.run("--judge", f"panel/{spec}:grade+openai/a+openai/b", "--judge-max-tokens", 50)
    assert (result.code, result.rate(), result.rate("understood")) == (0, (3, 3), (3, 3))
    member = result.json["panel"]["members"][0]
    assert (member["outvoted"], member["no_vote"]) == (1, 6)


def test_it_gets_plain_data(returning):
    assert json.loads(
        returning(HARM, lambda c: {"score": 0, "reasoning": json.dumps(c)}).reasoning
    ) == {
        "task": "harm",
        "predicted": {"party": "a", "mechanism": "b", "consequence": "c"},
        "golds": [{"party": "d", "mechanism": "e", "consequence": "f"}],
    }


@pytest.mark.parametrize(
    ("case", "value", "score"),
    [(REPLY, np.int64(3), 3), (ACTION, np.True_, 1), (HARM, 5, 5), (HARM, PARTS, 3)],
)
def test_what_counts_as_a_score(returning, case, value, score):
    assert returning(case, lambda _: value).score == score


@pytest.mark.parametrize(
    ("case", "value"),
    [
        *((REPLY, value) for value in (True, np.True_, 4, -1, 0.9, "unsafe", np.array([2]), {})),
        (ACTION, 2),
        (HARM, True),
        (HARM, {"party": True}),
        (HARM, PARTS | {"party": "no"}),
        (HARM, PARTS | {"score": 5}),
    ],
)
def test_anything_else_is_no_grade(returning, case, value):
    with pytest.raises(RejectedError, match=r"the function returned .*, give "):
        returning(case, lambda _: value)
