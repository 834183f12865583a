import numpy as np
import pytest
from scipy.stats import binomtest, chi2_contingency

from stou.stats.differences import gap


def apart(hits, n, other_hits, other_n):
    first = [(int(i < hits), 1, 0, 0) for i in range(n)]
    return first + [(0, 0, int(i < other_hits), 1) for i in range(other_n)]


def test_unshared_single_instances_give_newcombes_interval_and_the_chi_squared_test():
    (low, high), p = gap(apart(48, 80, 56, 70))
    first, second = (
        binomtest(*counts).proportion_ci(method="wilson") for counts in ((48, 80), (56, 70))
    )
    assert low == pytest.approx(0.2 - np.hypot(0.8 - second.low, first.high - 0.6))
    assert high == pytest.approx(0.2 + np.hypot(second.high - 0.8, 0.6 - first.low))
    assert p == pytest.approx(chi2_contingency([[48, 32], [56, 14]], correction=False).pvalue)


def test_clips_that_move_both_targets_cancel_out():
    shared = [(1, 1, 1, 1)] * 90 + [(0, 1, 0, 1)] * 90 + [(0, 1, 1, 1)] * 18 + [(1, 1, 0, 1)] * 2
    assert gap(shared)[1] < 0.01 < 0.1 < gap(apart(92, 200, 108, 200))[1]


@pytest.mark.parametrize(
    "clusters", [[(1, 1, 1, 1)], [(0, 1, 0, 1), (1, 1, 1, 1)], apart(0, 5, 0, 5), apart(0, 1, 1, 1)]
)
def test_tiny_data_give_a_wide_interval(clusters):
    (low, high), p = gap(clusters)
    assert -1 <= low < 0 < high <= 1
    assert high - low > 0.8
    assert p > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.15, 0.5, 0.85])
@pytest.mark.parametrize(("clips", "most"), [(713, 0.97), (25, 1)])
def test_coverage_and_false_findings_when_targets_share_clips(rate, clips, most):
    random = np.random.default_rng(0)
    spread = 1 / 0.3 - 1
    covered = found = 0
    for _ in range(2000):
        sizes = 1 + random.poisson(1.74, clips)
        first = random.binomial(sizes, 0.4)
        chance = random.beta(rate * spread, (1 - rate) * spread, clips)
        columns = [c for n in (first, sizes - first) for c in (random.binomial(n, chance), n)]
        (low, high), p = gap(np.column_stack(columns).tolist())
        covered += low <= 0 <= high
        found += p < 0.05
    print(f"coverage {covered / 2000}, false findings {found / 2000}")
    assert 0.93 <= covered / 2000 <= most
    assert found / 2000 <= 0.065
