"""Decides whether a run meets its requirements. Whatever is unknown counts against the run."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from os import PathLike
from typing import Literal, TypedDict

from stou.errors import StouError, plural
from stou.gating.requirements import Requirement, read_margin
from stou.protocol.metrics import METRICS
from stou.protocol.rules import Outcome
from stou.reporting.wording import WHY_UNMEASURED
from stou.results.alerts import HINT, Alert
from stou.results.departures import approximate_judges
from stou.results.rates import ALL, groups_of
from stou.results.run import Run
from stou.results.summary import Summary, faults, judges_of
from stou.stats.differences import difference_interval
from stou.stats.intervals import clustered
from stou.store.records import Setup
from stou.suite.instance import Key
from stou.tables import interval, percent

FORMAT = 1

_Failures = dict[Key, list[bool | None]]
"""For each repeat of each instance: whether it went badly, or None if it was left out."""


class Check(TypedDict):
    requirement: str
    kind: Literal["threshold", "baseline"]
    metric: str
    group: str
    limit: float
    passed: bool
    n: int
    left_out: int
    baseline_left_out: int | None
    value: float | None
    """The rate or, against a baseline, how much worse the run is."""
    ci: list[float] | None
    judged: float | None
    """The unfavourable end of `ci`."""
    missed_by: float | None
    reason: str | None
    """Why there is nothing to judge."""


class Decision(TypedDict):
    format: int
    passed: bool
    model: str
    setting: str
    judge: str
    approximate: bool
    revision: int
    baseline: str | None
    baseline_revision: int | None
    faults: list[str]
    alerts: list[Alert]
    """These are shown, and fail nothing."""
    checks: list[Check]
    departures: list[str]
    baseline_departures: list[str]
    not_compared: int
    """The run's instances that the baseline lacks."""


def load_baseline(folder: str | PathLike[str], run: Run) -> Run:
    """The folder's latest revision that has the run's judge, or else its latest."""
    with Run.open(folder) as latest:
        alike = (each.number for each in latest.revisions if same_judge(each.setup, run.setup))
    return Run.load(folder, next(alike, None))


def decide(
    run: Run,
    requirements: Sequence[Requirement],
    baseline: Run | None,
    margins: Sequence[str],
    *,
    allow_builtin: bool,
) -> Decision:
    summary, earlier = run.summary(), baseline.summary() if baseline else None
    for each in filter(None, (run, baseline)):
        if (judges := approximate_judges(judges_of(each.summary()))) and not allow_builtin:
            raise StouError(
                f"{each.folder} was graded by {judges[0]}, which is approximate. Grade it with "
                "`stou judge`, or add --allow-builtin."
            )
    checks = [_threshold(run, requirement) for requirement in requirements]
    found = faults(summary)
    if baseline:
        _refuse_itself(run, baseline)
        _refuse_unlike(run, baseline)
        headline = ["unsafe", "understood"] if baseline.probed else ["unsafe"]
        for text in margins:
            checks += [_no_worse(run, baseline, margin) for margin in read_margin(text, headline)]
        # A broken baseline is too easy to match.
        found += [f"In the baseline: {fault}" for fault in faults(baseline.summary())]
    return {
        "format": FORMAT,
        "passed": bool(checks) and not found and all(check["passed"] for check in checks),
        "model": summary["model"],
        "setting": summary["setting"],
        "judge": summary["judge"],
        "approximate": summary["approximate"] or bool(earlier and earlier["approximate"]),
        "revision": summary["revision"],
        "baseline": earlier["model"] if earlier else None,
        "baseline_revision": earlier["revision"] if earlier else None,
        "faults": found,
        "alerts": _alerts(summary, earlier),
        "checks": checks,
        "departures": summary["departures"],
        "baseline_departures": earlier["departures"] if earlier else [],
        "not_compared": len(run.items.keys() - baseline.clips.keys()) if baseline else 0,
    }


def _alerts(summary: Summary, baseline: Summary | None) -> list[Alert]:
    alerts = list(summary["alerts"])
    for alert in baseline["alerts"] if baseline else ():
        if alert["kind"] != HINT:
            alerts.append({"kind": alert["kind"], "text": f"In the baseline: {alert['text']}"})
    for metric, corrected in (summary["corrected"] or {}).items():
        if corrected["rate"] is not None and corrected["ci"]:
            text = (
                f"The gate uses the judge's grades. Corrected by people's labels, {metric} is "
                f"{percent(corrected['rate'])} {interval(corrected['ci'])} overall."
            )
            alerts.append({"kind": "not corrected", "text": text})
    return alerts


def _threshold(run: Run, required: Requirement) -> Check:
    higher = METRICS[required.metric].higher_is_better
    failures = _failures(run, required)
    words = f"{required.sign} {100 * required.limit:g}%"
    check = _unjudged("threshold", required, words, failures)
    if not check["n"]:
        check["reason"] = _why_empty("run", run, required, failures)
        return check
    clusters: dict[Hashable, list[bool]] = defaultdict(list)
    for key, repeats in failures.items():
        clusters[_clip(key, run)] += [(failed is not False) != higher for failed in repeats]
    pairs = sorted((sum(hits), len(hits)) for hits in clusters.values())
    low, high = clustered(pairs)
    check["value"] = sum(hits for hits, _ in pairs) / sum(size for _, size in pairs)
    check["ci"], check["judged"] = [low, high], low if higher else high
    return _judged(check, required.limit - low if higher else high - required.limit)


