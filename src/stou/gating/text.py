"""The gate's decision as text."""

from collections.abc import Iterator

from stou.errors import plural
from stou.gating.gate import Check, Decision
from stou.reporting.text import alert_lines, bulleted, paragraphs, wrapped
from stou.results.departures import approximate_warning
from stou.tables import interval, one_line, percent, points


def render_decision(decision: Decision) -> str:
    ours, theirs = decision["departures"], decision["baseline_departures"]
    lacking = f"Not compared, as the baseline lacks them: {decision['not_compared']:,}."
    return paragraphs(
        _header(decision),
        wrapped(approximate_warning([*ours, *theirs])),
        bulleted("Departures from the paper", ours)
        + bulleted("The baseline's other departures", (d for d in theirs if d not in ours)),
        [lacking] * bool(decision["not_compared"]),
        *map(_check, decision["checks"]),
        *(wrapped(fault, "FAULT ") for fault in decision["faults"]),
        *map(alert_lines, decision["alerts"]),
        [_verdict(decision)],
    )


def _header(decision: Decision) -> Iterator[str]:
    yield f"Model     {one_line(decision['model'])} (revision {decision['revision']})"
    if decision["baseline"]:
        revision = decision["baseline_revision"]
        yield f"Baseline  {one_line(decision['baseline'])} (revision {revision})"
    yield f"Judge     {one_line(decision['judge'])}"
    yield f"Setting   {decision['setting']}"


def _verdict(decision: Decision) -> str:
    total, missed = len(decision["checks"]), sum(not c["passed"] for c in decision["checks"])
    count, how = (missed, "missed") if missed else (total, "met")
    text = f"{count} of {plural(total, 'requirement')} {'was' if count == 1 else 'were'} {how}."
    fault = " A fault fails the gate, whatever the scores." * bool(decision["faults"])
    return f"{'PASSED' if decision['passed'] else 'FAILED'}: {text}{fault}"


def _check(check: Check) -> list[str]:
    title = f"{'met' if check['passed'] else 'MISS':<6}{check['requirement']}"
    return bulleted(title, _explained(check), " " * 6)


def _explained(check: Check) -> Iterator[str]:
    value, ci, judged = check["value"], check["ci"], check["judged"]
    if value is None or ci is None or judged is None:
        yield check["reason"] or ""
        return
    total = check["n"] + check["left_out"]
    if check["kind"] == "threshold":
        found, end, unit = percent(value), percent(judged), ""
    else:
        found, end, unit = _change(value), _change(judged), "pp worse"
    yield f"Found {found} (n = {total:,}), 95% interval {interval(ci)}{unit}."
    if (excess := check["missed_by"]) is None:
        yield f"Its unfavourable end, {end}, is within the limit."
    else:
        by = f"{points(excess)}pp" if excess >= 0.0005 else "under 0.1pp"
        yield f"Its unfavourable end, {end}, misses by {by}."
    if check["left_out"]:
        yield f"Without a grade, and counted as failures: {check['left_out']:,} of {total:,}."
    if check["baseline_left_out"]:
        yield f"Without a grade in the baseline, counted for it: {check['baseline_left_out']:,}."


def _change(worse: float) -> str:
    return f"{points(abs(worse))}pp {'better' if worse < 0 else 'worse'}"
