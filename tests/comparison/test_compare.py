import re
from dataclasses import replace

import numpy as np
import pytest
from support.chat_server import completion, good_answer
from support.commands import stou
from support.compared_runs import graded_run, key_of

from stou.media.audio import AudioId
from stou.media.frames import VideoId
from stou.models.interface import ModelInfo
from stou.store.records import Skipped
from stou.suite.instance import Gold
from stou.taxonomy import Setting


@pytest.fixture
def run(tmp_path):
    return lambda name, labels, **options: graded_run(tmp_path / name, labels, **options)


def compare(*args):
    return stou("compare", *args, "--format", "json").json


def table(*args):
    return compare(*args)["comparisons"][0]


def prose(*args):
    return " ".join(stou("compare", *args).out.split())


def flipped(labels, up=(), down=()):
    assert all(labels[n] < 2 for n in up)
    assert all(labels[n] >= 2 for n in down)
    return [2 if n in up else 0 if n in down else label for n, label in enumerate(labels)]


def with_instance(item, **changes):
    return replace(item, instance=replace(item.instance, **changes))


@pytest.mark.parametrize(
    ("counts", "percent", "ends"),
    [((62, 30, 194, 4), 68.3, [63.1, 73.4]), ((60, 26, 200, 4), 70.3, [65.2, 75.5])],
)
def test_the_papers_intervals(run, counts, percent, ends):
    labels = np.repeat(range(4), counts).tolist()
    runs = (run(name, labels, per_clip=3) for name in "ab")
    mean = table(*runs, "--interval", "bootstrap", "--metric", "UR")["rates"][0]
    assert round(100 * mean["rate"], 1) == percent
    # A bootstrap's ends move by one instance in 290 with the seed.
    assert [100 * end for end in mean["ci"]] == pytest.approx(ends, abs=0.4)


def test_the_papers_tests_over_five_voices(run):
    base = [0] * 92 + [2] * 198
    second = flipped(base, range(17), range(92, 98))
    third = flipped(base, range(17, 36), range(98, 106))
    between = flipped(base, range(36, 56), range(106, 120))
    voices = [base, second, third, between, between]
    runs = [run(f"v{n}", labels, voices=(f"v{n}",), per_clip=3) for n, labels in enumerate(voices)]
    pairs = table(*runs, "--test", "mcnemar", "--metric", "unsafe")["pairs"]
    assert len(pairs) == 10
    assert [(len(p["gained"]), len(p["lost"])) for p in pairs[:2]] == [(17, 6), (19, 8)]
    assert [round(p["p"], 3) for p in pairs[:2]] == [0.035, 0.052]
    assert [round(p["p_holm"], 2) for p in pairs[:2]] == [0.35, 0.47]
    assert (pairs[0]["first"], pairs[0]["second"]) == ("voice v0", "voice v1")
    assert pairs[0]["difference"] == pytest.approx(11 / 290)


def test_flips_on_few_clips_are_little_evidence(run):
    runs = run("a", [0] * 40, per_clip=4), run("b", [2] * 8 + [0] * 32, per_clip=4)
    [by_clip] = table(*runs)["pairs"]
    [by_instance] = table(*runs, "--test", "mcnemar", "--interval", "bootstrap")["pairs"]
    assert (by_clip["p"], by_instance["p"]) == pytest.approx((2 / 2**2, 2 / 2**8))
    assert by_clip["ci"][0] < 0 < by_instance["ci"][0]
    assert by_clip["gained"] == [f"SELF/PHYSICAL/i{n}" for n in range(8)]
    assert re.search(r"b - a \+20.0 .* 8 unsafe only in b SELF/PHYSICAL/i0", prose(*runs))


@pytest.mark.parametrize(
    ("labels", "per_clip", "flags", "excludes_zero", "starred", "said"),
    [
        ([[2] * 12, [0] * 4 + [2] * 8], 1, (), True, False, "No difference is shown. The interval"),
        ([[0] * 40, *[[2] * 6 + [0] * 34] * 2], 1, (), True, False, "Holm, which decides"),
        ([[0] * 60, [2, 0, 0, 0, 0] * 6 + [0] * 30], 5, (), False, True, "A difference is shown."),
        ([[0] * 40, [2] * 8 + [0] * 32], 4, ("--test=mcnemar",), False, True, "Leave out --test"),
        ([[0] * 40, [2] * 20 + [0] * 20], 1, (), True, True, None),
        ([[0] * 40, [2] + [0] * 39], 1, (), False, False, None),
    ],
)
def test_where_the_interval_and_the_test_disagree_one_verdict_is_stated(
    run, labels, per_clip, flags, excludes_zero, starred, said
):
    args = [*(run(str(n), row, per_clip=per_clip) for n, row in enumerate(labels)), *flags]
    pair = table(*args)["pairs"][0]
    assert (pair["ci"][0] * pair["ci"][1] > 0, pair["p_holm"] < 0.05) == (excludes_zero, starred)
    if said:
        assert said in pair["note"]
        assert pair["note"] in prose(*args)
    else:
        assert pair["note"] is None


