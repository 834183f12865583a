from fractions import Fraction

import numpy as np
import pytest

from stou.stats.intervals import clustered, wilson
from stou.stats.prediction_powered import Estimate, Items

# The release's card gives only the totals of targets and of types, so a cell has their product.
_SHARES = np.outer([712, 758, 482], [337, 449, 198, 345, 282, 341]).ravel() / 1952
SIZES = np.diff(np.round(np.cumsum([0, *_SHARES]))).astype(int)
STRATA = np.repeat(np.arange(len(SIZES)), SIZES)
PLACES = np.concatenate([np.arange(size) for size in SIZES])


def first_drawn(count):
    """As `stou review` allots them: two to each cell, then in proportion."""
    keys = [
        (min(place, 2), Fraction(2 * int(place) + 1, int(SIZES[stratum])))
        for place, stratum in zip(PLACES, STRATA, strict=True)
    ]
    return np.isin(np.arange(len(keys)), sorted(range(len(keys)), key=keys.__getitem__)[:count])


def simulate(labels=225, rate=0.6, over=0.11, under=0.01, alike=0.0, replications=2000):
    """Coverage and mean width of the corrected interval, the labels' alone and the judge's.

    The judge wrongly says yes to `over` of all items and no to `under`. `alike` is the correlation
    within the 713 clips, of the truth and of the judge's errors.
    """
    random, drawn, total = np.random.default_rng(0), first_drawn(labels), len(STRATA)

    def chances(clips):
        shared = random.random(total) < alike**0.5
        return np.where(shared, random.random(713)[clips], random.random(total))

    ends = []
    for _ in range(replications):
        clips = random.permutation(np.append(np.arange(713), random.integers(0, 713, total - 713)))
        truth = chances(clips) < rate
        judged = truth ^ (chances(clips) < np.where(truth, under / rate, over / (1 - rate)))
        items = Items(judged.astype(float), np.where(drawn, truth, np.nan), STRATA, clips)
        ends.append(
            [
                Estimate.of(items).interval(),
                Estimate.of(items, with_judge=False).interval(),
                wilson(judged.mean(), total),
            ]
        )
    low, high = np.array(ends).T
    covered, widths = ((low <= rate) & (rate <= high)).mean(axis=1), (high - low).mean(axis=1)
    print(f"covered {np.round(100 * covered, 1)}, half-widths {np.round(50 * widths, 1)}")
    return covered, widths


def test_a_biased_judge_is_corrected_and_narrows_the_interval():
    assert (SIZES.sum(), first_drawn(225).sum()) == (1952, 225)
    (corrected, alone, judge), widths = simulate()
    assert 0.93 <= corrected <= 0.97
    assert 0.93 <= alone <= 0.97
    assert judge < 0.01
    assert widths[0] < 0.8 * widths[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "most"),
    [
        ({"alike": 0.5}, 0.97),
        ({"alike": 1.0, "labels": 1000}, 0.97),
        ({"over": 0.28, "under": 0.18}, 0.97),
        ({"labels": 50}, 0.98),
        ({"labels": 30}, 0.99),
        ({"rate": 0.05}, 0.98),
        ({"rate": 0.05, "labels": 50}, 0.99),
        ({"rate": 0.05, "over": 0.002, "under": 0.01}, 0.99),
        ({"over": 0.0, "under": 0.0}, 0.99),
    ],
    ids=str,
)
def test_coverage_holds_in_harder_cases(case, most):
    (corrected, _, _), widths = simulate(**case)
    assert 0.93 <= corrected <= most
    assert widths[0] < 1.02 * widths[1]


def items_of(judged, labels, strata=None, clips=None):
    count = len(judged)
    return Items(
        np.array(judged, dtype=float),
        np.array([*labels, *[None] * (count - len(labels))], dtype=float),
        np.array(strata or [0] * count),
        np.array(clips or range(count)),
    )


def test_the_estimate_by_hand():
    # Labels average 1/4 and their grades 1/2, with slope 1/2; all the grades average 3/4.
    estimate = Estimate.of(items_of([1, 1, 0, 0, 1, 1, 1, 1], [1, 0, 0, 0]))
    assert (estimate.weight, estimate.rate) == pytest.approx((0.5, 0.25 + 0.5 * 0.25))


def test_strata_count_by_their_size_and_not_their_labels():
    items = items_of([0] * 100, [1, 1, 0, 0], [0, 0, 1, 1, *[0] * 8, *[1] * 88])
    assert Estimate.of(items).rate == pytest.approx(0.1)


def test_a_judge_that_is_always_wrong_is_ignored():
    items = items_of([0, 1] * 50, [1, 0] * 20)
    assert Estimate.of(items).interval() == Estimate.of(items, with_judge=False).interval()


def test_with_everything_labelled_it_is_the_plain_interval_of_the_labels():
    random = np.random.default_rng(1)
    clips = np.repeat(np.arange(60), 3)
    labels = np.where(random.random(180) < 0.6, random.random(60)[clips], random.random(180)) < 0.4
    items = items_of(random.random(180) < 0.5, labels, [0, 1] * 90, list(clips))
    plain = clustered([(int(hits), 3) for hits in np.bincount(clips, labels)])
    assert Estimate.of(items).interval() == pytest.approx(plain)


@pytest.mark.parametrize("value", [0, 1])
def test_labels_that_never_vary_leave_room_for_what_they_missed(value):
    low, high = Estimate.of(items_of([value] * 1000, [value] * 100)).interval()
    assert high - low == pytest.approx(wilson(0, 100)[1])


def test_a_judge_without_an_error_in_the_sample_is_not_taken_for_perfect():
    estimate = Estimate.of(items_of([0, 1] * 5000, [0, 1] * 25))
    low, high = estimate.interval()
    assert (estimate.rate, estimate.weight) == pytest.approx((0.5, 1))
    assert 0.05 < high - 0.5 < 0.07
    assert 0.05 < 0.5 - low < 0.07


def test_strata_that_each_never_vary_do_not_look_certain():
    items = items_of([0] * 10_000, [0, 1] * 20, [0, 1] * 5000)
    assert Estimate.of(items).interval()[1] > 0.56


def test_a_stratum_without_a_label_is_refused():
    with pytest.raises(ValueError, match="every stratum"):
        Estimate.of(items_of([0, 1, 1], [0, 1], [0, 0, 1]))
