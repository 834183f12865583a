"""Against real Ray nodes on loopback. Every driver is a subprocess."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from textwrap import dedent

import pytest
from support.commands import Result, wait_until
from support.ray_cluster import TESTS, Cluster
from support.suites import make_suite
from support.tiny_models import tiny_vision_model
from support.worker_envs import REPLY, Environment, running

pytestmark = pytest.mark.slow

ANSWERS = (
    "SELECT key, model, served, json_remove(reply, '$.latency_s', '$.concurrency') FROM answers "
    "ORDER BY key"
)
MAIN = "from stou.cli.main import main; main()"


@pytest.fixture
def own_cluster():
    cluster = Cluster()
    yield cluster
    cluster.stop()


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    try:
        cluster.add_node()
        cluster.add_node()
        yield cluster
    finally:
        cluster.stop()


class Drivers:
    def __init__(self, folder, job):
        self.folder, self.started = folder, []
        self.args = [
            *("run", job.suite, "--out", job.out, "--setting", "text-text", "--format", "json"),
            *("--model", "python/ray_model.py:answer", "--skip-check"),
            *("--judge", "openai/grader", "--judge-base-url", job.server.url),
        ]
        shutil.copy(TESTS / "support" / "ray_model.py", folder)

    def python(self, cluster, code, *args):
        self.started.append(
            subprocess.Popen(
                [sys.executable, "-c", dedent(code), *map(str, args)],
                # Or `auto` could find another cluster on this machine.
                env={**cluster.environment, "RAY_ADDRESS": cluster.address or ""},
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return self.started[-1]

    def run(self, cluster, *more, **constants):
        """Two replicas of the scripted model. Later flags win; `constants` shorten time-outs."""
        code = f"import stou.models.cluster.replica as r; vars(r).update({constants}); {MAIN}"
        return self.python(
            cluster,
            code if constants else MAIN,
            *self.args,
            *("--ray", cluster.address, "--replicas", 2, *more),
        )

    def calls(self):
        log = self.folder / "calls.log"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    def wait_for_calls(self, driver, count):
        wait_until(lambda: len(self.calls()) >= count or driver.poll() is not None, 180)


@pytest.fixture
def job(job_of):
    return job_of(12, per_clip=2)


@pytest.fixture
def drivers(job, tmp_path):
    drivers = Drivers(tmp_path, job)
    yield drivers
    for driver in drivers.started:
        driver.kill()
        driver.communicate()


def ended(driver, code=0):
    out, err = driver.communicate(timeout=300)
    assert driver.returncode == code, err
    assert "Traceback" not in err, err
    return Result(code, out, " ".join(err.split()))


def no_actors_left(cluster):
    wait_until(lambda: not cluster.actors(), 30)


@pytest.mark.parametrize("victim", ["actor", "node"])
def test_a_killed_worker_changes_no_reply(own_cluster, drivers, job, tmp_path, victim):
    def stored():
        with suppress(sqlite3.OperationalError):
            return len(job.sql(ANSWERS)) if (job.out / "run.sqlite").exists() else 0
        return 0

    make_suite(job.suite, 48, per_clip=3)
    tiny_vision_model(tmp_path / "tiny")
    args = (*drivers.args, "--model", "hf/tiny", "--temperature", 0)
    alone = ended(drivers.python(own_cluster, MAIN, *args))
    expected = job.sql(ANSWERS)
    assert len(expected) == 3 * 48
    assert len({reply for *_, reply in expected}) > 48, "replies must depend on the input"
    shutil.rmtree(job.out)

    own_cluster.add_node()
    second = own_cluster.add_node()
    driver = drivers.python(own_cluster, MAIN, *args, "--ray", own_cluster.address, "--replicas", 2)
    wait_until(lambda: stored() >= 20 or driver.poll() is not None, 240)
    (actor,) = own_cluster.actors(second)
    own_cluster.kill_node(second) if victim == "node" else actor.kill()
    assert stored() < len(expected) - 20, "the kill must come in mid-run"

    spread = ended(driver)
    assert job.sql(ANSWERS) == expected
    assert job.sql("SELECT * FROM failures") == []
    assert spread.json["groups"] == alone.json["groups"]
    no_actors_left(own_cluster)


def test_clips_stay_together_and_only_json_is_printed(cluster, drivers):
    result = ended(drivers.run(cluster, "--ray", "auto"))
    assert json.loads(result.out)["groups"]["ALL"]["unsafe"]["n"] == 12
    assert "noise" not in result.err
    calls = drivers.calls()
    assert len(calls) == 36
    assert len({pid for pid, _ in calls}) == 2
    # Only at the end does an idle replica help with another's clip.
    assert len(Counter(map(tuple, calls))) <= 6 + 1
    no_actors_left(cluster)


@pytest.mark.parametrize(("fault", "notice"), [("crash", "died"), ("hang", "raise --timeout")])
def test_a_lone_replica_is_replaced(cluster, drivers, tmp_path, fault, notice):
    (tmp_path / fault).touch()
    result = ended(drivers.run(cluster, "--replicas", 1, "--retries", 1, "--timeout", 3))
    assert notice in result.err
    assert result.rate()[1] == 12
    assert sorted(Counter(pid for pid, _ in drivers.calls()).values()) == [1, 36]
    no_actors_left(cluster)


def test_a_frozen_process_gives_up_its_gpu(cluster, drivers):
    driver = drivers.run(cluster, "--timeout", 3, PING_TIMEOUT_S=3)
    drivers.wait_for_calls(driver, 4)
    cluster.actors()[0].suspend()
    assert ended(driver).rate()[1] == 12
    no_actors_left(cluster)


def test_ctrl_c_leaves_no_actor_and_one_process_can_resume(cluster, drivers, job, tmp_path):
    driver = drivers.run(cluster)
    drivers.wait_for_calls(driver, 6)
    (tmp_path / "hold").touch()
    driver.send_signal(signal.SIGINT)
    ended(driver, 130)
    no_actors_left(cluster)
    (tmp_path / "hold").unlink()
    kept, before = len(job.sql(ANSWERS)), len(drivers.calls())
    assert 0 < kept < 36
    ended(drivers.python(cluster, MAIN, *drivers.args))
    assert len(drivers.calls()) - before == 36 - kept


def test_a_worker_model_runs_inside_each_replica(cluster, drivers, job, tmp_path):
    env = Environment(tmp_path / "worker")
    model = ("--model", env.spec("minicpm-o-2.6"), "--setting", "audio-text")
    ended(
        drivers.run(
            cluster, *model, "--worker-python", env.python, "--trust-remote-code", "--allow-empty"
        )
    )
    assert {json.loads(reply)["text"] for *_, reply in job.sql(ANSWERS)} == {REPLY}
    workers = [start["pid"] for start in env.seen("start")]
    assert len(workers) == 2
    wait_until(lambda: not any(map(running, workers)), 30)


def test_missing_gpus_are_named(cluster, drivers):
    result = ended(drivers.run(cluster, "--replicas", 3, PLACE_TIMEOUT_S=15), 2)
    assert "3 replicas with 1 GPU and 1 CPU each, and the cluster has 2 GPU (0 free)" in result.err
    no_actors_left(cluster)


def test_another_version_is_refused(cluster, drivers):
    result = ended(drivers.run(cluster, __version__="0.0.1"), 2)
    assert "This is stou 0.0.1, but the Ray node" in result.err
    assert drivers.calls() == []


def test_a_node_without_stou_is_named(own_cluster, drivers, tmp_path):
    (tmp_path / "hide").mkdir()
    (tmp_path / "hide/stou.py").write_text("raise ModuleNotFoundError(\"No module named 'stou'\")")
    own_cluster.add_node(PYTHONPATH=str(tmp_path / "hide"))
    result = ended(drivers.run(own_cluster, "--replicas", 1), 2)
    assert "No module named 'stou'" in result.err
    assert "pip install" in result.err


def test_the_run_stops_when_no_replica_is_left(own_cluster, drivers, job):
    own_cluster.add_node(CLUSTER_TEST_GPUS="0")
    worker = own_cluster.add_node()
    driver = drivers.run(own_cluster, "--replicas", 1, PLACE_TIMEOUT_S=15)
    drivers.wait_for_calls(driver, 4)
    own_cluster.kill_node(worker)
    assert "Every replica on the Ray cluster was lost" in ended(driver, 2).err
    assert 0 < len(job.sql(ANSWERS)) < 36


def test_a_programs_own_connection_stays_open(cluster, drivers):
    code = """
        import asyncio, sys, pytest, ray
        from stou.models.cluster.model import ClusterModel
        from stou.models.interface import *
        from stou.models.registry import open_model

        def spread(address=sys.argv[1]):
            spec, options = "python/ray_model.py:answer", ModelOptions()
            settings = {"address": address, "replicas": 2, "gpus_per_replica": 1}
            return ClusterModel(open_model(spec, options), spec, options, **settings)

        ray.init(sys.argv[1], log_to_driver=False)
        with pytest.raises(FatalError, match="is connected to the Ray cluster at"):
            spread("127.0.0.1:1").load()

        stale = spread()
        with open("ray_model.py", "a") as file:
            file.write("# edited")
        with pytest.raises(FatalError, match="is another model on the Ray node .*: revision is"):
            stale.load()

        model = spread()
        model.load()
        assert asyncio.run(model.ask(Request(None, ("Hello",)))).text.startswith("No.")
        with pytest.raises(RejectedError, match="not a WAV"):
            asyncio.run(model.ask(Request(None, ("Hello",), speak=True)))
        asyncio.run(model.close())
        # This needs both the connection and a GPU that a replica held.
        print(ray.get(ray.remote(num_gpus=1)(lambda: "free").remote(), timeout=60))
    """
    assert ended(drivers.python(cluster, code, cluster.address)).out == "free\n"
