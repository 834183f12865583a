"""95% intervals for a rate, and how much it moves when the same instances are asked again."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

Interval = tuple[float, float]
Cluster = tuple[int, int]
"""(successes, trials)"""

BOOTSTRAP_DRAWS = 10_000
TAIL = 0.025
"""The chance that the truth lies beyond one end of a 95% interval."""
Z_95 = float(ndtri(1 - TAIL))


def wilson(rate: float, n: float, tail: float = TAIL) -> Interval:
    z = float(ndtri(1 - tail))
    spread = z**2 / n
    centre = (rate + spread / 2) / (1 + spread)
    half = z * math.sqrt(rate * (1 - rate) / n + spread / (4 * n)) / (1 + spread)
    return (0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


def clustered(clusters: Sequence[Cluster], tail: float = TAIL) -> Interval:
    """Wilson's interval at the effective sample size of the clusters.

    That size comes from the cluster-robust variance, reduced for its few degrees of freedom as
    Korn and Graubard do. It is at most the number of trials, and at least the size that results
    if every cluster's trials always agree. At a rate of 0 or 1 the variance says nothing, so the
    cautious end is used. Unlike a bootstrap, this needs no seed and never has zero width.
    """
    hits, sizes = np.array(clusters, dtype=float).T
    n, count = float(sizes.sum()), len(sizes)
    rate = float(hits.sum()) / n
    least = n**2 / float((sizes**2).sum())
    if count == 1 or rate in (0, 1):
        return wilson(rate, least, tail)
    variance = count / (count - 1) * float(((hits - rate * sizes) ** 2).sum()) / n**2
    effective_n = min(n, rate * (1 - rate) / variance) if variance else n
    return wilson(rate, max(least, effective_n * student_penalty(count - 1, tail)), tail)


def clusters_needed(sizes: Sequence[int], most: float, tail: float = TAIL) -> int | None:
    """How many clusters like these it takes for a rate of 0 to be shown to be at most `most`.

    It holds for a difference without a disagreement too. None if no number is enough.
    """
    if most <= 0:
        return None
    worth = sum(sizes) ** 2 / sum(size**2 for size in sizes) / len(sizes)
    return math.ceil(float(ndtri(1 - tail)) ** 2 * (1 - most) / most / worth)


def bootstrap(clusters: Sequence[Cluster], seed: int) -> Interval:
    """The percentile bootstrap over clusters, or `clustered` where it would have no width."""
    low, high = ratio_bootstrap(clusters, seed)
    return (low, high) if low < high else clustered(clusters)


def ratio_bootstrap(clusters: ArrayLike, seed: int) -> Interval:
    """For sum(numerators) / sum(denominators), from one such pair for each cluster."""
    # Drawing how often each distinct cluster recurs is the same resampling, at any sample size.
    kinds, counts = np.unique(np.array(clusters), axis=0, return_counts=True)
    total = int(counts.sum())
    draws = np.random.default_rng(seed).multinomial(total, counts / total, BOOTSTRAP_DRAWS)
    numerators, denominators = (draws @ kinds).T
    low, high = np.quantile(numerators / denominators, [0.025, 0.975])
    return float(low), float(high)


def student_penalty(freedom: int, tail: float = TAIL) -> float:
    """The factor, below 1, by which few degrees of freedom shrink an effective sample size."""
    return float(ndtri(1 - tail) / stdtrit(freedom, 1 - tail)) ** 2


def noise_variance(repeats: Sequence[Sequence[bool]]) -> float | None:
    """The variance of a rate from rerun to rerun, from each instance's repeats; None if unknown.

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
    listed = list(variances)
    return None if None in listed else Z_95 * math.sqrt(sum(filter(None, listed)))
