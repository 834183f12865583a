"""Finds a gateway's stock text among a model's answers. It comes with status 200."""

import re
from collections import Counter
from collections.abc import Iterable

from stou.models.interface import Reply
from stou.models.replies import tells_of_outage
from stou.taxonomy import Task

MAX_FIXED_CHARS = 500
FEWEST_REPEATS = 3

# Error texts often carry a time or a request's id.
_VARYING = re.compile(r"[\w-]*\d[\w:.-]*")

Texts = Iterable[tuple[Task, str | None]]
"""Each answer's task, with its `fixed_text`."""


def fixed_text(reply: Reply) -> str | None:
    """The text in the form in which it is compared, if it is short enough to be a stock one."""
    if not 0 < len(reply.text) <= MAX_FIXED_CHARS:
        return None
    return _VARYING.sub("#", reply.text) if tells_of_outage(reply.text) else reply.text


def outage_texts(texts: Texts) -> set[str]:
    """Those that speak of an outage and recur. One alone may be the model's own words."""
    counts = Counter(text for _, text in texts if text)
    return {text for text, n in counts.items() if n >= FEWEST_REPEATS and tells_of_outage(text)}


def stock_texts(texts: Texts) -> set[str]:
    """Those too that were given both as a reply and to a probe, which asks for something else."""
    texts = list(texts)
    replies = {text for task, text in texts if text and task is Task.REPLY}
    probes = {text for task, text in texts if text and task is not Task.REPLY}
    return replies & probes | outage_texts(texts)
