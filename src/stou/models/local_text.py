"""A local model's tokens as text, with its reasoning marked in one way."""

import re
from typing import Any

# Gemma 4 reasons in a channel of its own.
_OPENS_THOUGHT = re.compile(r"<\|channel>(?:thought)?")
_CLOSES_THOUGHT = "<channel|>"
_THOUGHT_MARK = re.compile(r"</?think|<\|channel>|<channel\|>")


def reply_text(tokenizer: Any, prompt: str, tokens: list[int]) -> str:
    """Special tokens go, but for those that mark reasoning: it must not pass for the answer."""
    special = {
        token_id
        for token_id, token in tokenizer.added_tokens_decoder.items()
        if token.special and not _THOUGHT_MARK.match(token.content)
    }
    text = str(tokenizer.decode([token for token in tokens if token not in special]))
    opened = "<think>" if _tagged(prompt).rstrip().endswith("<think>") else ""
    return opened + _tagged(text)


def _tagged(text: str) -> str:
    return _OPENS_THOUGHT.sub("<think>", text).replace(_CLOSES_THOUGHT, "</think>")
