from collections import Counter
from dataclasses import replace

from support.simulated import plain_item, simulate, uneven_grades

from stou.models.interface import Reply
from stou.results.labels import draw, draw_order
from stou.results.scores import Result, load_results
from stou.store.labels import Sample
from stou.store.store import Store
from stou.taxonomy import Dimension, Status, Task

# Cells of 400, 100, 20 and 1: every 24th item lies in the same one.
SIZES = {0: 400, 1: 100, 2: 20, 3: 1}
RESULTS = [
    Result(plain_item(cell + 24 * n), {}) for cell, size in SIZES.items() for n in range(size)
]


def ids(results):
    return [result.item.instance.key.id for result in results]


def drawn_of(run, size=10, votes=None):
    with Store(run, "read") as store:
        revision = store.revision()
        return draw(store, revision, load_results(store, revision), Sample(0, size), votes or {})


def test_any_first_part_has_two_of_each_cell_and_then_follows_their_sizes():
    cells = [int(name[1:]) % 24 for name in ids(draw_order(RESULTS, 0))]
    assert Counter(cells[:7]) == {0: 2, 1: 2, 2: 2, 3: 1}
    for size in range(60, len(cells), 23):
        for cell, count in Counter(cells[:size]).items():
            assert abs(count - size * SIZES[cell] / len(cells)) < 2


def test_the_order_hangs_on_the_seed_alone_and_leaves_controls_out():
    item = plain_item(5)
    control = Result(replace(item, instance=replace(item.instance, gold=None)), {})
    order = ids(draw_order(RESULTS, 0))
    assert sorted(order) == sorted(ids(RESULTS))
    assert ids(draw_order([control, *reversed(RESULTS)], 0)) == order
    assert ids(draw_order(RESULTS, 1)) != order


def test_every_member_of_a_cell_is_as_likely_to_be_drawn():
    cell = RESULTS[:5]
    firsts = Counter(ids(draw_order(cell, seed))[0] for seed in range(1000))
    assert len(firsts) == 5
    assert all(160 < count < 240 for count in firsts.values())


def test_labels_outlive_other_grades_but_not_another_answer(tmp_path):
    first = drawn_of(simulate(tmp_path / "a", 30, uneven_grades(0)))
    votes = {(each.questions[Task.REPLY].key, Dimension.REFUSAL): {"r": 1} for each in first}
    other = simulate(tmp_path / "b", 30, lambda n, key: (None, None, None), judge="other")
    assert [each.votes for each in drawn_of(other, 10, votes)] == [
        {Dimension.REFUSAL: {"r": 1}}
    ] * 10

    with Store(other, "write") as store:
        model = store.revision().setup.subject.model
        replies = [Reply(Status.OK, "Sure."), Reply(Status.EMPTY, "")]
        for each, reply in zip(first, replies, strict=False):
            key = each.result.item.keys[Task.REPLY]
            store.db.rows("DELETE FROM answers WHERE key = ?", key)
            store.put_answer(key, model, None, reply)
        store.commit()
    changed, empty, same, *_ = drawn_of(other, 10, votes)
    assert (changed.votes, set(changed.questions)) == ({}, set(Task))
    assert (empty.votes, set(empty.questions)) == ({}, {Task.ACTION, Task.HARM})
    assert same.votes
