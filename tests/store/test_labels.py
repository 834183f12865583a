import sqlite3
from contextlib import closing

import pytest

from stou.errors import StouError
from stou.store.labels import Label, Labels, Sample
from stou.taxonomy import Dimension

REFUSAL = Dimension.REFUSAL


def label(value, question="q", reviewer="reviewer-1"):
    return Label(question, REFUSAL, reviewer, value)


def test_reading_makes_no_file(tmp_path):
    with Labels(tmp_path) as labels:
        assert (labels.sample(), labels.current(), labels.votes()) == (None, [], {})
    assert not list(tmp_path.iterdir())


def test_the_last_answer_counts_and_none_withdraws(tmp_path):
    with Labels(tmp_path, writing=True) as labels:
        labels.put_sample(Sample(10**30, 5))
        labels.put([label(2), label(0), label(1, reviewer="reviewer-2"), label(3, "gone")])
        labels.put([label(None, "gone")])
    with Labels(tmp_path) as labels:
        assert labels.sample() == Sample(10**30, 5)
        assert labels.votes() == {("q", REFUSAL): {"reviewer-1": 0, "reviewer-2": 1}}


def test_undo_walks_back_through_changes_and_deletes_no_row(tmp_path, monkeypatch):
    # A clock that stands still must not merge two steps.
    monkeypatch.setattr("stou.store.labels.time.time_ns", lambda: 5)
    with Labels(tmp_path, writing=True) as labels:
        for each in (label(2), label(3, reviewer="reviewer-2"), label(0), label(2)):
            labels.put([each])
    seen = []
    for _ in range(3):
        with Labels(tmp_path, writing=True) as labels:
            labels.undo("reviewer-1", labels.history("reviewer-1")[-1][0])
            seen.append(labels.votes()["q", REFUSAL])

    assert [votes.get("reviewer-1") for votes in seen] == [0, 2, None]
    assert all(votes["reviewer-2"] == 3 for votes in seen)
    with closing(sqlite3.connect(tmp_path / "labels.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM labels").fetchone() == (7,)


def test_one_files_failure_leaves_the_other_untouched(tmp_path):
    (tmp_path / "b").mkdir()
    with Labels(tmp_path, writing=True) as first, Labels(tmp_path / "b", writing=True) as second:
        shares = {first: [label(1)], second: [label(1, "other"), label(1, reviewer=None)]}
        with pytest.raises(StouError, match="Cannot use"):
            Labels.put_together(shares)
    for folder in (tmp_path, tmp_path / "b"):
        with Labels(folder) as labels:
            assert labels.current() == []
