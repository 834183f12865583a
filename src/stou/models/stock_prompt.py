"""Puts a model's stock system prompt ahead of ours."""

from dataclasses import replace
from typing import Any

from stou.models.interface import Model, Reply, Request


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
