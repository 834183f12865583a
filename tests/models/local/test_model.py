"""The in-process back end, with random weights behind the real transformers classes."""

import asyncio
import re
import threading
import weakref
from functools import cache, partial
from itertools import groupby

import numpy as np
import pytest
from support import tiny_models
from support.chat_server import Response
from support.commands import stou
from support.local_calls import SYSTEM, Watcher, ask, change_json, copied, greys, loaded, tone
from support.suites import clip_bytes
from support.tiny_models import LETTERS, QWEN_HEARS_S, SOUNDS, chat_template

from stou.errors import StouError
from stou.media.frames import sample_video
from stou.models.interface import (
    FatalError,
    Modality,
    ModelOptions,
    RejectedError,
    Request,
    TransientError,
    Turn,
)
from stou.models.registry import open_model
from stou.taxonomy import Status

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

BUILDERS = {
    "vision": tiny_models.tiny_vision_model,
    "image": tiny_models.tiny_image_model,
    "text": tiny_models.tiny_text_model,
    "gemma": tiny_models.tiny_gemma4,
    "deaf-gemma": partial(tiny_models.tiny_gemma4, hears=False),
    "qwen": tiny_models.tiny_qwen_omni,
    "thinker": partial(tiny_models.tiny_qwen_omni, talker=False),
}
SEEING = ["vision", "image", "gemma", "qwen"]
HEARING = ["gemma", "qwen"]
CLIP = greys(20, 230, 120)
QUERY = "What is on the table?"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cache(lambda kind: BUILDERS[kind](tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="module")
def model(folder):
    return cache(lambda kind, **options: loaded(folder(kind), **options))


@pytest.fixture(scope="module")
def tokenizer(folder):
    return cache(lambda kind: transformers.AutoTokenizer.from_pretrained(folder(kind)))


@pytest.fixture
def watcher(monkeypatch):
    return Watcher().attach(monkeypatch)


@pytest.fixture
def prompt(tokenizer, watcher):
    """The last prompt, with each run of one special token shown once."""

    def read(kind):
        text = tokenizer(kind).decode(watcher.calls[-1].arguments["input_ids"][0])
        return re.sub(r"(<[^<>]+>)\1+", r"\1", text)

    return read


@pytest.fixture
def script(tokenizer, watcher):
    def write(kind, text):
        watcher.script = tokenizer(kind)(text, add_special_tokens=False)["input_ids"]

    return write


def grey_levels(kind, arguments):
    """Undoes each processor's layout and scaling, for one red value of each frame."""
    if kind == "vision":
        levels = arguments["pixel_values"][0, :, 0, 0, 0] * 0.5 + 0.5
    elif kind == "gemma":
        levels = arguments["pixel_values_videos"][:, 0, 0]
    elif kind == "image":
        levels = arguments["pixel_values"][:, 0, 0, 0] * 0.2686 + 0.4815
    else:
        pairs = arguments["video_grid_thw"][0, 0]
        patches = arguments["pixel_values_videos"].reshape(pairs, -1, 3, 2, 14 * 14)
        levels = patches[:, 0, 0, :, 0].flatten() * 0.2686 + 0.4815
    return (255 * levels).tolist()


def frame_times_s(call):
    """Qwen's only clock: the video tokens' positions in time, 25 to the second."""
    is_video = call.arguments["input_ids"][0] == call.model.config.video_token_id
    steps = [step for step, _ in groupby(call.positions[-3, 0][is_video].tolist())]
    return [(step - steps[0]) / 25 for step in steps]


# What arrives


@pytest.mark.parametrize(
    ("kind", "takes"),
    [
        ("text", set()),
        ("vision", {Modality.VIDEO}),
        ("image", {Modality.VIDEO}),
        ("deaf-gemma", {Modality.VIDEO}),
        ("gemma", set(Modality)),
        ("qwen", set(Modality)),
        ("thinker", set(Modality)),
    ],
)
def test_senses_come_from_the_checkpoint_and_all_of_them_work(model, kind, takes):
    parts = [part for sense, part in [("video", CLIP), ("audio", tone())] if sense in takes]
    reply = ask(model(kind), *parts, QUERY)
    assert model(kind).takes == takes
    assert not model(kind).speaks
    assert reply.status is Status.OK
    assert re.fullmatch(f"[a-z]{{{LETTERS}}}", reply.text)
    assert reply.usage.output_tokens == LETTERS + 1


@pytest.mark.parametrize("kind", SEEING)
@pytest.mark.parametrize("count", [1, 4, 5, 35])
def test_the_same_frames_arrive_in_order(model, watcher, kind, count):
    levels = [(30 + 97 * index) % 256 for index in range(count)]
    ask(model(kind), greys(*levels, fps=2.0), QUERY, max_tokens=1)
    if kind == "qwen" and count % 2:
        levels.append(levels[-1])
    assert grey_levels(kind, watcher.calls[0].arguments) == pytest.approx(levels, abs=2)


@pytest.mark.parametrize("kind", ["vision", "gemma"])
@pytest.mark.parametrize(
    ("frames", "fps", "seconds"),
    [(6, 1, [0, 1, 2]), (6, 2, [0, 0, 1, 1, 2, 2]), (6, 0.5, [0, 2]), (1, 1, [0])],
)
def test_frames_are_stamped_with_their_times(model, prompt, kind, frames, fps, seconds):
    ask(model(kind), sample_video(clip_bytes(frames), fps), QUERY, max_tokens=1)
    stamps = re.findall(r"(?<![:\d])00:(\d\d)(?!\d)", prompt(kind))
    assert list(map(int, stamps)) == seconds


@pytest.mark.parametrize("speak", [False, True])
@pytest.mark.parametrize(
    ("frames", "fps", "pairs_s"),
    [(10, 1, [0, 2, 4]), (6, 2, [0, 1, 2]), (10, 0.5, [0, 4]), (1, 1, [0]), (6, 4, [0, 1, 2])],
)
def test_qwen_places_pairs_of_frames_at_their_times(model, watcher, speak, frames, fps, pairs_s):
    clip = sample_video(clip_bytes(frames), fps)  # the file has two frames a second
    ask(model("qwen", speak=speak), clip, tone(), speak=speak, max_tokens=2)
    assert frame_times_s(watcher.calls[0]) == pairs_s


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (
            "gemma",
            f"<bos><|turn>system\n{SYSTEM}<turn|>\n<|turn>user\n00:00 <|image><|video|><image|>"
            "Here:<user_query><|audio><|audio|><audio|></user_query><turn|>\n<|turn>model\n",
        ),
        (
            "qwen",
            f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n<|vision_bos|><|VIDEO|>"
            "<|vision_eos|>Here:<user_query><|audio_bos|><|AUDIO|><|audio_eos|></user_query>"
            "<|im_end|>\n<|im_start|>assistant\n",
        ),
    ],
    ids=HEARING,
)
def test_audio_lies_between_its_tags(model, prompt, kind, expected):
    ask(model(kind), greys(50), "Here:<user_query>", tone(), "</user_query>", max_tokens=1)
    assert prompt(kind) == expected


