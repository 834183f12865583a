"""OpenRouter, held to one upstream provider, since two hosts of a model can answer differently."""

import re
from typing import Any

from stou.errors import StouError
from stou.models.interface import FatalError, ModelOptions, RejectedError, Reply, Request
from stou.models.openai import caching
from stou.models.openai.chat import OpenAIChat
from stou.models.served import Encode, Parts
from stou.models.server_errors import ServerError

_ROUTING = {"allow_fallbacks": False, "require_parameters": True, "data_collection": "deny"}
_NO_ROUTE = re.compile("no endpoints|no allowed providers", re.IGNORECASE)
_PARAMETERS = re.compile("requested parameters", re.IGNORECASE)


class OpenRouter(OpenAIChat):
    reserved_fields = OpenAIChat.reserved_fields | {
        *("models", "plugins"),
        *(f"provider.{name}" for name in (*_ROUTING, "only", "order")),
    }

    def __init__(self, model: str, options: ModelOptions) -> None:
        self._id, _, self._upstream = model.partition("@")
        if not (self._id and self._upstream):
            raise StouError(
                f"openrouter/{model} must name the one provider that is to serve it, as in "
                "openrouter/google/gemini-3-flash-preview@google-vertex. The model's page on "
                "OpenRouter lists its providers."
            )
        super().__init__(model, options)
        self._claude = self._id.startswith("anthropic/")
        self.charges_for_cache_writes = self._claude or caching.charges_for_writes(self._id)

    def _body(self, request: Request, encode: Encode) -> dict[str, Any]:
        return {
            **super()._body(request, encode),
            "model": self._id,
            "provider": {"only": [self._upstream], **_ROUTING},
            # It would cut the middle out of a long prompt, frames and all.
            "plugins": [{"id": "context-compression", "enabled": False}],
            **(caching.MARKS_ONLY if self.charges_for_cache_writes and not self._claude else {}),
        }

    def _mark(self, content: Parts) -> None:
        if content[-1]["type"] != "text":  # only text takes a mark here
            return
        if self._claude:
            content[-1]["cache_control"] = {"type": "ephemeral"}
        else:
            caching.mark(content)

    def _adapt(self, error: ServerError, request: Request, sent: dict[str, Any]) -> bool:
        """OpenRouter does not say which parameter the provider lacks, so they go one by one."""
        if error.status != 404 or not _PARAMETERS.search(error.message):
            return super()._adapt(error, request, sent)
        if "temperature" in sent and self._options.temperature_optional and not request.schema:
            raise RejectedError(f"{self._upstream} may not take a temperature ({error})")
        if request.schema:
            self._takes_schema = False
        elif "prompt_cache_options" in sent:
            self.charges_for_cache_writes = False
        else:
            return False
        return True

    def _settle(self, error: ServerError, request: Request) -> Reply:
        if error.status == 404 and _NO_ROUTE.search(error.message):
            raise FatalError(
                f"{self._connection.who} cannot be reached through {self._upstream} ({error}). "
                "That provider must serve this model, take the media and every parameter sent, "
                "and not collect data. Choose another, or change the setting or the parameters."
            )
        return super()._settle(error, request)
