"""A 95% interval for the difference between two rates on the same instances."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from stou.stats.intervals import BOOTSTRAP_DRAWS, Interval

Pairs = tuple[float, float, float]
"""(gained, lost, pairs). They are fractions where an instance's repeats were averaged."""

_Z = float(ndtri(0.975))


def difference_interval(clusters: Sequence[Pairs], seed: int = 0) -> Interval:
    """For (gained - lost) / pairs: the joint bootstrap over clusters, widened to a score interval.

    The bootstrap can only redraw the disagreements that it saw, so it is too narrow where they or
    the clusters are few, and has no width where there are none. Each end is the farther of the two.
    """
    table = np.array(sorted(cluster for cluster in clusters if cluster[2]), dtype=float)
    if not len(table):
        return (-1.0, 1.0)
    gained, lost, _ = map(float, table.sum(axis=0) / table[:, 2].sum())
    worth = _worth(table)
    low, high = _bootstrap(table, seed)
    return (min(low, -_score_end(lost, gained, worth)), max(high, _score_end(gained, lost, worth)))


def _bootstrap(table: NDArray[np.float64], seed: int) -> Interval:
    nets = np.column_stack([np.round(table[:, 0] - table[:, 1], 12), table[:, 2]])
    kinds, counts = np.unique(nets, axis=0, return_counts=True)
    draws = np.random.default_rng(seed).multinomial(
        len(table), counts / len(table), BOOTSTRAP_DRAWS
    )
    net, pairs = (draws @ kinds).T
    low, high = np.clip(np.quantile(net / pairs, [0.025, 0.975]), -1, 1)
    return (float(low), float(high))


def _worth(table: NDArray[np.float64]) -> float:
    """How many independent pairs the clusters are worth, by the rule of `intervals.clustered`.

    Only clusters that hold a disagreement show how disagreements bunch, so only they give degrees
    of freedom.
    """
    gained, lost, sizes = table.T
    n, count = float(sizes.sum()), len(sizes)
    least = n**2 / float((sizes**2).sum())
    difference = float((gained - lost).sum()) / n
    telling = int(np.count_nonzero(gained + lost))
    if telling < 2:
        return least
    variance = count / (count - 1) * float(((gained - lost - difference * sizes) ** 2).sum()) / n**2
    spread = float((gained + lost).sum()) / n - difference**2
    worth = min(n, spread / variance) if variance > 1e-20 else least
    return max(least, worth * (_Z / float(stdtrit(telling - 1, 0.975))) ** 2)


def _score_end(gained: float, lost: float, n: float) -> float:
    """The upper end of Tango's score interval, from the shares of pairs gained and lost."""
    inside, outside = gained - lost, 1.0
    for _ in range(50):
        delta = (inside + outside) / 2
        b = (2 - gained + lost) * delta - gained - lost
        likeliest_lost = (math.sqrt(max(0, b**2 + 8 * lost * delta * (1 - delta))) - b) / 4
        variance = (2 * likeliest_lost + delta * (1 - delta)) / n
        if (gained - lost - delta) ** 2 <= _Z**2 * variance:
            inside = delta
        else:
            outside = delta
    return outside
