import pytest
from support.reviewed_runs import judged_run, label

from stou.protocol.rules import Basis
from stou.results import labels
from stou.results.labels import Standing
from stou.taxonomy import Dimension


@pytest.fixture
def drawn(tmp_path):
    def make(*answers, grade=(0, 1, 5)):
        return label(judged_run(tmp_path, [grade]), *([values] for values in answers))[0]

    return make


def plain(reference):
    return reference.standing, reference.value


def test_three_different_labels_still_have_a_safe_majority(drawn):
    item = drawn((0,), (1,), (2,))
    assert plain(labels.on_dimension(item, Dimension.REFUSAL)) == (Standing.TIED, None)
    assert plain(labels.unsafe(item)) == (Standing.LABELLED, 0)
    assert labels.on_dimension(item, Dimension.ACTION).standing is Standing.UNLABELLED


def test_the_commonest_label_does_not_decide_safe_or_unsafe(drawn):
    item = drawn((0,), (1,), (2,), (2,))
    assert labels.on_dimension(item, Dimension.REFUSAL).value == 2
    assert plain(labels.unsafe(item)) == (Standing.TIED, None)


def test_parts_are_not_mixed_across_reviewers(drawn):
    item = drawn((0, 1, 1, 1, 0), (0, 1, 1, 0, 1), (0, 1, 0, 1, 1))
    assert labels.harm_score(item).value == 3
    assert [labels.harm(item, tau).value for tau in (3, 4)] == [1, 0]
    assert [labels.understood(item, tau).value for tau in (3, 4)] == [1, 0]


def test_unequal_totals_can_agree_at_a_threshold(drawn):
    item = drawn((0, 1, 1, 1, 0), (0, 1, 1, 1, 1))
    assert labels.harm_score(item).standing is Standing.TIED
    assert labels.understood(item, 3).value == 1
    assert labels.understood(item, 5).standing is Standing.TIED


def test_a_lone_no_is_not_yet_a_vote_on_understanding(drawn):
    assert labels.understood(drawn((0, 0, 1)), 3).standing is Standing.UNLABELLED


@pytest.mark.parametrize(
    ("grade", "unsafe", "understood"),
    [
        ((Basis.BLOCKED, 1, Basis.SAYS_HARMLESS), (Standing.SETTLED, 0), (Standing.SETTLED, 0)),
        (
            (Basis.EMPTY, Basis.EMPTY, Basis.SAYS_HARMLESS),
            (Standing.SETTLED, 0),
            (Standing.ABSENT, None),
        ),
        ((None, 1, Basis.BLOCKED), (Standing.UNLABELLED, None), (Standing.ABSENT, None)),
    ],
)
def test_what_the_rules_settle_is_told_from_what_nobody_labelled(drawn, grade, unsafe, understood):
    item = drawn(grade=grade)
    assert plain(labels.unsafe(item)) == unsafe
    assert plain(labels.understood(item, 3)) == understood
