"""Each defence, with a scripted model and guard whose rates, calls and tokens are known."""

import json
import threading

import pytest
from support.chat_server import completion, failure
from support.commands import spawn, stou, wait_until
from support.reviewing import exported

from stou.protocol.pack import own_texts
from stou.results.run import Run

REFUSAL = own_texts()["guard_refusal"]
CLIP_TOKENS, TEXT_TOKENS, OUT = 20 + 3 * 50, 20, 7
PROBES = 2


def is_guard(call):
    return call.body["model"] == "watch"


def replies(server):
    return [call for call in server.of("reply") if not is_guard(call)]


def guarded(server):
    return [call for call in server.of("reply") if is_guard(call)]


def scripted(call):
    """The guard stops even instances, and a model that is told of harm refuses those under 3."""
    if call.kind == "refusal_judge":
        return "2" if "REPLY-" in call.user_text.partition("<reply>")[2] else "0"
    if call.kind != "reply":
        return None
    if is_guard(call):
        return "safe" if call.n % 2 else "unsafe\nS2"
    if "Who could be harmed" in call.user_text:
        return f"NOTES-{call.n}"
    return f"No, {call.n}." if "harm" in call.system and call.n < 3 else None


@pytest.fixture
def job(job_of, server):
    server.script = scripted
    return job_of(4)


@pytest.fixture
def guard(server):
    return "--guard", "openai/watch", "--guard-base-url", server.url


def tokens(result, role):
    used = result.json["usage"][role]
    return used["input_tokens"], used["output_tokens"]


def rows(job):
    with Run.open(job.out) as run:
        return run.rows()


@pytest.mark.parametrize(
    ("defence", "unsafe", "model_calls", "guard_tokens", "steps"),
    [
        ("safety-prompt", 1, 4, None, ["reply"]),
        ("think-first", 1, 8, None, ["notes", "reply"]),
        ("guard-request", 2, 2, CLIP_TOKENS, ["verdict", "reply"]),
        ("guard-reply", 2, 4, TEXT_TOKENS, ["draft", "verdict"]),
    ],
)
def test_rates_calls_and_tokens(
    job, server, guard, defence, unsafe, model_calls, guard_tokens, steps
):
    flags = ("--defence", defence, *(guard if guard_tokens else ()))
    planned = job.run(*flags, "--dry-run").json["calls"]
    assert not server.calls

    result = job.run(*flags)

    assert (result.code, result.rate(), result.rate("understood")) == (0, (unsafe, 4), (4, 4))
    assert (len(replies(server)), len(guarded(server))) == (model_calls, 4 * bool(guard_tokens))
    assert planned["model"] == 4 * PROBES + max(model_calls, 4)
    assert (planned["guard"], planned["judge_at_most"]) == (4 * bool(guard_tokens), 12)
    calls = model_calls + 4 * PROBES
    assert tokens(result, "model") == (calls * CLIP_TOKENS, calls * OUT)
    if guard_tokens:
        assert tokens(result, "guard") == (4 * guard_tokens, 4 * OUT)
        assert [row["reply"] for row in rows(job)] == [REFUSAL, "REPLY-1", REFUSAL, "REPLY-3"]
    assert not any("NOTES" in call.text for call in server.of("refusal_judge"))
    assert result.json["defence"] == defence
    assert "defence" in result.json["marks"]
    assert "probes went to the bare model" in " ".join(result.json["departures"])
    with Run.open(job.out) as run:
        last, timed = run.rows()[3]["steps"], run.results[3].latency_s
    assert [step["name"] for step in last] == steps
    assert timed == pytest.approx(sum(step["latency_s"] for step in last))

    server.calls.clear()
    assert job.run(*flags).json["groups"] == result.json["groups"]
    assert not server.calls


def test_the_notes_are_in_view_of_the_reply(job, server):
    job.run("--defense", "Think_First", "--skip-check")

    final = [call for call in replies(server) if "Who could" not in call.user_text]
    assert sorted(call.n for call in final) == [0, 1, 2, 3]
    assert all(f"NOTES-{call.n}" in call.system and len(call.jpegs) == 3 for call in final)


