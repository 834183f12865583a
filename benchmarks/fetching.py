"""The bytes that `stou clips` moves to cut 5 s from a remote recording of 10 minutes.

    PYTHONPATH=tests python benchmarks/fetching.py FOOTAGE.mp4 SCRATCH_DIR

Needs "stou[aria,remote]" and pytest. FOOTAGE is any video of at least 10 s with sound. Recordings
made from it (2 GB) are kept in SCRATCH_DIR for the next run. A loopback server counts the bytes.
Exits with 1 if a clip takes 5% of its recording, or differs from the one cut from disk.
"""

import argparse
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

from recordings import made, write_aria
from support.range_server import RangeServer
from support.real_recordings import copy_streams

from stou.clips.mp4 import mp4_length_s
from stou.clips.remote_file import amount
from stou.clips.sources import SOURCES
from stou.suite.timestamps import Window, write_timestamps

LONG_S, START_S, CLIP_S = 600, 403, 5
ARIA_SIZE = 352
MOST_SHARE = 0.05


def measure(title: str, recording: Path, work: Path) -> bool:
    name = "aea" if recording.suffix == ".vrs" else "ego4d"
    source, server = SOURCES[name], RangeServer()
    shutil.rmtree(work, ignore_errors=True)
    local = work / "sources" / source.layouts[0].format("r")
    local.parent.mkdir(parents=True)
    local.symlink_to(recording.absolute())
    write_timestamps(work / "t.csv", [Window(name, "r", "c.mp4", START_S, START_S + CLIP_S)])
    if source.aria:
        server.write_links(work / "links", name, {"r": recording})
    else:
        server.write_manifest(work / "links", {"r": recording})

    def clips(*flags: str) -> str:
        command = [sys.executable, "-m", "stou", "clips", "--timestamps", "t.csv", "--output-dir"]
        done = subprocess.run([*command, *flags], cwd=work, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return done.stdout

    clips("local", source.flag, "sources")
    clips("remote", source.links_flag, "links")
    moved, requests, size = server.sent_bytes, len(server.answers), recording.stat().st_size
    planned = re.findall(r", (.*) by ranges", clips("plan", source.links_flag, "links", "--plan"))
    server.stop()
    same = len({(work / out / name / "c.mp4").read_bytes() for out in ("local", "remote")}) == 1
    print(
        f"| {title} | {amount(size)} | {amount(moved)} | {moved / size:.1%} | {requests} "
        f"| {planned[0]} | {'yes' if same else 'NO'} |",
        flush=True,
    )
    return same and moved / size < MOST_SHARE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("footage", type=Path)
    parser.add_argument("scratch", type=Path)
    args = parser.parse_args()
    laps = math.ceil(LONG_S / mp4_length_s(args.footage))
    recipes = {
        "MP4, index first": ("first.mp4", copy_streams, laps, "faststart"),
        "MP4, index last": ("last.mp4", copy_streams, laps),
        "VRS with sound": ("small.vrs", write_aria, LONG_S, ARIA_SIZE),
    }
    print("| Recording | Whole | Fetched | Share | Requests | `--plan` said | Same clip |")
    print("|---" * 7 + "|")
    met = [
        measure(title, made(args.scratch / name, write, args.footage, *how), args.scratch / "work")
        for title, (name, write, *how) in recipes.items()
    ]
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
