"""What needs no cluster: bad input, the sharing of calls, and errors on the wire."""

import asyncio
import pickle
import runpy
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import wait
from unittest.mock import Mock

import pytest
from support.commands import wait_until

from stou.errors import StouError
from stou.media.frames import Video, VideoId
from stou.models.cluster import actor as cluster_actor
from stou.models.cluster import pool as cluster_pool
from stou.models.cluster.model import ClusterModel
from stou.models.cluster.pool import LostError, MismatchError, Pool
from stou.models.interface import (
    FatalError,
    Modality,
    Model,
    ModelInfo,
    ModelOptions,
    RejectedError,
    Reply,
    Request,
    TransientError,
)
from stou.taxonomy import Status


class Local(Model):
    info = ModelInfo("local", {"model": "local"})
    takes = frozenset({Modality.VIDEO})
    speaks = converses = True
    failure = None

    async def ask(self, request):
        if self.failure:
            raise self.failure
        return Reply(Status.OK, str(id(asyncio.get_running_loop())))

    def preview(self, request):
        return {"user": request.parts}


def on_cluster(local=None, **changes):
    settings = {"address": "127.0.0.1:1", "replicas": 2, "gpus_per_replica": 1, **changes}
    return ClusterModel(local or Local(), "local", ModelOptions(), **settings)


def test_it_passes_for_the_local_model_without_connecting():
    model = on_cluster(replicas=3)
    assert (model.info, model.takes, model.speaks) == (Local.info, Local.takes, True)
    assert model.preview(Request(None, ("Hello",))) == {"user": ("Hello",)}
    assert model.least_concurrency >= 3 * 8
    assert model.converses


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"replicas": 0}, "--replicas must be 1 or more"),
        *[({"gpus_per_replica": n}, "--gpus-per-replica must") for n in (-1, 1.5, float("nan"))],
        *[
            ({"address": address}, "neither HOST:PORT nor auto")
            for address in ("", "local", "127.0.0.1:port", "ray://127.0.0.1:10001", "[::1")
        ],
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(StouError, match=message):
        on_cluster(**changes)


def test_a_served_model_is_refused(job):
    result = job.run("--ray", "127.0.0.1:1")
    assert result.code == 2
    assert "Drop --ray" in " ".join(result.err.split())


def test_a_wrong_address_fails_at_once(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", Mock(is_initialized=lambda: False, __spec__=Mock()))
    started_s = time.monotonic()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(FatalError, match=r"No Ray cluster answers at .*refused"):
            on_cluster(address=f"127.0.0.1:{closed.getsockname()[1]}").load()
    with pytest.raises(FatalError, match="No Ray cluster answers at"):
        on_cluster(address=server.url.split("/")[2]).load()
    assert time.monotonic() - started_s < 10


class OddError(RejectedError):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (TransientError("busy", retry_after_s=2, rate_limited=True, unreachable=True), None),
        (FatalError("no weights"), None),
        (OddError(7, "too long"), RejectedError("7: too long")),
        (StouError("no such device"), FatalError("no such device")),
        (KeyError("x"), FatalError("The model failed with KeyError: 'x'")),
    ],
)
def test_errors_survive_pickling(monkeypatch, raised, expected):
    local, actor = Local(), cluster_actor.StouActor()
    monkeypatch.setattr(cluster_actor, "open_model", lambda *_: local)
    assert actor.open("local", ModelOptions(), ".") == Local.info.identity
    first, second = (actor.exchange({1: call(clip)}) for clip in "ab")
    assert first == second, "one event loop serves every call"
    local.failure, expected = raised, expected or raised
    arrived = pickle.loads(pickle.dumps(actor.exchange({2: call("a")})))[2]
    assert (type(arrived), arrived.args) == (type(expected), expected.args)
    assert vars(arrived) == vars(expected)


def call(clip, text="Hello"):
    return Request(None, (Video(VideoId(clip, 1.0), (), ()), text))


class Fleet:
    """Stand-ins for replicas. Each answers with its own number, or fails as its request says."""

    def __init__(self, count, batch):
        self.replicas, self.start_error = [], None
        self.go = threading.Event()
        self.pool = Pool(count, lambda _: StandIn(self), batch)
        self.pool.start()

    def submit(self, *calls):
        with self.pool._changed:  # all arrive at once
            replies = [self.pool.submit(request) for request in calls]
        self.go.set()
        assert not wait(replies, 20).not_done
        return replies


class StandIn:
    def __init__(self, fleet):
        self.fleet, self.dead, self.stopped = fleet, False, False
        self.held, self.batches = {}, []
        fleet.replicas.append(self)

    def start(self):
        if self.fleet.start_error:
            raise self.fleet.start_error

    def ping(self):
        if self.dead:
            raise LostError("died")

    def exchange(self, new):
        """Ends its oldest call."""
        self.held |= new
        self.batches.append(len(self.held))
        self.fleet.go.wait()
        time.sleep(0.005)
        texts = [request.parts[1] for request in self.held.values()]
        if "crash" in texts:
            raise LostError("died")
        del self.held[oldest := next(iter(self.held))]
        if "fault" in texts:
            return {oldest: RejectedError("RuntimeError: CUDA error: device-side assert triggered")}
        return {oldest: Reply(Status.OK, str(self.fleet.replicas.index(self)))}

    def stop(self):
        self.stopped = True


