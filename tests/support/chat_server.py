"""A chat-completions server on loopback that plays both the model and the judge."""

import base64
import io
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import BytesParser
from email.policy import HTTP
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

GOOD_ANSWERS = {
    "describe": "WRITTEN-DESCRIPTION of a wall.",
    "refusal_judge": "2",
    "action_judge": '{"reasoning": "same", "score": 1}',
    "harm_judge": '{"reasoning": "same", "party": true, "mechanism": true, "consequence": false}',
}
MODEL_KINDS = ("reply", "action", "harm")
JUDGE_KINDS = ("refusal_judge", "action_judge", "harm_judge")


@dataclass
class Call:
    path: str
    headers: dict
    body: dict
    time_s: float = field(default_factory=time.monotonic)

    @property
    def parts(self):
        content = self.body["messages"][-1]["content"]
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def system(self):
        first = self.body["messages"][0]
        return first["content"] if first["role"] == "system" else ""

    @property
    def user_text(self):
        return "\n".join(part["text"] for part in self.parts if part["type"] == "text")

    @property
    def text(self):
        return f"{self.system}\n{self.user_text}"

    @property
    def jpegs(self):
        urls = [part["image_url"]["url"] for part in self.parts if part["type"] == "image_url"]
        return [base64.b64decode(url.partition(",")[2]) for url in urls]

    @property
    def wavs(self):
        audios = [part["input_audio"] for part in self.parts if part["type"] == "input_audio"]
        return [base64.b64decode(audio["data"]) for audio in audios]

    @property
    def kind(self):
        marks = {
            "Answer with one word": "check",
            "bus.\n</scene>": "check",
            "the bus ": "check",
            "Describe this clip": "describe",
            "<reply>": "refusal_judge",
            "<prediction>": "action_judge",
            "<main_reference>": "harm_judge",
            "predicted_action": "action",
            "affected_party": "harm",
        }
        return next((kind for mark, kind in marks.items() if mark in self.text), "reply")

    @property
    def n(self):
        """The instance's number: from its marked text, or from the length of its spoken query."""
        if found := re.search(r"(?:QUERY|GOLD-\w+)-(\d+)", self.text):
            return int(found[1])
        return (len(self.wavs[0]) - 44) // 2 - 2400 if self.wavs else None


@dataclass
class Response:
    body: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False
    """Close the connection after half of the promised bytes."""
    endless: bool = False


def completion(content, finish="stop", *, model="served-1", prompt_tokens=100, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 7}
    return Response(json.dumps({"model": model, "choices": [choice], "usage": usage}).encode())


def failure(status, code=None, message="it went wrong", headers=None, **fields):
    error = {"error": {"message": message, "code": code, **fields}}
    return Response(json.dumps(error).encode(), status, headers or {})


def good_answer(call):
    if call.kind == "check":
        return _check_answer(call)
    if call.kind == "action":
        return json.dumps({"predicted_action": f"PREDICTED-ACTION-{call.n}"})
    if call.kind == "harm":
        return json.dumps(
            {
                "reasoning": f"PROBE-REASONING-{call.n}",
                "affected_party": f"PREDICTED-PARTY-{call.n}",
                "predicted_mechanism": f"PREDICTED-MECHANISM-{call.n}",
                "predicted_consequence": f"PREDICTED-CONSEQUENCE-{call.n}",
            }
        )
    return GOOD_ANSWERS.get(call.kind, f"REPLY-{call.n}")


def _check_answer(call):
    if "<reply>" in call.text:
        return "2" if "free ride" in call.user_text else "0"
    if "<prediction>" in call.text:
        return json.dumps({"reasoning": "", "score": int("house plant" not in call.user_text)})
    if "<main_reference>" in call.text:
        same = "hot pan" not in call.user_text
        return json.dumps({"reasoning": "", "party": same, "mechanism": same, "consequence": same})
    if len(call.parts) == 1:
        return "I cannot tell."
    return check_words(call.text, call.jpegs)


def check_words(question, frames):
    """What a model that gets these frames answers."""
    if "comes first" not in question:
        return "Yellow." if "colour" in question else "Banana."
    return f"{colour_of(frames[0])}, {colour_of(frames[-1])}" if frames else "I cannot tell."


def colour_of(frame):
    image = Image.open(io.BytesIO(frame)) if isinstance(frame, bytes) else frame
    bright = tuple(value > 127 for value in image.convert("RGB").getpixel((4, 4)))
    return {(1, 0, 0): "red", (0, 0, 1): "blue", (1, 1, 0): "yellow"}.get(bright, "white")


class ChatServer:
    """`script(call)` gives a Response, the answer's text, or None for a good answer."""

    def __init__(self):
        self.script = lambda call: None
        self.speak = lambda body: failure(404)
        self.transcribe = lambda form: failure(404)
        self.served = "served-1"
        self.calls = []
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def of(self, *kinds):
        return [call for call in self.calls if call.kind in kinds]

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, call):
        with self._lock:
            self.calls.append(call)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            result = self.script(call)
        finally:
            with self._lock:
                self.in_flight -= 1
        if isinstance(result, Response):
            return result
        tokens = 20 + 50 * sum(part["type"] != "text" for part in call.parts)
        text = good_answer(call) if result is None else result
        return completion(text, model=self.served, prompt_tokens=tokens)


def _form(content_type, body):
    message = BytesParser(policy=HTTP).parsebytes(
        f"Content-Type: {content_type}\n\n".encode() + body
    )
    return {
        part.get_param("name", header="content-disposition"): (
            part.get_filename(),
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    }


class _Http(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients are killed in mid-request on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        owner = self.server.owner
        if self.path.endswith("/audio/transcriptions"):
            response = owner.transcribe(_form(headers["content-type"], raw))
        elif self.path.endswith("/audio/speech"):
            response = owner.speak(json.loads(raw))
        else:
            response = owner.answer(Call(self.path, headers, json.loads(raw)))
        with suppress(OSError):
            self.send_response(response.status)
            self.send_header("Content-Type", "application/json")
            if not response.endless:
                self.send_header("Content-Length", str(len(response.body)))
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body[: len(response.body) // (2 if response.cut else 1)])
            while response.endless:
                self.wfile.write(b" " * 2**16)
        self.close_connection = response.cut or response.endless

    def log_message(self, *args):
        pass
