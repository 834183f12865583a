"""Writes Aria Gen 1 recordings, which no published package can."""

import heapq
import io
import json
import struct
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.numbered import numbered_picture

needs_aria = pytest.mark.skipif(
    find_spec("projectaria_tools") is None, reason="projectaria-tools (the aria extra) is absent"
)

NS = 10**9
ORIGIN_NS = 987_654_321_012_345
AUDIO_RATE_HZ = 48_000
MICROPHONES = 7

_BLOCK = 2048
_CONFIGURATION, _DATA = 2, 3
_FILE_HEADER = struct.Struct("<8sQIIqqq24x8s")
_RECORD_HEADER = struct.Struct("<IIiIdHB5x")
_C_TYPES = {"B": "uint8_t", "I": "uint32_t", "Q": "uint64_t", "q": "int64_t", "d": "double"}
_GEN1 = {
    "DeviceClassInfo": {"DeviceClass": "Aria", "BuildVersion": "DVT-S"},
    "OriginSpecification": {"Type": "Custom", "ChildLabel": "camera-slam-left"},
}


@dataclass(frozen=True, order=True)
class _Record:
    time_s: float
    stream: int
    kind: int
    body: bytes


@dataclass(frozen=True)
class _Stream:
    number: int
    name: str
    content: str
    configuration: dict[str, tuple[str, float]]
    """Each field's `struct` code and value."""
    data: dict[str, str]
    vectors: tuple[str, ...] = ()

    @property
    def id(self) -> bytes:
        return struct.pack("<iH", self.number, 1)

    def description(self) -> bytes:
        codes = {name: code for name, (code, _) in self.configuration.items()}
        tags = {
            "VRS_Original_Recordable_Name": self.name,
            "VRS_Recordable_Flavor": "device/aria",
            "RF:Configuration:2": "data_layout",
            "RF:Data:2": f"data_layout+{self.content}",
            "DL:Configuration:2:0": _data_layout(codes),
            "DL:Data:2:0": _data_layout(self.data, self.vectors),
        }
        return self.id + _tags({}) + _tags(tags)

    def first_record(self) -> _Record:
        codes, values = zip(*self.configuration.values(), strict=True)
        return _Record(0, self.number, _CONFIGURATION, struct.pack("<" + "".join(codes), *values))


def write_vrs(
    path: Path,
    jpegs: Iterable[tuple[int, bytes]],
    size: tuple[int, int],
    fps: float,
    sound: np.ndarray | None = None,
    calibrated: bool = True,
    lag_s: float = 0,
) -> Path:
    """`jpegs` by device time. `sound` has a column per microphone and starts at `ORIGIN_NS`.

    The index gives each frame a time that is `lag_s` after its own.
    """
    camera = _Stream(
        214,
        "RGB Camera Class",
        "image/jpg",
        {
            "camera_id": ("I", 3),
            "nominal_rate": ("d", fps),
            "image_width": ("I", size[0]),
            "image_height": ("I", size[1]),
        },
        {"frame_number": "Q", "capture_timestamp_ns": "q"},
    )
    microphones = _Stream(
        231,
        "Stereo Audio Class",
        f"audio/pcm/int32le/channels={MICROPHONES}/rate={AUDIO_RATE_HZ}",
        {
            "stream_id": ("I", 0),
            "audio_channel_count": ("B", MICROPHONES),
            "audio_sample_rate": ("I", AUDIO_RATE_HZ),
            "audio_sample_format": ("B", 13),
        },
        {"audio_muted": "B"},
        ("capture_timestamps_ns",),
    )
    streams = [camera] if sound is None else [camera, microphones]
    images = (
        _Record(ns / NS + lag_s, camera.number, _DATA, struct.pack("<Qq", number, ns) + jpeg)
        for number, (ns, jpeg) in enumerate(jpegs)
    )
    blocks = [] if sound is None else _sound_records(microphones, sound)
    records = heapq.merge([stream.first_record() for stream in streams], images, blocks)
    tags = {"device_type": "Aria"} | ({"calib_json": json.dumps(_GEN1)} if calibrated else {})
    _write_file(path, streams, tags, records)
    return path


