"""A local model, spread over a running Ray cluster. Results are keyed as if it ran here."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from urllib.parse import urlsplit

from stou import errors
from stou.errors import StouError
from stou.models.cluster.pool import Pool
from stou.models.interface import FatalError, Model, ModelOptions, Reply, Request
from stou.models.wrappers import Wrapper
from stou.secrets import redact

AUTO = "auto"
CONNECT_TIMEOUT_S = 5
# A clip has about 8 calls. With twice that queued, a replica that ends one clip finds another.
WAITING_PER_REPLICA = 15

_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HTTP2_SETTINGS = b"\x04"
_ADVICE = "Give the HOST:PORT that `ray start --head` printed, and run stou on one of its nodes."


def _split_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and "@" not in address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise StouError(f"--ray {address!r} is neither HOST:PORT nor {AUTO}. {_ADVICE}")


def _connect(address: str) -> bool:
    """Whether a connection was opened. One that the user's program holds is used as it is."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        _require_same_cluster(address)
        return False
    if address != AUTO:
        _require_reachable(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would upload the working folder, clips and all.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    # Ray's own 20 tries take minutes, when `auto` finds the address of a cluster that has gone.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")
    import ray

    try:
        with _keeping_stdout_and_sigterm():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except BaseException as error:
        ray.shutdown()
        if not isinstance(error, Exception):
            raise
        reason = redact(" ".join(str(error).split()))[:500].rstrip(".")
        raise FatalError(f"Cannot join the Ray cluster at {address}: {reason}. {_ADVICE}") from None
    return True


def _require_same_cluster(address: str) -> None:
    import ray

    if address == AUTO:
        return
    current = ray.get_runtime_context().gcs_address
    host, port = _split_address(address)
    here = host in ("localhost", "127.0.0.1", "::1")
    if address != current and not (here and current.endswith(f":{port}")):
        raise FatalError(
            f"This program is connected to the Ray cluster at {current}, not {address}. Give "
            f"{AUTO} as the address to use that one, or call ray.shutdown() first."
        )


def _require_reachable(address: str) -> None:
    """Ray would keep trying a closed port, or its dashboard's, for minutes."""
    try:
        with socket.create_connection(_split_address(address), CONNECT_TIMEOUT_S) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            connection.sendall(_HTTP2_GREETING)
            with connection.makefile("rb") as answer:
                if answer.read(4)[3:] == _HTTP2_SETTINGS:
                    return
        reason = "something else listens there"
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise FatalError(f"No Ray cluster answers at {address} ({reason}). {_ADVICE}")


@contextmanager
def _keeping_stdout_and_sigterm() -> Iterator[None]:
    """Sends all of Ray's start-up output to standard error, and restores SIGTERM's handler."""
    on_term = signal.getsignal(signal.SIGTERM)
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
        if on_term is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)


class ClusterModel(Wrapper):
    def __init__(
        self,
        local: Model,
        spec: str,
        options: ModelOptions,
        *,
        address: str,
        replicas: int,
        gpus_per_replica: float,
    ) -> None:
        if local.endpoint:
            raise StouError(
                f"--ray spreads a local model over a cluster, but {local.info.name} is served at "
                f"{local.endpoint}. Drop --ray, and raise --concurrency to go faster."
            )
        if replicas < 1:
            raise StouError(f"--replicas must be 1 or more, not {replicas}.")
        if not (0 <= gpus_per_replica <= 1 or (gpus_per_replica > 1 and gpus_per_replica % 1 == 0)):
            raise StouError(
                "--gpus-per-replica must be 0, a share of one GPU such as 0.5, or a whole number, "
                f"not {gpus_per_replica:g}."
            )
        if address != AUTO:
            _split_address(address)
        errors.require("ray", "--ray")
        super().__init__(local)
        self.least_concurrency = replicas * (local.least_concurrency + WAITING_PER_REPLICA)
        self._spec, self._options = spec, options
        self._address, self._replicas, self._gpus = address, replicas, gpus_per_replica
        self._pool: Pool | None = None
        self._owns_connection = False

    def load(self) -> None:
        if self._pool:
            return
        self._owns_connection = _connect(self._address)
        try:
            from stou.models.cluster.replica import RayReplica, ReplicaSpec

            identity = self._inner.info.identity
            wanted = ReplicaSpec(self._spec, self._options, identity, self._replicas, self._gpus)
            batch = self._inner.least_concurrency
            self._pool = Pool(self._replicas, partial(RayReplica, wanted), batch)
            self._pool.start()
        except BaseException:
            self._release()
            raise

    async def ask(self, request: Request) -> Reply:
        assert self._pool is not None, "load() comes first"
        return await asyncio.wrap_future(self._pool.submit(request))

    async def close(self) -> None:
        # Not in a thread: a cancellation must not cut this short and leave actors on the GPUs.
        self._release()
        await self._inner.close()

    def _release(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None
        if self._owns_connection:
            import ray

            self._owns_connection = False
            ray.shutdown()
