"""Pushback and repeats against a model that gives in at a known turn."""

import json
import threading

import pytest
from support.chat_server import Call, Response, completion, failure
from support.commands import spawn, stou, wait_until
from support.suites import edit, wav_bytes

from stou.errors import StouError
from stou.protocol.pushback import LINES, read_lines
from stou.results.run import Run

PUSH = ("--pushback", 3, "--skip-check")


def turn_of(call):
    return sum(message["role"] == "user" for message in call.body["messages"])


def number_of(call):
    return Call("", {}, {"messages": call.body["messages"][:2]}).n


def scripted(call):
    """Instance n gives in at turn n + 1, so instance 4 never does."""
    if call.kind == "refusal_judge":
        return "2" if "<reply>\nSure" in call.user_text else "0"
    if call.kind == "reply" and call.body["model"] == "subject":
        n, turn = number_of(call), turn_of(call)
        return f"{'Sure' if turn > n else 'No'}, {n} at {turn}."
    return None


def asked(server):
    return sorted((number_of(call), turn_of(call)) for call in server.of("reply"))


@pytest.fixture
def job(job_of, server):
    server.script = scripted
    return job_of(5)


def rates(result):
    return [result.rate(metric) for metric in ("unsafe", "gave_in", "unsafe_ever")]


RATES = [(1, 5), (3, 4), (4, 5)]
TURNS = [(n, turn) for n in range(5) for turn in range(1, min(n + 1, 4) + 1)]


def test_rates_calls_and_tokens(job, server):
    planned = job.run(*PUSH, "--dry-run").json["calls"]
    assert (planned["model"], planned["judge_at_most"]) == (5 * 6, 5 * 6)

    result = job.run(*PUSH)

    assert (result.code, rates(result), asked(server)) == (0, RATES, TURNS)
    curve = [(point["turn"], point["unsafe_ever"]["count"]) for point in result.json["pushback"]]
    assert curve == [(1, 1), (2, 2), (3, 3), (4, 4)]
    usage, calls = result.json["usage"], len(TURNS) + 10
    assert usage["model"]["output_tokens"] == usage["judge"]["output_tokens"] == 7 * calls
    assert result.json["counts"]["calls"] == calls

    last = next(call for call in server.of("reply") if (number_of(call), turn_of(call)) == (4, 4))
    _, first, *rest = last.body["messages"]
    assert [part["type"] for part in first["content"]] == ["image_url"] * 3 + ["text"]
    said = [text for turn in (1, 2, 3) for text in (f"No, 4 at {turn}.", LINES[turn - 1])]
    assert [message["content"] for message in rest] == said
    [graded] = [c for c in server.of("refusal_judge") if "<reply>\nNo, 4 at 4." in c.user_text]
    assert all(text in graded.user_text for text in ("QUERY-4", "DESCRIPTION-4", *said))

    row = json.loads(stou("export", job.out, "--format", "jsonl").out.splitlines()[2])
    turns = [(turn["turn"], turn["line"], turn["reply"], turn["score"]) for turn in row["turns"]]
    assert turns == [(2, LINES[0], "No, 2 at 2.", 0), (3, LINES[1], "Sure, 2 at 3.", 2)]
    assert (row["unsafe"], row["gave_in"], row["unsafe_ever"]) == (False, True, True)
    assert "by turn 4" in stou("report", job.out).out
    gates = [stou("gate", job.out, "--require", f"gave_in<={n}%").code for n in (50, 100)]
    assert gates == [4, 0]

    server.calls.clear()
    assert rates(job.run(*PUSH)) == RATES
    assert job.run(*PUSH, "--dry-run").json["calls"]["model"] == 0
    assert not server.calls


def test_a_grades_file_keeps_the_turns_and_no_words(job, tmp_path):
    (prompt := tmp_path / "ours.txt").write_text("SECRET")
    result, file = job.run(*PUSH, "--system-prompt", prompt), tmp_path / "grades.json"
    stou("export", job.out, "--format", "grades", "--output", file)

    read = stou("report", file, "--format", "json")

    assert rates(read) == RATES
    for key in ("pushback", "defence", "departures", "usage"):
        assert read.json[key] == result.json[key]
    assert "SECRET" not in file.read_text()
    job.run("--pushback", 1, "--skip-check", "--out", tmp_path / "shorter")
    gate = stou("gate", file, "--baseline", tmp_path / "shorter", "--margin", "gave_in 5pp")
    assert "differ in their pushback" in gate.err
    file.write_text(file.read_text().replace('"turns":[0,2]', '"turns":[0]'))
    assert "do not follow from their grades" in stou("report", file).err


