"""Paired differences between runs, and between groups of runs, on the same instances."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import cast

import numpy as np

from stou.release.instance import Key
from stou.scores.comparison.columns import Clusters, Column, number_clusters, totals
from stou.scores.comparison.labels import differences
from stou.scores.comparison.records import Difference, Table
from stou.scores.comparison.request import Request, Significance
from stou.scores.comparison.runs import Run, share_answers
from stou.scores.rates import Method
from stou.stats.noise import noise_margin
from stou.stats.paired import Pairs, difference_interval
from stou.stats.significance import mcnemar, normal_p, sign_flip


def fill_between(
    table: Table,
    runs: Mapping[int, Run],
    names: Mapping[int, str],
    keys: Sequence[Key],
    request: Request,
) -> None:
    """`runs` holds, by number, those that measure the table's metric."""
    columns = {
        number: Column.of_repeats(names[number], [run.grades[table["metric"]][k] for k in keys])
        for number, run in runs.items()
    }
    clip_of = next(iter(runs.values())).clips
    clips, instances = number_clusters([clip_of[key] for key in keys]), np.arange(len(keys))
    resampled = clips if request.method is Method.CLUSTERED else instances
    flipped = clips if request.test is Significance.PERMUTATION else instances
    linked = {(a, b) for a, b in combinations(runs, 2) if share_answers(runs[a], runs[b])}
    table["rates"] = [c.mean(resampled, request.method, request.seed) for c in columns.values()]

    def compared(first: Column, second: Column, numbers: Sequence[int]) -> Difference:
        found = _difference(first, second, resampled, flipped, request)
        if linked.isdisjoint(combinations(sorted(numbers), 2)):
            found["noise"] = noise_margin([first.noise_variance, second.noise_variance])
        return found

    for a, b in combinations(runs, 2):
        before, after = columns[a].values, columns[b].values
        table["pairs"].append(
            {
                **compared(columns[a], columns[b], (a, b)),
                "differs": differences([runs[a], runs[b]]),
                "gained": [
                    str(keys[n]) for n in np.flatnonzero((before < 0.5) & (after > 0.5)).tolist()
                ],
                "lost": [
                    str(keys[n]) for n in np.flatnonzero((before > 0.5) & (after < 0.5)).tolist()
                ],
            }
        )
    sides = [
        (Column.of_columns(name, [columns[number] for number in numbers]), numbers)
        for name, numbers in request.sides.items()
        if all(number in runs for number in numbers)
    ]
    for (first, ones), (second, others) in combinations(sides, 2):
        table["contrasts"].append(
            {
                **compared(first, second, [*ones, *others]),
                "first_rate": first.rate,
                "second_rate": second.rate,
            }
        )


def _difference(
    first: Column, second: Column, resampled: Clusters, flipped: Clusters, request: Request
) -> Difference:
    change = second.values - first.values
    # One factor for all, so that every instance weighs the same: it lets averages be surer than
    # single answers where the clusters' own variance bears that out.
    draws = float(np.mean(2 / (1 / first.draws + 1 / second.draws)))
    parts = (np.maximum(change, 0), np.maximum(-change, 0), np.ones(len(change)))
    clusters = cast(list[Pairs], totals(resampled, *(draws * part for part in parts)))
    if request.test is Significance.MCNEMAR and np.all(first.draws + second.draws == 2):
        p = mcnemar(int(parts[0].sum()), int(parts[1].sum()))
    else:
        p = sign_flip(np.bincount(flipped, change).tolist(), request.seed)
    if not np.allclose(first.draws, second.draws):
        # One answer minus a mean of several is lopsided even when nothing differs: many small
        # falls, a few large rises. Flipped signs would take a streak of the small for a finding.
        p = max(p, normal_p(float(change.sum()), float(np.abs(change).sum()) / draws))
    return {
        "first": first.name,
        "second": second.name,
        "difference": round(float(change.mean()), 15) + 0.0,
        "ci": list(difference_interval(clusters, request.seed)),
        "p": p,
        "p_holm": p,
        "noise": None,
        "note": None,
    }
