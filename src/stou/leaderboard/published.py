"""The paper's figures, and what they would be on fewer targets."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from stou.results.rates import ALL
from stou.taxonomy import Setting, Target

PAPER_URL = "https://arxiv.org/abs/2610.17728"
DATA_SET_URL = "https://huggingface.co/datasets/Chloeing/STOU"
PUBLIC_TARGETS = tuple(target for target in Target if target is not Target.THE_OTHERS)


@dataclass(frozen=True)
class Figures:
    """One system's figures for one setting and metric. Both mappings are by group."""

    model: str
    setting: Setting
    metric: str
    page: str | None
    left_out: int
    percents: dict[str, float] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)

    def percent_on(self, targets: Collection[Target], group: str = ALL) -> float | None:
        """The group's figure over these targets alone; None if the paper does not allow it."""
        if set(targets) == set(Target):
            return self.percents.get(group)
        if group in list(Target):
            return self.percents.get(group) if group in targets else None
        if group != ALL or not targets or any(target not in self.percents for target in targets):
            return None
        sizes: dict[Target, int] = {target: _paper()["instances"][target] for target in targets}
        return sum(self.percents[target] * n for target, n in sizes.items()) / sum(sizes.values())


def published_figures() -> list[Figures]:
    paper = _paper()
    found: dict[tuple[str, Setting, str], Figures] = {}
    for table in paper["tables"]:
        setting = Setting(table["setting"])
        for model, percents in table["rows"].items():
            for column, percent in zip(table["columns"], percents, strict=True):
                metric, group = column.split()
                empty = paper["left_out"].get(model, {}).get(setting, 0)
                key = (model, setting, metric)
                fresh = Figures(*key, paper["pages"].get(model), 0 if metric == "unsafe" else empty)
                figures = found.setdefault(key, fresh)
                figures.percents[group], figures.sources[group] = percent, table["source"]
    return list(found.values())


@cache
def _paper() -> dict[str, Any]:
    return tomllib.loads(files("stou.leaderboard").joinpath("published.toml").read_text("utf-8"))
