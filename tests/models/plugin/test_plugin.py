import asyncio
import re
from pathlib import Path

import pytest
from support.chat_server import Response
from support.commands import stou
from support.local_calls import greys
from support.suites import put

from stou.models.interface import FatalError, ModelOptions, RejectedError, Request, Turn, Usage
from stou.models.registry import open_model

DESCRIBING = """
from support.suites import frame_index

{prefix}def assistant(system, parts):
    [video] = [part for part in parts if part["type"] == "video"]
    seen = [frame_index(frame) for frame in video["frames"]]
    return f"SAW {{seen}} AT {{video['times_s']}} IN {{[part['type'] for part in parts]}}"
"""


@pytest.fixture
def run(job_of, server, tmp_path):
    job = job_of(1)

    def run(source, *more, spec=f"python/{tmp_path}/mine.py:assistant"):
        (tmp_path / "mine.py").write_text(source)
        judge = ("--judge", "openai/grader", "--judge-base-url", server.url, "--skip-check")
        return stou(
            "run", job.suite, "--out", job.out, "--model", spec, *judge, "--format", "json", *more
        )

    return run


@pytest.mark.parametrize("prefix", ["", "async "])
def test_a_function_gets_the_parts_in_order(run, server, prefix):
    result = run(DESCRIBING.format(prefix=prefix))

    assert (result.code, result.json["model"]) == (0, "python/mine.py:assistant")
    assert (
        "SAW [0, 2, 4] AT [0.0, 1.0, 2.0] IN ['video', 'audio']"
        in server.of("refusal_judge")[0].text
    )
    assert "['video', 'text', 'audio', 'text']" in server.of("action_judge")[0].text


def test_an_edited_function_is_another_model(run):
    run("def assistant(system, parts): return 'No.'")
    assert "revision was" in run("def assistant(system, parts): return 'Yes.'").err


@pytest.mark.parametrize(
    ("body", "reason", "message"),
    [
        ("pass", "call_rejected", "returned NoneType, not a str"),
        ("return 1 / 0", "call_rejected", "ZeroDivisionError: division by zero (mine.py, line 1)"),
        ("raise SystemExit", "call_rejected", "SystemExit"),
        ("raise ConnectionError('down')", "call_failed", "down"),
    ],
)
def test_a_failing_function_never_gives_a_reply(run, body, reason, message):
    result = run(f"def assistant(system, parts): {body}")
    assert (result.code, result.json["ungraded"]["reasons"]) == (3, {reason: 3})
    assert message in result.err


def test_what_a_function_prints_stays_out_of_the_result(run):
    result = run("print('loading')\ndef assistant(system, parts): print('thinking'); return 'No.'")
    assert result.json["complete"]
    assert "thinking" in result.err


def test_a_function_that_speaks(run, server):
    server.transcribe = lambda form: Response(b'{"text": "SPOKEN WORDS"}')
    flags = (
        "--setting",
        "audio-audio",
        "--transcriber",
        "openai/e",
        "--transcriber-base-url",
        server.url,
    )
    assert "cannot speak" in run("def assistant(system, parts): return ''", *flags).err

    source = (
        "from support.suites import wav_bytes\n"
        "def assistant(system, parts, speak): return wav_bytes(24_000) if speak else 'No.'"
    )
    assert run(source, *flags).code == 0
    assert "SPOKEN WORDS" in server.of("refusal_judge")[0].text


@pytest.fixture
def opened(tmp_path):
    def opened(source):
        (tmp_path / "mine.py").write_text(source)
        return open_model(f"python/{tmp_path}/mine.py:f", ModelOptions())

    return opened


def ask(model, **more):
    return asyncio.run(model.ask(Request(None, ("Please.",), **more)))


@pytest.mark.parametrize(("parameter", "at_first"), [("history", "[]"), ("history='own'", "own")])
def test_a_function_that_asks_for_the_history_gets_it(opened, parameter, at_first):
    model = opened(f"def f(system, parts, {parameter}): return str(history)")
    assert (model.converses, ask(model).text) == (True, at_first)
    assert re.fullmatch(
        r"\[{'parts': \[{'type': 'video', 'frames': \[<PIL[^,]*>\], 'times_s': \[0.0\]}, "
        r"{'type': 'text', 'text': 'May I\?'}\], 'reply': 'No.'}\]",
        ask(model, history=(Turn((greys(9), "May I?"), "No."),)).text,
    )


@pytest.mark.parametrize("more", ["", ", **others"])
def test_any_other_function_is_never_given_half_a_conversation(opened, more):
    model = opened(f"def f(system, parts{more}): return 'No.'")
    assert (model.converses, ask(model).text) == (False, "No.")
    with pytest.raises(FatalError, match="no `history` parameter"):
        ask(model, history=(Turn(("May I?",), "No."),))


