"""The worker's first file: starts the watchdog, then loads this folder as a package of its own."""

import importlib
import importlib.util
import os
import shutil
import signal
import sys
from pathlib import Path

_PACKAGE = "stou_worker"


def start_watchdog(channel: int, driver_socket: int, scratch: str) -> None:
    """Ends the worker and all its children once the driver is gone, even by `kill -9`.

    It is a process, since a thread never runs while a hung library holds the interpreter's lock.
    """
    if os.fork():
        os.close(driver_socket)
        return
    try:
        for descriptor in (1, 2, channel):
            os.close(descriptor)
        os.read(driver_socket, 1)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


def main() -> None:
    channel, driver_socket = map(int, sys.argv[1:])
    # Some of the systems' modules parse the command line when they are imported.
    del sys.argv[1:]
    start_watchdog(channel, driver_socket, os.environ["STOU_WORKER_SCRATCH"])
    # On sys.path, this folder's vita.py would hide VITA's own package.
    spec = importlib.util.spec_from_file_location(_PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.messages").serve(channel)


if __name__ == "__main__":
    main()
