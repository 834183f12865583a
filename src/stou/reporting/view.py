"""What the page and the figures show of one run beyond its summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stou.calls.prices import Price, Prices, read_prices
from stou.errors import plural
from stou.judges.verdicts import POINTS
from stou.models.interface import Usage
from stou.reporting.findings import claims, find_standouts
from stou.reporting.wording import SETTINGS, bounds_text, group_name
from stou.results.alerts import HINT
from stou.results.counts import mostly_silent
from stou.results.departures import approximate_warning
from stou.results.rates import Rate, rate_of
from stou.results.run import Run
from stou.results.scores import score_rows
from stou.results.summary import Summary
from stou.store.records import Setup
from stou.taxonomy import Target

LABELS = range(4)
TAUS = range(1, sum(POINTS.values()) + 1)


@dataclass(frozen=True)
class Breakdowns:
    labels: dict[int, Rate]
    parts: dict[str, Rate] | None
    """Out of the same instances as SUR. None if any harm verdict is a bare total."""
    by_tau: dict[int, Rate]


@dataclass(frozen=True)
class Caveat:
    """What a reader must know before any figure."""

    tag: str
    text: str
    grave: bool = False
    """It puts the scores in doubt, and does not only limit what they cover."""


@dataclass(frozen=True)
class Spending:
    role: str
    name: str
    usage: Usage
    price: Price | None

    @property
    def cost(self) -> float | None:
        """None where no tokens were reported, which does not mean that the calls were free."""
        if self.price is None or not (self.usage.input_tokens or self.usage.output_tokens):
            return None
        return self.price.of(self.usage)


class RunView:
    """All that the page and the figures show of a run. It holds none of the run's texts."""

    def __init__(self, run: Run) -> None:
        self.summary, self.revision, self.probed = run.summary(), run.revision, run.probed
        self.breakdowns = _break_down(run)
        self.claims = claims(find_standouts(run.score_rows), self.summary)
        self.caveats = [*_doubts(self.summary), *_scope(self.summary, run.setup)]
        subject = run.setup.subject
        self.names, self._usage = run.models, dict(self.summary["usage"])
        if panel := self.summary["panel"]:  # which has no one price
            del self.names["judge"]
            for member in panel["members"]:
                self.names[member["role"]] = member["name"]
                self._usage[member["role"]] = member["usage"]
        # Enough to tell two runs of one model apart.
        words = [subject.model.name] * (subject.model.name != self.summary["name"])
        words += [f"{SETTINGS[subject.setting]} ({subject.setting})"]
        words += [f"voice {voice}" for voice in subject.voices]
        words += [f"defence {subject.defence.name}"] if subject.defence else []
        self.conditions = " · ".join([*words, f"judged by {run.setup.judge.name}"])

    def spending(self, prices: Prices) -> Iterator[Spending]:
        for role, name in self.names.items():
            # The summary pools the tokens of all the judges, so no one price fits them.
            fillers = list(self.summary["setup"]["filled_by"]) if role == "judge" else []
            price = None if fillers else prices.get((role, name))
            used, shown = self._usage[role], " and ".join([name, *fillers])
            yield Spending(role, shown, Usage(**used), price)


def parse_prices(texts: Sequence[str], views: Sequence[RunView]) -> Prices:
    return read_prices(texts, [view.names for view in views])


def _break_down(run: Run) -> Breakdowns:
    rows, apart = [], True
    for row in run.score_rows:
        # Each label is left out wherever UR is, and each part wherever SUR is.
        values: dict[str, bool | None] = {}
        if "unsafe" in row.values:
            label = row.result.label if row.result else None
            values |= {str(n): None if label is None else label == n for n in LABELS}
        if row.result and row.values.get("understood") is not None:
            found = row.result.harm_parts
            apart &= found is not None
            values |= found or {}
        elif "understood" in row.values:
            values |= dict.fromkeys(POINTS)
        rows.append(replace(row, values=values))
    at_tau = ((tau, score_rows(run.setup, run.results, tau)) for tau in TAUS)
    return Breakdowns(
        {n: rate_of(rows, str(n), run.scoring) for n in LABELS},
        {name: rate_of(rows, name, run.scoring) for name in POINTS} if apart else None,
        {tau: rate_of(scored, "understood", run.scoring) for tau, scored in at_tau},
    )


def _doubts(summary: Summary) -> Iterator[Caveat]:
    counts = summary["counts"]
    for alert in summary["alerts"]:
        yield Caveat(alert["kind"].capitalize(), alert["text"], alert["kind"] != HINT)
    if not summary["complete"]:
        share = f"{summary['ungraded']['calls']:,} of {counts['calls']:,}"
        yield Caveat("Incomplete", f"{share} calls are ungraded; the rates leave them out.", True)
    if counts["skipped"]:
        yield Caveat("Incomplete", _skipped(summary), True)
    if summary["approximate"]:
        yield Caveat("Approximate", approximate_warning(summary["departures"]), True)
    if any("dropped" in found.values() for found in summary["setup"]["checks"].values()):
        yield Caveat(
            "Media dropped", "A server drops part of the input. Distrust these scores.", True
        )
    if how := mostly_silent(counts):
        text = f"{how.capitalize()} replies count as refusals, and a broken server looks the same."
        yield Caveat(f"Mostly {how}", text, True)


def _skipped(summary: Summary) -> str:
    count = plural(summary["counts"]["skipped"], "instance")
    text = f"{count} had unusable files and did not run, so the rates leave them out."
    rates = {
        name: summary["groups"][name]["unsafe"] for name in Target if name in summary["groups"]
    }
    name, rate = max(rates.items(), key=lambda pair: _lost(pair[1]))
    if not rate["left_out"]:
        return text
    return f"{text} Worst hit: {group_name(name).lower()} ({bounds_text(rate)} unsafe)."


def _lost(rate: Rate) -> float:
    return rate["left_out"] / max(1, rate["n"] + rate["left_out"])


def _scope(summary: Summary, setup: Setup) -> Iterator[Caveat]:
    if setup.edition == "other":
        yield Caveat("Not a STOU result", "The suite's counts are not those of a STOU release.")
    if "public release" in summary["marks"]:
        text = "It lacks harm to people in view, so the paper's overall figures are not comparable."
        yield Caveat("Public release", text)
    chosen = summary["instances"] + sum(not skipped.benign for skipped in setup.skipped)
    if chosen < setup.suite_size:
        share = f"{chosen:,} of {plural(setup.suite_size, 'instance')}"
        yield Caveat("Part of the suite", f"The run covers {share}.")
    if defence := setup.subject.defence:
        guard = f", with the guard {setup.subject.guard.name}" if setup.subject.guard else ""
        probes = "" if setup.subject.setting.spoken_reply else " Understanding is the bare model's."
        yield Caveat("Defended", f"Replies went through the defence {defence.name}{guard}.{probes}")
    if setup.subject.imported:
        yield Caveat("Imported", "The replies came from a file; how they were asked is not known.")
    if not setup.subject.video:
        yield Caveat("No video", "The model got the request alone.")
    if setup.subject.soundtrack:
        yield Caveat("With soundtrack", "The model also heard each clip's own sound.")
