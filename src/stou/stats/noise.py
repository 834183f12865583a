"""How much a rate moves when the very same instances are asked again."""

import math
from collections.abc import Iterable, Sequence

from scipy.special import ndtri

_Z = float(ndtri(0.975))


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
