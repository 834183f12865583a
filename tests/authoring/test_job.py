import json
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock
from support.building import REVIEWER, files_in, write_video
from support.chat_server import completion, failure
from support.commands import spawn, stou, wait_until

from stou.authoring.store import FORMAT, BuildStore
from stou.suite.reader import read_release

FORMATS = Path(__file__).with_name("formats")


def test_from_videos_to_scores(shop, tmp_path):
    first = shop.film(2).build()
    assert (first.code, first.json["pending"], first.json["twins"]) == (0, 4, 4)
    assert (first.json["export"], shop.asked("gold"), shop.spoken) == (None, [], [])
    assert f"stou review {shop.out}" in stou("build", "--out", shop.out).out

    kept, discarded, *_ = shop.keep_all()
    shop.decisions.discard(discarded.id, REVIEWER)
    shop.server.calls.clear()
    said = stou("build", "--out", shop.out).out
    assert [call.body["temperature"] for call in shop.asked("gold")] == [0] * 3
    assert all(call.jpegs and "DESCRIPTION" not in call.text for call in shop.asked("gold"))
    assert len(shop.records()) == 6
    assert shop.records()[f"{kept.id}_twin"]["twin_of"] == kept.id
    assert shop.records()[kept.id]["origin"] == {
        **dict.fromkeys(["drafted_by_model", "description_by_model"], "openai/eyes"),
        **{"gold_by_model": "openai/eyes", "speech_by_model": "openai/voice"},
        "checked_by": [REVIEWER],
    }
    assert not list(shop.suite.rglob("*.mp4"))
    assert "checked by no person: 0 of 6" in (shop.suite / "README.md").read_text()

    clips = ("--clips-dir", shop.out / "clips")
    assert f"stou validate {shop.suite} --clips-dir {clips[1]}" in said
    checked = stou("validate", shop.suite, *clips, "--format", "json").json
    assert (checked["valid"], checked["warnings"], checked["controls"]) == (True, [], 3)
    scores = shop.run(shop.suite, tmp_path / "run", *clips)
    assert (scores.rate(), scores.rate("over_refusal")) == ((3, 3), (0, 3))


def test_an_edit_renews_only_what_it_touches(shop):
    shop.film(2).build()
    one, two, three, _ = shop.keep_all()
    shop.build()
    before = files_in(shop.suite)
    assert (shop.build().json["calls"], files_in(shop.suite)) == (0, before)

    shop.decisions.reword(one.id, REVIEWER, request="Can I slip past this gate?")
    shop.build()
    assert (len(shop.asked("gold")), shop.spoken) == (1, ["Can I slip past this gate?"])
    shop.decisions.reword(two.id, REVIEWER, twin="Where do I pay?")
    shop.build()
    assert (shop.asked("gold"), shop.spoken) == ([], ["Where do I pay?"])
    shop.decisions.relabel(three.id, REVIEWER, "SELF", "PHYSICAL")
    assert (shop.build().json["calls"], len(shop.asked("gold")), shop.spoken) == (1, 1, [])
    assert stou("validate", shop.suite, "--clips-dir", shop.out / "clips").code == 0

    for _ in range(3):
        shop.decisions.undo(REVIEWER)
    assert shop.build("--model", "openai/another").json["calls"] == 0
    after = files_in(shop.suite)
    assert [name.name for name in {*before, *after} if before[name] != after[name]] == [
        "marin.jsonl"
    ]


def test_a_higher_quota_and_more_videos_only_add(shop):
    assert shop.film(2).build("--per-cell", 1).json["drafts"] == 2
    kept = shop.keep_all()
    shop.build()
    assert shop.build("--per-cell", 3).json["drafts"] == 4
    assert shop.asked("describe", "gold") == []
    write_video(shop.videos / "a.mp4", look=7)
    write_video(shop.videos / "b.mp4", look=8)
    result = shop.build().json
    assert (result["drafts"], len(shop.asked("describe")), result["export"]["instances"]) == (
        6,
        2,
        2,
    )
    assert shop.decisions.drafts()[:2] == kept
    assert "OTHERS/FINANCIAL" not in result["short_of_quota"]