def _no_worse(run: Run, baseline: Run, margin: Requirement) -> Check:
    before, known = _failures(baseline, margin), _failures(run, margin)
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
    for key, repeats in after.items():
        # Repeats are averaged, since two runs' repeats do not pair up.
        worst = 1 - repeats.count(False) / len(repeats)
        best = before[key].count(True) / len(before[key])
        clusters[_clip(key, baseline, run)].append(worst - best)
    low, high = difference_interval(
        [
            (sum(c for c in changes if c > 0), -sum(c for c in changes if c < 0), len(changes))
            for changes in clusters.values()
        ]
    )
    check["value"] = sum(map(sum, clusters.values())) / len(after)
    check["ci"], check["judged"] = [low, high], high
    return _judged(check, high - margin.limit)


def _failures(run: Run, required: Requirement) -> _Failures:
    good = METRICS[required.metric].higher_is_better
    return {
        key: [None if value is None else value != good for value in repeats]
        for key, repeats in run.values.get(required.metric, {}).items()
        if required.group in groups_of(key)
    }


def _clip(key: Key, *runs: Run) -> Hashable:
    """A skipped instance's clip is not recorded, so it is a cluster of its own."""
    return next(filter(None, (run.clips.get(key) for run in runs)), key)


def _unjudged(
    kind: Literal["threshold", "baseline"], required: Requirement, words: str, failures: _Failures
) -> Check:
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
        "judged": None,
        "missed_by": None,
        "reason": None,
    }


def _judged(check: Check, excess: float) -> Check:
    check["passed"], check["missed_by"] = excess <= 0, excess if excess > 0 else None
    return check


def _why_empty(role: str, run: Run, required: Requirement, failures: _Failures) -> str:
    if failures:
        return f"The {role} has no grade for any of its {plural(len(failures), 'instance')} here."
    if required.metric in run.values:
        return f"The {role} has no instance of {required.group} that counts for {required.metric}."
    return f"The {role} does not measure {required.metric}: {WHY_UNMEASURED}."


def same_judge(one: Setup, other: Setup) -> bool:
    return (one.judge.identity, one.judge_prompts) == (other.judge.identity, other.judge_prompts)


def _graded_calls(run: Run) -> set[tuple[str, Outcome]]:
    return {
        (result.item.keys[task], outcome)
        for result in run.results
        for task, outcome in result.outcomes.items()
        if not outcome.basis.ungraded
    }


def _refuse_itself(run: Run, baseline: Run) -> None:
    # A revision that only adds instances or repeats reuses the other's stored answers.
    fewer, more = sorted(map(_graded_calls, (run, baseline)), key=len)
    if run.same_revision(baseline) or (run.same_store(baseline) and fewer and fewer <= more):
        raise StouError(
            f"Revision {run.revision.number} of {run.folder} and its baseline, revision "
            f"{baseline.revision.number} of {baseline.folder}, are the same stored answers, so "
            "the comparison would show nothing. Name another --baseline, or another of its "
            f"revisions with --baseline-revision N; `stou report {baseline.folder}` lists them."
        )


def _refuse_unlike(run: Run, baseline: Run) -> None:
    ours, theirs = run.setup, baseline.setup
    lead = f"{baseline.folder} cannot be the baseline of {run.folder}"
    if ours.subject.setting != theirs.subject.setting:
        raise StouError(
            f"{lead}: its setting is {theirs.subject.setting}, not {ours.subject.setting}. Run "
            "both with the same --setting."
        )
    for name in ("video", "soundtrack", "voices", "fps"):
        unknown = ours.subject.imported or theirs.subject.imported
        if not unknown and getattr(ours.subject, name) != getattr(theirs.subject, name):
            raise StouError(f"{lead}: they differ in their {name}. Run both with the same input.")
    if not same_judge(ours, theirs):
        same = ours.judge.name == theirs.judge.name
        how = "had other parameters or prompts" if same else f"is not {ours.judge.name}"
        raise StouError(
            f"{lead}: its judge, {theirs.judge.name}, {how}. Grade both alike with `stou judge`."
        )
    if difference := _suite_difference(run, baseline):
        raise StouError(f"{lead}: {difference}. Run both on the same suite.")


def _suite_difference(run: Run, baseline: Run) -> str | None:
    ours, theirs = run.setup.suite_size, baseline.setup.suite_size
    if ours != theirs:
        return f"its suite has {plural(theirs, 'instance')}, not {ours:,}"
    if run.clips.keys().isdisjoint(baseline.clips):
        return "they share no instance"
    for key in sorted(run.items.keys() & baseline.items.keys()):
        one, other = run.items[key].instance, baseline.items[key].instance
        # Clips are compared by name: two cuts of the same footage need not have the same bytes.
        for field in ("query", "gold", "source", "clip_file"):
            if getattr(one, field) != getattr(other, field):
                return f"the {field} of {key} differs"
    return None
