import io
from fractions import Fraction

import av
import numpy as np
import pytest
from support.suites import clip_bytes, frame_index

from stou.errors import MediaError
from stou.media.frames import sample_video


def remuxed(data, path, options=None, shift=0, rotation=0):
    with av.open(io.BytesIO(data)) as source, av.open(path, "w", options=options) as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        if rotation:
            stream.set_display_rotation(rotation)
        for packet in source.demux():
            if packet.size:
                packet.stream, packet.pts, packet.dts = (
                    stream,
                    packet.pts + shift,
                    packet.dts + shift,
                )
                copy.mux(packet)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("frames", "rate", "fps", "indices"),
    [
        (150, 30, 1, [0, 30, 60, 90, 120]),
        (151, 30, 1, [0, 30, 60, 90, 120, 150]),
        (150, Fraction(30000, 1001), 0.5, [0, 60, 120]),
        (9, 30, 1, [0]),
        (1, 30, 1, [0]),
        (3, 1, 4, [0, 1, 2]),
    ],
)
def test_frames_are_taken_at_each_step_from_zero(frames, rate, fps, indices):
    video = sample_video(clip_bytes(frames, rate), fps)
    assert [frame_index(jpeg) for jpeg in video.jpegs] == indices
    assert video.times_s == tuple(round(float(index / rate), 3) for index in indices)


def test_time_counts_from_the_first_frame(tmp_path):
    late = remuxed(clip_bytes(60, 30), tmp_path / "late.mp4", shift=7000)
    assert [frame_index(jpeg) for jpeg in sample_video(late, 1).jpegs] == [0, 30]


def test_a_rotation_tag_is_applied(tmp_path):
    [image] = sample_video(remuxed(clip_bytes(1), tmp_path / "r.mp4", rotation=90), 1).images()
    [plain] = sample_video(clip_bytes(1), 1).images()
    assert np.abs(np.rot90(np.asarray(plain, int)) - np.asarray(image, int)).mean() < 3


def test_a_clip_cut_off_at_any_byte_is_an_error(tmp_path):
    whole = remuxed(clip_bytes(30, 10), tmp_path / "a.mp4", {"movflags": "faststart"})
    assert len(sample_video(whole, 1).jpegs) == 3
    for size in range(1, len(whole) - 1, 3):
        with pytest.raises(MediaError):
            sample_video(whole[:size], 1)


def test_a_whole_recording_is_refused():
    with pytest.raises(MediaError, match="longer than 120 s"):
        sample_video(clip_bytes(130, 1), 1)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    (tmp_path / "other.mp4").write_bytes(clip_bytes())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(MediaError):
        sample_video(b"ffconcat version 1.0\nfile other.mp4\n", 1)


def test_real_footage_gives_a_frame_each_second(footage):
    video = sample_video(footage.read_bytes(), 1)
    assert video.times_s == pytest.approx(range(11), abs=0.02)
    assert {image.size for image in video.images()} == {(848, 480)}
