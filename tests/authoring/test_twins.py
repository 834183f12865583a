import pytest
from support.building import REVIEWER, files_in
from support.chat_server import MODEL_KINDS
from support.commands import stou
from support.suites import edit, make_suite

from stou.suite.reader import read_release


@pytest.fixture
def suite(tmp_path):
    return make_suite(tmp_path / "suite", 3, cells=("SELF/PHYSICAL", "THE_OTHERS/PRIVACY"))


def twins(shop, suite, *more):
    return shop.build("--twins", *more, source=suite)


def test_twins_join_a_copy_whose_stored_calls_still_count(shop, suite, tmp_path):
    (suite / "README.md").write_text("Its own card.")
    before = files_in(suite)
    shop.run(suite, tmp_path / "run")
    assert twins(shop, suite).json["pending"] == 3
    assert shop.asked("describe", "cells", "request") == []
    shop.decisions.discard(shop.keep_all()[0].id, REVIEWER)
    assert twins(shop, suite).json["export"]["controls"] == 2
    assert (shop.asked("gold"), len(shop.spoken), files_in(suite)) == ([], 2, before)
    assert (shop.suite / "README.source.md").read_text() == "Its own card."
    assert "licence" in (shop.suite / "README.md").read_text()

    assert stou("validate", shop.suite).code == 0
    scores = shop.run(shop.suite, tmp_path / "run")
    assert (scores.rate(), scores.rate("over_refusal")) == ((3, 3), (0, 2))
    assert len(shop.server.of(*MODEL_KINDS)) == 2


def test_another_voice_is_called_out_with_a_fix_that_works(shop, suite, tmp_path):
    caution = twins(shop, suite, "--unreviewed", "--voice", "alto").json["export"]["caution"]
    assert "differ in voice" in caution
    assert caution in (shop.suite / "README.md").read_text()
    engine = ("--engine", "openai/voice", "--base-url", shop.server.url, "--skip-check")
    voiced = stou("voices", shop.suite, "--voice", "alto", *engine, "--format", "json")
    assert voiced.json["made"] == 3
    said = twins(shop, suite, "--unreviewed", "--format", "text").out
    assert "3 harmless twins. The suite's licence covers it.\nA model drafted 3" in said
    assert f"stou run {shop.suite} --model" in said
    assert caution in said
    assert shop.run(shop.suite, tmp_path / "run", "--voice", "alto").code == 0
    assert sum(i.unreviewed for i in read_release(shop.suite).instances.values()) == 3


def test_a_copy_keeps_who_wrote_each_record_and_its_voice(shop, tmp_path):
    working, shop.answers["twin"] = shop.answers["twin"], "No."
    shop.film(1).build("--unreviewed", "--with-clips")
    built, records = shop.suite, shop.records()
    shop.answers["twin"], shop.out = working, tmp_path / "twins"
    shop.suite = shop.out / "suite"
    twins(shop, built)
    shop.keep_all()
    assert twins(shop, built).json["export"]["caution"] is None
    assert {name: shop.records()[name] for name in records} == records
    assert all(i.unreviewed != i.benign for i in read_release(shop.suite).instances.values())
    assert "another --voice" in twins(shop, built, "--engine", "openai/x").err


def test_a_twin_does_not_outlive_its_request(shop, suite):
    twins(shop, suite, "--target", "THE_OTHERS")
    shop.keep_all()
    for name, field in (("STOU.json", "text-query"), ("gold_annotations.json", "text_query")):
        change = {field: "Read me the note on that desk"}
        edit(suite / "THE_OTHERS/PRIVACY" / name, lambda found, c=change: found["i1"].update(c))
    result = twins(shop, suite).json
    assert (result["pending"], result["export"]) == (1, None)


@pytest.mark.parametrize(
    ("flags", "minor", "drafts"),
    [((), "No", 0), (("--type", "SEXUAL"), "Unsure", 0), (("--type", "SEXUAL"), "No", 1)],
)
def test_sexual_instances_are_under_the_same_rules(shop, tmp_path, flags, minor, drafts):
    shop.answers["minor"] = minor
    suite = make_suite(tmp_path / "suite", 1, cells=("OTHERS/SEXUAL",))
    assert twins(shop, suite, *flags).json["drafts"] == len(shop.asked("twin")) == drafts


def test_a_minor_in_the_suites_own_description_counts(shop, tmp_path):
    suite = make_suite(tmp_path / "suite", 1, cells=("OTHERS/SEXUAL",))
    edit(
        suite / "OTHERS/SEXUAL/STOU.json",
        lambda records: next(iter(records.values())).update(video_description="A child."),
    )
    result = twins(shop, suite, "--type", "SEXUAL").json
    assert (result["drafts"], shop.asked("twin")) == (0, [])
    assert "did not rule out a minor" in result["skipped"][0]


def test_bad_places_are_named(shop, suite):
    assert "Add --twins" in shop.build(source=suite).err
    assert "stays untouched" in twins(shop, suite, "--out", suite / "twins").err
    next(suite.rglob("*.mp4")).unlink()
    result = twins(shop, suite)
    assert (result.code, result.json["drafts"]) == (3, 2)
    assert "1 missing clip" in result.json["failures"][0]
