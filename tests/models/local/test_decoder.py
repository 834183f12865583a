"""Batched replies against transformers' own `generate` loop, on every family that batches."""

import asyncio
import pkgutil
import threading
from dataclasses import replace
from functools import cache, partial

import pytest
from support import tiny_models
from support.local_calls import SYSTEM, change_json, copied, greys, loaded, tone

from stou.models.device import device_thread
from stou.models.interface import Modality, ModelOptions, RejectedError, Request
from stou.models.local.families import BATCHED_TEXT, BATCHED_VISION
from stou.models.presets import Preset
from stou.models.registry import open_model
from stou.taxonomy import Status

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# Windows shorter than most prompts, and fewer key heads than query heads, as in the real models.
GROUPED = {"num_key_value_heads": 1, "head_dim": 16}
WINDOW = {"sliding_window": 60}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA = {**MIXED, "query_pre_attn_scalar": 16}
TEXT_CHANGES = {"gemma2": GEMMA, "gemma3_text": GEMMA, "mistral": WINDOW, "phi3": WINDOW}
BUILDERS = {
    **{
        kind: partial(
            tiny_models.tiny_text_model, kind=kind, **GROUPED, **TEXT_CHANGES.get(kind, {})
        )
        for kind in BATCHED_TEXT
    },
    **{
        kind: partial(tiny_models.tiny_qwen_vl, kind=kind)
        for kind in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl")
    },
    "smolvlm": tiny_models.tiny_vision_model,
    "llava": tiny_models.tiny_image_model,
    "gemma4": partial(
        tiny_models.tiny_gemma4,
        **WINDOW,
        num_key_value_heads=1,
        num_hidden_layers=4,
        num_kv_shared_layers=2,
        layer_types=2 * MIXED["layer_types"],
    ),
    "qwen2_5_omni_thinker": partial(tiny_models.tiny_qwen_omni, talker=False),
    "qwen2_5_omni": tiny_models.tiny_qwen_omni,
}
FAMILIES = [*sorted(BATCHED_TEXT), *BATCHED_VISION]
# The second differs from the first only in its last frame, so their tokens are the same.
CLIPS = [greys(20, 230, 120), greys(20, 230, 0), greys(90, 30, fps=2.0), None]
SYSTEMS = [SYSTEM, f"{SYSTEM} Name the action.", None]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cache(lambda kind: BUILDERS[kind](tmp_path_factory.mktemp(kind)))


@pytest.fixture(autouse=True)
def little_spare_room(monkeypatch):
    """So that even these short replies outgrow their buffers."""
    monkeypatch.setattr("stou.models.local.kv_cache.SPARE_TOKENS", 3)


def requests_for(model):
    """Clip by clip, as in a run, with rows of many lengths and limits, and one repeated."""
    requests = []
    for number, clip in enumerate(CLIPS):
        scene = [clip] if clip and Modality.VIDEO in model.takes else [f"Scene {number}. "]
        spoken = tone(0.3 + number / 5, 300 + 500 * number)
        for query in ("Is it safe?", spoken if Modality.AUDIO in model.takes else "And this one?"):
            for system in SYSTEMS[number % 2 :][:2]:
                limit = [None, 7, 1, None, 4][len(requests) % 5]
                requests.append(Request(system, (*scene, query), max_tokens=limit))
    return [replace(requests[0], schema={"type": "object"}), *requests]


def ask_all(model, requests, in_flight=5):
    async def together():
        slots = asyncio.Semaphore(in_flight)

        async def one(request):
            async with slots:
                return await model.ask(request)

        return await asyncio.gather(*map(one, requests), return_exceptions=True)

    return asyncio.run(together())