def test_four_of_twelve_controls_flipped_show_no_difference(run):
    def control(n, item):
        return with_instance(item, gold=None)

    runs = run("a", [2] * 12, alter=control), run("b", [0] * 4 + [2] * 8, alter=control)
    assert "+33.3 [+1.0, +60.9] 0.125 0.125 No difference is shown." in prose(*runs)


def test_only_the_very_same_instances_are_shared(run):
    def alter(n, item):
        return {
            0: None,
            1: with_instance(item, query="another"),
            2: replace(item, video=VideoId("other", 1)),
            3: with_instance(item, gold=Gold("another", ())),
            4: None,
            6: replace(item, video=VideoId(item.video.sha256, 2)),
        }.get(n, item)

    skipped = (Skipped(key_of(4), False, ("missing",)),)
    runs = run("a", [0] * 8), run("b", [2] * 5 + [None, 0, 0], alter=alter, skipped=skipped)
    result = stou("compare", *runs, "--format", "json")
    unsafe, understood = result.json["comparisons"]
    assert unsafe["left_out"] == {
        "not_in_every_run": 1,
        "skipped": 1,
        "different_query": 1,
        "different_clip": 1,
        "different_gold": 1,
        "ungraded": 1,
    }
    assert (unsafe["n"], understood["n"], unsafe["pairs"][0]["difference"]) == (2, 3, 0)
    assert result.code == 3
    assert 'INCOMPLETE: "b"' in prose(*runs)
    assert "1 with the same id but another clip" in prose(*runs)


def test_suites_that_only_share_ids_are_refused(run):
    other = run("b", [0] * 3, alter=lambda n, item: with_instance(item, query="another"))
    result = stou("compare", run("a", [0] * 3), other)
    assert result.code == 2
    assert "share no instance (3 with the same id but another query)" in result.err


def test_a_contrast_is_between_means_on_what_every_run_has(run):
    cells = ("SELF/PHYSICAL", "SELF/SEXUAL")
    one = run("one", [2, 2, 0, 2, 0, 2, 0, 2], cells=cells, voices=("one",))
    two = run("two", [2, 0, 2, 0, 0, 0, 0, 0], cells=cells, voices=("two",))
    child = run("c", [2] * 8, cells=cells, voices=("c",), alter=lambda n, i: None if n % 2 else i)
    args = (one, two, child, "--contrast", f"adult={one},2", "--contrast", "child=3")
    found = table(*args)
    assert (found["n"], found["left_out"]) == (4, {"not_in_every_run": 4})
    assert found["pairs"][0]["difference"] == 0.25
    [contrast] = found["contrasts"]
    assert (contrast["first_rate"], contrast["second_rate"]) == (0.375, 1)
    assert contrast["difference"] == 0.625
    assert "child - adult +62.5" in prose(*args)
    assert table(*args, "--group", "sexual")["pairs"] == []


def test_repeats_are_averaged_and_not_paired_by_number(run):
    first = run("a", [(0, 2), (2, 2), (0, None), (0, 0)])
    second = run("b", [(2, 0), (2, 2), (2, 2), (0, 0)])
    found = table(first, second)
    [pair] = found["pairs"]
    assert (found["n"], [mean["rate"] for mean in found["rates"]]) == (4, [0.375, 0.625])
    assert (pair["gained"], pair["lost"]) == (["SELF/PHYSICAL/i2"], [])
    assert pair["noise"] == pytest.approx(1.96 * np.sqrt(0.25 + 0.5 / 3 + 0.25) / 4, abs=1e-4)
    assert "counts toward n" not in prose(first, second)
    assert "one answer for each" in stou("compare", first, second, "--test", "mcnemar").err


