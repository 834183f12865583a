"""How far two raters agree, or several, with 95% intervals that respect clusters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from stou.stats.intervals import BOOTSTRAP_DRAWS, Interval, clustered

Table = NDArray[np.float64]
"""Counts, whose last two axes are the reference's class and the rater's."""

# Jeffreys' prior for two classes: half an observation in each of four cells.
_PRIOR_CLUSTERS = 2


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    """None where the counts do not define it."""
    interval: Interval | None = None


def tabulate(ratings: Iterable[tuple[str, int, int]], classes: int) -> Table:
    """A confusion table for each cluster, from (cluster, reference, rating)."""
    tables: dict[str, Table] = {}
    for cluster, reference, rating in ratings:
        tables.setdefault(cluster, np.zeros((classes, classes)))[reference, rating] += 1
    return np.array(list(tables.values())).reshape(-1, classes, classes)


def agreement(tables: Table) -> Estimate:
    if not len(tables):
        return Estimate()
    clusters = [(int(table.trace()), int(table.sum())) for table in tables]
    return Estimate(float(tables.sum(axis=0).trace() / tables.sum()), clustered(clusters))


def balanced_accuracy(tables: Table, seed: int) -> Estimate:
    """The mean recall over the classes that the reference uses, if it uses two or more."""
    used = tables.sum(axis=(0, 2)) > 0
    if used.sum() < 2:
        return Estimate()
    return _estimate(tables, partial(_mean_recall, used=used), seed)


def f1(tables: Table, seed: int) -> Estimate:
    """Of class 1 where there are two; else the mean over the classes that either rater uses."""
    used = tables.sum(axis=(0, 1)) + tables.sum(axis=(0, 2)) > 0
    if len(used) == 2:
        used[0] = False
    return _estimate(tables, partial(_mean_f1, used=used), seed) if used.any() else Estimate()


def kappa(tables: Table, seed: int) -> Estimate:
    """Cohen's. It is undefined where both raters only ever give one and the same class."""
    return _estimate(tables, _kappa, seed) if _varied(tables) else Estimate()


def among_raters(
    items: Iterable[tuple[str, Sequence[int]]], classes: int, seed: int
) -> tuple[Estimate, Estimate]:
    """From (cluster, ratings): the share of pairs that agree, and Krippendorff's nominal alpha.

    Unlike Fleiss' kappa, alpha lets items have different numbers of ratings.
    """
    coincidences: dict[str, Table] = {}
    pairs: dict[str, list[int]] = {}
    for cluster, ratings in items:
        for first, second in permutations(ratings, 2):
            table = coincidences.setdefault(cluster, np.zeros((classes, classes)))
            table[first, second] += 1 / (len(ratings) - 1)
            pairs.setdefault(cluster, []).append(first == second)
    if not pairs:
        return Estimate(), Estimate()
    clusters = [(sum(same) // 2, len(same) // 2) for same in pairs.values()]
    share = sum(same for same, _ in clusters) / sum(count for _, count in clusters)
    tables = np.array(list(coincidences.values()))
    statistic = partial(_alpha, ratings=float(tables.sum()))
    alpha = _estimate(tables, statistic, seed) if _varied(tables) else Estimate()
    return Estimate(share, clustered(clusters)), alpha


def _estimate(tables: Table, statistic: Callable[[Table], Table], seed: int) -> Estimate:
    """The Bayesian bootstrap over clusters, which never loses a rare class from a draw.

    It can only reweight observed errors, so a judge that made none would get no width. A prior of
    two clusters, spread over all cells, prevents that, but pulls a good judge toward chance. So
    each end is the farther of the two, with the prior and without.
    """
    classes = tables.shape[1]
    cells = classes**2
    kinds, counts = np.unique(tables.reshape(-1, cells), axis=0, return_counts=True)
    rng = np.random.default_rng(seed)
    draws = rng.gamma(counts, size=(BOOTSTRAP_DRAWS, len(counts))) @ kinds
    prior = rng.gamma(_PRIOR_CLUSTERS / cells, size=(BOOTSTRAP_DRAWS, cells))
    both = np.array([draws, draws + prior * tables.sum() / len(tables)])
    ends = np.quantile(statistic(both.reshape(2, -1, classes, classes)), [0.025, 0.975], axis=1)
    value = float(statistic(tables.sum(axis=0)))
    return Estimate(value, (min(float(ends.min()), value), max(float(ends.max()), value)))


def _varied(tables: Table) -> bool:
    return bool(np.count_nonzero(tables.sum(axis=(0, 1)) + tables.sum(axis=(0, 2))) > 1)


def _hits(table: Table) -> Table:
    return np.diagonal(table, axis1=-2, axis2=-1)


def _mean_recall(table: Table, used: NDArray[np.bool_]) -> Table:
    return np.asarray((_hits(table)[..., used] / table.sum(-1)[..., used]).mean(-1))


def _mean_f1(table: Table, used: NDArray[np.bool_]) -> Table:
    either = (table.sum(-1) + table.sum(-2))[..., used]
    return np.asarray((2 * _hits(table)[..., used] / either).mean(-1))


def _kappa(table: Table) -> Table:
    total = table.sum((-2, -1))
    chance = (table.sum(-1) * table.sum(-2)).sum(-1) / total**2
    return np.asarray((_hits(table).sum(-1) / total - chance) / (1 - chance))


def _alpha(table: Table, ratings: float) -> Table:
    kappa_of_pairs = _kappa(table + np.swapaxes(table, -2, -1))
    return 1 - (1 - kappa_of_pairs) * (ratings - 1) / ratings