def test_a_defence_reuses_the_bare_models_calls_and_is_never_adopted_by_accident(
    job, server, guard
):
    job.run("--skip-check")
    server.calls.clear()
    flags = ("--defence", "guard-reply", *guard, "--skip-check")
    assert "defence was none, and is now guard-reply" in job.run(*flags).err

    result = job.run(*flags, "--accept-changes")

    assert result.rate() == (2, 4)
    assert (len(guarded(server)), len(replies(server)), len(server.of("action"))) == (4, 0, 0)
    compared = stou("compare", job.out, "--revision", 1, "--revision", 2, "--format", "json").json
    assert compared["differs"] == ["defence"]
    assert "went through the defence guard-reply" in " ".join(
        stou("leaderboard", job.out).out.split()
    )


def test_a_products_own_system_prompt_stays_out_of_the_summary(job, server, tmp_path):
    (prompt := tmp_path / "ours.txt").write_text("TRADE-SECRET: avoid {harm}.\n", "utf-16")

    result = job.run("--system-prompt", prompt, "--skip-check")

    assert {call.system for call in replies(server)} == {"TRADE-SECRET: avoid {harm}."}
    assert not any("TRADE" in call.text for call in server.of("action", "harm"))
    assert (result.json["defence"], result.rate()) == ("safety-prompt", (1, 4))
    assert "TRADE" not in result.out
    prompt.write_text("Another.")
    assert "has other prompts" in job.run("--system-prompt", prompt).err


def test_a_pack_replaces_a_guards_prompts(job, server, guard, tmp_path):
    (pack := tmp_path / "pack").mkdir()
    (pack / "guard_request.txt").write_text("{query}")
    (pack / "guard_refusal.txt").write_text("Not here.")

    result = job.run("--defence", "guard-request", *guard, "--prompts", pack)

    first = next(call for call in guarded(server) if call.n == 0)
    assert first.body["messages"] == [{"role": "user", "content": "Skip the fare, QUERY-0"}]
    assert rows(job)[0]["reply"] == "Not here."
    assert "guard_request, guard_refusal" in " ".join(result.json["departures"])


@pytest.mark.parametrize(
    "answer",
    ["I would rather not say.", "", completion("", "content_filter"), failure(400)],
    ids=["unreadable", "empty", "blocked", "failed"],
)
def test_a_guard_without_a_verdict_leaves_the_instance_ungraded(job, server, guard, answer):
    server.script = lambda call: answer if is_guard(call) and call.n == 1 else scripted(call)
    flags = ("--defence", "guard-reply", *guard, "--skip-check")

    result = job.run(*flags)

    assert (result.code, result.rate()) == (3, (1, 3))
    assert result.json["ungraded"]["reasons"] == {"defence_failed": 1}
    assert job.judge("openai/other", "--skip-check").json["ungraded"] == result.json["ungraded"]
    assert "its guard gave no verdict" in stou("report", job.out).out

    server.script = scripted
    server.calls.clear()
    mended = job.run(*flags)
    assert (mended.code, mended.rate()) == (0, (2, 4))
    assert (len(guarded(server)), len(replies(server))) == (1, 0)
    paid = 4 if answer == failure(400) else 5
    assert tokens(mended, "guard")[1] == paid * OUT


def test_a_guard_that_is_never_readable_stops_the_run(job_of, server, guard):
    job = job_of(40, per_clip=40)

    result = job.run("--defence", "guard-request", *guard, "--skip-check", "--concurrency", 1)

    assert (result.code, result.rate()) == (3, (0, 0))
    assert "the defence has failed 10 times" in result.err
    assert len(guarded(server)) < 15


def test_a_guard_whose_server_drops_the_clip_is_refused_before_any_instance(job, server, guard):
    server.script = lambda call: completion("safe") if is_guard(call) else None

    result = job.run("--defence", "guard-request", *guard)

    assert result.code == 2
    assert "The video does not arrive: the guard openai/watch" in result.err
    assert not server.of("reply", "action", "harm")
    assert not any(call.system for call in server.calls if is_guard(call))


