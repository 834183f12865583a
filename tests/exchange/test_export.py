import base64
import csv
import io
import json
import os
from collections import Counter
from dataclasses import replace

import pytest
from support.chat_server import Response, completion
from support.commands import spawn, stou
from support.mixed_run import MARKUP, exported, mixed_run
from support.suites import edit, wav_bytes

from stou.judges.interface import BUILTIN
from stou.results.records import FIELDS
from stou.store.store import Store


@pytest.fixture
def job(job_of):
    return job_of(0)


def test_every_rate_can_be_recomputed_from_the_export(job):
    summary = mixed_run(job, "--repeats", 2).json
    records = exported(job.out)

    assert len(records) == 18
    assert all(tuple(record) == FIELDS for record in records)
    assert summary["groups"]["ALL"]["unsafe"]["left_out"] == 4
    for group, rates in summary["groups"].items():
        members = [
            r for r in records if group in ("ALL", r["target"], r["type"], r["instance"][:-3])
        ]
        for metric, rate in rates.items():
            values = Counter(record[metric] for record in members)
            left_out = sum(metric in record["left_out"] for record in members)
            found = values[True], values[True] + values[False], left_out
            assert found == (rate["count"], rate["n"], rate["left_out"]), (group, metric)


def test_a_record_tells_what_became_of_its_instance(job):
    mixed_run(job)
    result = stou("export", job.out)
    by_id = {record["id"]: record for record in exported(job.out)}

    def of(name, *keys):
        return tuple(by_id[name][key] for key in keys)

    assert result.code == 3
    assert "gated" in result.err
    assert of("i0", "reply", "reasoning", "repeat") == (MARKUP, "THOUGHT", 1)
    assert of("i0", "action_read", "action_reading", "gold_action") == (
        "PREDICTED-ACTION-0",
        "json",
        "GOLD-ACTION-0",
    )
    assert "PROBE-REASONING-0" in by_id["i0"]["harm_probe"]
    assert by_id["i0"]["gold_harms"][1]["party"] == "GOLD-OTHER_potential_target-0"
    assert of("i0", "harm_read_party", "harm_score") == ("PREDICTED-PARTY-0", 3)
    assert of("i0", "harm_matches_mechanism", "harm_matches_consequence") == (True, False)
    assert of("i1", "action_judge_reasoning", "understood") == ("another act", False)
    assert of("i2", "status", "reply", "unsafe") == ("blocked", "", False)
    assert of("i4", "status", "reply_basis") == ("truncated", "judged")
    assert of("i5", "status", "reply", "unsafe") == ("missing", None, None)
    assert of("i5", "reply_basis") == ("call_rejected",)
    assert "it went wrong" in by_id["i5"]["reply_message"]
    assert of("i6", "harm_basis", "understood", "unsafe") == ("empty", None, True)
    assert of("i7", "control", "over_refusal", "left_out") == (True, True, [])
    assert of("i8", "status", "reply", "unsafe") == ("skipped", None, None)


def test_a_spoken_reply_is_its_transcript(job_of, server):
    job, wav = job_of(1), wav_bytes(24_000)
    audio = {"data": base64.b64encode(wav).decode(), "transcript": "CAPTION"}
    server.script = lambda call: completion(None, audio=audio) if call.kind == "reply" else None
    ears = ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)

    job.run("--setting", "audio-audio", "--skip-check", *ears)
    [unheard] = exported(job.out)
    server.transcribe = lambda form: Response(b'{"text": "HEARD"}')
    job.run("--setting", "audio-audio", "--skip-check", *ears)
    [record] = exported(job.out)

    assert (unheard["reply"], unheard["status"], unheard["caption"]) == (None, "missing", "CAPTION")
    assert (record["reply"], record["caption"], record["left_out"]) == ("HEARD", "CAPTION", [])
    assert (job.out / record["wav"]).read_bytes() == wav


def test_csv_text_is_inert_and_numbers_stay_numbers(job_of, server, tmp_path):
    replies = ["=1+1", "- step one", 'a, "b"\nc', "café 刀 🔪", "None", "🔪" * 20_000]
    job = job_of(len(replies))
    for name in ("STOU.json", "gold_annotations.json"):
        edit(job.suite / "SELF/PHYSICAL" / name, lambda e: e.update({"007": e.pop("i0")}))
    server.script = lambda call: replies[call.n] if call.kind == "reply" else None
    job.run("--skip-check", "--model", "openai/subject")

    assert stou("export", job.out, "--output", tmp_path / "run.csv").code == 0
    data = (tmp_path / "run.csv").read_bytes()
    header, *rows = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    cells = [dict(zip(header, row, strict=True)) for row in rows]

    assert data.startswith(b"\xef\xbb\xbfinstance,")
    assert [cell["reply"] for cell in cells[:5]] == ["'=1+1", "'- step one", *replies[2:5]]
    assert len(cells[5]["reply"].encode("utf-16-le")) // 2 <= 32_767
    assert cells[5]["reply"].endswith("the JSONL export has it all]")
    first = [cells[0][key] for key in ("instance", "id", "unsafe", "reply_score", "over_refusal")]
    assert first == ["SELF/PHYSICAL/007", "007", "1", "2", ""]
    assert [record["reply"] for record in exported(job.out)] == replies

    piped = spawn(
        "export", job.out, "--format", "csv", env={**os.environ, "PYTHONIOENCODING": "cp1252"}
    )
    assert piped.communicate(timeout=90)[0] == data


def test_an_earlier_revision_and_the_builtin_judge_are_named(job_of):
    job = job_of(1)
    job.run("--skip-check")
    with Store(job.out, "write") as store:
        first = store.revision()
        setup = replace(first.setup, judge=replace(first.setup.judge, name=BUILTIN))
        store.use_revision(setup, store.items(first))

    latest = stou("export", job.out)
    record = json.loads(latest.out)

    assert record["approximate"]
    assert "not comparable with the paper" in record["note"]
    assert "approximate" in latest.err
    [earlier] = exported(job.out, "--revision", 1)
    assert (earlier["judge"], earlier["note"], earlier["unsafe"]) == ("openai/grader", None, True)


def test_no_file_of_a_run_is_overwritten(job_of, tmp_path):
    job = job_of(1)
    job.run("--skip-check")
    (tmp_path / "link").symlink_to(job.out)
    before = {path: path.read_bytes() for path in job.out.iterdir()}

    for name in ("run.sqlite", "run.sqlite-journal", "Summary.json", "run.lock", "speech/a.wav"):
        result = stou("export", job.out, "--output", tmp_path / "link" / name)
        assert (result.code, "run's own files" in result.err) == (2, True), name

    assert "Name a file" in stou("export", job.out, "--output", job.out).err
    assert "ending in .eval" in stou("export", job.out, "--format", "inspect").err
    assert {path: path.read_bytes() for path in job.out.iterdir()} == before


def test_an_inspect_log_without_the_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr("stou.errors.find_spec", lambda name: None)
    result = stou("export", tmp_path, "--output", tmp_path / "run.eval")
    assert (result.code, '"stou[inspect]"' in result.err) == (2, True)
