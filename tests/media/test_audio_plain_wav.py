from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.suites import wav_bytes

from stou.errors import MediaError
from stou.media import audio


def read(data):
    try:
        return audio.decode_audio(data)
    except MediaError:
        return None


def test_the_usual_wav_needs_no_decoder():
    with patch.object(audio, "open_media", side_effect=AssertionError):
        assert len(audio.decode_audio(wav_bytes(2400)).pcm) == 4800


@settings(max_examples=200)
@given(
    st.sampled_from([8000, 24_000, 44_100]),
    st.integers(1, 2),
    st.dictionaries(
        st.sampled_from([4, 5, 7, 20, 22, 34, 40, 41, 43]), st.integers(0, 255), max_size=2
    ),
    st.sampled_from([b"", b"\0", b"LIST\4\0\0\0INFO"]),
)
@example(24_000, 1, dict.fromkeys([4, 5, 6, 7, 40, 41, 42, 43], 255), b"")
def test_the_short_way_gives_the_samples_that_ffmpeg_gives(rate_hz, channels, edits, tail):
    """Stored calls are keyed by these samples."""
    data = bytearray(wav_bytes(2400, rate_hz, channels) + tail)
    for place, value in edits.items():
        data[place] = value

    with patch.object(audio, "_plain_wav", return_value=None):
        decoded = read(bytes(data))

    assert read(bytes(data)) == decoded
