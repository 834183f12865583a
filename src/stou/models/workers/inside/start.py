"""The worker's first file: posts the guard, then loads this folder as a package of its own."""

import importlib
import importlib.util
import os
import shutil
import signal
import sys
from pathlib import Path

_PACKAGE = "stou_worker"


def post_guard(channel: int, lifeline: int, scratch: str) -> None:
    """Ends the worker and all its children once the driver is gone, even by `kill -9`.

    It is a process, since a thread never runs while a hung library holds the interpreter's lock.
    """
    if os.fork():
        os.close(lifeline)
        return
    try:
        for descriptor in (1, 2, channel):
            os.close(descriptor)
        os.read(lifeline, 1)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)


def main() -> None:
    channel, lifeline = map(int, sys.argv[1:])
    # Some of the systems' modules parse the command line when they are imported.
    del sys.argv[1:]
    post_guard(channel, lifeline, os.environ["STOU_WORKER_SCRATCH"])
    # On sys.path, this folder's vita.py would hide VITA's own package.
    spec = importlib.util.spec_from_file_location(_PACKAGE, Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.serve").serve(channel)


if __name__ == "__main__":
    main()