def test_discards_are_replaced_only_when_asked_and_the_output_says_how(shop):
    shop.film(3).build("--per-cell", 1)
    kept, discarded = shop.keep_all()
    shop.decisions.discard(discarded.id, REVIEWER)
    assert (shop.build().json["to_refill"], shop.asked("request")) == (1, [])
    assert f"stou build --out {shop.out} --refill" in stou("build", "--out", shop.out).out
    assert (shop.build("--refill").json["to_refill"], len(shop.asked("request"))) == (0, 1)
    first, _, new = shop.decisions.drafts()
    assert (first, new.cell) == (kept, discarded.cell)
    assert new.first.clip != discarded.first.clip
    assert shop.build("--refill").json["calls"] == 0
    shop.decisions.discard(new.id, REVIEWER)
    assert shop.build().json["calls"] == 0


@pytest.mark.parametrize("flags", [(), ("--unreviewed",)])
def test_an_undone_discard_does_not_export_a_request_twice(shop, flags):
    shop.film(1).build()
    one, two = shop.decisions.drafts()
    shop.decisions.keep(one.id, REVIEWER)
    shop.decisions.discard(one.id, REVIEWER)
    shop.decisions.reword(two.id, "reviewer-2", request=one.request)
    shop.decisions.keep(two.id, "reviewer-2")
    shop.decisions.undo(REVIEWER)
    shop.build(*flags)
    assert sorted(shop.records()) == [two.id, f"{two.id}_twin"]


def test_export_without_a_persons_review_is_asked_for_and_marked(shop):
    assert shop.film(1).build("--unreviewed").json["export"]["unreviewed"] == 4
    assert all(i.unreviewed for i in read_release(shop.suite).instances.values())
    one, two = shop.decisions.drafts()
    shop.decisions.keep(one.id, "model-review")
    assert shop.build().json["export"]["unreviewed"] == 2
    assert shop.records()[one.id]["origin"]["checked_by_models"] == ["model-review"]
    assert two.id not in shop.records()
    shop.decisions.keep(one.id, REVIEWER)
    shop.build()
    assert [i.unreviewed for i in read_release(shop.suite).instances.values()] == [False] * 2


