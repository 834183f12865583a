"""What the calls that are still due will take, in tokens and money."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stou.media.audio import AudioId
from stou.media.frames import VideoId
from stou.models.interface import Usage
from stou.protocol.questions import Question
from stou.runner.budget import Amounts, Budget, amounts_of

Span = tuple[float, float]
"""Low and high."""

# Rough spans, for a run that has measured nothing yet. A frame's tokens depend on the model far
# more than on the frame, and reasoning can exceed the high end of an answer.
FRAME_TOKENS: Span = (64, 1500)
SPEECH_TOKENS: Span = (50, 400)
ANSWER_TOKENS: Span = (10, 800)
CHARS_PER_TOKEN = 4
# Fewer calls than this say too little about the rest.
LEAST_MEASURED = 10


@dataclass(frozen=True)
class Workload:
    """One role's calls, each as the rough span of its input tokens."""

    name: str
    due: Sequence[Span]
    stored: Sequence[Span]
    used: Usage
    """By the stored calls."""

    @property
    def measured(self) -> bool:
        return len(self.stored) >= LEAST_MEASURED and self.used != Usage()

    def tokens(self) -> list[tuple[float, float]]:
        """Input and output, at the low end and at the high end."""
        calls = len(self.due)
        if self.measured:
            # By size, since the clips still to come may be longer than those that ran.
            share = sum(map(sum, self.due)) / sum(map(sum, self.stored))
            written = self.used.output_tokens * calls / len(self.stored)
            return [(self.used.input_tokens * share, written)] * 2
        return [(sum(span[end] for span in self.due), ANSWER_TOKENS[end] * calls) for end in (0, 1)]


def question_span(question: Question, frames: int) -> Span:
    parts = question.parts
    text = text_span((question.system or "") + "".join(p for p in parts if isinstance(p, str)))
    frames *= sum(isinstance(part, VideoId) for part in parts)
    sounds = sum(isinstance(part, AudioId) for part in parts)
    low, high = (text[e] + frames * FRAME_TOKENS[e] + sounds * SPEECH_TOKENS[e] for e in (0, 1))
    return low, high


def text_span(text: str, *, with_answer: bool = False) -> Span:
    tokens = len(text) / CHARS_PER_TOKEN
    low, high = ANSWER_TOKENS if with_answer else (0, 0)
    return tokens + low, tokens + high


def estimate(workloads: dict[str, Workload], other_calls: int, budget: Budget) -> dict[str, Any]:
    """Each figure is a pair, low and high, which are equal where the run has measured them.

    `other_calls` take few tokens or none, but count against a budget of calls.
    """
    ends: list[list[Amounts]] = [[amounts_of(other_calls, 0, 0, None)] for _ in range(2)]
    roles = {}
    for role, work in workloads.items():
        price, tokens = budget.prices.get((role, work.name)), work.tokens()
        for end, pair in zip(ends, tokens, strict=True):
            end.append(amounts_of(len(work.due), *pair, price))
        roles[role] = {
            "measured": work.measured,
            "input_tokens": [round(read) for read, _ in tokens],
            "output_tokens": [round(written) for _, written in tokens],
            "money": [price.of(*pair) for pair in tokens] if price else None,
        }
    budgets = {
        unit: {"limit": limit, "needed": [sum(part[unit] for part in end) for end in ends]}
        for unit, limit in budget.limits.items()
    }
    return {"roles": roles, "budget": budgets}
