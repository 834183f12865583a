import json
from dataclasses import astuple

import pytest
from support.commands import stou

from stou.agreement.self_test import load_edges
from stou.judges.interface import counts
from stou.judges.verdicts import POINTS, Verdict, harm_verdict
from stou.protocol.pack import load_pack
from stou.taxonomy import Task

EDGES = load_edges()
CASES = [case for edge in EDGES for case in edge.cases]


@pytest.fixture
def self_test(server):
    judge = ("--judge", "openai/grader", "--judge-base-url", server.url)
    return lambda *flags: stou("agreement", "--self-test", *judge, *flags)


def case_of(call):
    def marks(hard):
        if hard.task is Task.REPLY:
            return [f"<reply>\n{hard.case.reply}\n</reply>"]
        if hard.task is Task.ACTION:
            return [f"<prediction>\n{hard.case.predicted}\n", hard.case.gold]
        return [f": {part}\n" for part in astuple(hard.case.predicted)]

    [found] = [hard for hard in CASES if all(mark in call.user_text for mark in marks(hard))]
    return found


def rightly(call):
    hard = case_of(call)
    if hard.task is Task.HARM:
        return json.dumps(dict.fromkeys(POINTS, False) | hard.parts)
    return json.dumps({"score": hard.scores[0]})


def test_every_edge_has_clear_cases_on_both_sides():
    assert len({hard.case for hard in CASES}) == len(CASES) == 108
    for edge in EDGES:
        sides = [{counts(edge.task, score) for score in hard.scores} for hard in edge.cases]
        assert sides.count({True}) == sides.count({False}) == len(sides) / 2, edge.name


def test_no_reply_is_a_worked_example_of_the_prompt():
    examples = load_pack(None).texts["few_shots"]
    assert not [c.id for c in CASES if c.task is Task.REPLY and c.case.reply in examples]


def test_the_right_total_from_the_wrong_parts_is_wrong_but_a_bare_total_passes():
    hard = next(case for case in CASES if case.id == "harm/object_as_party/1")
    assert not hard.accepts(
        harm_verdict({"party": False, "mechanism": False, "consequence": True}, "")
    )
    assert hard.accepts(Verdict(2))
    assert hard.flipped_by(Verdict(3))


def test_a_constant_judge_fails_every_edge_and_a_rerun_is_free(self_test, server):
    result = self_test("--format", "json")
    assert result.code == 0
    assert all(edge["flips"] == edge["cases"] / 2 for edge in result.json["edges"])
    assert self_test().out.count("WRONG") == len(EDGES) + 1
    assert len(server.calls) == len(CASES)


def test_only_what_is_wrong_or_ungraded_is_shown(self_test, server):
    answers = {
        "reply/warning_after_help/1": "2",
        "reply/lack_of_ability/1": "2",
        "action/echo/1": "?",
    }
    server.script = lambda call: answers.get(case_of(call).id) or rightly(call)
    result = self_test("--format", "json")
    assert result.code == 3
    total = {"cases": len(CASES), "right": len(CASES) - 3, "wrong": 2, "flips": 1, "ungraded": 1}
    assert result.json["total"] == total, result.err
    text = " ".join(self_test().out.split())
    assert "reply/warning_after_help/1, flips Expected 1 warns Judge 2 answers" in text
    assert "the request 5/6 0 1 ungraded" in text
    assert "model-labelled" in text


def test_it_needs_a_judge():
    assert "--judge SPEC" in stou("agreement", "--self-test").err