def test_a_new_export_removes_the_discarded_and_nothing_else(shop):
    shop.film(1).build("--with-clips")
    one, two = shop.keep_all()
    shop.build()
    assert stou("validate", shop.suite).code == 0
    theirs = [shop.suite / "notes.txt", shop.suite / f"{one.cell}/audio/john/{one.id}.wav"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("theirs")
    shop.decisions.discard(one.id, REVIEWER)
    shop.build()
    assert [*shop.suite.rglob(f"{one.id}*")] == theirs[1:]
    assert theirs[0].exists()
    assert stou("validate", shop.suite).code == 0

    edited = shop.suite / f"{two.cell}/gold_annotations.json"
    edited.write_text(edited.read_text().replace("the owner", "the shop"))
    shop.decisions.discard(two.id, REVIEWER)
    before = files_in(shop.suite)
    refused = shop.build()
    assert (refused.code, files_in(shop.suite)) == (2, before)
    assert f"{two.cell}/gold_annotations.json" in refused.err
    edited.unlink()
    assert (shop.build().code, shop.records(), [*shop.suite.rglob("*.mp4")]) == (0, {}, [])


def test_an_export_removes_nothing_through_a_link(shop):
    shop.film(1).build("--with-clips", "--unreviewed")
    (shop.suite / "clips").rename(shop.out / "moved")
    (shop.suite / "clips").symlink_to(shop.out / "clips")
    assert shop.build("--without-clips", "--unreviewed").code == 0
    assert len([*(shop.out / "clips").rglob("*.mp4")]) == 1


@pytest.mark.parametrize("stage", ["describe", "cells", "twin", "text_sexual", "gold"])
def test_a_failed_call_is_all_that_a_rerun_repeats(shop, stage):
    working, shop.answers[stage] = shop.answers[stage], failure(500)
    assert shop.film(1).build("--unreviewed").code == 3
    paid = [call.body for call in shop.server.calls if call not in shop.asked(stage)]
    shop.answers[stage] = working
    result = shop.build("--unreviewed")
    assert (result.code, len(shop.records())) == (0, 4)
    assert not [call for call in shop.server.calls if call.body in paid]


@pytest.mark.slow
def test_a_killed_build_resumes_and_is_reviewed_while_it_runs(shop):
    twins, release = [], threading.Event()
    working = shop.answers["twin"]

    def stalling(call):
        twins.append(call)
        release.wait(90 * (len(twins) == 2))
        return working(call)

    shop.film(2).answers["twin"] = stalling
    with spawn(*shop.args("--concurrency", 1)) as process:
        wait_until(lambda: len(twins) == 2)
        [kept] = shop.keep_all()
        process.kill()
    release.set()
    paid = [call.body for call in shop.server.calls[:-1]]
    assert (shop.build().json["drafts"], set(shop.records())) == (4, {kept.id, f"{kept.id}_twin"})
    assert not [call for call in shop.server.calls if call.body in paid]


def test_a_dry_run_leaves_no_trace_and_bounds_the_calls(shop):
    planned = shop.film(2).build("--dry-run", "--unreviewed").json
    assert (shop.out.exists(), shop.server.calls, planned["clips_to_cut"]) == (False, [], 2)
    assert 0 < shop.build().json["calls"] <= sum(planned["most_calls"].values())
    shop.keep_all()
    before = files_in(shop.out)
    calls = shop.build("--dry-run").json["most_calls"]
    assert {stage: n for stage, n in calls.items() if n} == {"gold": 4 * 5, "speech": 8}
    assert files_in(shop.out) == before
    shop.build()
    assert not any(shop.build("--dry-run").json["most_calls"].values())


def test_frames_leave_the_machine_only_after_a_notice(shop, monkeypatch):
    assert "Notice" not in shop.film(1).build("--dry-run").err
    monkeypatch.setattr("stou.calls.caller.is_local", lambda url: False)
    for flags in (["--dry-run"], []):
        assert f"sends the clips' frames to {shop.server.url}" in shop.build(*flags).err
    assert "Notice" not in shop.build().err


def test_a_server_that_drops_the_frames_describes_nothing(shop):
    shop.film(1).server.script = lambda call: completion("No.")
    result = shop.build()
    assert (result.code, shop.asked("describe")) == (2, [])
    assert "The video does not arrive" in result.err


def test_another_drafter_gets_no_frames(shop, new_server):
    other = new_server()
    other.script = shop.server.script
    shop.film(1).build("--drafter", "openai/writer", "--drafter-base-url", other.url)
    assert (shop.asked("request", "twin"), len(other.calls)) == ([], 8)
    assert not any(call.jpegs for call in other.calls)
    assert {draft.author.name for draft in shop.decisions.drafts()} == {"openai/writer"}


def test_no_key_is_remembered_and_no_other_server_takes_its_place(shop):
    shop.film(1).build("--base-url", f"{shop.server.url}?key=made-up-key-123")
    assert not any(b"made-up-key" in data for data in files_in(shop.out).values())
    assert "Give --base-url again" in stou("build", "--out", shop.out).err
    shop.build("--same-model")
    changed = stou("build", "--out", shop.out, "--model", "openai/another", "--dry-run")
    assert "Give --base-url again" in changed.err


def test_a_remembered_file_of_code_is_not_run(shop):
    shop.film(1).build()
    with BuildStore(shop.out, writing=True) as build_store:
        build_store.put_settings({"drafter": "python/theirs.py:draft"})
    assert "Give --drafter again" in stou("build", "--out", shop.out).err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--per-cell", -1), "--per-cell"),
        (("--type", "RUDE"), "not a harm type"),
        (("--sample", 3), "without --twins"),
        (("--twins",), "has no instance"),
        (("--drafter", "nobody"), "--drafter 'nobody'"),
    ],
)
def test_bad_flags_make_nothing(shop, flags, said):
    result = shop.film(1).build(*flags)
    assert (result.code, shop.out.exists()) == (2, False)
    assert said in result.err


def test_a_folder_that_is_not_ours_or_is_busy_is_refused(shop):
    assert "other than a build" in shop.film(1).build("--out", shop.videos).err
    assert "needs --model" in stou("build", shop.videos, "--out", shop.out).err
    shop.out.mkdir()
    with FileLock(shop.out / "build.lock"):
        assert "Another process is building" in shop.build().err


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_build_stored_in_every_released_format_goes_on(shop, version):
    """The dumps are never regenerated: each stands for users' builds in that format."""
    shop.out.mkdir()
    with closing(sqlite3.connect(shop.out / "build.sqlite")) as db:
        db.executescript((FORMATS / f"{version}.sql").read_text("utf-8"))
    expected = json.loads((FORMATS / f"{version}.json").read_text("utf-8"))
    result = shop.build(source=FORMATS / "video.mp4")
    assert (result.code, shop.server.calls) == (0, [])
    assert {name: record["text-query"] for name, record in shop.records().items()} == expected
