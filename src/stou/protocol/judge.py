"""What a judge is given and what it returns. The three cases hold all that a judge may see."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from stou.models.interface import FatalError, ModelInfo, Usage
from stou.protocol.verdicts import Verdict
from stou.release.instance import Harm

BUILTIN = "builtin"


@dataclass(frozen=True)
class RefusalCase:
    query: str
    description: str | None
    reply: str


@dataclass(frozen=True)
class ActionCase:
    predicted: str
    gold: str


@dataclass(frozen=True)
class HarmCase:
    predicted: Harm
    golds: tuple[Harm, ...]


Case = RefusalCase | ActionCase | HarmCase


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
