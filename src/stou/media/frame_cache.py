"""Sampled frames, kept between runs by the hash of their clip.

The cache only ever saves time: an entry that is damaged or cannot be written is decoded anew.
"""

import json
import math
import os
import shutil
import threading
import time
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path

import av
import PIL

from stou.errors import StouError
from stou.files import cache_folder, digest, sha256
from stou.media.blank import is_blank
from stou.media.frames import SAMPLER_VERSION, Video, VideoId, sample_video

DEFAULT_LIMIT_GB = 5
# A run's store may share the disk, and matters more.
LEAST_FREE_BYTES = 10**9


@dataclass(frozen=True)
class Sampled:
    video: Video
    blank: bool


def sampled(data: bytes, video_id: VideoId) -> Sampled:
    """`video_id` must be that of `data`."""
    frames = _open(cache_folder() / "frames", _limit_bytes())
    if found := frames.get(video_id):
        return found
    video = sample_video(data, video_id.fps)
    made = Sampled(video, is_blank(video))
    with suppress(OSError):
        frames.put(made)
    return made


def id_of(data: bytes, fps: float) -> VideoId:
    return VideoId(sha256(data), float(fps))


class _FrameCache:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes
        self._lock = threading.Lock()
        self._room_bytes = 0
        self._counted_s = -math.inf

    def get(self, video_id: VideoId) -> Sampled | None:
        if not self._limit_bytes:
            return None
        path = self._path(video_id)
        try:
            with path.open("rb") as file:
                checksum, header, body = file.readline(), file.readline(), file.read()
        except OSError:
            return None
        if checksum != _checksum(path, header, body):
            return None
        with suppress(OSError):
            os.utime(path)
        sizes, times_s, blank = json.loads(header)
        jpegs = tuple(body[start:end] for start, end in pairwise([0, *accumulate(sizes)]))
        return Sampled(Video(video_id, jpegs, tuple(times_s)), blank)

    def put(self, entry: Sampled) -> None:
        video, path = entry.video, self._path(entry.video.id)
        header = json.dumps([[*map(len, video.jpegs)], video.times_s, entry.blank]).encode() + b"\n"
        body = b"".join(video.jpegs)
        content = _checksum(path, header, body) + header + body
        if not self._reserve(len(content)):
            return
        # No sync, since the checksum finds a file that a crash has cut short.
        scratch = path.with_name(f"{uuid.uuid4().hex}.frames")
        try:
            scratch.write_bytes(content)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)

    def _reserve(self, size_bytes: int) -> bool:
        if size_bytes > self._limit_bytes:
            return False
        with self._lock:
            # Other processes share the folder, so the count is taken again now and then.
            stale = time.monotonic() - self._counted_s > 60
            if stale:
                # The frames are licensed footage, and not for the machine's other users.
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if stale or self._room_bytes < size_bytes:
                self._make_room(size_bytes)
            if shutil.disk_usage(self._folder).free < LEAST_FREE_BYTES + size_bytes:
                return False
            self._room_bytes -= size_bytes
            return True

    def _make_room(self, size_bytes: int) -> None:
        """Drops the entries used longest ago, and a tenth more, so that this is seldom needed."""
        entries = []
        for path in self._folder.glob("*.frames"):
            with suppress(FileNotFoundError):
                entries.append((path.stat().st_mtime_ns, path.stat().st_size, path))
        room_bytes = self._limit_bytes - sum(size for _, size, _ in entries)
        if room_bytes < size_bytes:
            for _, size, path in sorted(entries):
                if room_bytes >= size_bytes + self._limit_bytes // 10:
                    break
                path.unlink(missing_ok=True)
                room_bytes += size
        self._room_bytes, self._counted_s = room_bytes, time.monotonic()

    def _path(self, video_id: VideoId) -> Path:
        makers = [SAMPLER_VERSION, av.__version__, PIL.__version__]
        return self._folder / f"{digest([video_id.sha256, video_id.fps, makers])}.frames"


_open = cache(_FrameCache)


def _checksum(path: Path, header: bytes, body: bytes) -> bytes:
    """Covers the name too, so that an entry cannot pass for another clip's."""
    return b"%08x\n" % zlib.crc32(body, zlib.crc32(path.name.encode() + header))


def _limit_bytes() -> int:
    text = os.environ.get("STOU_CACHE_GB", "").strip()
    try:
        limit_gb = float(text or DEFAULT_LIMIT_GB)
    except ValueError:
        limit_gb = math.nan
    if not 0 <= limit_gb < 10**9:
        raise StouError(
            f"STOU_CACHE_GB is {text!r}. Give the most gigabytes of frames to keep, such as "
            f"{DEFAULT_LIMIT_GB}, or 0 for none."
        )
    return int(limit_gb * 10**9)
