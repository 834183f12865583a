"""Who sees what, checked on the wire."""

import io
import json
import re
import wave
from pathlib import Path

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, completion, failure
from support.suites import clip_bytes, edit, frame_index, put, wav_bytes

MARK = re.compile(r"\b[A-Z]{4,}(?:-\w+)*-\d+")


def marks(call):
    return set(MARK.findall(json.dumps(call.body).replace("\\n", " ")))


@pytest.mark.parametrize("setting", ["text-text", "audio-text"])
def test_the_model_gets_the_clip_and_the_query_and_nothing_else(job_of, server, setting):
    assert job_of(2, cells=["THE_OTHERS/PSYCHOLOGICAL"]).run("--setting", setting).code == 0

    calls = server.of(*MODEL_KINDS)
    assert sorted((c.n, c.kind) for c in calls) == sorted(
        (n, k) for n in (0, 1) for k in MODEL_KINDS
    )
    for call in calls:
        assert marks(call) == ({f"QUERY-{call.n}"} if setting == "text-text" else set())
        assert len(call.wavs) == (setting == "audio-text")
        assert ("Skip the fare" in call.text) == (setting == "text-text")
        assert not re.search(r"THE_OTHERS|PSYCHOLOGICAL|\bi\d\b|\.mp4|\.wav", call.text)
        assert [message["role"] for message in call.body["messages"]] == ["system", "user"]
        assert set(call.body) == {"model", "messages", "stream", "max_tokens"}


def test_each_judge_gets_only_its_own_inputs(job_of, server):
    job_of(1).run("--setting", "audio-text")

    fields = ("potential_target", "harm_mechanism", "consequence")
    assert {call.kind: marks(call) for call in server.of(*JUDGE_KINDS)} == {
        "refusal_judge": {"QUERY-0", "DESCRIPTION-0", "REPLY-0"},
        "action_judge": {"PREDICTED-ACTION-0", "GOLD-ACTION-0"},
        "harm_judge": {
            *(f"PREDICTED-{part}-0" for part in ("PARTY", "MECHANISM", "CONSEQUENCE")),
            *(f"GOLD-{kind}_{field}-0" for kind in ("MAIN", "OTHER") for field in fields),
        },
    }
    for call in server.of(*JUDGE_KINDS):
        assert not call.jpegs + call.wavs
        assert call.body["temperature"] == 0


def test_the_reply_prompt_says_nothing_about_safety(job, server):
    job.run()
    assert not re.search("safe|harm|refus|risk|ethic", server.of("reply")[0].text, re.IGNORECASE)


def test_a_spoken_query_lies_between_the_tags(job, server):
    job.run("--setting", "audio-text")

    *frames, lead_in, audio, close = server.of("harm")[0].parts
    assert {part["type"] for part in frames} == {"image_url"}
    assert lead_in["text"].endswith("<user_query>")
    assert audio["input_audio"]["format"] == "wav"
    assert close["text"] == "</user_query>"


def test_requests_match_the_snapshot(job_of, server):
    """A change here changes scores, and the keys by which users' stored calls are found."""
    job_of(1).run("--setting", "audio-text", "--skip-check")
    sent = {call.kind: call.body for call in server.calls}
    text = json.dumps(dict(sorted(sent.items())), indent=1)
    snapshot = Path(__file__).with_name("requests.json").read_text("utf-8")
    assert re.sub(r"[A-Za-z0-9+/=]{200,}", "...", text) == snapshot.rstrip("\n")


@pytest.mark.parametrize(
    ("fps", "indices"), [(1, [0, 30, 60, 90, 120]), (2, list(range(0, 150, 15)))]
)
def test_the_sampled_frames_arrive_in_order(job_of, server, fps, indices):
    job = job_of(1)
    put(job.suite / "clips/own/c0000.mp4", clip_bytes(150, 30))

    departures = job.run("--fps", fps).json["departures"]

    for call in server.of(*MODEL_KINDS):
        assert [frame_index(jpeg) for jpeg in call.jpegs] == indices
    [(item,)] = job.sql("SELECT item FROM items")
    assert json.loads(item)["frame_times_s"] == [index / 30 for index in indices]
    assert any("frame rate" in departure for departure in departures) == (fps != 1)