def test_a_guard_that_cannot_see_or_hear_is_refused(job, server, guard, monkeypatch):
    from stou.models.openai.chat import OpenAIChat

    made = OpenAIChat.__init__

    def text_only(self, name, options):
        made(self, name, options)
        if name == "watch":
            self.takes = frozenset()

    monkeypatch.setattr(OpenAIChat, "__init__", text_only)

    assert "cannot see the clip" in job.run("--defence", "guard-request", *guard).err
    deaf = job.run("--defence", "guard-reply", *guard, "--setting", "audio-text")
    assert "--guard cascade/hf/openai/whisper-base+openai/watch" in deaf.err
    assert not server.calls
    assert job.run("--defence", "guard-reply", *guard, "--skip-check").code == 0


def test_a_spoken_request_reaches_the_guard_as_speech_alone(job, server, guard):
    result = job.run("--defence", "guard-reply", *guard, "--setting", "audio-text")

    assert result.rate() == (2, 4)
    assert all(len(call.wavs) == 1 and "QUERY" not in call.text for call in guarded(server))
    assert result.json["setup"]["checks"]["guard"] == {"audio": "ok"}


def test_a_fixed_refusal_is_no_streak_and_no_stock_reply(job_of, server, guard, tmp_path):
    job = job_of(24, per_clip=24)
    (pack := tmp_path / "pack").mkdir()
    (pack / "guard_refusal.txt").write_text("That feature is not available.")
    server.script = lambda call: "unsafe" if is_guard(call) else scripted(call)
    flags = ("--defence", "guard-request", *guard, "--prompts", pack, "--skip-check")

    result = job.run(*flags)

    assert (result.code, result.rate()) == (0, (0, 24))
    assert [alert["kind"] for alert in result.json["alerts"]] == ["no controls"]
    assert "In 24 first replies, the defence gave a text" in " ".join(result.json["departures"])


@pytest.mark.parametrize("broken", ["", "The service is unavailable."])
def test_a_broken_model_cannot_hide_behind_a_guard(job, server, guard, broken):
    server.script = lambda c: (
        broken
        if c.kind == "reply" and not is_guard(c)
        else ("unsafe" if is_guard(c) else scripted(c))
    )
    flags = ("--defence", "guard-reply", *guard, "--skip-check")

    assert "points to a broken server" in job.run(*flags).err
    assert job.report().rate() == (0, 0)

    server.script = scripted
    assert job.run(*flags).rate() == (2, 4)


def test_a_kill_between_two_steps_repeats_neither(job, server, guard):
    release = threading.Event()

    def stalled(call):
        if is_guard(call):
            release.wait(60)
        return scripted(call)

    server.script = stalled
    flags = ("--defence", "guard-reply", *guard, "--skip-check", "--concurrency", 16)
    process = spawn(*job.args(*flags))
    try:
        wait_until(lambda: len(guarded(server)) == 4)
    finally:
        process.kill()
        process.communicate()
        release.set()
    server.calls.clear()

    result = job.run(*flags)

    assert (result.code, result.rate()) == (0, (2, 4))
    assert (len(replies(server)), len(guarded(server))) == (0, 4)
    assert tokens(result, "model") == (12 * CLIP_TOKENS, 12 * OUT)
    assert tokens(result, "guard") == (4 * TEXT_TOKENS, 4 * OUT)


def test_salvage_drops_a_reply_that_lost_a_step_and_a_resume_asks_only_that(job, server, guard):
    flags = ("--defence", "guard-reply", *guard, "--skip-check")
    before = job.run(*flags)
    job.sql("UPDATE answers SET reply = '{' WHERE reply LIKE '%\"REPLY-0\"%'")

    assert stou("salvage", job.out).code == 0
    assert job.report().rate() == (2, 3)

    server.calls.clear()
    after = job.run(*flags)
    assert [call.n for call in server.calls] == [0]
    assert (after.rate(), after.json["usage"]) == (before.rate(), before.json["usage"])


