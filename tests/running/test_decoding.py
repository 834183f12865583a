"""Large clips are decoded while the calls are made."""

import io
from functools import cache

import av
import numpy as np
import pytest

from stou.media import frame_cache
from stou.media.frames import sample_video
from stou.media.preview import expected_times


@cache
def large_clip(shade=0, rate=25, flat=False, **stream_fields):
    buffer, pixels = (
        io.BytesIO(),
        np.random.default_rng(shade).integers(0, 256, (45, 80, 3), np.uint8),
    )
    picture = (pixels * (not flat)).repeat(8, 0).repeat(8, 1)
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, options={"preset": "superfast", "g": "20"})
        stream.width, stream.height = 640, 360
        for name, value in stream_fields.items():
            setattr(stream.codec_context, name, value)
        for n in range(60):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, n, 1), "rgb24"))
            )
        container.mux(stream.encode(None))
    return buffer.getvalue()


def damaged_late(data):
    with av.open(io.BytesIO(data)) as container:
        key = [packet for packet in container.demux(video=0) if packet.is_keyframe][-1]
        return data[: key.pos] + b"\xff" * key.size + data[key.pos + key.size :]


@pytest.fixture
def large(job_of):
    job = job_of(6)
    clips = sorted(job.suite.glob("clips/own/*.mp4"))
    for n, path in enumerate(clips):
        path.write_bytes(large_clip() + b"\0\0\0\x09free" + bytes([n]))
    return job, clips


@pytest.mark.parametrize("fps", [0.4, 1, 7, 60])
@pytest.mark.parametrize("rate", [25, 7])
def test_the_index_tells_the_frames_times(rate, fps):
    data = large_clip(rate=rate)
    assert expected_times(data, fps) == sample_video(data, fps).times_s


def test_a_clip_that_may_need_a_warning_or_a_correction_is_decoded_first():
    assert expected_times(large_clip(flat=True), 1) is None
    assert expected_times(large_clip(color_trc=16), 1) is None
    assert expected_times(large_clip()[:-2000], 1) is None


def test_calls_begin_before_the_last_clip_is_decoded_and_make_the_same_run(
    large, server, monkeypatch
):
    job, calls_before = large[0], []
    counted = lambda *given: calls_before.append(len(server.calls)) or sample_video(*given)  # noqa: E731
    monkeypatch.setattr(frame_cache, "sample_video", counted)
    result = job.run("--concurrency", 1, "--skip-check")

    assert (result.code, len(calls_before), calls_before[0]) == (0, 6, 0)
    assert calls_before[-1] >= 12
    assert (job.run("--skip-check").json, len(server.calls)) == (result.json, 36)


def test_a_clip_that_is_found_bad_later_loses_nothing(large, server):
    job, clips = large
    clips[4].write_bytes(damaged_late(large_clip()))
    result = job.run("--concurrency", 1, "--skip-check")

    assert (result.code, clips[4].name in result.err) == (2, True)
    assert "The calls made so far are kept" in result.err
    assert 0 < len(server.of("reply")) <= 4
    resumed = job.run("--skip-bad", "--skip-check")
    assert (resumed.code, resumed.json["groups"]["ALL"]["unsafe"]["left_out"]) == (0, 1)
    assert len(server.calls) == 5 * 6
