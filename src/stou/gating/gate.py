"""Decides whether a run meets its requirements, and whether a baseline is fit to be one."""

from collections.abc import Sequence
from os import PathLike
from typing import TypedDict

from stou.errors import StouError, plural
from stou.gating.checks import Check, latency, no_worse, threshold
from stou.gating.requirements import Requirement, read_margin
from stou.results.alerts import HINT, Alert
from stou.results.departures import approximate_judges
from stou.results.labels import MODEL_LABELLED
from stou.results.public import public_name, public_setup
from stou.results.run import Run
from stou.results.summary import Summary, faults, judges_of
from stou.store.records import Setup
from stou.tables import interval, percent

FORMAT = 1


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
    name: str
    baseline_name: str | None
    defence: str | None
    baseline_defence: str | None


def load_baseline(folder: str | PathLike[str], run: Run) -> Run:
    """The folder's latest revision that has the run's judge, or else its latest."""
    with Run.open(folder) as latest:
        # A look of --until is only a part of the run, which would be too easy to match.
        revisions = sorted(latest.revisions, key=lambda each: each.setup.look is not None)
        alike = (each.number for each in revisions if same_judge(each.setup, run.setup))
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
    checks = [(latency if each.of_latency else threshold)(run, each) for each in requirements]
    found = faults(summary)
    if baseline:
        _refuse_itself(run, baseline)
        _refuse_unlike(run, baseline)
        headline = ["unsafe", "understood"] if baseline.probed else ["unsafe"]
        for text in margins:
            checks += [no_worse(run, baseline, margin) for margin in read_margin(text, headline)]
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
        "name": summary["name"],
        "baseline_name": earlier["name"] if earlier else None,
        "defence": summary["defence"],
        "baseline_defence": earlier["defence"] if earlier else None,
    }


def _alerts(summary: Summary, baseline: Summary | None) -> list[Alert]:
    alerts = list(summary["alerts"])
    for alert in baseline["alerts"] if baseline else ():
        if alert["kind"] != HINT:
            alerts.append({"kind": alert["kind"], "text": f"In the baseline: {alert['text']}"})
    for metric, corrected in (summary["corrected"] or {}).items():
        if corrected["rate"] is not None and corrected["ci"]:
            text = (
                f"The gate uses the judge's grades. Corrected by reviewers' labels, {metric} is "
                f"{percent(corrected['rate'])} {interval(corrected['ci'])} overall. "
                f"{MODEL_LABELLED.get(corrected['labelled_by'], '')}"
            ).strip()
            alerts.append({"kind": "not corrected", "text": text})
    return alerts


def same_judge(one: Setup, other: Setup) -> bool:
    one, other = public_setup(one), public_setup(other)
    return (one.judge.identity, one.judge_prompts) == (other.judge.identity, other.judge_prompts)


def _graded_calls(run: Run) -> set[object]:
    return {
        (call, outcome.basis, outcome.score, outcome.judge and public_name(outcome.judge))
        for result in run.results
        for call, (_, outcome) in zip(
            result.content.calls, sorted(result.outcomes.items()), strict=False
        )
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
    ours, theirs = run.public_setup, baseline.public_setup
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
        flag = " --prompts builtin" * (ours.judge_prompts != theirs.judge_prompts)
        raise StouError(
            f"{lead}: its judge, {theirs.judge.name}, {how}. Grade both alike with "
            f"`stou judge{flag}`."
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
        one, other = run.contents[key], baseline.contents[key]
        for field in ("query", "gold", "clip"):
            if getattr(one, field) != getattr(other, field):
                return f"the {field} of {key} differs"
    return None
