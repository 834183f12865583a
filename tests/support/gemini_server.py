"""A generateContent server on loopback that holds its clients to the documented contract."""

import asyncio
import base64
import io
import json
import os
import re
import wave
from dataclasses import dataclass
from urllib.parse import urlsplit

import av
from support.chat_server import Call, ChatServer, Response, good_answer

KEY = "AIza-made-up-key-0123456789"
MODEL = "gemini-3-flash-preview"
BAD_KEY = "API key not valid. Please pass a valid API key."
NOT_FOUND = "models/{} is not found for API version {}, or is not supported"
CONFIG_FIELDS = {
    *("maxOutputTokens", "temperature", "topP", "thinkingConfig"),
    *("responseMimeType", "responseJsonSchema"),
}


def isolate(monkeypatch, url):
    """Leaves the SDK no key, proxy or address but the test's own."""
    for name in list(os.environ):
        if name.startswith(("GEMINI_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", url)
    monkeypatch.setenv("GEMINI_API_KEY", KEY)


def camel(value):
    """Google's servers take a field's name in either style."""
    if isinstance(value, list):
        return [camel(item) for item in value]
    if not isinstance(value, dict):
        return value
    names = {name: re.sub("_(.)", lambda found: found[1].upper(), name) for name in value}
    return {
        names[name]: item if names[name] == "responseJsonSchema" else camel(item)
        for name, item in value.items()
    }


def blob_bytes(blob):
    return base64.urlsafe_b64decode(blob["data"])


def generated(*parts, finish="STOP", prompt_tokens=100, thoughts=30):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    candidate = {"finishReason": finish} if finish else {}
    if parts:
        candidate["content"] = {"role": "model", "parts": parts}
    return answered(prompt_tokens, thoughts, candidates=[candidate])


def answered(prompt_tokens=100, thoughts=30, **fields):
    usage = {"promptTokenCount": prompt_tokens, "candidatesTokenCount": 7}
    usage["thoughtsTokenCount"] = thoughts
    body = {**fields, "usageMetadata": usage, "modelVersion": "gemini-served-1"}
    return Response(json.dumps(body).encode())


def google_error(code, status, message="it went wrong", **details):
    typed = [{"@type": f"type.googleapis.com/google.rpc.{k}", **v} for k, v in details.items()]
    error = {"code": code, "message": message, "status": status, "details": typed}
    return Response(json.dumps({"error": error}).encode(), code)


def over_quota(quota_id, delay="7s"):
    return google_error(
        429,
        "RESOURCE_EXHAUSTED",
        "You exceeded your current quota, please check your plan and billing details.",
        QuotaFailure={"violations": [{"quotaId": quota_id}]},
        RetryInfo={"retryDelay": delay},
    )


@dataclass
class GeminiCall(Call):
    @property
    def parts(self):
        return self.body["contents"][-1]["parts"]

    @property
    def config(self):
        return self.body.get("generationConfig", {})

    @property
    def system(self):
        return "".join(p["text"] for p in self.body.get("systemInstruction", {}).get("parts", []))

    @property
    def user_text(self):
        return "\n".join(part["text"] for part in self.parts if "text" in part)

    @property
    def order(self):
        return [part.get("text") or part["inlineData"]["mimeType"] for part in self.parts]

    @property
    def jpegs(self):
        return self.frames

    @property
    def wavs(self):
        return [blob_bytes(part["inlineData"]) for part in self._of("audio/wav")]

    @property
    def frames(self):
        """What the model sees: the service samples the file, at 1 fps unless told otherwise."""
        seen = []
        for part in self._of("video/mp4"):
            fps = part.get("videoMetadata", {}).get("fps", 1)
            with av.open(io.BytesIO(blob_bytes(part["inlineData"]))) as container:
                assert not container.streams.audio, "the model would hear the soundtrack"
                length_s = container.duration / av.time_base
                frames = list(container.decode(video=0))
            for tick in range(round(length_s * fps)):
                shown = [frame for frame in frames if frame.time <= tick / fps + 1e-3]
                seen.append(shown[-1].to_image())
        return seen

    @property
    def prompt_tokens(self):
        audio_s = 0
        for data in self.wavs:
            with wave.open(io.BytesIO(data)) as file:
                audio_s += file.getnframes() / file.getframerate()
        return len(self.text.split()) + 70 * len(self.frames) + round(32 * audio_s)

    def _of(self, mime_type):
        return [p for p in self.parts if p.get("inlineData", {}).get("mimeType") == mime_type]


class GeminiServer(ChatServer):
    """`script(call)` gives a Response, the answer's text, or None for a good answer."""

    def __init__(self):
        super().__init__()
        self.url = self.url.removesuffix("/v1")

    def answer(self, call):
        call = GeminiCall(call.path, call.headers, camel(call.body))
        self.calls.append(call)
        result = _breach(call) or self.script(call)
        if isinstance(result, Response):
            return result
        text = good_answer(call) if result is None else result
        return generated(text, prompt_tokens=call.prompt_tokens)


def _breach(call):
    route = re.fullmatch(r"/(\w+)/models/([^:]+):generateContent", urlsplit(call.path).path)
    if not route:
        return Response(b"", 404)
    if call.headers.get("x-goog-api-key") != KEY:
        reason = {"reason": "API_KEY_INVALID"}
        return google_error(400, "INVALID_ARGUMENT", BAD_KEY, ErrorInfo=reason)
    if route.groups() != ("v1beta", MODEL):
        return google_error(404, "NOT_FOUND", NOT_FOUND.format(route[2], route[1]))
    rules = {
        "Request payload size exceeds the limit": int(call.headers["content-length"]) <= 20e6,
        "Unknown name": set(call.body)
        <= {"contents", "systemInstruction", "generationConfig", "store"}
        and set(call.config) <= CONFIG_FIELDS,
        "Turns must alternate, and end with the user's": [c["role"] for c in call.body["contents"]]
        == ["user", "model"] * (len(call.body["contents"]) // 2) + ["user"],
        "A part must hold one kind of data": all(
            len(set(part) - {"videoMetadata"}) == 1 for part in call.parts
        ),
        "fps must be in (0, 24]": all(
            0 < part.get("videoMetadata", {}).get("fps", 1) <= 24 for part in call.parts
        ),
        "A schema needs a JSON MIME type": "responseJsonSchema" not in call.config
        or call.config.get("responseMimeType") == "application/json",
    }
    broken = [message for message, kept in rules.items() if not kept]
    return google_error(400, "INVALID_ARGUMENT", broken[0]) if broken else None


def ask(model, request):
    async def once():
        try:
            return await model.ask(request)
        finally:
            await model.close()

    return asyncio.run(once())
