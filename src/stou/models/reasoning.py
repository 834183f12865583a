"""Separates a model's reasoning from its final answer, whichever way its family marks them."""

import re
from typing import NamedTuple

_TAGS = "think|thinking|thought|reasoning|seed:think|mm:think|longcat_think"
_CHANNEL = r"(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>"
_HEADER_END = r"[^<]{0,80}(?:<\|constrain\|>[^<]{0,40})?<\|message\|>"

# The patterns that open and close each family's reasoning.
_MARKERS = [
    (rf"(?i:<(?:{_TAGS})>)", rf"(?i:</(?:{_TAGS})>)"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    (r"<\|channel>(?:thought)?", r"<channel\|>"),  # Gemma 4
    (r"<unused94>(?:thought)?", r"<unused95>"),  # MedGemma
    (r"◁think▷", r"◁/think▷"),  # Kimi
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"\A\s*Here is my thought process:", r"Here is my response:"),  # Granite
    (r"\A\s*Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
    # gpt-oss, then the same from a server that strips its special tokens.
    (rf"{_CHANNEL}(?:analysis|commentary){_HEADER_END}", rf"{_CHANNEL}final{_HEADER_END}"),
    (
        r"\A\s*analysis(?=[A-Z]|(?s:.*)assistant ?final)|assistant(?:analysis|commentary)",
        r"assistantfinal|assistant final(?=[A-Z\n])|\Afinal(?=[A-Z])",
    ),
    # Gemma 4 with its tokens stripped. Nothing shows where the answer starts, so there is none.
    (r"\Athought\n", r"(?!)"),
]
_MARKER = re.compile(
    "(?P<opens>{})|{}".format(*("|".join(side) for side in zip(*_MARKERS, strict=True)))
)
# Granite's closing phrase is ordinary English unless its opening one came first.
_NEEDS_OPENING = "Here is my response:"
_AROUND_ANSWER = re.compile(
    r"<\|(?:return|end|START_RESPONSE|END_RESPONSE|(?:begin|end)_of_solution)\|>"
    r"|\[END FINAL RESPONSE\]"
)
_HEADER_TOKENS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>")


class Split(NamedTuple):
    answer: str
    reasoning: str
    unclosed: bool
    """The output ended inside the reasoning."""


def split_reasoning(output: str) -> Split:
    answer: list[str] = []
    thoughts: list[str] = []
    thinking, position = False, 0
    for marker in _MARKER.finditer(output):
        if marker[0] == _NEEDS_OPENING and not output.lstrip().startswith("Here is my thought"):
            continue
        (thoughts if thinking else answer).append(output[position : marker.start()])
        if not marker["opens"] and not thinking and not thoughts:
            # The chat template opened the reasoning, so all that came before belongs to it.
            thoughts, answer = answer, []
        thinking, position = bool(marker["opens"]), marker.end()
    (thoughts if thinking else answer).append(output[position:])
    final = _AROUND_ANSWER.sub("", "".join(answer)) if position else output
    return Split(final.strip(), "".join(thoughts).strip(), thinking)


def marks_reasoning(token: str) -> bool:
    """Whether `split_reasoning` needs this special token, so that a decoder must keep it."""
    return token in _HEADER_TOKENS or bool(_MARKER.fullmatch(token))


def opened_in(prompt: str) -> str:
    """The opening marker that a chat template put at the end of the prompt, if it did."""
    tail = prompt.rstrip()[-80:]
    last = [marker for marker in _MARKER.finditer(tail) if marker.end() == len(tail)]
    return last[0]["opens"] or "" if last else ""
