"""Two-sided tests of paired differences, and Holm's adjustment. No p-value is ever 0."""

import math
import sys
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtr

LEAST_P = sys.float_info.min
PERMUTATION_DRAWS = 20_000
_MOST_EXACT_STEPS = 10**8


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
