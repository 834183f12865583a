"""What the conformance suite needs to know of a service, and a loopback server that plays one.

Each file in `services/` lists its stand-ins in `SERVICES`.
"""

import asyncio
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

from support.chat_server import Call, ChatServer, Response, failure, good_answer
from support.contracts import RefusedError

from stou.media.audio import Audio
from stou.models.interface import CallError, FatalError, Usage

KEY = "made-up-key-for-this-service"
SERVED = "served-1"
_USUAL = Usage(100, 7)


@dataclass
class Seen:
    """A request, as the service understands it."""

    system: str
    messages: list
    """(role, parts). A part is a str, a frame (JPEG bytes or an image), an Audio, or MARK."""
    max_tokens: int | None
    temperature: float | None = None
    schema: dict | None = None
    speak: bool = False
    may_keep: bool = True
    """False if the service was told not to keep the request."""
    caches_all: bool = False
    """True if the service will charge for writing the whole prompt to its cache."""
    body: dict = field(default_factory=dict)


MARK = object()
"""The end of the prefix that the service was asked to cache."""


@dataclass
class Answer:
    """A response, before the service puts it in its own form."""

    text: str = "Fine."
    stop: str | None = None
    """The service's own word; None is its first in `stops`."""
    reasoning: str = ""
    usage: Usage = _USUAL
    speech: Audio | None = None


class Service:
    """The defaults fit a service with a bearer key and errors in OpenAI's form."""

    provider: str
    model = "subject"
    key_variable: str | None
    """None if it takes no key."""
    stops: dict
    """Each stop reason that it documents, the normal one first, with the Status or exception."""
    cases = ()
    """Further (response, Status or exception, words of the text, block's reason or error)."""
    counts = ()
    """The fields of Usage that it reports, besides input and output."""
    marks_cache = can_forget = False
    takes_schema = takes_temperature = writes = reasons = names_version = True

    def read(self, call) -> Seen:
        """Raises RefusedError for whatever the real service would refuse."""
        raise NotImplementedError

    def write(self, answer, seen):
        raise NotImplementedError

    def failure(self, status, message="it went wrong", headers=None):
        return failure(status, None, message, headers)

    def broken(self):
        """Responses that are cut off, or that are not this service's."""
        whole = self.write(Answer(stop=next(iter(self.stops))), Seen("", [], None)).body
        bodies = (whole[: len(whole) // 2], b"", b"{}", b"[1]", b"<html>Sign in</html>")
        return [Response(whole, cut=True), *map(Response, bodies)]

    def key_in(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def start(self, monkeypatch, folder):
        """Starts the stand-in, and sets what the provider needs in the environment."""
        if self.key_variable:
            monkeypatch.setenv(self.key_variable, KEY)
        return StandIn(self)

    @property
    def spec(self):
        return f"{self.provider}/{self.model}"

    def __str__(self):
        return self.provider


class Scripted:
    """`response` is what to give: an Answer, something in the service's own form, or a function
    of the Seen that returns either. None is a good answer."""

    def __init__(self, service):
        self.service, self.response, self.seen = service, None, []

    def respond(self, seen):
        self.seen.append(seen)
        result = self.response(seen) if callable(self.response) else self.response
        if result is None:
            media = sum(not isinstance(part, str) for _, parts in seen.messages for part in parts)
            result = Answer(good_answer(_AsCall(seen)), usage=Usage(20 + 50 * media, 7))
        if isinstance(result, Answer):
            stop = result.stop or next(iter(self.service.stops))
            return self.service.write(replace(result, stop=stop), seen)
        return result


class StandIn(Scripted, ChatServer):
    def __init__(self, service, path="/v1"):
        Scripted.__init__(self, service)
        ChatServer.__init__(self)
        self.url = self.url.removesuffix("/v1") + path

    def answer(self, call):
        self.calls.append(call)
        if self.service.key_variable and self.service.key_in(call.headers) != KEY:
            return self.service.failure(401, "API key not valid")
        try:
            return self.respond(self.service.read(call))
        except RefusedError as error:
            return self.service.failure(400, f"against the contract: {error}")


class _AsCall(Call):
    def __init__(self, seen):
        self.seen = seen

    @property
    def system(self):
        return self.seen.system

    @property
    def parts(self):
        return [part for part in self.seen.messages[-1][1] if part is not MARK]

    @property
    def user_text(self):
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def wavs(self):
        return [part.wav() for part in self.parts if isinstance(part, Audio)]

    @property
    def jpegs(self):
        return [part for part in self.parts if not isinstance(part, str | Audio)]


def require(condition, rule):
    if not condition:
        raise RefusedError(rule)


def alternating(messages):
    roles = [role for role, _ in messages]
    require(roles == (["user", "assistant"] * len(roles))[: len(roles) | 1], "roles must alternate")
    require(all(parts and "" not in parts for _, parts in messages), "a message is empty")
    return messages


def outcomes(model, server, trials):
    """The reply or the error for each (request, response), in one life of the model."""

    async def each():
        results = []
        for request, server.response in trials:
            try:
                results.append(await model.ask(request))
            except (CallError, FatalError) as error:
                results.append(error)
        await model.close()
        return results

    return asyncio.run(each())


def all_services():
    files = sorted(Path(__file__).with_name("services").glob("*.py"))
    return [s for file in files for s in import_module(f"support.services.{file.stem}").SERVICES]
