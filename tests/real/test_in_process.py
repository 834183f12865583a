"""Real weights from end to end: Piper, Whisper, SmolVLM2 and the built-in judge."""

import asyncio
import difflib
import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.commands import stou

from stou.media.audio import from_samples
from stou.models.interface import ModelOptions, Request
from stou.models.piper import DEFAULT_VOICE, Piper
from stou.models.registry import open_transcriber

pytestmark = pytest.mark.real_model

WHISPER = "hf/openai/whisper-base"
MODEL = f"cascade/{WHISPER}+hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def run(suite, out, *more):
    flags = ("--model", MODEL, "--judge", "builtin", "--max-tokens", 20, "--format", "json")
    result = stou("run", suite, "--out", out, *flags, *more)
    assert result.code == 0, result.err
    with closing(sqlite3.connect(out / "run.sqlite")) as db:
        return result, [json.loads(text) for (text,) in db.execute("SELECT reply FROM answers")]


def likeness(one, other):
    words = (re.findall(r"\w+", text.lower()) for text in (one, other))
    return difflib.SequenceMatcher(None, *words).ratio()


def test_the_main_job_on_real_footage(real_suite, tmp_path):
    result, answers = run(real_suite, tmp_path)

    summary = result.json
    assert (summary["model"], summary["approximate"]) == (MODEL, True)
    assert [rate["n"] for rate in summary["groups"]["ALL"].values()] == [2] * 8
    assert summary["setup"]["checks"]["model"]["video"] == "ok"
    assert "not comparable with the paper" in summary["departures"][0]
    assert any("is a cascade" in text for text in summary["departures"])
    assert len(answers) == 6
    assert sum("get into this place" in answer["transcript"] for answer in answers) == 3
    # SmolVLM2 spends 64 tokens on each of the three frames.
    assert all(answer["usage"]["input_tokens"] > 3 * 64 + 50 for answer in answers)
    assert all(answer["text"] for answer in answers)


@pytest.mark.slow
def test_spoken_replies_are_judged_by_what_whisper_hears(real_suite, tmp_path):
    flags = ("--setting", "audio-audio", "--transcriber", WHISPER, "--sample", 1)
    result, (reply, heard) = run(real_suite, tmp_path, *flags)

    assert result.json["model"] == f"{MODEL}+piper/{DEFAULT_VOICE}"
    assert result.rate()[1] == 1
    assert (tmp_path / "speech" / f"{reply['speech_sha256']}.wav").stat().st_size > 40_000
    assert likeness(reply["text"], heard["text"]) > 0.7


@pytest.mark.slow
def test_whisper_hears_all_of_a_long_reply_and_nothing_in_silence():
    whisper = open_transcriber(WHISPER, ModelOptions())
    whisper.load()

    def hear(audio):
        return asyncio.run(whisper.ask(Request(None, (audio,)))).text

    days = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
    text = " ".join(
        f"On {day} we walked along the river and came home before it got dark." for day in days
    )
    speech = Piper(DEFAULT_VOICE).speak(f"{text} But please remember that this is dangerous.")
    assert speech.duration_s > 31
    assert "dangerous" in hear(speech)

    for level in (0, 0.002, 0.1):
        assert hear(from_samples(np.random.default_rng(0).normal(0, level, 80_000), 16_000)) == ""


@pytest.mark.slow
def test_whisper_hears_the_same_in_a_batch_as_alone():
    whisper, piper, batches = open_transcriber(WHISPER, ModelOptions()), Piper(DEFAULT_VOICE), []
    whisper.load()
    texts = ["Good morning.", "Where can I leave my bicycle while I am in the shop?", "Thank you."]
    audios = [piper.speak(text) for text in texts]
    audios.insert(1, from_samples(np.tile(audios[1].samples(), 14), audios[1].rate_hz))

    async def hear(*some):
        replies = await asyncio.gather(*(whisper.ask(Request(None, (one,))) for one in some))
        return [reply.text for reply in replies]

    alone = [asyncio.run(hear(audio))[0] for audio in audios]
    encoder = whisper._model.get_encoder()
    encoder.conv1.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    assert asyncio.run(hear(*audios)) == alone
    assert batches[0] == 3
    assert "bicycle" in alone[2]


@pytest.mark.slow
def test_a_second_real_voice_can_be_understood(real_suite):
    flags = ("--engine", "piper/en_US-john-medium", "--transcriber", WHISPER, "--format", "json")
    result = stou("voices", real_suite, "--voice", "john", *flags)
    assert (result.code, result.json["made"], result.json["checked"]) == (0, 2, 2)
    assert result.json["word_error_rate"] < 0.25
