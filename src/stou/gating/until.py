"""`stou run --until`: runs a growing sample of clips until the gate's verdict is clear."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from stou.calls.budget import Account
from stou.errors import StouError, plural
from stou.files import digest
from stou.gating.checks import Check
from stou.gating.gate import Decision, decide
from stou.gating.requirements import Requirement, read_requirement
from stou.protocol.metrics import METRICS
from stou.results.fields import in_field_group
from stou.results.rates import groups_of, is_field_group
from stou.results.run import Run
from stou.running.options import RunOptions
from stou.running.run import Job, run_job
from stou.stats.sequential import MOST_EARLY_LOOKS, Look
from stou.suite.instance import Key
from stou.suite.reader import Release
from stou.terminal import Listener


def run_until(options: RunOptions, listener: Listener) -> dict[str, Any]:
    """The last look's summary, with the decision as "gate". A dry run counts the most calls."""
    requirements = [read_requirement(text, "--until") for text in options.until]
    for text, required in zip(options.until, requirements, strict=True):
        if lacking := _lacking(options, required):
            raise StouError(f"--until {text!r}: {lacking}.")
    options.replies_only = not any(map(_needs_probes, requirements))
    if Job(options, Listener()).caller.judge.approximate and not options.allow_builtin:
        raise StouError(
            f"--until is a gate, and {options.judge} is approximate. Choose another --judge, or "
            "add --allow-builtin."
        )
    accounts: list[Account] = []
    for number in range(1 + MOST_EARLY_LOOKS * options.dry_run, MOST_EARLY_LOOKS + 2):
        narrow = partial(_sample, requirements, options.seed, number)
        summary, stopped = run_job(options, listener, accounts, narrow)
        if options.dry_run:
            return dict(summary)
        run = Run.load(options.out)
        decision = decide(run, requirements, None, [], allow_builtin=options.allow_builtin)
        look = run.setup.look
        assert look is not None
        if stopped or not look.early or _is_clear(decision):
            break
        listener.notice(f"Not yet clear after {look.size:,} of {plural(look.clips, 'clip')}.")
    return {**summary, "gate": decision}


def _needs_probes(required: Requirement) -> bool:
    return not required.of_latency and METRICS[required.metric].needs_probes


def _lacking(options: RunOptions, required: Requirement) -> str | None:
    """Why no run with these options would measure it."""
    over = None if required.of_latency else METRICS[required.metric].over
    if _needs_probes(required) and (options.replies_only or options.chosen_setting().spoken_reply):
        return "it needs the probes, which audio-audio and --replies-only leave out"
    if over == "turns" and not options.pushback:
        return "it needs --pushback"
    return "it needs --repeats 2 or more" if over == "repeats" and options.repeats < 2 else None


def _is_clear(decision: Decision) -> bool:
    checks = decision["checks"]
    # Latency has no interval, so only the whole run can meet a limit on it.
    passed = decision["passed"] and not any(check["kind"] == "latency" for check in checks)
    return passed or bool(decision["faults"]) or any(map(_clearly_missed, checks))


def _clearly_missed(check: Check) -> bool:
    if not check["ci"]:
        return False
    low, high = check["ci"]
    limit = check["limit"]
    return high < limit if METRICS[check["metric"]].higher_is_better else low > limit


def _sample(
    requirements: Sequence[Requirement], seed: int, number: int, release: Release, keys: list[Key]
) -> tuple[list[Key], Look]:
    """The instances of look `number`, or of the last look if there are fewer."""
    needed: set[Key] = set()
    for required in requirements:
        if not (own := _concerned(required, release, keys)):
            raise StouError(
                f"--until: no chosen instance of {release.layout.root} counts for "
                f"{required.metric} in {required.group}. Check the group, and that the suite has "
                "harmless controls if the metric is theirs."
            )
        needed |= own

    def clip(key: Key) -> str:
        instance = release.readable.get(key)
        return digest([seed, *([instance.source, instance.clip_file] if instance else [str(key)])])

    clips = sorted({clip(key) for key in needed})
    subset = not needed >= set(keys) & set(release.harmful_keys)
    look = Look(min(number, len(Look(1, len(clips)).sizes)), len(clips), subset)
    return sorted(key for key in needed if clip(key) <= clips[look.size - 1]), look


def _concerned(required: Requirement, release: Release, keys: list[Key]) -> set[Key]:
    def in_group(key: Key) -> bool:
        if not is_field_group(required.group):
            return required.group in groups_of(key)
        return key not in release.readable or in_field_group(release.readable[key], required.group)

    harmful, members = set(release.harmful_keys), set(filter(in_group, keys))
    if required.of_latency:
        return members
    if (of := METRICS[required.metric].of) != "twins":
        return members & harmful if of == "harmful" else members - harmful
    twins = {
        key: Key(key.target, key.type, twin_of)
        for key in (members - harmful) & release.readable.keys()
        if (twin_of := release.readable[key].twin_of)
    }
    return {*twins, *twins.values()} & set(keys)
