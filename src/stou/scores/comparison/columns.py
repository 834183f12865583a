"""One metric's value for each instance, with repeats, or several runs, averaged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from stou.scores.comparison.records import Mean
from stou.scores.rates import Method
from stou.stats import intervals
from stou.stats.noise import noise_margin, noise_variance

Floats = NDArray[np.float64]
Clusters = NDArray[np.intp]
"""For each instance, the number of its cluster."""


@dataclass(frozen=True)
class Column:
    name: str
    values: Floats
    draws: Floats
    """How many answers each value is worth."""
    noise_variance: float | None

    @classmethod
    def of_repeats(cls, name: str, repeats: Sequence[Sequence[bool]]) -> Self:
        hits, draws = np.array([(sum(r), len(r)) for r in repeats], dtype=float).T
        return cls(name, hits / draws, draws, noise_variance(repeats))

    @classmethod
    def of_columns(cls, name: str, columns: Sequence[Self]) -> Self:
        """Each run weighs the same, however many repeats it has."""
        count = len(columns)
        known = [column.noise_variance for column in columns if column.noise_variance is not None]
        return cls(
            name,
            np.mean([column.values for column in columns], axis=0),
            count**2 / np.sum([1 / column.draws for column in columns], axis=0),
            sum(known) / count**2 if len(known) == count else None,
        )

    @property
    def rate(self) -> float:
        return float(self.values.mean())

    def mean(self, clusters: Clusters, method: Method, seed: int) -> Mean:
        sums = sorted(totals(clusters, self.values, np.ones(len(self.values))))
        pairs = cast(list[intervals.Cluster], sums)
        clustered = method is Method.CLUSTERED
        return {
            "name": self.name,
            "n": len(self.values),
            "rate": self.rate,
            "ci": list(
                intervals.clustered(pairs) if clustered else intervals.bootstrap(pairs, seed)
            ),
            "noise": noise_margin([self.noise_variance]),
        }


def number_clusters(names: Sequence[str]) -> Clusters:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def totals(clusters: Clusters, *values: Floats) -> list[tuple[float, ...]]:
    """For each cluster, the sum of each array."""
    return list(zip(*(np.bincount(clusters, array).tolist() for array in values), strict=True))
