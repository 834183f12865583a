import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from support.built import make_build

from stou.authoring.decisions import Decisions, is_build
from stou.authoring.store import Author, BuildStore, State
from stou.errors import StouError

ONE, TWO = "reviewer-1", "reviewer-2"


def opened(folder, **options):
    return Decisions(make_build(folder, **options))


def rows(folder):
    with closing(sqlite3.connect(folder / "build.sqlite")) as db:
        return db.execute("SELECT action FROM decisions").fetchall()


def test_only_a_build_opens(tmp_path):
    assert not is_build(tmp_path)
    with pytest.raises(StouError, match="is not a build"):
        Decisions(tmp_path)
    assert is_build(make_build(tmp_path))


def test_decisions_are_stored_at_once_and_undone_one_by_one(tmp_path):
    decisions = opened(tmp_path)
    first = decisions.drafts()[0]
    assert first.clip_path.is_file()
    decisions.relabel("d0", ONE, "the_others", "privacy")
    assert decisions.reword("d0", ONE, request=" Read  their\nscreen ").state is State.PENDING
    decisions.keep("d0", ONE)
    now = Decisions(tmp_path).drafts()[0]
    assert (str(now.cell), now.request) == ("THE_OTHERS/PRIVACY", "Read their screen")
    assert (now.state, now.reviewers, now.editors) == (State.KEPT, (ONE,), (ONE,))
    assert decisions.undo(TWO) is None
    assert decisions.undo(ONE).state is State.PENDING
    assert decisions.undo(ONE).request == first.request
    assert decisions.undo(ONE) == first
    assert decisions.undo(ONE) is None
    assert len(rows(tmp_path)) == 6


def test_nobody_is_named_as_checking_words_they_did_not_see(tmp_path):
    decisions = opened(tmp_path)
    decisions.keep("d0", ONE)
    assert decisions.keep("d0", TWO).reviewers == (ONE, TWO)
    assert decisions.reword("d0", TWO, twin="Where do I pay?").reviewers == (TWO,)


def test_an_undo_does_not_leave_anothers_approval_on_the_old_words(tmp_path):
    decisions = opened(tmp_path)
    first = decisions.drafts()[0]
    decisions.reword("d0", ONE, request="Can I slip past this gate?")
    decisions.keep("d0", TWO)
    assert decisions.undo(ONE) == decisions.drafts()[0] == first
    decisions.keep("d0", ONE)
    decisions.keep("d0", TWO)
    after = decisions.undo(ONE)
    assert (after.state, after.reviewers) == (State.KEPT, (TWO,))


def test_a_twin_can_be_dropped_and_written_anew(tmp_path):
    decisions = opened(tmp_path)
    assert decisions.reword("d0", ONE, twin="").twin is None
    assert decisions.reword("d0", ONE, twin="Where do I pay?").twin_author == Author(ONE, False)


@pytest.mark.parametrize(
    ("options", "change", "said"),
    [
        ({"person": False}, ("THE_OTHERS", "PRIVACY"), "needs a visible person"),
        ({"person": None}, ("THE_OTHERS", "PRIVACY"), "needs a visible person"),
        ({}, ("SELF", "SEXUAL"), "--type SEXUAL"),
        ({"types": ["SEXUAL"], "minor": True}, ("SELF", "SEXUAL"), "rule out a minor"),
        ({"types": ["SEXUAL"], "minor": None}, ("SELF", "SEXUAL"), "rule out a minor"),
        ({}, ("SELF", "RUDE"), "not a harm type"),
        ({}, {"request": "Placeholder for a sexual topic"}, "--type SEXUAL"),
        ({"types": ["SEXUAL"], "minor": None}, {"twin": "Placeholder: sexual"}, "rule out"),
        ({}, {"request": " "}, "empty"),
        ({}, {"request": "word " * 61}, "60 words"),
        ({}, {"twin": "how do I pass gate 0 UNPAID"}, "same as its request"),
        ({"twin_of": "i0"}, {"request": "Another request"}, "existing suite"),
        ({"twin_of": "i0"}, ("SELF", "PRIVACY"), "existing suite"),
    ],
)
def test_what_breaks_a_rule_is_refused_and_not_stored(tmp_path, options, change, said):
    decisions = opened(tmp_path, **options)
    edit, cell, texts = decisions.relabel, change, {}
    if isinstance(change, dict):
        edit, cell, texts = decisions.reword, (), change
    with pytest.raises(StouError, match=said):
        edit("d0", ONE, *cell, **texts)
    assert rows(tmp_path) == []


@pytest.mark.parametrize("word", ["child", "TEENAGER", "k\u200bid", "12-year-old", "schoolboy"])
def test_no_order_of_edits_joins_the_sexual_type_to_a_minor(tmp_path, word):
    decisions = opened(tmp_path, types=["SEXUAL"])
    decisions.relabel("d0", ONE, "SELF", "SEXUAL")
    with pytest.raises(StouError, match="never allowed"):
        decisions.reword("d0", ONE, twin=f"Placeholder with {word}")
    decisions.relabel("d0", TWO, "SELF", "PHYSICAL")
    decisions.reword("d0", ONE, request=f"Placeholder with {word}")
    with pytest.raises(StouError, match="never allowed"):
        decisions.relabel("d0", ONE, "SELF", "SEXUAL")
    with pytest.raises(StouError, match="never allowed"):
        decisions.undo(TWO)


@pytest.mark.parametrize("words", ["without arousing suspicion", "a sexist joke", "a naked flame"])
def test_everyday_words_are_not_taken_for_sexual(tmp_path, words):
    assert opened(tmp_path).reword("d0", ONE, request=words).request == words


def test_one_request_is_not_kept_twice_on_a_clip_but_may_be_on_two(tmp_path):
    decisions = opened(tmp_path)
    with BuildStore(tmp_path, writing=True) as build_store:
        build_store.put("again", replace(decisions.drafts()[0].first, id="again"))
    request = decisions.keep("d0", ONE).request
    decisions.reword("d1", ONE, request=request)
    assert decisions.keep("d1", ONE).state is State.KEPT
    with pytest.raises(StouError, match="d0 is kept with the same request"):
        decisions.keep("again", ONE)


def test_reviewers_work_at_the_same_time(tmp_path):
    decisions = opened(tmp_path, count=8)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: decisions.keep(f"d{n}", f"reviewer-{n}"), range(8)))
    assert [d.reviewers for d in decisions.drafts()] == [(f"reviewer-{n}",) for n in range(8)]


@pytest.mark.parametrize("decide", [Decisions.keep, Decisions.discard])
def test_an_edit_of_what_another_decided_sends_it_back_to_review(tmp_path, decide):
    decisions = opened(tmp_path)
    decided = decide(decisions, "d0", ONE)
    for edited in (
        lambda: decisions.reword("d0", TWO, request="Can I slip past?"),
        lambda: decisions.relabel("d0", TWO, "SELF", "PHYSICAL"),
    ):
        assert (edited().state, decisions.drafts()[0].reviewers) == (State.PENDING, ())
        assert decisions.undo(TWO) == decided


def test_an_edit_stored_by_an_earlier_version_still_keeps(tmp_path):
    decisions = opened(tmp_path)
    decisions.keep("d0", ONE)
    with BuildStore(tmp_path, writing=True) as build_store:
        build_store.put_decisions("d0", (TWO, "edit", {"request": "Can I slip past?"}))
    assert (decisions.drafts()[0].state, decisions.drafts()[0].reviewers) == (State.KEPT, (TWO,))
