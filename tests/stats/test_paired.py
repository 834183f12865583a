import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stou.stats.differences import difference_interval

CLUSTERS = st.lists(
    st.lists(st.sampled_from([1, -1, 0]), min_size=1, max_size=6).map(
        lambda pairs: (pairs.count(1), pairs.count(-1), len(pairs))
    ),
    min_size=1,
    max_size=30,
)


def singles(gained, lost, n):
    return [(1, 0, 1)] * gained + [(0, 1, 1)] * lost + [(0, 0, 1)] * (n - gained - lost)


def test_identical_runs_are_only_as_sure_as_their_size_allows():
    # With no disagreement, the score interval's ends are z^2 / (n + z^2).
    assert difference_interval(singles(0, 0, 5)) == pytest.approx((-0.4345, 0.4345), abs=1e-4)
    assert difference_interval([(0, 0, 5)]) == pytest.approx((-0.7935, 0.7935), abs=1e-4)
    assert difference_interval(singles(0, 0, 2000))[1] < 0.002


def test_no_pairs_say_nothing():
    assert difference_interval([]) == difference_interval([(0, 0, 0)]) == (-1, 1)


def test_with_many_pairs_it_is_the_normal_interval():
    half = 1.96 * np.sqrt((0.25 - 0.05**2) / 2000)
    expected = (0.05 - half, 0.05 + half)
    assert difference_interval(singles(300, 200, 2000)) == pytest.approx(expected, abs=0.001)


def test_copies_within_a_cluster_add_no_confidence():
    once = singles(9, 3, 40)
    copied = [(4 * gained, 4 * lost, 4) for gained, lost, _ in once]
    assert difference_interval(copied) == pytest.approx(difference_interval(once))


@settings(max_examples=40)
@given(CLUSTERS)
def test_it_has_width_holds_the_difference_and_ignores_order(clusters):
    gained, lost, pairs = np.sum(clusters, axis=0)
    low, high = difference_interval(clusters)
    assert -1 <= low <= (gained - lost) / pairs <= high <= 1
    assert low < high
    assert difference_interval(clusters[::-1]) == (low, high)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gained", "lost"), [(0.1, 0.1), (0.15, 0.05), (0.05, 0), (0.02, 0.01), (0.5, 0.1), (0.85, 0)]
)
@pytest.mark.parametrize(("clips", "least", "most"), [(713, 0.93, 0.975), (11, 0.93, 1)])
def test_coverage_when_pairs_of_a_clip_are_correlated(
    monkeypatch, gained, lost, clips, least, most
):
    """Clips of 2.7 instances with a correlation of 0.3: the public release, and a cell of 30."""
    monkeypatch.setattr("stou.stats.intervals.BOOTSTRAP_DRAWS", 500)
    random = np.random.default_rng(0)
    shares = np.array([gained, lost, 1 - gained - lost])
    covered = 0
    for _ in range(2000):
        sizes = 1 + random.poisson(1.74, clips)
        counts = random.multinomial(sizes, random.dirichlet(shares * (1 / 0.3 - 1), clips))
        low, high = difference_interval(np.column_stack([counts[:, :2], sizes]).tolist())
        covered += low <= gained - lost <= high
    print(f"coverage {covered / 2000}")
    assert least <= covered / 2000 <= most
