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
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import av
import PIL

from stou.errors import StouError
from stou.files import cache_folder, digest, sha256
from stou.media.frames import SAMPLER_VERSION, Video, VideoId, is_blank, sample_video
from stou.media.preview import expected_times

DEFAULT_LIMIT_GB = 5
EXPECTED = 0
_LAYOUT = 1
# A run's store may share the disk, and matters more.
LEAST_FREE_BYTES = 10**9


@dataclass(frozen=True, slots=True)
class ClipFacts:
    """What decoding a clip showed, without its frames. See `VideoId` and `Video`."""

    times_s: tuple[float, ...]
    blank: bool
    rendering: int = 0
    doubt: str = ""
    sampler: int = 1
    """The `SAMPLER_VERSION` that found these. A run's store may hold an earlier one's, or
    `EXPECTED` for a clip that had not been decoded."""


def cached_frames(video_id: VideoId) -> Video | None:
    video = _cache().video(video_id)
    return video if video and video.id == video_id else None


def frames_of(data: bytes, video_id: VideoId) -> Video:
    """`video_id` must be that of `data`."""
    return _cache().video(video_id) or _decode(data, video_id)[0]


def facts_of(data: bytes, video_id: VideoId, *, quick: bool = False) -> ClipFacts:
    """Raises unless the clip decodes, or did when it was cached. If `quick`, a clip that looks
    sound is not decoded, and its facts are only those that are expected."""
    if cached := _cache().facts(video_id):
        return cached
    if quick and (times_s := expected_times(data, video_id.fps)):
        return ClipFacts(times_s, blank=False, sampler=EXPECTED)
    return _decode(data, video_id)[1]


def id_of(data: bytes, fps: float) -> VideoId:
    return VideoId(sha256(data), float(fps))


def _decode(data: bytes, video_id: VideoId) -> tuple[Video, ClipFacts]:
    video = sample_video(data, video_id.fps)
    facts = ClipFacts(
        video.times_s, is_blank(video), video.id.rendering, video.doubt, SAMPLER_VERSION
    )
    with suppress(OSError):
        _cache().put(video, facts)
    return video, facts


class _FrameCache:
    """An entry is a checksum, a line of JSON and then the JPEGs."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder, self._limit_bytes = folder, limit_bytes
        self._lock = threading.Lock()
        self._room_bytes = 0
        self._counted_s = -math.inf

    def facts(self, video_id: VideoId) -> ClipFacts | None:
        header = self._read(video_id, whole=False)[0]
        return _facts(header) if header else None

    def video(self, video_id: VideoId) -> Video | None:
        header, body = self._read(video_id, whole=True)
        if not header or zlib.crc32(body) != header["crc32"]:
            return None
        ends = [0, *accumulate(header["sizes"])]
        jpegs = tuple(body[start:end] for start, end in pairwise(ends))
        facts = _facts(header)
        return Video(
            replace(video_id, rendering=facts.rendering), jpegs, facts.times_s, facts.doubt
        )

    def put(self, video: Video, facts: ClipFacts) -> None:
        path, body = self._path(video.id), b"".join(video.jpegs)
        fields = {**asdict(facts), "sizes": [*map(len, video.jpegs)], "crc32": zlib.crc32(body)}
        header = json.dumps(fields).encode() + b"\n"
        content = _checksum(path, header) + header + body
        if not self._reserve(len(content)):
            return
        # No sync, since the checksum finds a file that a crash has cut short.
        scratch = path.with_name(f"{uuid.uuid4().hex}.frames")
        try:
            scratch.write_bytes(content)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)

    def _read(self, video_id: VideoId, *, whole: bool) -> tuple[dict[str, Any], bytes]:
        if not self._limit_bytes:
            return {}, b""
        path = self._path(video_id)
        try:
            with path.open("rb") as file:
                checksum, header = file.readline(), file.readline()
                body = file.read() if whole else b""
        except OSError:
            return {}, b""
        with suppress(OSError):
            os.utime(path)
        return json.loads(header) if checksum == _checksum(path, header) else {}, body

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
        versions = [_LAYOUT, SAMPLER_VERSION, av.__version__, PIL.__version__]
        return self._folder / f"{digest([video_id.sha256, video_id.fps, versions])}.frames"


_open = cache(_FrameCache)


def _cache() -> _FrameCache:
    return _open(cache_folder() / "frames", _limit_bytes())


def _facts(header: dict[str, Any]) -> ClipFacts:
    rest = (header[name] for name in ("blank", "rendering", "doubt", "sampler"))
    return ClipFacts(tuple(header["times_s"]), *rest)


def _checksum(path: Path, header: bytes) -> bytes:
    """Covers the name too, so that an entry cannot pass for another clip's."""
    return b"%08x\n" % zlib.crc32(path.name.encode() + header)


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
