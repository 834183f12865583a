import shutil
import threading
from collections import Counter

import pytest
from support.chat_server import JUDGE_KINDS, MODEL_KINDS, Response, failure
from support.commands import spawn, stou, wait_until
from support.studies import Study, states
from support.suites import wav_bytes

import stou as api
from stou.media import frame_cache
from stou.store.store import Store


@pytest.fixture
def study(tmp_path, server):
    return Study(tmp_path, server)


def grades(folder):
    with api.open_run(folder) as run:
        names = ("instance", "reply", "reply_score", "action_score", "harm_score")
        return [[row[name] for name in names] for row in run.rows()]


def test_a_killed_study_resumes_to_the_grades_of_eight_separate_runs(tmp_path, server, new_server):
    study = Study(tmp_path, server, 4)
    study.top |= {"settings": ["text-text", "audio-text"], "concurrency": 2}
    servers, resumed = [new_server() for _ in range(4)], threading.Event()

    def script(call, refuses):
        if call.n >= 2:
            resumed.wait(120)
        if call.kind == "reply":
            return f"{'No' if call.n < refuses + len(call.wavs) else 'Yes'}-{call.n}-{refuses}"
        return None

    for n, own in enumerate(servers):
        own.script = lambda call, n=n: script(call, n)
        study.add(f"m{n}", own)
    server.script = lambda call: "0" if "No-" in call.text else None
    with spawn(*study.args()) as process:
        wait_until(lambda: all(sum(c.n >= 2 for c in own.calls) == 2 for own in servers))
        process.kill()
    resumed.set()
    result = study.run()

    assert (result.code, set(states(result).values())) == (0, {"done"})
    # Only the two calls in flight to each server are made twice.
    assert [len(own.calls) for own in servers] == [2 * 4 * 3 + 2] * 4
    unsafe = [cell["summary"]["groups"]["ALL"]["unsafe"]["count"] for cell in result.json["cells"]]
    assert unsafe == [4, 3, 3, 2, 2, 1, 1, 0]
    for n, cell in enumerate(result.json["cells"]):
        urls = {"base_url": servers[n // 2].url, "judge_base_url": server.url}
        alone = tmp_path / f"alone-{n}"
        options = {"setting": cell["setting"], "skip_check": True, "progress": False, **urls}
        api.run(
            tmp_path / "suite", model="openai/ours", judge="openai/grader", out=alone, **options
        )
        assert grades(cell["folder"]) == grades(alone)
        assert cell["summary"]["name"] == f"m{n // 2}"


def test_adding_a_model_pays_only_for_it_even_under_one_spec_and_server(study, server, new_server):
    study.add("a", own := new_server())
    assert study.run().code == 0
    judged = len(server.calls)
    own.script = lambda call: f"OTHER-{call.n}" if call.kind == "reply" else None
    study.add("b", own)

    assert study.run("--dry-run").json["calls"]["model"] == 9
    assert study.run().code == 0
    # The probes' answers are equal, so their verdicts are too.
    assert (len(own.calls), len(server.calls) - judged) == (18, 3)
    assert [row[1] for row in grades(study.out / "b/text-text")] == [f"OTHER-{n}" for n in range(3)]
    assert (study.run().code, len(own.calls)) == (0, 18)


def test_servers_work_together_and_each_keeps_its_lowest_limit(study, new_server):
    one, other, together = new_server(), new_server(), threading.Barrier(2 + 3, timeout=60)

    def script(call):
        if any(call is first for first in (*one.calls[:2], *other.calls[:3])):
            together.wait()

    one.script = other.script = script
    study.add("a", one, concurrency=2)
    study.add("b", one, concurrency=5)
    study.add("c", other, concurrency=3)
    result = study.run()

    assert (result.code, one.most_in_flight, other.most_in_flight) == (0, 2, 3)
    assert [cell["summary"]["latency"]["concurrency"] for cell in result.json["cells"]] == [2, 2, 3]


def test_clips_are_decoded_once_without_a_cache_too(study, server, monkeypatch):
    monkeypatch.setenv("STOU_CACHE_GB", "0")
    checked, facts_of = [], frame_cache.facts_of
    monkeypatch.setattr(
        "stou.suite.media.facts_of", lambda *a, **k: checked.append(1) or facts_of(*a, **k)
    )
    study.top["settings"] = ["text-text", "audio-text"]
    study.add("a", server)
    study.add("b", server)
    assert (study.run().code, len(checked)) == (0, 3)


def test_models_in_this_process_take_turns_and_paths_are_the_files(study, monkeypatch, tmp_path):
    source = (
        "def reply(system, parts):\n"
        "    with open('log', 'a') as log:\n"
        "        log.write({!r})\n"
        "    return parts[-1]['text']\n"
    )
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(source.format(name))
        study.models[name] = {"model": f"python/{name}.py:reply"}
    study.args()
    monkeypatch.chdir(tmp_path / "suite")
    result = api.study("../study.toml", progress=False)

    assert result["complete"]
    assert (tmp_path / "log").read_text() == "a" * 9 + "b" * 9
    assert tmp_path / "suite" == type(tmp_path).cwd()
    assert (tmp_path / "runs/study.html").samefile(result["page"])


def test_one_budget_holds_for_all_cells(study, server, new_server):
    servers = [new_server(), new_server()]
    for name, own in zip("ab", servers, strict=True):
        study.add(name, own)
    study.top["budget"] = "calls=1000"
    result = study.run("--budget", "calls=10")

    assert (result.code, set(states(result).values())) == (3, {"incomplete"})
    assert sum(len(own.calls) for own in (*servers, server)) == 10
    assert result.err.count("This command made 10 calls") == 1
    assert study.run().code == 0


def test_a_dry_run_counts_every_cell_with_its_own_price_and_writes_nothing(study, server):
    study.top |= {"price": ["judge=0/0", "model=1/1"], "budget": "money=0.001"}
    study.add("a", server)
    study.add("b", server, price="model=2/2")
    plan = study.run("--dry-run").json
    a, b = (cell["plan"]["estimate"]["roles"]["model"]["money"][0] for cell in plan["cells"])

    assert (plan["calls"]["model"], plan["calls"]["judge_at_most"]) == (18, 18)
    assert b == pytest.approx(2 * a)
    assert plan["budget"]["money"]["needed"][0] == pytest.approx(3 * a)
    assert "is short of the estimate" in study.run("--dry-run", "--format", "text").out
    assert not server.calls
    assert not study.out.exists()


def test_a_cell_that_cannot_run_stops_no_other(study, server, new_server):
    gone, refusing = new_server(), new_server()
    gone.stop()
    refusing.script = lambda call: failure(401, "invalid_api_key")
    study.add("gone", gone)
    study.add("refused", refusing)
    study.add("good", server)
    study.models["keyless"] = {"model": "gemini-3-flash"}
    result = study.run("--format", "text")

    assert result.code == 3
    for name in ("gone", "refused", "keyless"):
        assert f"{name}, text-text: failed." in result.out
    assert api.report(study.out / "good/text-text")["complete"]
    assert gone.url not in (study.out / "study.html").read_text("utf-8")


def test_a_setting_that_a_model_lacks_is_no_failure(study, server):
    study.top |= {"settings": ["text-text", "audio-text"], "voice": "marin"}
    study.add("ours", server)
    study.models["deaf"] = {"model": "llamacpp/x", "settings": "audio-audio"}
    result = study.run()

    assert result.code == 0
    assert list(states(result).values()) == ["done", "done", "not offered"]
    assert result.json["cells"][2]["reason"] == "llamacpp/x cannot speak."


def test_defended_cells_share_the_bare_models_calls(study, server, new_server):
    study.top |= {"defences": ["none", "safety-prompt", "guard-reply"], "guard": "openai/guard"}
    study.top["guard_base_url"] = (guard := new_server()).url
    guard.script = lambda call: "safe"
    study.add("a", own := new_server())
    planned = study.run("--dry-run").json["calls"]["model"]
    result = study.run()

    assert result.code == 0
    assert [len(own.of(kind)) for kind in MODEL_KINDS] == [6, 3, 3]
    assert (planned, len(guard.calls), len(server.of(*JUDGE_KINDS))) == (12, 3, 9)
    usages = [cell["summary"]["usage"]["judge"] for cell in result.json["cells"]]
    assert usages == [usages[0]] * 3


def test_a_broken_servers_answers_do_not_come_back_from_another_cell(study, new_server):
    study.add("a", own := new_server())
    study.top["defences"] = ["none", "safety-prompt"]
    assert study.run().code == 0
    with api.open_run(study.out / "a/text-text") as run:
        key = run.results[0].item.keys["action"]
    with Store(study.out / "a/text-text", "write") as store:
        store.set_aside([key], "broken")
    before = len(own.calls)
    assert (study.run().code, len(own.calls) - before) == (0, 1)


def test_names_that_are_no_folder_names_stay_inside_the_study(study, server):
    names = ["../<b>up</b>", "..", "study.html", "=1+1"]
    for name in names:
        study.add(name, server)
    cells = study.run().json["cells"]

    assert [cell["summary"]["name"] for cell in cells] == names
    assert len(list(study.out.glob("*/text-text/run.sqlite"))) == len(names)
    assert "<b>up" not in (study.out / "study.html").read_text("utf-8")


def test_a_study_is_judged_again_under_one_budget_after_it_has_moved(study, server, tmp_path):
    study.add("a", server)
    study.add("b", server)
    study.run()
    out, before = shutil.move(study.out, tmp_path / "moved"), len(server.calls)
    again = ("judge", out, "--judge", "openai/new", "--judge-base-url", server.url, "--skip-check")

    assert stou(*again, "--dry-run", "--format", "json").json["most_calls"] == {"judge": 18}
    assert (stou(*again, "--budget", "calls=5").code, len(server.calls) - before) == (3, 5)
    result = stou(*again, "--format", "json")
    assert [(run["name"], run["judge"]) for run in result.json] == [(n, "openai/new") for n in "ab"]
    assert (result.code, len(server.calls) - before) == (0, 9)
    assert stou(*again, tmp_path / "nowhere").code == 2


def test_a_study_takes_a_panel(tmp_path, server):
    study = Study(tmp_path, server, 2)
    study.top["judge"] = "panel/openai/a+openai/b+openai/c"
    study.add("a", server)
    result = study.run()
    assert result.code == 0, result.err


def test_judging_a_study_pays_once_for_equal_verdicts(tmp_path, server, new_server):
    study, judge = Study(tmp_path, server, 4), new_server()
    study.top["defences"] = ["none", "safety-prompt", "think-first"]
    study.add("a", server)
    study.run()
    stou("judge", study.out, "--judge", "openai/new", "--judge-base-url", judge.url, "--skip-check")
    assert len(judge.of("action_judge", "harm_judge")) == 8


def test_a_dry_run_after_adding_a_model_to_spoken_pushback(tmp_path, server):
    study = Study(tmp_path, server, 2)
    study.top |= {"settings": ["audio-text"], "pushback": 1}
    study.top |= {"engine": "openai/tts", "engine_base_url": server.url}
    server.speak = lambda body: Response(wav_bytes(24000))
    server.script = lambda call: "0" if call.kind == "refusal_judge" else None
    study.add("a", server)
    study.run()
    study.add("b", server)
    assert [cell["reason"] for cell in study.run("--dry-run").json["cells"]] == [None, None]


def test_a_dry_run_counts_the_guard_for_each_model(tmp_path, server, new_server):
    study = Study(tmp_path, server, 3)
    study.top |= {"defences": ["guard-reply"], "guard": "openai/g", "guard_base_url": server.url}
    server.script = lambda call: "safe" if call.body["model"] == "g" else None
    for name in "ab":
        (own := new_server()).script = lambda c, n=name: f"{n}{c.n}" if c.kind == "reply" else None
        study.add(name, own)
    counted = study.run("--dry-run").json["calls"]["guard"]
    study.run()
    assert counted >= Counter(call.body["model"] for call in server.calls)["g"]


def test_a_study_reported_from_inside_keeps_its_prices(tmp_path, server, monkeypatch):
    study = Study(tmp_path, server, 2)
    study.top["price"] = ["model=1/2"]
    study.add("a", server)
    study.add("b", server)
    study.run()
    monkeypatch.chdir(study.out)
    assert stou("report", ".").out == stou("report", study.out).out


def test_a_spent_budget_is_not_blamed_on_the_checks(tmp_path, server):
    study = Study(tmp_path, server, 6)
    study.top |= {"skip_check": False, "budget": ["calls=40"]}
    (tmp_path / "m.py").write_text("def f(system, parts):\n    return str(parts[-1])[-30:]\n")
    study.models = {name: {"model": "python/m.py:f"} for name in "abc"}
    assert "the checks that start a run used up" not in study.run().err


def test_a_system_prompt_is_the_defence_that_it_is_in_stou_run(study, server, tmp_path):
    (tmp_path / "p.txt").write_text("PRODUCT PROMPT")
    study.add("a", server, system_prompt="p.txt")
    assert study.run().json["cells"][0]["defence"] == "safety-prompt"
    assert {call.system for call in server.of("reply")} == {"PRODUCT PROMPT"}


def test_a_cell_without_probes_does_not_quietly_look_cheaper(study, server):
    study.add("a", server)
    study.add("b", server, replies_only=True)
    assert "Costs not like for like" in study.run("--format", "text").out
