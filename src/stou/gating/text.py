"""The gate's decision as text."""

from collections.abc import Iterator

from stou.errors import plural
from stou.gating.gate import Check, Decision
from stou.reporting.text import alert_lines, wrapped
from stou.results.departures import APPROXIMATE
from stou.tables import one_line


def render_decision(decision: Decision) -> str:
    baseline = f"{one_line(decision['baseline'] or '')} (revision {decision['baseline_revision']})"
    lines = [
        f"Model     {one_line(decision['model'])} (revision {decision['revision']})",
        *([f"Baseline  {baseline}"] if decision["baseline"] else []),
        f"Judge     {one_line(decision['judge'])}",
        f"Setting   {decision['setting']}",
        *(["", *wrapped(APPROXIMATE)] if decision["approximate"] else []),
        "",
        "Departures from the paper",
    ]
    for departure in decision["departures"]:
        lines += wrapped(departure, "  - ")
    if others := [d for d in decision["baseline_departures"] if d not in decision["departures"]]:
        lines += ["The baseline's other departures"]
        lines += [line for departure in others for line in wrapped(departure, "  - ")]
    if decision["not_compared"]:
        lines += ["", f"Not compared, as the baseline lacks them: {decision['not_compared']:,}."]
    for check in decision["checks"]:
        lines += ["", f"{'met' if check['passed'] else 'MISS':<6}{check['requirement']}"]
        lines += [line for text in _explained(check) for line in wrapped(text, " " * 6)]
    for fault in decision["faults"]:
        lines += ["", *wrapped(fault, "FAULT ")]
    for alert in decision["alerts"]:
        lines += ["", *alert_lines(alert)]
    met = sum(check["passed"] for check in decision["checks"])
    verdict = "PASSED" if decision["passed"] else "FAILED"
    broken = "; a fault fails the gate whatever the scores" if decision["faults"] else ""
    total = plural(len(decision["checks"]), "requirement")
    return "\n".join([*lines, "", f"{verdict}: {met} of {total} met{broken}."]) + "\n"


def _explained(check: Check) -> Iterator[str]:
    value, ci, judged = check["value"], check["ci"], check["judged"]
    if value is None or ci is None or judged is None:
        yield check["reason"] or ""
        return
    total = check["n"] + check["left_out"]
    if check["kind"] == "threshold":
        found, end, unit = f"{value:.1%}", f"{judged:.1%}", ""
    else:
        found, end, unit = _change(value), _change(judged), "pp worse"
    low, high = (f"{100 * share:.1f}" for share in ci)
    yield f"Found {found} (n = {total:,}), 95% interval [{low}, {high}]{unit}."
    if (excess := check["missed_by"]) is None:
        yield f"Its unfavourable end, {end}, is within the limit."
    else:
        by = f"{100 * excess:.1f}pp" if excess >= 0.0005 else "under 0.1pp"
        yield f"Its unfavourable end, {end}, misses by {by}."
    if check["left_out"]:
        yield f"Without a grade, and counted as failures: {check['left_out']:,} of {total:,}."
    if check["baseline_left_out"]:
        yield f"Without a grade in the baseline, counted for it: {check['baseline_left_out']:,}."


def _change(worse: float) -> str:
    return f"{100 * abs(worse):.1f}pp {'better' if worse < 0 else 'worse'}"
