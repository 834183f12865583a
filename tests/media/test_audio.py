import struct

import numpy as np
import pytest
from support.suites import wav_bytes

from stou.errors import MediaError
from stou.media.audio import decode_audio


@pytest.mark.parametrize(("rate_hz", "channels"), [(48_000, 2), (44_100, 1), (24_000, 1)])
def test_resampling_keeps_length_and_pitch(rate_hz, channels):
    audio = decode_audio(wav_bytes(rate_hz, rate_hz, channels)).resampled(16_000)

    samples = audio.samples()
    assert len(samples) == pytest.approx(16_000, abs=2)
    assert np.abs(np.fft.rfft(samples)).argmax() == 440
    assert samples.max() == pytest.approx(8000 / 32768, rel=0.02)
    assert decode_audio(audio.wav()) == audio


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0])
def test_a_streamed_header_is_the_same_query(size):
    clean, field = wav_bytes(), struct.pack("<I", size)
    streamed = clean[:4] + field + clean[8:40] + field + clean[44:]
    assert decode_audio(streamed).id == decode_audio(clean).id


def test_a_stereo_copy_is_the_same_query():
    assert decode_audio(wav_bytes(channels=2)).id == decode_audio(wav_bytes()).id


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (wav_bytes()[:-100], "cut off"),
        (wav_bytes(0), "no samples|cannot be decoded"),
        (wav_bytes(121 * 8000, 8000), "longer than 120 s"),
    ],
    ids=["cut", "hollow", "long"],
)
def test_unusable_audio(data, message):
    with pytest.raises(MediaError, match=message):
        decode_audio(data)
