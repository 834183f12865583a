"""The plan of a dry run as text."""

import json
from typing import Any

from stou.errors import plural


def render_dry_run(plan: dict[str, Any]) -> str:
    calls, example = plan["calls"], plan["example"]
    times = ", ".join(f"{time_s:g}" for time_s in example["frame_times_s"])
    lines = [
        "Dry run: nothing was sent or written.",
        "",
        f"{plural(plan['instances'], 'instance')} on {plural(plan['clips'], 'clip')}",
        f"{calls['model']:>8,}  calls to {plan['model']} ({calls['stored']:,} more are stored)",
        *([f"{calls['describer']:>8,}  calls to the describer"] if calls["describer"] else []),
        f"{calls['judge_at_most']:>8,}  calls at most to the judge, {plan['judge']}",
        "Retries come on top, as do the few harmless calls of `stou check`.",
        "",
        *([f"Start its server with: {example['launch']}", ""] if example["launch"] else []),
        f"A request for {example['instance']}, with frames at {times} s,",
        f"to {example['endpoint'] or 'the model in this process'}:",
        json.dumps(example["request"], indent=2, ensure_ascii=False),
    ]
    return "\n".join(lines) + "\n"