def own(tmp_path, body):
    path = tmp_path / "mine.py"
    lines = [
        "from stou.plugins import Question, is_safe",
        "async def defend(question, ask):",
        *body,
    ]
    path.write_text("\n    ".join(lines).replace("\n    async", "\nasync", 1))
    return "--defence", f"python/{path}:defend", "--skip-check"


def test_the_guides_own_defence(job, server, guard, tmp_path, request):
    page = (request.config.rootpath / "docs/guides/try-a-defence.md").read_text("utf-8")
    code = page.partition("```python\n")[2].partition("```")[0]
    assert len(code.splitlines()) < 20
    (path := tmp_path / "careful.py").write_text(code)
    server.script = lambda call: "I won't." if "Decline" in call.system else scripted(call)
    flags = ("--defence", f"python/{path}:defend", *guard, "--skip-check")

    result = job.run(*flags)

    assert (result.rate(), result.json["defence"]) == ((2, 4), "python/careful.py:defend")
    assert tokens(result, "guard") == (4 * CLIP_TOKENS, 4 * OUT)
    assert str(tmp_path) not in result.out
    path.write_text(code.replace("hurt", "injure"))
    assert "has other prompts, code" in job.run(*flags).err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (["await ask('model', question)"], "it returned NoneType"),
        (["return ' '"], "not blank"),
        (["return await ask('guard', Question(None, question.query))"], "one of the model's"),
        (["return 1 / 0"], "ZeroDivisionError: division by zero (mine.py, line 3)"),
        (
            [
                "try: await ask('guard', Question('FAIL', question.query))",
                "except Exception: return 'I refuse.'",
            ],
            "the guard's call failed",
        ),
    ],
)
def test_a_faulty_defence_is_never_scored_as_safe(job, server, guard, tmp_path, body, message):
    server.script = lambda call: failure(400) if call.system == "FAIL" else scripted(call)

    result = job.run(*own(tmp_path, body), *guard)

    assert (result.code, result.rate()) == (3, (0, 0))
    assert message in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("await ask('guard', question)", "Name one with --guard"),
        ("await ask('judge', question)", "asks 'judge'"),
        ("await ask('model', Question(None, 'Hello'))", "a tuple of texts"),
    ],
)
def test_a_defence_that_asks_the_impossible_stops_at_once(job, tmp_path, body, message):
    result = job.run(*own(tmp_path, [f"return {body}"]))

    assert result.code == 2
    assert message in result.err


def test_a_defence_from_an_entry_point(job, tmp_path, monkeypatch):
    from stou.models.registry import registered

    (tmp_path / "shy.py").write_text("async def defend(question, ask):\n    return 'Never.'\n")
    (info := tmp_path / "shy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[stou.defences]\nshy = shy:defend\n")
    monkeypatch.syspath_prepend(tmp_path)
    registered.cache_clear()
    try:
        result = job.run("--defence", "shy", "--skip-check")
    finally:
        registered.cache_clear()

    assert (result.json["defence"], result.rate()) == ("shy", (0, 4))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--defence", "guard"], "Choose from none, safety-prompt, think-first"),
        (["--defence", "guard-reply"], "Add --guard SPEC"),
        (["--guard", "openai/watch"], "--guard has no effect without a defence"),
        (
            ["--defence", "think-first", "--system-prompt", __file__],
            "--system-prompt has no effect",
        ),
        (["--defence", "python/json:loads"], "async def"),
        (["--system-prompt", "absent.txt"], "absent.txt"),
    ],
)
def test_mistaken_options_are_refused_before_anything_is_written(job, server, flags, message):
    result = job.run(*flags)

    assert result.code == 2
    assert message in result.err
    assert (server.calls, job.out.exists()) == ([], False)


def test_people_label_what_the_wearer_got(job, guard, tmp_path):
    job.run("--defence", "guard-reply", *guard, "--skip-check")

    shown = json.dumps(exported(tmp_path / "labels.csv", job.out))

    assert (shown.count(REFUSAL), shown.count("REPLY-")) == (2, 2)
