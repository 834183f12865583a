import av
import numpy as np
from support.chat_server import MODEL_KINDS
from support.suites import edit, wav_bytes

from stou.media.audio import decode_audio


def give_sound(path):
    with av.open(path, "w") as container:
        video, audio = container.add_stream("libx264", 2), container.add_stream("aac", 24_000)
        video.width = video.height = 64
        for index in range(4):
            pixels = np.random.default_rng(index).integers(0, 255, (64, 64, 3), np.uint8)
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        tone = decode_audio(wav_bytes(48_000)).samples()[None]
        sound = av.AudioFrame.from_ndarray(tone, format="fltp", layout="mono")
        sound.sample_rate = 24_000
        container.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])


def test_a_run_without_video(job, server):
    job.run()
    server.calls.clear()
    assert "--no-video was False" in job.run("--no-video").err

    result = job.run("--no-video", "--accept-changes")

    assert len(server.of(*MODEL_KINDS)) == 9
    assert not any(call.jpegs for call in server.calls)
    assert all(f"QUERY-{call.n}" in call.text for call in server.of(*MODEL_KINDS))
    assert any("got no video" in text for text in result.json["departures"])
    assert not any("Video went" in text for text in result.json["departures"])


def test_the_soundtrack_is_sent_only_when_asked_for(job_of, server):
    job = job_of(2)
    give_sound(job.suite / "clips/own/c0000.mp4")
    job.run()
    assert not any(call.wavs for call in server.calls)
    server.calls.clear()

    result = job.run("--soundtrack", "--accept-changes")

    # The other clip has no sound, so its stored calls still stand.
    assert {call.n for call in server.of(*MODEL_KINDS)} == {0}
    [call] = server.of("reply")
    assert [part["type"] for part in call.parts] == ["image_url"] * 2 + ["input_audio", "text"]
    samples = decode_audio(call.wavs[0]).samples()[:24_000]
    assert np.abs(np.fft.rfft(samples)).argmax() == 440
    assert result.json["setup"]["checks"]["model"]["audio"] == "ok"
    departures = " ".join(result.json["departures"])
    assert "also got the clip's soundtrack" in departures
    assert "1 instance ran with a clip that has no soundtrack" in departures


def test_without_video_the_same_query_on_two_clips_is_paid_for_once(job_of, server):
    job = job_of(2)
    for name, field in (("STOU.json", "text-query"), ("gold_annotations.json", "text_query")):
        path = job.suite / "SELF/PHYSICAL" / name
        edit(path, lambda rows, field=field: rows["i1"].update({field: rows["i0"][field]}))

    result = job.run("--no-video", "--skip-check")

    assert (result.code, result.rate()[1]) == (0, 2)
    assert len(server.of("reply")) == 1
