"""Copies the records that a window needs from a remote Aria recording into a short VRS file.

projectaria-tools opens only paths. A sparse copy would do too, but its holes read as frozen
frames, and exFAT and Windows would fill them with gigabytes of zeros.
"""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stou.clips.remote_file import RemoteFile, WholeNeededError, merged
from stou.clips.vrs import CAMERA, MAGIC, MICROPHONES, UNREADABLE, AriaRecording, span_ns
from stou.errors import MediaError
from stou.suite.timestamps import Window

_MARGIN_S = 0.5
_DATA = 3
_UNCOMPRESSED, _ZSTD = 0, 2
_MOST_INDEX_BYTES = 2**30
_FILE_HEADER = struct.Struct("<8sQIIqqq32s")
# Size, previous size, stream type, format version, time, instance, kind, compression, full size.
_RECORD_HEADER = struct.Struct("<IIiIdHBBI")
_ENTRY = np.dtype(
    [("time_s", "<f8"), ("size", "<u4"), ("kind", "u1"), ("type", "<i4"), ("instance", "<u2")]
)
_MISFIT = "its index does not fit its records"

_Places = NDArray[np.intp]
"""Positions in the index."""


class RemoteVrs:
    def __init__(self, remote: RemoteFile) -> None:
        self._remote = remote
        header = remote.read(0, _FILE_HEADER.size)
        if not header.startswith(MAGIC) or len(header) < _FILE_HEADER.size:
            raise MediaError(UNREADABLE)
        self._header = _FILE_HEADER.unpack(header)
        *sizes, index_at, description_at, records_at = self._header[2:7]
        if sizes != [_FILE_HEADER.size, _RECORD_HEADER.size] or records_at <= 0:
            raise WholeNeededError("its header is of an unknown version")
        self._index_header, index = self._record(index_at)
        self._stream_ids, self._entries = _parse_index(self._index_header, index)
        self._description = b"".join(self._record(description_at))
        self._stops = records_at + np.cumsum(self._entries["size"], dtype=np.int64)
        if (self._stops > remote.size).any() or (self._entries["size"] < _RECORD_HEADER.size).any():
            raise WholeNeededError(_MISFIT)
        self._streams = {stream: self._data_of(stream) for stream in (CAMERA, MICROPHONES)}

    def bytes_for(self, window: Window) -> int:
        """What the window adds to the bytes fetched so far."""
        return sum(map(len, merged(map(self._span, self._needed(window)))))

    def excerpt(self, window: Window, path: Path) -> AriaRecording:
        """Written to `path`, and checked to hold every frame and sound of the window."""
        self._write(self._needed(window), path)
        aria = AriaRecording(path)
        start_ns, end_ns = span_ns(window, aria.origin_ns)
        # The records were chosen by the index's times, but a clip is cut by those inside them.
        for stream, places in self._streams.items():
            if run := self._run(stream, window):
                kept = sorted({0, *run, len(places) - 1})
                times_ns = dict(zip(kept, aria.device_times_ns(stream), strict=False))
                if not (
                    len(times_ns) == len(kept)
                    and (run[0] == 0 or 0 <= times_ns[run[0]] <= start_ns)
                    and (run[-1] == kept[-1] or times_ns[run[-1]] >= end_ns)
                ):
                    raise WholeNeededError("the records that its index names miss the window")
        return aria

    def _record(self, at: int) -> tuple[bytes, bytes]:
        if not 0 < at <= self._remote.size - _RECORD_HEADER.size:
            raise WholeNeededError("it has no index")
        header = self._remote.read(at, at + _RECORD_HEADER.size)
        if (size := _RECORD_HEADER.unpack(header)[0]) > _MOST_INDEX_BYTES:
            raise WholeNeededError(_MISFIT)
        return header, self._remote.read(at + len(header), at + size)

    def _data_of(self, stream: int) -> _Places:
        """In order of time."""
        e = self._entries
        places = np.flatnonzero((e["type"] == stream) & (e["instance"] == 1) & (e["kind"] == _DATA))
        return places[np.argsort(e["time_s"][places], kind="stable")]

    def _run(self, stream: int, window: Window) -> range:
        """Which of the stream's records lie near the window, with one more on either side."""
        times_s = self._entries["time_s"][self._streams[stream]]
        if not len(times_s):
            return range(0)
        first = next(self._streams[s][0] for s in (MICROPHONES, CAMERA) if len(self._streams[s]))
        start_ns, end_ns = span_ns(window, round(self._entries["time_s"][first] * 1e9))
        start, stop = np.searchsorted(
            times_s, [start_ns / 1e9 - _MARGIN_S, end_ns / 1e9 + _MARGIN_S]
        )
        # Gen 2 frames build on earlier ones, and the index does not say which are keyframes.
        from_first = stream == CAMERA and b"image/video" in self._description
        return range(0 if from_first else max(0, start - 1), min(stop + 1, len(times_s)))

    def _needed(self, window: Window) -> _Places:
        """The reader also wants all settings, and takes a stream's span from its two ends."""
        chosen = [np.flatnonzero(self._entries["kind"] != _DATA)]
        for stream, places in self._streams.items():
            run = self._run(stream, window)
            chosen += [places[:1], places[run.start : run.stop], places[-1:]]
        return np.unique(np.concatenate(chosen))

    def _span(self, place: int) -> range:
        stop = int(self._stops[place])
        return range(stop - int(self._entries["size"][place]), stop)

    def _write(self, places: _Places, path: Path) -> None:
        entries = self._entries[places]
        index = self._stream_ids + struct.pack("<I", len(entries)) + entries.tobytes()
        fields = _RECORD_HEADER.unpack(self._index_header)[1:7]
        index = _RECORD_HEADER.pack(_RECORD_HEADER.size + len(index), *fields, 0, 0) + index
        index_at = _FILE_HEADER.size + len(self._description)
        offsets = (index_at, _FILE_HEADER.size, index_at + len(index))
        requests = iter(merged(map(self._span, places)))
        request, data = range(0), b""
        with path.open("wb") as file:
            file.write(_FILE_HEADER.pack(*self._header[:4], *offsets, self._header[7]))
            file.write(self._description + index)
            for span, entry in zip(map(self._span, places), entries.tolist(), strict=True):
                if span.start not in request:
                    request = next(requests)
                    data = self._remote.read(request.start, request.stop)
                record = data[span.start - request.start : span.stop - request.start]
                size, _, stream, _, time_s, instance, kind, *_ = _RECORD_HEADER.unpack_from(record)
                if (time_s, size, kind, stream, instance) != entry:
                    raise WholeNeededError(_MISFIT)
                file.write(record)


def _parse_index(header: bytes, body: bytes) -> tuple[bytes, NDArray[np.void]]:
    """The list of streams as it is stored, and an entry for each record, in the file's order."""
    import zstandard

    _, _, _, version, _, _, _, compression, _ = _RECORD_HEADER.unpack(header)
    if version != 2 or compression not in (_UNCOMPRESSED, _ZSTD):
        raise WholeNeededError("its index is of an unknown version")
    try:
        count_at = 4 + 6 * struct.unpack_from("<I", body)[0]
        (count,) = struct.unpack_from("<I", body, count_at)
        entries = body[count_at + 4 :]
        if compression == _ZSTD:  # padding may follow the frame
            size = min(count * _ENTRY.itemsize, _MOST_INDEX_BYTES)
            entries = zstandard.ZstdDecompressor().stream_reader(entries).read(size)
        return body[:count_at], np.frombuffer(entries, _ENTRY, count)
    except (struct.error, ValueError, zstandard.ZstdError):
        raise WholeNeededError("its index cannot be read") from None