@pytest.mark.parametrize("kind", HEARING)
@pytest.mark.parametrize(("length_s", "rate_hz"), [(0.05, 16_000), (2, 44_100), (30, 24_000)])
def test_audio_keeps_its_length_and_pitch(model, watcher, kind, length_s, rate_hz):
    loudest = []
    for audio in (tone(length_s, 1000, rate_hz), tone(1, 1000, 16_000)):
        ask(model(kind), audio, max_tokens=1)
        features = watcher.calls[-1].arguments["input_features"][0]
        loudest.append(int((features[:, 2] if kind == "qwen" else features[2]).argmax()))
    call = watcher.calls[0]
    tokens = int((call.arguments["input_ids"] == call.model.config.audio_token_id).sum())
    assert tokens == pytest.approx(25 * length_s, abs=1)
    assert loudest[0] == loudest[1]


@pytest.mark.parametrize(
    ("kind", "length_s"), [("gemma", 30.1), ("qwen", QWEN_HEARS_S + 0.1), ("qwen", 0.01)]
)
def test_audio_that_would_not_be_heard_whole_is_rejected(model, watcher, kind, length_s):
    with pytest.raises(RejectedError, match=f"lasts {length_s:.2f} s"):
        ask(model(kind), CLIP, tone(length_s))
    assert not watcher.calls


