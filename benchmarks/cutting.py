"""CPU time, quality and size of `stou clips` beside moviepy 2.2.1's defaults.

    PYTHONPATH=tests python benchmarks/cutting.py FOOTAGE.mp4 SCRATCH_DIR

Needs "stou[aria]", which brings moviepy, and pytest. FOOTAGE is any video of at least 10 s with
sound. Recordings made from it (some GB) are kept in SCRATCH_DIR for the next run. Exits with 1
if a target is missed.
"""

import argparse
import io
import os
import resource
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from moviepy import VideoClip, VideoFileClip
from projectaria_tools.tools.vrs_to_mp4.vrs_to_mp4_utils import Vrs2Mp4Converter
from recordings import ARIA_FPS, LENGTH_S, made, write_1080p, write_aria
from support.real_recordings import copy_streams

from stou.clips.task import State, Task, make_clip
from stou.suite.timestamps import Window

START_S, CLIP_S = 3, 5
LEAST_SPEED_UP = 3
MOST_GROWTH = 1.25
LONG_S = {".mp4": 3600, ".vrs": 600}

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def cut_with_stou(source: Path, out: Path, start_s: int = START_S) -> None:
    """All that the command does for a clip: open, cut, check by decoding, write."""
    out.unlink(missing_ok=True)
    # A new name each time, or the recording would still be open from the last repeat.
    link = source.with_name(f"link-{os.urandom(4).hex()}{source.suffix}")
    link.symlink_to(source.name)
    data_set = "aea" if source.suffix == ".vrs" else "ego4d"
    outcome = make_clip(Task(out, Window(data_set, "x", out.name, start_s, start_s + CLIP_S), link))
    link.unlink()
    if outcome.state is not State.CUT:
        sys.exit(outcome.remark)


def cut_with_moviepy(source: Path, out: Path) -> None:
    """From VRS, only the window is read and there is no sound, which favours moviepy."""
    if source.suffix == ".vrs":
        converter = Vrs2Mp4Converter(str(source))
        clip = VideoClip(converter.make_frame, duration=LENGTH_S).with_fps(converter.video_fps())
    else:
        clip = VideoFileClip(str(source))
    with clip:
        window = clip.subclipped(START_S, START_S + CLIP_S)
        window.write_videofile(str(out), temp_audiofile_path=str(out.parent), logger=None)


def cpu_s(jobs: list[Callable[[], None]], repeats: int) -> list[float]:
    """Each job's median, child processes included. Jobs take turns, so noise hits all alike."""

    def used_s() -> float:
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in both)

    times_s: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats):
        for job, own in zip(jobs, times_s, strict=True):
            before_s = used_s()
            job()
            own.append(used_s() - before_s)
    return [statistics.median(own) for own in times_s]


def pictures(path: Path, start_s: int = 0) -> Iterator[np.ndarray]:
    if path.suffix == ".vrs":
        converter = Vrs2Mp4Converter(str(path))
        yield from (converter.make_frame(start_s + k / ARIA_FPS) for k in range(CLIP_S * ARIA_FPS))
        return
    # FFmpeg's default conversion to RGB is a rough one, whose error would hide the encoders'.
    exact = av.video.reformatter.Interpolation
    flags = exact.BICUBIC | exact.ACCURATE_RND | exact.FULL_CHR_H_INT
    with av.open(io.BytesIO(path.read_bytes())) as container:
        first = int(start_s * container.streams.video[0].guessed_rate)
        for frame in islice(container.decode(video=0), first, None):
            yield frame.to_ndarray(format="rgb24", interpolation=flags)


def psnr_db(source: Path, clip: Path) -> np.ndarray:
    """Against the source's own frames: over red, green and blue, and in luma."""
    errors = []
    for original, copy in zip(pictures(source, START_S), pictures(clip), strict=False):
        difference = original.astype(np.float32) - copy
        errors.append([np.square(difference).mean(), np.square(difference @ _LUMA).mean()])
    return 10 * np.log10(255**2 / np.mean(errors, axis=0))


def compare(title: str, source: Path, repeats: int) -> bool:
    ours, theirs = source.with_name("stou.mp4"), source.with_name("moviepy.mp4")
    jobs = [partial(cut_with_stou, source, ours), partial(cut_with_moviepy, source, theirs)]
    ours_s, theirs_s = cpu_s(jobs, repeats)
    ours_db, theirs_db = psnr_db(source, ours), psnr_db(source, theirs)
    print(
        f"| {title} | {ours_s:.2f} / {theirs_s:.2f} | {theirs_s / ours_s:.1f}× "
        f"| {ours_db[0]:.1f} / {theirs_db[0]:.1f} | {ours_db[1]:.1f} / {theirs_db[1]:.1f} "
        f"| {ours.stat().st_size / 1e6:.1f} / {theirs.stat().st_size / 1e6:.1f} |",
        flush=True,
    )
    return theirs_s / ours_s >= LEAST_SPEED_UP and all(ours_db >= theirs_db)


def growth(title: str, short: Path, long: Path, repeats: int) -> bool:
    """The same five seconds of footage, in the long recording's last lap."""
    out, long_s = short.with_name("stou.mp4"), LONG_S[long.suffix]
    late = partial(cut_with_stou, long, out, long_s - LENGTH_S + START_S)
    short_s, late_s = cpu_s([partial(cut_with_stou, short, out), late], repeats)
    print(f"| {title} | {short_s:.2f} | {long_s // 60} min | {late_s:.2f} |", flush=True)
    return late_s / short_s <= MOST_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("footage", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    scratch = args.scratch

    vp9 = made(scratch / "vp9.mp4", write_1080p, args.footage, "vp9")
    aria = made(scratch / "aria.vrs", write_aria, args.footage, LENGTH_S)
    sources = {
        "VP9, 1080p, 30 fps": vp9,
        "H.264, 1080p, 30 fps": made(scratch / "h264.mp4", write_1080p, args.footage, "h264"),
        "The footage as it is": made(scratch / "footage.mp4", copy_streams, args.footage),
        "VRS, 1408×1408, 20 fps": aria,
    }
    long_vp9 = made(scratch / "long.mp4", copy_streams, vp9, LONG_S[".mp4"] // LENGTH_S)
    long_aria = made(scratch / "long.vrs", write_aria, args.footage, LONG_S[".vrs"])

    print(f"One {CLIP_S} s clip, stou / moviepy:\n")
    print("| Source | CPU s | Less CPU | RGB PSNR, dB | Luma PSNR, dB | MB |\n" + "|---" * 6 + "|")
    met = [compare(title, source, args.repeats) for title, source in sources.items()]
    print(f"\n| Source | CPU s from {LENGTH_S} s | Long source | CPU s from its end |")
    print("|---" * 4 + "|")
    met += [
        growth("VP9", vp9, long_vp9, args.repeats),
        growth("VRS", aria, long_aria, args.repeats),
    ]
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