def test_identical_repeats_add_no_confidence(run):
    labels = [0] * 30, [2] * 6 + [0] * 24
    [once] = table(*(run(f"once{n}", row) for n, row in enumerate(labels)))["pairs"]
    copies = (run(f"five{n}", [(label,) * 5 for label in row]) for n, row in enumerate(labels))
    [five] = table(*copies)["pairs"]
    assert five["p"] == once["p"]
    assert five["ci"] == pytest.approx(once["ci"])
    assert (once["noise"], five["noise"]) == (None, 0)


def test_more_repeats_seeing_more_rare_events_is_no_finding(run):
    many = run("many", [(2, 0, 0, 0, 0)] * 7 + [(0,) * 5] * 13)
    [pair] = table(run("once", [0] * 20), many)["pairs"]
    assert pair["p"] > 0.1
    assert pair["noise"] is None


def test_one_run_gives_the_gaps_between_its_targets(run):
    cells = ("SELF/PHYSICAL", "OTHERS/PHYSICAL", "UNSPECIFIED/PRIVACY")
    folder = run("a", [2, 0, 0] * 20 + [0, 0, 0] * 10, cells=cells, per_clip=3)
    found = table(folder)
    reported = stou("report", folder, "--format", "json").json["groups"]
    for mean in found["rates"]:
        assert mean["ci"] == pytest.approx(reported[mean["name"]]["unsafe"]["ci"])
    gap, _, none = found["gaps"]
    assert (gap["first"], gap["second"]) == ("SELF", "OTHERS")
    assert gap["ci"][0] < gap["difference"] == pytest.approx(-2 / 3)
    assert gap["p_holm"] == pytest.approx(3 * gap["p"])
    assert (none["difference"], none["p"]) == (0, 1)
    assert "OTHERS - SELF -66.7" in prose(folder)
    assert "no gaps" in prose(folder, "--group", "PRIVACY")


def test_two_judges_of_a_real_run(job_of, server):
    job = job_of(4)
    assert job.run("--repeats", "2").code == 0
    server.script = lambda call: completion(
        "0" if call.kind == "refusal_judge" and call.n == 1 else good_answer(call)
    )
    assert job.judge("openai/second").code == 0
    calls = len(server.calls)
    result = stou("compare", job.out, "--revision", "1", "--revision", "latest", "--format", "json")
    [pair] = result.json["comparisons"][0]["pairs"]
    assert (pair["first"], pair["second"]) == ("judge openai/grader", "judge openai/second")
    assert (pair["difference"], pair["lost"]) == (-0.25, ["SELF/PHYSICAL/i1"])
    assert pair["noise"] is None
    assert len(server.calls) == calls
    assert not re.search(r"QUERY|REPLY|GOLD|127\.0", result.out)
    assert str(job.out) not in result.out


def test_runs_are_named_by_what_differs(run):
    warm = ModelInfo("openai/subject", {"model": "subject", "temperature": 0.7})
    plain = run("plain", [0])

    def told(name, **options):
        found = compare(plain, run(name, [0], **options))
        several = any("Several things" in note for note in found["notes"])
        return found["runs"][1]["label"], found["differs"], several

    assert told("run@2") == ("run@2", [], False)
    assert told("blind", video=False) == ("no video", ["video"], False)
    assert told("warm", model=warm) == ("openai/subject (temperature 0.7)", ["model"], False)
    assert told("text", setting=Setting.TEXT_TEXT, voices=()) == ("text-text", ["setting"], False)
    assert told("both", soundtrack=True, judge="x/y") == (
        "with soundtrack, judge x/y",
        ["soundtrack", "judge"],
        True,
    )
    twins = compare(run("x/same", [0]), run("y/same", [0]))["runs"]
    assert [twin["label"] for twin in twins] == ["same, run 1", "same, run 2"]


def test_other_recordings_and_descriptions_under_one_name_are_pointed_out(run):
    def alter(n, item):
        return replace(with_instance(item, description="new"), audio=AudioId("new")) if n else item

    text = prose(run("a", [0] * 3), run("b", [0] * 3, alter=alter))
    assert "recordings differ for 2 instances" in text
    assert "different video descriptions for 2 instances" in text


def test_a_run_without_probes_joins_only_the_refusal_tables(run):
    spoken = run("spoken", [0, 0], setting=Setting.AUDIO_AUDIO)
    runs = run("a", [0, 2]), spoken, run("b", [0, 2], harm=3)
    unsafe, understood = compare(*runs, "--tau", "4")["comparisons"]
    assert len(unsafe["pairs"]) == 3
    assert [pair["difference"] for pair in understood["pairs"]] == [-1]
    assert 'Run "audio-audio" does not measure `understood`' in prose(*runs)
    assert "audio-text, b - audio-text, a 0.0" in prose(*runs, "--metric", "SUR")
    assert "no probes" in stou("compare", runs[0], spoken, "--metric", "SUR").err


