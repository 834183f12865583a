"""The one interface, shared by the model under test, the judge and the describer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import StrEnum
from operator import add
from pathlib import Path
from typing import Any, Literal

from stou.errors import StouError
from stou.media.audio import Audio
from stou.media.frames import Video
from stou.models.presets import Preset
from stou.taxonomy import Status

Part = str | Video | Audio


class Modality(StrEnum):
    VIDEO = "video"
    AUDIO = "audio"


@dataclass(frozen=True)
class Turn:
    """An earlier exchange: what the user sent, and the words of the reply."""

    parts: tuple[Part, ...]
    reply: str


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]
    cache_prefix: int = 0
    """How many of its parts are in the prefix to cache, if that ends in this message."""


@dataclass(frozen=True)
class Request:
    system: str | None
    parts: tuple[Part, ...]
    """The user's newest turn, in order."""
    schema: dict[str, Any] | None = None
    """A JSON schema to hold the answer to, where the back end can."""
    max_tokens: int | None = None
    """Lowers the model's own limit, for calls whose answer does not matter."""
    speak: bool = False
    """Asks for a spoken reply."""
    history: tuple[Turn, ...] = ()
    """The turns before `parts`, oldest first. Only a model that `converses` is given any."""
    cache_prefix: int = 0
    """How many leading `parts` a later call repeats, after the same system prompt."""

    @property
    def messages(self) -> list[Message]:
        """The whole conversation. Services refuse an empty message, so the user's turns on either
        side of an empty reply become one."""
        messages: list[Message] = []
        said: tuple[Part, ...] = ()
        for turn in self.history:
            said += turn.parts
            if turn.reply.strip():
                messages += [Message("user", said), Message("assistant", (turn.reply,))]
                said = ()
        cached = min(self.cache_prefix, len(self.parts))
        return [*messages, Message("user", said + self.parts, cached and len(said) + cached)]


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    # Each of these is a part of one of the two above, which may have a price of its own. They do
    # not overlap: audio that was read from the cache counts as a cache read.
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    audio_input_tokens: int = 0
    audio_output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Reply:
    status: Status
    text: str
    """The final answer alone: never reasoning, an error, or the fragment before a block."""
    reasoning: str = ""
    usage: Usage = Usage()
    served: str | None = None
    """The model version that answered, as the back end names it."""
    block_reason: str | None = None
    transcript: str | None = None
    """A cascade's transcript of the spoken query."""
    speech: Audio | None = None
    """A spoken reply, until it is stored as a file. `text` is then the model's own caption."""
    speech_sha256: str | None = None
    """The name of that file, once the reply is stored."""
    marks: tuple[str, ...] = ()
    """What the back end noticed about this call, such as VITA taking the query for noise."""
    problem: str | None = None
    """The reason, if the status is `UNANSWERED`."""
    latency_s: float | None = None
    """How long the last try took, without any wait. `Caller` sets it; older runs have none."""
    concurrency: int | None = None
    """The limit on calls in flight when the latency was measured."""


@dataclass(frozen=True)
class ModelOptions:
    base_url: str | None = None
    temperature: float | None = None
    """None keeps the model's own decoding."""
    temperature_optional: bool = False
    """Whether to leave the temperature out if it is refused. False for the model under test."""
    max_tokens: int | None = None
    timeout_s: float = 300
    device: str = "auto"
    speak: bool = False
    """Whether any request will ask for speech, which may need more weights."""
    hears: bool = False
    """Whether every request of the run holds audio, which changes some models' template."""
    fps: float = 1.0
    trust_remote_code: bool = False
    worker_python: Path | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    """A preset's own request fields or generation arguments. They belong in the identity."""
    presets: dict[str, Preset] = field(default_factory=dict)
    """The user's own short names."""
    provider: str = ""
    """The SPEC's first part, for a class that serves several providers."""
    role: str = "model"
    """"model", "judge" and so on: picks the key's variable and the flags that errors name."""

    def flag(self, name: str) -> str:
        # A panel's members (judge1, judge2...) share the judge's flags.
        return f"--{name}" if self.role == "model" else f"--{self.role.rstrip('0123456789')}-{name}"


@dataclass(frozen=True)
class ModelInfo:
    name: str
    identity: dict[str, Any]
    """All that determines the answers, and nothing else: stored calls are keyed by it."""
    notes: tuple[str, ...] = field(default=())
    """How this back end departs from the paper, for reports."""


class CallError(Exception):
    """One call failed. Other calls may still succeed."""


class TransientError(CallError):
    """Worth trying again: a lost connection, a rate limit, a 5xx, a cut-off body."""

    def __init__(
        self,
        message: str,
        *,
        retry_after_s: float | None = None,
        rate_limited: bool = False,
        unreachable: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.rate_limited = rate_limited
        self.unreachable = unreachable


class RejectedError(CallError):
    """The back end will not take this request, for a reason other than its content's safety."""


class FatalError(StouError):
    """No call can succeed until the user acts: a bad key, spent quota, an unknown model."""


class ModelGoneError(FatalError):
    """The server has no such model: it was retired, or its name is mistyped."""


class Model(ABC):
    """Making one is cheap and needs no key; `load` does the heavy work, if a call is due."""

    info: ModelInfo
    takes: frozenset[Modality] = frozenset()
    speaks: bool = False
    converses: bool = False
    """Whether it takes a request's `history`."""
    charges_for_cache_writes: bool = False
    """If so, it caches a request's `cache_prefix`, at a price, and nothing else."""
    launch: str | None = None
    """The command that starts its server, for errors to show."""
    least_concurrency: int = 1
    """The calls that must be in flight to keep all of this model busy."""
    endpoint: str | None = None
    """The server's URL without credentials, or None for a model in this process."""
    frames_as_images: bool = False
    """Whether each frame goes as an image of its own, and must so add to the prompt's tokens."""
    most_prompt_tokens: int | None = None
    """Set if it rejects longer prompts that a released version answered, and so stored."""

    @abstractmethod
    async def ask(self, request: Request) -> Reply:
        """One attempt. Failures are a `CallError` or a `FatalError`, never text."""

    def preview(self, request: Request) -> dict[str, Any]:
        """What `ask` would send, with media summarised. A dry run shows it."""
        parts = [
            p if isinstance(p, str) else f"<{type(p).__name__.lower()}>" for p in request.parts
        ]
        return {"system": request.system, "parts": parts}

    def verify(self) -> None:  # noqa: B027
        """Raise now for what would fail the first call, such as a missing key."""

    def load(self) -> None:  # noqa: B027
        """Download and load weights."""

    async def close(self) -> None:  # noqa: B027
        pass
