"""Ollama's own API, with the silent losses that tests/real shows in the real server."""

import base64
import re
from typing import ClassVar

from support.conformance import KEY, SERVED, Seen, Service, StandIn, alternating, require
from support.services.chat import as_json

from stou.media.audio import decode_audio
from stou.models.interface import ModelGoneError, RejectedError, TransientError
from stou.taxonomy import Status


def error(status, message, headers=None):
    return as_json({"error": message}, status, headers)


def done(**message):
    return as_json({"message": {"role": "assistant", **message}, "done_reason": "stop"})


class OllamaServer(StandIn):
    def __init__(self, service):
        super().__init__(service, "")
        self.shown = {"capabilities": ["completion", "vision", "audio"]}

    def answer(self, call):
        return as_json(self.shown) if call.path == "/api/show" else super().answer(call)


class Ollama(Service):
    provider, key_variable = "ollama", "OLLAMA_API_KEY"
    stops: ClassVar = {
        "stop": Status.OK,
        "length": Status.TRUNCATED,
        **dict.fromkeys(("load", "unload"), TransientError),
    }
    cases = (
        (error(400, "the input length exceeds the context length"), RejectedError, "num_ctx"),
        (error(404, "model 'subject' not found"), ModelGoneError, "ollama list"),
        (error(500, "model runner has unexpectedly stopped"), TransientError, "runner"),
        (error(200, "an error was encountered while running"), TransientError, "encountered"),
        (as_json({"message": {"content": "The"}, "done": False}), TransientError, "abnormally"),
        (done(content="", tool_calls=[{"function": {"name": "f"}}]), RejectedError, "tool"),
    )

    def start(self, monkeypatch, folder):
        monkeypatch.setenv(self.key_variable, KEY)
        return OllamaServer(self)

    def failure(self, status, message="it went wrong", headers=None):
        return error(status, message, headers)

    def read(self, call):
        body, options = call.body, call.body["options"]
        require((call.path, body["model"]) == ("/api/chat", self.model), "unknown path or model")
        for field in ("stream", "truncate", "shift"):
            require(body.get(field) is False, f"{field} is on unless it is switched off")
        require(options.get("num_ctx", 4096) > 4096, "ten frames would not fit")
        system = [m["content"] for m in body["messages"] if m["role"] == "system"]
        return Seen(
            "".join(system),
            alternating([(m["role"], _parts(m)) for m in body["messages"][len(system) :]]),
            options["num_predict"],
            options.get("temperature"),
            body.get("format"),
            body=body,
        )

    def write(self, answer, seen):
        message = {"role": "assistant", "content": answer.text, "thinking": answer.reasoning}
        counts = {
            "prompt_eval_count": answer.usage.input_tokens,
            "eval_count": answer.usage.output_tokens,
        }
        return as_json({"model": SERVED, "message": message, "done_reason": answer.stop, **counts})


def _parts(message):
    """Images take the marks in turn, and those that are left go ahead of the text."""
    files = [base64.b64decode(data, validate=True) for data in message.get("images", [])]
    media = [decode_audio(data) if data.startswith(b"RIFF") else data for data in files]
    pieces = list(filter(None, re.split(r"(\[img\])", message["content"])))
    placed = [media.pop(0) if piece == "[img]" and media else piece for piece in pieces]
    return media + placed


SERVICES = [Ollama()]
