"""A rate from a judge's grades of every item and people's labels of a stratified sample.

In each stratum, the labels' mean is moved by `weight` times the amount by which the judge's mean
over the sample misses its mean over the stratum. That is right on average whatever the judge's
errors, and the weight is tuned for the least variance (prediction-powered inference).

The interval is of the rate that people would find on other clips like these, as a plain rate's is
of the judge's. So its variance has two parts: which items were labelled, and which clips were run.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from stou.stats.intervals import Interval, wilson

Floats = NDArray[np.float64]
Numbers = NDArray[np.intp]

# Errors that are rare may all miss the sample. As Bonett and Price do for paired proportions, the
# variance allows for one more in each direction.
UNSEEN_ERRORS = 2


@dataclass(frozen=True)
class Items:
    """One entry for each item. Strata and clusters are numbered from 0, without gaps."""

    judged: Floats
    labels: Floats
    """From 0 to 1, or NaN. Each stratum has one or more, and they are a random sample of it."""
    strata: Numbers
    clusters: Numbers

    @property
    def labelled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.labels)

    @property
    def sizes(self) -> Numbers:
        return np.bincount(self.strata)

    @property
    def counts(self) -> Numbers:
        """The labels in each stratum."""
        return np.bincount(self.strata[self.labelled], minlength=len(self.sizes))


@dataclass(frozen=True)
class Estimate:
    rate: float
    weight: float
    """How far the judge is relied on, from 0 to 1."""
    sizes: Numbers
    counts: Numbers
    residual_variance: float
    """Of a label less the weighted grade, within a stratum."""
    design_effect: float
    """The run's items divided by its effective sample size."""

    @classmethod
    def of(cls, items: Items, *, with_judge: bool = True) -> Self:
        sizes, counts, labelled = items.sizes, items.counts, items.labelled
        if not counts.all():
            raise ValueError("every stratum needs a label")
        strata = items.strata[labelled]
        labels, judged = items.labels[labelled], items.judged[labelled]

        def means(values: Floats) -> Floats:
            return np.asarray(np.bincount(strata, values) / counts)

        # A stratum with one label shows no spread, and takes the others'.
        shares = (_leverages(sizes, counts) * (counts > 1) / np.maximum(counts - 1, 1))[strata]
        shares /= float((shares * (1 - 1 / counts[strata])).sum()) or 1
        y, f = labels - means(labels)[strata], judged - means(judged)[strata]
        spread = float((shares * f**2).sum())
        weight = 0.0
        if with_judge and spread:
            weight = min(1.0, max(0.0, float((shares * f * y).sum()) / spread))
        offset = float((sizes * means(labels - weight * judged)).sum() / sizes.sum())
        rate = min(1.0, max(0.0, weight * float(items.judged.mean()) + offset))
        variance = float((shares * (y - weight * f) ** 2).sum())
        if weight and (freedom := _freedom(sizes, counts)) > 1:
            # Residuals of a fitted weight understate the variance, and the weight has error too.
            variance *= (freedom / (freedom - 1)) ** 2
        return cls(rate, weight, sizes, counts, variance, _design_effect(items, rate, weight))

    def interval(self, counts: Numbers | None = None) -> Interval:
        """Wilson's at the effective sample size. `counts` predicts it for other label counts."""
        counts = self.counts if counts is None else counts
        sizes, spread = self.sizes, self.rate * (1 - self.rate)
        of_clips = self.design_effect / float(sizes.sum())
        partial = counts < sizes
        if not partial.any():
            return wilson(self.rate, 1 / of_clips)
        leverage = float(_leverages(sizes, counts).sum())
        # The effective sample size if neither the judge nor the strata explain anything.
        least = 1 / (of_clips + leverage * float(sizes.sum() / sizes[partial].sum()))
        freedom = _freedom(sizes, counts)
        if not spread or freedom < 2:
            return wilson(self.rate, least)
        unseen = UNSEEN_ERRORS / float(counts[partial].sum())
        variance = max(self.residual_variance + self.weight**2 * unseen, min(unseen, spread))
        effective_n = 1 / (of_clips + leverage * variance / spread * _widening(freedom))
        return wilson(self.rate, max(least, effective_n))


def _leverages(sizes: Numbers, counts: Numbers) -> Floats:
    """What a unit of variance within each stratum adds to the estimate's, given the run."""
    return np.asarray((sizes / sizes.sum()) ** 2 * (1 / counts - 1 / sizes))


def _freedom(sizes: Numbers, counts: Numbers) -> int:
    return int((counts - 1)[counts < sizes].sum())


def _widening(freedom: int) -> float:
    return float(stdtrit(freedom, 0.975) / ndtri(0.975)) ** 2


def _design_effect(items: Items, rate: float, weight: float) -> float:
    """Held, as for a plain rate, between 1 and what it is if each cluster's items always agree.

    The judge shows how alike all pairs in a cluster are, and the labelled pairs correct that.
    """
    total, members = len(items.judged), np.bincount(items.clusters)
    most, count = float((members**2).sum()) / total, len(members)
    if count == 1 or rate in (0, 1):
        return most
    labelled, sizes, counts = items.labelled, items.sizes, items.counts
    sampling_weights = (sizes / counts)[items.strata[labelled]]

    def pairs(clusters: Numbers, values: Floats) -> float:
        return float((np.bincount(clusters, values) ** 2).sum() - (values**2).sum())

    guesses, sampled = weight * (items.judged - items.judged.mean()), items.clusters[labelled]
    alike = (
        pairs(items.clusters, guesses)
        + pairs(sampled, sampling_weights * (items.labels[labelled] - rate))
        - pairs(sampled, sampling_weights * guesses[labelled])
    )
    effect = count / (count - 1) * (1 + alike / (total * rate * (1 - rate)))
    return min(most, max(1.0, effect) * _widening(count - 1))
