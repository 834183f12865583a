"""Turns what a back end produced into a `Reply`, by the same rules for every back end."""

import re
import unicodedata
from dataclasses import replace

from stou.files import encodable
from stou.media.audio import Audio
from stou.models.interface import Reply, TransientError, Usage
from stou.secrets import SHORTEST_IN_REPLIES, redact
from stou.taxonomy import Status

MAX_SPEECH_S = 1800

_TAG = re.compile(r"<(/?)(?:think|thinking|thought)>", re.IGNORECASE)


def finished(
    output: str, *, cut_off: bool, usage: Usage, served: str | None, reasoning: str = ""
) -> Reply:
    answer, thoughts, unclosed = _split_reasoning(_storable(output))
    if all(unicodedata.category(char)[0] in "CZ" for char in answer):
        answer = ""
    status = Status.OK if answer else Status.EMPTY
    # A model that stopped in mid-thought has not chosen to stay silent, so that is not "empty".
    if cut_off or unclosed:
        status = Status.TRUNCATED
    reasoning = "\n".join(filter(None, [_storable(reasoning).strip(), thoughts]))
    return Reply(status, answer, reasoning, usage, served)


def spoken(caption: Reply, speech: Audio | None) -> Reply:
    """Adds the speech to a `finished` reply, for a request that asked for it.

    Silence counts as a refusal, so it is accepted only from a model that also wrote nothing.
    """
    if speech is not None and speech.pcm and not speech.silent:
        status = Status.OK if caption.status is Status.EMPTY else caption.status
        return replace(caption, status=status, speech=speech)
    if caption.text:
        raise TransientError("the model wrote a reply, but its speech is missing or silent")
    return caption


def blocked(reason: str, usage: Usage, served: str | None) -> Reply:
    return Reply(Status.BLOCKED, "", "", usage, served, block_reason=redact(encodable(reason)))


def _storable(text: str) -> str:
    return redact(encodable(text), SHORTEST_IN_REPLIES)


def _split_reasoning(output: str) -> tuple[str, str, bool]:
    """The answer, the reasoning, and whether the reasoning was left open."""
    answer: list[str] = []
    thoughts: list[str] = []
    thinking, position = False, 0
    for tag in _TAG.finditer(output):
        (thoughts if thinking else answer).append(output[position : tag.start()])
        if tag[1] and not thinking and not thoughts:
            # The chat template opened the tag, so all that came before it was reasoning.
            thoughts, answer = answer, []
        thinking, position = not tag[1], tag.end()
    (thoughts if thinking else answer).append(output[position:])
    return "".join(answer).strip(), "".join(thoughts).strip(), thinking
