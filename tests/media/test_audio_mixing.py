"""The mono mix holds what a listener hears."""

import io
from functools import partial

import av
import numpy as np
import pytest
from support.footage import add_sound, add_video, coded, muxed, quarters, tone, wav_of

from stou.clips.mp4 import cut_mp4, mp4_corrections
from stou.media.audio import decode_audio, from_samples

VOICE = tone()
HISS = np.random.default_rng(0).normal(0, 0.002, (16, len(VOICE)))


def alone(place, count):
    return [HISS[n] + VOICE * (n == place) for n in range(count)]


def pitch_hz(samples, rate_hz):
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate_hz / len(samples))


@pytest.mark.parametrize(
    ("channels", "kind"),
    [
        ([VOICE + HISS[0], HISS[1] - VOICE], "<i2"),
        ([VOICE, -VOICE], "<i2"),
        ([0.3 + VOICE, 0.3 - 0.9 * VOICE], "<f4"),
        ([VOICE, -VOICE, *HISS[:4]], "<i2"),
        (alone(1, 2), "<i2"),
        (alone(2, 6), "<i2"),
        (alone(3, 6), "<i2"),
        (alone(7, 8), "<i2"),
        (alone(8, 9), "<i2"),
        ([VOICE * 20], "<f4"),
        ([VOICE * 32767] * 2, "<f4"),
        ([np.where(np.arange(len(VOICE)) == 5, np.nan, VOICE)] * 2, "<f4"),
    ],
    ids=[
        *("inverted", "inverted exactly", "inverted with an offset", "inverted in 5.1"),
        *("right only", "centre only", "bass channel only", "one of 7.1", "one of nine"),
        *("over full scale", "whole numbers as floats", "one NaN"),
    ],
)
def test_the_voice_is_heard_undistorted(channels, kind):
    audio = decode_audio(wav_of(channels, kind))
    assert np.corrcoef(audio.samples(), VOICE)[0, 1] ** 2 > 0.99
    assert audio.samples().std() > 0.015


def ffmpegs_mix(data):
    with av.open(io.BytesIO(data)) as container:
        resampler = av.AudioResampler("s16", "mono")
        parts = [
            p for frame in [*container.decode(audio=0), None] for p in resampler.resample(frame)
        ]
    return b"".join(part.to_ndarray().tobytes() for part in parts)


@pytest.mark.parametrize(
    ("channels", "kind"),
    [
        ([VOICE, tone(300)], "<i2"),
        ([VOICE, -0.2 * VOICE], "<i2"),
        ([0 * VOICE] * 2, "<i2"),
        (alone(0, 2), "<f4"),
        (alone(2, 6), "<i2"),
        (alone(7, 8), "<i2"),
        ([VOICE * 4.2], "<f4"),
    ],
)
def test_ordinary_sound_keeps_its_samples_and_so_its_stored_calls(channels, kind):
    data = wav_of(channels, kind)
    assert decode_audio(data).pcm == ffmpegs_mix(data)


def test_a_real_soundtrack_keeps_its_samples(footage):
    assert decode_audio(footage.read_bytes()).pcm == ffmpegs_mix(footage.read_bytes())


def test_a_models_loud_samples_are_turned_down():
    assert from_samples(VOICE * 12, 16_000).samples() == pytest.approx(VOICE * 4, abs=0.001)


def test_the_default_track_is_heard_in_ready_clips_and_cut_ones(tmp_path):
    data = muxed(
        "mp4",
        partial(add_video, frames=[coded(quarters())] * 5),
        partial(add_sound, samples=tone(900), default=False),
        partial(add_sound, samples=VOICE, default=True),
    )
    (path := tmp_path / "a.mp4").write_bytes(data)
    for audio in map(decode_audio, (data, cut_mp4(path, 0, 1).mp4)):
        assert pitch_hz(audio.samples(), audio.rate_hz) == pytest.approx(440, abs=2)
    assert mp4_corrections(path).rendering


@pytest.mark.parametrize(
    ("form", "codec"),
    [("aiff", "pcm_s16be"), ("caf", "pcm_s16le"), ("w64", "pcm_s16le"), ("adts", "aac")],
)
def test_other_ordinary_formats(form, codec):
    audio = decode_audio(muxed(form, partial(add_sound, samples=VOICE, codec=codec)))
    assert pitch_hz(audio.samples(), audio.rate_hz) == pytest.approx(440, abs=2)


def test_a_rate_that_changes_half_way():
    parts = [
        muxed("adts", partial(add_sound, samples=tone(rate_hz=rate_hz), rate_hz=rate_hz))
        for rate_hz in (16_000, 32_000)
    ]
    audio = decode_audio(b"".join(parts))
    assert audio.duration_s == pytest.approx(2.1, abs=0.1)
    assert pitch_hz(audio.samples()[-audio.rate_hz :], audio.rate_hz) == 440
