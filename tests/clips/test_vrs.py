import numpy as np
import pytest
from support.aria import NS, ORIGIN_NS, needs_aria, write_numbered_vrs
from support.numbered import numbers_in, onset_s, pictures_in, sound_in
from support.real_recordings import ARIA_GEN1, ARIA_GEN2, real_recording

from stou.clips.vrs import AriaRecording
from stou.errors import MediaError

pytestmark = needs_aria


def cut(path, start_s, end_s):
    return AriaRecording(path).cut(ORIGIN_NS + round(start_s * NS), ORIGIN_NS + round(end_s * NS))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_numbered_vrs(tmp_path_factory.mktemp("vrs") / "a.vrs")


@pytest.mark.parametrize(
    ("start_s", "end_s", "first", "count"),
    [(0, 1, 0, 20), (0.4, 1.4, 8, 20), (1.036, 3.036, 20, 40), (1.038, 3.038, 21, 40)],
)
def test_starts_on_the_nearest_frame_upright(recording, start_s, end_s, first, count):
    assert numbers_in(cut(recording, start_s, end_s).mp4) == list(range(first, first + count))


@pytest.mark.parametrize("fps", [10, 15, 30])
def test_runs_at_the_nominal_rate(tmp_path, fps):
    path = write_numbered_vrs(tmp_path / "a.vrs", range(3 * fps), fps=fps, audio=False)
    assert numbers_in(cut(path, 1, 2).mp4) == list(range(fps, 2 * fps))


def test_sound_is_channels_0_and_2_in_step_and_without_gain(recording):
    samples, rate_hz = sound_in(cut(recording, 1.517, 3.017).mp4)
    assert onset_s(samples[0], rate_hz) == pytest.approx(0.483, abs=0.002)
    tones = samples[:, rate_hz // 2 : rate_hz * 3 // 2]
    assert list(np.abs(np.fft.rfft(tones)).argmax(axis=1)) == [500, 1500]
    assert tones.std(axis=1) == pytest.approx([0.5 / 2**0.5] * 2, rel=0.03)


def test_the_origin_is_the_first_sound_or_else_the_first_frame(recording, tmp_path):
    silent = write_numbered_vrs(tmp_path / "a.vrs", audio=False)
    assert AriaRecording(recording).origin_ns == pytest.approx(ORIGIN_NS, abs=2)
    assert AriaRecording(silent).origin_ns == ORIGIN_NS + 12_000_000
    assert sound_in(cut(silent, 1, 2).mp4) is None


def test_without_calibration_nothing_is_rotated(tmp_path):
    path = write_numbered_vrs(tmp_path / "a.vrs", calibrated=False, audio=False)
    assert numbers_in(cut(path, 1, 1.2).mp4) == [20, 21, 22, 23]


def test_gaps_fill_from_both_sides(tmp_path):
    path = write_numbered_vrs(tmp_path / "a.vrs", [*range(22), *range(26, 40)], audio=False)
    assert numbers_in(cut(path, 1, 1.4).mp4) == [20, 21, 21, 21, 26, 26, 26, 27]


def test_unreadable_images_are_replaced_and_others_never_read(tmp_path):
    damaged = [*range(1, 21), 23, *range(25, 79)]
    path = write_numbered_vrs(tmp_path / "a.vrs", damaged=damaged, audio=False)
    assert numbers_in(cut(path, 1, 1.25).mp4) == [21, 21, 22, 22, 24]
    with pytest.raises(MediaError, match="no readable frame"):
        cut(path, 2, 3)


def test_the_last_frame_repeats_just_past_the_end(recording):
    assert numbers_in(cut(recording, 3.9, 4.1).mp4) == [78, 79, 79, 79]


@pytest.mark.parametrize(("start_s", "end_s"), [(3, 6), (4.2, 4.8), (-50, -45)])
def test_a_window_outside_the_recording_is_refused(recording, start_s, end_s):
    with pytest.raises(MediaError, match="right, whole recording"):
        cut(recording, start_s, end_s)


def test_a_download_that_was_cut_off(recording, tmp_path):
    path = tmp_path / "half.vrs"
    path.write_bytes(recording.read_bytes()[: recording.stat().st_size // 2])
    assert numbers_in(cut(path, 0.5, 1).mp4) == list(range(10, 20))
    with pytest.raises(MediaError, match="whole recording"):
        cut(path, 1.5, 3.5)


@pytest.mark.parametrize("content", [b"", b"<html>403", b"VisionRe" + bytes(200)])
def test_other_files_named_vrs_are_refused(tmp_path, content):
    (tmp_path / "a.vrs").write_bytes(content)
    with pytest.raises(MediaError, match="cannot be read as an Aria recording"):
        AriaRecording(tmp_path / "a.vrs")


@pytest.mark.parametrize(
    ("name", "turns", "length_ns", "frames", "has_sound"),
    [(ARIA_GEN1, -1, 133_000_000, 4, False), (ARIA_GEN2, 0, 300_000_000, 3, True)],
)
def test_real_recordings(name, turns, length_ns, frames, has_sound):
    from projectaria_tools.core import data_provider, stream_id

    path = real_recording(name)
    aria = AriaRecording(path)
    clip = aria.cut(aria.origin_ns, aria.origin_ns + length_ns).mp4
    provider = data_provider.create_vrs_data_provider(str(path))
    stored = provider.get_image_data_by_index(stream_id.StreamId("214-1"), 0)[0].to_numpy_array()
    pictures = pictures_in(clip)
    assert len(pictures) == frames
    assert np.abs(pictures[0] - np.rot90(stored, turns).astype(np.int16)).mean() < 4
    assert (sound_in(clip) is not None) == has_sound


def test_a_real_gen2_window_that_starts_after_its_keyframe():
    aria = AriaRecording(real_recording(ARIA_GEN2))
    late = pictures_in(aria.cut(aria.origin_ns + NS // 5, aria.origin_ns + 3 * NS // 10).mp4)[0]
    whole = pictures_in(aria.cut(aria.origin_ns, aria.origin_ns + 3 * NS // 10).mp4)
    errors = [np.abs(late.astype(np.int16) - picture).mean() for picture in whole]
    assert np.argmin(errors) == 2
    assert errors[2] < 3
