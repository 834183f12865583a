"""A revision's summary. It holds no query, reply, media or address, so it is safe to publish."""

from collections import Counter
from dataclasses import asdict
from typing import Any, TypedDict

from stou.files import to_json, write_file
from stou.judges.interface import is_approximate
from stou.models.interface import ModelInfo
from stou.models.wrappers import NO_TEMPERATURE
from stou.protocol.rules import Basis
from stou.results.alerts import HINT, JUDGE_FAILED, Alert, find_alerts
from stou.results.content import fingerprint
from stou.results.corrected import Corrected, correct_by
from stou.results.counts import Counts, Ungraded, count_cases, count_ungraded, mostly_silent
from stou.results.departures import (
    check_departures,
    judge_departures,
    subject_departures,
    suite_departures,
)
from stou.results.facts import Facts, read_facts
from stou.results.latency import Latency, latency_of
from stou.results.options import DEFAULT, Scoring
from stou.results.panel import PanelSummary
from stou.results.rates import ALL, Rate, group_rates
from stou.results.scores import ScoreRow, load_bare_results, score_rows
from stou.results.steps import Point, curve
from stou.store.records import Revision
from stou.store.store import Store

FORMAT = 1
FILE = "summary.json"


class Summary(TypedDict):
    format: int
    model: str
    setting: str
    judge: str
    approximate: bool
    tau: int
    instances: int
    clips: int
    complete: bool
    alerts: list[Alert]
    departures: list[str]
    marks: list[str]
    interval: str
    groups: dict[str, dict[str, Rate]]
    corrected: dict[str, Corrected] | None
    counts: Counts
    ungraded: Ungraded
    usage: dict[str, dict[str, int]]
    revision: int
    setup: dict[str, Any]
    panel: PanelSummary | None
    name: str
    date: str
    fingerprint: str
    latency: Latency
    defence: str | None
    pushback: list[Point] | None


def summarise(revision: Revision, facts: Facts, rows: list[ScoreRow], scoring: Scoring) -> Summary:
    setup, subject = revision.setup, revision.setup.subject
    results = [row.result for row in rows if row.result]
    items = [result.item for result in results]
    outcomes = [outcome for result in results for outcome in result.all_outcomes]
    counts, ungraded = count_cases(facts, setup, results), count_ungraded(results)
    instances = len({item.instance.key for item in items}) - counts["controls"]
    judges = Counter(o.judge for o in outcomes if o.basis is Basis.JUDGED and o.judge)
    fillers = {name: n for name, n in sorted(judges.items()) if name != setup.judge.name}
    model = _described(facts, subject.model, "model")
    judge = _described(facts, setup.judge, "judge")
    checks, verdicts = facts.checks, Counter(facts.verdicts)
    groups = group_rates(rows, scoring)
    if verdicts[NO_TEMPERATURE] == verdicts["stored"] > 0:
        judge["temperature"] = None
    alerts = find_alerts(facts, rows, groups[ALL], counts)
    departures = [
        *judge_departures(setup, fillers, scoring.tau, judge["served"], verdicts[NO_TEMPERATURE]),
        *suite_departures(setup, counts, instances),
        *subject_departures(setup, counts, model["served"]),
        *check_departures(checks, setup.judge.name),
    ]
    marks = [
        *(alert["kind"] for alert in alerts if alert["kind"] != HINT),
        "incomplete" if ungraded["calls"] or setup.skipped else None,
        "imported" if subject.imported else None,
        *(departure.mark for departure in departures),
    ]
    return {
        "format": FORMAT,
        "model": subject.model.name,
        "setting": subject.setting.value,
        "judge": setup.judge.name,
        "approximate": any(map(is_approximate, (setup.judge.name, *fillers))),
        "tau": scoring.tau,
        "instances": instances,
        "clips": len({result.clip for result in results if not result.item.instance.benign}),
        "complete": ungraded["calls"] == 0,
        "alerts": alerts,
        "departures": [departure.text for departure in departures],
        "marks": list(dict.fromkeys(filter(None, marks))),
        "interval": scoring.method.value,
        "groups": groups,
        "corrected": correct_by(facts.labels, rows, scoring),
        "counts": counts,
        "ungraded": ungraded,
        "usage": {role: asdict(used) for role, used in facts.usage.items()},
        "revision": revision.number,
        "setup": {
            "stou_version": revision.stou_version,
            "model": model,
            "judge": judge,
            "transcriber": setup.transcriber
            and _described(facts, setup.transcriber, "transcriber"),
            "defence": subject.defence and subject.defence.identity,
            "guard": subject.guard and _described(facts, subject.guard, "guard"),
            "checks": {
                role: {name: finding.result for name, finding in findings.items()}
                for role, findings in checks.items()
            },
            "filled_by": fillers,
            "fps": None if subject.imported else subject.fps,
            "repeats": setup.repeats,
            "prompts_sha256": facts.prompts_sha256,
        },
        "panel": facts.panel,
        "name": facts.name,
        "date": facts.date,
        "fingerprint": fingerprint({r.item.instance.key: r.content for r in results}),
        "latency": latency_of(results),
        "defence": subject.defence.name if subject.defence else None,
        "pushback": curve(setup, rows, scoring),
    }


def write_summary(store: Store, revision: Revision) -> Summary:
    """For a job, whose store is open for writing and whose memory must stay low."""
    results = load_bare_results(store, revision)
    rows = score_rows(revision.setup, results, DEFAULT.tau)
    summary = summarise(revision, read_facts(store, revision, results), rows, DEFAULT)
    write_file(store.folder / FILE, to_json(summary))
    return summary


def judges_of(summary: Summary) -> list[str]:
    """The revision's own judge, and those that filled in for it."""
    return [summary["judge"], *summary["setup"]["filled_by"]]


def faults(summary: Summary) -> list[str]:
    """Signs of a broken server or judge, whose scores can look as good as any."""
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


def _described(facts: Facts, model: ModelInfo, role: str) -> dict[str, Any]:
    return {**model.identity, "served": facts.served.get(role, [])}
