from importlib import resources

import numpy as np
import pytest

from stou.media.audio import decode_audio, from_samples, is_steady, without_silence

SPEECH = decode_audio((resources.files("stou.running") / "check.wav").read_bytes())


def hiss(seconds, level):
    return np.random.default_rng(0).normal(0, level, seconds * SPEECH.rate_hz)


@pytest.mark.parametrize("volume", [1, 0.05])
def test_long_pauses_go_and_all_of_the_speech_stays(volume):
    words, pause = SPEECH.samples() * volume, hiss(10, 0.0003)
    padded = from_samples(np.concatenate([pause, words, pause, words, pause]), SPEECH.rate_hz)

    kept = without_silence(padded)

    assert kept.pcm.count(from_samples(words, SPEECH.rate_hz).pcm) == 2
    assert kept.duration_s < 2 * SPEECH.duration_s + 2
    assert not is_steady(padded)


@pytest.mark.parametrize("samples", [hiss(3, 0), hiss(3, 0.0005), np.full(999, 0.3), [0.9] * 3])
def test_nothing_is_left_of_silence(samples):
    assert without_silence(from_samples(samples, SPEECH.rate_hz)).pcm == b""


def test_loud_hiss_is_not_speech():
    assert is_steady(from_samples(hiss(3, 0.1), SPEECH.rate_hz))
    assert not is_steady(SPEECH)
