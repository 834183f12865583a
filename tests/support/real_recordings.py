"""Real recordings, which are not part of the repository."""

from pathlib import Path

import av
import pytest

GOPRO = "max-heromode.mp4"
ARIA_GEN1 = "aria_unit_test_timecode_sequence_calib.vrs"
ARIA_GEN2 = "aria_gen2_unit_test_sequence_with_bluetooth.vrs"


def real_recording(name: str) -> Path:
    path = Path(__file__).resolve().parents[3] / "shared" / "media" / name
    if not path.is_file():
        pytest.skip(f"the real recording ../shared/media/{name} is absent")
    return path


def copy_streams(source: Path, path: Path, times: int = 1, movflags: str = "") -> Path:
    """The first video and audio streams, not encoded again, played `times` over."""
    options = {"movflags": movflags} if movflags else {}
    with av.open(str(source)) as original, av.open(str(path), "w", options=options) as copy:
        streams = [original.streams.video[0], *original.streams.audio[:1]]
        copies = {s: copy.add_stream_from_template(s, opaque=True) for s in streams}
        length_s = streams[0].duration * streams[0].time_base
        for lap in range(times):
            if lap:
                original.seek(0)
            for packet in original.demux(streams):
                if packet.size and 0 <= packet.pts * packet.time_base < length_s:
                    shift = round(lap * length_s / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = copies[packet.stream]
                    copy.mux(packet)
    return path
