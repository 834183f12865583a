import os
import shlex
from pathlib import Path

import pytest
from support.commands import stou
from support.range_server import RangeServer
from support.s3_server import KEY, SECRET

from stou.clips import task, transport


@pytest.fixture
def host(tmp_path, monkeypatch):
    """The only server in reach, for S3 too, with made-up keys and none of this machine's."""
    server = RangeServer()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    keys = tmp_path / "aws-credentials"
    keys.write_text(f"[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    for name in ("AWS_CONFIG_FILE", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("stou.clips.remote_file.FIRST_WAIT_S", 0.001)
    monkeypatch.chdir(tmp_path)
    transport.s3_client.cache_clear()
    yield server
    transport.s3_client.cache_clear()
    server.stop()


@pytest.fixture
def clips(host, cut_in_process, monkeypatch):
    """Runs `stou clips` on t.csv, with no worker processes."""

    def in_process(work, tasks, workers, on_bytes=None):
        for each in tasks:
            yield work(each, on_bytes) if on_bytes else work(each)

    def run(flags, out="out"):
        result = stou("clips", "--timestamps", "t.csv", "--output-dir", out, *shlex.split(flags))
        files = (path for path in Path(out).rglob("*") if path.is_file())
        result.files = {path.relative_to(out).as_posix(): path.read_bytes() for path in files}
        return result

    # A worker keeps these by path, and the tests' relative paths are alike.
    task._open_aria.cache_clear()
    task._corrections.cache_clear()
    monkeypatch.setattr("stou.clips.fetching.run_tasks", in_process)
    yield run
    task._open_aria.cache_clear()
    task._corrections.cache_clear()
