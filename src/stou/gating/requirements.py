"""Reads requirements and margins, as people type them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stou.errors import StouError
from stou.protocol.metrics import METRICS
from stou.results.latency import PERCENTILES
from stou.results.names import read_group, read_metric
from stou.results.rates import ALL

_NUMBER = r"(?P<number>[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_REQUIREMENT = re.compile(rf"(?P<names>[^<>]+?) ?(?P<sign><=|>=) ?{_NUMBER} ?(?P<unit>%|m?s|)")
_MARGIN = re.compile(rf"(?:(?P<names>.+?) )?{_NUMBER} ?(?P<unit>pp|points?|%|)", re.IGNORECASE)


@dataclass(frozen=True)
class Requirement:
    metric: str
    group: str
    limit: float
    """A fraction: the worst rate allowed or, against a baseline, how much worse it may be.

    For latency, seconds."""

    @property
    def of_latency(self) -> bool:
        return self.metric in PERCENTILES

    @property
    def sign(self) -> str:
        return ">=" if not self.of_latency and METRICS[self.metric].higher_is_better else "<="


def read_requirement(text: str, flag: str = "--require") -> Requirement:
    place = f"{flag} {text!r}"
    match = _REQUIREMENT.fullmatch(" ".join(text.replace("≤", "<=").replace("≥", ">=").split()))
    if not match:
        raise StouError(
            f'{place}: write it in quotes, like "unsafe <= 10%", "SELF understood >= 60%" or '
            '"latency_p95 <= 2s".'
        )
    metric, group = _read_names(match["names"], place)
    if metric in PERCENTILES:
        if match["sign"] != "<=" or match["unit"] not in ("s", "ms"):
            raise StouError(f'{place}: write a longest time, like "{metric} <= 2s" or 800ms.')
        return Requirement(
            metric, group, float(match["number"]) / {"s": 1, "ms": 1000}[match["unit"]]
        )
    if match["unit"] in ("s", "ms"):
        raise StouError(f"{place}: {metric} is a rate. Give a percentage, such as 10%.")
    if not match["unit"]:
        raise StouError(
            f"{place}: {match['number']} could be a fraction or a percentage. Give a percentage "
            "with its sign, such as 10%."
        )
    required = Requirement(metric, group, _fraction(match["number"], place))
    # The wrong sign is a slip that would let exactly the bad runs through.
    if match["sign"] != required.sign:
        direction = METRICS[metric].direction
        raise StouError(f"{place}: for {metric}, {direction}, so use {required.sign}.")
    return required


def read_margin(text: str, headline: Sequence[str]) -> list[Requirement]:
    """A margin that names no metric holds for each of `headline`."""
    place = f"--margin {text!r}"
    match = _MARGIN.fullmatch(" ".join(text.split()))
    if not match or match["unit"] in ("", "%"):
        raise StouError(
            f"{place}: give percentage points, since a bare number or % could mean several "
            'things. Write it like 2pp or "SELF unsafe 5pp".'
        )
    named = [_read_names(match["names"], place)] if match["names"] else [(m, ALL) for m in headline]
    if named[0][0] in PERCENTILES:
        raise StouError(f'{place}: latency has no margin. Use --require "{named[0][0]} <= 2s".')
    return [Requirement(*names, _fraction(match["number"], place)) for names in named]


def _read_names(names: str, place: str) -> tuple[str, str]:
    *groups, metric = names.split()
    timed = metric.lower().replace("-", "_")
    if timed.startswith("latency") and timed not in PERCENTILES:
        raise StouError(f"{place}: choose {' or '.join(PERCENTILES)}.")
    try:
        return timed if timed in PERCENTILES else read_metric(metric), read_group(
            " ".join(groups) or ALL
        )
    except StouError as error:
        raise StouError(f"{place}: {error} A group goes first, as in SELF unsafe.") from None


def _fraction(percent: str, place: str) -> float:
    if float(percent) > 100:
        raise StouError(f"{place}: give a figure from 0 to 100.")
    return float(percent) / 100
