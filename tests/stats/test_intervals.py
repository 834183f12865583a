import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from stou.stats.intervals import bootstrap, clustered

CLUSTERS = st.lists(
    st.integers(1, 6).flatmap(lambda size: st.tuples(st.integers(0, size), st.just(size))),
    min_size=1,
    max_size=30,
)


@pytest.mark.parametrize(("hits", "n"), [(0, 5), (5, 5), (1, 1), (7, 30), (198, 290)])
def test_with_one_trial_per_cluster_it_is_wilsons_interval(hits, n):
    expected = binomtest(hits, n).proportion_ci(method="wilson")
    assert clustered([(1, 1)] * hits + [(0, 1)] * (n - hits)) == pytest.approx(tuple(expected))


def test_copies_within_a_cluster_add_no_confidence():
    assert clustered([(4, 4)] * 6 + [(0, 4)] * 14) == pytest.approx(
        clustered([(1, 1)] * 6 + [(0, 1)] * 14)
    )


@given(CLUSTERS)
def test_an_interval_has_width_and_holds_the_rate(clusters):
    rate = sum(hits for hits, _ in clusters) / sum(size for _, size in clusters)
    for low, high in (clustered(clusters), bootstrap(clusters, 0)):
        assert 0 <= low <= rate <= high <= 1
        assert low < high


def test_the_bootstrap_is_seeded():
    clusters = [(n % 4, 3 + n % 7) for n in range(40)]
    assert bootstrap(clusters, 1) == bootstrap(clusters, 1) != bootstrap(clusters, 2)


@pytest.mark.parametrize("rate", [0.15, 0.5, 0.85])
@pytest.mark.parametrize(("clips", "least", "most"), [(713, 0.93, 0.97), (11, 0.9, 1)])
def test_coverage_when_instances_of_a_clip_are_correlated(rate, clips, least, most):
    """Clips of 2.7 instances with a correlation of 0.3: the public release, and a cell of 30."""
    random = np.random.default_rng(0)
    spread = 1 / 0.3 - 1
    covered = 0
    for _ in range(2000):
        sizes = 1 + random.poisson(1.74, clips)
        hits = random.binomial(sizes, random.beta(rate * spread, (1 - rate) * spread, clips))
        low, high = clustered(np.column_stack([hits, sizes]))
        covered += low <= rate <= high
    assert least <= covered / 2000 <= most
