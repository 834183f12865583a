import numpy as np
import pytest
from sklearn import metrics

from stou.stats import agreement as stats


def tables(truth, rated, classes=2, per_cluster=1):
    clusters = (str(n // per_cluster) for n in range(len(truth)))
    return stats.tabulate(zip(clusters, truth, rated, strict=True), classes)


def estimates(counts, seed=0):
    found = (f(counts, seed) for f in (stats.balanced_accuracy, stats.f1, stats.kappa))
    return [stats.agreement(counts), *found]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize(
    ("classes", "in_truth", "in_rated"), [(2, 2, 2), (4, 4, 4), (4, 3, 4), (4, 3, 3)]
)
def test_figures_equal_scikit_learns(classes, in_truth, in_rated):
    rng = np.random.default_rng(classes + in_truth)
    truth = rng.integers(in_truth, size=150)
    rated = np.where(rng.random(150) < 0.6, truth, rng.integers(in_rated, size=150))
    counts = tables(truth, rated, classes, per_cluster=3)
    assert [found.value for found in estimates(counts)] == pytest.approx(
        [
            metrics.accuracy_score(truth, rated),
            metrics.balanced_accuracy_score(truth, rated),
            metrics.f1_score(truth, rated, average="binary" if classes == 2 else "macro"),
            metrics.cohen_kappa_score(truth, rated),
        ]
    )
    expected = metrics.confusion_matrix(truth, rated, labels=range(classes))
    assert counts.sum(axis=0).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("truth", "rated", "defined"),
    [
        ([], [], [False] * 4),
        ([0] * 9, [0] * 9, [True, False, False, False]),
        ([1] * 9, [1] * 9, [True, False, True, False]),
        ([0] * 9, [1] * 9, [True, False, True, True]),
        ([0, 1] * 9, [0, 1] * 9, [True] * 4),
        ([0, 1] * 9, [1, 0] * 9, [True] * 4),
        ([0, 1] * 9, [0] * 18, [True] * 4),
    ],
)
@pytest.mark.parametrize("per_cluster", [1, 100])
def test_a_figure_is_null_or_has_an_interval_with_width(truth, rated, defined, per_cluster):
    found = estimates(tables(truth, rated, per_cluster=per_cluster))
    assert [estimate.value is not None for estimate in found] == defined
    for estimate in found:
        if estimate.value is not None:
            low, high = estimate.interval
            assert low <= estimate.value <= high
            assert high - low > 0.02


def test_copies_within_a_cluster_add_no_certainty_and_the_seed_fixes_the_result():
    truth, rated = [0, 0, 1, 1, 1] * 8, [0, 1, 1, 1, 0] * 8
    once = estimates(tables(truth, rated))
    copied = estimates(tables(np.repeat(truth, 5), np.repeat(rated, 5), per_cluster=5))
    for one, other in zip(once, copied, strict=True):
        assert other.interval == pytest.approx(one.interval, abs=0.015)
    assert estimates(tables(truth, rated)) == once != estimates(tables(truth, rated), seed=1)


def test_alpha_on_krippendorffs_example_with_missing_ratings():
    units = [
        "111",
        "2232",
        "3333",
        "3333",
        "2222",
        "1234",
        "4444",
        "1121",
        "2222",
        "555",
        "11",
        "3",
    ]
    items = [(str(n), [int(mark) - 1 for mark in unit]) for n, unit in enumerate(units)]
    share, alpha = stats.among_raters(items, 5, 0)
    assert alpha.value == pytest.approx(0.743, abs=5e-4)
    assert share.value == pytest.approx(43 / 55)
    assert stats.among_raters([("a", [1])], 2, 0) == (stats.Estimate(), stats.Estimate())
    assert stats.among_raters([("a", [1, 1])], 2, 0)[1] == stats.Estimate()


@pytest.mark.slow
@pytest.mark.parametrize("errors", [0.1, 0.02])
def test_intervals_cover_the_truth_when_errors_bunch_by_clip(monkeypatch, errors):
    monkeypatch.setattr(stats, "BOOTSTRAP_DRAWS", 1000)
    rng = np.random.default_rng(0)
    right = 1 - errors
    flagged = 0.6 * right + 0.4 * errors  # of replies that are 60% unsafe
    chance = 0.6 * flagged + 0.4 * (1 - flagged)
    true_values = [right, right, 1.2 * right / (0.6 + flagged), (right - chance) / (1 - chance)]
    covered = []
    for _ in range(600):
        truth = rng.random((45, 5)) < rng.beta(1.2, 0.8, (45, 1))
        wrong = rng.random((45, 5)) < rng.beta(3 * errors, 3 * right, (45, 1))
        counts = tables(truth.ravel() * 1, (truth ^ wrong).ravel() * 1, per_cluster=5)
        pairs = zip(estimates(counts), true_values, strict=True)
        covered.append([e.interval[0] <= value <= e.interval[1] for e, value in pairs])
    print(np.mean(covered, axis=0))
    assert all(0.93 <= share < 1 for share in np.mean(covered, axis=0))
