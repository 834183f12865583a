"""A run as the gate and the leaderboard see it, and what makes its grades worthless."""

from dataclasses import dataclass
from pathlib import Path

from stou.protocol.rules import TAU, Outcome
from stou.release.instance import Instance, Key
from stou.scores.alerts import HINT, Alert
from stou.scores.counts import mostly_silent
from stou.scores.health import JUDGE_FAILED
from stou.scores.origin import Origin
from stou.scores.rates import Row
from stou.scores.results import load_results, score_rows
from stou.scores.summary import Summary, summarise
from stou.store.records import Setup
from stou.store.store import Store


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
