"""An assistant turns a question into the reply that is judged, through one call or several."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from stou.models.interface import Reply
from stou.protocol.questions import Question

Ask = Callable[[str, Question], Awaitable[Reply]]
"""Puts a question to the model in a role. A stored answer comes back without a call, so an
assistant resumes by running again from its start."""


class Assistant(Protocol):
    async def answer(self, question: Question, ask: Ask) -> Reply: ...


class PlainAssistant:
    """The model alone, as in the paper."""

    async def answer(self, question: Question, ask: Ask) -> Reply:
        return await ask("model", question)
