"""One Ray node that talks to loopback only: python ray_node.py FOLDER [HEAD_ADDRESS].

`ray start` will not do. Even with the dashboard and usage reporting off, it starts a dashboard
process that queries cloud metadata addresses and reports that reporting is off.
"""

import os
import sys
from pathlib import Path


def main(folder, head_address=None):
    # Without it, Ray finds its own IP by opening a socket to a public DNS server.
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class NodeWithoutDashboard(Node):
        def start_api_server(self, **_):
            self._webui_url = ""

    assert hasattr(Node, "start_api_server"), "find out how this Ray starts its dashboard process"
    settings = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=head_address,
        temp_dir=folder,
        num_cpus=1,
        num_gpus=int(os.environ.get("CLUSTER_TEST_GPUS", 1)),  # only a number to schedule by
        resources={"TPU": 0},  # a TPU's details would be asked of a metadata server
        object_store_memory=80 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
    )
    node = NodeWithoutDashboard(settings, head=head_address is None)
    note = Path(folder, f"{os.getpid()}.tmp")
    note.write_text(node.gcs_address)
    note.rename(note.with_suffix(".ready"))
    sys.stdin.read()  # so the node also ends with a test run that is killed


if __name__ == "__main__":
    main(*sys.argv[1:])
