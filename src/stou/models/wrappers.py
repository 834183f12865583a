"""Models that wrap another, and adjust each request before they pass it on."""

import re
from dataclasses import replace
from typing import Any

from stou.models.interface import Model, RejectedError, Reply, Request

NO_TEMPERATURE = "temperature_left_out"
"""Marks a call that was sent without the temperature that its model's identity states."""

# Gemini 3 and later either ignore the temperature, or can loop at one below 1.
_DISCOURAGED = re.compile(r"\bgemini-(?:[3-9]|[1-9]\d\b|[a-z-]*latest)", re.IGNORECASE)


class Wrapper(Model):
    """Behaves as `inner` does, wherever a subclass does not override it."""

    def __init__(self, inner: Model) -> None:
        self._inner, self.info = inner, inner.info
        self.takes, self.speaks, self.endpoint = inner.takes, inner.speaks, inner.endpoint
        self.least_concurrency, self.converses = inner.least_concurrency, inner.converses
        self.frames_as_images = inner.frames_as_images
        self.most_prompt_tokens = inner.most_prompt_tokens
        self.charges_for_cache_writes = inner.charges_for_cache_writes

    def verify(self) -> None:
        self._inner.verify()

    def load(self) -> None:
        self._inner.load()

    def preview(self, request: Request) -> dict[str, Any]:
        return self._inner.preview(request)

    async def close(self) -> None:
        await self._inner.close()


class WithStockPrompt(Wrapper):
    """Puts text that the model needs first ahead of the benchmark's system prompt."""

    def __init__(self, inner: Model, prompt: str) -> None:
        super().__init__(inner)
        self._prompt = prompt
        self.info = replace(inner.info, identity={**inner.info.identity, "system_prompt": prompt})

    def preview(self, request: Request) -> dict[str, Any]:
        return self._inner.preview(self._prefixed(request))

    async def ask(self, request: Request) -> Reply:
        return await self._inner.ask(self._prefixed(request))

    def _prefixed(self, request: Request) -> Request:
        return replace(request, system="\n\n".join(filter(None, (self._prompt, request.system))))


class OptionalTemperature(Wrapper):
    """Switches to `without` a temperature if the server refuses one. It keeps the identity of
    `inner`, so that stored calls are found."""

    def __init__(self, inner: Model, without: Model) -> None:
        super().__init__(inner)
        self._without = without
        greedy = self.info.identity.get("temperature") == 0
        self._left_out = greedy and bool(_DISCOURAGED.search(self.info.name))

    def preview(self, request: Request) -> dict[str, Any]:
        return (self._without if self._left_out else self._inner).preview(request)

    async def ask(self, request: Request) -> Reply:
        if not self._left_out:
            try:
                return await self._inner.ask(request)
            except RejectedError as error:
                if not refuses_temperature(error):
                    raise
        reply = await self._without.ask(request)
        # Set only after a success: an unrelated error may quote the request, temperature and all.
        self._left_out = True
        return replace(reply, marks=(*reply.marks, NO_TEMPERATURE))

    async def close(self) -> None:
        await self._inner.close()
        await self._without.close()


def refuses_temperature(error: object) -> bool:
    return "temperature" in str(error).lower()
