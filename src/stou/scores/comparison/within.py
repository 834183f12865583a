"""The gaps between the targets of one run."""

from collections.abc import Sequence
from itertools import combinations
from typing import cast

import numpy as np

from stou.release.instance import Key
from stou.scores.comparison.columns import Column, number_clusters, totals
from stou.scores.comparison.records import Table
from stou.scores.comparison.runs import Run
from stou.scores.rates import Method
from stou.stats.gaps import Both, gap
from stou.stats.noise import noise_margin
from stou.taxonomy import Target


def fill_within(table: Table, run: Run, keys: Sequence[Key]) -> None:
    grades = run.grades[table["metric"]]
    members = {table["group"]: list(keys)}
    members |= {target.value: [key for key in keys if key.target is target] for target in Target}
    columns = {}
    for name, own in members.items():
        if own:
            columns[name] = Column.of_repeats(name, [grades[key] for key in own])
            clips = number_clusters([run.clips[key] for key in own])
            table["rates"].append(columns[name].mean(clips, Method.CLUSTERED, 0))
    for first, second in combinations(list(columns.values())[1:], 2):
        both = members[first.name] + members[second.name]
        values = np.concatenate([first.values, second.values])
        later = (np.arange(len(both)) >= len(first.values)).astype(float)
        clips = number_clusters([run.clips[key] for key in both])
        clusters = totals(clips, values * (1 - later), 1 - later, values * later, later)
        interval, p = gap(cast(list[Both], clusters))
        table["gaps"].append(
            {
                "first": first.name,
                "second": second.name,
                "difference": second.rate - first.rate,
                "ci": list(interval),
                "p": p,
                "p_holm": p,
                "noise": noise_margin([first.noise_variance, second.noise_variance]),
                "note": None,
            }
        )
