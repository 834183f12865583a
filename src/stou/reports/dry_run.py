"""The plan of a dry run as text."""

import json
from collections.abc import Iterator
from typing import Any

from stou.errors import plural


def render_dry_run(plan: dict[str, Any]) -> str:
    calls, example = plan["calls"], plan["example"]
    times = ", ".join(f"{time_s:g}" for time_s in example["frame_times_s"])
    transcripts = calls["transcriber_at_most"]
    lines = [
        "Dry run: nothing was sent, and no run was changed.",
        "",
        f"{plural(plan['instances'], 'instance')} on {plural(plan['clips'], 'clip')}",
        f"{calls['model']:>8,}  calls to {plan['model']} ({calls['stored']:,} more are stored)",
        *([f"{calls['describer']:>8,}  calls to the describer"] if calls["describer"] else []),
        *([f"{transcripts:>8,}  calls at most to the transcriber"] if transcripts else []),
        f"{calls['judge_at_most']:>8,}  calls at most to the judge, {plan['judge']}",
        "Retries come on top, as do the few harmless calls of `stou check`.",
        "",
        *_estimate(plan["estimate"]),
        "",
        *([f"Start its server with: {example['launch']}", ""] if example["launch"] else []),
        f"A request for {example['instance']}, with frames at {times} s,",
        f"to {example['endpoint'] or 'the model in this process'}:",
        json.dumps(example["request"], indent=2, ensure_ascii=False),
    ]
    return "\n".join(lines) + "\n"


def _estimate(estimate: dict[str, Any]) -> Iterator[str]:
    roles = {role: found for role, found in estimate["roles"].items() if any(found["input_tokens"])}
    for role, found in roles.items():
        tokens = f"{_span(found['input_tokens'])} tokens in, {_span(found['output_tokens'])} out"
        money = f", costing {_span(found['money'], 2)}" if found["money"] else ""
        basis = "from this run's stored calls" if found["measured"] else "a rough guess"
        yield f"The {role}: {tokens}{money} ({basis})"
    if not all(found["measured"] for found in roles.values()):
        yield "To measure them, run once with --budget calls=60; the run keeps what they answer."
    for unit, budget in estimate["budget"].items():
        (low, high), limit = budget["needed"], budget["limit"]
        verdict = "covers" if high <= limit else "is short of" if low > limit else "may not cover"
        needed = _span(budget["needed"], 2 if unit == "money" else 0)
        yield f"The budget of {unit}={limit:.15g} {verdict} the estimate, {needed}."


def _span(ends: list[float], decimals: int = 0) -> str:
    low, high = (f"{end:,.{decimals}f}" for end in ends)
    return low if low == high else f"{low} to {high}"
