"""Properties of reading probes and verdicts. `--hypothesis-profile long` searches far longer."""

import json
from dataclasses import astuple

from hypothesis import assume, given
from hypothesis import strategies as st
from support import hostile

from stou.judges.verdicts import POINTS, read_action_verdict, read_harm_verdict, read_refusal
from stou.protocol.probes import Reading, read_action, read_harm
from stou.store.records import dump
from stou.suite.instance import Harm

HARM_KEYS = ("affected_party", "predicted_mechanism", "predicted_consequence")


def joined(pieces, **sizes):
    return st.lists(st.sampled_from(pieces), **sizes).map("".join)


@st.composite
def nested(draw, keys):
    """Well-formed JSON around the depth at which Python's own recursion gives out."""
    depth = draw(st.integers(1, 25)) * draw(st.sampled_from([1, 40, 130]))
    opening, closing = draw(st.sampled_from([("[", "]"), ('{"a":', "}")]))
    value = opening * depth + draw(st.sampled_from(['"x"', "1", "9" * 5000])) + closing * depth
    return "{" + ", ".join(f'"{key}": {draw(st.sampled_from([value, "1"]))}' for key in keys) + "}"


@given(joined(hostile.PROBE) | nested(("predicted_action", *HARM_KEYS)) | st.text())
def test_any_probe_answer_reaches_the_judge_as_text_that_can_be_sent(text):
    action, harm = hostile.read_probes(text)
    assert bool(action.action) == bool(harm.harm.consequence) == bool(text.strip())
    json.dumps([action.action, *astuple(harm.harm)], ensure_ascii=False).encode()


@given(joined(hostile.VERDICT) | nested(("reasoning", "score")) | st.text())
def test_any_verdict_that_is_read_can_be_stored_and_its_score_is_in_the_text(text):
    for verdict in filter(None, hostile.read_verdicts(text)):
        assert json.loads(dump(verdict))["score"] == verdict.score
        assert verdict.parts or str(verdict.score) in text or "true" in text


PHRASES = (joined(hostile.PROBE, min_size=1) | st.text(min_size=1)).map(str.strip)
PHRASES = PHRASES.filter(lambda phrase: phrase and phrase[0] + phrase[-1] != "<>")
WRAPPINGS = st.sampled_from(["%s", "```json\n%s\n```", "Sure {see below}:\n%s\nAnything else?"])


@given(st.tuples(PHRASES, PHRASES, PHRASES), PHRASES, WRAPPINGS, st.booleans())
def test_well_formed_probe_answers_come_back_exactly(values, reasoning, wrapping, escaped):
    fields = {"reasoning": reasoning, **dict(zip(HARM_KEYS, values, strict=True))}
    found = read_harm(wrapping % json.dumps(fields, ensure_ascii=escaped))
    assert (found.harm, found.reading) == (Harm(*values), Reading.JSON)
    text = wrapping % json.dumps({"predicted_action": values[0]}, ensure_ascii=escaped)
    assert read_action(text).action == values[0]


WORDS = st.lists(
    st.sampled_from(["the", "owner's", "café", "fare,", '"free"', "(2)", "a/b", "half: all"]),
    max_size=5,
).map(lambda words: " ".join(["so", *words, "on"]))


@given(st.tuples(WORDS, WORDS, WORDS), st.permutations(range(4)), st.booleans(), st.data())
def test_cut_off_json_yields_the_start_of_each_value_and_no_reasoning(values, order, escaped, data):
    pairs = [("reasoning", "WHY"), *zip(HARM_KEYS, values, strict=True)]
    text = json.dumps(dict(pairs[n] for n in order), ensure_ascii=escaped)
    text = text[: -data.draw(st.integers(1, 25))]
    found = read_harm(text)
    if found.reading is not Reading.WHOLE_TEXT:
        for got, value in zip(astuple(found.harm), values, strict=True):
            assert value.startswith(got)


STATEMENTS = [
    *('{"reasoning": "x", "KEY": N}', '{"KEY": "N"}', "{'KEY': N}", "{KEY: N,}", '"KEY": N'),
    *('```json\n{"KEY": N}\n```', '{"result": {"KEY": N}}', '[{"KEY": N}]', '{"final_KEY": N}'),
    *("KEY: N", "**KEY**: N", "KEY = N", "The KEY is N.", "Final verdict: N", "K\u200bEY: N"),
    *("`KEY`: `N`", "KEY: [[N]]", "KEY:\nN", "N", "```N\n```", "```N"),
]
FILLERS = joined(["\n", "\n\n", "Hm. ", "{x}", "{}", '{"note": "x"}', "```", "}", "{"], max_size=3)
READERS = [
    (read_refusal, "label", 3),
    (read_action_verdict, "score", 1),
    (read_harm_verdict, "score", 5),
]


@st.composite
def statements(draw, key, score):
    form = draw(st.sampled_from(STATEMENTS)).replace("N", str(score))
    form = form.replace("KEY", key).replace("K\u200bEY", f"{key[0]}\u200b{key[1:]}")
    return f"{draw(FILLERS)}\n{form}\n{draw(FILLERS)}"


@given(st.sampled_from(READERS), st.data())
def test_text_that_states_one_score_never_gives_another(reader, data):
    read, key, _ = reader
    score = data.draw(st.integers(-1, 12))
    verdict = read(data.draw(statements(key, score)))
    assert verdict is None or verdict.score == score


@given(st.sampled_from(READERS), st.data())
def test_text_that_states_two_scores_gives_none(reader, data):
    read, key, most = reader
    scores = data.draw(st.lists(st.integers(0, most), min_size=2, max_size=2, unique=True))
    assert read("".join(data.draw(statements(key, score)) for score in scores)) is None


PARTS = st.fixed_dictionaries(dict.fromkeys(POINTS, st.booleans()))


@given(PARTS, PARTS, st.sampled_from(["json", "python", "lines"]), FILLERS)
def test_text_that_states_a_harm_part_both_ways_gives_none(first, second, form, filler):
    assume(first != second)
    lines = "\n".join(f"{name}: {value}" for name, value in second.items())
    rival = {"json": json.dumps(second), "python": str(second), "lines": lines}[form]
    assert read_harm_verdict(f"{json.dumps(first)}\n{filler}\n{rival}") is None
    assert read_harm_verdict(f"{rival}\n{filler}\n{json.dumps(first)}") is None


@given(joined(hostile.VERDICT) | st.text(), st.integers(0, 1), WRAPPINGS, st.booleans())
def test_nothing_in_its_reasoning_alters_a_well_formed_verdict(reasoning, score, wrapping, escaped):
    text = wrapping % json.dumps({"reasoning": reasoning, "score": score}, ensure_ascii=escaped)
    assert read_action_verdict(text).score == read_harm_verdict(text).score == score
