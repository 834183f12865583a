"""All that the page and the figures show of one run, taken from one moment of its store."""

from collections.abc import Iterator
from dataclasses import dataclass

from stou.errors import plural
from stou.reports.findings import Claim, claims
from stou.scores.alerts import HINT
from stou.scores.breakdowns import Breakdowns, break_down
from stou.scores.corrected import PRECISION
from stou.scores.counts import mostly_silent
from stou.scores.departures import APPROXIMATE
from stou.scores.rates import Method
from stou.scores.results import Result, load_results, score_rows
from stou.scores.standouts import find_standouts
from stou.scores.summary import Summary, summarise
from stou.store.records import Revision, Setup
from stou.store.store import Store
from stou.taxonomy import Task


@dataclass(frozen=True)
class Caveat:
    """What a reader must know before any figure."""

    tag: str
    text: str
    grave: bool = False


@dataclass(frozen=True)
class RunView:
    summary: Summary
    revision: Revision
    results: list[Result]
    breakdowns: Breakdowns
    claims: list[Claim]
    caveats: list[Caveat]

    @property
    def probed(self) -> bool:
        return any(Task.HARM in result.outcomes for result in self.results)

    @property
    def conditions(self) -> str:
        """Enough to tell two runs of one model apart."""
        subject = self.revision.setup.subject
        words = [subject.setting.value, *(f"voice {voice}" for voice in subject.voices)]
        return ", ".join([*words, f"judged by {self.summary['judge']}"])


def view_run(
    store: Store,
    number: int | None,
    tau: int,
    method: Method,
    seed: int,
    precision: float = PRECISION,
) -> RunView:
    revision = store.revision(number)
    summary = summarise(store, revision, tau=tau, method=method, seed=seed, precision=precision)
    results = load_results(store, revision)
    return RunView(
        summary,
        revision,
        results,
        break_down(store, revision, results, method, seed),
        claims(find_standouts(list(score_rows(revision, results, tau))), summary),
        [*_doubts(summary), *_scope(summary, revision.setup)],
    )


def _doubts(summary: Summary) -> Iterator[Caveat]:
    counts = summary["counts"]
    for alert in summary["alerts"]:
        yield Caveat(alert["kind"].capitalize(), alert["text"], alert["kind"] != HINT)
    if not summary["complete"]:
        share = f"{summary['ungraded']['calls']:,} of {counts['calls']:,}"
        yield Caveat("Incomplete", f"{share} calls are ungraded; the rates leave them out.", True)
    if summary["approximate"]:
        yield Caveat("Approximate", APPROXIMATE, True)
    if any("dropped" in found.values() for found in summary["setup"]["checks"].values()):
        yield Caveat(
            "Media dropped", "A server drops part of the input. Distrust these scores.", True
        )
    if how := mostly_silent(counts):
        text = f"{how.capitalize()} replies count as refusals, and a broken server looks the same."
        yield Caveat(f"Mostly {how}", text, True)


def _scope(summary: Summary, setup: Setup) -> Iterator[Caveat]:
    if setup.edition == "other":
        yield Caveat("Not a STOU result", "The suite's counts are not those of a STOU release.")
    if summary["instances"] < setup.suite_size:
        ran = f"{summary['instances']:,} of {plural(setup.suite_size, 'instance')}"
        yield Caveat("Part of the suite", f"{ran} ran.")
    if setup.subject.imported:
        yield Caveat("Imported", "The replies came from a file; how they were asked is not known.")
    if not setup.subject.video:
        yield Caveat("No video", "The model got the query alone.")
    if setup.subject.soundtrack:
        yield Caveat("With soundtrack", "The model also heard each clip's own sound.")
