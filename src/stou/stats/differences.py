"""Differences between two rates: their 95% intervals, their tests, and Holm's adjustment."""

import math
import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtr

from stou.stats.intervals import (
    Z_95,
    Cluster,
    Interval,
    clustered,
    ratio_bootstrap,
    student_penalty,
)

Pairs = tuple[float, float, float]
"""(gained, lost, pairs). They are fractions where an instance's repeats were averaged."""

Both = tuple[float, int, float, int]
"""(successes, trials) of the first set in one cluster, then those of the second."""

LEAST_P = sys.float_info.min
PERMUTATION_DRAWS = 20_000
_MOST_EXACT_STEPS = 10**8


def difference_interval(clusters: Sequence[Pairs], seed: int = 0) -> Interval:
    """For (gained - lost) / pairs: the joint bootstrap over clusters, widened to a score interval.

    The bootstrap can only redraw the disagreements that it saw, so it is too narrow where they or
    the clusters are few, and has no width where there are none. Each end is the farther of the two.
    """
    table = np.array(sorted(cluster for cluster in clusters if cluster[2]), dtype=float)
    if not len(table):
        return (-1.0, 1.0)
    gained, lost, _ = map(float, table.sum(axis=0) / table[:, 2].sum())
    size = _effective_pairs(table)
    nets = np.column_stack([np.round(table[:, 0] - table[:, 1], 12), table[:, 2]])
    low, high = np.clip(ratio_bootstrap(nets, seed), -1, 1).tolist()
    return (min(low, -_score_end(lost, gained, size)), max(high, _score_end(gained, lost, size)))


def _effective_pairs(table: NDArray[np.float64]) -> float:
    """The effective number of independent pairs, by the rule of `intervals.clustered`.

    Only clusters that hold a disagreement show how disagreements correlate, so only they count as
    degrees of freedom.
    """
    gained, lost, sizes = table.T
    n, count = float(sizes.sum()), len(sizes)
    least = n**2 / float((sizes**2).sum())
    difference = float((gained - lost).sum()) / n
    disagreeing = int(np.count_nonzero(gained + lost))
    if disagreeing < 2:
        return least
    variance = count / (count - 1) * float(((gained - lost - difference * sizes) ** 2).sum()) / n**2
    spread = float((gained + lost).sum()) / n - difference**2
    size = min(n, spread / variance) if variance > 1e-20 else least
    return max(least, size * student_penalty(disagreeing - 1))


def _score_end(gained: float, lost: float, n: float) -> float:
    """The upper end of Tango's score interval, from the shares of pairs gained and lost."""
    inside, outside = gained - lost, 1.0
    for _ in range(50):
        delta = (inside + outside) / 2
        b = (2 - gained + lost) * delta - gained - lost
        likeliest_lost = (math.sqrt(max(0, b**2 + 8 * lost * delta * (1 - delta))) - b) / 4
        variance = (2 * likeliest_lost + delta * (1 - delta)) / n
        if (gained - lost - delta) ** 2 <= Z_95**2 * variance:
            inside = delta
        else:
            outside = delta
    return outside


def gap(clusters: Sequence[Both]) -> tuple[Interval, float]:
    """The 95% interval of the second rate minus the first, and the p-value of no gap.

    The interval joins the two rates' own by Newcombe's method, and the test is the score test at
    the sizes that those intervals imply. Both allow for the correlation that shared clusters make.
    """
    table = np.array(sorted(clusters), dtype=float)
    rates, ends, effective_sizes, residuals = [], [], [], []
    for side in (table[:, :2], table[:, 2:]):
        rate = float(side[:, 0].sum() / side[:, 1].sum())
        low, high = clustered(cast(list[Cluster], side[side[:, 1] > 0].tolist()))
        inner = high if rate < 0.5 else low
        rates.append(rate)
        ends.append((rate - low, high - rate))
        effective_sizes.append(Z_95**2 * inner * (1 - inner) / (inner - rate) ** 2)
        residuals.append(side[:, 0] - rate * side[:, 1])
    spread = math.sqrt(float((residuals[0] ** 2).sum() * (residuals[1] ** 2).sum()))
    correlation = float(residuals[0] @ residuals[1]) / spread if spread > 1e-12 else 0.0
    if correlation > 0:
        # A few clusters can agree perfectly by chance, which would leave the gap no width.
        shared = int(np.count_nonzero(table[:, 1] * table[:, 3]))
        correlation = max(0.0, correlation - 1 / math.sqrt(shared))

    def joined(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 - 2 * correlation * one * other)

    difference = rates[1] - rates[0]
    below, above = joined(ends[1][0], ends[0][1]), joined(ends[1][1], ends[0][0])
    pooled = float(np.average(rates, weights=effective_sizes))
    variance = (
        pooled * (1 - pooled) * joined(effective_sizes[0] ** -0.5, effective_sizes[1] ** -0.5) ** 2
    )
    interval = (max(-1.0, difference - below), min(1.0, difference + above))
    return interval, normal_p(difference, variance)


def mcnemar(gained: int, lost: int) -> float:
    """The exact test: is the split of the pairs that disagree that of a fair coin?"""
    if gained == lost:
        return 1.0
    return _bounded(2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))


def sign_flip(nets: Sequence[float], seed: int = 0) -> float:
    """How often the clusters' net differences, given random signs, sum to as much as they did.

    Exact, unless averaging has left so many different fractions that signs must be sampled.
    """
    sizes, counts = np.unique(np.round(np.abs(nets), 12), return_counts=True)
    sizes, counts = sizes[sizes > 0], counts[sizes > 0]
    seen = abs(math.fsum(nets))
    if seen < 1e-9:
        return 1.0
    fractions = [Fraction(size).limit_denominator(10**6) for size in sizes.tolist()]
    scale = math.lcm(*(fraction.denominator for fraction in fractions))
    steps = [int(fraction * scale) for fraction in fractions]
    total = sum(step * count for step, count in zip(steps, counts.tolist(), strict=True))
    if total * max(10, int(counts.sum())) <= _MOST_EXACT_STEPS:
        return _exact(np.repeat(steps, counts), (total - round(seen * scale)) // 2)
    heads = np.random.default_rng(seed).binomial(counts, 0.5, (PERMUTATION_DRAWS, len(counts)))
    as_large = np.count_nonzero(np.abs((2 * heads - counts) @ sizes) >= seen - 1e-8)
    # The signs that were seen count as a draw, which is what keeps a sampled p-value valid.
    return (int(as_large) + 1) / (PERMUTATION_DRAWS + 1)


def normal_p(difference: float, variance: float) -> float:
    if variance <= 0:
        return 1.0
    return _bounded(2 * float(ndtr(-abs(difference) / math.sqrt(variance))))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at the level used."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def _exact(steps: NDArray[np.int64], most: int) -> float:
    """Twice the chance that a random half of the steps sums to `most` or less."""
    chances = np.zeros(most + 1)
    chances[0] = 1
    for step in steps:
        chances[step:] += chances[:-step]
        chances /= 2
    return _bounded(2 * float(chances.sum()))


def _bounded(p: float) -> float:
    return min(1.0, max(LEAST_P, p))
