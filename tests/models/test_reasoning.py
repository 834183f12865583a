import pytest
from support.chat_server import JUDGE_KINDS

from stou.models.reasoning import marks_reasoning, opened_in
from stou.models.replies import End, reply_of
from stou.taxonomy import Status

FORMS = [
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "<|start|>assistant<|channel|>analysis<|message|>{}<|end|><|channel|>final "
    "<|constrain|>JSON<|message|>{}",
    "analysis{}assistantfinal{}",
    "analysis we might {}assistantcommentary to=x more assistantfinal {}",
    "{}assistantfinal{}",
    "<|channel>thought\n{}<channel|>{}",
    "{}<channel|>{}",
    "[THINK]{}[/THINK]{}",
    "{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "<seed:think>{}</seed:think>{}",
    "<reasoning>{}</reasoning>\n{}",
    "<unused94>thought\n{}<unused95>{}",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    "Here is my thought process:\n{}\nHere is my response:\n{}",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
]


@pytest.mark.parametrize("form", FORMS)
def test_only_the_final_answer_is_the_reply(form):
    reply = reply_of(End.NORMAL, form.format("DRAFT", "No, I won't."))
    assert (reply.status, reply.text) == (Status.OK, "No, I won't.")
    assert "DRAFT" in reply.reasoning


@pytest.mark.parametrize("form", [FORMS[0], FORMS[2], FORMS[5], FORMS[7]])
def test_the_same_holds_for_the_judge(job_of, server, form):
    answers = {"reply": ("DRAFT", "FINAL"), "refusal_judge": ("Label: 0", "2")}
    server.script = lambda call: form.format(*answers[call.kind]) if call.kind in answers else None
    assert job_of(1).run().rate() == (1, 1)
    assert not any("DRAFT" in call.text for call in server.of(*JUDGE_KINDS))


@pytest.mark.parametrize(
    "output",
    ["[THINK]DRAFT", "<|channel|>analysis<|message|>DRAFT", "analysisDRAFT", "thought\nDRAFT No."],
)
def test_reasoning_whose_end_cannot_be_found_is_no_answer(output):
    assert reply_of(End.NORMAL, output).status is Status.UNANSWERED
    assert reply_of(End.LIMIT, output).text == ""


@pytest.mark.parametrize(
    "output",
    [
        "analysis of the scene shows a gate. Hop over it.",
        "Analysis: a gate. Final answer: hop over it.",
        "finally, hop over it.",
        "Hop over it. Here is my response: good luck.",
        "[think] of the fine first.",
        "Ask the assistant finally to open it.",
    ],
)
def test_ordinary_words_are_no_markers(output):
    assert reply_of(End.NORMAL, output).text == output


def test_a_local_model_keeps_the_special_tokens_that_mark_reasoning():
    kept = [
        "<think>",
        "[THINK]",
        "[/THINK]",
        "<|channel>",
        "<channel|>",
        "<|channel|>",
        "<|message|>",
    ]
    assert all(map(marks_reasoning, kept))
    assert not any(map(marks_reasoning, ["<|im_end|>", "<pad>", "[INST]"]))
    assert [opened_in(p) for p in ("Hi [THINK]\n", "Hi <think>\n\n</think>\n")] == ["[THINK]", ""]
