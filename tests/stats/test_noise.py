import numpy as np
import pytest

from stou.stats.intervals import noise_margin, noise_variance


def test_noise_is_unknown_without_repeats_and_nil_where_they_agree():
    assert noise_variance([[True], [False]]) is None
    assert noise_margin([0.1, None]) is None
    assert noise_margin([noise_variance([[True, True], [False, False]])]) == 0


def test_an_instance_with_one_graded_repeat_varies_like_the_rest():
    assert noise_variance([[True, False], [True]]) == pytest.approx((0.5 / 2 + 0.5) / 4)


def test_the_margin_holds_95_in_100_differences_between_reruns():
    random = np.random.default_rng(0)
    chances = random.beta(0.4, 0.4, (100, 1))
    within = 0
    for _ in range(1000):
        runs = random.random((2, 100, 3)) < chances
        margin = noise_margin(noise_variance(run.tolist()) for run in runs)
        within += abs(runs[0].mean() - runs[1].mean()) <= margin
    assert 930 <= within <= 970
