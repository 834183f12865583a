"""The wall time, CPU time and peak memory of a command, with all its threads and children."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# A child's peak starts at its parent's, so a bare interpreter stands between.
_LAUNCHER = """
import json, os, subprocess, sys, time
began_s = time.monotonic()
child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
_, status, used = os.wait4(child.pid, 0)
peak_mb = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(json.dumps([status, time.monotonic() - began_s, used.ru_utime + used.ru_stime, peak_mb]))
"""


@dataclass(frozen=True)
class Spent:
    wall_s: float
    cpu_s: float
    peak_mb: float


def timed(command: list[object], folder: Path, **variables: str) -> Spent:
    # Users' installs have their bytecode, and no key of theirs may reach a benchmark's server.
    env = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONDONTWRITEBYTECODE"
        and not name.startswith(("STOU_", "OPENAI_", "INSPECT_"))
    }
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        capture_output=True,
        text=True,
        cwd=folder,
        env=env | variables,
    )
    status, *figures = json.loads(done.stdout or "[1]")
    if status:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    return Spent(*figures)
