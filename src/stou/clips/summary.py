"""What a job did, in words: the counts, then every clip that needs a look."""

from collections import Counter

from stou.clips.sources import flag_of
from stou.clips.task import Outcome, State
from stou.clips.wanted import Wanted
from stou.errors import plural


def failures(wanted: Wanted, outcomes: list[Outcome]) -> list[str]:
    failed = (o for o in outcomes if o.state is State.FAILED)
    return [*wanted.unusable, *(_line(outcome, wanted) for outcome in failed)]


def summarise(wanted: Wanted, outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.state for outcome in outcomes)
    failed = failures(wanted, outcomes)
    flagged = [_line(o, wanted) for o in outcomes if o.remark and o.state is not State.FAILED]
    skipped = Counter(o.task.window.source for o in outcomes if o.state is State.SKIPPED)
    sections = {
        "Skipped": [
            f"{name}: {plural(count, 'clip')}; {flag_of(name)} was not given"
            for name, count in sorted(skipped.items())
        ],
        "Usable, but worth a look": flagged,
        "Failed (mend these and run the command again; good clips are kept)": failed,
    }
    # The counts come last, where they stay in view after a long list.
    return "\n\n".join(
        [
            *("\n  - ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines),
            f"{plural(len(outcomes) + len(wanted.unusable), 'clip')} for {wanted.folder}: "
            f"{counts[State.CUT]:,} cut, {counts[State.KEPT]:,} already there, "
            f"{counts[State.SKIPPED]:,} skipped, {len(failed):,} failed.",
        ]
    )


def _line(outcome: Outcome, wanted: Wanted) -> str:
    path = outcome.task.path
    shown = path.relative_to(wanted.folder) if path.is_relative_to(wanted.folder) else path
    return f"{shown.as_posix()}: {outcome.remark}"