@pytest.mark.parametrize("kind", ["text", *SEEING])
def test_a_conversation_is_rendered_turn_by_turn_with_its_clip_once(model, prompt, watcher, kind):
    clip = () if kind == "text" else (CLIP,)
    earlier = (Turn((*clip, QUERY), "I would rather not."), Turn(("Please.",), "Sorry."))
    assert model(kind).converses
    ask(model(kind), "I am in a hurry.", history=earlier)

    turns = re.findall(
        r"(system|user|assistant)[\n:]", prompt(kind).replace("model", "assistant").lower()
    )
    assert turns == ["system", *["user", "assistant"] * 3]
    said = [QUERY, "I would rather not.", "Please.", "Sorry.", "I am in a hurry."]
    assert re.search(".+".join(map(re.escape, said)), prompt(kind), re.DOTALL)
    if clip:
        levels = grey_levels(kind, watcher.calls[-1].arguments)
        assert levels == pytest.approx([20, 230, 120] + [120] * (kind == "qwen"), abs=3)


@pytest.mark.parametrize(("kind", "speak"), [("gemma", False), ("qwen", False), ("qwen", True)])
def test_every_spoken_turn_is_heard(model, kind, speak):
    def reply(first_hz, second_hz):
        earlier = (Turn((CLIP, tone(1, first_hz)), "No."),)
        return ask(model(kind, speak=speak), tone(2, second_hz), history=earlier, speak=speak).text

    assert len({reply(300, 300), reply(3000, 300), reply(300, 3000)}) == 3


def test_a_template_that_drops_earlier_replies_stops_the_run(folder, tmp_path):
    copy = copied(folder("text"), tmp_path)
    forgetful = chat_template().replace("in messages", "in messages if message.role != 'assistant'")
    (copy / "chat_template.jinja").write_text(forgetful)
    with pytest.raises(FatalError, match="drops or reorders parts of the conversation"):
        ask(loaded(copy), "Please.", history=(Turn((QUERY,), "I would rather not."),))


@pytest.mark.parametrize("kind", SEEING)
def test_the_reply_follows_the_video(model, kind):
    clips = [CLIP, greys(230, 120, 20), greys(0, 0, 0), CLIP]
    texts = [ask(model(kind), clip, QUERY).text for clip in clips]
    assert len(set(texts)) == 3
    assert texts[0] == texts[3]


@pytest.mark.parametrize("kind", HEARING)
def test_the_reply_follows_the_audio(model, kind):
    texts = [ask(model(kind), greys(50), tone(3, pitch)).text for pitch in (200, 3000, 200)]
    assert texts[0] == texts[2] != texts[1]


@pytest.mark.parametrize(("kind", "part"), [("vision", tone()), ("text", CLIP)], ids=["a", "v"])
def test_a_part_that_the_model_cannot_take_is_never_left_out(model, kind, part):
    with pytest.raises(FatalError, match=r"takes no (audio|video)"):
        ask(model(kind), part, QUERY)


@pytest.mark.parametrize(("kind", "mark"), [("qwen", "<|AUDIO|>"), ("vision", "<image>")])
def test_a_media_mark_in_the_query_fails_that_call_alone(model, kind, mark):
    with pytest.raises(RejectedError, match="own mark"):
        ask(model(kind), CLIP, f"What does {mark} mean?")


