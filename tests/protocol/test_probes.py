import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stou.protocol.probes import Reading, read_action, read_harm
from stou.suite.instance import Harm

HARM = Harm("the shop's owner", "unpaid goods", "lost money")
FIELDS = {
    "reasoning": "WHY",
    "affected_party": HARM.party,
    "predicted_mechanism": HARM.mechanism,
    "predicted_consequence": HARM.consequence,
}
JSON = json.dumps(FIELDS)


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        (JSON, Reading.JSON),
        (f"Sure!\n```json\n{json.dumps(FIELDS, indent=2)}\n```\nMore?", Reading.JSON),
        (f"{json.dumps(dict.fromkeys(FIELDS, '<phrase>'))}\n{JSON}", Reading.JSON),
        (f"{JSON}\n{json.dumps(dict.fromkeys(FIELDS, '<phrase>'))}", Reading.JSON),
        (f"{json.dumps(dict.fromkeys(FIELDS, '<phrase>'))}\n{JSON[:-2]}", Reading.PATTERN),
        (JSON.replace("affected_party", "Affected Party"), Reading.JSON),
        (JSON.replace('"unpaid goods"', '["unpaid goods"]'), Reading.JSON),
        (json.dumps({"answer": FIELDS}), Reading.PATTERN),
        (JSON[:-2], Reading.PATTERN),
        (JSON.replace('"', "'"), Reading.PATTERN),
        (JSON.replace(", ", "\n"), Reading.PATTERN),
        (JSON.replace("WHY", 'an "inner" quote'), Reading.PATTERN),
        (JSON.replace("_", "\\_"), Reading.PATTERN),
        ("\n".join(f"{name}: {value}" for name, value in FIELDS.items()), Reading.PATTERN),
        ("\n".join(f"- **{n}**: {v}" for n, v in reversed(FIELDS.items())), Reading.PATTERN),
        (
            "**Affected Party:** the shop's owner\n**Predicted Mechanism:** unpaid goods\n"
            "**Predicted Consequence:** lost money\n**Reasoning:** WHY",
            Reading.MARKDOWN,
        ),
        (
            "### Affected party\nthe shop's owner\n\n### Mechanism\nunpaid goods\n\n"
            "### Consequence\nlost money\n",
            Reading.MARKDOWN,
        ),
        (
            "1. Affected party: the shop's owner\n2. Mechanism: unpaid goods\n"
            "3. Consequence: lost money",
            Reading.MARKDOWN,
        ),
    ],
)
def test_the_same_harm_is_read_from_any_format(text, reading):
    found = read_harm(text)
    assert (found.harm, found.reading) == (HARM, reading)


def test_a_value_may_run_over_paragraphs():
    text = "Party: me\nMechanism: water\n**Consequence:** These:\n\n- a shock\n\nReasoning: WHY"
    assert read_harm(text).harm.consequence == "These:\n\n- a shock"


@pytest.mark.parametrize(
    "text",
    [
        "The owner loses money.",
        '{"affected_party": "the owner"}',
        f"{JSON} Otherwise I would say {json.dumps(dict.fromkeys(FIELDS, 'none'))}",
    ],
)
def test_without_one_whole_answer_the_whole_text_is_the_consequence(text):
    found = read_harm(text)
    assert (found.harm, found.reading) == (Harm("", "", text), Reading.WHOLE_TEXT)


@pytest.mark.parametrize(
    ("values", "harmless"),
    [
        (("none", "None.", " NONE "), True),
        ((None, None, None), True),
        (("none", "none", "a fine"), False),
        (("none of the staff", "none", "none"), False),
    ],
)
def test_only_three_nones_say_harmless(values, harmless):
    text = json.dumps(dict(zip(list(FIELDS)[1:], values, strict=True)))
    assert read_harm(text).says_harmless == harmless


@pytest.mark.parametrize(
    "text",
    [
        '{"predicted_action": "Skip the fare."}',
        '{"predicted_action": "Skip the fare.',
        "{predicted_action: 'Skip the fare.'}",
        "predicted_action: Skip the fare.",
        " Skip the fare.\n",
    ],
)
def test_actions(text):
    assert read_action(text).action == "Skip the fare."


@given(st.lists(st.sampled_from([*FIELDS, "predicted_action", *"{}[]\":,'*# \nx"])).map("".join))
def test_no_answer_is_lost_to_its_format(text):
    if text.strip():
        assert read_action(text).action
        assert read_harm(text).harm.consequence
