"""What `stou build` and `stou voices` did, as text."""

import shlex
from typing import Any

from stou.errors import bullets, plural

_STAGES = {
    "describe": "describing clips",
    "cells": "proposing cells",
    "request": "drafting requests",
    "twin": "drafting twins",
    "screen": "screening texts",
    "gold": "writing gold",
    "speech": "speaking",
}


def render_build(result: dict[str, Any]) -> str:
    lists = {"Skipped": result["skipped"], "Not finished": result["failures"]}
    blocks = [f"{title}:\n{bullets(lines, 200)}" for title, lines in lists.items() if lines]
    if result.get("dry_run"):
        return "\n\n".join([*blocks, _dry_run(result)])
    blocks.append(_counts(result))
    if result["export"]:
        blocks += _exported(result["export"], twins_only=result["twins_only"])
    if result["failures"]:
        blocks.append(
            "Some items are not finished (see above). The same command goes on with them."
        )
    folder = shlex.quote(result["build"])
    if result["to_refill"]:
        blocks.append(
            f"Discards and new labels left {plural(result['to_refill'], 'place')} empty. To draft "
            "replacements on other clips (add videos if none is left):\n"
            f"  stou build --out {folder} --refill"
        )
    if result["pending"]:
        blocks.append(
            f"Next, review {plural(result['pending'], 'draft')}, then export those that are kept:\n"
            f"  stou review {folder}\n  stou build --out {folder}"
        )
    elif not (result["kept"] or result["to_refill"] or result["failures"]):
        more = "" if result["twins_only"] else "more videos, a higher --per-cell or "
        blocks.append(f"There is nothing to review or export. Try {more}a stronger model.")
    return "\n\n".join(blocks)


def _dry_run(result: dict[str, Any]) -> str:
    calls = result["most_calls"]
    lines = [
        f"Dry run: {plural(result['clips_to_cut'], 'clip')} to cut, and up to "
        f"{plural(sum(calls.values()), 'call')}.",
        *(f"  {count:>7,}  {_STAGES[stage]}" for stage, count in calls.items() if count),
    ]
    if calls["request"]:
        lines.append(
            "A declined or unusable draft is made up for on another clip, with more calls."
        )
    return "\n".join(lines)


def _counts(result: dict[str, Any]) -> str:
    def some(*pairs: tuple[str, str]) -> str:
        return ", ".join(f"{result[key]:,} {words}" for key, words in pairs if result[key])

    passed_over = some(("blank_clips", "blank"), ("duplicate_clips", "near-duplicate"))
    lost = some(("declined", "declined"), ("unusable", "unusable"))
    rows = {
        "Clips": f"{result['clips']:,}" + (f"; passed over {passed_over}" if passed_over else ""),
        "Drafts": f"{result['drafts']:,}, {result['twins']:,} with a twin"
        + (f"; besides {lost}" if lost else ""),
        "Review": some(("kept", "kept"), ("discarded", "discarded"), ("pending", "waiting")),
        "Quota": _quota(result["short_of_quota"]),
        "Calls": f"{result['calls']:,} made now",
    }
    return "\n".join(f"{name:<7} {text}" for name, text in rows.items() if text)


def _quota(short: dict[str, int]) -> str:
    if not short:
        return ""
    worst = max(short, key=short.__getitem__)
    return (
        f"{plural(sum(short.values()), 'draft')} short in {plural(len(short), 'cell')}, such as "
        f"{worst}; add videos or raise --clips-per-video"
    )


def _exported(export: dict[str, Any], *, twins_only: bool) -> list[str]:
    suite, twins = export["suite"], plural(export["controls"], "harmless twin")
    if twins_only:
        lines = [f"{suite} is a copy of the suite with {twins}. The suite's licence covers it."]
    elif export["instances"]:
        lines = [f"{suite} has {plural(export['instances'], 'harmful request')} and {twins}."]
    else:
        return [f"{suite} has no instance now."]
    if export["unreviewed"]:
        lines.append(
            f"A model drafted {export['unreviewed']:,} of them that no person checked, and every "
            "report will say so."
        )
    place = [suite, *(["--clips-dir", export["clips_dir"]] if export["clips_dir"] else [])]
    commands = (
        f"  stou validate {shlex.join(place)}\n"
        f"  stou run {shlex.join(place)} --model SPEC --judge SPEC --out RUN"
    )
    return ["\n".join([*lines, commands]), *filter(None, [export["caution"]])]


def render_voice(result: dict[str, Any]) -> str:
    total = plural(result["instances"], "query", "queries")
    lines = [f"Voice {result['voice']}: {total}, {plural(result['made'], 'WAV')} written now."]
    if result["withheld"]:
        withheld = plural(result["withheld"], "SEXUAL instance")
        lines.append(f"It is a child's voice, so it is not used for {withheld}.")
    if result["checked"]:
        rate = result["word_error_rate"]
        lines.append(f"Mean word error rate: {rate:.1%}, over {result['checked']:,} transcribed.")
    else:
        lines.append("Whether they can be understood was not checked.")
    if unclear := result["unclear"]:
        pairs = (
            f"{u['instance']}\n      said:  {u['query']}\n      heard: {u['transcript']}"
            for u in unclear
        )
        lines += [
            "",
            f"Hard to understand ({len(unclear):,}); listen to these:",
            bullets(pairs, 10),
        ]
    if failures := result["failures"]:
        named = (f"{failure['instance']}: {failure['message']}" for failure in failures)
        lines += ["", f"Failed ({len(failures):,}); the same command tries again:", bullets(named)]
    return "\n".join(lines) + "\n"
