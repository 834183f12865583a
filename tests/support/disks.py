"""Real disk faults, on a small file system of the test's own."""

import errno
import subprocess
import sys
from contextlib import contextmanager

import pytest

_HOT = bytes.fromhex("d9d505f920a163d7")  # how a journal begins that has a write to undo


class Disk:
    def __init__(self, root):
        self.root = root

    def fill(self, leave_bytes=0):
        with (self.root / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            filler.truncate(filler.tell() - leave_bytes)

    def free(self):
        (self.root / "filler").unlink()

    def remount(self, mode):
        subprocess.run(["mount", "-o", f"remount,{mode}", self.root], check=True)


@contextmanager
def small_disk(root):
    root.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", root]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this test mounts a small tmpfs, which needs root on Linux")
    try:
        yield Disk(root)
    finally:
        subprocess.run(["umount", "--lazy", root], check=True)


def kill_in_mid_write(folder):
    """Leaves a hot journal. The tiny cache forces the half-done write into the file itself."""
    script = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.execute('PRAGMA cache_size = 1');"
        "db.execute('UPDATE outcomes SET outcome = zeroblob(99999)'); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, folder / "run.sqlite"], check=False)
    assert (folder / "run.sqlite-journal").read_bytes().startswith(_HOT)


def contents(folder):
    """Every file but the lock and the journal, which hold nothing between writes."""
    spare = ("run.lock", "run.sqlite-journal")
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in spare)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
