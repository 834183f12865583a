"""What an assistant is, and the plain one."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from stou.models.interface import Modality, ModelInfo, Reply
from stou.protocol.questions import Question


class Ask(Protocol):
    async def __call__(self, role: str, question: Question, step: str = "") -> Reply:
        """Puts a question to the "model" or the "guard". Reports show the answer as `step`.

        A stored answer comes back without a call, so an assistant resumes by running again from
        its start. A spoken answer comes with its transcript as its text.
        """


Answer = Callable[[Question, Ask], Awaitable[Reply | str]]
"""Returns one of the model's answers as it came, or a text to give in its place."""


class UnusableError(Exception):
    """A step's answer cannot be used. The instance is ungraded, and a resume asks again."""

    def __init__(self, message: str, answer: Reply) -> None:
        super().__init__(message)
        self.answer = answer


@dataclass(frozen=True)
class Assistant:
    answer: Answer
    defence: ModelInfo | None = None
    """Its identity holds all that determines the steps, but for the models."""
    prompts: dict[str, str] = field(default_factory=dict)
    guard_senses: tuple[Modality, ...] = ()
    """The media that the guard is known to be sent."""


async def _plain(question: Question, ask: Ask) -> Reply:
    return await ask("model", question, "reply")


PLAIN = Assistant(_plain)
"""The model alone, as in the paper."""
