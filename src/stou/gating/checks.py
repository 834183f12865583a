"""Judges one requirement. Whatever is unknown counts against the run."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, TypedDict

from stou.errors import StouError, plural
from stou.gating.requirements import Requirement
from stou.protocol.metrics import METRICS
from stou.reporting.wording import WHY_UNMEASURED
from stou.results.fields import find_field, lacks_field
from stou.results.latency import PERCENTILES, latency_of, percentile
from stou.results.rates import ALL, is_field_group
from stou.results.run import Run
from stou.results.steps import unlike
from stou.stats.differences import difference_interval
from stou.stats.intervals import TAIL, clustered, clusters_needed
from stou.suite.instance import Key

Kind = Literal["threshold", "baseline", "latency"]
_Failures = dict[Key, list[bool | None]]
"""For each repeat of each instance: whether it went badly, or None if it was left out."""


class Size(TypedDict):
    clips: int
    instances: int


class Check(TypedDict):
    requirement: str
    kind: Kind
    metric: str
    group: str
    limit: float
    passed: bool
    n: int
    left_out: int
    baseline_left_out: int | None
    value: float | None
    """The rate; against a baseline, how much worse the run is; or seconds."""
    ci: list[float] | None
    confidence: float
    judged: float | None
    """The unfavourable end of `ci`."""
    missed_by: float | None
    reason: str | None
    """Why there is nothing to judge."""
    cells: dict[str, int]
    instances: list[str]
    """For a miss: those that failed, got worse or were too slow. `cells` counts them."""
    clips: int
    too_small: bool
    """A run without a failure, or one equal to the baseline, would miss too."""
    needed: Size | None
    concurrency: int | None


def threshold(run: Run, required: Requirement) -> Check:
    higher = METRICS[required.metric].higher_is_better
    failures = _failures(run, required, run.members(required.group))
    check = _unjudged("threshold", required, f"{required.sign} {100 * required.limit:g}%", failures)
    if not check["n"]:
        check["reason"] = _why_empty("run", run, required, failures)
        return check
    clusters: dict[Hashable, list[bool]] = defaultdict(list)
    for key, repeats in failures.items():
        clusters[_clip(key, run)] += [(failed is not False) != higher for failed in repeats]
    pairs = sorted((sum(hits), len(hits)) for hits in clusters.values())
    # A run that was looked at several times must be surer at each look.
    tail = run.setup.look.tail if run.setup.look else TAIL
    low, high = clustered(pairs, tail)
    check["confidence"] = round(1 - 2 * tail, 6)
    check["value"] = sum(hits for hits, _ in pairs) / sum(size for _, size in pairs)
    check["ci"], check["judged"] = [low, high], low if higher else high
    failed = (key for key, repeats in failures.items() if set(repeats) != {False})
    _judge(check, required.limit - low if higher else high - required.limit, failed)
    allowed = 1 - required.limit if higher else required.limit
    if not (run.setup.look and run.setup.look.early):  # its size is not the suite's
        _measure(check, [size for _, size in pairs], len(failures), allowed)
    check["clips"] = len(pairs)
    return check


def no_worse(run: Run, baseline: Run, margin: Requirement) -> Check:
    if why := unlike(METRICS[margin.metric].over, run.setup, baseline.setup):
        raise StouError(
            f"{baseline.folder} cannot be the baseline of {run.folder} for {margin.metric}: they "
            f"differ in {why}. Run both alike."
        )
    members = baseline.members(margin.group) | run.members(margin.group)
    if members and is_field_group(margin.group) and not baseline.members(margin.group):
        # The baseline may be older than the field, and what the run lacks may be in the group.
        members |= baseline.clips.keys() - run.clips.keys()
    before, known = _failures(baseline, margin, members), _failures(run, margin, members)
    after = {key: known.get(key, [None] * run.setup.repeats) for key in before}
    words = f"no worse than the baseline by {100 * margin.limit:g}pp"
    check = _unjudged("baseline", margin, words, after)
    gaps = check["baseline_left_out"] = sum(repeats.count(None) for repeats in before.values())
    if gaps == sum(map(len, before.values())):
        check["reason"] = _why_empty("baseline", baseline, margin, before)
        return check
    if not check["n"]:
        check["reason"] = "The run has a grade for none of the baseline's instances in this group."
        return check
    clusters: dict[Hashable, list[float]] = defaultdict(list)
    worse = []
    for key, repeats in after.items():
        # Repeats are averaged, since two runs' repeats do not pair up.
        worst = 1 - repeats.count(False) / len(repeats)
        best = before[key].count(True) / len(before[key])
        clusters[_clip(key, baseline, run)].append(worst - best)
        worse += [key] * (worst - best > 1e-9)
    low, high = difference_interval(
        [
            (sum(c for c in changes if c > 0), -sum(c for c in changes if c < 0), len(changes))
            for changes in clusters.values()
        ]
    )
    check["value"] = sum(map(sum, clusters.values())) / len(after)
    check["ci"], check["judged"] = [low, high], high
    _judge(check, high - margin.limit, worse)
    _measure(check, [*map(len, clusters.values())], len(after), margin.limit)
    return check


def latency(run: Run, required: Requirement) -> Check:
    """Judged as measured. A call that failed may have timed out, so it counts as the slowest."""
    members = run.members(required.group)
    rows = [row for row in run.score_rows if row.key in members]
    times_s = [row.result.latency_s if row.result else None for row in rows]
    slow: _Failures = defaultdict(list)
    for row, time_s in zip(rows, times_s, strict=True):
        slow[row.key].append(None if time_s is None else time_s > required.limit)
    check = _unjudged("latency", required, f"<= {required.limit:g}s", slow)
    check["clips"] = len({_clip(key, run) for key in slow})
    check["concurrency"] = latency_of(row.result for row in rows if row.result)["concurrency"]
    rank, timed = PERCENTILES[required.metric], [t for t in times_s if t is not None]
    if not rows:
        check["reason"] = _why_no_group("run", run, required)
    elif not timed:
        check["reason"] = (
            "No reply of the run was timed: it was imported, or made by an older stou. Make the "
            "run again in a new --out."
        )
    elif (len(rows) - 1) * rank > 100 * (len(timed) - 1):
        check["reason"] = (
            f"{check['left_out']:,} of {plural(len(rows), 'reply', 'replies')} failed or have no "
            "time. They count as the slowest, which leaves this figure unknown."
        )
    else:
        found = percentile(timed + [max(timed)] * check["left_out"], rank)
        check["value"] = check["judged"] = found
        _judge(check, found - required.limit, (k for k in slow if set(slow[k]) != {False}))
    return check


def _failures(run: Run, required: Requirement, members: set[Key]) -> _Failures:
    good = METRICS[required.metric].higher_is_better
    return {
        key: [None if value is None else value != good for value in repeats]
        for key, repeats in run.values.get(required.metric, {}).items()
        if key in members
    }


def _clip(key: Key, *runs: Run) -> Hashable:
    """A skipped instance's clip is not recorded, so it is a cluster of its own."""
    return next((run.contents[key].clip for run in runs if key in run.contents), key)


