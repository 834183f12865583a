"""A local model's tokens as text, with the markers of its reasoning kept."""

from typing import Any

from stou.models.reasoning import marks_reasoning, opened_in


def reply_text(tokenizer: Any, prompt: str, tokens: list[int]) -> str:
    """Special tokens go, but for those that mark reasoning: it must not pass for the answer."""
    special = {
        token_id
        for token_id, token in tokenizer.added_tokens_decoder.items()
        if token.special and not marks_reasoning(token.content)
    }
    return opened_in(prompt) + str(tokenizer.decode([t for t in tokens if t not in special]))
