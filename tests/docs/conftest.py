"""A scratch folder in which every provider is a loopback server, and nothing else is in reach."""

import asyncio
import json
import socket
import sys
from urllib.request import urlopen

import pytest
from support.building import Workshop
from support.chat_server import Response
from support.docs_reader import Reader
from support.gemini_live_server import LiveServer
from support.gemini_server import GeminiServer, isolate


@pytest.fixture
def refused(monkeypatch):
    """Only ports that the test itself listens on can be reached. Lists the other attempts."""
    own, attempts = set(), []
    listen, resolve = socket.socket.listen, socket.getaddrinfo

    def check(address):
        if address not in own:
            attempts.append(address)
            raise PermissionError(f"{address} is not one of the test's servers")

    def listening(self, *args):
        listen(self, *args)
        own.add(self.getsockname())

    def resolving(host, port, *args, **options):
        check((host.decode() if isinstance(host, bytes) else host, port))
        return resolve(host, port, *args, **options)

    def guarded(connect):
        return lambda self, address: check(address) or connect(self, address)

    monkeypatch.setattr(socket.socket, "listen", listening)
    monkeypatch.setattr(socket, "getaddrinfo", resolving)
    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, guarded(getattr(socket.socket, name)))
    return attempts


@pytest.fixture
def reader(refused, new_server, tmp_path, monkeypatch):
    chat, gemini, live = new_server(), GeminiServer(), LiveServer(tmp_path)
    Workshop(tmp_path, chat)
    for_builds = chat.script
    chat.transcribe = lambda form: Response(json.dumps({"text": "Yellow banana."}).encode())
    isolate(monkeypatch, gemini.url)
    monkeypatch.setenv("OPENAI_BASE_URL", chat.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(live.certificate))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "no-weights"))
    monkeypatch.setattr("stou.models.gemini.live.LINGER_S", 0.01)
    monkeypatch.setattr("stou.review.server.DEFAULT_PORT", 0)
    monkeypatch.setattr("uvicorn.Server.main_loop", _open_the_link_and_stop)
    monkeypatch.chdir(tmp_path)

    def before(words):
        chat.script = for_builds if words[1] == "build" else lambda call: None
        # Both back ends read this one variable.
        google = live if any(word.endswith("-live") for word in words) else gemini
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", google.url)

    chat.script = lambda call: None
    yield Reader(chat.url, before)
    gemini.stop()
    live.stop()


async def _open_the_link_and_stop(server):
    with await asyncio.to_thread(urlopen, sys.stdout.getvalue().strip(), timeout=60) as page:
        assert b"Content warning" in await asyncio.to_thread(page.read)
