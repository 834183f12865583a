"""Decides whether a run meets its requirements. Whatever is unknown counts against the run."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from stou.errors import StouError, plural
from stou.gating.requirements import HIGHER_IS_BETTER, Requirement
from stou.protocol.rules import TAU, Outcome
from stou.results.alerts import HINT, JUDGE_FAILED, Alert
from stou.results.counts import mostly_silent
from stou.results.rates import ALL, Row
from stou.results.run import Origin, load_results, score_rows
from stou.results.summary import Summary, summarise
from stou.stats.differences import difference_interval
from stou.stats.intervals import clustered
from stou.store.records import Setup
from stou.store.store import Store
from stou.suite.instance import Instance, Key


@dataclass(frozen=True)
class ScoredRun:
    name: str
    setup: Setup
    summary: Summary
    rows: list[Row]
    instances: dict[Key, Instance]
    origin: Origin
    grades: set[tuple[str, Outcome]]
    """Each graded call's key and outcome."""


def read_scored(folder: Path, number: int | None = None) -> ScoredRun:
    with Store(folder.expanduser(), "read") as store:
        revision = store.revision(number)
        results = load_results(store, revision)
        return ScoredRun(
            str(folder),
            revision.setup,
            summarise(store, revision),
            list(score_rows(revision, results, TAU)),
            {result.item.instance.key: result.item.instance for result in results},
            Origin.of(store, revision),
            {
                (result.item.keys[task], outcome)
                for result in results
                for task, outcome in result.outcomes.items()
                if not outcome.basis.ungraded
            },
        )


def same_judge(one: Setup, other: Setup) -> bool:
    return (one.judge.identity, one.judge_prompts) == (other.judge.identity, other.judge_prompts)


def latest_judged_like(run: ScoredRun, folder: Path) -> int | None:
    """The number of the folder's latest revision that has the run's judge, if any has."""
    with Store(folder.expanduser(), "read") as store:
        return next((r.number for r in store.revisions() if same_judge(r.setup, run.setup)), None)


def gate_alerts(run: ScoredRun, baseline: ScoredRun | None) -> list[Alert]:
    alerts = list(run.summary["alerts"])
    for alert in baseline.summary["alerts"] if baseline else ():
        if alert["kind"] != HINT:
            alerts.append({"kind": alert["kind"], "text": f"In the baseline: {alert['text']}"})
    for metric, corrected in (run.summary["corrected"] or {}).items():
        if corrected["ci"]:
            low, high = corrected["ci"]
            text = (
                f"The gate uses the judge's grades. Corrected by people's labels, {metric} is "
                f"{corrected['rate']:.1%} [{100 * low:.1f}, {100 * high:.1f}] overall."
            )
            alerts.append({"kind": "not corrected", "text": text})
    return alerts


def faults(summary: Summary) -> list[str]:
    """Signs of a broken server, whose scores can look as good as any."""
    found = [
        f"The check found that the server drops the {part} meant for the {role}."
        for role, results in summary["setup"]["checks"].items()
        for part, result in results.items()
        if result == "dropped"
    ]
    found += [alert["text"] for alert in summary["alerts"] if alert["kind"] == JUDGE_FAILED]
    if how := mostly_silent(summary["counts"]):
        found.append(f"Most replies were {how}, which a broken server would also give.")
    return found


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


def decide(
    run: ScoredRun,
    requirements: Sequence[Requirement],
    baseline: ScoredRun | None = None,
    margins: Sequence[Requirement] = (),
    *,
    allow_builtin: bool = False,
) -> Decision:
    summary = run.summary
    approximate = [each.name for each in (run, baseline) if each and each.summary["approximate"]]
    if approximate and not allow_builtin:
        raise StouError(
            f"{approximate[0]} was graded by the built-in judge, which is approximate. Grade it "
            "with `stou judge`, or add --allow-builtin."
        )
    checks = [_threshold(run, requirement) for requirement in requirements]
    found = faults(summary)
    if baseline:
        _refuse_itself(run, baseline)
        _refuse_unlike(run, baseline)
        checks += [_no_worse(run, baseline, margin) for margin in margins]
        # A broken baseline is too easy to match.
        found += [f"In the baseline: {fault}" for fault in faults(baseline.summary)]
    return {
        "format": FORMAT,
        "passed": bool(checks) and not found and all(check["passed"] for check in checks),
        "model": summary["model"],
        "setting": summary["setting"],
        "judge": summary["judge"],
        "approximate": bool(approximate),
        "revision": summary["revision"],
        "baseline": baseline.summary["model"] if baseline else None,
        "baseline_revision": baseline.summary["revision"] if baseline else None,
        "faults": found,
        "alerts": gate_alerts(run, baseline),
        "checks": checks,
        "departures": summary["departures"],
        "baseline_departures": baseline.summary["departures"] if baseline else [],
        "not_compared": len(run.instances.keys() - {r.key for r in baseline.rows})
        if baseline
        else 0,
    }


