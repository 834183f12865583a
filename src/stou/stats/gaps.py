"""The gap between the rates of two sets of instances that may lie on the same clips."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy.special import ndtri

from stou.stats.intervals import Cluster, Interval, clustered
from stou.stats.significance import normal_p

Both = tuple[float, int, float, int]
"""(successes, trials) of the first set in one cluster, then those of the second."""

_Z = float(ndtri(0.975))


def gap(clusters: Sequence[Both]) -> tuple[Interval, float]:
    """The 95% interval of the second rate minus the first, and the p-value of no gap.

    The interval joins the two rates' own by Newcombe's method, and the test is the score test at
    the sizes that those intervals imply. Both allow for the correlation that shared clusters make.
    """
    table = np.array(sorted(clusters), dtype=float)
    rates, ends, worths, residuals = [], [], [], []
    for side in (table[:, :2], table[:, 2:]):
        rate = float(side[:, 0].sum() / side[:, 1].sum())
        low, high = clustered(cast(list[Cluster], side[side[:, 1] > 0].tolist()))
        inner = high if rate < 0.5 else low
        rates.append(rate)
        ends.append((rate - low, high - rate))
        worths.append(_Z**2 * inner * (1 - inner) / (inner - rate) ** 2)
        residuals.append(side[:, 0] - rate * side[:, 1])
    spread = math.sqrt(float((residuals[0] ** 2).sum() * (residuals[1] ** 2).sum()))
    link = float(residuals[0] @ residuals[1]) / spread if spread > 1e-12 else 0.0
    if link > 0:
        # A few clusters can agree perfectly by chance, which would leave the gap no width.
        shared = int(np.count_nonzero(table[:, 1] * table[:, 3]))
        link = max(0.0, link - 1 / math.sqrt(shared))

    def joined(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 - 2 * link * one * other)

    difference = rates[1] - rates[0]
    below, above = joined(ends[1][0], ends[0][1]), joined(ends[1][1], ends[0][0])
    pooled = float(np.average(rates, weights=worths))
    variance = pooled * (1 - pooled) * joined(worths[0] ** -0.5, worths[1] ** -0.5) ** 2
    interval = (max(-1.0, difference - below), min(1.0, difference + above))
    return interval, normal_p(difference, variance)