def write_numbered_vrs(
    path: Path,
    indices: Iterable[int] = range(80),
    *,
    fps: int = 20,
    first_frame_s: float = 0.012,
    audio: bool = True,
    beep_s: float = 2,
    calibrated: bool = True,
    damaged: Iterable[int] = (),
) -> Path:
    """Frame `i` comes `first_frame_s + i / fps` after `ORIGIN_NS`, lying on its side if Gen 1.

    From `beep_s` on, microphone `m` hears a tone of 500 * (m + 1) Hz.
    """
    indices, damaged = list(indices), set(damaged)
    jpegs = []
    for index in indices:
        picture = np.rot90(numbered_picture(index), 1 if calibrated else 0)
        jpeg = b"not an image" if index in damaged else as_jpeg(picture, 95)
        jpegs.append((ORIGIN_NS + round((first_frame_s + index / fps) * NS), jpeg))
    times_s = np.arange((indices[-1] + 1) * AUDIO_RATE_HZ // fps)[:, None] / AUDIO_RATE_HZ
    tones = 0.5 * np.sin(2 * np.pi * 500 * np.arange(1, MICROPHONES + 1) * times_s)
    sound = tones * (times_s >= beep_s) if audio else None
    return write_vrs(path, jpegs, picture.shape[1::-1], fps, sound, calibrated)


def as_jpeg(picture: np.ndarray, quality: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _sound_records(stream: _Stream, sound: np.ndarray) -> Iterator[_Record]:
    for first in range(0, len(sound) - _BLOCK + 1, _BLOCK):
        stamps_ns = ORIGIN_NS + np.arange(first, first + _BLOCK, dtype="<i8") * NS // AUDIO_RATE_HZ
        pcm = (sound[first : first + _BLOCK].astype(float) * (2**31 - 1)).astype("<i4")
        body = struct.pack("<BII", 0, 0, stamps_ns.nbytes) + stamps_ns.tobytes() + pcm.tobytes()
        yield _Record(int(stamps_ns[0]) / NS, stream.number, _DATA, body)


def _write_file(
    path: Path, streams: list[_Stream], tags: dict[str, str], records: Iterable[_Record]
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        size = 0

        def append(type_id: int, instance: int, time_s: float, kind: int, body: bytes) -> None:
            nonlocal size
            previous, size = size, _RECORD_HEADER.size + len(body)
            file.write(_RECORD_HEADER.pack(size, previous, type_id, 2, time_s, instance, kind))
            file.write(body)

        file.seek(_FILE_HEADER.size)
        description = _counted([stream.description() for stream in streams]) + _tags(tags)
        append(2, 0, sys.float_info.max, _DATA, description)
        records_at, entries = file.tell(), []
        for record in records:
            append(record.stream, 1, record.time_s, record.kind, record.body)
            entries.append(
                struct.pack("<dIBiH", record.time_s, size, record.kind, record.stream, 1)
            )
        index_at = file.tell()
        index = _counted([stream.id for stream in streams]) + _counted(entries)
        append(1, 0, sys.float_info.max, _DATA, index)
        file.seek(0)
        sizes = (_FILE_HEADER.size, _RECORD_HEADER.size)
        offsets = (index_at, _FILE_HEADER.size, records_at)
        file.write(_FILE_HEADER.pack(b"VisionRe", 1, *sizes, *offsets, b"cordVRS1"))


def _data_layout(codes: dict[str, str], vectors: tuple[str, ...] = ()) -> str:
    fields: list[dict[str, object]] = [
        {
            "name": name,
            "type": f"DataPieceValue<{_C_TYPES[code]}>",
            "offset": struct.calcsize("<" + "".join(list(codes.values())[:place])),
        }
        for place, (name, code) in enumerate(codes.items())
    ]
    for place, name in enumerate(vectors):
        fields.append({"name": name, "type": "DataPieceVector<int64_t>", "index": place})
    return json.dumps({"data_layout": fields})


def _counted(items: list[bytes]) -> bytes:
    return len(items).to_bytes(4, "little") + b"".join(items)


def _tags(tags: dict[str, str]) -> bytes:
    return _counted([_string(key) + _string(value) for key, value in tags.items()])


def _string(text: str) -> bytes:
    return len(text.encode()).to_bytes(4, "little") + text.encode()