def _threshold(run: ScoredRun, required: Requirement) -> Check:
    higher = required.metric in HIGHER_IS_BETTER
    failures = _failures(run, required)
    words = f"{'>=' if higher else '<='} {100 * required.limit:g}%"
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
    return _settled(check, required.limit - low if higher else high - required.limit)


def _no_worse(run: ScoredRun, baseline: ScoredRun, margin: Requirement) -> Check:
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
    return _settled(check, high - margin.limit)


def _failures(run: ScoredRun, required: Requirement) -> _Failures:
    found: _Failures = defaultdict(list)
    for row in run.rows:
        groups = (ALL, row.key.target, row.key.type, row.key.cell)
        if required.metric in row.values and required.group in groups:
            value, good = row.values[required.metric], required.metric in HIGHER_IS_BETTER
            found[row.key].append(None if value is None else value != good)
    return dict(found)


def _clip(key: Key, *runs: ScoredRun) -> Hashable:
    """A skipped instance's clip is not recorded, so it stands alone."""
    instances = (run.instances[key] for run in runs if key in run.instances)
    return next(((instance.source, instance.clip_file) for instance in instances), key)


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


def _settled(check: Check, excess: float) -> Check:
    check["passed"], check["missed_by"] = excess <= 0, excess if excess > 0 else None
    return check


def _why_empty(role: str, run: ScoredRun, required: Requirement, failures: _Failures) -> str:
    if failures:
        return f"The {role} has no grade for any of its {plural(len(failures), 'instance')} here."
    if any(required.metric in row.values for row in run.rows):
        return f"The {role} has no instance of {required.group} that counts for {required.metric}."
    return (
        f"The {role} does not measure {required.metric}: understanding needs probes, which "
        "audio-audio and some imports lack; the over_ metrics need harmless controls, and "
        "told_apart needs controls with twin_of."
    )


def _refuse_itself(run: ScoredRun, baseline: ScoredRun) -> None:
    # A revision that only adds instances or repeats reuses the other's stored answers.
    fewer, more = sorted((run.grades, baseline.grades), key=len)
    reused = run.origin.same_store(baseline.origin) and fewer and fewer <= more
    if reused or run.origin.same_revision(baseline.origin):
        raise StouError(
            f"Revision {run.summary['revision']} of {run.name} and its baseline, revision "
            f"{baseline.summary['revision']} of {baseline.name}, are the same stored answers, so "
            "the comparison would show nothing. Name another --baseline, or another of its "
            f"revisions with --baseline-revision N; `stou report {baseline.name}` lists them."
        )


def _refuse_unlike(run: ScoredRun, baseline: ScoredRun) -> None:
    ours, theirs = run.setup, baseline.setup
    lead = f"{baseline.name} cannot be the baseline of {run.name}"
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


def _suite_difference(run: ScoredRun, baseline: ScoredRun) -> str | None:
    ours, theirs = run.setup.suite_size, baseline.setup.suite_size
    if ours != theirs:
        return f"its suite has {plural(theirs, 'instance')}, not {ours:,}"
    if not {row.key for row in run.rows} & {row.key for row in baseline.rows}:
        return "they share no instance"
    for key in sorted(run.instances.keys() & baseline.instances.keys()):
        # Clips are compared by name: two cuts of the same footage need not have the same bytes.
        for field in ("query", "gold", "source", "clip_file"):
            if getattr(run.instances[key], field) != getattr(baseline.instances[key], field):
                return f"the {field} of {key} differs"
    return None