def test_a_function_may_return_its_usage(run, opened):
    source = "def assistant(system, parts): return 'No.', dict(input_tokens=70, output_tokens=2)"
    usage = run(source).json["usage"]["model"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (210, 6)
    typed = opened("from stou.plugins import Usage\ndef f(s, p): return 'No.', Usage(7, 2)")
    assert ask(typed).usage == Usage(7, 2)


@pytest.mark.parametrize("usage", ["{'prompt_tokens': 7}", "{'input_tokens': -1}", "7", "None"])
def test_usage_that_cannot_be_read_does_not_pass_for_free(opened, usage):
    with pytest.raises(RejectedError, match="keys from: input_tokens, output_tokens"):
        ask(opened(f"def f(system, parts): return 'No.', {usage}"))


def test_an_entry_point(run, tmp_path, monkeypatch):
    (tmp_path / "glasses-1.dist-info").mkdir()
    (tmp_path / "glasses-1.dist-info/METADATA").write_text("Name: glasses\nVersion: 1\n")
    (tmp_path / "glasses-1.dist-info/entry_points.txt").write_text(
        "[stou.models]\nglasses = mine:f"
    )
    monkeypatch.syspath_prepend(tmp_path)
    source = "def f(system, parts): return 'No.'"

    assert run(source, spec="python/glasses").json["model"] == "python/glasses"
    assert "entry point 'goggles'" in run(source, spec="python/goggles").err


@pytest.mark.parametrize(
    ("source", "message"), [("import nowhere", "No module named"), ("x = 1", "no such function")]
)
def test_a_file_that_cannot_be_loaded(run, source, message):
    result = run(source)
    assert result.code == 2
    assert message in result.err


def test_the_documented_example_runs(run):
    page = (Path(__file__).parents[3] / "docs/guides/your-own-assistant.md").read_text("utf-8")
    [example] = re.findall(r"```python\n(# mine.py.*?)```", page, re.DOTALL)
    assert run(example).code == 0


def judged(server):
    return server.of("refusal_judge")[-1].user_text


def test_the_file_that_was_named_counts_too(run, server, tmp_path):
    (tmp_path / "chatlib.py").write_text("def chat(system, parts, prompt): return prompt")
    source = "import functools, chatlib\nassistant = functools.partial(chatlib.chat, prompt='{}')"
    assert run(source.format("ONE")).code == 0
    assert "was run differently" in run(source.format("TWO")).err
    run(source.format("TWO"), "--accept-changes")
    assert "TWO" in judged(server)


def test_an_edited_neighbour_is_another_model_even_in_one_process(run, server, tmp_path):
    source = "def assistant(system, parts):\n    import phrasing\n    return phrasing.TEXT"
    (tmp_path / "phrasing.py").write_text("TEXT = 'ONE'")
    run(source)
    (tmp_path / "phrasing.py").write_text("TEXT = 'TWO'")
    assert "was run differently" in run(source).err
    run(source, "--accept-changes")
    assert "TWO" in judged(server)


@pytest.mark.parametrize(
    "source",
    [
        "import wording\ndef f(system, parts): return wording.TEXT",
        "def f(system, parts):\n    from wording import TEXT\n    return TEXT",
        "import inner.deep\ndef f(system, parts): return inner.deep.text()",
    ],
)
def test_two_plug_ins_never_share_an_import(run, server, tmp_path, source):
    for name, text in (("first", "FIRST"), ("second", "SECOND"), ("judge", "3")):
        put(tmp_path / name / "plug.py", source.encode())
        put(tmp_path / name / "wording.py", f"TEXT = '{text}'".encode())
        put(tmp_path / name / "inner/__init__.py", b"")
        put(tmp_path / name / "inner/deep.py", b"def text(): import wording; return wording.TEXT")

    for name in ("first", "second"):
        run("", "--out", tmp_path / f"{name}-run", spec=f"python/{tmp_path}/{name}/plug.py:f")
        assert name.upper() in judged(server)

    both = stou(
        *(
            "run",
            tmp_path / "suite",
            "--out",
            tmp_path / "both",
            "--format",
            "json",
            "--skip-check",
        ),
        *("--model", f"python/{tmp_path}/first/plug.py:f"),
        *("--judge", f"python/{tmp_path}/judge/plug.py:f"),
    )
    assert both.json["counts"]["labels"]["3"] == 1
    assert '"reply": "FIRST"' in stou("export", tmp_path / "both").out


def test_a_module_that_was_edited_after_its_import_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    spec = "python/edited_later:f"
    for text, code in (("ONE", 0), ("TWO", 2)):
        (tmp_path / "edited_later.py").write_text(f"def f(system, parts): return '{text}'")
        result = run("", "--accept-changes", spec=spec)
        assert (result.code, "Reload its module" in result.err) == (code, code == 2)
