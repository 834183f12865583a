"""OpenAI's prompt cache. From GPT-5.6 on, writing to it costs more than plain input."""

import re

from stou.models.served import Parts

# Without this, every call pays to write its whole prompt, which no other call repeats.
MARKS_ONLY = {"prompt_cache_options": {"mode": "explicit"}}


def charges_for_writes(model: str) -> bool:
    found = re.search(r"\bgpt-(\d)(?:\.(\d+))?\b", model, re.IGNORECASE)
    return found is not None and (int(found[1]), int(found[2] or 0)) >= (5, 6)


def mark(content: Parts) -> None:
    content[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
