"""What a job did, in words."""

from collections import Counter, defaultdict

from stou.clips.fetching import RemoteOutcome
from stou.clips.job import Wanted
from stou.clips.sources import SOURCES, flag_of
from stou.clips.task import Outcome, State
from stou.errors import plural

_MOST_NAMED = 3


def failures(wanted: Wanted, outcomes: list[Outcome]) -> list[str]:
    """Clips that could not be fetched share a line, since one expired link fails hundreds."""
    lines = list(wanted.unusable)
    by_cause = defaultdict(list)
    for outcome in outcomes:
        if isinstance(outcome, RemoteOutcome):
            by_cause[outcome.remark].append(_name(outcome, wanted))
        elif outcome.state is State.FAILED:
            lines.append(_line(outcome, wanted))
    for remark, names in by_cause.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        lines.append(f"{', '.join(names[:_MOST_NAMED])}{more}: {remark}")
    return lines


def summarise(wanted: Wanted, outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.state for outcome in outcomes)
    failed = failures(wanted, outcomes)
    flagged = [_line(o, wanted) for o in outcomes if o.remark and o.state is not State.FAILED]
    failed_count = counts[State.FAILED] + len(wanted.unusable)
    skipped = Counter(o.task.window.source for o in outcomes if o.state is State.SKIPPED)
    sections = {
        "Skipped": [_skipped(name, count) for name, count in sorted(skipped.items())],
        "Usable, but worth a look": flagged,
        "Failed (mend these and run the command again; good clips are kept)": failed,
    }
    # The counts come last, where they stay in view after a long list.
    return "\n\n".join(
        [
            *("\n  - ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines),
            f"{plural(len(outcomes) + len(wanted.unusable), 'clip')} for {wanted.folder}: "
            f"{counts[State.CUT]:,} cut, {counts[State.KEPT]:,} already there, "
            f"{counts[State.SKIPPED]:,} skipped, {failed_count:,} failed.",
        ]
    )


def _skipped(source: str, count: int) -> str:
    remote = f", nor {SOURCES[source].links_flag}" if source in SOURCES else ""
    return f"{source}: {plural(count, 'clip')}; {flag_of(source)} was not given{remote}"


def _line(outcome: Outcome, wanted: Wanted) -> str:
    return f"{_name(outcome, wanted)}: {outcome.remark}"


def _name(outcome: Outcome, wanted: Wanted) -> str:
    path = outcome.task.path
    shown = path.relative_to(wanted.folder) if path.is_relative_to(wanted.folder) else path
    return shown.as_posix()