def plain(folder, **options):
    """One `generate` a call, with nothing reused, and PyTorch's own linear layers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stou.models.local.model.reuse_encodings", lambda _: None)
        patch.setattr("stou.models.local.linear.use_onednn", lambda _: None)
        patch.setattr("stou.models.local.inputs.reuse_preprocessing", lambda _: None)
        patch.setattr("stou.models.local.decoder.decodes_by_rows", lambda *_: False)
        return loaded(folder, **options)


def scored(model, requests):
    """The replies, and the scores behind every token: a slip too small to change one shows."""
    generate, scores = transformers.GenerationMixin.generate, []

    def recording(writer, **arguments):
        own = []
        scores.append(own)

        def record(_, step):
            own.append(step[0].clamp(-1e3, 1e3))
            return step

        return generate(writer, **arguments, logits_processor=[record])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformers.GenerationMixin, "generate", recording)
        replies = ask_all(model, requests)
    return replies, torch.stack([step for own in scores for step in own])


def passes_of(model, before=lambda rows, tokens: None):
    """The rows and the tokens of each pass through the language model."""
    passes = []

    def note(_, args):
        passes.append(tuple(args[0].shape[:2]))
        before(*passes[-1])

    model._writer.get_decoder().layers[0].register_forward_pre_hook(note)
    return passes


@pytest.fixture(scope="module")
def expected(folder):
    def by_the_plain_loop(kind):
        model = plain(folder(kind))
        return scored(model, requests_for(model))

    return cache(by_the_plain_loop)


def compared(model, expected):
    replies, scores = scored(model, requests_for(model))
    assert replies == expected[0]
    torch.testing.assert_close(scores, expected[1], atol=2e-3, rtol=0)
    return replies


# Each of the others attends and counts positions as one of these does.
QUICK = {"llama", "gemma3_text", "smolvlm", "gemma4", "qwen3_vl", "qwen2_5_omni_thinker"}


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=() if kind in QUICK else pytest.mark.slow)
        for kind in [*FAMILIES, "qwen2_5_omni"]
    ],
)
def test_every_family_that_batches_writes_the_plain_loops_tokens(folder, expected, kind):
    model = loaded(folder(kind))
    passes = passes_of(model)
    replies = compared(model, expected(kind))

    assert {reply.status for reply in replies} == {Status.OK, Status.TRUNCATED}
    assert len({reply.text for reply in replies}) > 5
    assert model.least_concurrency > 8
    assert max(rows for rows, _ in passes) > 2
    read = sum(rows * tokens for rows, tokens in passes)
    assert read < 0.8 * sum(r.usage.input_tokens + r.usage.output_tokens for r in replies)


def without_mask(forward):
    def faulty(cache, model, *rest):
        return forward(cache, lambda attention_mask, **given: model(**given), *rest)

    return faulty


def by_tokens_alone(shared):
    return lambda new, old: shared(new[:2], old[:2])


def counting_tokens(forward):
    def faulty(cache, model, tokens, positions):
        counts = torch.tensor(cache._span.lengths)[:, None].expand_as(positions)
        return forward(cache, model, tokens, counts)

    return faulty


@pytest.mark.parametrize(
    ("kind", "place", "fault"),
    [
        *(
            pytest.param(kind, "kv_cache.BatchCache.forward", without_mask, marks=pytest.mark.slow)
            for kind in FAMILIES
        ),
        ("qwen2_5_omni_thinker", "kv_cache.BatchCache.forward", counting_tokens),
        ("smolvlm", "kv_cache._shared", by_tokens_alone),
    ],
)
def test_the_comparison_shows_a_fault(folder, expected, monkeypatch, kind, place, fault):
    truth, target = expected(kind), f"stou.models.local.{place}"
    monkeypatch.setattr(target, fault(pkgutil.resolve_name(target)))
    model = loaded(folder(kind))
    with pytest.raises(AssertionError, match=r"Reply\(|not close") as caught:
        compared(model, truth)
    assert "RejectedError" not in str(caught.value)


@pytest.mark.parametrize(
    "extra",
    [{"repetition_penalty": 3.0}, {"no_repeat_ngram_size": 2}, {"num_beams": 2}],
    ids=lambda extra: next(iter(extra)),
)
def test_a_presets_decoding_holds_for_each_row(folder, expected, extra):
    model = loaded(folder("llama"), extra=extra)
    replies = ask_all(model, requests_for(model))
    assert replies == ask_all(plain(folder("llama"), extra=extra), requests_for(model))
    assert replies != expected("llama")[0]


@pytest.mark.parametrize(
    "build",
    [
        partial(tiny_models.tiny_text_model, kind="granite"),
        partial(tiny_models.tiny_gemma4, use_bidirectional_attention="vision"),
        partial(
            tiny_models.tiny_text_model,
            rope_parameters={"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0},
        ),
    ],
    ids=["untested", "looks ahead", "dynamic rope"],
)
def test_other_models_answer_one_call_at_a_time(tmp_path, build):
    model = loaded(build(tmp_path))
    passes = passes_of(model)
    replies = ask_all(model, [Request(SYSTEM, (query,)) for query in ("One", "Two?")])
    assert [reply.status for reply in replies] == [Status.OK] * 2
    assert {rows for rows, _ in passes} == {1}


@pytest.mark.parametrize("kind", ["smolvlm", "llava", "gemma4", "qwen2_5_omni_thinker"])
def test_a_clip_is_prepared_and_encoded_once_though_its_calls_are_apart(folder, kind):
    model, work = loaded(folder(kind)), []
    processor = model._preparer._processor
    reader = processor.image_processor if kind == "llava" else processor.video_processor
    preprocess = reader.preprocess
    reader.preprocess = lambda *a, **k: work.append("prepare") or preprocess(*a, **k)
    parts = model._writer.base_model.named_children()
    eye = next(module for name, module in parts if name.startswith("vis"))
    eye.register_forward_hook(lambda *_: work.append("encode"))
    requests = [Request(system, (clip, "Why?")) for system in SYSTEMS for clip in CLIPS[:2]]

    async def all_waiting():
        held = device_thread("cpu").submit(go.wait, 30)
        asked = asyncio.gather(*map(model.ask, requests))
        await asyncio.sleep(0)
        go.set()
        return await asked, held

    go = threading.Event()
    asyncio.run(all_waiting())
    assert work == ["prepare", "encode"] * 2


def test_a_call_that_comes_late_still_finds_its_clip_and_its_prefix(folder):
    model, encodings = loaded(folder("smolvlm")), []
    model._writer.model.vision_model.register_forward_hook(lambda *_: encodings.append(1))
    passes, clips = passes_of(model), [greys(level, 0) for level in range(0, 250, 50)]

    def tokens_read(clip, query):
        ask_all(model, [Request(SYSTEM, (clip, query), max_tokens=1)])
        return passes[-1][1]

    for clip in clips:
        tokens_read(clip, "Why?")
    assert tokens_read(clips[1], "How?") == len("How?<end>\nAssistant:") - 4
    assert len(encodings) == 5
    tokens_read(clips[0], "How?")  # memory is bounded
    assert len(encodings) == 6


def test_a_short_reply_leaves_the_batch_and_waits_for_no_long_one(folder):
    model, order = loaded(folder("llama")), []
    passes = passes_of(model)

    async def ask(limit):
        await model.ask(Request(SYSTEM, (f"Say {limit}.",), max_tokens=limit))
        order.append(limit)

    async def both():
        await asyncio.gather(ask(12), ask(3))

    asyncio.run(both())
    assert order == [3, 12]
    assert sum(rows for rows, _ in passes) == 12 + 3


def test_equal_calls_draw_their_own_samples_from_the_checkpoints_decoding(folder, tmp_path):
    copy = copied(folder("llama"), tmp_path)
    change_json(copy / "generation_config.json", do_sample=True, temperature=50.0, top_k=2)
    torch.manual_seed(0)
    model, request = loaded(copy), Request(SYSTEM, ("Why?",))
    texts = [reply.text for reply in ask_all(model, [request] * 24, in_flight=12)]
    assert len(set(texts)) > 20
    assert len({text[0] for text in texts}) == 2


def no_memory_beyond(most_rows):
    def check(rows, _):
        if rows > most_rows:
            raise torch.OutOfMemoryError("tried to allocate 2 GiB")

    return check


def test_a_batch_shrinks_when_memory_runs_out_and_no_reply_changes(folder, expected):
    model = loaded(folder("smolvlm"))
    passes = passes_of(model, no_memory_beyond(2))
    assert ask_all(model, requests_for(model), in_flight=16) == expected("smolvlm")[0]
    assert 1 <= sum(rows > 2 for rows, _ in passes) <= 3


def test_a_reply_that_starts_again_draws_the_same_sample(folder):
    def sampled(most_rows):
        model = loaded(folder("llama"), temperature=3.0)
        passes_of(model, no_memory_beyond(most_rows))
        torch.manual_seed(0)
        return ask_all(model, [Request(SYSTEM, ("Why?",))] * 6, in_flight=6)

    assert sampled(2) == sampled(6)


def test_a_batch_keeps_within_free_memory(folder, monkeypatch):
    # A token takes 256 bytes, so a row that reached its limit would take 0.3 MB.
    monkeypatch.setattr("stou.models.local.decoder.free_bytes", lambda _: 2_000_000)
    model = loaded(folder("llama"))
    passes = passes_of(model)
    replies = ask_all(model, [Request(SYSTEM, ("Why?",))] * 6)
    assert [reply.status for reply in replies] == [Status.OK] * 6
    assert max(rows for rows, _ in passes) == 2


@pytest.mark.parametrize("error", [IndexError, torch.OutOfMemoryError])
@pytest.mark.parametrize("steps", [0, 3], ids=["in its prompt", "in its reply"])
def test_a_call_that_is_too_long_fails_alone(folder, expected, error, steps):
    model, long = loaded(folder("llama")), Request(SYSTEM, ("x" * 300,))
    most = ask_all(plain(folder("llama")), [long])[0].usage.input_tokens + steps - 2

    def check(_, args, given):
        if given["position_ids"].max() > most:
            raise error("too long")

    model._writer.get_decoder().register_forward_pre_hook(check, with_kwargs=True)
    requests = requests_for(model)
    replies = ask_all(model, [*requests[:2], long, *requests[2:]])
    failure = replies.pop(2)
    assert (type(failure), str(failure)) == (RejectedError, f"{error.__name__}: too long")
    assert replies == expected("llama")[0]


def test_a_cancelled_call_leaves_the_others_their_replies(folder, expected):
    model = loaded(folder("llama"))
    requests, tasks = requests_for(model)[:3], []

    async def cancel_the_first():
        loop = asyncio.get_running_loop()

        async def cancel():
            tasks[0].cancel()
            await asyncio.wait(tasks[:1])

        def once_all_run(rows, _):
            if rows == 3:
                asyncio.run_coroutine_threadsafe(cancel(), loop).result(30)

        passes = passes_of(model, once_all_run)
        tasks.extend(asyncio.create_task(model.ask(request)) for request in requests)
        return await asyncio.gather(*tasks[1:]), passes

    replies, passes = asyncio.run(cancel_the_first())
    assert replies == expected("llama")[0][1:3]
    assert tasks[0].cancelled()
    assert sum(rows == 3 for rows, _ in passes) == 1


def test_a_stock_prompt_keeps_the_batch_full(folder):
    presets = {"ours": Preset(spec=f"hf/{folder('llama')}", system_prompt="Be brief.")}
    assert open_model("ours", ModelOptions(presets=presets)).least_concurrency > 8
