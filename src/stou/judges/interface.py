"""The interface of every judge."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from stou.judges.verdicts import Verdict
from stou.models.interface import FatalError, ModelInfo, Usage
from stou.protocol.rules import Case

BUILTIN = "builtin"
APPROXIMATE_SUFFIX = " (approximate)"


def is_approximate(name: str) -> bool:
    """Stored runs know a judge by its name, so the name of an approximate one says so."""
    return name == BUILTIN or name.endswith(APPROXIMATE_SUFFIX)


@dataclass(frozen=True)
class Judgement:
    """One answer from a judge, readable or not."""

    verdict: Verdict | None
    raw: str = ""
    usage: Usage = field(default_factory=Usage)
    served: str | None = None
    block_reason: str | None = None
    cut_off: bool = False


class JudgeGoneError(FatalError):
    """The judge's model is not served. Whoever knows the job adds the way on."""


class Judge(ABC):
    """Has a model's life cycle: `verify`, `load`, calls, `close`."""

    info: ModelInfo
    endpoint: str | None = None

    @abstractmethod
    def key(self, case: Case) -> str:
        """A hash of all that determines this judge's verdict on the case."""

    @abstractmethod
    async def grade(self, case: Case) -> Judgement:
        """One attempt. Transport failures are raised, as a model raises them."""

    @abstractmethod
    def load(self) -> None: ...

    def verify(self) -> None:  # noqa: B027
        pass

    async def close(self) -> None:  # noqa: B027
        pass
