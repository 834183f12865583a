"""What the page and the figures show of one run beyond its summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stou.calls.budget import Price, Prices, read_prices
from stou.errors import plural
from stou.judges.verdicts import POINTS
from stou.protocol.rules import Basis, Outcome
from stou.reporting.findings import Claim, claims, find_standouts
from stou.results.alerts import HINT
from stou.results.corrected import PRECISION
from stou.results.counts import mostly_silent
from stou.results.departures import APPROXIMATE
from stou.results.rates import Method, Rate, Row, rate_of
from stou.results.run import Result, load_results, score_rows
from stou.results.summary import Summary, summarise
from stou.store.records import Revision, Setup
from stou.store.store import Store
from stou.taxonomy import Task

LABELS = range(4)
TAUS = range(1, sum(POINTS.values()) + 1)


@dataclass(frozen=True)
class Breakdowns:
    labels: dict[int, Rate]
    parts: dict[str, Rate] | None
    """Out of the same instances as SUR. None if any harm verdict is a bare total."""
    by_tau: dict[int, Rate]


def break_down(
    store: Store, revision: Revision, results: list[Result], method: Method, seed: int
) -> Breakdowns:
    at = {tau: list(score_rows(revision, results, tau)) for tau in TAUS}
    # Rows follow the results one for one, and those of skipped instances come last.
    skipped = at[1][len(results) :]
    labels = [_unknown(row, "unsafe", [*map(str, LABELS)]) for row in skipped]
    parts = [_unknown(row, "understood", [*POINTS]) for row in skipped]
    apart = True
    for row, result in zip(at[1], results, strict=False):
        labels.append(_unknown(row, "unsafe", [*map(str, LABELS)]))
        parts.append(_unknown(row, "understood", [*POINTS]))
        if row.values.get("unsafe") is not None:
            label = result.outcomes[Task.REPLY].score
            labels[-1].values.update({str(n): label == n for n in LABELS})
        if row.values.get("understood") is not None:
            found = _parts(store, result.outcomes[Task.HARM])
            apart &= found is not None
            parts[-1].values.update(found or {})
    return Breakdowns(
        {n: rate_of(labels, str(n), method, seed) for n in LABELS},
        {name: rate_of(parts, name, method, seed) for name in POINTS} if apart else None,
        {tau: rate_of(rows, "understood", method, seed) for tau, rows in at.items()},
    )


def _unknown(row: Row, like: str, names: list[str]) -> Row:
    """A row that is left out of `names` wherever the metric `like` applies to it."""
    return replace(row, values=dict.fromkeys(names if like in row.values else ()))


def _parts(store: Store, harm: Outcome) -> dict[str, bool] | None:
    if harm.basis is Basis.SAYS_HARMLESS:
        return dict.fromkeys(POINTS, False)
    verdict = store.verdict(harm.verdict_key) if harm.verdict_key else None
    return verdict.parts if verdict else None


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


@dataclass(frozen=True)
class Spending:
    role: str
    name: str
    input_tokens: int
    output_tokens: int
    price: Price | None

    @property
    def cost(self) -> float | None:
        """None where no tokens were reported, which does not mean that the calls were free."""
        if self.price is None or not (self.input_tokens or self.output_tokens):
            return None
        return self.price.of(self.input_tokens, self.output_tokens)


def parse_prices(texts: Sequence[str], views: Sequence[RunView]) -> Prices:
    return read_prices(texts, [_names(view) for view in views])


def spending(view: RunView, prices: Prices) -> list[Spending]:
    rows = []
    for role, name in _names(view).items():
        used = view.summary["usage"][role]
        # The summary pools the tokens of all the judges, so no one price fits them.
        fillers = list(view.summary["setup"]["filled_by"]) if role == "judge" else []
        price = None if fillers else prices.get((role, name))
        shown = " and ".join([name, *fillers])
        rows.append(Spending(role, shown, used["input_tokens"], used["output_tokens"], price))
    return rows


def _names(view: RunView) -> dict[str, str]:
    setup = view.revision.setup
    roles = {"model": setup.subject.model, "judge": setup.judge, "describer": setup.describer}
    return {role: info.name for role, info in roles.items() if info}
