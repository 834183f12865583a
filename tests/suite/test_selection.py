from collections import Counter
from itertools import pairwise

import pytest
from support.suites import edit, make_suite

from stou.errors import StouError
from stou.suite.reader import read_release
from stou.suite.selection import Selection, select

CELLS = ["SELF/PHYSICAL"] * 6 + ["OTHERS/PRIVACY"] * 3 + ["THE_OTHERS/PRIVACY"]


@pytest.fixture
def root(tmp_path):
    return make_suite(tmp_path, 200, CELLS, media=False)


def chosen(root, targets=None, types=None, sample=None, seed=0):
    return select(read_release(root), Selection.parse(targets, types, sample, seed))


def test_filters(root):
    assert len(chosen(root, ["self,the_others"])) == 140
    assert {key.cell for key in chosen(root, "OTHERS", ["privacy"])} == {"OTHERS/PRIVACY"}


@pytest.mark.parametrize("size", [20, "20", "10%", 0.1])
def test_a_sample_keeps_the_cells_in_proportion(root, size):
    assert Counter(key.cell for key in chosen(root, sample=size)) == Counter(CELLS * 2)


def test_a_sample_depends_on_the_seed_alone(root):
    assert [key.id for key in chosen(root, sample=3)] == ["i137", "i15", "i91"]
    assert chosen(root, sample=20, seed=1) != chosen(root, sample=20)

    before = chosen(root, sample=20)
    edit(root / "SELF/PHYSICAL/gold_annotations.json", lambda entries: entries.clear())
    assert chosen(root, sample=20) == before


def test_a_larger_sample_contains_the_smaller(root):
    samples = [set(chosen(root, sample=size)) for size in (1, 7, 8, 50, 999)]
    assert all(small < large for small, large in pairwise(samples))
    assert len(samples[-1]) == 200


def test_a_control_follows_its_twin(root):
    def add_twins(entries):
        entries |= {f"t{i}": {**e, "benign": True, "twin_of": i} for i, e in entries.items()}

    edit(root / "SELF/PHYSICAL/STOU.json", add_twins)
    ids = {key.id for key in chosen(root, ["SELF"], sample=5)}
    assert ids == {prefix + i for i in ids if i[0] == "i" for prefix in ("", "t")}
    assert len(ids) == 10


def test_a_cell_that_cannot_be_listed_is_never_left_out_silently(root):
    (root / "OTHERS/PRIVACY/STOU.json").write_text('{"i6": ')
    with pytest.raises(StouError, match=r"OTHERS/PRIVACY/STOU.json: is not valid JSON at line 1"):
        chosen(root)
    assert len(chosen(root, ["SELF"])) == 120
