"""A disk that is really full, and a folder that is really read-only."""

import base64
import json
import os
import shutil
import subprocess

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, Response, completion
from support.commands import COMMAND, stou
from support.disks import contents, kill_in_mid_write, small_disk
from support.suites import wav_bytes

from stou.store.store import Store

PAID = (*MODEL_KINDS, *JUDGE_KINDS)
STORED = "SELECT key, reply FROM answers UNION ALL SELECT key, raw FROM verdicts"


@pytest.fixture
def disk(tmp_path, job):
    with small_disk(tmp_path / "disk") as mounted:
        job.out = mounted.root / "run"
        yield mounted


def assert_says_full(result):
    assert result.code == 2
    assert "/disk/" in result.err
    assert "room" in result.err or "free space" in result.err


@pytest.mark.parametrize("leave_bytes", [0, 8192, 81_920])
def test_a_full_disk_stops_a_run_before_any_call(job, server, disk, leave_bytes):
    disk.fill(leave_bytes)
    assert_says_full(job.run())
    assert server.calls == []

    disk.free()
    assert job.run().rate() == (3, 3)


@pytest.mark.parametrize(("kind", "leave_bytes"), [("harm", 0), ("reply", 8192)])
def test_a_disk_that_fills_in_mid_run_costs_only_the_calls_in_flight(
    job, server, disk, kind, leave_bytes
):
    def script(call):
        if (call.kind, call.n) == (kind, 1):
            disk.fill(leave_bytes)
        return f"{call.n} " * 10_000 if call.kind == "reply" else None

    server.script = script
    assert_says_full(job.run("--concurrency", 1))
    assert job.report().code == 3  # on the disk as it is

    disk.free()
    with Store(job.out, "write"):  # takes in the calls that could not be committed
        pass
    stored, server.script, paid = job.sql(STORED), lambda call: None, len(server.of(*PAID))
    assert 0 < len(stored) < 18
    assert paid - len(stored) <= 2  # one call of the model's, and one of the judge's
    assert job.run().rate("understood") == (3, 3)
    assert len(server.of(*PAID)) - paid == 18 - len(stored)
    assert set(stored) < set(job.sql(STORED))


def test_a_disk_that_fills_at_the_summary_keeps_the_earlier_one(job, server, disk, monkeypatch):
    from stou.results import summary

    def fill_then_write(path, content, write=summary.write_file):
        if json.loads(content)["complete"]:
            disk.fill()
        write(path, content)

    with monkeypatch.context() as patched:
        patched.setattr(summary, "write_file", fill_then_write)
        result = job.run()
    assert_says_full(result)
    assert "summary.json" in result.err
    assert json.loads((job.out / "summary.json").read_text())["complete"] is False
    assert not list(job.out.glob(".*.part"))
    assert job.report().rate() == (3, 3)

    disk.free()
    server.calls.clear()
    assert job.run().json == json.loads((job.out / "summary.json").read_text())
    assert server.calls == []


def test_a_disk_that_fills_with_speech_keeps_no_half_file(job, server, disk):
    def script(call):
        if call.kind != "reply":
            return None
        if len(server.of("reply")) == 2:
            disk.fill(leave_bytes=200_000)
        data = base64.b64encode(wav_bytes(150_000 + call.n)).decode()
        return completion(None, audio={"data": data, "transcript": "CAPTION"})

    server.script, server.transcribe = script, lambda form: Response(b'{"text": "HEARD"}')
    flags = ("--setting", "audio-audio", "--skip-check", "--concurrency", 1)
    flags += ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)
    result = job.run(*flags)
    assert_says_full(result)
    assert ".wav" in result.err
    # Media is read in threads, so the instances may be asked in any order.
    kept, lost = (call.n for call in server.of("reply"))
    assert list(contents(job.out / "speech").values()) == [wav_bytes(150_000 + kept)]

    disk.free()
    assert job.run(*flags).rate() == (3, 3)
    assert sorted(call.n for call in server.of("reply")) == sorted([0, 1, 2, lost])


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_cache_that_cannot_be_written_stops_nothing(job, disk, tmp_path, monkeypatch, fault):
    job.out = tmp_path / "run"
    monkeypatch.setenv("STOU_CACHE_DIR", str(disk.root / "cache"))
    # As when the disk fills between the cache's look at it and its write.
    monkeypatch.setattr("stou.media.frame_cache.LEAST_FREE_BYTES", -(10**9))
    disk.fill() if fault == "full" else disk.remount("ro")

    assert job.run().rate() == (3, 3)
    assert contents(disk.root).keys() <= {"filler"}


def test_a_report_on_a_full_disk_keeps_the_earlier_file(job, disk):
    job.run()
    (target := disk.root / "report.json").write_text("earlier")
    disk.fill()
    assert_says_full(job.report("--output", target))
    assert target.read_text() == "earlier"


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_on_a_read_only_disk_is_read_but_not_resumed(job, server, disk, tmp_path, killed):
    expected = job.run().json
    if killed:
        kill_in_mid_write(job.out)
    disk.remount("ro")
    server.calls.clear()

    assert job.report().json == expected
    assert job.report("--format", "html", "--output", tmp_path / "report.html").code == 0
    assert stou("export", job.out, "--output", tmp_path / "run.jsonl").code == 0
    assert job.run("--dry-run").code == 0
    for result in (job.run(), job.judge("openai/other")):
        assert (result.code, "Make it writable" in result.err) == (2, True)

    disk.remount("rw")
    assert job.run().json == expected
    assert server.calls == []


def unprivileged(*args):
    command = [*COMMAND, *map(str, args)]
    if os.name != "posix":
        pytest.skip("this test sets POSIX permissions")
    if os.geteuid() == 0:
        drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        if not shutil.which("setpriv") or subprocess.run([*drop, "true"]).returncode:
            pytest.skip("root ignores permissions, and setpriv cannot take that power away here")
        command = [*drop, *command]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("locked", ["folder", "files", "both"])
def test_a_killed_run_without_write_permission_is_read_but_not_resumed(job, server, locked):
    expected = job.run().json
    kill_in_mid_write(job.out)
    files = list(job.out.glob("run.sqlite*"))
    paths = {"folder": [job.out], "files": files, "both": [job.out, *files]}[locked]
    for path in paths:
        path.chmod(0o555)
    server.calls.clear()

    assert json.loads(unprivileged("report", job.out, "--format", "json").stdout) == expected
    result = unprivileged(*job.args())
    assert (result.returncode, "writable" in result.stderr) == (2, True), result.stderr

    for path in paths:
        path.chmod(0o755)
    assert job.run().json == expected
    assert server.calls == []
