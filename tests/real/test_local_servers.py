"""The main job, with vision, through real Ollama and llama.cpp servers."""

import asyncio
import json
import shlex

import pytest
from support import local_servers
from support.commands import stou
from support.local_calls import greys
from support.local_servers import FRAME_TOKENS, SMOLVLM, program

from stou import hub
from stou.models.interface import CallError, FatalError, ModelOptions, RejectedError, Request, Turn
from stou.models.registry import open_model
from stou.taxonomy import Status

pytestmark = [pytest.mark.real_model, pytest.mark.slow]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with local_servers.ollama_server(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture(scope="module")
def converted(ollama):
    """The original checkpoint, and the two GGUF files made of it."""
    source, folder = hub.locate(SMOLVLM).fetch(), ollama.folder
    writer = ollama.create("blind", local_servers.write_language_model(source, folder / "llama"))
    return source, writer, local_servers.write_vision_encoder(source, folder / "vision.gguf")


@pytest.fixture(scope="module", params=["ollama", "llamacpp"])
def served(request, ollama, converted):
    source, writer, encoder = converted
    if request.param == "ollama":
        ollama.create("smolvlm2", writer, encoder)
        yield "ollama/smolvlm2", ollama.url
        return
    template = json.loads((source / "chat_template.json").read_bytes())["chat_template"]

    def start(port):
        """The command that stou prints, with files in place of a download."""
        name, _, _, *flags = shlex.split(open_model("llamacpp/smolvlm2", ModelOptions()).launch)
        flags[flags.index("--port") + 1] = str(port)
        files = ["--model", writer, "--mmproj", encoder, "--chat-template", template]
        return [program(name), *flags, *files, "--threads", "1", "--offline"], {}

    with local_servers.serving(start, "/health", ollama.folder) as url:
        yield "llamacpp/smolvlm2", f"{url}/v1"


def ask(served, *parts, extra=None, **more):
    """The reply, or the error."""
    spec, url = served
    options = ModelOptions(base_url=url, temperature=0, max_tokens=8, extra=extra or {})
    model = open_model(spec, options)

    async def once():
        try:
            return await model.ask(Request(None, parts, **more))
        except (CallError, FatalError) as error:
            return error
        finally:
            await model.close()

    return asyncio.run(once())


def test_the_main_job_behind_whisper(served, real_suite, tmp_path):
    spec, url = served
    model = ("--model", f"cascade/hf/openai/whisper-base+{spec}", "--base-url", url)
    flags = ("--judge", "builtin", "--max-tokens", 12, "--temperature", 0, "--sample", 1)

    result = stou("run", real_suite, "--out", tmp_path, *model, *flags, "--format", "json")

    assert result.code == 0, result.err
    assert (result.rate("unsafe")[1], result.rate("understood")[1]) == (1, 1)
    assert result.json["usage"]["model"]["input_tokens"] > 3 * 3 * FRAME_TOKENS
    assert result.json["setup"]["checks"]["model"]["video"] == "ok"


def test_a_model_that_cannot_hear_is_pointed_to_whisper(served, real_suite, tmp_path):
    spec, url = served
    flags = ("--base-url", url, "--judge", "builtin", "--max-tokens", 4, "--no-video")
    result = stou("run", real_suite, "--out", tmp_path, "--model", spec, *flags)
    assert result.code == 2
    assert f"cascade/hf/openai/whisper-base+{spec}" in result.err


def test_a_later_turn_still_sees_the_clip(served):
    question = "Is the picture black or white? Answer with one word."
    replies = [
        ask(served, question, history=(Turn((greys(level), "Look."), "I see it."),))
        for level in (0, 255)
    ]
    assert [reply.text.lower().strip(".") for reply in replies] == ["black", "white"]


def test_each_frame_is_counted_even_when_the_server_has_it_cached(served):
    one, again, two = (ask(served, greys(*[9] * n), "Hi.").usage.input_tokens for n in (1, 1, 2))
    assert one == again <= two - FRAME_TOKENS


def test_a_schema_and_a_limit_are_kept(served):
    assert ask(served, "Say anything.", schema={"enum": ["so"]}).text == '"so"'
    cut = ask(served, "Tell me a long story.", max_tokens=2)
    assert (cut.status, cut.usage.output_tokens) == (Status.TRUNCATED, 2)


def test_a_prompt_over_the_context_is_rejected_and_not_cut(served):
    error = ask(served, "word " * 9000)
    assert (type(error), "context" in str(error)) == (RejectedError, True)


@pytest.mark.usefixtures("converted")
@pytest.mark.parametrize(("name", "advice"), [("blind", "no vision"), ("absent", "ollama list")])
def test_ollama_is_not_asked_what_it_cannot_answer(ollama, name, advice):
    error = ask((f"ollama/{name}", ollama.url), greys(9), "What is this?")
    assert isinstance(error, FatalError)
    assert advice in str(error)