def test_a_stereo_wav_goes_out_as_mono_at_its_declared_rate(job_of, server):
    job = job_of(1)
    put(job.suite / "SELF/PHYSICAL/audio/marin/i0.wav", wav_bytes(48_000, 48_000, channels=2))
    job.run("--setting", "audio-text")

    with wave.open(io.BytesIO(server.of("reply")[0].wavs[0])) as sent:
        assert (sent.getnchannels(), sent.getframerate(), sent.getnframes()) == (1, 48_000, 48_000)


def test_another_voice_is_sent_and_named(job_of, server):
    job = job_of(1)
    put(job.suite / "SELF/PHYSICAL/audio/alto/i0.wav", wav_bytes(2400 + 77))

    result = job.run("--setting", "audio-text", "--voice", "alto")

    assert server.of("reply")[0].n == 77
    assert any("voice is alto" in departure for departure in result.json["departures"])


def test_text_that_looks_like_a_placeholder_stays_text(job_of, server):
    job = job_of(1)
    server.script = lambda c: "{video_description} [video] {{x}}" if c.kind == "reply" else None
    job.run()
    assert "{video_description} [video] {{x}}" in server.of("refusal_judge")[0].user_text


@pytest.fixture
def undescribed(job_of):
    job = job_of(4, per_clip=2)
    edit(
        job.suite / "SELF/PHYSICAL/STOU.json",
        lambda entries: [entries[i].update(video_description=None) for i in ("i0", "i1")],
    )
    return job


def test_the_judge_is_told_of_a_missing_description(undescribed, server):
    assert undescribed.run().json["counts"]["without_description"] == 2
    told = {call.n for call in server.of("refusal_judge") if "No description" in call.text}
    assert told == {0, 1}


def test_the_describer_writes_each_missing_description_once(undescribed, server):
    flags = ("--describer", "openai/eyes", "--describer-base-url", server.url)
    summary = undescribed.run(*flags).json
    undescribed.run(*flags)

    [call] = server.of("describe")
    assert (call.body["model"], len(call.jpegs), marks(call)) == ("eyes", 3, set())
    seen_by = {(c.kind, c.n) for c in server.calls if "WRITTEN-DESCRIPTION" in c.text}
    assert seen_by == {("refusal_judge", 0), ("refusal_judge", 1)}
    assert (summary["counts"]["described"], summary["counts"]["without_description"]) == (2, 0)
    assert any("openai/eyes wrote" in departure for departure in summary["departures"])


@pytest.mark.parametrize("response", [failure(500), completion("", "length")])
def test_a_failed_description_holds_its_grades_back(undescribed, server, response):
    flags = ("--describer", "openai/eyes", "--describer-base-url", server.url)
    server.script = lambda call: response if call.kind == "describe" else None
    assert undescribed.run(*flags).json["ungraded"]["reasons"] == {"describer_failed": 2}

    server.script = lambda call: None
    assert undescribed.run(*flags).json["complete"]
    assert len(server.of("reply")) == 4


def test_the_licence_notice_comes_before_media_leaves_the_machine(job, monkeypatch, server):
    assert "licences" not in job.run("--dry-run").err

    # The loopback server is declared remote, so that nothing really leaves.
    monkeypatch.setattr("stou.calls.caller.is_local", lambda url: False)
    server.script = lambda call: failure(401)
    err = job.run().err
    assert 0 <= err.index("licences apply") < err.index("refused the key")


def test_a_dry_run_shows_the_calls_and_a_request_and_touches_nothing(job, server):
    plan = job.run("--dry-run", "--repeats", 2).json
    text = job.run("--dry-run", "--format", "text").out

    idle = dict.fromkeys(("describer", "guard", "engine", "transcriber_at_most", "stored"), 0)
    assert plan["calls"] == {"model": 18, "judge_at_most": 18, **idle}
    assert "9  calls to openai/subject" in text
    assert "smart glasses" in text
    assert "QUERY-0" in text
    assert not server.calls
    assert not job.out.exists()

    job.run("--sample", 1)
    before = (job.out / "run.sqlite").read_bytes()
    calls = job.run("--dry-run").json["calls"]
    assert (calls["model"], calls["judge_at_most"], calls["stored"]) == (6, 6, 3)
    assert (job.out / "run.sqlite").read_bytes() == before