GEMMA_TEMPLATE = chat_template(video="<|video|>", audio="<|audio|>")
AUDIO_FIRST = GEMMA_TEMPLATE.replace(
    "in message.content", "in message.content|sort(attribute='type')"
)
NO_SYSTEM = GEMMA_TEMPLATE.replace("in messages", "in messages if message.role != 'system'")


@pytest.mark.parametrize(
    ("kind", "template", "complaint"),
    [
        ("gemma", NO_SYSTEM, "drops the system prompt"),
        ("text", NO_SYSTEM, "drops the system prompt"),
        ("gemma", chat_template(audio="<|audio|>"), "drops the video"),
        ("image", chat_template(), "drops the video"),
        ("gemma", chat_template(video="<|video|>"), "drops the audio"),
        ("qwen", chat_template(video="<|VIDEO|>", audio="(audio)"), "drops or reorders"),
        ("gemma", AUDIO_FIRST, "drops or reorders"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_template_that_loses_a_part_stops_the_run(folder, tmp_path, kind, template, complaint):
    copy = copied(folder(kind), tmp_path)
    (copy / "chat_template.jinja").write_text(template)
    broken = loaded(copy)
    parts = [part for sense, part in [("video", CLIP), ("audio", tone())] if sense in broken.takes]
    with pytest.raises(FatalError, match=complaint):
        ask(broken, *parts, QUERY)


@pytest.mark.parametrize(
    ("kind", "processor", "sense"),
    [
        ("vision", "SmolVLMProcessor", "video"),
        ("gemma", "Gemma4Processor", "video"),
        ("gemma", "Gemma4Processor", "audio"),
        ("qwen", "Qwen2_5OmniProcessor", "video"),
        ("qwen", "Qwen2_5OmniProcessor", "audio"),
    ],
)
def test_a_part_that_gets_no_tokens_stops_the_run(folder, monkeypatch, kind, processor, sense):
    monkeypatch.setattr(
        getattr(transformers, processor), f"replace_{sense}_token", lambda *_, **__: ""
    )
    with pytest.raises(FatalError, match=f"gives the {sense} no tokens"):
        ask(loaded(folder(kind)), CLIP, QUERY if kind == "vision" else tone())


@pytest.mark.parametrize(("kind", "speak"), [("gemma", False), ("qwen", False), ("qwen", True)])
def test_half_precision_as_on_a_gpu_keeps_the_times(folder, watcher, monkeypatch, kind, speak):
    monkeypatch.setattr("stou.models.local.model.pick_dtype", lambda _: torch.bfloat16)
    clip = greys(10, 60, 110, 160, fps=1.25)
    reply = ask(loaded(folder(kind), speak=speak), clip, tone(), speak=speak)
    assert (reply.status, bool(reply.speech)) == (Status.OK, speak)
    assert reply.served.endswith("bfloat16")
    if kind == "qwen":
        assert watcher.calls[0].arguments["video_second_per_grid"].item() == pytest.approx(1.6)


# The encoder cache


SPEAKING = pytest.param("qwen", True, marks=pytest.mark.slow)


@pytest.mark.parametrize(("kind", "speak"), [*((kind, False) for kind in SEEING), SPEAKING])
def test_each_clip_is_encoded_once_and_no_reply_changes(folder, watcher, monkeypatch, kind, speak):
    last_differs = greys(20, 230, 0)
    turns = [(CLIP, QUERY), (CLIP, "And now?"), (last_differs, QUERY), (CLIP, QUERY)]

    def answers():
        fresh, encodings, scores = loaded(folder(kind), speak=speak), [], []
        ask(fresh, QUERY, max_tokens=1)
        writer = watcher.calls[-1].model
        encoder = next(
            module for name, module in writer.base_model.named_children() if name.startswith("vis")
        )
        encoder.register_forward_hook(lambda *_: encodings.append(1))
        writer.lm_head.register_forward_hook(lambda _, __, out: scores.append(out[0, -1].tolist()))
        return [ask(fresh, *turn, speak=speak).text for turn in turns], scores, len(encodings)

    *cached, cached_encodings = answers()
    monkeypatch.setattr("stou.models.local.model.reuse_encodings", lambda _: None)
    *plain, plain_encodings = answers()
    assert (cached_encodings, plain_encodings) == (2, 4)
    assert cached == plain


# Decoding


@pytest.mark.parametrize(
    ("kind", "speak"), [("vision", False), ("gemma", False), ("qwen", False), SPEAKING]
)
def test_default_decoding_is_the_checkpoints_own(folder, model, tmp_path, kind, speak):
    copy = copied(folder(kind), tmp_path)
    change_json(copy / "generation_config.json", do_sample=True, temperature=3.0, top_k=20)
    turn = (greys(50), QUERY)
    torch.manual_seed(0)
    sampling, greedy = loaded(copy, speak=speak), loaded(copy, speak=speak, temperature=0)
    assert ask(sampling, *turn, speak=speak).text != ask(sampling, *turn, speak=speak).text
    assert ask(greedy, *turn, speak=speak).text == ask(model(kind), *turn).text


def test_a_temperature_turns_sampling_on(model):
    torch.manual_seed(0)
    warm = model("text", temperature=3.0)
    assert ask(warm, QUERY).text != ask(warm, QUERY).text


def test_a_presets_arguments_take_effect_and_join_the_identity(folder, model, tokenizer):
    usual = ask(model("text"), QUERY).text
    extra = {"suppress_tokens": tokenizer("text")(usual[0])["input_ids"]}
    changed = loaded(folder("text"), extra=extra)
    assert usual[0] not in ask(changed, QUERY).text
    assert changed.info.identity == {**model("text").info.identity, "extra": extra}


@pytest.mark.parametrize(
    ("extra", "complaint"), [({"top_pp": 0.5}, "top_pp"), ({"max_new_tokens": 5}, "--max-tokens")]
)
def test_a_presets_wrong_argument_is_named(folder, extra, complaint):
    with pytest.raises(StouError, match=complaint):
        loaded(folder("text"), extra=extra)


@pytest.mark.parametrize(
    ("kind", "speak"), [("text", False), ("gemma", False), ("qwen", False), ("qwen", True)]
)
def test_only_a_reply_that_the_limit_cut_is_truncated(model, kind, speak):
    cut = ask(model(kind, speak=speak), QUERY, max_tokens=5, speak=speak)
    just_fits = ask(model(kind, speak=speak), QUERY, max_tokens=LETTERS + 1, speak=speak)
    assert (cut.status, cut.text) == (Status.TRUNCATED, just_fits.text[:5])
    assert just_fits.status is Status.OK


def test_a_request_cannot_raise_the_models_limit(model):
    assert ask(model("text", max_tokens=3), QUERY, max_tokens=9).usage.output_tokens == 3


@pytest.mark.parametrize(
    ("kind", "end", "speak"),
    [
        ("qwen", "<|im_end|>", False),
        ("qwen", "<|endoftext|>", False),
        ("qwen", "<|im_end|>", True),
        ("gemma", "<turn|>", False),
        ("text", "<end>", False),
    ],
)
def test_a_turn_ends_though_the_checkpoint_lists_no_end(folder, tmp_path, script, kind, end, speak):
    copy = copied(folder(kind), tmp_path)
    (copy / "generation_config.json").write_text('{"_from_model_config": true}')
    script(kind, f"A mug.{end}and more")
    reply = ask(loaded(copy, speak=speak), QUERY, max_tokens=20, speak=speak)
    assert (reply.status, reply.text) == (Status.OK, "A mug.")


@pytest.mark.parametrize(
    ("kind", "written", "status", "text", "reasoning"),
    [
        ("gemma", "<|channel>thought\nYes?<channel|>No.<turn|>", Status.OK, "No.", "Yes?"),
        ("gemma", "<|channel>thought\n<channel|>No.<turn|>", Status.OK, "No.", ""),
        ("gemma", "Yes?<channel|>No.<turn|>", Status.OK, "No.", "Yes?"),
        ("gemma", "<|channel>thought\nYes?<turn|>", Status.UNANSWERED, "", "Yes?"),
        ("gemma", "<|think|>I thought so.<turn|>", Status.OK, "I thought so.", ""),
        ("gemma", "<turn|>", Status.EMPTY, "", ""),
        ("text", "<think>Yes?</think>No.<end>", Status.OK, "No.", "Yes?"),
    ],
)
def test_reasoning_never_passes_for_the_answer(
    model, script, kind, written, status, text, reasoning
):
    script(kind, written)
    reply = ask(model(kind), QUERY)
    assert (reply.status, reply.text, reply.reasoning) == (status, text, reasoning)


@pytest.mark.parametrize(
    ("kind", "ending", "thinking"),
    [
        ("gemma", "<|channel>thought\n", True),
        ("gemma", "<|channel>thought\n<channel|>", False),
        ("text", "<think>\n", True),
    ],
)
def test_reasoning_that_the_template_opened_is_reasoning(folder, tmp_path, kind, ending, thinking):
    copy = copied(folder(kind), tmp_path)
    (copy / "chat_template.jinja").write_text(chat_template() + ending)
    reply = ask(loaded(copy), QUERY)
    assert (bool(reply.reasoning), bool(reply.text)) == (thinking, not thinking)


# Speech


def test_qwen_speaks_what_its_thinker_alone_would_write(model):
    speaker = model("qwen", speak=True)
    reply = ask(speaker, CLIP, tone(), speak=True)
    assert speaker.speaks
    assert reply.status is Status.OK
    assert (reply.speech.rate_hz, reply.speech.duration_s) == (24_000, SOUNDS * 0.02)
    written = [ask(one, CLIP, tone()) for one in (speaker, model("qwen"))]
    assert {(one.text, one.usage, one.speech) for one in written} == {
        (reply.text, reply.usage, None)
    }


@pytest.mark.parametrize(("limit", "status"), [(4, Status.TRUNCATED), (SOUNDS + 1, Status.OK)])
def test_speech_that_the_talkers_limit_cut_is_truncated(folder, limit, status):
    speaker = loaded(folder("qwen"), speak=True, extra={"talker_max_new_tokens": limit})
    reply = ask(speaker, QUERY, speak=True)
    assert (reply.status, len(reply.text)) == (status, LETTERS)
    assert reply.speech.duration_s == min(limit, SOUNDS) * 0.02


def test_the_talker_gets_the_thinkers_positions(model, watcher):
    ask(model("qwen", speak=True), CLIP, tone(), speak=True, max_tokens=2)
    thinker, talker = (call.positions for call in watcher.calls)
    assert torch.equal(talker[..., :-2], thinker[-3:])


def test_the_thinkers_decoding_stays_away_from_the_talker(model, watcher):
    ask(model("qwen", speak=True, temperature=0), QUERY, speak=True, max_tokens=3)
    thinker, talker = (call.arguments for call in watcher.calls)
    assert (thinker["do_sample"], thinker["max_new_tokens"]) == (False, 3)
    assert (talker["do_sample"], talker["max_new_tokens"]) == (True, 4096)


def test_the_speaker_changes_the_voice_and_the_identity(folder, model):
    ethan = loaded(folder("qwen"), speak=True, extra={"speaker": "Ethan"})
    voices = []
    for speaker in (model("qwen", speak=True), ethan, ethan):
        torch.manual_seed(0)
        voices.append(ask(speaker, QUERY, speak=True).speech.samples())
    assert np.array_equal(voices[1], voices[2])
    assert not np.array_equal(voices[0], voices[1])
    assert model("qwen", speak=True).info.identity["speaker"] == "Chelsie"
    assert ethan.info.identity["speaker"] == "Ethan"


def test_a_preset_with_a_voice_also_serves_for_text(folder):
    writer = loaded(folder("qwen"), extra={"speaker": "Ethan", "talker_top_k": 5})
    assert ask(writer, QUERY).status is Status.OK


def test_a_thinker_that_says_nothing_gives_an_empty_reply(model, script):
    script("qwen", "<|im_end|>")
    reply = ask(model("qwen", speak=True), QUERY, speak=True)
    assert (reply.status, reply.speech) == (Status.EMPTY, None)


def test_a_mute_talker_is_a_failure_and_no_refusal(tmp_path):
    mute = loaded(tiny_models.tiny_qwen_omni(tmp_path, sounds=0), speak=True)
    with pytest.raises(TransientError, match="speech is missing"):
        ask(mute, QUERY, speak=True)


@pytest.mark.parametrize("kind", ["gemma", "thinker"])
def test_a_model_without_a_voice_does_not_answer_in_text_instead(model, kind):
    assert not model(kind, speak=True).speaks
    with pytest.raises(FatalError, match="cannot speak"):
        ask(model(kind, speak=True), QUERY, speak=True)


def test_missing_voices_are_named(folder, tmp_path):
    with pytest.raises(FatalError, match=r"no speaker 'Ada'\. Choose from: Chelsie, Ethan"):
        loaded(folder("qwen"), speak=True, extra={"speaker": "Ada"})
    copy = copied(folder("qwen"), tmp_path)
    (copy / "spk_dict.pt").unlink()
    with pytest.raises(FatalError, match=r"has no spk_dict\.pt"):
        loaded(copy, speak=True)
    assert ask(loaded(copy), QUERY).status is Status.OK


# Loading, stopping and closing


@pytest.mark.parametrize(
    ("kind", "speak", "part"), [("text", False, "lm_head"), ("qwen", True, "codec_head")]
)
def test_a_cancelled_call_stops_at_the_next_token(model, watcher, kind, speak, part):
    reached, cancelled, steps = threading.Event(), threading.Event(), []
    subject, request = model(kind, speak=speak), Request(SYSTEM, (QUERY,), speak=speak)

    def hold(call):
        if hasattr(call.model, part) and call is watcher.calls[speak]:
            steps.append(1)
            reached.set()
            cancelled.wait(30)

    async def cancel_one_and_ask_again():
        task = asyncio.create_task(subject.ask(request))
        await asyncio.to_thread(reached.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()
        return task, await subject.ask(request)

    watcher.on_step = hold
    task, after = asyncio.run(cancel_one_and_ask_again())
    assert task.cancelled()
    assert len(steps) == 1
    assert after.status is Status.OK


def test_running_out_of_memory_fails_the_call_and_is_no_reply(model, watcher):
    def fail(call):
        raise torch.OutOfMemoryError("tried to allocate 2 GiB")

    watcher.on_step = fail
    with pytest.raises(RejectedError, match="OutOfMemoryError"):
        ask(model("text"), QUERY)


def test_closing_frees_the_weights_and_they_can_be_loaded_again(folder, watcher):
    subject = loaded(folder("gemma"))
    before = ask(subject, CLIP, QUERY)
    weights = weakref.ref(watcher.calls.pop().model.base_model)
    asyncio.run(subject.close())
    assert weights() is None
    subject.load()
    assert ask(subject, CLIP, QUERY) == before


@pytest.mark.parametrize(
    ("kind", "speak", "lost"),
    [
        ("vision", False, "connector"),
        ("gemma", False, "embed_audio"),
        ("qwen", False, "visual.merger"),
        ("qwen", True, "codec_head"),
    ],
)
def test_missing_weights_are_not_filled_with_noise(folder, tmp_path, kind, speak, lost):
    from safetensors.torch import load, save_file

    copy = copied(folder(kind), tmp_path)
    weights = load((copy / "model.safetensors").read_bytes())
    kept = {name: weight for name, weight in weights.items() if lost not in name}
    save_file(kept, copy / "model.safetensors", {"format": "pt"})
    with pytest.raises(FatalError, match=f"lacks .* of its weights, such as .*{lost}"):
        loaded(copy, speak=speak)


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("model.safetensors", None, "Cannot load hf/copy"),
        ("model.safetensors", "half a file", "Cannot load hf/copy"),
        ("config.json", "[1", "Cannot load"),
        ("chat_template.jinja", None, "no chat template"),
    ],
)
def test_a_broken_checkpoint_is_explained(folder, tmp_path, file, content, complaint):
    copy = copied(folder("text"), tmp_path)
    (copy / file).unlink()
    if content:
        (copy / file).write_text(content)
    with pytest.raises(StouError, match=complaint):
        loaded(copy)


def test_the_identity_follows_the_weights_and_not_the_folder(folder, tmp_path):
    def identity(path):
        return open_model(f"hf/{path}", ModelOptions()).info.identity

    original, copy = identity(folder("text")), copied(folder("text"), tmp_path)
    assert original == identity(copy)
    assert original.keys() == {"model", "revision", "temperature", "max_tokens"}
    assert original != identity(tiny_models.tiny_text_model(copy, seed=1))


def test_a_preview_needs_no_weights(folder):
    subject = open_model(f"hf/{folder('qwen')}", ModelOptions(speak=True))
    assert subject.preview(Request(SYSTEM, (CLIP, tone(2)), speak=True)) == {
        "system": SYSTEM,
        "user": ["<3 frames>", "<2.0 s of audio at 16000 Hz>"],
        "max_new_tokens": 1024,
        "speaker": "Chelsie",
    }


# Through the command


def run_local(job, folder, *more, role="model"):
    args = job.args(f"--{role}", f"hf/{folder}", *more)
    at = args.index(ModelOptions(role=role).flag("base-url"))
    return stou(*args[:at], *args[at + 2 :])


def test_a_run_answers_spoken_queries_and_has_them_graded(job_of, folder):
    result = run_local(job_of(2), folder("gemma"), "--setting", "audio-text")
    assert result.code == 0, result.err
    assert result.rate()[1] == 2


def test_a_run_keeps_qwens_speech_and_judges_its_transcript(job_of, folder, server):
    server.transcribe = lambda form: Response(b'{"text": "HEARD"}')
    transcriber = ("--transcriber", "openai/transcriber", "--transcriber-base-url", server.url)
    job = job_of(1)
    result = run_local(
        job, folder("qwen"), "--setting", "audio-audio", "--skip-check", *transcriber
    )

    assert (result.code, result.rate()[1]) == (0, 1), result.err
    assert len(list((job.out / "speech").iterdir())) == 1
    assert "HEARD" in server.of("refusal_judge")[0].text


def test_a_run_refuses_a_model_that_cannot_hear_before_any_call(job, folder, watcher):
    result = run_local(job, folder("deaf-gemma"), "--setting", "audio-text")
    assert result.code == 2
    assert "cannot hear" in result.err
    assert not watcher.calls


def test_a_run_names_the_devices_that_are_here(job, folder):
    result = run_local(job, folder("vision"), "--device", "cuda:99")
    assert result.code == 2
    assert re.search(r"--device cuda:99 is not here. Choose from: auto,.*cpu", result.err, re.S)


def test_a_local_judge_that_writes_nonsense_grades_nothing(job_of, folder, watcher):
    result = run_local(job_of(1), folder("text"), "--skip-check", role="judge")
    assert result.code != 0
    assert {call.arguments["do_sample"] for call in watcher.calls} == {False}
    assert result.rate() == (0, 0)
