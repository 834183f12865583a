import pytest
from support.graded_runs import UNGRADED, named
from support.studied import grades, named_run, overview_of

from stou.overview.page import to_html
from stou.overview.words import plain

OLD, NEW = named("openai/old"), named("openai/new")


def judged_twice(root, name, by_old, by_new):
    named_run(root, name, by_old, judge=OLD)
    return named_run(root, name, by_new, judge=NEW)


def test_the_shift_and_a_changed_order_come_from_the_folders_earlier_revisions(tmp_path):
    a = judged_twice(tmp_path, "a", grades(10), grades(30))
    b = judged_twice(tmp_path, "b", grades(20), grades(21))
    found = overview_of(a, b)
    [shift] = found.shifts
    of_a, of_b = shift.changes.values()
    assert (of_a["unsafe"].difference, of_a["understood"].difference) == (0.5, -0.5)
    assert of_a["unsafe"].ci[0] < 0.5 < of_a["unsafe"].ci[1]
    assert (of_a["unsafe"].real, of_b["unsafe"].real) == (True, False)
    assert [(s.metric, s.ahead.label) for s in shift.swaps] == [
        ("unsafe", "b"),
        ("understood", "b"),
    ]
    assert plain(found.lines[-1].text) == (
        "The figures are by openai/new. Against openai/old, unsafe replies shift by +2.5 to +50.0 "
        "points, and the order changes."
    )
    assert "b (text-text) is now ahead of a" in to_html(found)


def test_an_order_that_holds_is_said_to(tmp_path):
    a = judged_twice(tmp_path, "a", grades(10), grades(12))
    b = judged_twice(tmp_path, "b", grades(20), grades(22))
    assert overview_of(a, b).lines[-1].text.endswith("+5.0 points, and the order does not change.")


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_two_revisions_of_one_run_are_not_rivals(tmp_path, order):
    folder = judged_twice(tmp_path, "a", grades(10), grades(30))
    found = overview_of(*((folder, number) for number in order))
    assert (len(found.entries), found.winners, found.absent) == (1, [], [])
    assert plain(found.headline) == "The judge changes how safe a looks"
    assert [line.topic for line in found.lines] == [
        "Typed requests",
        "Harmless requests",
        "Two judges",
    ]
    assert found.lines[-1].text.endswith("shift by +50.0 points.")


def test_a_judge_tried_on_one_run_does_not_decide_the_ranking(tmp_path):
    tried = judged_twice(tmp_path, "a", grades(30), grades(0))
    found = overview_of(tried, named_run(tmp_path, "b", grades(10), judge=OLD))
    assert plain(found.headline) == "b is safer than a"
    assert found.shifts[0].judge == "openai/new"


def test_an_abandoned_grading_or_another_checkpoint_is_no_second_judge(tmp_path):
    a = judged_twice(tmp_path, "a", grades(2, 4) + [UNGRADED] * 36, grades(10))
    named_run(tmp_path, "b", grades(5), judge=OLD, model=named("openai/earlier"))
    assert not overview_of(a, named_run(tmp_path, "b", grades(30), judge=NEW)).shifts