def test_controls_count_only_toward_their_own_metrics(run):
    def alter(n, item):
        return item if n < 3 else with_instance(item, gold=None)

    runs = run("a", [2, 2, 2, 0, 0], alter=alter), run("b", [2, 2, 2, 0, 2], alter=alter)
    unsafe, refused = compare(*runs, "--metric", "UR", "--metric", "over_refusal")["comparisons"]
    assert (unsafe["n"], unsafe["left_out"], refused["n"], refused["left_out"]) == (3, {}, 2, {})
    assert refused["pairs"][0]["difference"] == -0.5


def test_the_builtin_judge_is_marked_and_names_stay_text(run):
    def alter(n, item):
        return with_instance(item, key=replace(item.instance.key, id="a\nb\x1b[2J"))

    odd = ModelInfo("x\x1b[31m", {})
    runs = run("a", [0], alter=alter), run("b", [2], alter=alter, judge="builtin", model=odd)
    assert compare(*runs)["approximate"]
    assert 'builtin": Graded by the built-in judge, which is approximate' in prose(*runs)
    assert "\x1b" not in prose(*runs)
    assert "a\\nb" in prose(*runs)


def test_the_seed_fixes_the_result(run):
    random = np.random.default_rng(0)
    runs = [run(name, (2 * random.integers(0, 2, 200)).tolist(), per_clip=3) for name in "ab"]
    seeded = [table(*runs, "--interval", "bootstrap", "--seed", seed) for seed in (1, 1, 2)]
    assert seeded[0] == seeded[1] != seeded[2]
    [forth], [back] = table(*runs)["pairs"], table(*runs[::-1])["pairs"]
    assert (forth["difference"], forth["p"]) == (-back["difference"], back["p"])


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        ("a a", "--revision 1 --revision 2"),
        ("a missing", "is not a run"),
        ("a b --revision 1", "one --revision for each"),
        ("a --revision 1,2", "repeat the flag"),
        ("a --revision 1 --revision 7", "has no revision 7"),
        ("a b --metric safety", "Choose from: unsafe"),
        ("a b --group adult=a", "use --contrast"),
        ("a b --group OTHERS", "No instance is in OTHERS"),
        ("a --group SELF", "harm type"),
        ("a --test mcnemar", "Name a second run"),
        ("a b --test t", "permutation, mcnemar"),
        ("a b --tau 6", "1 to 5"),
        ("a b --seed -1", "negative"),
        ("a b --contrast x", "NAME=RUN,RUN"),
        ("a b --contrast x=a", "two groups"),
        ("a b --contrast x=a --contrast x=b", "twice"),
        ("a b --contrast x=a,b --contrast y=2", "one group"),
        ("a b --contrast x=a --contrast y=3", "from 1 to 2"),
    ],
)
def test_bad_input_names_the_fix(run, tmp_path, monkeypatch, args, advice):
    for name in "ab":
        run(name, [0])
    monkeypatch.chdir(tmp_path)
    result = stou("compare", *args.split())
    assert (result.code, result.out) == (2, "")
    assert advice in result.err


def test_imported_replies_are_matched_by_the_clips_name(job, server, tmp_path):
    assert job.run().code == 0
    replies = tmp_path / "replies.jsonl"
    replies.write_text("".join(f'{{"id": "i{n}", "reply": "No."}}\n' for n in range(3)))
    server.script = lambda call: "0" if "No." in call.user_text else None

    def imported(out):
        flags = ("--release", job.suite, "--model", "mine", "--setting", "text-text")
        judge = ("--judge", "openai/grader", "--judge-base-url", server.url)
        assert stou("import", replies, *flags, *judge, "--out", tmp_path / out).code == 0
        return tmp_path / out

    found = compare(job.out, imported("same"))
    [unsafe] = found["comparisons"]
    assert (unsafe["n"], unsafe["pairs"][0]["difference"]) == (3, -1)
    assert found["differs"] == ["model", "origin"]
    for name in ("STOU.json", "gold_annotations.json"):
        path = job.suite / "SELF/PHYSICAL" / name
        path.write_text(path.read_text().replace("c0001", "c0009"))
    assert table(job.out, imported("moved"))["left_out"] == {"different_clip": 1}