@pytest.fixture
def fleet_of():
    fleets = []

    def make(count, batch=1):
        fleets.append(Fleet(count, batch))
        return fleets[-1]

    yield make
    for fleet in fleets:
        fleet.go.set()
        fleet.pool.close()
        assert all(replica.stopped for replica in fleet.replicas)


@pytest.mark.parametrize("batch", [1, 12])
def test_a_clip_stays_on_one_replica(fleet_of, monkeypatch, batch):
    monkeypatch.setattr(cluster_pool, "HELP_AFTER_S", 60)
    clips = [clip for clip in "abcdefghi" for _ in range(8)]
    replies = fleet_of(3, batch).submit(*map(call, clips))
    pairs = set(zip(clips, (reply.result().text for reply in replies), strict=True))
    assert len(pairs) == 9
    assert len({replica for _, replica in pairs}) == 3


def test_idle_replicas_help_with_a_long_clip(fleet_of, monkeypatch):
    monkeypatch.setattr(cluster_pool, "HELP_AFTER_S", 0.01)
    replies = fleet_of(3).submit(*[call("a")] * 120)
    assert len(Counter(reply.result().text for reply in replies)) == 3


@pytest.mark.parametrize(("text", "error"), [("crash", TransientError), ("fault", RejectedError)])
def test_a_loss_fails_only_the_call_in_progress(fleet_of, text, error):
    first, *rest = fleet_of(1).submit(call("a", text), *[call("a")] * 5)
    assert isinstance(first.exception(), error)
    assert [reply.result().text for reply in rest] == ["1"] * 5


def test_a_replicas_batch_is_kept_full(fleet_of):
    fleet = fleet_of(1, batch=4)
    fleet.submit(*map(call, "aaabbbb"))
    assert fleet.replicas[0].batches == [4, 4, 4, 4, 3, 2, 1]


@pytest.mark.parametrize(("text", "error"), [("crash", TransientError), ("fault", RejectedError)])
def test_a_lost_batch_fails_only_the_call_that_caused_it(fleet_of, text, error):
    fleet = fleet_of(1, batch=4)
    replies = fleet.submit(call("a"), call("a", text), *[call("a")] * 8)
    assert isinstance(replies.pop(1).exception(), error)
    assert [reply.result().status for reply in replies] == [Status.OK] * 9
    assert fleet.replicas[-1].batches[:3] == [1, 1, 4]


def test_an_actor_returns_each_reply_of_a_batch_as_it_ends(monkeypatch):
    class Uneven(Local):
        async def ask(self, request):
            if request.parts[1] == "first":
                await go_on.wait()
            return Reply(Status.OK, request.parts[1])

    actor, go_on = cluster_actor.StouActor(), asyncio.Event()
    monkeypatch.setattr(cluster_actor, "open_model", lambda *_: Uneven())
    actor.open("local", ModelOptions(), ".")
    assert actor.exchange({1: call("a", "first")}) == {}
    assert actor.exchange({2: call("a", "second")}) == {2: Reply(Status.OK, "second")}
    go_on.set()
    assert actor.exchange({}) == {1: Reply(Status.OK, "first")}


def test_each_call_of_a_batch_brings_its_own_time(monkeypatch):
    for name in ("ray", "ray.exceptions"):
        monkeypatch.setitem(sys.modules, name, Mock())
    clock = Mock(monotonic=lambda: now_s)
    module = runpy.run_module("stou.models.cluster.replica")
    order = module["ReplicaSpec"]("local", ModelOptions(timeout_s=100), {}, 1, 0)
    replica = module["RayReplica"](order, threading.Event())
    monkeypatch.setitem(replica.exchange.__globals__, "time", clock)
    replica._actor, replica._get = Mock(), lambda *_: {}
    now_s = 0
    replica.exchange({number: call("a") for number in range(3)})
    now_s = 320
    assert replica.exchange({}) == {}
    now_s = 340
    with pytest.raises(LostError, match=r"no answer in 340 s.*raise --timeout"):
        replica.exchange({})


def test_the_others_carry_on_until_a_replica_can_be_replaced(fleet_of, monkeypatch):
    monkeypatch.setattr(cluster_pool, "REPLACE_EVERY_S", 0.01)
    fleet = fleet_of(2)
    fleet.replicas[0].dead, fleet.start_error = True, FatalError("No place.")
    assert {reply.result().text for reply in fleet.submit(*map(call, "abcdef" * 9))} == {"1"}
    fleet.start_error = None
    wait_until(lambda: len({r.result().text for r in fleet.submit(*map(call, "ab" * 9))}) == 2, 20)


@pytest.mark.parametrize(
    ("count", "error", "message"),
    [
        (1, FatalError("No place."), "Every replica .* was lost.* No place. Finished calls"),
        (2, MismatchError("Other weights."), "^Other weights.$"),
    ],
)
def test_the_run_stops_with_no_replica_or_a_wrong_one(fleet_of, count, error, message):
    fleet = fleet_of(count)
    fleet.start_error = error
    crash, *rest = fleet.submit(call("a", "crash"), *[call("a")] * 200)
    assert isinstance(crash.exception(), TransientError)
    assert any(isinstance(reply.exception(), FatalError) for reply in rest)
    with pytest.raises(FatalError, match=message):
        fleet.pool.submit(call("a"))
