"""The routes of a review page."""

import json
import threading
from importlib.resources import files
from pathlib import PurePath

from jinja2 import Environment
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from stou.errors import StouError
from stou.listener import Listener
from stou.review.desk import Desk, Message, RefusedError
from stou.review.guards import Guard
from stou.review.reviewers import reviewer_name

MAX_MESSAGE_BYTES = 64 * 2**10

_STATIC = files("stou.review") / "static"
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# A file's time would tell which run wrote it.
_TIMELESS = {"last-modified": "Thu, 01 Jan 1970 00:00:00 GMT", "etag": '"0"'}


def review_app(desk: Desk, token: str, reviewer: str | None, listener: Listener) -> ASGIApp:
    """With a `reviewer`, the page can speak for nobody else."""
    site = _Site(desk, reviewer, listener)
    routes = [
        Route("/", site.page),
        Route("/static/{name}", site.static),
        Route("/media/{name}", site.media),
        Route("/api/{action}", site.api, methods=["POST"]),
    ]
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)


class _Site:
    def __init__(self, desk: Desk, reviewer: str | None, listener: Listener) -> None:
        self._desk, self._reviewer, self._listener = desk, reviewer, listener
        self._one_at_a_time = threading.Lock()
        template = Environment(autoescape=True).from_string(
            (_STATIC / "page.html").read_text("utf-8")
        )
        self._page = template.render(desk=desk, reviewer=reviewer)
        self._static = {
            file.name: (file.read_bytes(), media_type)
            for file in _STATIC.iterdir()
            if (media_type := _STATIC_TYPES.get(PurePath(file.name).suffix))
        }

    async def page(self, _: Request) -> Response:
        return HTMLResponse(self._page)

    async def static(self, request: Request) -> Response:
        if found := self._static.get(request.path_params["name"]):
            return Response(found[0], media_type=found[1])
        return PlainTextResponse("Not found", 404)

    def media(self, request: Request) -> Response:
        if found := self._desk.library.file(request.path_params["name"]):
            return FileResponse(found[0], media_type=found[1], headers=_TIMELESS)
        return PlainTextResponse("Not found", 404)

    async def api(self, request: Request) -> Response:
        try:
            message = await _read(request)
            action = request.path_params["action"]
            return _json(await run_in_threadpool(self._act, action, message), 200)
        except RefusedError as error:
            return _json({"error": str(error)}, 400)
        except (StouError, OSError) as error:
            self._listener.notice(f"A request from the page failed: {error}")
            text = "The server cannot use its files. The terminal where it runs says why."
            return _json({"error": text}, 503)

    def _act(self, action: str, message: Message) -> Message:
        try:
            reviewer = self._reviewer or reviewer_name(str(message.get("reviewer") or ""))
        except StouError as error:
            raise RefusedError(str(error)) from None
        with self._one_at_a_time:
            match action:
                case "open":
                    return {**self._desk.open(reviewer), "reviewer": reviewer}
                case "save":
                    return self._desk.save(reviewer, message)
                case "undo":
                    return self._desk.undo(reviewer)
        raise RefusedError("There is no such action.")


async def _read(request: Request) -> Message:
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


def _json(message: Message, status: int) -> Response:
    # Starlette's own would fail on half a surrogate pair.
    return Response(json.dumps(message), status, media_type="application/json")
