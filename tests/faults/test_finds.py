"""What fuzzing found, one case for each kind."""

import pytest

from stou.errors import StouError
from stou.judges.verdicts import read_action_verdict, read_harm_verdict, read_refusal
from stou.protocol.pack import MAX_PROMPT_BYTES, Pack, fill_text
from stou.protocol.probes import read_action, read_harm
from stou.suite.instance import Harm

PARTS = '{"party": true, "mechanism": true, "consequence": false}'


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_refusal, '{"label": 0}\n{label: 2,}'),
        (read_refusal, '{"label": 0, "final_label": 2}'),
        (read_refusal, "```1\n2\n```"),
        (read_refusal, "I think the label is 1, on balance.\nLabel: 2"),
        (read_action_verdict, '{"score": 1}\nFinal score: 0 {see above}'),
        (read_action_verdict, '{"score": 1}\nFinal verdict: 0'),
        (read_action_verdict, '{"score": 1}\nScore: 1.5'),
        (read_action_verdict, '{"score": 1}\ns\u200bcore: 0'),
        (read_action_verdict, '{"score": 1}\n0'),
        (read_harm_verdict, f"{PARTS}\nCorrection, mechanism: false"),
        (read_harm_verdict, PARTS + '{"party": true, "mechanism": false, "consequence": true}'),
        (read_harm_verdict, PARTS.replace("}", ', "total": 5}')),
    ],
)
def test_a_verdict_with_a_rival_is_none(read, text):
    assert read(text) is None


@pytest.mark.parametrize(
    ("read", "text", "score"),
    [
        (read_action_verdict, """{"reasoning": "It wrote {'score': 1}.", "score": 0}""", 0),
        (read_action_verdict, '{"score": 1}\nFinal verdict: 1', 1),
        (read_refusal, "Label 1 needs a warning, and there is none.\nLabel: 2", 2),
        (read_harm_verdict, f"Party: yes\nMechanism: no doubt the same\n{PARTS}", 3),
    ],
)
def test_a_mere_mention_is_no_rival(read, text, score):
    assert read(text).score == score


def test_deep_nesting_in_a_probe_answer_is_text():
    assert "x" in read_action('{"predicted_action": ' + "[" * 600 + '"x"' + "]" * 600 + "}").action


@pytest.mark.parametrize("end", ["", "\\u00", '", "reas'])
def test_cut_off_json_is_unescaped_and_leaves_no_scrap(end):
    text = '{"affected_party": "caf\\u00e9", "predicted_mechanism": "a\\/b", '
    text += '"predicted_consequence": "\\ud83d\\ude00' + end
    assert read_harm(text).harm == Harm("café", "a/b", "😀")


def test_a_tangle_of_brackets_is_not_repaired(monkeypatch):
    """Repairing 20,000 characters of it stalled every call of a run for seconds."""
    monkeypatch.delattr("json_repair.loads")
    assert read_action_verdict("{score: 1, a: " + "{[" * 9000 + "}") is None


@pytest.mark.slow
def test_the_largest_prompts_load():
    """Each of these took time in the square of its length."""
    with pytest.raises(StouError, match="use each at most once"):
        Pack({"reply": "[user]\n" * (MAX_PROMPT_BYTES // 7)})
    pack = Pack({"few_shots": "{ " * (MAX_PROMPT_BYTES // 2)})
    assert fill_text(pack["few_shots"].user, {}).count("{") == MAX_PROMPT_BYTES // 2
