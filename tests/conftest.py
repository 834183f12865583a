import gc
import os
import signal
import socket
import tempfile
from functools import cache
from pathlib import Path

import pytest
import typer.main
from hypothesis import settings
from support.chat_server import ChatServer
from support.commands import Job
from support.numbered import write_numbered_mp4
from support.suites import make_suite

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("long", deadline=None, database=None, max_examples=2000)
settings.load_profile("seeded")

# A shell's background jobs ignore Ctrl-C, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Typer builds every command's parser anew on each call, which takes longer than most commands.
typer.main.get_command = cache(typer.main.get_command)

SHARED = Path(__file__).resolve().parents[2] / "shared"
FOOTAGE = "media/max-heromode.mp4"

_SERVICE_VARIABLES = ("STOU_", "OPENAI_", "GEMINI_", "GOOGLE_", "ANTHROPIC_", "AZURE_", "AWS_")
# Cloud SDKs would otherwise read the user's files, or ask a metadata server.
_NO_CLOUD_CREDENTIALS = {
    **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"), "true"),
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
    "CLOUDSDK_CONFIG": os.devnull,
}
os.environ["NO_GCE_CHECK"] = "true"  # google.auth reads it as it is imported


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """For fixtures that outlive a test, which would otherwise write to the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    os.environ["STOU_CACHE_DIR"] = str(folder)
    return folder


@pytest.fixture(autouse=True)
def isolated(monkeypatch, own_cache):
    """No test may find a real key or server in the environment, or wait out a real backoff."""
    for name in list(os.environ):
        if name.startswith(_SERVICE_VARIABLES) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    for name, value in _NO_CLOUD_CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    # Not pytest's `mktemp`, which lists every earlier folder to number the next.
    monkeypatch.setenv("STOU_CACHE_DIR", tempfile.mkdtemp(dir=own_cache))
    monkeypatch.setattr("stou.secrets._known", set())
    monkeypatch.setattr("stou.calls.limits.FIRST_WAIT_S", 0.001)
    # Each run collects garbage once, which would walk all that the earlier tests imported.
    gc.freeze()


@pytest.fixture
def loopback_only(monkeypatch):
    """For tests of providers that have a usual address: a slip fails, and reaches nobody."""

    def guarded(function, host_of):
        def call(*args, **kwargs):
            assert host_of(args) in ("127.0.0.1", b"127.0.0.1"), f"a test aimed at {host_of(args)}"
            return function(*args, **kwargs)

        return call

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda a: a[0]))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda a: a[1][0]))


@pytest.fixture
def new_server():
    servers = []

    def start():
        servers.append(ChatServer())
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def server(new_server):
    return new_server()


@pytest.fixture
def job_of(tmp_path, server):
    def make(count=3, **options):
        job = Job(tmp_path, server)
        make_suite(job.suite, count, **options)
        return job

    return make


@pytest.fixture
def job(job_of):
    return job_of(3)


@pytest.fixture
def cut_in_process(monkeypatch):
    """Clips are cut in this process, since each worker takes a second to start."""

    def in_process(work, tasks, workers):
        yield from map(work, tasks)

    for module in ("stou.authoring.sampling", "stou.clips.job"):
        monkeypatch.setattr(f"{module}.run_tasks", in_process)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.exists():
        pytest.skip("this test reads reference data from ../shared, which is absent")
    return SHARED


@pytest.fixture(scope="session")
def footage(shared):
    return shared / FOOTAGE


@pytest.fixture(scope="session")
def any_footage(tmp_path_factory):
    """The real recording, or ten generated seconds where the reference data is absent."""
    if (SHARED / FOOTAGE).exists():
        return SHARED / FOOTAGE
    path = tmp_path_factory.mktemp("footage") / "generated.mp4"
    return write_numbered_mp4(path, range(300), size=(288, 128))