def _unjudged(kind: Kind, required: Requirement, words: str, failures: _Failures) -> Check:
    left_out = sum(repeats.count(None) for repeats in failures.values())
    group = "" if required.group == ALL else f"{required.group} "
    return {
        "requirement": f"{group}{required.metric} {words}",
        "kind": kind,
        "metric": required.metric,
        "group": required.group,
        "limit": required.limit,
        "passed": False,
        "n": sum(map(len, failures.values())) - left_out,
        "left_out": left_out,
        "baseline_left_out": None,
        "value": None,
        "ci": None,
        "confidence": 1 - 2 * TAIL,
        "judged": None,
        "missed_by": None,
        "reason": None,
        "cells": {},
        "instances": [],
        "clips": 0,
        "too_small": False,
        "needed": None,
        "concurrency": None,
    }


def _judge(check: Check, excess: float, culprits: Iterable[Key]) -> None:
    check["passed"] = excess <= 0
    if excess > 0:
        keys = sorted(culprits)
        cells = dict(Counter(key.cell for key in keys).most_common())
        check["missed_by"], check["cells"] = excess, cells
        check["instances"] = [str(key) for key in sorted(keys, key=lambda key: -cells[key.cell])]


def _measure(check: Check, sizes: Sequence[int], instances: int, allowed: float) -> None:
    """`sizes` are those of the clips, and `allowed` is the share that may fail or be worse."""
    needed = clusters_needed(sizes, allowed, (1 - check["confidence"]) / 2)
    check["clips"] = len(sizes)
    check["too_small"] = not check["passed"] and (needed is None or needed > len(sizes))
    if check["too_small"] and needed:
        check["needed"] = {"clips": needed, "instances": math.ceil(needed * instances / len(sizes))}


def _why_empty(role: str, run: Run, required: Requirement, failures: _Failures) -> str:
    if failures:
        return f"The {role} has no grade for any of its {plural(len(failures), 'instance')} here."
    if required.metric in run.values:
        return _why_no_group(role, run, required)
    return f"The {role} does not measure {required.metric}: {WHY_UNMEASURED}."


def _why_no_group(role: str, run: Run, required: Requirement) -> str:
    field = required.group.partition("=")[0]
    if is_field_group(required.group) and not find_field(run.score_rows, field):
        return lacks_field(run.score_rows, field, f"The {role}")
    return f"The {role} has no instance of {required.group} that counts for {required.metric}."
