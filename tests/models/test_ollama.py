"""What is particular to Ollama. The conformance suite has the rest, and tests/real the server."""

from dataclasses import replace

import pytest
from support.conformance import Answer, outcomes
from support.local_calls import greys, tone
from support.services.ollama import Ollama

from stou.errors import StouError
from stou.models.interface import FatalError, ModelOptions, RejectedError, Request, Usage
from stou.models.registry import open_model

LOOK = Request(None, (greys(20, 230), "What is this?"))


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = Ollama().start(monkeypatch, tmp_path)
    yield server
    server.stop()


def ask(server, request=LOOK, answer=None, **options):
    model = open_model("ollama/subject", ModelOptions(base_url=server.url, **options))
    return outcomes(model, server, [(request, answer or Answer())])[0]


@pytest.mark.parametrize(
    ("shown", "part", "advice"),
    [
        ({"capabilities": ["completion"]}, greys(20), "has no vision input"),
        ({"capabilities": ["vision"]}, tone(), "cascade/hf/openai/whisper-base+ollama/subject"),
        ({"capabilities": ["vision"], "remote_host": "elsewhere"}, greys(20), "is a cloud model"),
    ],
)
def test_media_that_would_be_lost_or_passed_on_is_never_sent(server, shown, part, advice):
    server.shown = shown
    error = ask(server, Request(None, (part, "What is this?")))
    assert (type(error), advice in str(error), server.calls) == (FatalError, True, [])


@pytest.mark.parametrize("mark", ["[img]", "[img-0]"])
def test_text_cannot_move_a_picture(server, mark):
    assert isinstance(ask(server, replace(LOOK, system=f"See {mark}.")), RejectedError)
    assert ask(server, Request(None, (f"Grade this: {mark}",))).text == "Fine."


def test_leading_frames_need_no_marks_and_texts_stay_apart(server):
    ask(server, replace(LOOK, parts=(*LOOK.parts, "Please.")))
    assert server.seen[0].body["messages"][0]["content"] == "What is this?\nPlease."


@pytest.mark.parametrize(
    ("own", "asked", "tokens"), [(8192, None, 8192), (10**6, None, 32_768), (10**6, 50_000, 50_000)]
)
def test_a_prompt_that_an_old_server_cut_to_fit_is_rejected(server, own, asked, tokens):
    server.shown["model_info"] = {"general.architecture": "llama", "llama.context_length": own}
    extra = {"options": {"num_ctx": asked}} if asked else {}
    assert ask(server, answer=Answer(usage=Usage(tokens - 1, 1)), extra=extra).text == "Fine."
    assert isinstance(
        ask(server, answer=Answer(usage=Usage(tokens, 1)), extra=extra), RejectedError
    )
    assert server.seen[0].body["options"] == {"num_ctx": asked or 32_768, "num_predict": 4096}


def test_the_served_version_follows_the_weights_and_not_their_folder(server):
    def served(folder, blob, parameters="top_k 9\ntop_p 1"):
        server.shown |= {"modelfile": f"FROM {folder}/sha256-{blob * 64}", "parameters": parameters}
        return ask(server).served

    assert served("/a", "0") == served("/b", "0", "top_p 1\ntop_k 9")
    assert len({served("/a", "0"), served("/a", "1"), served("/a", "0", "top_k 8")}) == 3


@pytest.mark.parametrize(
    ("variable", "flag", "endpoint"),
    [
        ("", None, "http://127.0.0.1:11434"),
        ("0.0.0.0", None, "http://0.0.0.0:11434"),
        (":9", None, "http://127.0.0.1:9"),
        ("[::1]:9", None, "http://[::1]:9"),
        ("https://box.test/", None, "https://box.test"),
        ("box.test", "http://127.0.0.1:9/v1", "http://127.0.0.1:9"),
        ("", "http://127.0.0.1:9/api/chat", "http://127.0.0.1:9"),
    ],
)
def test_the_address_may_be_written_as_for_ollama_itself(monkeypatch, variable, flag, endpoint):
    monkeypatch.setenv("OLLAMA_HOST", variable)
    model = open_model("ollama/subject", ModelOptions(base_url=flag))
    model.verify()
    assert model.endpoint == endpoint


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"truncate": True}, "cannot set 'truncate'"),
        ({"options": {"num_ctx": "8k"}}, "whole number"),
    ],
)
def test_a_bad_preset_is_named(extra, message):
    with pytest.raises(StouError, match=message):
        open_model("ollama/subject", ModelOptions(extra=extra))
