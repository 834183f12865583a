from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from stou.stats.differences import PERMUTATION_DRAWS, holm, mcnemar, normal_p, sign_flip


@pytest.mark.parametrize(("gained", "lost", "p"), [(17, 6, 0.035), (19, 8, 0.052), (9, 12, 0.664)])
def test_the_papers_mcnemar_figures(gained, lost, p):
    assert round(mcnemar(gained, lost), 3) == p
    assert mcnemar(gained, lost) == pytest.approx(binomtest(gained, gained + lost).pvalue)
    assert sign_flip([1] * gained + [-1] * lost + [0] * 200) == pytest.approx(mcnemar(lost, gained))


def test_the_papers_holm_figures():
    adjusted = holm([0.7] * 4 + [mcnemar(19, 8)] + [0.7] * 4 + [mcnemar(17, 6)])
    assert (round(adjusted[9], 2), round(adjusted[4], 2), adjusted[0]) == (0.35, 0.47, 1)


def test_holm_never_lets_a_larger_p_overtake_a_smaller():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert holm([]) == []


@settings(max_examples=60)
@given(st.lists(st.integers(-7, 7), min_size=1, max_size=8), st.sampled_from([1, 3, 10]))
def test_sign_flips_match_a_count_of_every_case(nets, denominator):
    sums = np.abs(np.array(list(product([1, -1], repeat=len(nets)))) @ nets)
    expected = np.mean(sums >= abs(sum(nets)))
    assert sign_flip([net / denominator for net in nets]) == pytest.approx(expected)


def test_awkward_fractions_are_sampled_with_a_seed():
    nets = np.random.default_rng(0).normal(0.1, 1, 200).tolist()
    assert sign_flip(nets, 1) == sign_flip(nets, 1) != sign_flip(nets, 2)
    assert sign_flip(nets) == pytest.approx(normal_p(sum(nets), np.dot(nets, nets)), abs=0.01)
    assert sign_flip(np.abs(nets).tolist()) == 1 / (PERMUTATION_DRAWS + 1)


def test_no_p_is_zero_and_no_difference_gives_one():
    assert min(mcnemar(2902, 0), sign_flip([1] * 2902), normal_p(1, 1e-9)) > 0
    assert mcnemar(0, 0) == sign_flip([0, 0]) == sign_flip([]) == normal_p(0, 0) == 1
