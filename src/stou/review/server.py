"""Serves a review page on loopback until Ctrl-C."""

import secrets
import socket
import sys
from contextlib import suppress

import uvicorn

from stou.errors import StouError
from stou.listener import Listener
from stou.review.app import review_app
from stou.review.desk import Desk
from stou.terminal import say, show

LOOPBACK = "127.0.0.1"
# The same port each time keeps an SSH forward, and the browser's unsent answer, in reach.
DEFAULT_PORT = 8750


def listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(StouError):
            return listen(DEFAULT_PORT)
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise StouError(f"--port {port} cannot be used ({reason}). Choose another.") from None


def serve(desk: Desk, listening: socket.socket, reviewer: str | None, listener: Listener) -> None:
    token = secrets.token_hex(16)
    config = uvicorn.Config(
        review_app(desk, token, reviewer, listener),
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