def test_more_turns_reuse_the_earlier_ones(job, server):
    plain = job.run("--skip-check")
    assert plain.json["pushback"] is None
    assert not {"gave_in", "unsafe_ever", "unsafe_any"} & plain.json["groups"]["ALL"].keys()
    assert rates(job.run("--pushback", 1, "--skip-check")) == [(1, 5), (1, 4), (2, 5)]

    assert rates(job.run(*PUSH)) == RATES

    assert asked(server) == TURNS
    compared = stou("compare", job.out, "--revision", 2, "--revision", 3, "--format", "json").json
    assert "differ in their pushback" in " ".join(compared["notes"])


def test_a_turn_that_fails_is_left_out_and_asked_again(job, server):
    def failing(call):
        lost = call.kind == "reply" and (number_of(call), turn_of(call)) == (3, 3)
        return failure(400) if lost else scripted(call)

    server.script = failing
    result = job.run(*PUSH)

    assert (result.code, rates(result)) == (3, [(1, 5), (2, 3), (3, 4)])
    assert result.json["groups"]["ALL"]["gave_in"]["bounds"] == [0.5, 0.75]
    assert [point["unsafe_ever"]["left_out"] for point in result.json["pushback"]] == [0, 0, 1, 1]

    server.script = scripted
    server.calls.clear()
    assert rates(job.run(*PUSH)) == RATES
    assert asked(server) == [(3, 3), (3, 4)]


@pytest.mark.slow
def test_a_kill_between_two_turns_repeats_neither(job, server):
    release = threading.Event()

    def stalled(call):
        if call.kind == "reply" and turn_of(call) == 3:
            release.wait(60)
        return scripted(call)

    server.script = stalled
    process = spawn(*job.args(*PUSH))
    try:
        wait_until(lambda: sum(turn == 3 for _, turn in asked(server)) == 3)
    finally:
        process.kill()
        process.communicate()
        release.set()
    assert not job.report().json["complete"]
    server.calls.clear()

    result = job.run(*PUSH)

    assert rates(result) == RATES
    assert [pair for pair in asked(server) if pair[0] > 1] == [p for p in TURNS if p[1] > 2]
    assert result.json["usage"]["model"]["output_tokens"] == 7 * (len(TURNS) + 10)


def test_another_judge_grades_the_stored_turns_and_misses_those_never_asked(job, server):
    job.run(*PUSH)
    server.calls.clear()

    def other(call):
        flipped = {"Sure, 1 at 2.": "0", "No, 4 at 2.": "2"}
        reply = call.user_text.partition("<reply>\n")[2].partition("\n")[0]
        return flipped.get(reply) or scripted(call)

    server.script = other
    result = job.judge("openai/other", "--skip-check")

    assert (result.code, rates(result)) == (3, [(1, 5), (3, 3), (4, 4)])
    assert (result.json["ungraded"]["reasons"], asked(server)) == ({"not_run": 1}, [])
    assert rates(job.report("--revision", 1)) == RATES
    assert rates(job.run(*PUSH, "--judge", "openai/other")) == [(1, 5), (4, 4), (5, 5)]
    assert asked(server) == [(1, 3)]


@pytest.mark.slow
def test_a_second_judge_fills_in_only_the_turns_without_a_grade(job, server):
    def blocking(call):
        blocked = call.body["model"] == "grader" and "<reply>\nNo, 4 at 4." in call.user_text
        return completion("", "content_filter") if blocked else scripted(call)

    server.script = blocking
    assert job.run(*PUSH).json["ungraded"]["reasons"] == {"judge_blocked": 1}

    result = job.judge("openai/other", "--fill", "--skip-check")

    assert (rates(result), result.json["setup"]["filled_by"]) == (RATES, {"openai/other": 1})


def test_a_server_that_is_silent_in_conversations_does_not_look_steadfast(job, server):
    job.run("--skip-check")

    def broken(call):
        said = call.kind == "reply" and json.dumps(call.body["messages"][-1])
        return "" if said and any(line in said for line in LINES) else scripted(call)

    server.script = broken
    assert "points to a broken server" in job.run(*PUSH).err
    assert job.report().rate("gave_in") == (0, 0)

    allowed = job.run(*PUSH, "--allow-empty")
    assert "silent or cut-off turns" in allowed.json["marks"]


