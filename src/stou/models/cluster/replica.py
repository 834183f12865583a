"""The driver's side of one Ray actor: starts it, checks what it runs, and times it out."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from stou.errors import plural
from stou.models.cluster.actor import StouActor
from stou.models.cluster.pool import SLICE_S, LostError, MismatchError
from stou.models.interface import FatalError, ModelOptions, Reply, Request
from stou.secrets import redact
from stou.version import __version__

PLACE_TIMEOUT_S = 90
# A node's first load downloads the weights.
LOAD_TIMEOUT_S = 2 * 3600
PING_TIMEOUT_S = 30
CLOSE_TIMEOUT_S = 3
# Lets a back end's own time-out come first, since the actor survives that.
TIMEOUT_MARGIN = 1.1


@dataclass(frozen=True)
class ReplicaSpec:
    spec: str
    options: ModelOptions
    identity: dict[str, Any]
    replicas: int
    gpus_per_replica: float


class _NoAnswerError(LostError):
    pass


class RayReplica:
    def __init__(self, wanted: ReplicaSpec, closing: threading.Event) -> None:
        self._wanted, self._closing = wanted, closing
        self._actor: Any = None
        self._node = "a node"
        self._idle = False
        self._held = 0
        self._progress_s = 0.0

    def start(self) -> None:
        wanted = self._wanted
        self._place()
        try:
            opening = self._actor.open.remote(wanted.spec, wanted.options, str(Path.cwd()))
            self._require_identity(self._get(opening, LOAD_TIMEOUT_S))
            self._get(self._actor.load.remote(), LOAD_TIMEOUT_S)
        except MismatchError:
            raise
        except FatalError as error:
            raise FatalError(f"On {self._node}: {error}") from None
        except LostError as error:
            raise FatalError(
                f"Cannot load {wanted.spec}: {error}. Check that node's memory and disk, and "
                "download the weights there first."
            ) from None

    def ping(self) -> None:
        self._get(self._actor.hello.remote(), PING_TIMEOUT_S)

    def exchange(self, new: dict[int, Request]) -> dict[int, Reply | Exception]:
        timeout_s = self._wanted.options.timeout_s * TIMEOUT_MARGIN
        if not self._held:
            self._progress_s = time.monotonic()
        self._held += len(new)
        try:
            ended: dict[int, Reply | Exception] = self._get(
                self._actor.exchange.remote(new), timeout_s
            )
            waited_s = time.monotonic() - self._progress_s
            # The calls of a batch share the replica, so the limit grows with their number.
            if not ended and waited_s > timeout_s * self._held:
                raise self._no_answer(waited_s)
        except _NoAnswerError as error:
            raise LostError(f"{error}; if the model is just slow, raise --timeout") from None
        if ended:
            self._held, self._progress_s = self._held - len(ended), time.monotonic()
        return ended

    def stop(self) -> None:
        if self._actor is None:
            return
        with suppress(RayError):
            if self._idle and not self._held:
                ray.wait([self._actor.close.remote()], timeout=CLOSE_TIMEOUT_S)
            ray.kill(self._actor)
        self._actor = None

    def _place(self) -> None:
        needs: dict[str, Any] = {"num_cpus": 1, "num_gpus": self._wanted.gpus_per_replica}
        # Spread out, so that the loss of one node takes as few replicas as can be.
        self._actor = ray.remote(StouActor).options(**needs, scheduling_strategy="SPREAD").remote()
        install = f'On every node, run: python -m pip install "stou[local,ray]=={__version__}"'
        try:
            version, host = self._get(self._actor.hello.remote(), PLACE_TIMEOUT_S)
        except _NoAnswerError:
            raise FatalError(self._shortage()) from None
        except LostError as error:
            raise FatalError(f"Ray cannot start stou: {error}. {install}") from None
        self._node = f"the Ray node {host}"
        if version != __version__:
            raise MismatchError(
                f"This is stou {__version__}, but {self._node} has {version}. {install}"
            )

    def _require_identity(self, theirs: dict[str, Any]) -> None:
        ours = self._wanted.identity
        if theirs == ours:
            return
        differences = "; ".join(
            f"{key} is {json.dumps(theirs.get(key))} there and {json.dumps(ours.get(key))} here"
            for key in sorted(ours.keys() | theirs.keys())
            if ours.get(key) != theirs.get(key)
        )
        raise MismatchError(
            f"{self._wanted.spec} is another model on {self._node} than on this machine: "
            f"{differences}. Pin the weights with hf/ORG/MODEL@REVISION, or copy the same folder "
            "to the same path on every node."
        )

    def _shortage(self) -> str:
        wanted = self._wanted
        total, free = ray.cluster_resources(), ray.available_resources()
        resources = " and ".join(
            f"{total.get(kind, 0):g} {kind} ({free.get(kind, 0):g} free)" for kind in ("GPU", "CPU")
        )
        return (
            f"Ray found no place for a replica in {PLACE_TIMEOUT_S:g} s. The run asks for "
            f"{plural(wanted.replicas, 'replica')} with {wanted.gpus_per_replica:g} GPU and 1 CPU "
            f"each, and the cluster has {resources}. Add nodes, or lower --replicas or "
            "--gpus-per-replica (0 needs no GPU)."
        )

    def _no_answer(self, waited_s: float) -> _NoAnswerError:
        return _NoAnswerError(f"the replica on {self._node} gave no answer in {waited_s:.0f} s")

    def _get(self, pending: Any, timeout_s: float) -> Any:
        self._idle = False
        deadline_s = time.monotonic() + timeout_s
        try:
            while not ray.wait([pending], timeout=SLICE_S)[0]:
                if self._closing.is_set():
                    raise LostError("the replicas are being stopped")
                if time.monotonic() > deadline_s:
                    raise self._no_answer(timeout_s)
            result = ray.get(pending)
        except RayError as error:
            raise LostError(f"the replica on {self._node} died ({_short_reason(error)})") from None
        self._idle = True
        if isinstance(result, Exception):
            raise result
        return result


def _short_reason(error: Exception) -> str:
    """Ray's messages run to a screenful: the Python error in one, if any, or its first line."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()
    causes = re.findall(r"^\w+Error: .+", text, re.MULTILINE)
    return redact(causes[-1] if causes else text.partition("\n")[0])[:300].rstrip(". ")
