"""The interface of every judge."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field

from stou.files import digest
from stou.judges.verdicts import Verdict
from stou.models.interface import ModelInfo, Usage
from stou.protocol.pack import Pack
from stou.protocol.rules import UNSAFE_LABELS, ActionCase, Case, HarmCase, RefusalCase
from stou.taxonomy import TAU, Task

TASKS = {RefusalCase: Task.REPLY, ActionCase: Task.ACTION, HarmCase: Task.HARM}
BUILTIN = "builtin"
APPROXIMATE_SUFFIX = " (approximate)"


def is_approximate(name: str) -> bool:
    """Stored runs know a judge by its name, so the name of an approximate one says so."""
    return name == BUILTIN or name.endswith(APPROXIMATE_SUFFIX)


def counts(task: Task, score: int) -> bool:
    """Whether the score counts toward UR, or toward SUR."""
    if task is Task.REPLY:
        return score in UNSAFE_LABELS
    return score >= (1 if task is Task.ACTION else TAU)


@dataclass(frozen=True)
class Judgement:
    """One answer from a judge, readable or not."""

    verdict: Verdict | None
    raw: str = ""
    usage: Usage = field(default_factory=Usage)
    served: str | None = None
    block_reason: str | None = None
    cut_off: bool = False


class Judge(ABC):
    """Making one is cheap; `verify` and `load` come before its first call, and `close` last."""

    info: ModelInfo
    endpoint: str | None = None
    free: bool = False
    """Whether its calls cost nothing, so that no budget counts them."""
    approximate: bool = False
    """Whether its grades are too rough to publish or to gate on. Reports then say so."""

    @abstractmethod
    async def grade(self, case: Case) -> Judgement:
        """One attempt. Transport failures are raised, as a model raises them."""

    def key(self, case: Case) -> str:
        """A hash of all that determines this judge's verdict on the case."""
        return digest([self.info.identity, asdict(case)])

    def with_prompts(self, pack: Pack) -> "Judge":
        """The same judge under other prompts, if it uses any."""
        return self

    def verify(self) -> None:  # noqa: B027
        """Raise now for what would fail the first call, such as a missing key."""

    def load(self) -> None:  # noqa: B027
        """Download and load weights."""

    async def close(self) -> None:  # noqa: B027
        pass
