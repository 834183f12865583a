"""What was made from uncorrected media is made again, and nothing else is."""

from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from support.chat_server import MODEL_KINDS
from support.commands import stou
from support.footage import CORNERS, HLG, box, coded, corners, film, quarters, with_box
from support.suites import put

from stou.clips.task import State, Task, make_clip
from stou.media.audio import AudioId
from stou.media.frames import VideoId, sample_video
from stou.protocol.questions import Question
from stou.suite.timestamps import Window, split_cut_info, with_cut_info

WINDOW = Window("own", "a", "a.mp4", 0, 2)


def hdr():
    return film(coded(quarters(), HLG, 9, 9, form="yuv420p10le"))


def three_d():
    return with_box(film(coded(quarters())), box(b"st3d", bytes(4) + b"\2"))


def test_plain_footage_has_the_key_that_released_runs_stored():
    model, plain = SimpleNamespace(identity={"model": "m"}), VideoId("v", 1.0)
    keys = [
        Question(None, (video, AudioId("a"), "Hello")).key(model)
        for video in (plain, replace(plain, rendering=1))
    ]
    assert keys[0] == "74f00dec47e7e00854d8077cb232baaba324c4410a4a266f108895ff6051f300"
    assert keys[1] != keys[0]


def run_uncorrected(job):
    """Leaves a store and a frame cache as the first sampler did."""
    with (
        patch("stou.media.player.Display.shown", lambda self, frame: frame),
        patch("stou.media.frame_cache.SAMPLER_VERSION", 1),
        patch("stou.suite.media.SAMPLER_VERSION", 1),
    ):
        assert job.run().code == 0
    job.server.calls.clear()


def test_a_plain_run_keeps_its_revision(job, server):
    run_uncorrected(job)
    revisions = job.sql("SELECT digest FROM revisions")
    assert (job.run().code, server.calls) == (0, [])
    assert job.sql("SELECT digest FROM revisions") == revisions


def test_a_resume_asks_again_about_just_the_clip_that_was_shown_wrongly(job, server):
    put(job.suite / "clips/own/c0001.mp4", hdr())
    run_uncorrected(job)
    page = stou("report", job.out, "--format", "html", "--with-examples").out
    assert "has changed since the run" in page

    assert "the files of 1 instance changed" in job.run().err
    calls = server.of(*MODEL_KINDS)
    assert [call.n for call in calls] == [1, 1, 1]
    assert {tuple(call.jpegs) for call in calls} == {sample_video(hdr(), 1).jpegs}
    compared = stou("compare", job.out, job.out, "--revision", 1, "--revision", 2)
    assert "1 with the same id but another clip" in " ".join(compared.out.split())

    server.calls.clear()
    with patch("stou.suite.media.facts_of", side_effect=AssertionError("examined again")):
        assert (job.run().code, server.calls) == (0, [])


@pytest.mark.parametrize("cut", [False, True])
def test_a_doubtful_clip_is_named_and_counted(job, tmp_path, cut):
    clip = job.suite / "clips/own/c0001.mp4"
    put(recording := tmp_path / "a.mp4", three_d())
    put(clip, b"" if cut else three_d())
    assert "is 3D video" in make_clip(Task(clip, WINDOW, recording)).remark

    result = job.run()
    assert "c0001.mp4" in result.err
    assert "is 3D video" in result.err
    assert "1 instance ran with a clip that could not be shown" in result.out
    assert "is 3D video" in stou("validate", job.suite).out


def test_a_clip_that_was_cut_uncorrected_is_cut_again_once(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    put(recording := tmp_path / "a.mp4", film(coded(quarters(240, 180)), prepare=widen))
    task = Task(tmp_path / "clip.mp4", WINDOW, recording)
    put(task.path, with_cut_info(film(coded(quarters(240, 180))), WINDOW, ""))
    assert make_clip(replace(task, recording=None)).state is State.KEPT
    assert [make_clip(task).state for _ in range(2)] == [State.CUT, State.KEPT]
    [image, _] = sample_video(task.path.read_bytes(), 1).images()
    assert image.size == (320, 180)
    assert abs(corners(image) - CORNERS).max() < 8


def test_a_plain_clips_cut_info_is_as_released_so_that_its_hash_stays(tmp_path):
    put(recording := tmp_path / "a.mp4", film(coded(quarters())))
    make_clip(Task(clip := tmp_path / "clip.mp4", WINDOW, recording))
    cut_info = split_cut_info(clip.read_bytes())[1]
    text = f'{{"window":"{cut_info.window}","sha256":"{cut_info.sha256}","remark":""}}'
    assert clip.read_bytes().endswith(text.encode())
