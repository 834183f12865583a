"""SeaweedFS on loopback, as a real S3 server that checks signatures.

rclone's would be lighter, but it answers a range with 200, which stou rightly distrusts.
"""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
from support.commands import wait_until

KEY, SECRET = "dummy", "dummy-secret"
_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


@contextmanager
def s3_server(folder):
    """Yields its URL."""
    if not (weed := shutil.which("weed")):
        pytest.skip("this test needs SeaweedFS's `weed` as an S3 server; conda-forge has it")
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
        ports = dict(zip(_PORTS, (s.getsockname()[1] for s in sockets), strict=True))
    user = {"name": "user", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    options = {
        **ports,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": ".",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 100,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [weed, "-logtostderr", "server", *(f"-{k}={v}" for k, v in options.items())]

    def listening():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
            return True

    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env={})
    try:
        wait_until(listening)
        yield f"http://127.0.0.1:{ports['s3.port']}"
    finally:
        server.kill()
        server.wait()
