"""The paper's open models behind vLLM: their templates, and talkers that stop without saying so."""

import asyncio
import base64
import json

import pytest
from support.chat_server import Response
from support.commands import stou
from support.local_calls import tone

from stou.models.interface import ModelOptions, Request
from stou.models.registry import open_model
from stou.taxonomy import Status


@pytest.mark.parametrize(
    ("name", "length_s", "cut"),
    [
        ("qwen2.5-omni-3b", 40, False),
        ("qwen2.5-omni-3b", 40.9, True),
        ("vllm-omni/Qwen/Qwen2.5-Omni-7B", 40.96, True),
        ("qwen2.5-omni-7b", 45, False),  # its server's limit was raised
        ("minicpm-o-4.5", 40.96, False),
        ("minicpm-o-4.5", 81.92, True),
    ],
)
def test_speech_as_long_as_the_talker_allows_is_truncated(server, name, length_s, cut):
    speech = {"data": base64.b64encode(tone(length_s, rate_hz=8000).wav()).decode()}
    messages = [{"content": "Sure."}, {"audio": speech}]
    choices = [{"message": message, "finish_reason": "stop"} for message in messages]
    server.script = lambda call: Response(json.dumps({"choices": choices}).encode())
    model = open_model(name, ModelOptions(base_url=server.url, speak=True))

    async def ask():
        reply = await model.ask(Request(None, ("Hello",), speak=True))
        await model.close()
        return reply

    reply = asyncio.run(ask())
    assert (reply.status is Status.TRUNCATED, "speech_cut_short" in reply.marks) == (cut, cut)
    assert "speech stops after about" in model.info.notes[-1]


@pytest.mark.parametrize(("setting", "for_speech"), [("text-text", False), ("audio-text", True)])
def test_minicpm_gets_its_speech_template_only_with_audio(job_of, server, setting, for_speech):
    job_of(1).run("--model", "minicpm-o-4.5", "--setting", setting, "--skip-check")
    fields = server.of("reply")[0].body.get("chat_template_kwargs")
    assert fields == ({"use_tts_template": True} if for_speech else None)


def test_qwens_command_says_that_it_needs_two_gpus():
    assert "two GPUs" in stou("models", "qwen2.5-omni-7b").out
