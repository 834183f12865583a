import io
from fractions import Fraction

import av
import numpy as np
import pytest
from support.numbered import numbers_in, onset_s, pictures_in, sound_in, write_numbered_mp4
from support.real_recordings import GOPRO, real_recording

from stou.clips.mp4 import cut_mp4
from stou.errors import MediaError


@pytest.fixture(scope="module", params=["libx264", "libvpx-vp9"])
def recording(request, tmp_path_factory):
    return write_numbered_mp4(tmp_path_factory.mktemp("mp4") / "a.mp4", codec=request.param)


@pytest.mark.parametrize(
    ("start_s", "end_s", "first", "count"),
    [
        (0, 1, 0, 30),
        (0.4, 1.4, 12, 30),  # 1.4 - 0.4 is just under 1 in floating point
        (0.8, 1.8, 24, 30),  # on a keyframe
        (0.79, 1.29, 23, 15),  # just before one
        (1.06, 4.06, 31, 90),  # nearer to frame 32, but 31 is still on screen
        (4.1, 4.6, 123, 15),  # 4.1 * 30 is just under 123
        (4, 5, 120, 30),
    ],
)
def test_first_frame_and_count(recording, start_s, end_s, first, count):
    cut = cut_mp4(recording, start_s, end_s)
    assert numbers_in(cut.mp4) == list(range(first, first + count))
    assert (cut.frames, cut.frozen_s) == (count, 0)


def test_the_same_window_gives_the_same_bytes(recording):
    assert cut_mp4(recording, 1, 2).mp4 == cut_mp4(recording, 1, 2).mp4


def test_an_end_just_past_the_recording_stops_at_its_last_frame(recording):
    assert numbers_in(cut_mp4(recording, 4, 5.3).mp4) == list(range(120, 150))


@pytest.mark.parametrize(("start_s", "end_s"), [(4, 7), (5.2, 5.6), (100, 105)])
def test_a_window_well_past_the_end_is_refused(recording, start_s, end_s):
    with pytest.raises(MediaError, match=r"ends at (5\.00|4\.97) s, but the clip runs from"):
        cut_mp4(recording, start_s, end_s)


def test_ntsc_rate(tmp_path):
    path = write_numbered_mp4(tmp_path / "a.mp4", fps=Fraction(30000, 1001))
    assert numbers_in(cut_mp4(path, 2, 4).mp4) == list(range(59, 119))


def test_open_groups_of_pictures_do_not_make_the_seek_land_late(tmp_path):
    options = {"x264-params": "open-gop=1:bframes=5:b-adapt=0:scenecut=0"}
    path = write_numbered_mp4(tmp_path / "a.mp4", options=options, audio_start_s=None)
    for first in range(42, 50):
        assert numbers_in(cut_mp4(path, (first + 0.5) / 30, first / 30 + 0.2).mp4)[0] == first


def test_only_the_window_is_decoded(tmp_path):
    path = write_numbered_mp4(tmp_path / "a.mp4", range(300))
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        for packet in container.demux(video=0):
            if packet.size and not 4 <= packet.pts * packet.time_base < 8:
                data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)
    assert numbers_in(cut_mp4(path, 5, 7).mp4) == list(range(150, 210))
    with pytest.raises(MediaError, match="download it again"):
        cut_mp4(path, 7, 9)


@pytest.mark.parametrize(("audio_start_s", "rate_hz"), [(0, 48_000), (0, 32_000), (1.7, 44_100)])
def test_sound_stays_in_step(tmp_path, audio_start_s, rate_hz):
    path = write_numbered_mp4(
        tmp_path / "a.mp4", range(90), audio_start_s=audio_start_s, audio_rate_hz=rate_hz
    )
    samples, rate_hz = sound_in(cut_mp4(path, 1.5, 2.5).mp4)
    assert onset_s(samples[0], rate_hz) == pytest.approx(0.5, abs=0.003)
    assert samples.shape[1] / rate_hz == pytest.approx(1, abs=0.03)


def test_no_audio(tmp_path):
    cut = cut_mp4(write_numbered_mp4(tmp_path / "a.mp4", audio_start_s=None), 1, 2)
    assert numbers_in(cut.mp4) == list(range(30, 60))
    assert sound_in(cut.mp4) is None


def test_video_that_starts_late_is_counted_from_the_sound(tmp_path):
    path = write_numbered_mp4(tmp_path / "a.mp4", range(90), video_start_s=0.5)
    assert numbers_in(cut_mp4(path, 1, 2).mp4) == list(range(15, 45))
    assert numbers_in(cut_mp4(path, 0.4, 0.6).mp4) == [0, 0, 0, 0, 1, 2]


def test_missing_frames_do_not_shift_the_later_ones(tmp_path):
    path = write_numbered_mp4(tmp_path / "a.mp4", [*range(45), *range(90, 150)])
    assert numbers_in(cut_mp4(path, 3.5, 4).mp4) == list(range(105, 120))
    across = cut_mp4(path, 1, 3.5)
    assert numbers_in(across.mp4) == [*range(30, 45), *[44] * 45, *range(90, 105)]
    assert across.frozen_s == 1.5
    assert numbers_in(cut_mp4(path, 2.9, 3.1).mp4) == [44, 44, 44, 90, 91, 92]


@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
def test_odd_sizes_lose_one_line(tmp_path, codec):
    path = write_numbered_mp4(tmp_path / "a.mp4", range(30), size=(145, 65), codec=codec)
    cut = cut_mp4(path, 0.5, 1)
    assert numbers_in(cut.mp4) == list(range(15, 30))
    assert pictures_in(cut.mp4)[0].shape == (64, 144, 3)
    with av.open(io.BytesIO(cut.mp4)) as container:
        assert container.streams.video[0].pix_fmt == "yuv420p"


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_rotation_tags_are_applied(tmp_path, rotation):
    path = write_numbered_mp4(tmp_path / "a.mp4", range(30), rotation=rotation)
    assert numbers_in(cut_mp4(path, 0.5, 1).mp4) == list(range(15, 30))


def test_a_download_that_was_cut_off(tmp_path):
    path = write_numbered_mp4(tmp_path / "a.mp4", audio_start_s=None)
    with av.open(str(path)) as container:
        end = next(p.pos for p in container.demux(video=0) if p.dts * p.time_base > 3)
    path.write_bytes(path.read_bytes()[:end])
    assert numbers_in(cut_mp4(path, 1, 2).mp4) == list(range(30, 60))
    for start_s in (2.5, 4):
        with pytest.raises(MediaError, match="is cut off"):
            cut_mp4(path, start_s, start_s + 1)


@pytest.mark.parametrize("content", [b"", b"<html>403", b"ffconcat version 1.0\nfile real.mp4\n"])
def test_other_files_named_mp4_are_refused(tmp_path, content):
    write_numbered_mp4(tmp_path / "real.mp4", range(30))
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(MediaError, match="cannot be decoded"):
        cut_mp4(tmp_path / "a.mp4", 0, 0.5)


def test_a_real_full_range_recording_keeps_its_frames_and_colours():
    path = real_recording(GOPRO)
    cut = cut_mp4(path, 2, 3)
    with av.open(str(path)) as container:
        frames = zip(range(61), container.decode(video=0), strict=False)
        originals = [frame.to_ndarray(format="rgb24") for index, frame in frames if index >= 58]
    first = pictures_in(cut.mp4)[0].astype(float)
    errors = [np.abs(first - original).mean() for original in originals]
    assert (cut.frames, np.argmin(errors)) == (30, 1)
    assert errors[1] < 3
    assert first.std() == pytest.approx(originals[1].std(), rel=0.01)
