"""A Gemini Live server on loopback, over TLS, that holds its clients to the documented contract."""

import base64
import ipaddress
import json
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.gemini_server import BAD_KEY, KEY, NOT_FOUND, blob_bytes, camel
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

LIVE_MODEL = "gemini-3.1-flash-live-preview"
PATH = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
GENERATED = {"serverContent": {"generationComplete": True}}
_PAUSE_SAMPLES = 12_000


@dataclass
class Close:
    code: int
    reason: str = ""


def pcm(level, samples=2400):
    return (level * np.sin(np.arange(samples) / 8)).astype("<i2").tobytes()


def says(speech=b"", caption=None, mime_type="audio/pcm;rate=24000"):
    content = {"outputTranscription": {"text": caption}} if caption else {}
    if speech:
        blob = {"mimeType": mime_type, "data": base64.b64encode(speech).decode()}
        content["modelTurn"] = {"parts": [{"inlineData": blob}]}
    return {"serverContent": content}


def counted(prompt_tokens=100, response_tokens=50):
    counts = {"promptTokenCount": prompt_tokens, "responseTokenCount": response_tokens}
    return {"usageMetadata": {**counts, "thoughtsTokenCount": 5}}


def ends(prompt_tokens=100, **content):
    return {"serverContent": {"turnComplete": True, **content}, **counted(prompt_tokens)}


@dataclass
class Session:
    """What the model was given before its turn began."""

    setup: dict
    history: list = field(default_factory=list)
    parts: list = field(default_factory=list)
    order: list = field(default_factory=list)
    frames: list = field(default_factory=list)
    frame_times_s: list = field(default_factory=list)
    pcm: bytes = b""
    text: str = ""
    closed: threading.Event = field(default_factory=threading.Event)

    @property
    def marked(self):
        detection = self.setup.get("realtimeInputConfig", {}).get("automaticActivityDetection", {})
        return detection.get("disabled", False)

    @property
    def prompt_tokens(self):
        return 10 + len(self.text.split()) + 70 * len(self.frames) + len(self.pcm) // 1000

    def take(self, message):
        """True once the user's turn is over, or a Close for a breach of the contract."""
        if list(message) != ["realtimeInput"] or len(message["realtimeInput"]) != 1:
            return Close(1007, "Request contains an invalid argument.")
        ((kind, value),) = message["realtimeInput"].items()
        self.order.append(kind)
        if kind.startswith("activity") and not self.marked:
            return Close(1007, "Explicit activity control needs automatic detection disabled.")
        if kind == "activityEnd":
            whole = self.order[0] == "activityStart" and self.pcm
            return True if whole else Close(1007, "Precondition check failed.")
        expected = {"video": "image/jpeg", "audio": "audio/pcm;rate=16000"}
        if kind in expected and value["mimeType"] != expected[kind]:
            return Close(1007, "Unsupported MIME type.")
        self.parts += (
            [{"inlineData": value}] if kind in expected else [{"text": value}] * (kind == "text")
        )
        if kind == "video":
            self.frames.append(blob_bytes(value))
            self.frame_times_s.append(time.monotonic())
        if kind == "audio":
            self.pcm += blob_bytes(value)
        if kind == "text":
            self.text += value
        paused = bytes(2 * _PAUSE_SAMPLES) in self.pcm
        return not self.marked and (kind == "text" or paused)


class LiveServer:
    """`script(session)` gives the messages of the model's turn, or None for a good one."""

    key = KEY

    def __init__(self, folder):
        self.script = lambda session: None
        self.answers_after = None
        """A kind of input on which the model takes its turn, whatever the client has marked."""
        self.handshake_status = None
        self.sessions = []
        self.certificate = folder / "certificate.pem"
        context = _self_signed(self.certificate, folder / "private.pem")
        self._server = serve(
            self._serve, "127.0.0.1", 0, ssl=context, process_request=self._admit, close_timeout=1
        )
        self.url = f"https://127.0.0.1:{self._server.socket.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()

    def _admit(self, connection, request):
        status = self.handshake_status or (None if request.path == PATH else 404)
        return connection.respond(status, f"not for {KEY}") if status else None

    def _serve(self, connection):
        session = Session(camel(json.loads(connection.recv()))["setup"])
        self.sessions.append(session)
        with suppress(ConnectionClosed):
            for message in self._messages(connection, session):
                if isinstance(message, Close):
                    connection.close(message.code, message.reason)
                    break
                raw = isinstance(message, bytes)
                connection.send(message if raw else json.dumps(message).encode())
            for _ in connection:
                pass
        session.closed.set()

    def _messages(self, connection, session):
        if connection.request.headers.get("x-goog-api-key") != self.key:
            yield Close(1007, BAD_KEY)
        if session.setup["model"] != f"models/{LIVE_MODEL}":
            yield Close(1008, NOT_FOUND.format(session.setup["model"], "v1beta"))
        if session.setup["generationConfig"]["responseModalities"] != ["AUDIO"]:
            yield Close(1007, "The requested response modalities are not supported.")
        yield {"setupComplete": {}}
        if session.setup.get("historyConfig", {}).get("initialHistoryInClientContent"):
            content = camel(json.loads(connection.recv())).get("clientContent", {})
            if not content.get("turnComplete"):
                yield Close(1007, "Realtime input must wait for the whole history.")
            session.history = content["turns"]
        over = False
        while not over:
            over = session.take(camel(json.loads(connection.recv())))
            if isinstance(over, Close):
                yield over
            over = over or session.order[-1] == self.answers_after
        captioned = "outputAudioTranscription" in session.setup
        good = [says(pcm(8000), "OK" if captioned else None), GENERATED]
        scripted = self.script(session)
        yield from [*good, ends(session.prompt_tokens)] if scripted is None else scripted


def _self_signed(certificate_path, key_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    return context
