"""The cutters against moviepy 2.2.1 and projectaria-tools' converter, on the same windows."""

from fractions import Fraction

import numpy as np
import pytest
from support.aria import NS, ORIGIN_NS, needs_aria, write_numbered_vrs
from support.numbered import numbers_in, pictures_in, read_number, write_numbered_mp4
from support.real_recordings import ARIA_GEN1, ARIA_GEN2, GOPRO, copy_streams, real_recording

from stou.clips.mp4 import cut_mp4
from stou.clips.vrs import AriaRecording

pytestmark = pytest.mark.slow

WINDOWS = [(0, 1), (0.4, 1.4), (0.79, 2.3), (1.06, 4.06), (2.017, 3.5), (4.1, 4.6), (3.333, 4.9)]


@pytest.fixture(scope="module")
def moviepy():
    return pytest.importorskip("moviepy", reason="moviepy is absent; see `make test-full`")


@pytest.fixture(scope="module")
def converter(moviepy):
    from projectaria_tools.tools.vrs_to_mp4.vrs_to_mp4_utils import Vrs2Mp4Converter

    return Vrs2Mp4Converter


def assert_agree(ours, theirs):
    """moviepy truncates its frame count in floating point, so it may be one short."""
    assert 0 <= len(ours) - len(theirs) <= 1
    assert ours[: len(theirs)] == theirs


def moviepy_cut(moviepy, source, start_s, end_s):
    out = source.with_name("moviepy.mp4")
    with moviepy.VideoFileClip(str(source)) as clip:
        clip.subclipped(start_s, end_s).write_videofile(str(out), audio=False, logger=None)
    return out.read_bytes()


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"codec": "libvpx-vp9"},
        {"fps": Fraction(30000, 1001)},
        {"fps": 25, "audio_start_s": None},
        {"audio_start_s": 0.3},
        {"size": (145, 65), "codec": "libvpx-vp9"},
        {"rotation": 90},
        {"rotation": 180},
        {"rotation": -90},
    ],
    ids=str,
)
def test_same_frames_as_moviepy(moviepy, tmp_path, kind):
    source = write_numbered_mp4(tmp_path / "a.mp4", **kind)
    for window in WINDOWS:
        theirs = numbers_in(moviepy_cut(moviepy, source, *window))
        assert_agree(numbers_in(cut_mp4(source, *window).mp4), theirs)


@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
@pytest.mark.parametrize("audio_start_s", [0, 0.2, None])
@pytest.mark.parametrize("video_start_s", [0.01, 0.021, 0.5])
def test_same_first_frame_as_moviepy_when_video_starts_late(
    moviepy, tmp_path, codec, video_start_s, audio_start_s
):
    source = write_numbered_mp4(
        tmp_path / "a.mp4", codec=codec, video_start_s=video_start_s, audio_start_s=audio_start_s
    )
    for start_s, end_s in WINDOWS:
        with moviepy.VideoFileClip(str(source), audio=False) as clip:
            clip.reader.initialize(start_s)  # as for any window that it has to seek to
            theirs = read_number(clip.get_frame(start_s))
        assert numbers_in(cut_mp4(source, start_s, end_s).mp4)[0] == theirs, start_s


def test_same_first_frame_as_moviepy_in_a_real_recording(moviepy, tmp_path):
    source = real_recording(GOPRO)
    # moviepy fails on what FFmpeg prints about a GoPro's data tracks.
    plain = copy_streams(source, tmp_path / "plain.mp4")
    with moviepy.VideoFileClip(str(plain), audio=False) as clip:
        for start_s in (1.5, 4.27, 8):
            ours = pictures_in(cut_mp4(source, start_s, start_s + 0.2).mp4)[0].astype(float)
            around = [clip.get_frame(start_s + step / clip.fps) for step in (-1, 0, 1)]
            assert np.argmin([np.abs(ours - theirs).mean() for theirs in around]) == 1


@needs_aria
@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"fps": 10},
        {"fps": 30, "first_frame_s": 0.21},
        {"audio": False},
        {"calibrated": False},
        {"indices": [*range(22), *range(27, 160)]},
    ],
    ids=lambda kind: ",".join(kind),
)
def test_same_frames_as_the_aria_converter(moviepy, converter, tmp_path, kind):
    source = write_numbered_vrs(tmp_path / "a.vrs", **{"indices": range(160), **kind})
    ours, theirs = AriaRecording(source), converter(str(source))
    assert ours.origin_ns == theirs.start_timestamp_ns_ == pytest.approx(ORIGIN_NS, abs=NS)
    whole = moviepy.VideoClip(theirs.make_frame, duration=theirs.duration_ns() / NS)
    for window in WINDOWS:
        frames = whole.subclipped(*window).iter_frames(theirs.video_fps())
        cut = ours.cut(*(ours.origin_ns + round(time_s * NS) for time_s in window))
        assert_agree(numbers_in(cut.mp4), [read_number(frame) for frame in frames])


@needs_aria
@pytest.mark.parametrize("name", [ARIA_GEN1, ARIA_GEN2])
def test_same_picture_as_the_aria_converter_in_real_recordings(converter, name):
    source = real_recording(name)
    ours = AriaRecording(source)
    picture = pictures_in(ours.cut(ours.origin_ns, ours.origin_ns + NS // 10).mp4)[0]
    assert np.abs(picture.astype(np.int16) - converter(str(source)).make_frame(0)).mean() < 4
