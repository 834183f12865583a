"""A real Ray cluster on loopback. Ray is imported only in subprocesses that have `environment`."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
from support.commands import wait_until

TESTS = Path(__file__).resolve().parents[1]


class Cluster:
    """Each node has one CPU and one nominal GPU, so it holds one replica."""

    def __init__(self):
        # Not pytest's folder, whose path is too long for Ray's sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_AUTH_MODE": "disabled",
            "RAY_TMPDIR": str(self.folder),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(TESTS),
        }
        self.address = None
        self.nodes = []

    def add_node(self, **environment):
        script = TESTS / "support" / "ray_node.py"
        log = self.folder / "nodes.log"
        with log.open("ab") as output:
            node = psutil.Popen(
                [sys.executable, "-P", script, self.folder, *filter(None, [self.address])],
                env={**self.environment, **environment},
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.nodes.append(node)
        ready = self.folder / f"{node.pid}.ready"
        wait_until(lambda: ready.exists() or node.poll() is not None, 180)
        assert ready.exists(), log.read_text()
        self.address = ready.read_text()
        return node

    def processes(self, node=None):
        nodes = [node] if node else self.nodes
        return [process for node in nodes for process in (node, *node.children(recursive=True))]

    def actors(self, node=None):
        found = []
        for process in self.processes(node):
            with suppress(psutil.NoSuchProcess):
                if "".join(process.cmdline()).startswith("ray::StouActor"):
                    found.append(process)
        return found

    def kill_node(self, node):
        for process in self.processes(node):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.communicate()
        self.nodes.remove(node)

    def stop(self):
        for node in self.nodes[::-1]:
            self.kill_node(node)
        shutil.rmtree(self.folder, ignore_errors=True)
