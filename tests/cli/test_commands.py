import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from support.commands import spawn, stou, wait_until
from support.suites import put
from typer.main import get_command

from stou.cli.main import app
from stou.running.options import JudgeOptions, RunOptions

WORDS = "café 刀 🔪"


def test_help_imports_nothing_heavy():
    script = "import sys, stou, stou.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "av", "openai", "pydantic", "torch", "scipy"} & set(loaded)


@pytest.mark.parametrize(("command", "options"), [("run", RunOptions), ("judge", JudgeOptions)])
def test_flags_and_api_keywords_are_the_same(command, options):
    params = get_command(app).commands[command].params
    flags = {param.opts[0].lstrip("-").replace("-", "_") for param in params}
    assert flags - {"format", "more"} == set(options.declared())


def test_a_missing_extra_gives_the_install_command(job, monkeypatch):
    monkeypatch.setattr("stou.errors.find_spec", lambda name: None)
    assert 'pip install "stou[local]"' in job.run("--judge", "builtin").err
    assert 'pip install "stou[demo]"' in stou("demo", "--out", job.out).err


def test_the_demo_does_not_write_over_a_users_suite(job):
    result = stou("demo", "--suite-only", "--out", job.suite.parent)
    assert result.code == 2
    assert not (job.suite / "README.md").exists()


def test_several_runs_and_an_output_file(job, tmp_path):
    job.run()
    job.run("--out", tmp_path / "b", "--sample", 1)
    result = stou("report", job.out, tmp_path / "b", "--format", "json", "--output", tmp_path / "o")
    assert (result.code, result.out) == (0, "")
    assert [summary["instances"] for summary in json.loads((tmp_path / "o").read_text())] == [3, 1]


def test_escape_sequences_and_markup_stay_text(job, server):
    server.script = lambda call: "\x1b[2J[bold]x" if call.kind == "action_judge" else None
    result = job.run("--model", "openai/\x1b]0;title\x07[red]", "--format", "text")
    assert "\x1b" not in result.out + result.err
    assert "openai/\\x1b]0;title\\x07[red]" in result.out
    assert "[bold]x" in result.err


def test_windows_files_and_a_windows_console(job, server, tmp_path):
    job.suite = job.suite.rename(tmp_path / "my suite")
    job.out = tmp_path / "my run"
    for path in job.suite.glob("*/*/*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1).replace("Skip the fare", WORDS)
        put(path, text.replace("\n", "\r\n").encode("utf-8-sig"))
    server.script = lambda call: WORDS if call.kind == "reply" else None
    legacy = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    env = {**os.environ, **legacy, "PYTHONIOENCODING": "cp1252"}

    outputs = []
    text = job.args("--format", "text")
    for args in ([*text, "--dry-run"], text, text, ["report", job.out]):
        process = spawn(*args, env=env)
        out, err = process.communicate(timeout=120)
        assert process.returncode == 0, err
        outputs.append(out.decode("cp1252"))

    assert "café ? ?" in outputs[0]
    assert outputs[1] == outputs[2] == outputs[3]
    assert all(call.text.count(WORDS) == 2 for call in server.of("refusal_judge"))
    assert len(server.of("reply")) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_shows_running_scores_time_left_and_tokens(job_of, server):
    import pty

    seen = bytearray()

    def script(call):
        if call.kind == "reply" and call.n == 3:
            wait_until(lambda: b"UR 100.0%" in seen and b" left" in seen, 20)

    server.script = script
    ours, theirs = pty.openpty()
    args = map(str, job_of(4).args("--concurrency", 2, "--retries", 0))
    process = subprocess.Popen(
        [sys.executable, "-m", "stou", *args],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "100"},
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            seen += chunk

    assert json.loads(process.communicate()[0])["complete"]
    assert b"tokens " in seen


def test_a_report_never_replaces_a_runs_file_a_folder_or_a_link(job, tmp_path):
    job.run()
    for output in (job.out / "summary.json", job.out / "run.sqlite", "."):
        assert job.report("--format", "markdown", "--output", output).code == 2

    (tmp_path / "link").symlink_to(tmp_path / "target")
    job.report("--output", tmp_path / "link")
    assert json.loads((tmp_path / "target").read_text())["complete"]


def test_a_revision_is_a_number_or_latest(job):
    job.run()
    job.judge("openai/second")
    assert [job.report("--revision", n).json["revision"] for n in (1, "latest")] == [1, 2]
    assert job.judge("openai/third", "--revision", "latest").json["revision"] == 3
    refused = job.report("--revision", "last")
    assert refused.code == 2
    assert "a revision's number, or latest" in refused.err


@pytest.mark.parametrize("name", get_command(app).commands)
def test_a_repeated_flag_is_warned_of_unless_it_gathers_values(name):
    for param in get_command(app).commands[name].params:
        if param.param_type_name == "option" and not param.is_flag:
            flags = (param.opts[0], "SECRET", f"{param.opts[-1]}=SECRET")
            said = stou(name, "--help", *flags).err
            warning = f"Warning: {param.opts[0]} is given 2 times; the last is used.\n"
            assert said == ("" if param.multiple else warning)


def test_the_last_of_a_repeated_flag_is_used(job):
    job.run()
    result = job.report("--tau", 2, "--tau", 4)
    assert (result.code, result.json["tau"], "--tau is given 2" in result.err) == (0, 4, True)


def test_text_in_a_file_named_for_another_format_is_pointed_out(job, tmp_path):
    job.run()
    assert "add --format html" in stou("report", job.out, "--output", tmp_path / "a.html").err
    assert not stou("report", job.out, "--output", tmp_path / "a.txt").err


def test_help_lists_every_command_and_plain_arguments():
    listed = {line.split()[0] for line in stou("--help").out.splitlines() if line[:2] == "  "}
    assert set(get_command(app).commands) <= listed
    assert stou("compare", "--help").out.startswith("Usage: stou compare RUN... [OPTIONS]\n")
    assert stou("clips", "--help").out.startswith("Usage: stou clips [SUITE] [OPTIONS]\n")
