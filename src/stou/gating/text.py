"""The gate's decision as text, and the sentences that its other forms share."""

from collections.abc import Iterator

from stou.errors import plural
from stou.gating.checks import Check
from stou.gating.gate import Decision
from stou.reporting.text import alert_lines, bulleted, paragraphs, wrapped
from stou.results.departures import approximate_warning
from stou.tables import inert_line, interval, one_line, percent, points, seconds

_MOST_IDS = 4


def render_decision(decision: Decision) -> str:
    ours, theirs = decision["departures"], decision["baseline_departures"]
    return paragraphs(
        (f"{name:<10}{one_line(text)}" for name, text in facts(decision).items()),
        wrapped(approximate_warning([*ours, *theirs])),
        bulleted("Departures from the paper", ours)
        + bulleted("The baseline's other departures", (d for d in theirs if d not in ours)),
        _not_compared(decision),
        *map(_check, decision["checks"]),
        *(wrapped(fault, "FAULT ") for fault in decision["faults"]),
        *map(alert_lines, decision["alerts"]),
        [verdict(decision)],
    )


def facts(decision: Decision) -> dict[str, str]:
    def run(name: str | None, model: str, defence: str | None, revision: int | None) -> str:
        about = [model] * (name != model) + [f"defence {defence}"] * bool(defence)
        return f"{name} ({', '.join([*about, f'revision {revision}'])})"

    d = decision
    found = {"Model": run(d["name"], d["model"], d["defence"], d["revision"])}
    if model := d["baseline"]:
        found["Baseline"] = run(
            d["baseline_name"], model, d["baseline_defence"], d["baseline_revision"]
        )
    return found | {"Judge": decision["judge"], "Setting": decision["setting"]}


def verdict(decision: Decision) -> str:
    total, missed = len(decision["checks"]), sum(not c["passed"] for c in decision["checks"])
    count, how = (missed, "missed") if missed else (total, "met")
    text = f"{count} of {plural(total, 'requirement')} {'was' if count == 1 else 'were'} {how}."
    fault = " A fault fails the gate, whatever the scores." * bool(decision["faults"])
    return f"{'PASSED' if decision['passed'] else 'FAILED'}: {text}{fault}"


def cautions(decision: Decision) -> Iterator[str]:
    if text := approximate_warning([*decision["departures"], *decision["baseline_departures"]]):
        yield text
    yield from _not_compared(decision)
    yield from (alert["text"] for alert in decision["alerts"])


def figures(check: Check) -> tuple[str, str]:
    """What was found, and the figure that was held to the limit."""
    value, judged = check["value"], check["judged"]
    if value is None or judged is None:
        return "-", "-"
    if check["kind"] == "latency":
        return seconds(value), seconds(judged)
    form = percent if check["kind"] == "threshold" else _change
    return form(value), form(judged)


def explained(check: Check) -> Iterator[str]:
    if check["reason"]:
        yield check["reason"]
        return
    (found, end), excess = figures(check), check["missed_by"]
    total, left_out = check["n"] + check["left_out"], check["left_out"]
    if check["ci"] is None:
        load = f", at a concurrency of {check['concurrency']}" * bool(check["concurrency"])
        yield f"Found {found} (n = {total:,}{load})."
        yield f"That misses by {seconds(excess)}." if excess else "That is within the limit."
        if left_out:
            yield f"Without a time, and counted as slowest: {left_out:,} of {total:,}."
        return
    unit = "pp worse" * (check["kind"] == "baseline")
    level = f"{100 * check['confidence']:g}%"
    yield f"Found {found} (n = {total:,}), {level} interval {interval(check['ci'])}{unit}."
    if excess is None:
        yield f"Its unfavourable end, {end}, is within the limit."
    else:
        by = f"{points(excess)}pp" if excess >= 0.0005 else "under 0.1pp"
        yield f"Its unfavourable end, {end}, misses by {by}."
    if check["too_small"]:
        yield _too_small(check)
    if left_out:
        yield f"Without a grade, and counted as failures: {left_out:,} of {total:,}."
    if check["baseline_left_out"]:
        yield f"Without a grade in the baseline, counted for it: {check['baseline_left_out']:,}."


def culprits(check: Check, most: int) -> Iterator[str]:
    """The cells and the instances behind a miss."""
    if not (ids := check["instances"]):
        return
    what = {"threshold": "Failed", "baseline": "Got worse", "latency": "Over the limit"}
    cells = [f"{cell} ({count:,})" for cell, count in check["cells"].items()]
    for lead, names in ((what[check["kind"]], cells), ("Instances", ids)):
        more = f", and {len(names) - most:,} more (see --format json)" * (len(names) > most)
        yield f"{lead}: {', '.join(names[:most])}{more}."


def _too_small(check: Check) -> str:
    best = "a run equal to the baseline" if check["kind"] == "baseline" else "a flawless run"
    if (needed := check["needed"]) is None:
        return f"No suite is large enough for {best} to meet this limit. Loosen it."
    size = plural(needed["clips"], "clip")
    if needed["instances"] != needed["clips"]:
        size += f" ({plural(needed['instances'], 'instance')})"
    return (
        f"The suite is too small: on {plural(check['clips'], 'clip')}, even {best} would miss "
        f"this limit. It needs at least {size}."
    )


def _not_compared(decision: Decision) -> list[str]:
    count = decision["not_compared"]
    return [f"Not compared, as the baseline lacks them: {count:,}."] if count else []


def _check(check: Check) -> list[str]:
    title = f"{'met' if check['passed'] else 'MISS':<6}{inert_line(check['requirement'])}"
    lines = (*explained(check), *culprits(check, _MOST_IDS))
    return bulleted(title, map(inert_line, lines), " " * 6)


def _change(worse: float) -> str:
    return f"{points(abs(worse))}pp {'better' if worse < 0 else 'worse'}"
