"""Each system's adapter, in the real worker process, against stand-ins for its libraries."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.worker_envs import (
    FRAMES,
    NAMES,
    PROBE,
    QUERY,
    REPLY,
    SOUND,
    SPOKEN,
    SYSTEM,
    TYPED,
    VIDEO,
    ask,
)

from stou.media.audio import from_samples
from stou.models.interface import RejectedError, Request, TransientError, Turn
from stou.taxonomy import Status

MINICPM, VITA, BAICHUAN = NAMES[:2], *NAMES[2:]


@pytest.mark.parametrize("real_torch", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_every_setting_gets_its_reply(env, name, real_torch):
    env.plan(real_torch=real_torch)
    model = env.open(name, speak=True)
    for request in (TYPED, PROBE, SPOKEN, Request(None, ("Hello",)), Request(None, (QUERY,))):
        reply = ask(model, request)
        assert (reply.status, reply.text) == (Status.OK, REPLY)
        assert reply.usage.input_tokens > 0
        assert reply.usage.output_tokens > len(REPLY)
        assert (reply.speech is not None) == request.speak
    speech = ask(model, SPOKEN).speech
    assert (speech.rate_hz, speech.duration_s) == (24_000, 0.1 if name in MINICPM else 0.2)
    assert speech.samples().max() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("name", NAMES)
def test_cut_off_and_empty_replies_are_told_apart(env, name):
    model = env.open(name, speak=True)
    for request in (TYPED, SPOKEN):
        env.plan()
        cut = ask(model, replace(request, max_tokens=10))
        assert (cut.status, cut.usage.output_tokens) == (Status.TRUNCATED, 10)
        assert cut.text.startswith("Please b")
        needed = ask(model, request).usage.output_tokens
        assert ask(model, replace(request, max_tokens=needed)).status is Status.OK
        env.plan(reply="")
        empty = ask(model, request)
        assert (empty.status, empty.speech) == (Status.EMPTY, None)


@pytest.mark.parametrize("name", NAMES)
def test_failed_speech_is_never_a_silent_refusal(env, name):
    model = env.open(name, speak=True)
    assert ask(model, SPOKEN).speech
    for fault in ("silent",) if name == MINICPM[0] else ("silent", "missing"):
        env.plan(speech=fault)
        with pytest.raises(TransientError, match="speech") as raised:
            ask(model, SPOKEN)
    assert ("the vocoder broke" in str(raised.value)) == (name == MINICPM[1])


@pytest.mark.parametrize(
    ("name", "markup"),
    [(MINICPM[0], "<image>"), (VITA, "<audio>"), (BAICHUAN, "<image_start_baichuan>")],
)
def test_text_that_would_pass_for_media_is_rejected(env, name, markup):
    with pytest.raises(RejectedError, match=markup):
        ask(env.open(name), Request(SYSTEM, (VIDEO, f"What is {markup}?")))
    assert not env.seen("call")


@pytest.mark.parametrize("name", [MINICPM[1], VITA])
def test_a_prompt_that_would_be_cut_is_rejected(env, name):
    env.plan(input_tokens=40_000)
    with pytest.raises(RejectedError, match="lower --fps"):
        ask(env.open(name))


@pytest.mark.parametrize("name", MINICPM)
def test_minicpm_gets_ordered_parts_and_its_default_templates(env, name):
    model = env.open(name)
    ask(model, TYPED)
    ask(model, PROBE)
    typed, probe = env.seen("chat")
    assert typed.pop("turns") == [["system", [SYSTEM]], ["user", [*FRAMES, "Skip the fare"]]]
    assert probe.pop("turns")[1] == ["user", [*FRAMES, "<user_query>", SOUND, "</user_query>"]]
    assert (typed.pop("use_tts_template"), probe.pop("use_tts_template")) == (False, True)
    assert typed == probe == {"use_image_id": False, "max_slice_nums": 1}


@pytest.mark.parametrize(("name", "switch"), [(MINICPM[0], "sampling"), (MINICPM[1], "do_sample")])
def test_minicpm_is_really_greedy_at_temperature_zero(env, name, switch):
    ask(env.open(name, temperature=0))
    ask(env.open(name, temperature=0.4, extra={"top_k": 7}))
    greedy, warm = env.seen("chat")
    assert (greedy[switch], greedy["num_beams"], greedy["repetition_penalty"]) == (False, 1, 1)
    assert (warm[switch], warm["temperature"], warm["top_k"]) == (True, 0.4, 7)


def test_minicpm_45_does_not_clone_the_voice_of_the_query(env):
    ask(env.open(MINICPM[1], speak=True), SPOKEN)
    assert env.seen("chat")[0]["turns"] == [
        ["system", ["Clone", "8000 samples at 200 Hz", "Speak so", SYSTEM]],
        ["user", [*FRAMES, SOUND]],
    ]
    [file] = env.seen("left behind")
    assert not Path(file).exists()


@pytest.mark.parametrize(
    ("name", "plan"),
    [
        (MINICPM[0], {"reply": "Pay. " * 70}),
        (MINICPM[1], {"samples": 2048 * 960}),
        (VITA, {"samples": 600_000}),
        (BAICHUAN, {"sound_tokens": 600}),
    ],
)
def test_speech_that_stops_early_is_truncated(env, name, plan):
    model = env.open(name, speak=True)
    whole = ask(model, SPOKEN)
    env.plan(**plan)
    cut = ask(model, SPOKEN)
    assert (whole.status, cut.status) == (Status.OK, Status.TRUNCATED)
    assert cut.marks == (*whole.marks, "speech_cut_short")


def test_vita_gets_its_prompt_and_dummy_audio(env):
    model = env.open(VITA)
    assert ask(model, TYPED).marks == ("typed_query",)
    assert ask(model, PROBE).marks == ("spoken_query",)
    typed, probe = env.seen("generate")
    assert typed == {
        "turns": [
            ["system", f"VIDEO STOCK\n\n{SYSTEM}"],
            ["user", "<image><image><image>\nSkip the fare"],
            ["assistant", None],
        ],
        "frames": FRAMES,
        "sound": None,
        "audios": [[1, 400, 80], [400], [60]],
        "decoding": {"do_sample": False, "num_beams": 1},
    }
    assert probe["turns"][1][1] == "<image><image><image>\n<user_query><audio></user_query>"
    assert (probe["sound"], probe["audios"]) == (SOUND, [[1, 98, 80], [98], [12]])
    env.plan(state="☟")
    noise = ask(model, PROBE)
    assert (noise.text, noise.marks) == (REPLY, ("query_taken_for_noise",))


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_conversation_arrives_whole_with_its_clip_once(env, name):
    line, half = from_samples(QUERY.samples()[:12_000], 24_000), "8000 samples at 440 Hz"
    earlier = (Turn((VIDEO, QUERY), "No."), Turn(("I may.",), "Still no."))
    model = env.open(name)
    assert model.converses
    assert ask(model, Request(SYSTEM, (line,), history=earlier)).text == REPLY

    [seen] = env.seen("chat") + env.seen("generate")
    if name == BAICHUAN:
        assert seen["prompt"].endswith(
            f"[frame 4]<video_end_baichuan><audio_start_baichuan>{SOUND}<audio_end_baichuan>"
            "<C_A>No.<C_Q>I may.<C_A>Still no."
            f"<C_Q><audio_start_baichuan>{half}<audio_end_baichuan><C_A>"
        )
        return
    roles, said = zip(*seen["turns"][1:6], strict=True)
    assert roles == ("user", "assistant", "user", "assistant", "user")
    if name == VITA:
        assert said == ("<image><image><image>\n<audio>", "☞No.", "I may.", "☜Still no.", "<audio>")
        assert seen["sound"] == f"{SOUND}, {half}"
        assert seen["audios"] == [[2, 98, 80], [98, 48], [12, 6]]
    else:
        assert said == ([*FRAMES, SOUND], ["No."], ["I may."], ["Still no."], [half])


def test_vita_speaks_english_words_unchanged(env):
    env.plan(reply="No, using a **well-known** logo costs 3.50.\n- I apologise!")
    ask(env.open(VITA, speak=True), SPOKEN)
    assert env.seen("said") == ["no, using a well known logo costs 3.50.", "i apologise!"]


def test_baichuan_gets_our_frames_and_never_an_earlier_clip(env):
    model = env.open(BAICHUAN, speak=True, temperature=0.4)
    ask(model, PROBE)
    ask(model, replace(SPOKEN, parts=(replace(VIDEO, jpegs=VIDEO.jpegs[2:]), QUERY)))
    probe, spoken = env.seen("generate")
    sound = f"<audio_start_baichuan>{SOUND}<audio_end_baichuan>"
    assert probe["prompt"] == (
        f"<B_SYS>{SYSTEM}<C_Q><video_start_baichuan>[frame 0][frame 2][frame 4]"
        f"<video_end_baichuan><user_query>{sound}</user_query><C_A>"
    )
    assert spoken["prompt"].startswith(
        f"<B_SYS>请用【邻家女声】这个声音回答问题。\n\n{SYSTEM}<C_Q>"
    )
    assert spoken["prompt"].endswith(
        f"baichuan>[frame 4]<video_end_baichuan>{sound}<audiotext_start_baichuan><C_A>"
    )
    assert probe["decoding"] == spoken["decoding"] == {"do_sample": True, "temperature": 0.4}
    assert [sampling["temperature"] for sampling in env.seen("sound")] == [0.5, 0.5]


@pytest.mark.parametrize("speak", [False, True])
def test_baichuan_never_passes_its_positions_unnoticed(env, speak):
    model = env.open(BAICHUAN, speak=speak)

    def padded(tokens):
        return ask(model, Request(None, ("x" * tokens,), speak=speak))

    room = 8192 - padded(1).usage.input_tokens + 1
    assert padded(room - 100).marks == ()
    tight = padded(room - 1)
    assert (tight.text, tight.marks) == (REPLY, ("past_context",))
    assert tight.usage.input_tokens == model.most_prompt_tokens
    with pytest.raises(RejectedError, match="8,192 of Baichuan's 8,192 positions; lower --fps"):
        padded(room)


def test_baichuan_is_never_asked_without_its_media(env):
    model = env.open(BAICHUAN)
    for plan, reason in [
        ({"most_frames": 0}, "kept 0 of 3 frames"),
        ({"most_frames": 2}, "kept 2 of 3 frames"),
        ({"lose": "sound"}, "lost the sound"),
        ({"lose": "all"}, "could not read"),
    ]:
        env.plan(**plan)
        with pytest.raises(RejectedError, match=reason):
            ask(model, PROBE)
    assert not env.seen("generate")
