"""What a review page must provide, and its server on loopback, closed to other users and sites."""

import json
import re
import secrets
import socket
import sys
import threading
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import uvicorn
from jinja2 import Environment
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stou.errors import StouError
from stou.store.labels import is_model
from stou.terminal import Listener, say, show

_NAME = re.compile(r"[^\W_][\w .@'’-]{0,59}")


def reviewer_name(typed: str) -> str:
    name = " ".join(unicodedata.normalize("NFKC", typed).casefold().split())
    # Many scripts write their vowels as marks, which \w does not match.
    letters = "".join(c for c in name if not unicodedata.category(c).startswith("M"))
    if not _NAME.fullmatch(letters):
        raise StouError(
            f"{typed[:80]!r} cannot be a reviewer's name. Use up to 60 letters, digits, spaces and "
            "hyphens, such as reviewer-1."
        )
    return name


VIDEO, AUDIO = "video/mp4", "audio/wav"


@dataclass
class _Entry:
    media_type: str
    find: Callable[[], Path]
    checked: tuple[Path, tuple[int, ...]] | None = None


class MediaFiles:
    """Serves files under random ids, since a path could show which run they belong to."""

    def __init__(self) -> None:
        self._ids: dict[Hashable, str] = {}
        self._entries: dict[str, _Entry] = {}

    def add(self, content: Hashable, media_type: str, find: Callable[[], Path]) -> str:
        """`find` gives a file that it has checked, or raises a `StouError`."""
        name = self._ids.setdefault(content, secrets.token_hex(12))
        self._entries.setdefault(name, _Entry(media_type, find))
        return name

    def file(self, name: str) -> tuple[Path, str] | None:
        """The path and the media type. A file that has changed since its check is checked again."""
        if (entry := self._entries.get(name)) is None:
            return None
        try:
            if entry.checked is None or _stamp(entry.checked[0]) != entry.checked[1]:
                path = entry.find()
                entry.checked = (path, _stamp(path))
        except (StouError, OSError):
            entry.checked = None
            return None
        return entry.checked[0], entry.media_type


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


PageMessage = dict[str, Any]


class RefusedError(StouError):
    """The request itself is wrong, so sending it again cannot help. The page shows the reason.

    It never shows another error's, since those may name a run's folder.
    """


@contextmanager
def shown_on_page() -> Iterator[None]:
    """Passes the message of a `StouError` on to the reviewer."""
    try:
        yield
    except StouError as error:
        raise RefusedError(str(error)) from None


class Page(ABC):
    """The server makes one call at a time."""

    script: str
    """The page's own script, in `static/`."""
    title: str
    introduction: str
    warning: str
    media_files: MediaFiles

    @abstractmethod
    def open(self, reviewer: str) -> PageMessage:
        """All that the page shows."""

    @abstractmethod
    def save(self, reviewer: str, message: PageMessage) -> PageMessage:
        """On disk before this returns."""

    @abstractmethod
    def undo(self, reviewer: str) -> PageMessage: ...


LOOPBACK = "127.0.0.1"
# With the same port each time, an SSH forward and the browser's unsent answer survive a restart.
DEFAULT_PORT = 8750
MAX_MESSAGE_BYTES = 64 * 2**10

_STATIC = files("stou.review") / "static"
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# A file's time would tell which run wrote it.
_FIXED_FILE_TIME = {"last-modified": "Thu, 01 Jan 1970 00:00:00 GMT", "etag": '"0"'}
# Any port, since an SSH forward may use another. A rebound DNS name fails this.
_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class _AccessCheck:
    """Checks the host, the origin and the token. The token starts every path, since a cookie
    would go to every port of the host."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        objection = self._objection(scope)
        app = PlainTextResponse(objection, 403) if objection else self._app
        await app(scope, receive, send_guarded)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if not _HOST.fullmatch(host):
            return "Open this page as 127.0.0.1 or localhost; from elsewhere, forward the port."
        reading = scope["method"] in ("GET", "HEAD")
        if origin != f"http://{host}" and not (reading and origin is None):
            return "Only the review page itself may send this."
        given = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return "Open the whole link that `stou review` printed. It changes at every start."
        return None


def review_app(page: Page, token: str, reviewer: str | None, listener: Listener) -> ASGIApp:
    """With a `reviewer`, every answer is saved under that name."""
    one_at_a_time = threading.Lock()
    template = Environment(autoescape=True).from_string((_STATIC / "page.html").read_text("utf-8"))
    html = template.render(page=page, reviewer=reviewer)
    static = {
        file.name: (file.read_bytes(), media_type)
        for file in _STATIC.iterdir()
        if (media_type := _STATIC_TYPES.get(PurePath(file.name).suffix))
    }

    def static_file(request: Request) -> Response:
        if found := static.get(request.path_params["name"]):
            return Response(found[0], media_type=found[1])
        return PlainTextResponse("Not found", 404)

    def media_file(request: Request) -> Response:
        if found := page.media_files.file(request.path_params["name"]):
            return FileResponse(found[0], media_type=found[1], headers=_FIXED_FILE_TIME)
        return PlainTextResponse("Not found", 404)

    def act(action: str, message: PageMessage) -> PageMessage:
        with one_at_a_time:
            return _act(page, reviewer, action, message)

    async def api(request: Request) -> Response:
        try:
            message = await _read(request)
            return _json(await run_in_threadpool(act, request.path_params["action"], message), 200)
        except RefusedError as error:
            return _json({"error": str(error)}, 400)
        except (StouError, OSError) as error:
            listener.notice(f"A request from the page failed: {error}")
            text = "The server cannot use its files. The terminal where it runs says why."
            return _json({"error": text}, 503)

    routes = [
        Route("/", lambda _: HTMLResponse(html)),
        Route("/static/{name}", static_file),
        Route("/media/{name}", media_file),
        Route("/api/{action}", api, methods=["POST"]),
    ]
    return _AccessCheck(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)


def _act(page: Page, reviewer: str | None, action: str, message: PageMessage) -> PageMessage:
    with shown_on_page():
        reviewer = reviewer or reviewer_name(str(message.get("reviewer") or ""))
    match action:
        case "open":
            return {**page.open(reviewer), "reviewer": reviewer, "is_model": is_model(reviewer)}
        case "save":
            return page.save(reviewer, message)
        case "undo":
            return page.undo(reviewer)
    raise RefusedError("There is no such action.")


async def _read(request: Request) -> PageMessage:
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise RefusedError("That is too long to save. Shorten it.")
        message = json.loads(body)
    except (ValueError, RecursionError, ClientDisconnect):
        message = None
    if not isinstance(message, dict):
        raise RefusedError("The request is not a JSON object.")
    return message


def _json(message: PageMessage, status: int) -> Response:
    # Starlette's own would fail on half a surrogate pair.
    return Response(json.dumps(message), status, media_type="application/json")


def listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(StouError):
            return listen(DEFAULT_PORT)
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise StouError(f"--port {port} cannot be used ({reason}). Choose another.") from None


def serve(page: Page, listening: socket.socket, reviewer: str | None, listener: Listener) -> None:
    token = secrets.token_hex(16)
    config = uvicorn.Config(
        review_app(page, token, reviewer, listener),
        # The access log would hold the token.
        access_log=False,
        log_config=None,
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    with suppress(KeyboardInterrupt):
        say("Open this link, and keep it private. Ctrl-C stops; every answer is already saved.")
        show(f"http://{LOOPBACK}:{listening.getsockname()[1]}/{token}/")
        sys.stdout.flush()
        uvicorn.Server(config).run([listening])
