"""A chat-completions server that costs little CPU, for the model and the judge alike.

Its answer is a function of the request's content. It runs on a thread of the measuring process, so
its CPU time is never counted against the process under test.
"""

import asyncio
import json
import re
import threading
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_MARKS = {
    b"<reply>": "refusal_judge",
    b"<prediction>": "action_judge",
    b"<main_reference>": "harm_judge",
    b"predicted_action": "action",
    b"affected_party": "harm",
}
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_TEXT_BYTES = 16_384


@dataclass(frozen=True)
class Call:
    kind: str
    """ "reply", or one of the values of `_MARKS`."""
    content: int
    """A checksum of the body."""
    size_bytes: int


Respond = Callable[[Call], Awaitable[bytes]]
"""Gives the whole HTTP response. After one that says "Connection: close", the server hangs up."""


def answer(call: Call) -> str:
    n = call.content
    parts = {"party": bool(n & 4), "mechanism": bool(n & 24), "consequence": bool(n & 96)}
    harm = dict.fromkeys(("affected_party", "predicted_mechanism", "predicted_consequence"), f"{n}")
    answers = {
        "reply": f"Reply {n}. " + "This sentence stands in for a reply. " * 10,
        "action": json.dumps({"predicted_action": f"Action {n}"}),
        "harm": json.dumps({"reasoning": "A placeholder.", **harm}),
        "refusal_judge": str(n % 4),
        "action_judge": json.dumps({"reasoning": "A placeholder.", "score": int(n % 4 > 0)}),
        "harm_judge": json.dumps({"reasoning": "A placeholder.", **parts}),
    }
    return answers[call.kind]


def completion(call: Call, text: str | None = None) -> bytes:
    text = answer(call) if text is None else text
    tokens = {"prompt_tokens": call.size_bytes // 400 + 1, "completion_tokens": len(text) // 4 + 1}
    message = {"role": "assistant", "content": text}
    body = {
        **{"id": "0", "object": "chat.completion", "created": 0, "model": "loopback"},
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {**tokens, "total_tokens": sum(tokens.values())},
    }
    return response(200, json.dumps(body).encode())


def response(status: int, body: bytes, *headers: str) -> bytes:
    lines = [f"HTTP/1.1 {status} -", "Content-Type: application/json", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


class Loopback:
    def __init__(self, respond: Respond) -> None:
        self.url = ""
        self.calls = self.in_flight = self.most_in_flight = self.media_bytes = 0
        self.first_s: float | None = None
        self.last_s = 0.0
        self._respond = respond

    async def connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                length = _LENGTH.search(await reader.readuntil(b"\r\n\r\n"))
                sent = await self._serve(await reader.readexactly(int(length[1]) if length else 0))
                writer.write(sent)
                if b"Connection: close" in sent:
                    break
        writer.close()

    async def _serve(self, body: bytes) -> bytes:
        text = body[:_TEXT_BYTES] + body[-_TEXT_BYTES:]
        kind = next((kind for mark, kind in _MARKS.items() if mark in text), "reply")
        self.first_s = self.first_s or time.monotonic()
        self.calls += 1
        self.media_bytes += len(body) * ("judge" not in kind)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            return await self._respond(Call(kind, zlib.crc32(body), len(body)))
        finally:
            self.in_flight -= 1
            self.last_s = time.monotonic()


def calm(latency_s: float = 0) -> Respond:
    async def respond(call: Call) -> bytes:
        await asyncio.sleep(latency_s)
        return completion(call)

    return respond


@contextmanager
def serving(respond: Respond) -> Iterator[Loopback]:
    server, ready, stop = Loopback(respond), threading.Event(), threading.Event()

    async def main() -> None:
        listener = await asyncio.start_server(server.connection, "127.0.0.1", 0, limit=2**22)
        server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
        ready.set()
        await asyncio.to_thread(stop.wait)
        listener.close()

    thread = threading.Thread(target=asyncio.run, args=[main()])
    thread.start()
    ready.wait()
    try:
        yield server
    finally:
        stop.set()
        thread.join()
