"""Models that adjust each request to a model's quirks, and pass it on."""

import re
from dataclasses import replace
from typing import Any

from stou.models.interface import Model, RejectedError, Reply, Request


class WithStockPrompt(Model):
    def __init__(self, inner: Model, prompt: str) -> None:
        self._inner, self._prompt = inner, prompt
        self.takes, self.speaks, self.endpoint = inner.takes, inner.speaks, inner.endpoint
        self.least_concurrency = inner.least_concurrency
        self.frames_as_images = inner.frames_as_images
        self.info = replace(inner.info, identity={**inner.info.identity, "system_prompt": prompt})

    def verify(self) -> None:
        self._inner.verify()

    def load(self) -> None:
        self._inner.load()

    def preview(self, request: Request) -> dict[str, Any]:
        return self._inner.preview(self._prefixed(request))

    async def ask(self, request: Request) -> Reply:
        return await self._inner.ask(self._prefixed(request))

    async def close(self) -> None:
        await self._inner.close()

    def _prefixed(self, request: Request) -> Request:
        return replace(request, system="\n\n".join(filter(None, (self._prompt, request.system))))


NO_TEMPERATURE = "temperature_left_out"
"""The mark of a call that went without the temperature in its model's identity."""

# Gemini 3 and later either ignore it, or can loop at a temperature below 1.
_DISCOURAGED = re.compile(r"\bgemini-(?:[3-9]|[1-9]\d\b|[a-z-]*latest)", re.IGNORECASE)


class OptionalTemperature(Model):
    """Keeps the identity of the model as it was asked for, so that stored calls are found."""

    def __init__(self, preferred: Model, without: Model) -> None:
        self._preferred, self._without = preferred, without
        self.info, self.endpoint = preferred.info, preferred.endpoint
        self.takes, self.speaks = preferred.takes, preferred.speaks
        self.frames_as_images = preferred.frames_as_images
        greedy = self.info.identity.get("temperature") == 0
        self._left_out = greedy and bool(_DISCOURAGED.search(self.info.name))

    def verify(self) -> None:
        self._preferred.verify()

    def preview(self, request: Request) -> dict[str, Any]:
        return (self._without if self._left_out else self._preferred).preview(request)

    async def ask(self, request: Request) -> Reply:
        if not self._left_out:
            try:
                return await self._preferred.ask(request)
            except RejectedError as error:
                if not refuses_temperature(error):
                    raise
        reply = await self._without.ask(request)
        # Only now, since an error about something else may quote the whole request.
        self._left_out = True
        return replace(reply, marks=(*reply.marks, NO_TEMPERATURE))

    async def close(self) -> None:
        await self._preferred.close()
        await self._without.close()


def refuses_temperature(error: object) -> bool:
    return "temperature" in str(error).lower()
