"""95% intervals for a rate, and how much it moves when the same instances are asked again."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

Interval = tuple[float, float]
Cluster = tuple[int, int]
"""(successes, trials)"""

BOOTSTRAP_DRAWS = 10_000
_Z = float(ndtri(0.975))


def wilson(rate: float, n: float) -> Interval:
    spread = _Z**2 / n
    centre = (rate + spread / 2) / (1 + spread)
    half = _Z * math.sqrt(rate * (1 - rate) / n + spread / (4 * n)) / (1 + spread)
    return (0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


def clustered(clusters: Sequence[Cluster]) -> Interval:
    """Wilson's interval at the sample size that the clusters are worth.

    That size comes from the cluster-robust variance, reduced for its few degrees of freedom as
    Korn and Graubard do. It is held between the number of trials and what they would be worth
    if every cluster's trials always agreed. At a rate of 0 or 1 the variance says nothing, so the
    cautious end is used. Unlike a bootstrap, this needs no seed and never has zero width.
    """
    hits, sizes = np.array(clusters, dtype=float).T
    n, count = float(sizes.sum()), len(sizes)
    rate = float(hits.sum()) / n
    least = n**2 / float((sizes**2).sum())
    if count == 1 or rate in (0, 1):
        return wilson(rate, least)
    variance = count / (count - 1) * float(((hits - rate * sizes) ** 2).sum()) / n**2
    worth = min(n, rate * (1 - rate) / variance) if variance else n
    return wilson(rate, max(least, worth * (_Z / float(stdtrit(count - 1, 0.975))) ** 2))


def bootstrap(clusters: Sequence[Cluster], seed: int) -> Interval:
    """The percentile bootstrap over clusters, or `clustered` where it would have no width."""
    # Drawing how often each distinct cluster recurs is the same resampling, at any sample size.
    kinds, counts = np.unique(np.array(clusters), axis=0, return_counts=True)
    draws = np.random.default_rng(seed).multinomial(
        len(clusters), counts / len(clusters), BOOTSTRAP_DRAWS
    )
    hits, sizes = (draws @ kinds).T
    low, high = np.quantile(hits / sizes, [0.025, 0.975])
    return (float(low), float(high)) if low < high else clustered(clusters)


def noise_variance(repeats: Sequence[Sequence[bool]]) -> float | None:
    """Of the mean of the instances' means, from how each one's repeats disagree; None if unknown.

    An instance with one graded repeat is taken to vary as much as the others do on average.
    """
    known = [
        (sum(values) * (len(values) - sum(values)) / len(values) / (len(values) - 1), len(values))
        for values in repeats
        if len(values) > 1
    ]
    if not known:
        return None
    usual = math.fsum(variance for variance, _ in known) / len(known)
    total = math.fsum(variance / count for variance, count in known)
    return (total + usual * (len(repeats) - len(known))) / len(repeats) ** 2


def noise_margin(variances: Iterable[float | None]) -> float | None:
    """What a sum or difference of independent rates stays within, 95 times in 100."""
    total = 0.0
    for variance in variances:
        if variance is None:
            return None
        total += variance
    return _Z * math.sqrt(total)
