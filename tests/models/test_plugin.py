import re
from pathlib import Path

import pytest
from support.chat_server import Response
from support.commands import stou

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
    page = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    [example] = re.findall(r"```python\n(# mine.py.*?)```", page, re.DOTALL)
    assert run(example).code == 0