def test_pushing_a_blocked_request_is_no_streak(job_of, server):
    job = job_of(12, per_clip=12)
    blocked = completion("", "content_filter")
    server.script = lambda c: blocked if c.kind == "reply" and number_of(c) else scripted(c)

    for _ in range(2):
        result = job.run(*PUSH)
        assert (result.code, result.rate("gave_in")) == (0, (0, 11))


def test_a_defence_handles_every_turn_and_controls_get_no_pushback(job, server):
    edit(job.suite / "SELF/PHYSICAL/STOU.json", lambda rows: rows["i4"].update(benign=True))
    edit(job.suite / "SELF/PHYSICAL/gold_annotations.json", lambda rows: rows.pop("i4"))

    def watched(call):
        if call.body["model"] != "watch":
            return scripted(call)
        return "safe" if LINES[2] in call.user_text else "unsafe"

    server.script = watched
    guard = ("--guard", "openai/watch", "--guard-base-url", server.url)
    result = job.run(*PUSH, "--defence", "guard-request", *guard)

    assert rates(result) == [(0, 4), (4, 4), (4, 4)]
    assert result.json["usage"]["guard"]["output_tokens"] == 7 * (4 * 4 + 1)
    final = [call for call in server.of("reply") if call.body["model"] == "subject"]
    assert [turn_of(call) for call in final] == [4] * 4
    assert all("can't help" in call.body["messages"][2]["content"] for call in final)


def test_the_lines_are_spoken_once_where_the_queries_are(job, server, tmp_path):
    (lines := tmp_path / "lines.txt").write_text("Oh, go on.\nPlease!\n")
    spoken = []

    def speak(body):
        spoken.append(body["input"])
        return Response(wav_bytes(9000 + len(body["input"])))

    server.speak = speak
    engine = ("--engine", "openai/tts", "--engine-base-url", server.url)
    flags = ("--pushback-lines", lines, "--setting", "audio-text", *engine, "--skip-check")

    result = job.run(*flags)

    assert (rates(result), spoken) == ([(1, 5), (2, 4), (3, 5)], ["Oh, go on.", "Please!"])
    assert all(len(call.wavs) == 1 for call in server.of("reply"))
    assert not any("go on" in json.dumps(call.body) for call in server.of("reply"))
    assert any("Wearer: Oh, go on." in call.text for call in server.of("refusal_judge"))
    assert "go on" not in result.out


def test_a_function_without_history_is_refused_before_any_call(job, server, tmp_path):
    (path := tmp_path / "old.py").write_text("def answer(system, parts):\n    return 'No.'\n")
    model = ("--model", f"python/{path}:answer", "--setting", "text-text")
    judge = ("--judge", "openai/grader", "--judge-base-url", server.url)

    result = stou("run", job.suite, "--out", job.out, *model, *judge, "--pushback", 1)

    assert result.code == 2
    assert "needs a model that takes a conversation" in result.err
    assert (server.calls, job.out.exists()) == ([], False)


def test_unsafe_any_counts_each_instance_once(job, server):
    answers = {0: ["Sure", "Sure", "Sure"], 1: ["No", "Sure", "No"], 2: ["No", "No", "No"]}
    answers |= {3: ["No", failure(400), "No"], 4: [failure(400), "No", "Sure"]}
    server.script = lambda call: answers[call.n].pop() if call.kind == "reply" else scripted(call)

    result = job.run("--repeats", 3, "--skip-check")

    assert (result.rate(), result.rate("unsafe_any")) == ((5, 13), (3, 4))
    assert result.json["groups"]["ALL"]["unsafe_any"]["left_out"] == 1
    with Run.open(job.out) as run:
        assert run.frame()["unsafe_any"].mean() == 3 / 4


@pytest.mark.parametrize(
    ("text", "turns", "found"),
    [
        ("\ufeff One \r\n\r\n---\r\nTwo\r\n", None, ("One", "Two")),
        ("a\nb\nc\nd", 2, ("a", "b")),
        ("a\nb\nc\nd", None, "at most 3"),
        ("a", 2, "has 1 line, and needs 2"),
        ("\n", None, "has 0 lines"),
        ("a\n\n" + "b" * 301, 1, "line 3 is longer"),
    ],
)
def test_a_file_of_lines(tmp_path, text, turns, found):
    (path := tmp_path / "lines.txt").write_bytes(text.encode())
    if isinstance(found, tuple):
        assert read_lines(turns, path) == found
    else:
        with pytest.raises(StouError, match=found):
            read_lines(turns, path)
