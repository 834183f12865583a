"""Cuts from a remote MP4. FFmpeg reads it as a file, so it can never be given a hole."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from av.container import InputContainer
from av.stream import Stream

from stou.clips.mp4 import Corrections, cut_mp4, mp4_corrections, open_mp4
from stou.clips.remote_file import RemoteFile, merged
from stou.media.encoder import Cut
from stou.media.player import video_of
from stou.suite.timestamps import Window

_MARGIN_S = 0.5
_LEAST_READ_BYTES, _MOST_READ_BYTES = 2**15, 2**20
_MOST_INDEX_BYTES = 2**28
_MOST_BOXES = 16


class RemoteMp4:
    def __init__(self, remote: RemoteFile) -> None:
        self._file = _CachingFile(remote)
        self._file.fetch(self._index_span(remote))

    def bytes_for(self, window: Window) -> int:
        """What the window adds to the bytes fetched so far."""
        return sum(len(gap) for span in self._spans(window) for gap in self._file.missing(span))

    def cut(self, window: Window) -> tuple[Cut, Corrections]:
        # These spans only save requests: whatever else FFmpeg reads is fetched then.
        for span in self._spans(window):
            self._file.fetch(span)
        with self._file.reading():
            cut = cut_mp4(self._file, window.start_s, window.end_s)
        with self._file.reading():
            return cut, mp4_corrections(self._file)

    def _index_span(self, remote: RemoteFile) -> range:
        """Where the `moov` box lies, found by stepping from one box's header to the next."""
        at = 0
        for _ in range(_MOST_BOXES):
            size, name, long_size = struct.unpack(">I4sQ", remote.read(at, at + 16).ljust(16))
            size = long_size if size == 1 else size
            if name == b"moov":
                return range(at, at + min(size, _MOST_INDEX_BYTES))
            if size < 8 or (at := at + size) >= remote.size:
                break
        return range(0)

    def _spans(self, window: Window) -> list[range]:
        with self._file.reading(), open_mp4(self._file) as container:
            return merged(_sample_spans(container, window))


def _sample_spans(container: InputContainer, window: Window) -> Iterator[range]:
    """Of every track, from the keyframe before the window to just past its end."""

    def place(stream: Stream, time_s: float, any_frame: bool) -> int:
        ticks = int(Fraction(time_s) / (stream.time_base or 1))
        return max(0, stream.index_entries.search_timestamp(ticks, any_frame=any_frame))

    video, zero_s = video_of(container), (container.start_time or 0) / 10**6
    if not len(video.index_entries):
        return
    keyframe = video.index_entries[place(video, zero_s + window.start_s - _MARGIN_S, False)]
    first_s = float(keyframe.timestamp * (video.time_base or 1))
    for stream in container.streams:
        last = place(stream, zero_s + window.end_s + _MARGIN_S, True)
        for entry in stream.index_entries[place(stream, first_s, True) : last + 1]:
            yield range(entry.pos, entry.pos + entry.size)


class _CachingFile(io.RawIOBase):
    """Fetches what is read, and keeps it in memory."""

    def __init__(self, remote: RemoteFile) -> None:
        self._remote = remote
        self._pieces: dict[range, bytes] = {}
        self._at = 0
        self._last_read = range(0)
        self._failure: Exception | None = None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Raises what went wrong in a read. FFmpeg took that for the end of the file."""
        self._at = 0
        try:
            yield
        finally:
            if self._failure:
                raise self._failure

    def missing(self, span: range) -> list[range]:
        gaps, at, stop = [], span.start, min(span.stop, self._remote.size)
        for piece in sorted(self._pieces, key=lambda piece: piece.start):
            gaps.append(range(at, min(piece.start, stop)))
            at = max(at, piece.stop)
        return [gap for gap in [*gaps, range(at, stop)] if gap]

    def fetch(self, span: range) -> None:
        for gap in self.missing(span):
            self._pieces[gap] = self._remote.read(gap.start, gap.stop)

    def readinto(self, buffer: Any) -> int:
        at = self._at
        if self._failure or not 0 <= at < self._remote.size:
            return 0
        if not any(at in piece for piece in self._pieces):
            ahead = 2 * len(self._last_read) if at == self._last_read.stop else 0
            size = min(max(ahead, _LEAST_READ_BYTES), _MOST_READ_BYTES)
            self._last_read = self.missing(range(at, at + size))[0]
            try:
                self.fetch(self._last_read)
            except Exception as error:
                self._failure = error
                return 0
        piece = next(piece for piece in self._pieces if at in piece)
        data = memoryview(self._pieces[piece])[at - piece.start :][: len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._remote.size)[whence]
        return self._at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
